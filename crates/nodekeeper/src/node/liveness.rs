//! The checks of kubelet that need no credential: its kubeconfig, the container runtime, its health
//! port and its server. The daemon and `doctor` both make them.

use std::io::ErrorKind;
use std::time::Duration;

use nodekeeper_core::config;
use nodekeeper_core::node::kubelet::Settings;
use nodekeeper_core::node::serving::dialable;
use nodekeeper_core::{Problem, Reason, Result, text};
use nodekeeper_net::kube::{Auth, Client, Server};
use nodekeeper_net::{Counters, Url, cri};
use tokio::net::UnixStream;
use tokio::time::timeout;

use super::credentials::KubeletCredentials;
use super::enrollment;
use super::trust::{Cluster, local_remedy};
use crate::host::Host;
use crate::host::systemd::UnitFile;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// With the connection's time limit, this is within `doctor`'s.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);

/// Whether kubelet is meant to run here: systemd is running, and has kubelet's unit.
pub fn has_kubelet(host: &Host, config: &config::Kubelet) -> bool {
    host.systemd.is_running() && !matches!(host.systemd.unit_file(&config.unit), UnitFile::Missing)
}

pub fn not_running(unit: &str) -> Problem {
    Problem::new(
        Reason::KubeletNotRunning,
        "kubelet has its credentials, but is not running",
        format!("see `journalctl -u {unit}` for why it stopped"),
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
        "run `kubeadm reset` and join again",
    ))
}

/// What a container runtime that works has said.
#[derive(Default)]
pub struct RuntimeStatus {
    pub lacks_pod_network: bool,
}

/// Fails if the container runtime takes no connection, or a call hangs or fails. If kubelet's
/// settings could not be read, the socket's path is only a guess, and the check passes.
pub async fn check_runtime(settings: &Settings) -> Result<RuntimeStatus> {
    let (Some(path), None) =
        (socket_path(&settings.container_runtime_endpoint), &settings.unreadable)
    else {
        return Ok(RuntimeStatus::default());
    };
    let call = cri::call_status(connect_to_runtime(path).await?);
    let (socket, unit) = (text::one_line(path, 200), runtime_unit(path));
    let (message, remedy) = match timeout(ANSWER_TIMEOUT, call).await {
        Ok(Ok(cri::Answer::Status { lacks_pod_network })) => {
            return Ok(RuntimeStatus { lacks_pod_network });
        }
        // A runtime that hangs up may just dislike the request.
        Ok(Err(_)) => return Ok(RuntimeStatus::default()),
        Ok(Ok(cri::Answer::Error)) => (
            format!("the container runtime at {socket} runs, but answers CRI calls with an error"),
            format!("see `journalctl -u {unit}`, and whether its configuration disables the CRI"),
        ),
        Err(_) => (
            format!(
                "the container runtime hangs: {socket} takes connections, but gave no answer in {}",
                text::span(ANSWER_TIMEOUT)
            ),
            format!("run `systemctl restart {unit}`"),
        ),
    };
    Err(Problem::new(Reason::RuntimeUnreachable, message, remedy))
}

/// Fails if nothing listens at `endpoint`. One that is no Unix socket passes.
pub async fn check_runtime_at(endpoint: &str) -> Result<()> {
    if let Some(path) = socket_path(endpoint) {
        connect_to_runtime(path).await?;
    }
    Ok(())
}

fn socket_path(endpoint: &str) -> Option<&str> {
    let path = endpoint.strip_prefix("unix://").unwrap_or(endpoint);
    if path.starts_with('/') { Some(path) } else { None }
}

async fn connect_to_runtime(path: &str) -> Result<UnixStream> {
    let why = match timeout(CONNECT_TIMEOUT, UnixStream::connect(path)).await {
        Ok(Ok(socket)) => return Ok(socket),
        Ok(Err(error)) if error.kind() == ErrorKind::NotFound => "does not exist",
        _ => "takes no connection",
    };
    let unit = runtime_unit(path);
    Err(Problem::new(
        Reason::RuntimeUnreachable,
        format!("the container runtime's socket {} {why}", text::one_line(path, 200)),
        format!("see `journalctl -u {unit}`: it must listen at kubelet's containerRuntimeEndpoint"),
    ))
}

/// The unit that usually listens on a socket with this path.
pub fn runtime_unit(socket: &str) -> &'static str {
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
        let remedy = format!("see `journalctl -u {unit}`");
        Problem::new(Reason::KubeletUnhealthy, message, remedy)
    })
}

/// One cause of a stale Lease is that kubelet calls another server than the agent does, at `url`,
/// and cannot reach it. This fails if that is so.
pub async fn check_kubelets_server(
    host: &Host,
    cluster: &Cluster,
    url: &Url,
    counters: &Counters,
) -> Result<()> {
    if *url == cluster.server.url {
        return Ok(());
    }
    let server = Server {
        url: url.clone(),
        origin: "kubelet's kubeconfig".to_owned(),
        local_remedy: local_remedy(host, url),
        ..cluster.server.clone()
    };
    match Client::new(server, Auth::Anonymous, counters.clone())?.probe().await {
        Err(why) if matches!(why.reason, Reason::DnsFailed | Reason::ConnectFailed) => {
            Err(why.about("kubelet does not renew its Lease"))
        }
        _ => Ok(()),
    }
}
