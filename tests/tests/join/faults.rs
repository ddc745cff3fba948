//! Refusals, outages, a kubeadm that fails, and power cuts.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use nix::sys::signal::Signal;
use nodekeeper_sim::{Fault, Login, Signer};
use nodekeeper_tests::Reporter;
use nodekeeper_tests::quick::{
    BOOTSTRAP_KUBECONFIG, CURRENT_PAIR, Daemon, KUBECONFIG, NAME, Node, Process, eventually,
    holds_for,
};

use crate::{
    KUBEADM_CA, KUBELET_CONFIG, WORKS, assert_joins, await_record, configure, record, reset, runs,
    start, worker,
};

const SET_ASIDE: &str = "/var/lib/nodekeeper/set-aside";

/// Boots the node, and cuts its power while kubeadm hangs.
fn cut_power_in_kubeadm(node: &Node) {
    let agent = node.daemon();
    let join = start(node, "join");
    join.wait_for_log("[kubelet-check]");
    join.signal(Signal::SIGKILL);
    drop(join);
    agent.kill();
    node.reboot();
}

fn boot(node: &Node) -> (Daemon, Process) {
    (node.daemon(), start(node, "join"))
}

#[test]
fn a_denied_or_failed_request_is_not_the_end() {
    for (signer, reason) in [(Signer::Denied, "csr-denied"), (Signer::Failed, "csr-failed")] {
        let node = worker(&[WORKS]);
        node.api.set_signer(signer);
        let (_agent, join) = boot(&node);
        join.wait_for_log(reason);
        assert_eq!(record(&node)["stage"], "waiting-for-credential");
        node.api.set_signer(Signer::Working);
        assert_joins(&node, join);
    }
}

#[test]
fn a_node_that_boots_while_the_api_server_is_down_waits_and_joins_when_it_returns() {
    let node = worker(&[WORKS]);
    node.api.inject(Fault::Reply { status: 503, body: Vec::new() });
    let (agent, join) = boot(&node);
    join.wait_for_log("service-unavailable");
    agent.wait_for("certificate", "waiting", "service-unavailable");
    assert_eq!(runs(&node).len(), 0);
    assert!(!join.log().contains("Remedy"), "{}", join.log());
    node.api.heal();
    assert_joins(&node, join);
    agent.stop().never_says("certificate failed");
}

#[test]
fn a_failed_attempt_is_quoted_and_only_its_own_files_are_removed() {
    let node = worker(&["files kubeconfig fail", "hang files kubeconfig done"]);
    configure(&node, &node.asset("key", "/etc/kubernetes/pki/etcd.token", "an asset"));
    let manifest = "/etc/kubernetes/manifests/proxy.yaml";
    node.write(manifest, "kind: Pod\n");
    node.write(KUBEADM_CA, node.ca.cert_pem());
    let (_agent, join) = boot(&node);
    join.wait_for_log("[kubelet-check]");
    await_record(&node, "failed (exit status: 1): error: the kubelet is unhealthy");
    for gone in [KUBECONFIG, BOOTSTRAP_KUBECONFIG, KUBELET_CONFIG] {
        assert!(!node.exists(gone), "{gone}");
    }
    for kept in [manifest, KUBEADM_CA, "/etc/kubernetes/pki/etcd.token", CURRENT_PAIR] {
        assert!(node.exists(kept), "{kept}");
    }
    node.write("/kubeadm/go-on", "");
    assert_joins(&node, join);
    assert_eq!((node.api.csrs().len(), record(&node)["last_failure"].is_null()), (1, true));
}

#[test]
fn an_operators_file_that_is_in_kubeadms_way_stays_and_is_named() {
    let node = worker(&[WORKS]);
    node.write(KUBEADM_CA, "of another cluster");
    let (_agent, join) = boot(&node);
    await_record(&node, "/etc/kubernetes/pki/ca.crt already exists");
    eventually("the attempt is over", || record(&node)["attempt"].as_null().ok_or("it is not"));
    assert_eq!(node.read(KUBEADM_CA), "of another cluster");
    node.remove(KUBEADM_CA);
    assert_joins(&node, join);
}

#[test]
fn a_kubeadm_that_hangs_or_does_nothing_is_a_failure() {
    for (steps, words) in [("files hang", "was stopped after"), ("", "but there is no /etc/")] {
        let node = worker(&[steps, WORKS]);
        let _agent = node.daemon();
        let join = start(&node, "join --kubeadm-timeout 2s");
        join.wait_for_log(words);
        assert_joins(&node, join);
    }
}

#[test]
fn a_missing_kubeadm_is_waited_for() {
    let node = worker(&[WORKS]);
    let _agent = node.daemon();
    let _join = Process::start(node.command("join").env("PATH", node.path("/nowhere")));
    await_record(&node, "cannot run kubeadm");
    await_record(&node, "\"failures\":2");
}

#[test]
fn a_power_cut_before_the_kubeconfig_is_cleared_up_after() {
    for steps in ["hang", "files hang"] {
        let node = worker(&[steps, WORKS]);
        cut_power_in_kubeadm(&node);
        let (_agent, join) = boot(&node);
        join.wait_for_log("was interrupted");
        assert_joins(&node, join);
        assert_eq!((runs(&node).len(), node.api.csrs().len()), (2, 1));
    }
}

#[test]
fn a_power_cut_that_empties_a_file_is_cleared_up_after_though_the_node_was_registered() {
    for file in [KUBECONFIG, KUBELET_CONFIG, KUBEADM_CA] {
        let node = worker(&["files kubeconfig hang", WORKS]);
        cut_power_in_kubeadm(&node);
        node.api.put_node(NAME, None);
        node.write(file, "");
        let (_agent, join) = boot(&node);
        assert_joins(&node, join);
        assert_eq!(runs(&node).len(), 2);
        assert_ne!(node.read(file), "");
    }
}

#[test]
fn a_node_that_works_after_a_power_cut_is_kept_and_is_not_judged_while_the_cluster_is_down() {
    let node = worker(&["files kubeconfig hang"]);
    cut_power_in_kubeadm(&node);
    node.api.inject(Fault::Reply { status: 503, body: Vec::new() });
    let (_agent, join) = boot(&node);
    await_record(&node, "cannot tell whether");
    holds_for(Duration::from_millis(500), "the kubeconfig stays", || node.exists(KUBECONFIG));

    node.api.put_node(NAME, None);
    node.api.heal();
    assert_joins(&node, join);
    assert_eq!(runs(&node).len(), 1);
    assert!(!node.exists(BOOTSTRAP_KUBECONFIG));
}

#[test]
fn a_reset_after_an_interrupted_attempt_is_not_undone() {
    let node = worker(&["files kubeconfig hang", WORKS]);
    cut_power_in_kubeadm(&node);
    reset(&node);
    let (_agent, join) = boot(&node);
    join.finish().exits(0).says("node-reset");
    assert_eq!(runs(&node).len(), 1);
}

#[test]
fn a_reset_between_attempts_is_not_undone_until_the_operator_asks() {
    for is_seen_first in [true, false] {
        let node = worker(&["files fail"]);
        let (agent, join) = boot(&node);
        await_record(&node, "kubeadm-failed");
        await_record(&node, "\"attempt\":null");
        drop(join);
        assert_eq!(node.list(SET_ASIDE), ["failed-join"]);
        agent.stop();
        reset(&node);
        node.reboot();
        let _agent = node.daemon();
        node.write("/kubeadm/plan", format!("{WORKS}\n"));
        if is_seen_first {
            start(&node, "join").finish().exits(0).says("node-reset");
        }
        assert_joins(&node, start(&node, "join --again"));
    }
}

#[test]
fn an_old_attempt_sets_aside_what_may_be_an_operators_for_good() {
    let node = worker(&["hang", "files fail", WORKS]);
    cut_power_in_kubeadm(&node);
    node.write(KUBELET_CONFIG, "by: hand");
    let (_agent, join) = boot(&node);
    assert_joins(&node, join);
    let copy = |area: &String| node.read(&format!("{SET_ASIDE}/{area}{KUBELET_CONFIG}"));
    let mut copies: Vec<String> = node.list(SET_ASIDE).iter().map(copy).collect();
    copies.sort();
    assert_eq!(copies, ["by: hand", "kind: KubeletConfiguration\n"]);
}

#[test]
fn another_instances_node_is_not_taken_for_success() {
    let node = worker(&["files kubeconfig hang"]);
    cut_power_in_kubeadm(&node);
    node.api.put_node(NAME, Some("aws:///eu-west-1a/i-0000000000000dead"));
    let (_agent, join) = boot(&node);
    await_record(&node, "provider-id-mismatch");
    node.api.put_node(NAME, Some(&node.imds.instance().provider_id()));
    assert_joins(&node, join);
}

#[test]
fn a_join_by_hand_over_an_interrupted_attempt_stays_though_its_node_is_deleted() {
    for by_kubeadm in [true, false] {
        let node = worker(&["hang"]);
        cut_power_in_kubeadm(&node);
        node.write(KUBECONFIG, node.read("/kubeadm/kubelet.conf"));
        if by_kubeadm {
            node.write(KUBELET_CONFIG, "by: hand");
            node.write("/var/lib/kubelet/kubeadm-flags.env", "KUBELET_KUBEADM_ARGS=");
        }
        let (_agent, join) = boot(&node);
        await_record(&node, "may be from a join by hand");
        assert!(node.exists(KUBECONFIG) && !node.exists(SET_ASIDE));
        if by_kubeadm {
            node.api.put_node(NAME, None);
            assert_joins(&node, join);
        }
        assert_eq!(runs(&node).len(), 1);
    }
}

#[test]
fn a_kubeconfig_with_a_certificate_outside_the_store_is_not_an_attempts() {
    let node = worker(&["files hang"]);
    cut_power_in_kubeadm(&node);
    let pair = "/etc/kubernetes/by-hand.pem";
    node.write(pair, node.read(CURRENT_PAIR));
    node.write_kubeconfig(KUBECONFIG, Login::Files { certificate: pair, key: pair });
    assert_joins(&node, start(&node, "join"));
    assert_eq!(runs(&node).len(), 1);
}

#[test]
fn a_kubeadm_that_ends_well_has_not_joined_the_node_until_the_cluster_shows_it() {
    let node = worker(&[WORKS]);
    let (_agent, join) = boot(&node);
    await_record(&node, "\"obstacle\":null");
    node.api.inject(Fault::reply(503, "").on("/nodes/"));
    join.wait_for_log("cannot tell whether kubelet has registered");
    assert_eq!(record(&node)["stage"], "kubeadm-running");
    assert!(record(&node)["last_failure"].is_null() && node.exists(KUBECONFIG));
    node.api.heal();
    assert_joins(&node, join);
    assert_eq!(runs(&node).len(), 1);
}

#[test]
fn doctor_takes_an_attempts_bootstrap_kubeconfig_for_no_recovery_credential() {
    let node = worker(&["files hang"]);
    let (_agent, join) = boot(&node);
    join.wait_for_log("[kubelet-check]");
    // Real kubeadm embeds the store's file, as both the certificate and the key.
    let pair = BASE64_STANDARD.encode(node.read(CURRENT_PAIR));
    let user = serde_json::json!({ "client-certificate-data": pair, "client-key-data": pair });
    let kubeconfig = serde_json::json!({
        "current-context": "a",
        "contexts": [{ "name": "a", "context": { "cluster": "a", "user": "a" } }],
        "clusters": [{ "name": "a", "cluster": { "server": node.api.url() } }],
        "users": [{ "name": "a", "user": user }],
    });
    node.write(BOOTSTRAP_KUBECONFIG, kubeconfig.to_string());
    let report = node.run("doctor").stdout;
    assert!(report.contains("the bootstrap token would get a certificate"), "{report}");
    assert!(!report.contains("bootstrap kubeconfig"), "{report}");
}
