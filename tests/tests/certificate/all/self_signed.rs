//! The restart that a renewed serving certificate needs, with OpenSSL on kubelet's port.

use std::process::Command;
use std::time::Duration;

use nodekeeper_sim::Pair;
use nodekeeper_tests::Reporter;
use nodekeeper_tests::lab::{Need, Server, eventually, isolated};
use nodekeeper_tests::quick::{KUBECONFIG, NAME, Node, Process, holds_for};

use crate::self_signed::{CERTIFICATE, RENEW, with_days_left};

fn kubelet_serving(node: &Node, pair: &Pair) -> (Process, Server) {
    node.write("/served.pem", pair.pem());
    let words = "s_server -www -cert served.pem -accept 127.0.0.1:10250";
    let server =
        Server::start(Command::new("openssl").current_dir(node.root()).args(words.split(' ')));
    eventually("the server", || std::net::TcpStream::connect("127.0.0.1:10250"));
    (node.idle_kubelet(&format!("--kubeconfig={KUBECONFIG} --hostname-override={NAME}")), server)
}

#[test]
fn a_kubelet_with_months_left_on_the_old_one_is_not_restarted() {
    isolated(&[Need::Program("openssl")], || {
        let (node, old) = with_days_left(100);
        let _kubelet = kubelet_serving(&node, &old);
        let output = Process::start(&mut node.live_command("apply")).finish();
        output.never_says("kubelet-restart-needed");
        assert_ne!(node.read(CERTIFICATE), old.cert_pem);
        assert_eq!(node.restarts().len(), 0);
    });
}

#[test]
fn near_the_end_kubelet_is_restarted_if_that_is_allowed_and_only_once() {
    isolated(&[Need::Program("openssl")], || {
        let (node, old) = with_days_left(20);
        node.configure(format!("{RENEW}kubelet.restart = 'never'"));
        let first = kubelet_serving(&node, &old);
        let agent = node.live_daemon();
        agent.wait_for_warning("kubelet-restart-needed").says(CERTIFICATE);
        Process::start(&mut node.live_command("doctor")).finish().says("kubelet-restart-needed");
        agent.kill();
        assert_eq!(node.restarts().len(), 0);

        node.configure(RENEW);
        let agent = node.live_daemon();
        agent.wait_until("the restart", |_| !node.restarts().is_empty());
        drop(first);
        let _unchanged = kubelet_serving(&node, &old);
        agent.reload();
        holds_for(Duration::from_secs(3), "one restart", || node.restarts().len() == 1);
    });
}
