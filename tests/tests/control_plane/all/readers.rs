//! Each reader of a renewed file takes it up, or is named.

use std::fs;
use std::time::Duration;

use nodekeeper_sim::Validity;
use nodekeeper_tests::Reporter;
use nodekeeper_tests::lab::isolated;
use nodekeeper_tests::quick::{Daemon, MANIFESTS, Process, holds_for};

use super::kubelet::{A_WHILE, Kubelet};
use crate::shape::{
    ADMIN, CONTROLLER_MANAGER, Certs, KUBESPRAY_KUBELET_CONFIG, Plane, Pod, SUPER_ADMIN, pods,
    warnings,
};
use crate::{RENEW, SCHEDULER, STEP, all_have, with_days_left};

const RESTART_NEEDED: &str = "control-plane-restart-needed";
const BOTH: [&str; 2] = ["kube-controller-manager", "kube-scheduler"];

fn renewing_daemon(plane: &Plane) -> Daemon {
    plane.configure(RENEW);
    plane.live_daemon()
}

#[track_caller]
fn await_quiet(agent: &Daemon) {
    agent.wait_until("no alarm and no warning", |status| {
        status.step(STEP).reason == "certificate-valid" && warnings(status).is_empty()
    });
}

#[test]
fn kube_vip_takes_its_turn_and_etcd_and_the_api_server_are_never_restarted() {
    isolated(&[], || {
        let plane = Plane::cluster_api(100, ADMIN);
        let mut kubelet = Kubelet::start(&plane);
        let agent = renewing_daemon(&plane);
        kubelet.expect_restarts(&agent, &["kube-controller-manager", "kube-scheduler", "kube-vip"]);
        await_quiet(&agent);
    });
}

#[test]
fn kube_vip_is_restarted_for_the_file_on_the_node_and_not_for_its_name_in_the_container() {
    isolated(&[], || {
        let plane = Plane::cluster_api(300, SUPER_ADMIN);
        plane.reissue(ADMIN, with_days_left(100));
        let mut kubelet = Kubelet::start(&plane);
        let agent = renewing_daemon(&plane);
        agent.wait_until("the renewal of admin.conf", |_| plane.days_left(ADMIN) == 365);
        holds_for(A_WHILE, "nothing is restarted", || kubelet.changed().is_empty());
        agent.stop();

        plane.reissue(SUPER_ADMIN, with_days_left(100));
        kubelet.replace("kube-vip");
        let agent = plane.live_daemon();
        kubelet.expect_restarts(&agent, &["kube-vip"]);
        assert_eq!(plane.days_left(SUPER_ADMIN), 365);
        await_quiet(&agent);
    });
}

#[test]
fn a_second_scheduler_with_the_same_kubeconfig_is_restarted_too() {
    isolated(&[], || {
        let mut plane = Plane::kubeadm(300);
        plane.put(pods::scheduler().named("batch-scheduler").set("--leader-elect", "false"));
        plane.reissue(SCHEDULER, with_days_left(100));
        let mut kubelet = Kubelet::start(&plane);
        let agent = renewing_daemon(&plane);
        kubelet.expect_restarts(&agent, &["batch-scheduler", "kube-scheduler"]);
        await_quiet(&agent);
    });
}

#[test]
fn a_pod_that_is_not_ours_to_restart_is_named_until_it_has_been_replaced() {
    isolated(&[], || {
        let mut plane = Plane::kubeadm(300);
        let backup =
            Pod::new("backup").named("nightly-backup").command("backup --kubeconfig=/conf");
        plane.put(backup.mount_file(ADMIN, "/conf"));
        plane.reissue(ADMIN, with_days_left(100));
        let mut kubelet = Kubelet::start(&plane);
        let agent = renewing_daemon(&plane);
        agent.wait_for_warning(RESTART_NEEDED).says("nightly-backup");
        assert_eq!(plane.days_left(ADMIN), 365);

        agent.kill();
        let agent = plane.live_daemon();
        agent.wait_for_warning(RESTART_NEEDED).says("nightly-backup");
        assert_eq!(kubelet.changed(), [""; 0]);

        kubelet.replace("nightly-backup");
        agent.reload();
        await_quiet(&agent);
    });
}

#[test]
fn the_api_server_and_etcd_are_named_and_not_restarted_when_they_keep_an_old_file() {
    isolated(&[], || {
        let (mut plane, peer) = (Plane::kubeadm(100), "/etc/kubernetes/pki/etcd/peer.crt");
        // A rename does not reach a file that is mounted by itself.
        plane.put(pods::etcd().mount_file(peer, peer));
        plane.put(pods::api_server().container("kube-vip").arg("manager").mount_file(ADMIN, ADMIN));
        let mut kubelet = Kubelet::start(&plane);
        let agent = renewing_daemon(&plane);
        kubelet.expect_restarts(&agent, &BOTH);
        agent.wait_for_warning(RESTART_NEEDED).says("etcd-peer").says("kube-apiserver");
        holds_for(A_WHILE, "neither is restarted", || kubelet.changed().is_empty());
    });
}

#[test]
fn certs_doctor_and_the_metrics_give_the_end_of_what_a_pod_still_holds() {
    isolated(&[], || {
        let plane = Plane::cluster_api(300, ADMIN);
        let end = plane.reissue(ADMIN, with_days_left(5)).info().validity.not_after;
        let _kubelet = Kubelet::start(&plane);
        let agent = plane.live_daemon();
        agent.wait_for(STEP, "degraded", "control-plane-certificate-expiring");
        agent.wait_until("a record of it", |_| {
            fs::exists("/var/lib/nodekeeper/control-plane.json").unwrap()
        });

        plane.reissue(ADMIN, Validity::issued_now(time::Duration::days(365)));
        let date = end.date().to_string();
        agent.wait_for(STEP, "degraded", RESTART_NEEDED).says("kube-vip").says(&date);
        let metric = agent.metric(&["control_plane_expiry", ADMIN]);
        assert_eq!(metric, Some(end.unix_timestamp() as f64));
        let run = |words| Process::start(&mut plane.live_command(words)).finish();
        assert_eq!(Certs::of(&run("certs --json")).end(ADMIN, "kubernetes-admin"), end);
        run("doctor").exits(1).says(RESTART_NEEDED).says("kube-vip").says(&date);
    });
}

#[test]
fn a_scheduler_whose_process_is_not_found_is_named_and_its_twin_is_not_taken_for_it() {
    isolated(&[], || {
        let mut plane = Plane::kubeadm(300);
        plane.put(pods::scheduler().named("batch-scheduler").set("--leader-elect", "false"));
        let mut kubelet = Kubelet::start(&plane);
        kubelet.stop("batch-scheduler");
        let agent = plane.live_daemon();
        agent.wait_for_warning("control-plane-unchecked").says("batch-scheduler");

        kubelet.replace("batch-scheduler");
        agent.reload();
        await_quiet(&agent);
    });
}

#[test]
fn after_a_renewal_by_hand_that_the_agent_did_not_see_they_restart_one_at_a_time() {
    isolated(&[], || {
        let plane = Plane::kubeadm(200);
        let mut kubelet = Kubelet::start(&plane);
        // Dates are in whole seconds, and must show that the processes are the older.
        std::thread::sleep(Duration::from_secs(4));
        for path in [CONTROLLER_MANAGER, SCHEDULER] {
            plane.reissue(path, Validity::issued_now(time::Duration::days(365)));
        }
        let agent = renewing_daemon(&plane);
        kubelet.expect_restarts(&agent, &BOTH);
        await_quiet(&agent);
    });
}

#[test]
fn kubesprays_pods_are_restarted_in_the_directory_that_kubelets_configuration_names() {
    isolated(&[], || {
        let (plane, dir) = (Plane::kubespray(100), "/etc/kubernetes/static-pods");
        fs::rename(plane.path(MANIFESTS), plane.path(dir)).unwrap();
        plane.write_kubespray_kubelet_config(dir);
        let _process = plane.idle_kubelet(&format!("--config={KUBESPRAY_KUBELET_CONFIG}"));
        let mut kubelet = Kubelet::start_in(&plane, dir);
        let agent = renewing_daemon(&plane);
        kubelet.expect_restarts(&agent, &BOTH);
        await_quiet(&agent);
        for path in plane.leaf_paths() {
            assert_eq!(plane.days_left(path), 365, "{path}");
        }
    });
}

#[test]
fn a_restart_leaves_a_manifest_in_json_or_with_crlf_in_its_form() {
    isolated(&[], || {
        let plane = Plane::kubeadm(100);
        let (json, crlf) = (pods::controller_manager(), pods::scheduler());
        plane.write(&json.path(), format!("{:#}", json.to_json()));
        plane.write(&crlf.path(), crlf.to_yaml().replace('\n', "\r\n"));
        let mut kubelet = Kubelet::start(&plane);
        let agent = renewing_daemon(&plane);
        kubelet.expect_restarts(&agent, &BOTH);

        let mut pod: serde_json::Value = serde_json::from_str(&plane.read(&json.path())).unwrap();
        pod["metadata"].as_object_mut().unwrap().remove("annotations").expect("the annotation");
        assert_eq!(pod, json.to_json());
        let text = plane.read(&crlf.path());
        assert_eq!(text.matches('\n').count(), text.matches("\r\n").count(), "{text:?}");
    });
}

/// A kubelet that sees a manifest change as it starts leaves the pod down for two minutes.
#[test]
fn at_boot_a_pod_that_kubelet_is_about_to_start_is_left_to_read_its_new_file() {
    isolated(&[], || {
        let plane = Plane::kubeadm(-1);
        let before = plane.snapshot().under(MANIFESTS);
        let _process = plane.idle_kubelet("");
        let agent = renewing_daemon(&plane);
        agent.wait_until("every renewal", |_| all_have(&plane, 365));
        holds_for(A_WHILE, "no manifest changes", || {
            before.changes(&plane.snapshot().under(MANIFESTS)).is_empty()
        });

        let kubelet = Kubelet::start(&plane);
        agent.reload();
        await_quiet(&agent);
        assert_eq!(kubelet.changed(), [""; 0]);
    });
}
