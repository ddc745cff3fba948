//! Plays kubelet for a [`Plane`]: runs a process for each container, and replaces a pod when told.

use std::collections::BTreeMap;
use std::os::unix::fs::symlink;
use std::process::Command;
use std::time::Duration;

use nodekeeper_tests::Reporter;
use nodekeeper_tests::lab::assert_inside;
use nodekeeper_tests::quick::{Daemon, MANIFESTS, Process, holds_for};

use crate::shape::Plane;

/// Long enough for the step to run twice while it waits.
pub const A_WHILE: Duration = Duration::from_millis(2500);

pub struct Kubelet<'a> {
    plane: &'a Plane,
    /// Its `staticPodPath`.
    dir: &'a str,
    /// By the pod's name.
    running: BTreeMap<String, RunningPod>,
}

struct RunningPod {
    manifest: String,
    processes: Vec<Process>,
}

impl<'a> Kubelet<'a> {
    /// Starts every pod.
    pub fn start(plane: &'a Plane) -> Self {
        Self::start_in(plane, MANIFESTS)
    }

    pub fn start_in(plane: &'a Plane, dir: &'a str) -> Self {
        assert_inside();
        // An agent without `--root` is given the tree's `/etc/kubernetes`, but not this.
        if plane.exists("/etc/ssl/etcd") {
            symlink(plane.path("/etc/ssl/etcd"), "/etc/ssl/etcd").unwrap();
        }
        let mut kubelet = Self { plane, dir, running: BTreeMap::new() };
        for name in plane.pods.keys() {
            kubelet.replace(name);
        }
        kubelet
    }

    pub fn stop(&mut self, name: &str) {
        self.running.remove(name);
    }

    pub fn replace(&mut self, name: &str) {
        self.stop(name);
        let containers = &self.plane.pods[name].containers;
        let processes = containers.iter().map(|one| idle(self.plane, &one.command_line()));
        let pod = RunningPod { manifest: self.manifest(name), processes: processes.collect() };
        self.running.insert(name.to_owned(), pod);
    }

    /// The process of the pod's first container.
    pub fn pid(&self, name: &str) -> u32 {
        self.running[name].processes[0].pid()
    }

    pub fn manifest(&self, name: &str) -> String {
        self.plane.read(&format!("{}/{name}.yaml", self.dir))
    }

    /// The running pods whose manifests have changed since they started.
    pub fn changed(&self) -> Vec<String> {
        let mut names = Vec::new();
        for (name, pod) in &self.running {
            if self.manifest(name) != pod.manifest {
                names.push(name.clone());
            }
        }
        names
    }

    /// The agent must have just these pods replaced, in any order, and one at a time.
    #[track_caller]
    pub fn expect_restarts(&mut self, agent: &Daemon, names: &[&str]) {
        let mut left = names.to_vec();
        while !left.is_empty() {
            agent.wait_until(&format!("a restart of one of {left:?}"), |_| {
                !self.changed().is_empty()
            });
            let name = self.changed().remove(0);
            assert!(left.contains(&name.as_str()), "{name} is restarted, and not one of {left:?}");
            assert!(self.manifest(&name).contains("nodekeeper/client-certificate"));
            left.retain(|other| *other != name);
            if !left.is_empty() {
                holds_for(A_WHILE, "the others wait", || self.changed() == [name.as_str()]);
            }
            self.replace(&name);
        }
        agent.wait_until("the end of the last restart", |status| {
            status.step(crate::STEP).reason != "control-plane-restarting"
        });
        assert_eq!(self.changed(), [""; 0]);
    }
}

/// A process that has this program's name and these arguments, and does nothing.
pub fn idle(plane: &Plane, words: &[impl AsRef<str>]) -> Process {
    let program = format!("/bin/{}", words[0].as_ref());
    plane.write(&program, "#!/bin/sh\nsleep 600\n:\n");
    plane.set_mode(&program, 0o755);
    Process::start(Command::new(plane.path(&program)).args(words[1..].iter().map(AsRef::as_ref)))
}
