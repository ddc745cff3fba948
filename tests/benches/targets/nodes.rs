//! `nodekeeper nodes` on a real API server with 5,000 Nodes. Needs root.

use std::process::Command;
use std::time::Instant;

use nodekeeper_sim::Time;
use nodekeeper_tests::lab::approver::{As, with_rig};
use nodekeeper_tests::lab::run;
use nodekeeper_tests::quick::binary;
use serde_json::{Value, json};
use time::format_description::well_known::Rfc3339;

use crate::measure::{Samples, Table};

const NODES: usize = 5000;
const RUNS: usize = 3;

pub fn five_thousand(table: &mut Table) {
    with_rig(|rig| {
        let nodes: Vec<Value> = (0..NODES).map(node).collect();
        rig.call(As::Admin, "POST", "/api/v1/nodes?fieldManager=nodekeeper-report", &nodes);
        let leases: Vec<Value> = (0..NODES).map(lease).collect();
        let path = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";
        rig.call(As::Admin, "POST", path, &leases);

        let list = |_| {
            let mut command = Command::new(binary());
            command
                .arg("nodes")
                .env_clear()
                .env("KUBECONFIG", rig.cluster.path("super-admin.conf"));
            let start = Instant::now();
            let output = run(&mut command);
            let time = start.elapsed();
            assert_eq!(output.matches(" healthy ").count(), NODES);
            time
        };
        let times: Samples = (0..RUNS).map(list).collect();
        let is_met = times.median() <= 5000.0;
        table.check("`nodes` with 5,000 Nodes", times.to_string(), "5 s", is_met);
        // This process is the lab's, so only its exit status reaches the table.
        assert!(is_met);
    });
}

fn name(number: usize) -> String {
    format!("ip-10-0-{}-{}.eu-west-1.compute.internal", number / 250, number % 250)
}

/// With the report of a worker in the middle of a rotation.
fn node(number: usize) -> Value {
    let cas = ["1", "2"].map(|digit| {
        json!({"key": digit.repeat(64), "not_before": format!("202{digit}-01-01T00:00:00Z")})
    });
    let report = json!({
        "version": 1, "healthy": true, "client_issuer": cas[0]["key"], "serving_issuer": cas[0]["key"],
        "next_expiry": {"certificate": "kubelet-client", "not_after": "2040-01-01T00:00:00Z"},
        "kubelet_cas": {"server": cas, "clients": cas},
    });
    json!({"metadata": {"name": name(number), "annotations": {"nodekeeper/report": report.to_string()}}})
}

/// No kubelet renews it, so it lasts an hour.
fn lease(number: usize) -> Value {
    let now = Time::now_utc().replace_microsecond(1).expect("a microsecond");
    let renewed = now.format(&Rfc3339).expect("a date");
    json!({"metadata": {"name": name(number)}, "spec": {"renewTime": renewed, "leaseDurationSeconds": 3600}})
}
