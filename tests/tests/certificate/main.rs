//! Kubelet's client certificate, kept by the shipped binary against the stand-in API server.

mod acceptance;
mod ca_issues;
mod joining;
mod kubeconfigs;
mod recovery;
mod renewal;
mod requests;
mod saved_forms;
mod self_signed;
mod serving_ca;
mod store;
mod trust;
mod warnings;

#[cfg(feature = "all")]
mod all;

use std::time::Duration;

use nodekeeper_sim::{BOOTSTRAP_TOKEN, CertInfo, Csr, Login, Time, Validity};
use nodekeeper_tests::Reporter;
use nodekeeper_tests::quick::{BOOTSTRAP_KUBECONFIG, Daemon, NAME, Node, eventually, holds_for};

const STEP: &str = "certificate";
const AS_NODE: &str = "system:node:ip-10-0-0-5.eu-west-1.compute.internal";
const AS_BOOTSTRAPPER: &str = "system:bootstrap:abcdef";

/// A name, and what brings it about.
type Mishap = (&'static str, fn(&Node));

/// A joined node, and the certificate that it starts with.
fn joined(validity: Validity) -> (Node, CertInfo) {
    let node = Node::new();
    let certificate = node.join(validity).info();
    (node, certificate)
}

fn give_bootstrap_kubeconfig(node: &Node) {
    node.write_kubeconfig(BOOTSTRAP_KUBECONFIG, Login::Token(BOOTSTRAP_TOKEN));
}

/// Puts `token` in S3, encrypted, and returns the configuration that names it.
fn token_in_s3(node: &Node, token: &str) -> String {
    format!("certificate.bootstrap_token.source = '{}'\n", node.upload("token.enc", token))
}

/// Makes this a control-plane node, and returns the configuration that lets it sign.
fn ca_key_on_disk(node: &Node) -> String {
    node.write("/etc/kubernetes/pki/ca.crt", node.ca.cert_pem());
    node.write("/etc/kubernetes/pki/ca.key", node.ca.key_pem());
    "certificate.ca_key = '/etc/kubernetes/pki/ca.key'\n".into()
}

/// Who sent each CSR.
fn requesters(node: &Node) -> Vec<String> {
    node.api.csrs().iter().map(|csr| csr.requester().to_owned()).collect()
}

#[track_caller]
fn first_csr(node: &Node) -> Csr {
    eventually("a CSR", || node.api.csrs().into_iter().next().ok_or("there is none"))
}

/// The store holds the answer to the latest CSR, and it is good for this node.
#[track_caller]
fn assert_renewed(node: &Node) -> CertInfo {
    let current = node.certificate();
    assert_eq!(Some(&current), node.api.csrs().last().and_then(Csr::certificate).as_ref());
    assert_eq!(current.common_name, format!("system:node:{NAME}"));
    assert!(current.validity.contains(Time::now_utc()), "{current:?}");
    current
}

#[track_caller]
fn await_renewal(node: &Node, agent: &Daemon) -> CertInfo {
    agent.wait_until("the latest CSR's certificate in the store", |_| {
        let stored =
            node.try_read(nodekeeper_tests::quick::CURRENT_PAIR).and_then(CertInfo::from_pem);
        stored.is_some() && stored == node.api.csrs().last().and_then(Csr::certificate)
    });
    assert_renewed(node)
}

/// A loop would show well within this time.
#[track_caller]
fn assert_stays_at(node: &Node, csrs: usize) {
    let what = format!("there are {csrs} CSRs");
    holds_for(Duration::from_secs(1), &what, || node.api.csrs().len() == csrs);
}
