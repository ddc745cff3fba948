//! Nodes of the rig's cluster, each under a scratch root.

use nodekeeper_sim::{CertInfo, Instance, Kubeconfig, Login, Validity};

use super::{API_SERVER, CLUSTER, Rig};
use crate::quick::{CURRENT_PAIR, KUBECONFIG, Node};

/// It has only the ticket and the CA. `more` is further configuration.
pub fn blank(rig: &Rig, instance: &Instance, more: &str) -> Node {
    let node = Node::on(instance.clone());
    node.write("/etc/cluster-ca.crt", rig.cluster.ca().cert_pem());
    node.configure(format!(
        "aws.endpoints.sts = '{}'\ncertificate.instance_identity.ticket = '{}'\n\
         cluster = {{ name = '{}', server = '{API_SERVER}', ca = '/etc/cluster-ca.crt' }}",
        rig.sts.url(),
        rig.ticket,
        CLUSTER.to_uppercase(),
    ));
    node.write("/etc/nodekeeper/config.d/more.toml", more);
    node
}

pub fn write_kubeconfig(rig: &Rig, node: &Node) {
    let login = Login::Files { certificate: CURRENT_PAIR, key: CURRENT_PAIR };
    node.write(
        KUBECONFIG,
        Kubeconfig { server: API_SERVER.into(), ca: &rig.cluster.ca(), login }.to_string(),
    );
}

pub fn joined(rig: &Rig, instance: &Instance, validity: Validity) -> (Node, CertInfo) {
    let (node, pair) =
        (blank(rig, instance, ""), rig.cluster.ca().node(&instance.private_dns_name(), validity));
    node.install_pair(&pair);
    write_kubeconfig(rig, &node);
    (node, pair.info())
}

/// The API server takes the current certificate for this node's.
#[track_caller]
pub fn assert_certified(rig: &Rig, node: &Node) {
    let user = format!("system:node:{}", node.imds.instance().private_dns_name());
    assert_eq!(rig.cluster.whoami(&node.read(CURRENT_PAIR)), Ok(user));
}
