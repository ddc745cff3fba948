//! What gets in the way of a renewal: kubeadm, a clock, a full disk.

use std::fs::{self, File};
use std::io;
use std::process::Command;

use nodekeeper_sim::Validity;
use nodekeeper_tests::Reporter;
use nodekeeper_tests::lab::{Need, isolated, program, require, run};
use nodekeeper_tests::quick::{Process, eventually};

use super::kubelet::{Kubelet, idle};
use crate::shape::{ADMIN, Plane};
use crate::{API_SERVER, RENEW, SCHEDULER, STEP, with_days_left};

/// Starts `inner` as an argument of another program.
fn start_under(wrapper: &str, options: &[&str], inner: &Command) -> Process {
    let mut command = Command::new(program(wrapper));
    command.args(options).arg(inner.get_program()).args(inner.get_args()).env_clear();
    Process::start(command.envs(inner.get_envs().filter_map(|(name, value)| Some((name, value?)))))
}

/// kubeadm gives `path` a new key while the agent's certificate for the old one is being flushed.
#[track_caller]
fn assert_kubeadms_file_stays(path: &str) {
    if !require(&[Need::Program("strace")]) {
        return;
    }
    let plane = Plane::kubeadm(300);
    plane.reissue(path, with_days_left(20));
    plane.configure(RENEW);
    let (dir, name) = path.rsplit_once('/').unwrap();
    let staged = format!("{dir}/.{name}.nodekeeper-tmp");
    let only_it = format!("--trace-path={}", plane.path(&staged).display());
    // With -D the agent is our own child.
    let options = ["-Df", "--trace=/sync$", &only_it, "--inject=/sync$:delay_exit=3s"];
    let agent = start_under("strace", &options, &plane.command("apply --timeout 50s"));

    eventually("the staged file", || plane.exists(&staged).then_some(()).ok_or("there is none"));
    let kubeadms = plane.reissue(path, Validity::fresh());
    agent.finish().exits(0);
    assert_eq!(plane.leaf_at(path), kubeadms.info());
    assert!(!plane.exists(&staged));
}

#[test]
fn a_pair_that_kubeadm_writes_during_the_agents_flush_stays() {
    assert_kubeadms_file_stays(API_SERVER);
}

#[test]
fn a_kubeconfig_that_kubeadm_writes_during_the_agents_flush_stays() {
    assert_kubeadms_file_stays(ADMIN);
}

#[test]
fn a_forgotten_kubeadm_that_keeps_an_expired_certificate_from_healing_is_named() {
    isolated(&[], || {
        let plane = Plane::kubeadm(300);
        plane.reissue(API_SERVER, Validity::expired());
        plane.configure(RENEW);
        let _kubelet = Kubelet::start(&plane);
        let kubeadm = idle(&plane, &["kubeadm", "reset"]);
        let agent = plane.live_daemon();
        let process = format!("process {}", kubeadm.pid());
        agent.wait_until("the step to name the process", |status| {
            status.step(STEP).to_string().contains(&process)
        });
        assert_eq!(agent.get("/healthz").code, 503);
        Process::start(&mut plane.live_command("doctor")).finish().exits(1).says(&process);

        drop(kubeadm);
        agent.wait_until("the renewal", |_| plane.days_left(API_SERVER) == 365);
    });
}

#[test]
fn a_clock_past_the_end_of_the_ca_is_named_and_the_ca_is_not_blamed() {
    if !require(&[Need::Program("faketime")]) {
        return;
    }
    let plane = Plane::kubeadm(300);
    // Kubelet's certificate has clock tests of its own.
    plane.remove("/etc/kubernetes/kubelet.conf");
    plane.configure(RENEW);
    let leaves = || Vec::from_iter(plane.leaves.keys().map(|path| plane.leaf_at(path)));
    let before = leaves();
    let options = ["-m", "--exclude-monotonic", "-f", "+4000d"];
    // `apply` waits for the clock until its timeout, which a slow machine may reach first.
    let output = eventually("the clock to be named", || {
        let output =
            start_under("faketime", &options, &plane.command("apply --timeout 2s")).finish();
        if output.stdout.contains("clock-skew") { Ok(output.exits(1)) } else { Err(output) }
    });
    assert!(!output.text().to_lowercase().contains("rotat"), "{output}");
    assert_eq!(leaves(), before);
}

#[test]
fn a_full_state_disk_does_not_keep_a_scheduler_on_its_expired_certificate() {
    isolated(&[], || {
        let (plane, state) = (Plane::kubeadm(300), "/var/lib/nodekeeper");
        plane.reissue(SCHEDULER, Validity::expired());
        let mut kubelet = Kubelet::start(&plane);
        fs::create_dir(state).unwrap();
        run(Command::new("mount").args(["-t", "tmpfs", "-o", "size=64k", "state", state]));
        let agent = plane.live_daemon();
        agent.wait_for(STEP, "failed", "control-plane-certificate-expired");
        agent.wait_ready();
        let mut ballast = File::create(format!("{state}/ballast")).unwrap();
        let full = io::copy(&mut io::repeat(0), &mut ballast).unwrap_err();
        assert_eq!(full.kind(), io::ErrorKind::StorageFull);

        plane.configure(RENEW);
        agent.reload();
        kubelet.expect_restarts(&agent, &["kube-scheduler"]);
        assert_eq!(plane.days_left(SCHEDULER), 365);
    });
}
