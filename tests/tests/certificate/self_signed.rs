//! The serving certificate that kubelet signs for itself, with `renew_self_signed`.

use nodekeeper_sim::{Ca, CertInfo, Pair, Time, Validity};
use nodekeeper_tests::Reporter;
use nodekeeper_tests::quick::{NAME, Node};
use rcgen::{CertificateParams, DnType, ExtendedKeyUsagePurpose, Issuer, KeyPair};
use time::Duration;

use crate::{Mishap, joined};

pub const CERTIFICATE: &str = "/var/lib/kubelet/pki/kubelet.crt";
const KEY: &str = "/var/lib/kubelet/pki/kubelet.key";
pub const RENEW: &str = "certificate.renew_self_signed = true\n";
const EXPIRED: &str = "serving-certificate-expired";

/// Writes a pair of a year under kubelet's names, with `ca` after the leaf.
fn write_pair(node: &Node, ca: &Ca, days_left: i64) -> Pair {
    let validity = Validity::between(Duration::days(days_left - 365), Duration::days(days_left));
    let mut params = CertificateParams::new([NAME.to_owned()]).unwrap();
    params.distinguished_name.push(DnType::CommonName, format!("{NAME}@1700000000"));
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    params.not_before = validity.not_before;
    params.not_after = validity.not_after;
    let ca_key = KeyPair::from_pem(ca.key_pem()).unwrap();
    let issuer = Issuer::from_ca_cert_pem(ca.cert_pem(), ca_key).unwrap();
    let key = KeyPair::generate().unwrap();
    let cert_pem = params.signed_by(&key, &issuer).unwrap().pem() + ca.cert_pem();
    node.write(CERTIFICATE, &cert_pem);
    node.write(KEY, key.serialize_pem());
    Pair { cert_pem, key_pem: key.serialize_pem() }
}

/// A joined node that may renew, and the pair that its kubelet has made.
pub fn with_days_left(days: i64) -> (Node, Pair) {
    let (node, _) = joined(Validity::fresh());
    node.configure(RENEW);
    let pair = write_pair(&node, &Ca::new(&format!("{NAME}-ca@1700000000")), days);
    (node, pair)
}

fn on_disk(node: &Node) -> CertInfo {
    CertInfo::from_pem(node.read(CERTIFICATE)).unwrap()
}

/// Who renews it, as `certs` has it.
fn renewer(node: &Node) -> String {
    let listed = node.run("certs").text();
    let row = listed.lines().find(|line| line.contains("kubelet-serving")).unwrap();
    let known = ["nodekeeper", "operator", "asset-source"];
    row.split_whitespace().find(|word| known.contains(word)).unwrap().to_owned()
}

#[test]
fn it_is_renewed_for_a_year_and_the_same_key_when_due_expired_or_not_begun() {
    for days_left in [100, -30, 900] {
        let (node, old) = with_days_left(days_left);
        node.set_mode(CERTIFICATE, 0o640);
        node.run("apply --dry-run").says(&format!("would replace {CERTIFICATE}"));
        assert_eq!(node.read(CERTIFICATE), old.cert_pem);
        node.apply().never_says(EXPIRED);

        let (new, pem) = (on_disk(&node), node.read(CERTIFICATE));
        assert!(new.validity.contains(Time::now_utc()) && new.matches_key(&old.key_pem), "{new:?}");
        assert_eq!(new.validity.not_after - new.validity.not_before, Duration::days(365));
        assert_eq!((node.read(KEY), node.mode(CERTIFICATE)), (old.key_pem, 0o640));
        assert_eq!(renewer(&node), "nodekeeper");
        node.apply();
        assert_eq!(node.read(CERTIFICATE), pem);
    }
}

#[test]
fn it_is_left_alone_until_it_is_due() {
    let (node, old) = with_days_left(200);
    node.apply();
    assert_eq!(node.read(CERTIFICATE), old.cert_pem);
    assert_eq!(renewer(&node), "nodekeeper");
}

#[test]
fn without_the_setting_every_warning_names_it_and_a_reload_heals() {
    let (node, old) = with_days_left(-1);
    node.configure("");
    let agent = node.daemon();
    agent.wait_for_warning(EXPIRED).says("renew_self_signed = true");
    node.run("doctor").says(EXPIRED).says("renew_self_signed = true");
    assert_eq!((renewer(&node).as_str(), node.read(CERTIFICATE)), ("operator", old.cert_pem));

    node.configure(RENEW);
    agent.reload();
    agent.wait_until("the metric gives the new end", |_| {
        let end = agent.metric(&["nodekeeper_certificate_expiry_timestamp_seconds", "serving"]);
        end > Some(Time::now_utc().unix_timestamp() as f64)
    });
    node.run("doctor").never_says(EXPIRED);
}

fn configure_kubelet(node: &Node, line: &str) {
    let head = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration";
    node.write("/var/lib/kubelet/config.yaml", format!("{head}\n{line}\n"));
}

#[test]
fn a_pair_that_is_not_known_to_be_kubelets_own_is_never_touched() {
    let cases: [Mishap; 7] = [
        ("where it came from", |node| drop(write_pair(node, &node.ca, -1))),
        ("where it came from", |node| {
            drop(write_pair(node, &node.ca.intermediate(&format!("{NAME}-ca@1700000000")), -1))
        }),
        ("where it came from", |node| configure_kubelet(node, "tlsCertFile: pki/kubelet.crt")),
        ("kubelet-config-unreadable", |node| configure_kubelet(node, "tlsCertFile: [")),
        ("", |node| configure_kubelet(node, "serverTLSBootstrap: true")),
        ("remove it and kubelet.key", |node| node.write(KEY, node.ca.key_pem())),
        ("remove it and kubelet.key", |node| node.remove(KEY)),
    ];
    for (remedy, change) in cases {
        let (node, _) = with_days_left(-1);
        change(&node);
        let before = node.read(CERTIFICATE);
        for command in ["apply", "doctor"] {
            node.run(command).says(remedy).never_says("renew_self_signed");
        }
        assert_eq!(node.read(CERTIFICATE), before, "{remedy}");
    }
}

#[test]
fn an_asset_is_left_to_its_source() {
    let (node, old) = with_days_left(100);
    node.configure(RENEW.to_owned() + &node.asset("serving", CERTIFICATE, &old.cert_pem));
    node.apply();
    assert_eq!((renewer(&node).as_str(), node.read(CERTIFICATE)), ("asset-source", old.cert_pem));
}

#[test]
fn a_clock_that_differs_from_that_of_imds_holds_it_back_and_is_named() {
    let (node, old) = with_days_left(100);
    node.imds.set_skew(Duration::minutes(50));
    node.run("apply").says("clock-skew").says("about 50m");
    assert_eq!(node.read(CERTIFICATE), old.cert_pem);
}
