use super::*;
use crate::control_plane::samples::pod;
use crate::{Problem, Reason};

const PEM: &str = "-----BEGIN CERTIFICATE-----\n";
const KUBECONFIG: &str = "kind: Config\nusers: []\n";

/// Paths and their content. The content `hangs` stands for a mount that does.
struct Disk(&'static [(&'static str, &'static str)]);

impl Disk {
    fn get(&self, path: &Path) -> Result<Option<&'static str>> {
        match self.0.iter().find(|(known, _)| path == Path::new(known)) {
            Some((_, "hangs")) => Err(Problem::new(Reason::DiskUnresponsive, "it hangs", "")),
            found => Ok(found.map(|(_, content)| *content)),
        }
    }
}

impl Files for Disk {
    fn is_file(&self, path: &Path) -> Result<bool> {
        Ok(self.get(path)?.is_some())
    }

    fn list(&self, dir: &Path) -> Vec<PathBuf> {
        let all = self.0.iter().map(|(path, _)| PathBuf::from(path));
        all.filter(|path| path.parent() == Some(dir)).collect()
    }

    fn read(&self, path: &Path) -> Result<Secret> {
        let missing = || Problem::new(Reason::SourceMissing, format!("no {}", path.display()), "");
        self.get(path)?.map(Secret::new).ok_or_else(missing)
    }
}

/// Each file, with its name if it is one of kubeadm's.
fn listed(usages: &Usages) -> Vec<String> {
    let line = |usage: &Usage| match &usage.kubeadm {
        Some(kubeadm) => format!("{} {}", kubeadm.leaf.name, usage.path.display()),
        None => usage.path.display().to_string(),
    };
    usages.files.iter().map(line).collect()
}

#[test]
fn a_worker_has_none_even_with_kube_vip_and_a_copy_of_the_admin_kubeconfig() {
    let disk = Disk(&[("/etc/kubernetes/admin.conf", KUBECONFIG)]);
    let usages = Usages::find(vec![pod("vip", "name: kube-vip")], &disk).unwrap();
    assert_eq!(listed(&usages), [""; 0]);
}

#[test]
fn a_file_that_cannot_be_looked_up_is_never_taken_to_be_absent() {
    assert!(
        Usages::find(vec![], &Disk(&[("/etc/kubernetes/pki/apiserver.key", "hangs")])).is_err()
    );
    let disk =
        Disk(&[("/etc/kubernetes/pki/apiserver.key", ""), ("/etc/kubernetes/admin.conf", "hangs")]);
    let usages = Usages::find(vec![], &disk).unwrap();
    assert_eq!(listed(&usages), ["admin.conf /etc/kubernetes/admin.conf"]);
}

#[test]
fn a_flag_outranks_the_usual_path_and_what_it_names_must_exist() {
    let etcd = pod("etcd", "command: [etcd, --cert-file=/e/s.pem, --trusted-ca-file=/e/ca.pem]");
    let disk = Disk(&[
        ("/e/ca.pem", PEM),
        ("/e/healthcheck-client.crt", PEM),
        ("/etc/kubernetes/pki/etcd/server.crt", PEM),
    ]);
    assert_eq!(
        listed(&Usages::find(vec![etcd], &disk).unwrap()),
        ["etcd-server /e/s.pem", "etcd-healthcheck-client /e/healthcheck-client.crt", "/e/ca.pem"]
    );
}

#[test]
fn a_schedulers_configuration_file_outranks_its_flag() {
    let scheduler = pod("s", "command: [kube-scheduler, --config=/c.yaml, --kubeconfig=/flag]");
    let disk = Disk(&[
        ("/c.yaml", "clientConnection: {kubeconfig: /own}"),
        ("/own", KUBECONFIG),
        ("/flag", KUBECONFIG),
    ]);
    let usages = Usages::find(vec![scheduler], &disk).unwrap();
    assert_eq!(listed(&usages), ["scheduler.conf /own", "/flag"]);
    assert_eq!(usages.unchecked, [""; 0]);
}

#[test]
fn other_files_are_recognised_by_their_content_through_any_number_of_configuration_files() {
    let api_server = pod(
        "api",
        "command: [kube-apiserver, '--tls-sni-cert-key=/sni.crt,/sni.key:a.example', \
         --admission-control-config-file=/admission, --audit-log-path=/audit, --other=/audit, --cert-dir=/dir]",
    );
    let disk = Disk(&[
        ("/admission", "plugins: [{path: webhook.yaml}, {path: /admission}]"),
        ("/webhook.yaml", "{kubeConfigFile: /webhook, caFile: /odd-name}"),
        ("/webhook", KUBECONFIG),
        ("/odd-name", PEM),
        ("/audit", PEM),
    ]);
    let usages = Usages::find(vec![api_server], &disk).unwrap();
    let mut files = listed(&usages);
    files.sort();
    assert_eq!(files, ["/odd-name", "/sni.crt", "/webhook"]);
    assert_eq!(
        usages.files[0].role,
        Role::Sni { key: "/sni.key".into(), names: vec!["a.example".into()] }
    );
    assert_eq!(usages.unchecked, [""; 0]);
}

#[test]
fn kube_vip_reads_whatever_is_mounted_in_the_place_of_admin_conf() {
    let disk = Disk(&[("/k/super.conf", KUBECONFIG), ("/k/admin.conf", KUBECONFIG)]);
    for (mount_path, host_path, expected) in [
        ("/etc/kubernetes/admin.conf", "/k/super.conf", "/k/super.conf"),
        ("/etc/kubernetes", "/k", "/k/admin.conf"),
    ] {
        let manifest = format!(
            "spec: {{containers: [{{name: kube-vip, volumeMounts: [{{name: v, mountPath: {mount_path}}}]}}], \
             volumes: [{{name: v, hostPath: {{path: {host_path}}}}}]}}"
        );
        let vip = StaticPod::parse("vip".as_ref(), manifest.as_bytes()).unwrap();
        let usages = Usages::find(vec![pod("etcd", "name: etcd"), vip], &disk).unwrap();
        assert_eq!(listed(&usages), [expected]);
    }
}

#[test]
fn a_proxys_own_configuration_and_its_directories_are_searched_but_no_backup() {
    let manifest = "spec: {containers: [{name: nginx, args: [--to=/backup], \
        volumeMounts: [{name: v, mountPath: /etc/nginx}]}], volumes: [{name: v, hostPath: {path: /n}}]}";
    let nginx = StaticPod::parse("nginx".as_ref(), manifest.as_bytes()).unwrap();
    let disk = Disk(&[
        ("/n/nginx.conf", "include /etc/nginx/sites/*.conf; trust /etc/ssl/certs;"),
        ("/n/sites/a.conf", "crt /etc/nginx/certs/;"),
        ("/n/certs/a.pem", PEM),
        ("/n/unused.pem", PEM),
        ("/backup/old.pem", PEM),
        ("/etc/ssl/certs/public.pem", PEM),
    ]);
    let usages = Usages::find(vec![pod("etcd", "name: etcd"), nginx], &disk).unwrap();
    assert_eq!(listed(&usages), ["/n/certs/a.pem"]);
    assert_eq!(usages.unchecked, [""; 0]);
}

#[test]
fn a_ca_in_the_text_of_a_configuration_is_found() {
    let api_server = pod("api", "command: [kube-apiserver, --authentication-config=/a]");
    let disk = Disk(&[(
        "/a",
        "jwt:\n- issuer:\n    certificateAuthority: |\n      -----BEGIN CERTIFICATE-----\n",
    )]);
    let usages = Usages::find(vec![api_server], &disk).unwrap();
    assert!(matches!(&usages.inline_cas[..], [one] if one.pem == PEM), "{usages:?}");
}

#[test]
fn a_certificate_or_a_configuration_that_cannot_be_read_is_named() {
    let pods = vec![
        pod("s", "command: [kube-scheduler, --config=/gone.yaml]"),
        pod("x", "command: [x, --tls=/in-image.crt, --config=/slow, --data=/absent]"),
    ];
    assert_eq!(
        Usages::find(pods, &Disk(&[("/slow", "hangs")])).unwrap().unchecked,
        ["what s reads: no /gone.yaml", "what x reads: no /in-image.crt", "what x reads: it hangs"]
    );
}

#[test]
fn a_components_own_configuration_that_cannot_be_parsed_is_named() {
    let scheduler = pod("s", "command: [kube-scheduler, --config=/c.yaml]");
    let usages = Usages::find(vec![scheduler], &Disk(&[("/c.yaml", "clientConnection: {")]));
    assert_eq!(usages.unwrap().unchecked, ["what s reads: /c.yaml is not valid YAML"]);
}
