//! The API server, not the node's own bundle or clock, has the last word on a client certificate.

use nodekeeper_sim::{BOOTSTRAP_TOKEN, Ca, Fault, Login, Validity};
use nodekeeper_tests::Reporter;
use nodekeeper_tests::quick::{CERT_DIR, CURRENT_PAIR, KUBECONFIG, NAME, Node};
use time::Duration;

use crate::{
    AS_BOOTSTRAPPER, AS_NODE, STEP, assert_renewed, assert_stays_at, await_renewal, ca_key_on_disk,
    joined, requesters, token_in_s3,
};

fn next_year() -> Validity {
    Validity::between(Duration::days(350), Duration::days(715))
}

#[test]
fn a_signer_that_moved_to_a_ca_which_only_the_server_knows_is_followed() {
    for validity in [Validity::due(), Validity::expired()] {
        let ((node, _), next) = (joined(validity), Ca::new("next"));
        node.configure(token_in_s3(&node, BOOTSTRAP_TOKEN));
        node.api.rotate_ca(&next);
        node.apply();
        assert!(next.issued(&assert_renewed(&node)));
    }
}

#[test]
fn a_certificate_that_the_node_trusts_and_the_server_does_not_is_not_installed() {
    let ((node, old), next) = (joined(Validity::due()), Ca::new("next"));
    node.write("/etc/ca.crt", [node.ca.cert_pem(), next.cert_pem()].concat());
    node.configure("cluster.ca = '/etc/ca.crt'");
    node.api.rotate_ca(&next);
    node.api.retire_ca(&next);
    node.run("apply --timeout 1h").exits(1).says("issued-certificate-invalid").says("not accept");
    assert_eq!(node.certificate(), old);
}

#[test]
fn a_certificate_that_starts_next_year_gives_way_to_an_earlier_pair_or_is_recovered() {
    let (node, earlier) = joined(Validity::fresh());
    node.join(next_year());
    node.apply();
    assert_eq!((node.certificate(), node.api.csrs().len()), (earlier, 0));

    let (node, _) = joined(next_year());
    node.configure(token_in_s3(&node, BOOTSTRAP_TOKEN));
    node.apply();
    assert_renewed(&node);
    assert_eq!(requesters(&node), [AS_BOOTSTRAPPER]);
}

#[test]
fn one_that_starts_next_year_only_by_this_nodes_clock_stays() {
    let (node, _) = joined(Validity::fresh());
    let current = node.join(next_year()).info();
    node.configure(token_in_s3(&node, BOOTSTRAP_TOKEN));
    node.api.set_skew(Duration::days(400));
    node.daemon().wait_for(STEP, "degraded", "clock-skew");
    assert_eq!((node.certificate(), node.api.csrs().len()), (current, 0));
}

#[test]
fn one_in_date_that_the_server_keeps_refusing_is_reported_and_then_replaced() {
    let remedies: [fn(&Node) -> String; 2] =
        [|node| token_in_s3(node, BOOTSTRAP_TOKEN), ca_key_on_disk];
    let started = remedies.map(|remedy| {
        let (node, _) = joined(Validity::expired());
        let former = Ca::new("former");
        // A spare that is no better.
        let refused = [(); 2].map(|()| node.install_pair(&former.node(NAME, Validity::fresh())));
        node.configure(remedy(&node));
        let agent = node.daemon();
        agent.wait_for(STEP, "degraded", "api-unauthorized");
        assert_eq!((node.follow(CURRENT_PAIR), node.api.csrs().len()), (refused[1].clone(), 0));
        (node, agent)
    });
    for (node, agent) in started {
        await_renewal(&node, &agent);
        agent.wait_healthy();
        assert_stays_at(&node, 1);
    }
}

#[test]
fn a_rotating_kubelets_stale_store_is_what_counts_and_the_kubeconfigs_own_pair_heals_it() {
    let (node, _) = joined(Validity::fresh());
    node.remove(CERT_DIR);
    node.install_pair(&Ca::new("former").node(NAME, Validity::fresh()));
    let embedded = node.ca.node(NAME, Validity::fresh());
    node.write_kubeconfig(KUBECONFIG, Login::Embedded(&embedded));
    node.write("/var/lib/kubelet/config.yaml", "rotateCertificates: true\n");
    let kubeconfig = node.read(KUBECONFIG);
    node.run("apply --timeout 2m").exits(0);
    assert_eq!((node.certificate(), node.api.csrs().len()), (embedded.info(), 0));
    assert_eq!(node.read(KUBECONFIG), kubeconfig);
}

#[test]
fn a_pair_of_another_cluster_in_the_store_never_displaces_an_embedded_one_that_works() {
    let node = Node::new();
    let embedded = node.ca.node(NAME, Validity::due());
    node.write_kubeconfig(KUBECONFIG, Login::Embedded(&embedded));
    node.install_pair(&Ca::new("former").node(NAME, Validity::fresh()));
    node.apply().never_says("fell back");
    assert_renewed(&node);
    assert_eq!(requesters(&node), [AS_NODE]);
}

#[test]
fn the_ca_key_comes_before_a_spare_from_an_unknown_ca_while_the_server_is_down() {
    let node = Node::new();
    node.install_pair(&Ca::new("former").node(NAME, Validity::fresh()));
    let expired = node.join(Validity::expired()).info();
    node.api.stop();
    node.run_to_timeout("apply", "expired").exits(1);
    assert_eq!(node.certificate(), expired);
    node.configure(ca_key_on_disk(&node));
    node.run_to_timeout("apply", "signed with the CA key");
    assert!(node.ca.issued(&node.certificate()));
}

#[test]
fn what_a_ca_near_its_end_has_signed_does_not_replace_a_certificate_that_lasts_longer() {
    let (node, old) = joined(Validity::due());
    let ending =
        Ca::with_validity("ending", Validity::between(Duration::days(-9), Duration::hours(1)));
    node.write("/etc/ca.crt", [node.ca.cert_pem(), ending.cert_pem()].concat());
    node.configure("cluster.ca = '/etc/ca.crt'");
    node.api.rotate_ca(&ending);
    node.run("apply --timeout 1h").exits(1).says("cuts it short");
    assert_eq!(node.certificate(), old);
}

#[test]
fn a_pause_that_awaits_the_signer_ends_when_the_server_turns_against_the_certificate() {
    let ((node, _), next) = (joined(Validity::fresh()), Ca::new("next"));
    node.write("/etc/ca.crt", [next.cert_pem(), node.ca.cert_pem()].concat());
    node.configure(token_in_s3(&node, BOOTSTRAP_TOKEN) + "cluster.ca = '/etc/ca.crt'");
    node.apply();
    let state = "/var/lib/nodekeeper/certificate.json";
    let mut record: serde_json::Value = serde_json::from_str(&node.read(state)).unwrap();
    assert!(record["data"]["hold"].is_object());
    record["data"]["hold"]["until"] = "2999-01-01T00:00:00Z".into();
    node.write(state, record.to_string());

    node.api.rotate_ca(&next);
    node.api.retire_ca(&node.ca);
    node.run("apply --dry-run --timeout 2m")
        .says("with the bootstrap token")
        .never_says("with kubelet's certificate");
    node.run("apply --timeout 2m").exits(0);
    assert!(next.issued(&node.certificate()));
}

#[test]
fn any_answer_of_the_server_itself_but_a_401_is_acceptance_and_a_load_balancers_is_not() {
    for (status, body, is_installed) in [
        (403, r#"{"kind":"Status"}"#, true),
        (404, r#"{"kind":"Status"}"#, true),
        (404, "<html>", false),
    ] {
        let (node, old) = joined(Validity::due());
        node.api.inject(Fault::reply(status, body).on("/version"));
        let agent = node.daemon();
        let reason = if is_installed { "certificate-valid" } else { "bad-reply" };
        agent.wait_for_reason(STEP, reason);
        assert_eq!((node.certificate() != old, node.api.csrs().len()), (is_installed, 1), "{body}");
    }
}
