//! Prepares a command of kubeadm's, and runs it with a time limit.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, PipeReader, Write};
use std::path::{Path, PathBuf};
use std::process::{self, Child, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use nodekeeper_core::config::Config;
use nodekeeper_core::join::control_plane::Command;
use nodekeeper_core::join::kubeadm_config::{Settings, file_available_check};
use nodekeeper_core::join::kubeadm_output::failure;
use nodekeeper_core::join::runtime_socket;
use nodekeeper_core::{Problem, Reason, Result, text};
use nodekeeper_crypto::pki;

use crate::cli::note;
use crate::host::{FileSpec, Host};
use crate::node::credentials::KubeletCredentials;
use crate::node::enrollment::DISCOVERY_FILE;
use crate::node::join::{KUBEADM_CONFIG, operators_config};
use crate::node::kubeconfig::certificates_in;
use crate::node::kubelet::EffectiveKubelet;
use crate::node::liveness::{check_runtime_at, has_kubelet};
use crate::node::trust::{Cluster, KUBEADM_CA};
use crate::runtime::runtime;

const PROGRAM: &str = "kubeadm";
/// How often the time limit is checked, and another kubeadm is looked for.
const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// How often its exit is looked for, once it has closed its output.
const EXIT_POLL_INTERVAL: Duration = Duration::from_millis(5);
const KEPT_LINES: usize = 200;

pub struct Invocation {
    pub command: Command,
    flags: Vec<String>,
    /// Where kubeadm writes the cluster's CA.
    pub ca_path: PathBuf,
    /// The container runtime that the operator's file names.
    cri_socket: Option<String>,
}

impl Invocation {
    /// Writes the file for `--config`, if the operator has one.
    pub fn prepare(host: &Host, config: &Config) -> Result<Self> {
        let operators = operators_config(host, config)?;
        let ca_path = operators.as_ref().and_then(|file| file.ca_cert_path());
        let ca_path = ca_path.unwrap_or_else(|| KUBEADM_CA.into());
        let cri_socket = operators.as_ref().and_then(|file| file.cri_socket());
        let credentials =
            KubeletCredentials::at(host, Path::new(DISCOVERY_FILE), &config.kubelet.cert_dir)?;
        let Some(node_name) = &credentials.current_name() else {
            let message = "the certificate went away before kubeadm could start";
            return Err(Problem::new(Reason::NotJoined, message, "wait: it is tried again"));
        };
        let mut settings =
            Settings { discovery_file: DISCOVERY_FILE, node_name, ignored_check: None };
        if holds_cluster_ca(host, config, &ca_path)? {
            settings.ignored_check = Some(file_available_check(&ca_path));
        }
        let Some(operators) = operators else {
            return Ok(Self {
                command: Command::Join,
                flags: settings.as_flags(),
                ca_path,
                cri_socket,
            });
        };
        let content = operators.render(&settings);
        host.files.write_own(Path::new(KUBEADM_CONFIG), content.expose(), &FileSpec::PRIVATE)?;
        Ok(Self { ca_path, ..Self::with_file(Command::Join, KUBEADM_CONFIG, cri_socket) })
    }

    pub fn with_file(command: Command, file: &str, cri_socket: Option<String>) -> Self {
        let mut flags = vec!["--config".to_owned(), file.to_owned()];
        if command == Command::Init {
            // Its output goes to the journal.
            flags.push("--skip-token-print".into());
            flags.push("--skip-certificate-key-print".into());
        }
        Self { command, flags, ca_path: KUBEADM_CA.into(), cri_socket }
    }

    pub fn skip_phases(&mut self, phases: &[&str]) {
        if !phases.is_empty() {
            self.flags.push(format!("--skip-phases={}", phases.join(",")));
        }
    }

    /// Fails if no container runtime that kubelet could be given takes a connection. kubeadm may
    /// only warn of that, and then wait four minutes for kubelet.
    pub fn check_runtime(&self, host: &Host, config: &Config) -> Result<()> {
        if !has_kubelet(host, &config.kubelet) {
            return Ok(());
        }
        let kubelet = EffectiveKubelet::at_next_start(host, &config.kubelet.unit);
        let own = &kubelet.settings.container_runtime_endpoint;
        let mut first_failure = None;
        for endpoint in runtime_socket::candidates(self.cri_socket.as_deref(), own) {
            let Err(problem) = runtime()?.block_on(check_runtime_at(endpoint)) else {
                return Ok(());
            };
            first_failure.get_or_insert(problem);
        }
        first_failure.map_or(Ok(()), |problem| Err(runtime_socket::for_join(problem)))
    }

    /// Passes kubeadm's output on to stderr. Under a `root`, kubeadm changes its own root to that.
    /// `meanwhile` is called a few times a second, with the ID of kubeadm's process.
    pub fn run(
        &self,
        root: Option<&Path>,
        timeout: Duration,
        mut meanwhile: impl FnMut(u32),
    ) -> Result<()> {
        note(format_args!("running `kubeadm {} {}`", self.command, self.flags.join(" ")));
        let (mut child, pipe) = self.start(root).map_err(cannot_start)?;
        let mut output = Output { lines: lines_of(pipe), last: VecDeque::new() };
        let started = Instant::now();
        let how = loop {
            output.relay_for(POLL_INTERVAL);
            meanwhile(child.id());
            match child.try_wait() {
                Ok(Some(status)) if status.success() => return Ok(()),
                Ok(Some(status)) => break format!("failed ({status})"),
                Ok(None) if started.elapsed() < timeout => {}
                Ok(None) | Err(_) => {
                    let _ = child.kill();
                    let _ = child.wait();
                    break format!("was stopped after {}", text::span(timeout));
                }
            }
        };
        output.relay_for(POLL_INTERVAL);
        Err(failure(self.command, &how, output.last.make_contiguous()))
    }

    fn start(&self, root: Option<&Path>) -> io::Result<(Child, PipeReader)> {
        let (reader, writer) = io::pipe()?;
        let mut command = process::Command::new(PROGRAM);
        command.arg(self.command.to_string()).args(&self.flags);
        if let Some(root) = root {
            command.arg("--rootfs").arg(root);
        }
        let child =
            command.stdin(Stdio::null()).stderr(writer.try_clone()?).stdout(writer).spawn()?;
        Ok((child, reader))
    }
}

/// Whether `path` has the cluster's CA already, in any issue, as an asset or from the image. kubeadm
/// then leaves the file alone, but must be told that it may be there.
fn holds_cluster_ca(host: &Host, config: &Config, path: &Path) -> Result<bool> {
    let present = certificates_in(host, path)?;
    let roots = Cluster::find(host, config, None)?.roots;
    let cas: Vec<_> = roots.iter().map(|root| pki::ca_issue(root).ca).collect();
    Ok(present.iter().any(|certificate| cas.contains(&pki::ca_issue(certificate).ca)))
}

fn cannot_start(error: io::Error) -> Problem {
    let remedy = "install kubeadm in a directory of PATH, such as /usr/bin";
    Problem::new(Reason::KubeadmFailed, format!("cannot run kubeadm: {error}"), remedy)
}

struct Output {
    lines: Receiver<String>,
    last: VecDeque<String>,
}

impl Output {
    /// Returns early if kubeadm has closed its output.
    fn relay_for(&mut self, duration: Duration) {
        let deadline = Instant::now() + duration;
        while let Some(left) = deadline.checked_duration_since(Instant::now()) {
            match self.lines.recv_timeout(left) {
                Ok(line) => self.relay(line),
                Err(RecvTimeoutError::Timeout) => return,
                Err(RecvTimeoutError::Disconnected) => {
                    return std::thread::sleep(EXIT_POLL_INTERVAL);
                }
            }
        }
    }

    fn relay(&mut self, line: String) {
        let _ = io::stderr().write_all(format!("{line}\n").as_bytes());
        if self.last.len() == KEPT_LINES {
            self.last.pop_front();
        }
        self.last.push_back(line);
    }
}

/// A thread reads, since a child of kubeadm's may keep the pipe open after kubeadm has ended.
fn lines_of(pipe: PipeReader) -> Receiver<String> {
    let (sender, receiver) = mpsc::sync_channel(KEPT_LINES);
    std::thread::spawn(move || {
        for line in BufReader::new(pipe).split(b'\n').map_while(io::Result::ok) {
            if sender.send(String::from_utf8_lossy(&line).into_owned()).is_err() {
                return;
            }
        }
    });
    receiver
}
