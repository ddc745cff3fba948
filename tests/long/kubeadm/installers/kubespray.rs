//! A worker with kubespray's unit, paths and name, which calls the API server through a static pod.

use nodekeeper_tests::Reporter;
use nodekeeper_tests::lab::kubeadm::{Certificates, Launch, Member, TOKEN, Vpc};
use nodekeeper_tests::lab::{KUBELET_CONFIG, kubernetes_version};
use nodekeeper_tests::quick::{CURRENT_PAIR, KUBECONFIG};
use serde_json::json;
use time::{Duration, OffsetDateTime};

const SETTINGS: &str = include_str!("../../../../packaging/examples/installers/kubespray.toml");
const INVENTORY_NAME: &str = "node1";
const PROXY: &str = "https://localhost:6443";

/// Boots an image that has the agent, and then does what kubespray's roles do.
pub fn joins(vpc: &Vpc, control_plane: &Member) -> Member {
    let mut worker = vpc.create(control_plane, Launch::worker());
    worker.launch_as(&worker.imds.instance().id, "from-dhcp", "#cloud-config\n{}\n");
    worker.write("/etc/nodekeeper/config.d/50-cluster.toml", SETTINGS);
    worker.sh("systemctl --quiet disable kubelet
         cd /usr/lib/systemd/system; rm kubelet.service kubelet.service.d/10-kubeadm.conf
         mv /usr/bin/kubelet /usr/local/bin");
    vpc.start(&mut worker);
    worker.await_user_data();

    install_kubelet(&worker);
    install_proxy(&worker, control_plane);
    let server = control_plane.address();
    worker.sh(&format!(
        "hostnamectl set-hostname {INVENTORY_NAME}
         systemctl daemon-reload; systemctl --quiet enable --now kubelet
         kubeadm join {server}:6443 --node-name {INVENTORY_NAME} --token {TOKEN} \
             --discovery-token-unsafe-skip-ca-verification \
             --ignore-preflight-errors DirAvailable--etc-kubernetes-manifests
         sed -i 's|server: .*|server: {PROXY}|' {KUBECONFIG}
         systemctl restart kubelet"
    ));
    worker.name = INVENTORY_NAME.to_owned();

    assert_eq!(worker.await_ready()["spec"]["providerID"], worker.imds.instance().provider_id());
    assert_works(&worker);
    worker
}

fn install_kubelet(worker: &Member) {
    worker.write("/etc/systemd/system/kubelet.service", include_str!("kubelet.service"));
    let variables = format!(
        r#"KUBE_LOG_LEVEL="--v=1"
KUBELET_ADDRESS="--node-ip={}"
KUBELET_HOSTNAME="--hostname-override={INVENTORY_NAME}"
KUBELET_ARGS="--bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf \
--config=/etc/kubernetes/kubelet-config.yaml \
--kubeconfig={KUBECONFIG} \
 "
KUBELET_CLOUDPROVIDER=""
"#,
        worker.address()
    );
    worker.write("/etc/kubernetes/kubelet.env", variables);

    let settings = KUBELET_CONFIG.replace("/pki/", "/ssl/")
        + "staticPodPath: /etc/kubernetes/manifests\nrotateCertificates: true\n"
        + &worker.read("/etc/lab/patches/kubeletconfiguration1.yaml");
    worker.write("/etc/kubernetes/kubelet-config.yaml", settings);
    worker.sh("mkdir /etc/kubernetes/ssl; ln -s ssl /etc/kubernetes/pki");
}

/// The lab's image has only a shell, so the pod runs the node's Python.
fn install_proxy(worker: &Member, control_plane: &Member) {
    worker.write("/usr/share/proxy.py", include_str!("proxy.py"));
    let script = format!(
        "export LD_LIBRARY_PATH=$(echo /node/usr/lib/*-linux-gnu)
         exec /node/usr/bin/python3 /node/usr/share/proxy.py {}",
        control_plane.address()
    );
    let pod = json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": { "name": "nginx-proxy", "namespace": "kube-system" },
        "spec": {
            "hostNetwork": true,
            "terminationGracePeriodSeconds": 1,
            "containers": [{
                "name": "nginx-proxy",
                "image": format!("registry.k8s.io/kube-apiserver:v{}", kubernetes_version()),
                "imagePullPolicy": "Never",
                "command": ["/bin/sh", "-c", script.replace("$(", "$$(")],
                "volumeMounts": [{ "name": "usr", "mountPath": "/node/usr", "readOnly": true }],
            }],
            "volumes": [{ "name": "usr", "hostPath": { "path": "/usr" } }],
        },
    });
    worker.write("/etc/kubernetes/manifests/nginx-proxy.yml", pod.to_string());
}

#[track_caller]
fn assert_works(worker: &Member) {
    worker.await_heartbeat();
    worker.wait_all_ok();
    let status = worker.wait_until("no warning", |status| status.warnings().is_empty());
    assert_eq!(status.node_name(), Some(INVENTORY_NAME));
    assert_eq!(worker.sh("hostname"), INVENTORY_NAME);
    assert!(worker.read(KUBECONFIG).contains(PROXY));
    worker.sh("nodekeeper doctor");
}

fn boot_after_expiry(worker: &mut Member) {
    worker.power_off();
    worker.age(Certificates::KubeletClient, -Duration::DAY);
    worker.boot();
}

pub fn heals_after_expiry(worker: &mut Member) {
    let earlier = worker.api.requesters().len();
    boot_after_expiry(worker);
    worker.await_journal("kubelet", "starts without --bootstrap-kubeconfig");
    assert_works(worker);
    let expiry = worker.certificate(CURRENT_PAIR).validity.not_after;
    assert!(expiry > OffsetDateTime::now_utc() + Duration::days(300), "{expiry}");
    assert_eq!(worker.api.requesters()[earlier..], ["system:bootstrap:worker"]);
}

/// Shows that the proxy does depend on the gate.
pub fn stays_down_after_expiry_without_the_agent(worker: &mut Member) {
    worker.sh("dpkg --purge nodekeeper; systemctl restart kubelet");
    worker.await_heartbeat();
    boot_after_expiry(worker);
    worker.await_journal("kubelet", "bootstrap-kubelet.conf: no such file");
    worker.await_journal("kubelet", "status=1/FAILURE");
    assert!(worker.try_sh("bash -c ': </dev/tcp/127.0.0.1/6443'").is_err());
}
