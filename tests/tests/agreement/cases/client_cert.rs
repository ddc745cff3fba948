//! Faults of kubelet's client certificate, its renewal and its recovery.

use nodekeeper_sim::{Binding, Ca, Signer, Time, Validity};
use nodekeeper_tests::Reporter;
use nodekeeper_tests::quick::patient::Patient;
use nodekeeper_tests::quick::{CURRENT_PAIR, KUBECONFIG, NAME};
use serde_json::Value;
use time::Duration;
use time::format_description::well_known::Rfc3339;

use super::{fault, name_the_store, wait, warning};
use crate::Case;

pub fn certificate() -> Vec<Case> {
    vec![
        fault("kubeconfig-invalid", "the kubeconfig is mangled", |node| {
            node.write(KUBECONFIG, "clusters: [")
        }),
        fault("certificate-expired", "the certificate has expired for good", |node| {
            node.without_token();
            expire_certificate(node);
        }),
        fault("certificate-unusable", "the certificate is corrupt for good", |node| {
            node.without_token();
            node.write(&node.follow(CURRENT_PAIR), "");
        }),
        fault("api-unauthorized", "the certificate is from another cluster", |node| {
            node.unjoin();
            node.install_pair(&Ca::new("other").node(NAME, Validity::fresh()));
            name_the_store(node);
        }),
        fault("ca-expired", "the CA has expired", |node| {
            *node = Patient::with_ca(Ca::with_validity("kubernetes", Validity::expired()));
            expire_certificate(node);
        }),
        warning("ca-expiring", "the CA is about to expire", |node| {
            let validity = Validity::between(Duration::days(-3000), Duration::days(60));
            *node = Patient::with_ca(Ca::with_validity("kubernetes", validity));
            node.join(Validity::issued_now(Duration::days(7)));
        }),
        fault("connect-failed", "the API server is down", |node| node.api.stop())
            .with_only_a_warning_from_the_daemon(),
    ]
}

/// Leaves no earlier pair to fall back on.
fn expire_certificate(node: &Patient) {
    node.unjoin();
    node.join(Validity::expired());
}

pub fn renewal() -> Vec<Case> {
    vec![
        fault("renewal-not-permitted", "the renewal binding is missing", |node| {
            node.api.revoke(Binding::SelfNodeClient)
        }),
        fault("connect-failed", "renewal is due, and the API server is down", |node| {
            node.join(Validity::due());
            node.api.stop();
        }),
        wait("csr-pending", "a young CSR awaits approval", |node| make_due(node, Signer::Pending)),
        wait("csr-unsigned", "a young CSR awaits signing", |node| make_due(node, Signer::Unsigned)),
        fault("csr-not-approved", "an old CSR awaits approval", |node| {
            make_due(node, Signer::Pending);
            leave_old_csr(node, "csr-pending");
        }),
        fault("csr-unsigned", "an old CSR awaits signing", |node| {
            make_due(node, Signer::Unsigned);
            leave_old_csr(node, "csr-unsigned");
        }),
        fault("csr-denied", "the CSR is denied", |node| make_due(node, Signer::Denied)),
        fault("csr-failed", "the signer fails the CSR", |node| make_due(node, Signer::Failed)),
        fault("csr-deleted", "the CSR is deleted", |node| make_due(node, Signer::Deleted)),
    ]
}

fn make_due(node: &Patient, signer: Signer) {
    node.join(Validity::due());
    node.api.set_signer(signer);
}

/// Has a daemon send a CSR and report `reason`, and then dates that CSR five minutes back.
fn leave_old_csr(node: &Patient, reason: &str) {
    let agent = node.daemon();
    agent.wait_for_reason("certificate", reason);
    agent.stop();
    let path = "/var/lib/nodekeeper/certificate.json";
    let mut state: Value = serde_json::from_str(&node.read(path)).unwrap();
    let created = (Time::now_utc() - Duration::minutes(5)).format(&Rfc3339).unwrap();
    *state.pointer_mut("/data/pending/created").unwrap() = created.into();
    node.write(path, state.to_string());
}

pub fn recovery() -> Vec<Case> {
    vec![
        warning("no-recovery-credential", "there is nothing to recover with", |node| {
            node.without_token()
        }),
        fault("recovery-credential-invalid", "the CA key is another CA's", |node| {
            node.without_token();
            node.write("/etc/ca.key", Ca::new("other").key_pem());
            node.also("certificate.ca_key = '/etc/ca.key'");
        })
        .with_only_a_warning_from_the_daemon(),
        warning("recovery-credential-invalid", "the approver would not give that name", |node| {
            node.join_as("worker", Validity::fresh());
            node.also(format!(
                "cluster.name = 'prod'\ncertificate.instance_identity.ticket = '{}'",
                nodekeeper_sim::BOOTSTRAP_TOKEN
            ));
        }),
        fault("csr-pending", "an expired node's CSR awaits approval", |node| {
            expire_certificate(node);
            node.api.set_signer(Signer::Pending);
        }),
        fault("csr-denied", "an expired node's CSR is denied", |node| {
            expire_certificate(node);
            node.api.set_signer(Signer::Denied);
        }),
        fault("api-unauthorized", "an expired node's token is refused", |node| {
            expire_certificate(node);
            node.api.accept_tokens(&[]);
        })
        .known_only_to_the_daemon(),
        fault("connect-failed", "an expired node's API server is down", |node| {
            expire_certificate(node);
            node.api.stop();
        })
        .known_only_to_the_daemon(),
    ]
}
