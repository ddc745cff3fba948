//! What OpenSSL makes of a CA that has been issued again.

use std::process::Command;

use nodekeeper_tests::lab::{Need, require, run};
use nodekeeper_tests::quick::PKI;

use crate::reissue::control_plane_under_ca;

/// Makes the front proxy's CA and its client anew, with the extensions in `$in_ca` and `$in_leaf`.
const MAKE: &str = r#"
cat >../openssl.cnf <<END
[req]
distinguished_name = names
[names]
[ca]
basicConstraints = critical,CA:true
keyUsage = critical,digitalSignature,keyCertSign
$in_ca
[leaf]
keyUsage = critical,digitalSignature
extendedKeyUsage = clientAuth
subjectKeyIdentifier = none
$in_leaf
END
openssl req -x509 -new -key front-proxy-ca.key -subj /DC=a/DC=b/CN=proxy-ca -days 3000 \
    -config ../openssl.cnf -extensions ca -out front-proxy-ca.crt
openssl req -new -key front-proxy-client.key -subj /CN=proxy | openssl x509 -req -days 300 -set_serial 1 \
    -CA front-proxy-ca.crt -CAkey front-proxy-ca.key -extfile ../openssl.cnf -extensions leaf \
    -out front-proxy-client.crt 2>/dev/null
cp front-proxy-ca.crt ../old-ca.crt
"#;

#[test]
fn a_strict_client_accepts_a_chain_that_lacked_its_key_identifiers() {
    if !require(&[Need::Program("openssl")]) {
        return;
    }
    let node = control_plane_under_ca(3000, 300);
    let sh =
        |script: &str| run(Command::new("sh").current_dir(node.path(PKI)).args(["-ec", script]));
    let verifies = |options: &str| {
        let verify = format!("openssl verify {options} front-proxy-client.crt >/dev/null 2>&1");
        sh(&format!("if {verify}; then echo yes; fi")).trim() == "yes"
    };
    let none = "authorityKeyIdentifier = none";
    sh(&format!("in_ca='subjectKeyIdentifier = none\n{none}' in_leaf='{none}'{MAKE}"));
    assert!(verifies("-CAfile front-proxy-ca.crt"));
    assert!(!verifies("-x509_strict -CAfile front-proxy-ca.crt"));

    node.apply();
    assert!(verifies("-x509_strict -CAfile front-proxy-ca.crt"));
    assert!(verifies("-CAfile ../old-ca.crt"));
}

#[test]
fn a_leaf_that_named_its_cas_serial_number_no_longer_does() {
    if !require(&[Need::Program("openssl")]) {
        return;
    }
    let node = control_plane_under_ca(3000, 300);
    let sh =
        |script: &str| run(Command::new("sh").current_dir(node.path(PKI)).args(["-ec", script]));
    let by_serial = "authorityKeyIdentifier = keyid,issuer:always";
    sh(&format!("in_ca='subjectKeyIdentifier = hash' in_leaf='{by_serial}'{MAKE}"));
    let names_serial =
        || sh("openssl x509 -in front-proxy-client.crt -noout -text").contains("serial:");
    assert!(names_serial());
    node.apply();
    assert!(!names_serial());
    sh("openssl verify -x509_strict -CAfile front-proxy-ca.crt front-proxy-client.crt");
}
