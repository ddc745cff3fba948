//! The `control-plane.json` that 0.2.0 wrote opens whole.

use std::fs;

use nodekeeper_sim::{Time, Validity};
use nodekeeper_tests::Reporter;
use nodekeeper_tests::lab::isolated;
use nodekeeper_tests::quick::holds_for;
use serde_json::Value;
use time::Duration;
use time::format_description::well_known::Rfc3339;

use super::kubelet::{A_WHILE, Kubelet};
use crate::shape::{CONTROLLER_MANAGER, Plane, pods};
use crate::{RENEW, SCHEDULER, STEP, with_days_left};

/// 0.2.0 had renewed both kubeconfigs and was restarting the controller manager, with the scheduler
/// yet to follow. Never edit it: nodes in the field hold ones like it.
const RECORD: &str = include_str!("release-0.2.0/control-plane.json");

/// Gives a field that the record has the value that it would have on this node.
fn set(record: &mut Value, pointer: &str, value: impl Into<Value>) {
    *record.pointer_mut(pointer).expect(pointer) = value.into();
}

fn timestamp(time: Time) -> String {
    time.format(&Rfc3339).unwrap()
}

/// As 0.2.0 names a process: by the boot, its ID and its start.
fn process_id(pid: u32) -> String {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap();
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    format!("{}/{pid}/{}", boot.trim(), stat.split(' ').nth(21).unwrap())
}

fn fingerprint(plane: &Plane, path: &str) -> String {
    plane.certs().row(path, &plane.leaves[path])["fingerprint"].as_str().unwrap().to_owned()
}

/// Renews the kubeconfig of a running component, and puts that in the record. Nothing but the record
/// tells that the process holds an older one: the new file is dated before the process.
fn renew(plane: &Plane, record: &mut Value, path: &str, pid: u32) {
    let at = format!("/data/renewals/{}", path.rsplit('/').next().unwrap());
    let held = plane.leaf_at(path).validity;
    set(record, &format!("{at}/held/process"), process_id(pid));
    set(record, &format!("{at}/held/certificate/fingerprint"), fingerprint(plane, path));
    set(record, &format!("{at}/held/certificate/not_before"), timestamp(held.not_before));
    set(record, &format!("{at}/held/certificate/not_after"), timestamp(held.not_after));
    set(record, &format!("{at}/held/replaced"), timestamp(Time::now_utc()));

    let hour = Duration::HOUR;
    plane.reissue(path, Validity::between(-hour, Duration::days(365) - hour));
    let file = fs::File::open(plane.path(path)).unwrap();
    file.set_modified((Time::now_utc() - hour).into()).unwrap();
    set(record, &format!("{at}/installed"), fingerprint(plane, path));
}

fn install(plane: &Plane, mut record: Value) {
    set(&mut record, "/instance_id", plane.imds.instance().id);
    fs::create_dir_all("/var/lib/nodekeeper").unwrap();
    fs::write("/var/lib/nodekeeper/control-plane.json", record.to_string()).unwrap();
    plane.configure(RENEW);
}

#[test]
fn a_restart_under_way_is_seen_to_its_end_and_the_one_that_was_owed_follows() {
    isolated(&[], || {
        let (plane, first) = (Plane::kubeadm(300), pods::controller_manager());
        for path in [CONTROLLER_MANAGER, SCHEDULER] {
            plane.reissue(path, with_days_left(100));
        }
        let mut kubelet = Kubelet::start(&plane);
        let mut record: Value = serde_json::from_str(RECORD).unwrap();
        renew(&plane, &mut record, CONTROLLER_MANAGER, kubelet.pid(&first.name));
        renew(&plane, &mut record, SCHEDULER, kubelet.pid("kube-scheduler"));
        set(&mut record, "/data/restart/process", process_id(kubelet.pid(&first.name)));
        install(&plane, record);
        let annotation = format!(
            "metadata:\n  annotations:\n    nodekeeper/client-certificate: \"{}\"\n",
            fingerprint(&plane, CONTROLLER_MANAGER)
        );
        let annotated = first.to_yaml().replace("metadata:\n", &annotation);
        plane.write(&first.path(), &annotated);
        // The old pod has gone and the new one is yet to start, so the manifests tell nothing.
        kubelet.stop(&first.name);

        let agent = plane.live_daemon();
        agent.wait_for(STEP, "waiting", "control-plane-restarting");
        assert_eq!(agent.status().warning("state-unreadable"), None);
        holds_for(A_WHILE, "the scheduler waits", || kubelet.changed().is_empty());

        kubelet.replace(&first.name);
        kubelet.expect_restarts(&agent, &["kube-scheduler"]);
        agent.wait_for(STEP, "ok", "certificate-valid");
        assert_eq!(plane.read(&first.path()), annotated);
    });
}

#[test]
fn the_lifetime_of_one_that_0_2_0_cut_short_is_whole_again() {
    isolated(&[], || {
        // Its siblings last a year, so that only the record can tell of these 200 days.
        let plane = Plane::kubeadm(300);
        plane.reissue(SCHEDULER, Validity::between(Duration::days(-40), Duration::days(2)));
        let mut record: Value = serde_json::from_str(RECORD).unwrap();
        let installed = fingerprint(&plane, SCHEDULER);
        set(&mut record, "/data/renewals/scheduler.conf/installed", installed);
        set(&mut record, "/data/lifetimes/scheduler.conf", Duration::days(200).whole_seconds());
        install(&plane, record);

        let agent = plane.live_daemon();
        agent.wait_until("a renewal", |_| plane.days_left(SCHEDULER) > 2);
        assert_eq!(plane.days_left(SCHEDULER), 200);
    });
}
