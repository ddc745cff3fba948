//! The checks of kubelet that need only this node: its kubeconfig, the container runtime and its
//! health port. The daemon and `doctor` both make them.

use std::io::ErrorKind;
use std::time::Duration;

use nodekeeper_core::config;
use nodekeeper_core::node::kubelet::Settings;
use nodekeeper_core::node::membership::AFTER_FAILED_JOIN;
use nodekeeper_core::node::serving::dialable;
use nodekeeper_core::{Problem, Reason, Result, text};
use tokio::net::UnixStream;

use super::credentials::KubeletCredentials;
use super::enrollment;
use crate::host::Host;
use crate::host::systemd::UnitFile;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

/// Whether kubelet is meant to run here: systemd is running, and has kubelet's unit.
pub fn has_kubelet(host: &Host, config: &config::Kubelet) -> bool {
    host.systemd.is_running() && !matches!(host.systemd.unit_file(&config.unit), UnitFile::Missing)
}

pub fn not_running(unit: &str) -> Problem {
    Problem::new(
        Reason::KubeletNotRunning,
        "kubelet has its credentials, but is not running",
        format!("see `systemctl status {unit}` and `journalctl -u {unit}`; {AFTER_FAILED_JOIN}"),
    )
}

/// The problem, if kubelet has a certificate and no kubeconfig. That is no node that was reset,
/// since `kubeadm reset` removes both, but it is normal between `enroll` and `kubeadm join`.
pub fn lost_kubeconfig(host: &Host, credentials: &KubeletCredentials) -> Option<Problem> {
    if credentials.kubeconfig != Ok(None) || enrollment::is_under_way(host) {
        return None;
    }
    let name = credentials.certified_name()?;
    Some(Problem::new(
        Reason::KubeconfigInvalid,
        format!("kubelet has a certificate for {name}, but {} is gone", credentials.path.display()),
        "restore it, or run `kubeadm reset` and join again",
    ))
}

/// Fails if the container runtime's socket takes no connection. If kubelet's settings could not be
/// read, the socket's path is only a guess, and the check passes.
pub async fn check_runtime(settings: &Settings) -> Result<()> {
    if settings.unreadable.is_some() {
        return Ok(());
    }
    check_runtime_at(&settings.container_runtime_endpoint).await
}

/// An endpoint that is no Unix socket passes.
pub async fn check_runtime_at(endpoint: &str) -> Result<()> {
    let path = endpoint.strip_prefix("unix://").unwrap_or(endpoint);
    if !path.starts_with('/') {
        return Ok(());
    }
    let why = match tokio::time::timeout(CONNECT_TIMEOUT, UnixStream::connect(path)).await {
        Ok(Ok(_)) => return Ok(()),
        Ok(Err(error)) if error.kind() == ErrorKind::NotFound => "does not exist",
        _ => "takes no connection",
    };
    let unit = runtime_unit(path);
    Err(Problem::new(
        Reason::RuntimeUnreachable,
        format!("the container runtime's socket {} {why}", text::one_line(path, 200)),
        format!("see `systemctl status {unit}`, or correct kubelet's containerRuntimeEndpoint"),
    ))
}

/// The unit that usually listens on a socket with this path.
fn runtime_unit(socket: &str) -> &'static str {
    if socket.contains("crio") {
        "crio"
    } else if socket.contains("docker") {
        "cri-docker"
    } else {
        "containerd"
    }
}

/// Fails if kubelet's health port does not answer 200. A port that is turned off or unknown passes.
pub async fn check_health_port(settings: &Settings, unit: &str) -> Result<()> {
    if settings.unreadable.is_some() {
        return Ok(());
    }
    let Some(port) = settings.healthz_port else { return Ok(()) };
    let Ok(ip) = settings.healthz_bind_address.parse() else { return Ok(()) };
    let address = dialable(ip, port);
    nodekeeper_net::kubelet::check_health(address).await.map_err(|why| {
        let message = format!("kubelet runs, but its health port {address} {why}");
        let remedy = format!("see `journalctl -u {unit}`; {AFTER_FAILED_JOIN}");
        Problem::new(Reason::KubeletUnhealthy, message, remedy)
    })
}
