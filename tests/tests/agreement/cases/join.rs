//! Faults and waits of a node that has yet to join.

use std::fs::File;

use nodekeeper_sim::{Login, Signer, Time, Validity};
use nodekeeper_tests::quick::patient::Patient;
use nodekeeper_tests::quick::{BOOTSTRAP_KUBECONFIG, KUBECONFIG};
use serde_json::json;
use time::Duration;
use time::format_description::well_known::Rfc3339;

use super::{fault, name_the_store, wait};
use crate::Case;

const ENROLL_MARK: &str = "/run/nodekeeper/enroll";

pub fn joining() -> Vec<Case> {
    vec![
        wait("not-joined", "the node has not joined", |node| node.unjoin()),
        wait("not-joined", "kubelet is getting its first certificate for kubeadm", |node| {
            node.unjoin();
            name_the_store(node);
            node.write_kubeconfig(
                BOOTSTRAP_KUBECONFIG,
                Login::Token(nodekeeper_sim::BOOTSTRAP_TOKEN),
            );
            let flags = "KUBELET_KUBEADM_ARGS=--hostname-override=worker\n";
            node.write("/var/lib/kubelet/kubeadm-flags.env", flags);
        }),
        wait("csr-pending", "the first CSR awaits approval", |node| {
            join_by_agent(node);
            node.api.set_signer(Signer::Pending);
        }),
        fault("csr-denied", "the first CSR is denied", |node| {
            join_by_agent(node);
            node.api.set_signer(Signer::Denied);
        }),
        fault("api-unauthorized", "the token to join with is refused", |node| {
            join_by_agent(node);
            node.api.accept_tokens(&[]);
        })
        .known_only_to_the_daemon(),
        fault("no-recovery-credential", "there is nothing to join with", |node| {
            node.without_token();
            join_by_agent(node);
        }),
    ]
}

fn join_by_agent(node: &Patient) {
    node.unjoin();
    node.write("/etc/ca.crt", node.ca.cert_pem());
    let server = node.api.url();
    node.also(format!("cluster = {{ join = true, server = '{server}', ca = '/etc/ca.crt' }}"));
}

pub fn joining_by_unit() -> Vec<Case> {
    vec![
        wait("not-joined", "the join has yet to begin", |node| set_up_join(node)),
        fault("config-invalid", "the join lacks the server's address", |node| {
            node.unjoin();
            node.also("kubeadm.join = 'worker'");
        })
        .within_the_daemons_grace_period(),
        wait("waiting-for-service", "the instance has been in a warm pool for long", |node| {
            set_up_join(node);
            record_join(node, "waiting-for-service", Duration::days(9), None);
        }),
        fault("csr-denied", "the join's CSR is denied", |node| {
            set_up_join(node);
            record_join(node, "waiting-for-credential", Duration::ZERO, None);
            node.write(ENROLL_MARK, "");
            node.api.set_signer(Signer::Denied);
        }),
        wait("kubeadm-running", "kubeadm has written the kubeconfig, and goes on", |node| {
            set_up_join(node);
            node.join(Validity::fresh());
            record_join(node, "kubeadm-running", Duration::ZERO, None);
        }),
        fault("kubeadm-failed", "kubeadm failed at once", |node| {
            set_up_join(node);
            record_join(node, "failed", Duration::ZERO, Some("kubeadm-failed"));
        }),
        fault("kubeadm-failed", "kubeadm failed after it wrote the kubeconfig", |node| {
            set_up_join(node);
            node.join_as("unregistered", Validity::fresh());
            node.write("/etc/hostname", "unregistered\n");
            record_join(node, "failed", Duration::ZERO, Some("kubeadm-failed"));
        }),
        fault("kubeconfig-invalid", "the image has left a kubeconfig in the join's way", |node| {
            set_up_join(node);
            name_the_store(node);
        }),
        fault("node-reset", "the node was reset", |node| {
            set_up_join(node);
            record_join(node, "joined", Duration::days(9), None);
        }),
    ]
}

fn set_up_join(node: &Patient) {
    node.unjoin();
    node.also(format!("kubeadm.join = 'worker'\n{}", cluster_table(node)));
}

fn cluster_table(node: &Patient) -> String {
    node.write("/etc/ca.crt", node.ca.cert_pem());
    format!("cluster = {{ server = '{}', ca = '/etc/ca.crt' }}", node.api.url())
}

/// Writes what `nodekeeper join` would, once it has been in `stage` for `age`.
fn record_join(node: &Patient, stage: &str, age: Duration, failure: Option<&str>) {
    let since = (Time::now_utc() - age).format(&Rfc3339).unwrap();
    let failure =
        failure.map(|reason| json!({ "reason": reason, "message": "why", "remedy": "mend it" }));
    let data = json!({ "stage": stage, "since": since, "failures": 0, "last_failure": failure });
    let record = json!({ "version": 1, "instance_id": node.imds.instance().id, "data": data });
    node.write("/var/lib/nodekeeper/join.json", record.to_string());
}

pub fn joining_by_user_data() -> Vec<Case> {
    vec![
        wait("not-joined", "the node has just enrolled", |node| enroll(node)),
        fault("not-joined", "the node enrolled, and kubeadm never joined it", |node| {
            enroll(node);
            date_back(node, "/run/nodekeeper/discovery.conf");
        }),
        fault("not-joined", "kubeadm gave up on kubelet's first certificate", |node| {
            node.unjoin();
            name_the_store(node);
            date_back(node, KUBECONFIG);
            node.write_kubeconfig(
                BOOTSTRAP_KUBECONFIG,
                Login::Token(nodekeeper_sim::BOOTSTRAP_TOKEN),
            );
            let flags = "KUBELET_KUBEADM_ARGS=--hostname-override=worker\n";
            node.write("/var/lib/kubelet/kubeadm-flags.env", flags);
        }),
    ]
}

/// As when `enroll` has timed out, and the agent has then got the certificate.
fn enroll(node: &Patient) {
    node.unjoin();
    node.also(cluster_table(node));
    node.write(ENROLL_MARK, "");
    node.apply();
}

fn date_back(node: &Patient, path: &str) {
    let then = Time::now_utc() - Duration::minutes(3);
    File::open(node.path(path)).unwrap().set_modified(then.into()).unwrap();
}
