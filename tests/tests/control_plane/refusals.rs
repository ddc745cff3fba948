//! What the agent must not sign, it leaves as it is, and says so.

use nodekeeper_sim::{Ca, Validity};
use nodekeeper_tests::quick::{Node, PKI};

use crate::{API_SERVER, RENEW, control_plane, days_left, with_days_left};

const PROXY_CLIENT: &str = "/etc/kubernetes/pki/front-proxy-client.crt";
const PROXY_CA: &str = "/etc/kubernetes/pki/front-proxy-ca.crt";
const PROXY_CA_KEY: &str = "/etc/kubernetes/pki/front-proxy-ca.key";

fn signed_by(node: &Node, ca: &Ca) {
    let pair = ca.client("front-proxy-client", "system:masters", with_days_left(100));
    node.write_pair(PROXY_CLIENT, &pair.cert_pem, &pair.key_pem);
}

#[test]
fn one_that_is_not_ours_to_sign_stays_and_the_others_are_renewed() {
    type Case = (&'static str, fn(&Node));
    let cases: [Case; 6] = [
        ("the CA is external", |node| node.remove(PROXY_CA_KEY)),
        ("is not the key of the CA", |node| node.write(PROXY_CA_KEY, Ca::new("other").key_pem())),
        // Whoever can plant a certificate must not get it signed, even under the CA's own name.
        ("no CA in /etc/kubernetes/pki/front-proxy-ca.crt signed it", |node| {
            signed_by(node, &Ca::new("front-proxy-ca"))
        }),
        ("is not the key of the CA", |node| {
            let other = Ca::new("other");
            node.write(PROXY_CA, node.read(PROXY_CA) + other.cert_pem());
            signed_by(node, &other);
        }),
        ("ca-expired", |node| {
            let ca = Ca::with_validity("front-proxy-ca", Validity::expired());
            node.write_pair(PROXY_CA, ca.cert_pem(), ca.key_pem());
            signed_by(node, &ca);
        }),
        ("asset proxy writes", |node| {
            let asset = node.asset("proxy", PROXY_CLIENT, node.read(PROXY_CLIENT));
            node.configure(format!("{RENEW}{asset}"));
        }),
    ];
    for (words, bring_about) in cases {
        let node = control_plane(100);
        node.configure(RENEW);
        bring_about(&node);
        let old = node.read(PROXY_CLIENT);
        for command in ["apply", "doctor"] {
            node.run(command).says(words).says("front-proxy-client will not be renewed");
        }
        assert_eq!((node.read(PROXY_CLIENT), days_left(&node, API_SERVER)), (old, 365), "{words}");
    }
}

#[test]
fn a_certificate_without_its_key_is_left_for_the_operator() {
    let node = control_plane(100);
    node.write(&format!("{PKI}/apiserver.key"), Ca::new("other").key_pem());
    let old = node.read(API_SERVER);
    node.configure(RENEW);
    node.run("apply").exits(1).says("control-plane-certificate-unusable").says("does not belong");
    assert_eq!(node.read(API_SERVER), old);
}
