//! Healthy means that the node works: each fault is named, on the node and in the cluster, and clears.

use std::thread;

use nodekeeper_sim::Ca;
use nodekeeper_tests::Reporter;
use nodekeeper_tests::lab::eventually;
use nodekeeper_tests::lab::kubeadm::{Launch, Member, with_vpc};
use nodekeeper_tests::quick::KUBECONFIG;
use serde_json::Value;

use crate::causes;

fn await_condition(node: &Member, status: &str, reason: &str) -> Value {
    eventually(&format!("NodekeeperHealthy is {status} for {reason}"), || {
        let object = node.api.get(&format!("/api/v1/nodes/{}", node.name))?;
        let mut all = object["status"]["conditions"].as_array().into_iter().flatten();
        let own = all.find(|one| one["type"] == "NodekeeperHealthy").cloned().unwrap_or_default();
        if own["status"] == status && own["reason"] == reason {
            Ok(own)
        } else {
            Err(own.to_string())
        }
    })
}

/// In stages, each within the time that a test waits.
fn assert_alarm(node: &Member, reason: &str) {
    let since = |seconds| {
        let start = std::time::Instant::now();
        node.wait_until("time to pass", |status| {
            status.step("node").state == "degraded" || start.elapsed().as_secs() >= seconds
        });
    };
    node.wait_for_reason("node", reason);
    since(40);
    since(40);
    node.wait_for("node", "degraded", reason);
    let health = node.get("/healthz");
    assert!(health.code == 503 && health.body.contains(reason), "{health:?}");
    assert_eq!(node.get("/readyz").code, 200);
    node.sh("nodekeeper wait");
    node.await_first_cause(reason);
}

#[test]
fn a_start_is_quiet_and_each_broken_link_is_named_after_two_minutes_and_clears_by_itself() {
    with_vpc(|vpc| {
        let control_plane = vpc.init(Launch::control_plane());
        let [stopped, no_runtime, deleted] =
            [(); 3].map(|()| vpc.join(&control_plane, Launch::worker()));
        let all = [&control_plane, &stopped, &no_runtime, &deleted];
        for node in all {
            node.wait_for("node", "ok", "kubelet-heard");
            await_condition(node, "True", "Healthy");
            assert_eq!(node.logged_warnings(), [""; 0]);
        }

        stopped.sh("nodekeeper renew && systemctl stop kubelet");
        no_runtime.sh("systemctl stop containerd");
        deleted.api.kubectl(&format!("delete node {}", deleted.name));
        // Nothing built in approves the CSR that this leads to.
        control_plane.sh("echo 'serverTLSBootstrap: true' >>/var/lib/kubelet/config.yaml; systemctl restart kubelet");
        stopped.wait_for("node", "waiting", "kubelet-not-running");
        assert_eq!(stopped.get("/healthz").code, 200);
        let reasons = [
            "serving-certificate-pending",
            "kubelet-not-running",
            "runtime-unreachable",
            "node-not-registered",
        ];
        thread::scope(|scope| {
            for (node, reason) in all.into_iter().zip(reasons) {
                scope.spawn(move || assert_alarm(node, reason));
            }
        });
        stopped.sh("systemctl restart nodekeeper");
        stopped.wait_for_reason("node", "kubelet-not-running");
        assert_eq!(stopped.get("/healthz").code, 503);
        let condition = await_condition(&stopped, "False", "KubeletNotRunning");
        assert!(condition["message"].as_str().unwrap().contains("systemctl start kubelet"));
        let listed = control_plane.sh("nodekeeper nodes");
        assert!(listed.contains("kubelet.service is stopped"), "{listed}");
        let described = stopped.api.kubectl(&format!("describe node {}", stopped.name));
        assert!(described.contains("CertificateRenewed"), "{described}");

        no_runtime.sh("systemctl start containerd");
        stopped.sh("systemctl restart kubelet");
        deleted.sh("systemctl restart kubelet");
        let serving =
            "get csr --field-selector spec.signerName=kubernetes.io/kubelet-serving --output name";
        control_plane
            .api
            .kubectl(&format!("certificate approve {}", control_plane.api.kubectl(serving)));
        for node in all {
            node.wait_for("node", "ok", "kubelet-heard");
            await_condition(node, "True", "Healthy");
            assert!(node.logged_warnings().last().unwrap().contains("node ok again"));
        }

        stopped.api.kubectl("--namespace kube-system delete secret bootstrap-token-worker");
        eventually("the dead token is reported", || {
            stopped.sh("systemctl reload nodekeeper; sleep 3");
            stopped
                .try_status()?
                .warning("recovery-credential-invalid")
                .ok_or("it is not".to_owned())
        });
        assert_eq!(stopped.get("/healthz").code, 200);
    });
}

#[test]
fn an_upgrade_is_quiet_and_a_retired_ca_and_crash_loops_are_named() {
    with_vpc(|vpc| {
        let control_plane = vpc.init(Launch::control_plane());
        let follow = "cluster.ca = '/etc/kubernetes/pki/ca.crt'";
        let worker = vpc.join(&control_plane, Launch::worker());
        let flags = "--patches /etc/lab/patches --skip-phases preflight,addon";
        control_plane.sh(&format!("kubeadm upgrade node {flags}; systemctl restart kubelet"));
        worker.sh(&format!("kubeadm upgrade node {flags}; systemctl restart kubelet"));
        for node in [&control_plane, &worker] {
            node.await_heartbeat();
            node.wait_for("node", "ok", "kubelet-heard");
            assert_eq!(node.logged_warnings(), [""; 0]);
        }

        control_plane.sh("echo KUBELET_EXTRA_ARGS=--no-such-flag >/etc/default/kubelet; systemctl restart kubelet");
        worker.configure(follow);
        worker.embed_ca(KUBECONFIG, Ca::new("retired").cert_pem());
        worker.sh("systemctl reload nodekeeper; systemctl restart kubelet");
        control_plane.wait_for_reason("node", "kubelet-not-running");
        control_plane.await_first_cause("kubelet-not-running");
        worker.await_first_cause("kubelet-trust-differs");
        worker.wait_for_reason("node", "kubelet-trust-differs").says("cannot verify");

        control_plane.sh("rm /etc/default/kubelet");
        worker.configure(&format!("{follow}\ncluster.sync_ca = true"));
        worker.sh("systemctl reload nodekeeper");
        for node in [&control_plane, &worker] {
            node.await_heartbeat();
            eventually("doctor finds no fault", || node.try_sh("nodekeeper doctor"));
        }

        causes::break_and_mend_kubelet(&worker);
        causes::break_and_mend_the_pod_network(&worker);
        causes::break_and_mend_the_runtime(&worker);
        causes::break_static_pods(&control_plane);
    });
}
