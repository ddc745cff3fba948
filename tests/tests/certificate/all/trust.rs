//! A change of CA under a running kubelet.

use nodekeeper_sim::Validity;
use nodekeeper_tests::Reporter;
use nodekeeper_tests::lab::isolated;
use nodekeeper_tests::quick::{KUBECONFIG, NAME};

use crate::ca_issues::with_ca_ending_in;
use crate::serving_ca::{serving, serving_from};
use crate::trust::{BUNDLE, SYNC, embeds, rotating};

#[test]
fn kubelet_is_restarted_once_also_when_the_agent_was_stopped_in_between() {
    isolated(&[], || {
        let (node, bundle) = rotating();
        node.write("/etc/kubernetes/bundle.crt", &bundle);
        node.configure(SYNC.replace(BUNDLE, "/etc/kubernetes/bundle.crt"));
        let _kubelet =
            node.idle_kubelet(&format!("--kubeconfig={KUBECONFIG} --hostname-override={NAME}"));
        node.set_systemctl_broken(true);
        let agent = node.live_daemon();
        agent.wait_for_warning("kubelet-trust-differs").says("systemctl");
        assert!(embeds(&node, &bundle));
        agent.kill();

        node.set_systemctl_broken(false);
        for _ in 0..2 {
            let agent = node.live_daemon();
            agent.wait_until("a restart", |_| has_recorded_restart("trust.json"));
            agent.wait_healthy();
            agent.stop();
        }
        assert_eq!(node.restarts().len(), 1);
    });
}

#[test]
fn a_newer_issue_costs_one_restart() {
    isolated(&[], || {
        let (node, new) = with_ca_ending_in(time::Duration::days(-1), Validity::fresh());
        node.api.publish_cas(new.cert_pem());
        node.configure("cluster.sync_ca = true");
        let _kubelet =
            node.idle_kubelet(&format!("--kubeconfig={KUBECONFIG} --hostname-override={NAME}"));
        for _ in 0..2 {
            let agent = node.live_daemon();
            agent.wait_until("a restart", |_| has_recorded_restart("trust.json"));
            agent.wait_healthy();
            agent.stop();
        }
        assert!(embeds(&node, new.cert_pem()));
        assert_eq!(node.restarts().len(), 1);
    });
}

/// The stand-in for kubelet keeps its process, so only the record tells the next agent of a restart.
fn has_recorded_restart(record: &str) -> bool {
    let json = std::fs::read_to_string(format!("/var/lib/nodekeeper/{record}"));
    json.is_ok_and(|json| json.contains(r#""restarted": true"#))
}

#[test]
fn a_serving_certificate_from_the_new_ca_costs_one_restart_also_after_a_crash() {
    isolated(&[], || {
        let (node, new) = serving_from(|node| node.ca.clone());
        node.api.rotate_ca(&new);
        node.configure(SYNC);
        node.apply();
        node.write("/etc/kubernetes/bundle.crt", node.read(BUNDLE));
        node.configure(SYNC.replace(BUNDLE, "/etc/kubernetes/bundle.crt"));
        let _kubelet = node.idle_kubelet(&format!(
            "--kubeconfig={KUBECONFIG} --hostname-override={NAME} --config=/var/lib/kubelet/config.yaml"
        ));
        node.api.approve_serving_csrs();
        node.set_systemctl_broken(true);
        let agent = node.live_daemon();
        agent.wait_until("the new certificate", |_| new.issued(&serving(&node)));
        agent.kill();

        node.set_systemctl_broken(false);
        for _ in 0..2 {
            let agent = node.live_daemon();
            agent.wait_until("a restart", |_| has_recorded_restart("serving.json"));
            agent.wait_healthy();
            agent.stop();
        }
        assert_eq!(node.restarts().len(), 1);
    });
}
