//! Trouble that is reported long before it matters.

use nodekeeper_sim::{BOOTSTRAP_TOKEN, Binding, Ca, Instance, Validity};
use nodekeeper_tests::Reporter;
use nodekeeper_tests::quick::Node;
use time::Duration;

use crate::{STEP, ca_key_on_disk, give_bootstrap_kubeconfig, joined, token_in_s3};

#[test]
fn a_stock_node_is_healthy_and_warned_that_it_could_not_recover() {
    let (node, _) = joined(Validity::fresh());
    let agent = node.daemon();
    agent.wait_for_warning("no-recovery-credential").says("bootstrap_token");
    agent.wait_healthy();
    assert_eq!(agent.get("/healthz").code, 200);
}

#[test]
fn any_recovery_credential_ends_that_warning() {
    let remedies: [fn(&Node); 3] = [
        give_bootstrap_kubeconfig,
        |node| node.configure(token_in_s3(node, BOOTSTRAP_TOKEN)),
        |node| node.configure(ca_key_on_disk(node)),
    ];
    for remedy in remedies {
        let (node, _) = joined(Validity::fresh());
        let agent = node.daemon();
        agent.wait_for_warning("no-recovery-credential");
        remedy(&node);
        agent.reload();
        agent.wait_until("no warning", |status| status.warnings().is_empty());
    }
}

#[test]
fn a_missing_renewal_binding_is_named_while_the_certificate_is_still_fresh() {
    let (node, _) = joined(Validity::fresh());
    node.api.revoke(Binding::SelfNodeClient);
    let agent = node.daemon();
    let named = |status: &nodekeeper_tests::quick::Status| {
        let text = status.to_string();
        text.contains("renewal-not-permitted") && text.contains("selfnodeclient")
    };
    agent.wait_until("the binding to be named", named);
    assert_eq!(node.api.csrs().len(), 0);
    node.api.grant(Binding::SelfNodeClient);
    agent.reload();
    agent.wait_until("that to end", |status| !named(status));
}

#[test]
fn a_ca_near_its_end_is_a_warning() {
    let validity = Validity::between(Duration::days(-3000), Duration::days(60));
    let node = Node::with_ca(Instance::default(), Ca::with_validity("kubernetes", validity));
    node.join(Validity::issued_now(Duration::days(7)));
    let agent = node.daemon();
    agent.wait_for_warning("ca-expiring").says(&validity.not_after.date().to_string());
    agent.wait_for(STEP, "ok", "certificate-valid");
}

#[test]
fn an_expired_ca_is_named_as_the_cause_and_its_key_signs_nothing() {
    let node = Node::with_ca(Instance::default(), Ca::with_validity("old", Validity::expired()));
    let old = node.join(Validity::expired()).info();
    node.configure(ca_key_on_disk(&node));
    node.run("apply --timeout 1h").exits(1).says("ca-expired");
    assert_eq!(node.certificate(), old);
}

#[test]
fn an_api_outage_is_no_alarm_while_the_certificate_is_fresh() {
    let (node, _) = joined(Validity::fresh());
    node.api.stop();
    node.apply();
    let agent = node.daemon();
    agent.wait_healthy();
    assert_eq!(agent.get("/healthz").code, 200);
}

#[test]
fn rotating_the_ca_ends_the_alarm_that_renewal_gains_nothing() {
    let validity = Validity::between(Duration::days(-300), Duration::days(20));
    let node = Node::with_ca(Instance::default(), Ca::with_validity("kubernetes", validity));
    node.join(validity);
    node.write("/etc/ca.crt", node.ca.cert_pem());
    node.configure("cluster.ca = '/etc/ca.crt'");
    let agent = node.daemon();
    agent.wait_for(STEP, "degraded", "renewal-gains-nothing");

    let next = Ca::new("next");
    node.api.rotate_ca(&next);
    node.write("/etc/ca.crt", [node.ca.cert_pem(), next.cert_pem()].concat());
    agent.wait_for(STEP, "ok", "certificate-valid");
}
