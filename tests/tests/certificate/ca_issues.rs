//! A CA that is issued again with its own key.

use nodekeeper_sim::{BOOTSTRAP_TOKEN, Ca, Instance, Request, Validity};
use nodekeeper_tests::Reporter;
use nodekeeper_tests::quick::{KUBECONFIG, Node, holds_for};
use rcgen::{CertificateParams, IsCa, Issuer, KeyPair, KeyUsagePurpose};
use time::Duration;

use crate::trust::{BUNDLE, CLIENT_CA, SYNC, embeds, give_client_ca, issued_again};
use crate::{STEP, assert_renewed, ca_key_on_disk, token_in_s3};

const TEN_YEARS: Duration = Duration::days(3650);

/// A joined node whose CA ends after `left`, and the CA's next issue.
pub fn with_ca_ending_in(left: Duration, certificate: Validity) -> (Node, Ca) {
    let old = Ca::with_validity("kubernetes", Validity::between(-TEN_YEARS, left));
    let new = old.extended(TEN_YEARS);
    let node = Node::with_ca(Instance::default(), old);
    node.join(certificate);
    node.write(BUNDLE, node.ca.cert_pem());
    give_client_ca(&node);
    (node, new)
}

fn holds(node: &Node, ca: &Ca) -> bool {
    embeds(node, ca.cert_pem()) && node.read(CLIENT_CA) == ca.cert_pem()
}

fn requests_for_issues(node: &Node) -> Vec<Request> {
    let mut requests = node.api.requests();
    requests.retain(|request| request.path.ends_with("/cluster-info"));
    requests
}

#[test]
fn a_worker_recovers_after_its_ca_has_expired_and_keeps_the_issue_without_the_cluster() {
    let (node, new) = with_ca_ending_in(Duration::days(-1), Validity::expired());
    node.configure(token_in_s3(&node, BOOTSTRAP_TOKEN) + SYNC);
    node.run("apply").exits(1).says("ca-expired");
    assert!(node.api.requests().iter().all(|request| request.bearer_token().is_none()));

    node.api.clear_requests();
    node.api.rotate_ca(&new);
    node.api.publish_cas(new.cert_pem());
    node.apply().never_says("kubelet-trust-differs");
    assert_renewed(&node);
    assert!(holds(&node, &new));
    assert_eq!(node.read(BUNDLE), node.ca.cert_pem());
    let [request] = &requests_for_issues(&node)[..] else { panic!("not one request") };
    assert!(request.bearer_token().is_none() && request.client_certificate.is_none());

    node.reboot();
    node.api.stop();
    node.apply().never_says("ca-expired").never_says("kubelet-trust-differs");
    assert!(holds(&node, &new));
}

#[test]
fn without_a_bundle_kubelets_own_ca_is_followed_before_it_ends() {
    let (node, new) = with_ca_ending_in(Duration::seconds(50), Validity::fresh());
    node.configure("cluster.sync_ca = true");
    let agent = node.daemon();
    agent.wait_until("a request", |_| !requests_for_issues(&node).is_empty());
    node.api.publish_cas(&[Ca::new("another").cert_pem(), new.cert_pem()].concat());
    agent.wait_until("the new issue alone", |_| holds(&node, &new));
    agent.wait_until("no warning", |status| status.warning("ca-expiring").is_none());
    assert_eq!(node.api.csrs().len(), 0);

    node.api.clear_requests();
    holds_for(std::time::Duration::from_secs(3), "a sound CA is not asked after", || {
        requests_for_issues(&node).is_empty()
    });
}

#[test]
fn nothing_but_a_sound_issue_that_the_trusted_key_has_signed_is_taken() {
    let (node, _) = with_ca_ending_in(Duration::days(30), Validity::fresh());
    let namesake = Ca::new("kubernetes");
    let signed_by_namesake = {
        let key = KeyPair::from_pem(namesake.key_pem()).unwrap();
        let issuer = Issuer::from_ca_cert_pem(namesake.cert_pem(), key).unwrap();
        let mut params = CertificateParams::default();
        params.distinguished_name = rcgen::DistinguishedName::new();
        params.distinguished_name.push(rcgen::DnType::CommonName, "kubernetes");
        params.is_ca = IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
        params.signed_by(&KeyPair::from_pem(node.ca.key_pem()).unwrap(), &issuer).unwrap().pem()
    };
    let unfit = [
        namesake.cert_pem().to_owned(),
        signed_by_namesake,
        node.ca.extended(Duration::days(-1)).cert_pem().to_owned(),
        issued_again(&node, |ca| ca.is_ca = IsCa::ExplicitNoCa),
        issued_again(&node, |ca| ca.key_usages = vec![KeyUsagePurpose::DigitalSignature]),
        issued_again(&node, |ca| ca.not_before = rcgen::date_time_ymd(3000, 1, 1)),
        issued_again(&node, |ca| ca.distinguished_name.push(rcgen::DnType::CountryName, "NL")),
    ];
    node.configure(SYNC);
    for published in [unfit.concat(), "no certificate".into()] {
        node.api.publish_cas(&published);
        node.apply().says("ca-expiring");
        assert!(holds(&node, &node.ca) && !node.exists("/var/lib/nodekeeper/ca-issues.json"));
    }
    assert_eq!(requests_for_issues(&node).len(), 2);
}

#[test]
fn without_sync_ca_the_remedy_names_the_newer_issue_and_nothing_is_taken() {
    let (node, new) = with_ca_ending_in(Duration::days(-1), Validity::fresh());
    node.api.publish_cas(new.cert_pem());
    for command in ["doctor", "apply"] {
        node.run(command).exits(1).says("ca-expired").says("sync_ca").never_says("renew_ca");
    }
    assert!(holds(&node, &node.ca));

    let (node, _) = with_ca_ending_in(TEN_YEARS, Validity::fresh());
    node.apply();
    assert!(requests_for_issues(&node).is_empty());
}

#[test]
fn a_control_plane_follows_its_own_file_while_the_api_server_is_down() {
    for setting in ["control_plane = { renew = true, renew_ca = true }", SYNC] {
        let (node, new) = with_ca_ending_in(Duration::days(-1), Validity::expired());
        node.api.stop();
        node.configure(ca_key_on_disk(&node) + setting);
        let expired = node.certificate();
        let agent = node.daemon();
        agent.wait_for(STEP, "failed", "ca-expired");
        node.write(CLIENT_CA, new.cert_pem());
        agent.wait_until("the new issue, and a certificate", |_| {
            holds(&node, &new) && node.certificate() != expired
        });
        assert!(new.issued(&node.certificate()));
    }
}

#[test]
fn issues_that_control_plane_nodes_have_signed_for_themselves_count_as_one() {
    let (node, _) = with_ca_ending_in(TEN_YEARS, Validity::fresh());
    ca_key_on_disk(&node);
    let before = node.read(KUBECONFIG);
    node.configure(format!("cluster.ca = '{BUNDLE}'"));
    for apart in [Duration::hours(1), Duration::hours(-1)] {
        node.write(BUNDLE, node.ca.extended(apart).cert_pem());
        node.apply().never_says("kubelet-trust-differs");
        node.run("doctor").never_says("kubelet-trust-differs");
    }
    node.configure(SYNC);
    node.apply().never_says("kubelet-trust-differs");
    assert_eq!(node.read(KUBECONFIG), before);

    let later = node.ca.extended(Duration::hours(1));
    for published in [&later, &node.ca] {
        node.api.publish_cas(published.cert_pem());
        node.apply().never_says("kubelet-trust-differs");
        assert!(embeds(&node, later.cert_pem()) && node.read(CLIENT_CA) == node.ca.cert_pem());
    }
    assert_eq!(node.api.csrs().len(), 0);
}
