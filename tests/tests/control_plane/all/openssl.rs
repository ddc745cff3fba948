//! Certificates that only OpenSSL makes here, and one that only a server has.

use std::net::TcpStream;
use std::process::Command;

use nodekeeper_tests::lab::{Need, isolated, require, run};
use nodekeeper_tests::quick::{PKI, Process, eventually};

use super::kubelet::Kubelet;
use crate::shape::{Plane, Profile, warnings};
use crate::{STEP, with_days_left};

/// Replaces the front proxy's CA with one that has this key, and signs its client with this digest.
fn sign_with(plane: &Plane, key: &str, digest: &str) {
    let script = format!(
        "openssl req -x509 -newkey {key} -nodes -subj /CN=front-proxy-ca -days 3000 \
             -keyout front-proxy-ca.key -out front-proxy-ca.crt
         echo extendedKeyUsage=clientAuth >../extensions
         openssl req -new -key front-proxy-client.key -subj /CN=front-proxy-client |
             openssl x509 -req -CA front-proxy-ca.crt -CAkey front-proxy-ca.key {digest} \
                 -set_serial 1 -days 365 -extfile ../extensions -out front-proxy-client.crt"
    );
    run(Command::new("sh").current_dir(plane.path(PKI)).args(["-ec", &script]));
}

#[test]
fn a_signature_that_go_accepts_is_verified_or_said_to_be_unchecked() {
    if !require(&[Need::Program("openssl")]) {
        return;
    }
    let plane = Plane::kubeadm(300);
    for (key, digest) in [
        ("ec -pkeyopt ec_paramgen_curve:P-521", "-sha512"),
        ("ec -pkeyopt ec_paramgen_curve:P-521", "-sha256"),
        ("ec -pkeyopt ec_paramgen_curve:P-256", "-sha512"),
        ("rsa:1024", "-sha256"),
        ("rsa:2048", "-sha256 -sigopt rsa_padding_mode:pss -sigopt rsa_pss_saltlen:digest"),
        ("ed25519", ""),
    ] {
        sign_with(&plane, key, digest);
        let status = plane.first_verdict();
        assert_eq!(status.step(STEP).state, "ok", "{key} {digest}: {status}");
        for warning in warnings(&status) {
            assert_eq!(warning.says("front-proxy-client").reason, "control-plane-unchecked");
        }
        plane.run("certs").exits(0).never_says("signed it");
    }
}

#[test]
fn certs_lists_the_loopback_certificate_that_the_api_server_has_in_memory() {
    isolated(&[Need::Program("openssl")], || {
        let (plane, name) = (Plane::kubeadm(300), "apiserver-loopback-client");
        let profile = Profile::server(&format!("{name}@1700000000"), &[name]);
        let loopback = profile.signed_by(&plane.etcd_ca, with_days_left(200));
        plane.put_pair("/loopback.crt", &loopback);
        let _kubelet = Kubelet::start(&plane);
        let words = format!(
            "s_server -www -accept 127.0.0.1:6443 -cert .{PKI}/apiserver.crt \
             -key .{PKI}/apiserver.key -servername {name} -cert2 loopback.crt -key2 loopback.key"
        );
        let mut openssl = Command::new("openssl");
        let _server = Process::start(openssl.current_dir(plane.root()).args(words.split(' ')));
        eventually("the server listens", || TcpStream::connect("127.0.0.1:6443"));

        let certs = Process::start(&mut plane.live_command("certs --json")).finish().exits(0);
        let rows = certs.json();
        let row = rows.as_array().unwrap().iter().find(|row| row["name"] == name);
        let row = row.unwrap_or_else(|| panic!("no {name} in {certs}"));
        let end = loopback.info().validity.not_after.date().to_string();
        assert!(row["not_after"].as_str().unwrap().starts_with(&end), "{row}");
        assert_eq!(row["renewed_by"], "operator");
    });
}
