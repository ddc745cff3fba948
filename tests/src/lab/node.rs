//! A node that really boots: systemd, cloud-init, containerd, kubeadm and kubelet in a container.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::TempDir;

use super::cgroup::Cgroup;
use super::eventually;
use super::isolation::{assert_inside, overlay};
use super::package::Release;
use super::tools::{Need, kubernetes_version, node_root, programs_of};
use crate::command::{Server, run, try_run};
use crate::status::{Reporter, Status};

/// A disk, and the container that may be running on it.
pub struct Node {
    running: Option<Running>,
    /// A network namespace of its own. Without one it shares the test's.
    network: Option<PathBuf>,
    dir: TempDir,
}

struct Running {
    nspawn: Server,
    init: Pid,
    _cgroup: Cgroup,
}

impl Node {
    pub const NEEDS: [Need; 3] = [Need::Kubernetes, Need::NodeRoot, Need::Package(Release::First)];

    /// A fresh kubeadm image, switched off and without the agent.
    pub fn blank() -> Node {
        Node::with_kubernetes(&kubernetes_version())
    }

    pub(super) fn with_kubernetes(version: &str) -> Node {
        let node = Node::on_disk(TempDir::new().expect("a directory for the disk"));
        for program in ["kubeadm", "kubelet"] {
            node.install_program(program, version);
        }
        node.sh(include_str!("files/furnish-node"));
        node
    }

    /// Installs kubeadm or kubelet as its package would. One that is running is not restarted.
    pub fn install_program(&self, program: &str, version: &str) {
        let staged = self.path("/usr/bin/.lab-staged");
        fs::copy(programs_of(version).join(program), &staged).expect("room for Kubernetes");
        fs::rename(&staged, staged.with_file_name(program)).expect("a rename on the node");
    }

    /// A second node with a copy of this one's disk, as an image would give it.
    pub fn copy(&self) -> Node {
        assert!(self.running.is_none(), "the node is still on");
        let dir = TempDir::new().expect("a directory for the disk");
        let changes = self.dir.path().join("upper");
        run(Command::new("cp").arg("--archive").arg(changes).arg(dir.path()));
        Node::on_disk(dir)
    }

    fn on_disk(dir: TempDir) -> Node {
        assert_inside();
        let node = Node { running: None, network: None, dir };
        overlay(&node_root(), node.dir.path(), &node.path("/"));
        node
    }

    pub(super) fn in_network(mut self, namespace: PathBuf) -> Node {
        self.network = Some(namespace);
        self
    }

    pub(super) fn network(&self) -> Option<&Path> {
        self.network.as_deref()
    }

    /// Where a path on the node's disk is, seen from the test. Not for `/run` or absolute links.
    pub fn path(&self, path: &str) -> PathBuf {
        self.dir.path().join("root").join(path.trim_start_matches('/'))
    }

    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        let path = self.path(path);
        fs::create_dir_all(path.parent().expect("not the root")).expect("a directory on the node");
        fs::write(path, content).expect("a file on the node");
    }

    /// Gives an existing file new content in one step, since something may be watching it.
    pub fn replace(&self, path: &str, content: impl AsRef<[u8]>) {
        let path = self.path(path);
        // Kubelet ignores a manifest whose name starts with a dot.
        let staged = path.with_file_name(".lab-staged");
        fs::copy(&path, &staged).expect("a file to replace, and its mode");
        fs::write(&staged, content).expect("a file on the node");
        fs::rename(staged, path).expect("a rename on the node");
    }

    #[track_caller]
    pub fn read(&self, path: &str) -> String {
        match fs::read_to_string(self.path(path)) {
            Ok(text) => text,
            Err(error) => panic!("{path} on the node: {error}"),
        }
    }

    /// Which instance this is at the next boot. `hostname` stands for the one that DHCP gives.
    pub fn launch_as(&self, instance_id: &str, hostname: &str, user_data: &str) {
        let meta_data = format!("instance-id: {instance_id}\nlocal-hostname: {hostname}\n");
        self.write("/var/lib/cloud/seed/nocloud/meta-data", meta_data);
        self.write("/var/lib/cloud/seed/nocloud/user-data", user_data);
        let tail = &instance_id[instance_id.len() - 12..];
        self.write("/etc/lab-uuid", format!("ec2a1b2c-0000-4000-8000-{tail}\n"));
    }

    pub fn boot(&mut self) {
        self.power_on();
        self.await_user_data();
    }

    /// Returns when cloud-init's last stage has run. Panics if that failed.
    pub fn await_user_data(&self) {
        let state = eventually("cloud-init finishes", || {
            let state = self.try_sh("systemctl show --property ActiveState --value cloud-final")?;
            if state == "active" || state == "failed" { Ok(state) } else { Err(state) }
        });
        assert_eq!(state, "active", "user-data failed");
    }

    /// Starts booting, and returns as soon as commands can be run.
    pub fn power_on(&mut self) {
        assert!(self.running.is_none(), "the node is already on");
        let cgroup = Cgroup::create();
        let script = cgroup.enter_script() + r#"exec systemd-nspawn "$@""#;
        let network = self.network().map(|path| [Path::new("--network-namespace-path"), path]);
        let nspawn = Server::start(
            Command::new("sh")
                // As on current distributions, whichever cgroup version this machine has.
                .env("SYSTEMD_NSPAWN_UNIFIED_HIERARCHY", "1")
                .args(["-ec", &script, "sh", "--boot", "--register=no", "--keep-unit"])
                // Nothing drains a passive console, and systemd blocks once it is full.
                .args(["--console=read-only", "--link-journal=no", "--resolv-conf=off"])
                // runc needs these.
                .arg("--system-call-filter=@keyring bpf")
                // Or each shutdown waits for whatever else this machine is writing to disk.
                .arg("--system-call-filter=~sync")
                .args(network.into_iter().flatten())
                .args(["--timezone=off", "--capability=CAP_NET_ADMIN", "--directory"])
                .arg(self.path("/")),
        );
        let init = eventually("the node's systemd starts", || find_init(nspawn.pid()));
        self.running = Some(Running { nspawn, init, _cgroup: cgroup });
    }

    pub fn power_off(&mut self) {
        let running = self.running.as_mut().expect("the node is on");
        // On this signal systemd-nspawn has the container shut down in good order.
        kill(Pid::from_raw(running.nspawn.pid().cast_signed()), Signal::SIGTERM).expect("a signal");
        eventually("the node shuts down", || {
            if running.nspawn.is_running() { Err("still on") } else { Ok(()) }
        });
        self.running = None;
    }

    /// Ends every process at once. Unlike in a real power cut, what was not flushed stays.
    pub fn cut_power(&mut self) {
        let mut running = self.running.take().expect("the node is on");
        // systemd-nspawn exits once the container is empty, and then its cgroup can go.
        let _ = kill(running.init, Signal::SIGKILL);
        running.nspawn.wait();
    }

    pub fn reboot(&mut self) {
        self.power_off();
        self.boot();
    }

    /// A shell script on the node; while it is off, on its disk, as an image builder would run it.
    fn shell(&self, script: &str) -> Command {
        let mut command = Command::new(if self.running.is_some() { "nsenter" } else { "chroot" });
        match &self.running {
            Some(running) => command.args(["--all", "--target", &running.init.to_string()]),
            None => command.arg(self.path("/")),
        };
        command.args(["/usr/bin/env", "-i", "HOME=/root", "KUBECONFIG=/etc/kubernetes/admin.conf"]);
        command.arg("PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin");
        command.args(["timeout", "180", "sh", "-ec", script]);
        command
    }

    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        run(&mut self.shell(script))
    }

    pub fn try_sh(&self, script: &str) -> Result<String, String> {
        try_run(&mut self.shell(script))
    }

    /// One of a unit's properties, such as `MainPID`.
    pub fn unit(&self, unit: &str, property: &str) -> String {
        self.sh(&format!("systemctl show --property {property} --value {unit}"))
    }

    /// What a unit, and systemd about it, logged during this boot.
    pub fn journal(&self, unit: &str) -> String {
        self.sh(&format!("journalctl --boot --output cat --unit {unit}"))
    }

    /// Waits until a unit's journal for this boot holds `text`.
    #[track_caller]
    pub fn await_journal(&self, unit: &str, text: &str) {
        eventually(&format!("{unit} logs {text:?}"), || {
            self.journal(unit).contains(text).then_some(()).ok_or("not yet")
        });
    }

    fn show_journals(&self) {
        let script =
            "journal() { journalctl --no-hostname --output short-precise \"$@\" | cut -c -330; }
            journal --unit kubelet | grep -v 'node status fields\\|filesystem' | tail -n 30
            journal --lines 12 --unit cloud-final
            journal --lines 50 --unit nodekeeper --unit nodekeeper-hold
            journal --lines 30 --unit nodekeeper-join --unit nodekeeper-approver
            for log in /var/log/pods/*/*/*.log; do [ ! -e $log ] || tail -vn 5 $log | cut -c -330; done
            systemctl list-jobs || true; nodekeeper status 2>&1 || true";
        let name = self.try_sh("cat /etc/hostname").unwrap_or_default();
        eprintln!("--- the node {name}\n{}", self.try_sh(script).unwrap_or_else(|failure| failure));
    }
}

impl Reporter for Node {
    fn try_status(&self) -> Result<Status, String> {
        let text = self.try_sh("nodekeeper status --json 2>&1 || true")?;
        let status = serde_json::from_str(&text).map(Status).ok();
        status.filter(|status| !status.steps().is_empty()).ok_or(text)
    }
}

/// The container's process 1, once it answers `systemctl`.
fn find_init(nspawn: u32) -> Result<Pid, String> {
    let children =
        try_run(Command::new("pgrep").args(["--parent", &nspawn.to_string(), "-x", "systemd"]))?;
    fs::metadata(format!("/proc/{children}/root/run/systemd/private"))
        .map_err(|e| e.to_string())?;
    children.parse().map(Pid::from_raw).map_err(|_| children)
}

impl Drop for Node {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.show_journals();
        }
        if self.running.is_some() {
            self.cut_power();
        }
        let _ = try_run(Command::new("umount").arg("--lazy").arg(self.path("/")));
    }
}
