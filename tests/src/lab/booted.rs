//! A [`Patient`] without `--root`, for use inside [`isolated`](super::isolated). Scripts stand in
//! for kubelet and for systemd's programs.

use std::fs;
use std::process::Command;

use super::runtime::Runtime;
use super::{assert_inside, run};
use crate::quick::patient::Patient;
use crate::quick::{NAME, Process, binary};

pub const NO_HEALTH_PORT: &str = "--healthz-port=0";

/// The patient's files become the namespace's own, and it has the socket of a container runtime.
pub fn booted() -> (Patient, Runtime) {
    assert_inside();
    let node = Patient::new();
    node.install_units();
    node.also(node.base_config());
    for dir in ["/etc", "/var/lib"] {
        run(Command::new("cp").arg("-aT").arg(node.path(dir)).arg(dir));
    }
    fs::create_dir_all("/run/systemd/system").unwrap();
    nix::unistd::sethostname(NAME).unwrap();
    script(&node, "systemctl", "");
    (node, Runtime::start())
}

pub fn script(node: &Patient, name: &str, body: &str) {
    node.write(&format!("/bin/{name}"), format!("#!/bin/sh\n{body}\n"));
    node.set_mode(&format!("/bin/{name}"), 0o755);
}

pub fn kubelet(node: &Patient, flags: &[&str]) -> Process {
    script(node, "kubelet", "echo started >&2; sleep 3600");
    let kubelet = Process::start(Command::new(node.path("/bin/kubelet")).args(flags));
    kubelet.wait_for_log("started");
    kubelet
}

pub fn command(node: &Patient, words: &str) -> Command {
    let mut command = Command::new(binary());
    command.args(words.split(' ')).current_dir(node.root()).env_clear();
    command.env("PATH", node.path("/bin"));
    command
}
