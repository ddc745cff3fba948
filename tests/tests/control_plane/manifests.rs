//! Each form of manifest that kubelet takes is read, and what cannot be read is named.

use nodekeeper_tests::quick::MANIFESTS;

use crate::shape::{Plane, Pod, kubeadm_profile, pods};
use crate::{API_SERVER, with_days_left};

const UNCHECKED: &str = "control-plane-unchecked";
const MOVED: &str = "/srv/tls/apiserver.crt";

/// The API server's pair is where only its manifest can tell, and is due. `form` writes that.
#[track_caller]
fn assert_read(file: &str, form: fn(&Pod) -> String) {
    let plane = Plane::kubeadm(300);
    plane.put_pair(MOVED, &kubeadm_profile(MOVED).signed_by(&plane.ca, with_days_left(100)));
    let pod = pods::api_server()
        .set("--tls-cert-file", "/tls/apiserver.crt")
        .set("--tls-private-key-file", "/tls/apiserver.key")
        .mount_dir("/srv/tls", "/tls");
    plane.remove(&pod.path());
    plane.write(&format!("{MANIFESTS}/{file}"), form(&pod));
    plane.assert_renews_only(&[MOVED]).exits(0);
    plane.assert_quiet();
}

#[test]
fn a_manifest_with_crlf_is_read() {
    assert_read("kube-apiserver.yaml", |pod| {
        format!("---\n{}", pod.to_yaml()).replace('\n', "\r\n")
    });
}

#[test]
fn a_manifest_in_json_is_read_whatever_its_name() {
    assert_read("api.manifest", |pod| format!("{:#}", pod.to_json()).replace("  ", "\t"));
}

#[test]
fn a_manifest_that_cannot_be_parsed_is_named() {
    let plane = Plane::kubeadm(300);
    let path = format!("{MANIFESTS}/proxy.yaml");
    plane.write(&path, "apiVersion: v1\nkind: Pod\nspec:\n  containers: [{name: proxy\n");
    plane.assert_reports("warning", UNCHECKED, &path);
    plane.run("certs").exits(0).says(&path);
}

#[test]
fn kubeadms_own_files_are_still_renewed_when_their_manifest_cannot_be_parsed() {
    let plane = Plane::kubeadm(300);
    let pod = pods::api_server();
    plane.write(&pod.path(), pod.to_yaml().replace("  hostNetwork", "\t[hostNetwork"));
    plane.reissue(API_SERVER, with_days_left(100));
    plane.assert_renews_only(&[API_SERVER]).exits(0);
    plane.assert_reports("warning", UNCHECKED, &pod.path());
}

#[test]
fn a_configuration_file_that_cannot_be_parsed_is_named() {
    let plane = Plane::kubespray(300);
    let path = "/etc/kubernetes/kubescheduler-config.yaml";
    plane.write(path, "clientConnection: {kubeconfig: [\n");
    plane.assert_reports("warning", UNCHECKED, path);
}

#[test]
fn what_kubelet_ignores_in_the_directory_and_a_pod_without_certificates_raise_no_warning() {
    let mut plane = Plane::kubeadm(300);
    plane.write(&format!("{MANIFESTS}/.kubelet-keep"), "");
    plane.write(&format!("{MANIFESTS}/.etcd.yaml.swp"), [0, 0xff, b'{']);
    plane.write(&format!("{MANIFESTS}/backup/etcd.yaml"), "{");
    plane.write("/etc/nginx/nginx.conf", "stream { server { listen 127.0.0.1:6443; } }\n");
    plane.put(Pod::new("nginx-proxy").mount_dir("/etc/nginx", "/etc/nginx"));
    plane.assert_quiet();
}
