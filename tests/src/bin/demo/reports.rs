//! Plays the reports that agents keep on their Nodes. An agent sends one only beside a live kubelet.

use nodekeeper_sim::{Ca, Collection, KubeApi, Time};
use serde_json::{Value, json};
use time::Duration;
use time::format_description::well_known::Rfc3339;

/// How far a node is in a rotation.
#[derive(Clone, Copy)]
pub struct Progress<'a> {
    /// The one that came last is last.
    pub trusts: &'a [&'a Ca],
    pub issuer: &'a Ca,
}

/// Lists a control-plane node and two workers, of which the second has a progress of its own.
pub fn list(api: &KubeApi, progress: Progress, of_second_worker: Progress) {
    api.clear_lists();
    let mut control_plane = report(progress, "apiserver", 190);
    let issuers = [progress.issuer.key_hash()];
    control_plane["control_plane"] = json!({"clients": trusted(progress), "issuers": issuers});
    add_node(api, "control-plane-1", &control_plane);
    add_node(api, "worker-1", &report(progress, "kubelet-client", 240));
    add_node(api, "worker-2", &report(of_second_worker, "kubelet-client", 310));
}

fn report(progress: Progress, next_to_expire: &str, days_left: i64) -> Value {
    let end = timestamp(Time::now_utc() + Duration::days(days_left));
    json!({
        "version": 1,
        "healthy": true,
        "next_expiry": {"certificate": next_to_expire, "not_after": end},
        "kubelet_cas": {"server": trusted(progress), "clients": trusted(progress)},
        "latest_ca": progress.trusts.get(1).map(|ca| ca.key_hash()),
        "client_issuer": progress.issuer.key_hash(),
        "serving_issuer": "none",
    })
}

fn trusted(progress: Progress) -> Value {
    let entry = |ca: &&Ca| json!({"key": ca.key_hash(), "not_before": timestamp(ca.info().validity.not_before)});
    progress.trusts.iter().map(entry).collect()
}

fn add_node(api: &KubeApi, name: &str, report: &Value) {
    let now = timestamp(Time::now_utc());
    let mut metadata = json!({"name": name, "creationTimestamp": now});
    let spec = json!({"renewTime": now, "leaseDurationSeconds": 3600});
    api.add_to_list(Collection::Leases, json!({"metadata": metadata, "spec": spec}));
    metadata["annotations"] = json!({"nodekeeper/report": report.to_string()});
    metadata["managedFields"] = json!([{"manager": "nodekeeper-report", "time": now}]);
    api.add_to_list(Collection::Nodes, json!({"metadata": metadata}));
}

fn timestamp(time: Time) -> String {
    time.truncate_to_second().format(&Rfc3339).expect("a four-digit year")
}
