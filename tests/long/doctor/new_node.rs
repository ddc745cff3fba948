//! A Node that is deleted and made anew between two readings of its Lease.

use nodekeeper_sim::{Fault, Time};
use nodekeeper_tests::Reporter;
use nodekeeper_tests::lab;
use nodekeeper_tests::lab::booted::{NO_HEALTH_PORT, booted, command, kubelet};
use nodekeeper_tests::quick::Daemon;
use serde_json::json;
use time::format_description::well_known::Rfc3339;

#[test]
fn a_node_that_is_made_anew_gets_its_report_and_its_condition_again() {
    lab::isolated(&[], || {
        let (node, _runtime) = booted();
        let _kubelet = kubelet(&node, &[NO_HEALTH_PORT]);
        let renewed = Time::now_utc().format(&Rfc3339).unwrap();
        let lease = |uid: &str| {
            let spec = json!({"renewTime": renewed, "leaseDurationSeconds": 600});
            let lease = json!({"kind": "Lease", "metadata": {"uid": uid}, "spec": spec});
            Fault::reply(200, lease.to_string()).on("/leases/")
        };
        node.api.inject(lease("first").once());
        node.api.inject(lease("second"));
        node.api.inject(Fault::reply(200, r#"{"kind": "Node"}"#).on("/status").method("PATCH"));

        let reports = || node.api.requests().into_iter().filter(|one| one.method == "PATCH");
        let agent = Daemon::start(&mut command(&node, "run"), node.health());
        agent.wait_until("a second report", |_| reports().count() == 2);
        let again = String::from_utf8(reports().next_back().unwrap().body.to_vec()).unwrap();
        assert!(again.contains("nodekeeper/report") && again.contains("lastTransitionTime"));
        assert_eq!(node.api.requests().iter().filter(|one| one.path.contains("leases")).count(), 2);
    });
}
