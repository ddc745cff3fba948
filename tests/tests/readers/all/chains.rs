//! The agent and kubectl agree on which chains lead to a trusted CA.

use std::process::Command;

use nodekeeper_sim::{Ca, Kubeconfig, Login, ReservedPort, Validity};
use nodekeeper_tests::lab::{Server, eventually};
use nodekeeper_tests::quick::{KUBECONFIG, NAME, Node};

use super::judges::kubectl_gets;
use super::{compare_all, ensure, isolated};

const CASES: &str = include_str!("../../../../crates/nodekeeper-crypto/tests/fixtures/chains.txt");
const KEY: &str = include_str!("../../../../crates/nodekeeper-crypto/tests/fixtures/pki/sec1.key");

/// The crypto crate's own tests hold `pki::verify` to the same answers.
#[test]
fn the_answers_that_are_expected_of_our_verification_are_gos() {
    isolated(|| {
        let node = Node::new();
        let title = |case: &str| case.lines().next().unwrap().to_owned();
        let cases = CASES.split("case: ").skip(1).map(|case| (title(case), case));
        compare_all(cases.collect(), |case| {
            let answer = case.lines().nth(1).unwrap();
            let (_server, url) = serve(&node, case);
            let roots = node.path("/roots.pem");
            let flags = format!("-s {url} --token t --certificate-authority {}", roots.display());
            let is_trusted = kubectl_gets("/", &flags);
            let agrees = answer.starts_with("unknown") || is_trusted == (answer == "trusted");
            ensure(agrees, format!("kubectl: {is_trusted}")).map(|()| is_trusted)
        });
    });
}

#[test]
fn a_server_that_go_verifies_is_never_called_untrusted() {
    isolated(|| {
        for (title, cannot_check) in [
            ("P-521 -sha512", false),
            ("RSA-1024 -sha256", false),
            ("a version 1 root", false),
            ("RSA-1024 -sha384", true),
        ] {
            let node = Node::new();
            let case = CASES.split("case: ").find(|case| case.starts_with(title)).unwrap();
            let (_server, url) = serve(&node, case);
            let kubeconfig = Kubeconfig {
                server: url,
                ca: &Ca::from_pem(&node.read("/roots.pem"), ""),
                login: Login::Embedded(&node.ca.node(NAME, Validity::fresh())),
            };
            node.write(KUBECONFIG, kubeconfig.to_string());
            let said = node.run("doctor").text();
            assert!(!said.contains("tls-failed"), "{title}: {said}");
            assert_eq!(said.contains("tls-unchecked"), cannot_check, "{title}: {said}");
        }
    });
}

/// Serves the chain of `case`, and writes its roots to `/roots.pem`. Returns the server's URL too.
fn serve(node: &Node, case: &str) -> (Server, String) {
    let (chain, roots) = case.split_once("roots:\n").unwrap();
    node.write("/roots.pem", roots);
    node.write("/server.pem", format!("{chain}{KEY}"));
    let port = ReservedPort::loopback();
    let words = format!(
        "s_server -www -cipher ALL:@SECLEVEL=0 -cert server.pem -cert_chain server.pem -accept {}",
        port.addr()
    );
    let server =
        Server::start(Command::new("openssl").current_dir(node.root()).args(words.split(' ')));
    eventually("the server", || std::net::TcpStream::connect(port.addr()));
    (server, format!("https://{}", port.addr()))
}
