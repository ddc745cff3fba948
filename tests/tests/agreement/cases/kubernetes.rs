//! Faults of the node's name, kubelet, the Node object and the control plane.

use nodekeeper_sim::{Ca, Login, Validity};
use nodekeeper_tests::quick::{CERT_DIR, KUBECONFIG, NAME, PKI};

use super::{fault, warning, year_with_days_left};
use crate::Case;

const KUBELET_CONFIG: &str = "/var/lib/kubelet/config.yaml";
const KUBELET_CONFIG_HEAD: &str =
    "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n";

pub fn name() -> Vec<Case> {
    vec![
        fault("name-too-long", "the name would be too long", |node| {
            node.unjoin();
            node.also(format!("node.name.template = '{}-{{instance_id}}'", "n".repeat(50)));
        }),
        warning("name-adopted", "the node joined under another name", |node| {
            node.join_as("worker", Validity::fresh());
            node.write("/etc/hostname", "worker\n");
        }),
        warning("name-mismatch", "the hostname differs, and is not ours to set", |node| {
            node.also("node.set_hostname = false");
            node.write("/etc/hostname", "other\n");
        }),
        fault("foreign-credentials", "an asset holds another instance's login", |node| {
            let pair = node.ca.node("ip-10-9-9-9.eu-west-1.compute.internal", Validity::fresh());
            let kubeconfig = node.kubeconfig(Login::Embedded(&pair));
            node.unjoin();
            node.write(KUBECONFIG, &kubeconfig);
            node.also(node.asset("login", KUBECONFIG, kubeconfig));
        }),
    ]
}

/// Those that need a running kubelet are in the `doctor` suite, in `all/live.rs`.
pub fn kubelet() -> Vec<Case> {
    vec![
        fault("node-ip-missing", "kubelet is to use an address that is not there", |node| {
            node.unjoin();
            node.imds.update(|instance| instance.ipv6 = None);
            node.also("kubelet.node_ip = ['ipv6']");
        }),
        warning("kubelet-config-unreadable", "kubelet's configuration is mangled", |node| {
            node.write(KUBELET_CONFIG, format!("{KUBELET_CONFIG_HEAD}providerID: [\n"))
        }),
        warning("serving-certificate-expired", "kubelet serves an expired certificate", |node| {
            let pair = node.ca.node("any", Validity::expired());
            node.write(&format!("{CERT_DIR}/kubelet.crt"), pair.cert_pem);
        }),
        warning("kubelet-trust-differs", "kubelet lacks the cluster's next CA", |node| {
            node.write("/etc/ca.crt", [node.ca.cert_pem(), Ca::new("next").cert_pem()].concat());
            node.also("cluster.ca = '/etc/ca.crt'");
        }),
    ]
}

pub fn node() -> Vec<Case> {
    vec![fault("provider-id-mismatch", "an earlier instance left its Node", |node| {
        node.api.put_node(NAME, Some("aws:///eu-west-1a/i-0fedcba9876543210"))
    })]
}

pub fn control_plane() -> Vec<Case> {
    vec![
        warning("control-plane-certificate-expiring", "the control plane has 25 days", |node| {
            node.make_control_plane(year_with_days_left(25))
        }),
        fault("control-plane-certificate-expiring", "the control plane has 5 days", |node| {
            node.make_control_plane(year_with_days_left(5))
        }),
        fault("control-plane-certificate-expired", "the control plane has expired", |node| {
            node.make_control_plane(year_with_days_left(-1))
        }),
        fault("control-plane-certificate-unusable", "the API server has the wrong key", |node| {
            node.make_control_plane(year_with_days_left(300));
            node.write(&format!("{PKI}/apiserver.key"), Ca::new("other").key_pem());
        }),
        warning("control-plane-not-renewable", "a CA's key is elsewhere", |node| {
            node.make_control_plane(year_with_days_left(300));
            node.remove(&format!("{PKI}/front-proxy-ca.key"));
            node.also("control_plane.renew = true");
        }),
    ]
}
