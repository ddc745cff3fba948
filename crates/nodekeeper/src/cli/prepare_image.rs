//! `prepare-image`: leaves nothing on the disk that belongs to this one instance.

use std::fs::File;
use std::path::{Path, PathBuf};

use nodekeeper_core::config::Config;
use nodekeeper_core::node::hosts;
use nodekeeper_core::node::naming::PinnedName;
use nodekeeper_core::{Problem, Reason, Result};

use super::prestart::KUBEADM_ENV_FILE;
use super::{Globals, Outcome, note, print};
use crate::host::{FileSpec, Host, STATE_DIR, unreadable_as_absent};
use crate::node::credentials::KubeletCredentials;
use crate::node::enrollment::{DISCOVERY_FILE, ENROLL_MARK};
use crate::node::gate::{ENV_FILE, FOREIGN_MARK, FRESH_GATE_RECORD};
use crate::node::join::{ATTEMPT_MARK, JOIN_UNIT, KUBEADM_CONFIG};
use crate::node::name::{HOSTNAME, HOSTS, MAX_HOSTS_BYTES};
use crate::steps::{self, assets};

const MACHINE_ID: &str = "/etc/machine-id";
const DBUS_MACHINE_ID: &str = "/var/lib/dbus/machine-id";
const RUNTIME_FILES: [&str; 7] = [
    ENV_FILE,
    KUBEADM_ENV_FILE,
    FRESH_GATE_RECORD,
    FOREIGN_MARK,
    ENROLL_MARK,
    DISCOVERY_FILE,
    KUBEADM_CONFIG,
];

pub fn prepare_image(globals: &Globals) -> Result<Outcome> {
    let host = globals.host();
    let config = globals.config()?;
    let _lock = lock_out_daemon(&host)?;
    let _join_lock = lock_out_join(&host)?;
    check_kubelet_is_stopped(&host, &config)?;
    host.state.check_responds()?;
    steps::recover(&host, &config);

    for file in files_of_this_instance(&host, &config)? {
        if unreadable_as_absent(host.files.exists(&file))? {
            host.files.remove(&file)?;
            print(format_args!("removed {}\n", file.display()));
        }
    }
    remove_name_from_hosts(&host)?;
    // A builder in a container may have the file mounted from its host, and that is not imaged.
    if let Err(problem) = clear_machine_id(&host) {
        note(problem.about("instances of this image may share a machine ID"));
    }
    // The state goes last: if this stops half-way, it marks the disk as another instance's.
    host.files.remove_tree(Path::new(STATE_DIR))?;

    if let Some(key) = &config.certificate.ca_key
        && unreadable_as_absent(host.files.is_file(key))?
    {
        note(format_args!(
            "{key} is not ours to remove: every instance of this image will hold the CA key"
        ));
    }
    print("the disk is ready to be imaged; do not start nodekeeper or kubelet before then\n");
    Ok(Outcome::Success)
}

fn lock_out_daemon(host: &Host) -> Result<File> {
    match host.run_dir.lock() {
        Err(problem) if problem.reason == Reason::AgentRunning => {
            Err(Problem { remedy: "run `systemctl stop nodekeeper` first".into(), ..problem })
        }
        outcome => outcome,
    }
}

fn lock_out_join(host: &Host) -> Result<File> {
    match host.run_dir.lock_join() {
        Err(problem) if problem.reason == Reason::AgentRunning => {
            Err(Problem { remedy: format!("run `systemctl stop {JOIN_UNIT}` first"), ..problem })
        }
        outcome => outcome,
    }
}

fn check_kubelet_is_stopped(host: &Host, config: &Config) -> Result<()> {
    let Some(kubelet) = host.processes.kubelet() else { return Ok(()) };
    Err(Problem::new(
        Reason::KubeletRunning,
        format!("kubelet is running as process {}", kubelet.pid),
        format!("run `systemctl stop {}` first", config.kubelet.unit),
    ))
}

/// The files to remove, in order. Some may not exist, or may come twice.
fn files_of_this_instance(host: &Host, config: &Config) -> Result<Vec<PathBuf>> {
    let mut credentials = KubeletCredentials::read(host, &config.kubelet)?.files(host)?;
    credentials.push(config.certificate.bootstrap_kubeconfig.to_path_buf());

    let mut files = credentials.clone();
    // Where one of them is a link, the key is in the file that it leads to.
    for file in &credentials {
        files.push(host.files.follow(file)?);
    }
    files.extend(assets::installed(host, config)?);
    if hostname_file_has_node_name(host)? {
        files.push(host.files.follow(Path::new(HOSTNAME))?);
    }
    files.push(ATTEMPT_MARK.into());
    files.extend(RUNTIME_FILES.map(PathBuf::from));
    Ok(files)
}

fn hostname_file_has_node_name(host: &Host) -> Result<bool> {
    let Some(pin) = host.state.load_readable::<PinnedName>() else { return Ok(false) };
    let hostname = unreadable_as_absent(host.files.read_line(Path::new(HOSTNAME)))?;
    Ok(hostname.as_deref() == Some(pin.data.name.as_str()))
}

fn remove_name_from_hosts(host: &Host) -> Result<()> {
    let path = host.files.follow(Path::new(HOSTS))?;
    let expected = host.files.expect(&path)?;
    let Some(old) = host.files.read(&path, MAX_HOSTS_BYTES)? else { return Ok(()) };
    host.files.write(&path, &hosts::without_name(old.expose()), &FileSpec::PUBLIC, expected)
}

/// Has systemd make a new ID at the next boot. The file is emptied and not removed: without it that
/// would be a "first boot", at which some systems disable every unit that has no preset.
fn clear_machine_id(host: &Host) -> Result<()> {
    let path = host.files.follow(Path::new(MACHINE_ID))?;
    let expected = host.files.expect(&path)?;
    // With "uninitialized", the builder has asked for a first boot.
    if host.files.read_line(&path)?.is_some_and(|id| id != "uninitialized") {
        host.files.write(&path, b"", &FileSpec::PUBLIC, expected)?;
        print(format_args!("emptied {MACHINE_ID}\n"));
    }
    // systemd would take the old ID from D-Bus's copy. Most systems have a link there instead.
    let copy = Path::new(DBUS_MACHINE_ID);
    if copy != path && host.files.entry(copy)?.is_some_and(|entry| entry.is_file()) {
        host.files.remove(copy)?;
        print(format_args!("removed {DBUS_MACHINE_ID}\n"));
    }
    Ok(())
}
