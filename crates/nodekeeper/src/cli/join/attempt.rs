//! The files that one run of kubeadm makes: noting them, judging them and setting them aside.
//!
//! `kubeadm reset` is never run. It would remove kubelet's certificate, the assets and the
//! operator's files under `pki/` and `manifests/`, and every pod that the runtime has.

use std::path::{Path, PathBuf};

use nodekeeper_core::config::Config;
use nodekeeper_core::identity::InstanceId;
use nodekeeper_core::join::control_plane::Command;
use nodekeeper_core::join::{Attempt, Files, Leftovers, OwnNode, kubeadm_output};
use nodekeeper_core::name::NodeName;
use nodekeeper_core::node::kubeconfig::Kubeconfig;
use nodekeeper_core::{Problem, Reason, Result, Time, text};
use nodekeeper_crypto::pki::Pair;
use nodekeeper_net::Counters;
use nodekeeper_net::kube::{Auth, Client};

use crate::host::{FileSpec, Host};
use crate::node::access::names_other_instance;
use crate::node::credentials::{KubeletCredentials, filled, node_of};
use crate::node::join::ATTEMPT_MARK;
use crate::node::trust::Cluster;
use crate::runtime::runtime;
use crate::steps::assets;

const BOOTSTRAP_KUBECONFIG: &str = "/etc/kubernetes/bootstrap-kubelet.conf";
/// A kubelet that kubeadm has set up cannot start without these, or without its kubeconfig.
const NEEDED_FILES: [&str; 2] =
    ["/var/lib/kubelet/config.yaml", "/var/lib/kubelet/kubeadm-flags.env"];
const INSTANCE_CONFIG: &str = "/var/lib/kubelet/instance-config.yaml";
/// Kubelet makes these once, and does not start if a power cut has left them empty.
const SELF_SIGNED_PAIR: [&str; 2] = ["kubelet.crt", "kubelet.key"];
const MAX_FILE_BYTES: usize = 4 << 20;

/// What kubeadm and kubelet write during a join. The kubeconfig is first, so that it goes first.
pub fn files_of_a_join(config: &Config, ca_path: &Path) -> Vec<PathBuf> {
    let mut files = vec![config.kubelet.kubeconfig.to_path_buf(), ca_path.to_owned()];
    files.extend([BOOTSTRAP_KUBECONFIG, INSTANCE_CONFIG].map(PathBuf::from));
    files.extend(NEEDED_FILES.map(PathBuf::from));
    files.extend(SELF_SIGNED_PAIR.map(|name| config.kubelet.cert_dir.join(name)));
    files
}

pub fn begin(host: &Host, config: &Config, ca_path: &Path) -> Result<Attempt> {
    begin_with(host, files_of_a_join(config, ca_path))
}

/// Notes which of `files` are not there yet, and leaves the attempt's mark.
pub fn begin_with(host: &Host, files: Vec<PathBuf>) -> Result<Attempt> {
    let mut new_files = Vec::new();
    for file in files {
        if !host.files.exists(&file)? {
            new_files.push(file);
        }
    }
    host.files.write_own(Path::new(ATTEMPT_MARK), b"", &FileSpec::PUBLIC)?;
    Ok(Attempt { new_files, failed_at: None })
}

pub fn is_marked(host: &Host) -> Result<bool> {
    host.files.exists(Path::new(ATTEMPT_MARK))
}

pub fn unmark(host: &Host) -> Result<()> {
    host.files.remove(Path::new(ATTEMPT_MARK))
}

/// kubeadm flushes nothing, so a power cut could leave a node that is recorded as joined with
/// empty files.
pub fn flush(host: &Host, config: &Config, ca_path: &Path) -> Result<()> {
    check_has_kubeconfig(host, config, Command::Join)?;
    for file in files_of_a_join(config, ca_path) {
        // The node may have joined, and must not be taken apart over a failure here.
        let _ = host.files.flush(&file);
    }
    Ok(())
}

pub fn check_has_kubeconfig(host: &Host, config: &Config, command: Command) -> Result<()> {
    if host.files.exists(&config.kubelet.kubeconfig)? {
        return Ok(());
    }
    let how = format!("ended well, but there is no {}", config.kubelet.kubeconfig);
    Err(kubeadm_output::failure(command, &how, &[]))
}

/// Whether kubelet has all that it needs to start.
pub fn has_kubelet_files(host: &Host, config: &Config) -> Result<bool> {
    let mut files = vec![config.kubelet.kubeconfig.to_path_buf()];
    files.extend(NEEDED_FILES.map(PathBuf::from));
    for file in &files {
        if !host.files.exists(file)? || is_damaged(host, file)? {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Asks for the Node that kubelet is to register, with kubelet's credentials.
pub fn look_for_node(host: &Host, config: &Config, instance: &InstanceId) -> Result<OwnNode> {
    let credentials = KubeletCredentials::read(host, &config.kubelet)?;
    if let Some(kubeconfig) = credentials.kubeconfig()
        && let Some(pair) = filled(credentials.named())
        && let Some(name) = node_of(pair)
    {
        return own_node(&client_of(host, config, kubeconfig, pair)?, &name, instance);
    }
    let message = format!("{} leads to no certificate of a node", config.kubelet.kubeconfig);
    Err(Problem::new(Reason::KubeconfigInvalid, message, "see `nodekeeper doctor`"))
}

fn client_of(host: &Host, config: &Config, kubeconfig: &Kubeconfig, pair: &Pair) -> Result<Client> {
    let cluster = Cluster::find(host, config, Some(kubeconfig))?;
    cluster.client(Auth::Certificate(pair.to_pem()), &Counters::default())
}

/// Finds out whether an attempt whose end nobody saw has made a working node.
pub fn inspect(
    host: &Host,
    config: &Config,
    instance: &InstanceId,
    attempt: &Attempt,
) -> Leftovers {
    try_inspect(host, config, instance, attempt).unwrap_or_else(Leftovers::Unknown)
}

fn try_inspect(
    host: &Host,
    config: &Config,
    instance: &InstanceId,
    attempt: &Attempt,
) -> Result<Leftovers> {
    let credentials = KubeletCredentials::read(host, &config.kubelet)?;
    if let Err(problem) = &credentials.kubeconfig
        && problem.reason == Reason::FileUnreadable
    {
        return Err(problem.clone());
    }
    // An attempt gives kubelet a certificate in its store, so someone else has joined the node.
    if credentials.has_other_auth() || credentials.own_pair.as_ref().and_then(filled).is_some() {
        return Ok(Leftovers::Registered);
    }
    let (Some(kubeconfig), Some(pair)) = (credentials.kubeconfig(), filled(credentials.named()))
    else {
        return Ok(Leftovers::Incomplete);
    };
    let Some(name) = node_of(pair) else { return Ok(Leftovers::Incomplete) };
    let node = client_of(host, config, kubeconfig, pair)
        .and_then(|client| own_node(&client, &name, instance));
    let files = state_of_files(host, attempt)?;
    let leftovers = if has_made_kubeconfig(host, config, attempt)? {
        Leftovers::judge(node, files)
    } else {
        Leftovers::judge_anothers(node, files)
    };
    if leftovers == Leftovers::Registered {
        complete(host, attempt)?;
    }
    Ok(leftovers)
}

fn has_made_kubeconfig(host: &Host, config: &Config, attempt: &Attempt) -> Result<bool> {
    let Some(file) = host.files.target(&config.kubelet.kubeconfig)? else { return Ok(false) };
    let Ok(written) = file.modified() else { return Ok(false) };
    let has_bootstrap_kubeconfig = host.files.exists(Path::new(BOOTSTRAP_KUBECONFIG))?;
    Ok(attempt.accounts_for(written.into(), has_bootstrap_kubeconfig))
}

/// Ends an interrupted attempt that has worked.
fn complete(host: &Host, attempt: &Attempt) -> Result<()> {
    // This is the one thing that kubeadm had left to do on the disk. The file holds a key.
    if attempt.new_files.iter().any(|file| file == Path::new(BOOTSTRAP_KUBECONFIG)) {
        host.files.remove(Path::new(BOOTSTRAP_KUBECONFIG))?;
    }
    for file in &attempt.new_files {
        host.files.flush(file)?;
    }
    Ok(())
}

/// Fails if the Node is another instance's, which shows nothing of this one's kubelet.
pub fn own_node(client: &Client, name: &NodeName, instance: &InstanceId) -> Result<OwnNode> {
    let Some(node) = runtime()?.block_on(client.node(name.as_str()))? else {
        return Ok(OwnNode::Absent);
    };
    if let Some(provider_id) = &node.provider_id
        && names_other_instance(provider_id, instance)
    {
        return Err(Problem::new(
            Reason::ProviderIdMismatch,
            format!("the Node {name} is another instance's: {}", text::quoted(provider_id)),
            format!("if that one is gone, run `kubectl delete node {name}`"),
        ));
    }
    Ok(if node.is_ready { OwnNode::Ready } else { OwnNode::NotReady })
}

/// After a power cut, a file that was not flushed is missing, empty or full of zeros.
fn state_of_files(host: &Host, attempt: &Attempt) -> Result<Files> {
    let needed = NEEDED_FILES.map(PathBuf::from);
    let mut state = Files::Whole;
    for file in needed.iter().chain(&attempt.new_files) {
        if is_damaged(host, file)? {
            return Ok(Files::Damaged);
        }
        if needed.contains(file) && host.files.target(file)?.is_none() {
            state = Files::Missing;
        }
    }
    Ok(state)
}

pub fn is_damaged(host: &Host, file: &Path) -> Result<bool> {
    let Some(content) = host.files.read(file, MAX_FILE_BYTES)? else { return Ok(false) };
    Ok(content.expose().is_empty() || content.expose().contains(&0))
}

/// Who has written the files of an attempt.
#[derive(Clone, Copy)]
pub enum Author {
    /// The kubeadm that was just seen to fail. Only the latest such files are kept.
    OwnKubeadm,
    /// Perhaps an operator, so no later attempt may replace the copies.
    Unknown,
}

/// Stops the kubelet that the attempt started, and sets aside the files that it made. The
/// certificate stays, for the next attempt.
pub fn clear_up(host: &Host, config: &Config, attempt: &Attempt, author: Author) -> Result<()> {
    let assets = assets::installed(host, config)?;
    let mut own_files = attempt.new_files.clone();
    own_files.retain(|file| !assets.contains(file));

    let mut has_written = false;
    for file in &own_files {
        has_written |= host.files.exists(file)?;
    }
    if !has_written {
        return Ok(());
    }
    host.systemd.stop(&config.kubelet.unit)?;
    let now = Time::now_utc();
    for file in &own_files {
        match author {
            Author::OwnKubeadm => host.backups.set_aside_latest(file, "failed-join")?,
            Author::Unknown => host.backups.set_aside(file, now)?,
        }
    }
    Ok(())
}
