//! SIGKILL or an I/O error at a chosen system call, and the run that follows.

use std::collections::BTreeSet;

use base64::prelude::*;
use nix::sys::signal::Signal;
use nodekeeper_sim::{Ca, CertInfo, Instance, Time, Validity};
use nodekeeper_tests::lab::{Need, eventually, require};
use nodekeeper_tests::quick::{CONTROL_PLANE_LEAVES, Node, PKI, Process};
use time::Duration;

use super::trace::{self, Point};
use super::{rng, under};
use crate::size;
use crate::work::{Job, SET_CERTIFICATE, SET_KEY, Work};

pub const KILL: &str = "signal=KILL";

/// Strikes `times` runs of `job`, going through its points in a seeded order.
fn strike(job: Job, tampering: &str, times: usize, chosen: fn(&Point) -> bool) {
    if !require(&[Need::Program("strace")]) {
        return;
    }
    let (mut rng, mut points) = (rng(), Point::all_in(&trace::record(&Work::new(job).node)));
    points.retain(chosen);
    rng.shuffle(&mut points);
    let (mut struck, mut missed, mut mid_write, mut again) = (Vec::new(), 0, 0, 0);
    for point in points.iter().cycle() {
        let (mut work, _context) = (Work::new(job), Context(point));
        work.failed_writes = usize::from(tampering != KILL);
        if !point.strike(&work.node, tampering) {
            missed += 1;
            assert!(missed <= times + 10, "most runs end before they reach their point");
            continue;
        }
        let mut seen = vec![work.assert_unharmed()];
        mid_write += usize::from(!seen[0].staged().is_empty());
        if rng.bool() {
            work.node.reboot();
        }
        if rng.u8(..4) == 0 {
            // The run that clears up is killed too, if it comes to that call.
            again += usize::from(rng.choice(&points).unwrap().strike(&work.node, KILL));
            seen.push(work.assert_unharmed());
        }
        work.node.apply();
        work.assert_done(&seen);
        struck.push(point);
        if struck.len() == times {
            break;
        }
    }
    assert_eq!(struck.len(), times);
    println!(
        "{job:?}, {tampering}: {times} runs struck at {} of {} points; {mid_write} left a staged \
         file; {again} next runs killed too; {missed} more never reached their point",
        struck.iter().collect::<BTreeSet<_>>().len(),
        points.len(),
    );
}

/// Names the point if the test fails.
pub struct Context<'a>(pub &'a Point);

impl Drop for Context<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- struck at {:?}", self.0);
        }
    }
}

fn kill(job: Job, times: usize) {
    strike(job, KILL, times, |_| true);
}

#[test]
fn a_first_boot_that_is_killed_is_finished_by_the_next() {
    kill(Job::Boot, size(12, 300));
}

#[test]
fn a_refresh_that_is_killed_tears_no_file_and_leaves_no_copy() {
    kill(Job::Refresh, size(10, 200));
}

#[test]
fn a_renewal_that_is_killed_costs_one_csr() {
    kill(Job::Renewal, size(10, 170));
}

#[test]
fn a_kubeconfig_never_names_a_pair_that_is_not_there_yet() {
    kill(Job::Repoint, size(4, 165));
}

#[test]
fn a_recovery_that_is_killed_does_not_stop_at_the_temporary_certificate() {
    kill(Job::Recovery, size(4, 165));
}

#[test]
fn a_control_plane_renewal_that_is_killed_leaves_each_certificate_with_its_key_and_is_finished() {
    kill(Job::ControlPlane, size(10, 200));
}

/// A control plane whose cluster CA has expired, and every leaf with it.
fn with_expired_ca() -> Node {
    let ten_years = Validity::between(Duration::days(-3680), Duration::days(-30));
    let node = Node::with_ca(Instance::default(), Ca::with_validity("kubernetes", ten_years));
    node.make_control_plane(Validity::expired());
    node.configure("control_plane = { renew = true, renew_ca = true }");
    node
}

#[test]
fn a_new_issue_of_the_ca_that_is_killed_keeps_every_key_and_reaches_every_kubeconfig() {
    if !require(&[Need::Program("strace")]) {
        return;
    }
    let mut points = Point::all_in(&trace::record(&with_expired_ca()));
    rng().shuffle(&mut points);
    let (ca_file, times) = (format!("{PKI}/ca.crt"), size(8, 200));
    let mut struck = 0;
    for point in points.iter().take(2 * times) {
        let (node, _context) = (with_expired_ca(), Context(point));
        struck += usize::from(point.strike(&node, KILL));
        for path in CONTROL_PLANE_LEAVES.into_iter().chain([ca_file.as_str()]) {
            node.leaf(path);
        }
        node.apply();
        for path in CONTROL_PLANE_LEAVES.into_iter().chain([ca_file.as_str()]) {
            assert!(node.leaf(path).validity.contains(Time::now_utc()), "{path}");
        }
        let embedded = BASE64_STANDARD.encode(node.read(&ca_file));
        for path in CONTROL_PLANE_LEAVES.iter().filter(|path| path.ends_with(".conf")) {
            assert!(node.read(path).contains(&embedded), "{path}");
        }
        if struck == times {
            return;
        }
    }
    panic!("most runs end before they reach their point");
}

#[test]
fn an_io_error_at_any_write_harms_nothing() {
    for job in Job::ALL {
        strike(job, "error=EIO", size(2, 60), |point| point.path.is_some());
    }
}

#[test]
fn sigterm_between_a_key_and_its_certificate_waits_for_both() {
    if !require(&[Need::Program("strace")]) {
        return;
    }
    for (command, status) in [("run", 0), ("apply", 143)] {
        let work = Work::new(Job::Refresh);
        let (node, old_key) = (&work.node, work.node.read(SET_KEY));
        let staged = node.path("/etc/kubernetes/ssl/.worker.pem.nodekeeper-tmp");
        let only_it = format!("--trace-path={}", staged.display());
        // With -D the agent is our own child. The certificate's rename is held up.
        let arguments = ["-Df", "--trace=/^rename", &only_it, "--inject=/^rename:delay_enter=2s"];
        let agent = Process::start(&mut under("strace", &arguments, &node.command(command)));
        eventually("the new key", || {
            (node.read(SET_KEY) != old_key).then_some(()).ok_or("it is the old one")
        });
        agent.signal(Signal::SIGTERM);
        agent.finish().exits(status);
        let certificate = CertInfo::from_pem(node.read(SET_CERTIFICATE)).unwrap();
        assert!(certificate.matches_key(node.read(SET_KEY)));
        assert_eq!(work.assert_unharmed().staged(), [""; 0]);
    }
}
