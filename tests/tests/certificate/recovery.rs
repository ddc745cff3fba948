//! The credentials that obtain a certificate, and the order in which they are tried.

use nodekeeper_sim::{
    BOOTSTRAP_TOKEN, Binding, Ca, Fault, Instance, Login, Signer, Time, Validity,
};
use nodekeeper_tests::Reporter;
use nodekeeper_tests::quick::{BOOTSTRAP_KUBECONFIG, CERT_DIR, NAME, Node, eventually};
use time::Duration;

use crate::{
    AS_BOOTSTRAPPER, AS_NODE, Mishap, STEP, assert_renewed, assert_stays_at, await_renewal,
    ca_key_on_disk, give_bootstrap_kubeconfig, joined, requesters, token_in_s3,
};

const CSRS: &str = "certificatesigningrequests";

fn with_every_credential(validity: Validity) -> Node {
    let (node, _) = joined(validity);
    give_bootstrap_kubeconfig(&node);
    node.configure(token_in_s3(&node, BOOTSTRAP_TOKEN) + &ca_key_on_disk(&node));
    node
}

fn tokens_sent_for_csrs(node: &Node) -> usize {
    node.api
        .requests()
        .iter()
        .filter(|r| r.path.contains(CSRS) && r.bearer_token().is_some())
        .count()
}

#[test]
fn after_expiry_the_bootstrap_credential_goes_alone() {
    let (node, old) = joined(Validity::expired());
    give_bootstrap_kubeconfig(&node);
    node.apply();
    assert_renewed(&node);
    assert_eq!(requesters(&node), [AS_BOOTSTRAPPER]);
    for request in node.api.requests() {
        assert_ne!(request.client_certificate.as_ref(), Some(&old));
        assert!(request.client_certificate.is_none() || request.bearer_token().is_none());
    }
}

#[test]
fn a_bootstrap_kubeconfig_may_hold_a_certificate() {
    let (node, _) = joined(Validity::expired());
    let pair = node.ca.client("installer", "system:bootstrappers", Validity::fresh());
    node.write_kubeconfig(BOOTSTRAP_KUBECONFIG, Login::Embedded(&pair));
    node.apply();
    assert_renewed(&node);
    assert_eq!(requesters(&node), ["installer"]);
}

#[test]
fn the_token_in_s3_is_fetched_only_when_needed_and_never_stored() {
    let (node, _) = joined(Validity::due());
    node.configure(token_in_s3(&node, BOOTSTRAP_TOKEN));
    node.apply();
    assert_eq!((node.s3.requests().len(), node.kms.requests().len()), (0, 0));

    node.remove(CERT_DIR);
    node.join(Validity::expired());
    node.apply().never_says(BOOTSTRAP_TOKEN);
    assert_renewed(&node);
    assert_eq!(requesters(&node), [AS_NODE, AS_BOOTSTRAPPER]);
    assert_eq!(node.snapshot().holding(BOOTSTRAP_TOKEN), [""; 0]);
}

#[test]
fn a_valid_certificate_comes_first() {
    let node = with_every_credential(Validity::due());
    node.apply();
    assert_eq!((requesters(&node), tokens_sent_for_csrs(&node)), (vec![AS_NODE.to_owned()], 0));
}

#[test]
fn a_certificate_that_the_server_no_longer_accepts_gives_way_to_the_bootstrap_credential() {
    let node = with_every_credential(Validity::due());
    node.api.inject(Fault::reply(401, "").on(CSRS).once());
    node.apply();
    assert_renewed(&node);
    assert_eq!(requesters(&node), [AS_BOOTSTRAPPER]);
}

#[test]
fn an_outage_or_a_pending_csr_never_moves_on_to_the_next_credential() {
    let troubles: [Mishap; 4] = [
        ("service-unavailable", |node| node.api.inject(Fault::reply(503, ""))),
        ("throttled", |node| node.api.inject(Fault::reply(429, ""))),
        ("bad-reply", |node| node.api.inject(Fault::Close)),
        ("csr-pending", |node| node.api.set_signer(Signer::Pending)),
    ];
    for (reason, cause) in troubles {
        let node = with_every_credential(Validity::due());
        let old = node.certificate();
        cause(&node);
        let agent = node.daemon();
        agent.wait_for_reason(STEP, reason);
        eventually("a third try", || {
            let tries = node.api.requests().iter().filter(|r| r.path.contains(CSRS)).count();
            if tries >= 3 { Ok(()) } else { Err(tries) }
        });
        assert_eq!((tokens_sent_for_csrs(&node), node.certificate()), (0, old), "{reason}");
    }
}

#[test]
fn a_stale_bootstrap_kubeconfig_gives_way_to_the_token_in_s3() {
    let (node, _) = joined(Validity::expired());
    node.write_kubeconfig(BOOTSTRAP_KUBECONFIG, Login::Token("zzzzzz.0000000000000000"));
    node.configure(token_in_s3(&node, BOOTSTRAP_TOKEN));
    node.apply();
    assert_renewed(&node);
}

#[test]
fn a_token_that_is_refused_is_named_and_a_new_one_is_picked_up() {
    let (node, _) = joined(Validity::expired());
    node.configure(token_in_s3(&node, "zzzzzz.0000000000000000"));
    let agent = node.daemon();
    agent.wait_for(STEP, "failed", "api-unauthorized").says("token");
    node.upload("token.enc", BOOTSTRAP_TOKEN);
    await_renewal(&node, &agent);
}

#[test]
fn a_token_without_the_right_to_ask_names_the_role() {
    let (node, _) = joined(Validity::expired());
    give_bootstrap_kubeconfig(&node);
    node.api.revoke(Binding::NodeBootstrapper);
    node.run("apply --timeout 1h").exits(1).says("api-forbidden").says("system:node-bootstrapper");
}

#[test]
fn an_expired_node_is_ready_before_the_api_server_is_and_heals_when_that_comes_up() {
    let (node, _) = joined(Validity::expired());
    node.configure(token_in_s3(&node, BOOTSTRAP_TOKEN));
    node.api.stop();
    let agent = node.daemon();
    agent.wait_ready();
    agent.wait_for(STEP, "failed", "connect-failed");
    node.run("prestart").exits(0);
    node.api.restart();
    await_renewal(&node, &agent);
    agent.wait_healthy();
}

#[test]
fn a_certificate_that_expires_while_its_csr_waits_is_finished_with_the_token() {
    let node = Node::new();
    give_bootstrap_kubeconfig(&node);
    node.api.set_signer(Signer::Unsigned);
    let agent = node.daemon();
    let old = node.join(Validity::between(Duration::seconds(-100), Duration::seconds(3))).info();
    agent.wait_until("expiry", |_| {
        Time::now_utc() > old.validity.not_after && !node.api.csrs().is_empty()
    });
    node.api.set_signer(Signer::Working);
    await_renewal(&node, &agent);
    assert_eq!(node.api.csrs().len(), 1);
}

#[test]
fn a_csr_that_the_node_could_not_get_approved_is_asked_again_with_the_token_after_expiry() {
    let node = Node::new();
    give_bootstrap_kubeconfig(&node);
    node.api.revoke(Binding::SelfNodeClient);
    let agent = node.daemon();
    node.join(Validity::between(Duration::seconds(-100), Duration::seconds(3)));
    await_renewal(&node, &agent);
    let mut csrs = requesters(&node);
    assert_eq!(csrs.pop().as_deref(), Some(AS_BOOTSTRAPPER));
    assert!(csrs.len() <= 1, "{csrs:?}");
}

#[test]
fn with_no_recovery_credential_expiry_is_named_and_one_that_turns_up_is_used() {
    let (node, old) = joined(Validity::expired());
    let agent = node.daemon();
    agent.wait_for(STEP, "failed", "certificate-expired").says("bootstrap_token");
    agent.wait_ready();
    assert_eq!((node.api.requests().len(), node.certificate()), (0, old));
    give_bootstrap_kubeconfig(&node);
    await_renewal(&node, &agent);
}

#[test]
fn the_ca_key_signs_one_hour_for_this_node_and_a_csr_then_replaces_that() {
    let (node, old) = joined(Validity::expired());
    node.configure(ca_key_on_disk(&node));
    node.api.stop();
    let agent = node.daemon();
    agent.wait_ready();
    let temporary = node.certificate();
    assert_ne!(temporary, old, "signed before kubelet is let go");
    assert!(node.ca.issued(&temporary) && temporary.client_auth);
    assert_eq!(temporary.common_name, format!("system:node:{NAME}"));
    assert_eq!(temporary.organization.as_deref(), Some("system:nodes"));
    let left = temporary.validity.not_after - Time::now_utc();
    assert!((Duration::minutes(55)..=Duration::hours(1)).contains(&left), "{temporary:?}");

    // It is still known to be temporary after a crash.
    agent.kill();
    node.api.restart();
    node.apply();
    assert_renewed(&node);
    assert_eq!(requesters(&node), [AS_NODE]);
}

#[test]
fn with_a_wrong_clock_the_ca_key_signs_what_is_valid_by_imds_too() {
    let (node, _) = joined(Validity::expired());
    node.configure(ca_key_on_disk(&node));
    node.imds.set_skew(Duration::days(976));
    node.api.stop();
    node.daemon().wait_ready();
    let (validity, now) = (node.certificate().validity, Time::now_utc());
    assert!(validity.contains(now) && validity.contains(now + Duration::days(976)), "{validity:?}");
}

#[test]
fn the_ca_key_signs_nothing_by_a_clock_that_is_before_the_start_of_the_ca() {
    let validity = Validity::between(Duration::days(900), Duration::days(4000));
    let node = Node::with_ca(Instance::default(), Ca::with_validity("kubernetes", validity));
    let old = node.join(Validity::expired()).info();
    node.configure(ca_key_on_disk(&node));
    node.imds.set_skew(Duration::days(976));
    node.run_to_timeout("apply", "clock-skew").says("nothing is signed");
    assert_eq!(node.certificate(), old);
}

#[test]
fn the_ca_key_is_not_used_unless_it_is_named() {
    let (node, old) = joined(Validity::expired());
    ca_key_on_disk(&node);
    node.run("apply --timeout 1h").exits(1).says("certificate-expired");
    assert_eq!(node.certificate(), old);
}

#[test]
fn the_ca_key_never_signs_while_a_valid_certificate_remains() {
    let (node, old) = joined(Validity::due());
    node.configure(ca_key_on_disk(&node));
    node.api.set_signer(Signer::Denied);
    let agent = node.daemon();
    agent.wait_for(STEP, "degraded", "csr-denied");
    assert_stays_at(&node, 1);
    assert_eq!(node.certificate(), old);
}

#[test]
fn the_ca_key_comes_after_the_bootstrap_credential_has_been_refused_not_during_an_outage() {
    let node = with_every_credential(Validity::expired());
    let old = node.certificate();
    node.api.inject(Fault::reply(503, ""));
    let agent = node.daemon();
    agent.wait_for_reason(STEP, "service-unavailable");
    assert_eq!(node.certificate(), old);

    node.api.accept_tokens(&[]);
    node.api.heal();
    await_renewal(&node, &agent);
    assert_eq!(requesters(&node), [AS_NODE]);
}

#[test]
fn a_ca_key_of_another_ca_signs_nothing() {
    let (node, old) = joined(Validity::expired());
    node.configure(ca_key_on_disk(&node));
    node.write("/etc/kubernetes/pki/ca.key", Ca::new("kubernetes").key_pem());
    node.run("apply --timeout 1h").exits(1).says("ca.key").never_says("PRIVATE KEY");
    assert_eq!(node.certificate(), old);
}

#[test]
fn a_token_that_cannot_be_fetched_is_named_and_fetched_once_it_can_be() {
    let (node, _) = joined(Validity::expired());
    node.configure(token_in_s3(&node, BOOTSTRAP_TOKEN));
    node.kms.stop();
    let agent = node.daemon();
    agent.wait_for(STEP, "failed", "connect-failed").says("KMS");
    agent.wait_ready();
    node.kms.restart();
    await_renewal(&node, &agent);
}

#[test]
fn one_refusal_does_not_leave_renewal_waiting_on_a_token_that_is_out_of_reach() {
    let (node, _) = joined(Validity::due());
    node.configure(token_in_s3(&node, BOOTSTRAP_TOKEN));
    node.kms.stop();
    // As from an API server that has only just started.
    node.api.inject(Fault::reply(403, "").on(CSRS).once());
    node.apply();
    assert_renewed(&node);
    assert_eq!(requesters(&node), [AS_NODE]);
}

#[test]
fn a_node_that_was_off_while_its_ca_was_replaced_recovers() {
    let (node, _) = joined(Validity::expired());
    let former = Ca::with_validity("former", Validity::expired());
    node.install_pair(&former.node(NAME, Validity::expired()));
    node.write("/etc/ca.crt", [former.cert_pem(), node.ca.cert_pem()].concat());
    node.configure("cluster.ca = '/etc/ca.crt'");
    give_bootstrap_kubeconfig(&node);
    node.apply().never_says("ca-expired");
    assert_renewed(&node);
}
