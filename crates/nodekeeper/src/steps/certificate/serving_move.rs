//! Moves the serving certificate that the cluster gave kubelet to the first CA of `[cluster] ca`.
//! The new one is in hand before the old one is touched, so kubelet is never without.

use std::path::Path;
use std::time::{Duration, Instant};

use nodekeeper_core::backoff::Schedule;
use nodekeeper_core::cert::profile::CertProfile;
use nodekeeper_core::config::Restart;
use nodekeeper_core::node::liveness::GracePeriod;
use nodekeeper_core::node::serving_ca::{Standing, from_old_ca};
use nodekeeper_core::status::cluster::EventKind;
use nodekeeper_core::{Problem, Reason, Result, Time};
use nodekeeper_crypto::pki::{self, Pair};
use nodekeeper_net::kube::{Auth, CsrStatus};
use serde::{Deserialize, Serialize};

use super::ThisNode;
use crate::host::Record;
use crate::node::credentials::{KubeletCredentials, filled};
use crate::node::kubeconfig::MAX_PEM_BYTES;
use crate::node::kubelet::EffectiveKubelet;
use crate::node::serving::ServingCert;
use crate::node::trust::Cluster;
use crate::pki::stores::install_serving_pair;
use crate::runtime::{Context, Report, jitter};

/// Kubernetes removes a CSR an hour after its answer, and until then its name is taken.
const PAUSE_AFTER_BAD_ANSWER: Duration = Duration::from_secs(75 * 60);

/// The kubelet that was running when its serving certificate was replaced, and so has the old one.
#[derive(Serialize, Deserialize)]
struct StaleKubelet {
    process: String,
    /// A restart of it has been asked for.
    restarted: bool,
}

impl Record for StaleKubelet {
    const FILE: &'static str = "serving.json";
    const VERSION: u32 = 1;
}

#[derive(Default)]
pub struct ServingMove {
    schedule: Schedule,
    /// Why the last try has not ended the matter.
    obstacle: Option<Problem>,
    restart_grace: GracePeriod,
}

/// What one run works on.
pub struct Subject<'a> {
    pub node: ThisNode<'a>,
    pub cluster: &'a Cluster,
    pub credentials: &'a KubeletCredentials,
    pub kubelet: &'a EffectiveKubelet,
}

enum Answer {
    Issued(Pair),
    Awaited(Problem),
    Bad(Problem),
}

impl ServingMove {
    pub fn run(&mut self, cx: &Context, subject: &Subject, report: &mut Report) {
        let kubelet = subject.kubelet;
        if !kubelet.settings.server_tls_bootstrap {
            return;
        }
        // The kubelet step reports a mount that hangs.
        let serving =
            ServingCert::read(cx.host, &cx.config.kubelet, &kubelet.args, &kubelet.settings);
        let Ok(serving) = serving else { return };
        report.watch.push(serving.path.clone());
        if cx.reloaded {
            self.schedule = Schedule::default();
        }
        let issuers = subject.cluster.issuers();
        match serving.ca_standing(cx.host, &issuers, subject.credentials, cx.now) {
            Standing::InPlace => self.restart_if_stale(cx, subject, report),
            Standing::Due if cx.config.cluster.sync_ca && !cx.host.is_dry_run() => {
                self.replace_if_due(cx, subject, &serving.path, report);
            }
            standing => report.warnings.extend(standing.warning(&serving.path)),
        }
    }

    fn replace_if_due(
        &mut self,
        cx: &Context,
        subject: &Subject,
        path: &Path,
        report: &mut Report,
    ) {
        if self.schedule.is_due(Instant::now()) {
            self.obstacle = match replace(cx, subject, path) {
                Ok(Answer::Issued(_)) => {
                    *self = Self::default();
                    report.again = Duration::ZERO;
                    report.working = true;
                    return;
                }
                Ok(Answer::Awaited(why)) | Err(why) => {
                    self.schedule.failed_slowly(why.retry_after, Instant::now(), jitter());
                    Some(why)
                }
                Ok(Answer::Bad(why)) => {
                    self.schedule.succeeded(PAUSE_AFTER_BAD_ANSWER, Instant::now(), jitter());
                    Some(why)
                }
            };
        }
        report.again = report.again.min(self.schedule.wait(Instant::now()));
        if let Some(why) = &self.obstacle {
            let mut warning = from_old_ca(path, &why.remedy);
            warning.message += &format!(": {}", why.message);
            report.warnings.push(warning);
        }
    }

    /// Kubelet reads its store only when it starts.
    fn restart_if_stale(&mut self, cx: &Context, subject: &Subject, report: &mut Report) {
        let instance = &subject.node.identity.instance_id;
        let stale = cx.host.state.load_own::<StaleKubelet>(instance);
        let (Some(stale), Some(process)) = (stale, &subject.kubelet.process) else {
            *self = Self::default();
            return;
        };
        if stale.process != process.id {
            *self = Self::default();
            return;
        }
        let may_restart = cx.config.cluster.sync_ca
            && cx.config.kubelet.restart == Restart::WhenNeeded
            && cx.host.systemd.is_running();
        if stale.restarted || !may_restart {
            if !stale.restarted || self.restart_grace.is_over(Instant::now()) {
                report.warnings.push(restart_needed(cx));
            }
            return;
        }
        if self.schedule.is_due(Instant::now()) {
            self.obstacle = restart_kubelet(cx, subject, stale).err();
            self.schedule.failed_slowly(None, Instant::now(), jitter());
        }
        report.warnings.extend(self.obstacle.clone());
    }
}

/// Asks after the CSR, and installs its certificate if there is one.
fn replace(cx: &Context, subject: &Subject, path: &Path) -> Result<Answer> {
    let expected = cx.host.files.expect(path)?;
    let pem = cx.host.files.read_required(path, MAX_PEM_BYTES)?;
    let old = Pair::from_pem(pem.expose(), pem.expose())?;
    let answer = request(cx, subject, &old)?;
    let Answer::Issued(new) = &answer else { return Ok(answer) };

    if let Some(process) = cx.host.processes.kubelet() {
        let stale = StaleKubelet { process: process.id, restarted: false };
        cx.host.state.save(&subject.node.identity.instance_id, &stale)?;
    }
    install_serving_pair(cx.host, path, new, expected, cx.now)?;
    let message = "kubelet's serving certificate is now from the first CA of [cluster] ca";
    tracing::info!("{message}");
    cx.add_event(EventKind::Renewed, message.into());
    Ok(answer)
}

/// Asks for the same key and names, as kubelet. So nothing has to be saved: after a crash the same
/// CSR is found again by its name.
fn request(cx: &Context, subject: &Subject, old: &Pair) -> Result<Answer> {
    let Some(login) = filled(subject.credentials.named()) else {
        let why =
            Problem::new(Reason::CertificateUnusable, "kubelet has no client certificate", "");
        return Err(why);
    };
    let client = subject.cluster.client(Auth::Certificate(login.to_pem()), cx.counters)?;
    let name = csr_name(subject, old);
    let profile = CertProfile::like(old.leaf().info());
    cx.announce_ready();
    let mut status = cx.block_on(client.get_csr(&name))?;
    if status.is_none() {
        cx.block_on(client.create_serving_csr(&name, &pki::csr(old.key(), &profile)?))?;
        status = cx.block_on(client.get_csr(&name))?;
    }
    let problem = |what: &str, remedy: &str| {
        Problem::new(Reason::ServingCertificateOldCa, format!("CSR {name} {what}"), remedy)
    };
    let see_signer = "see kube-controller-manager's log and its signing flags";
    Ok(match status.unwrap_or(CsrStatus::Pending) {
        CsrStatus::Pending => {
            let remedy = format!("run `kubectl certificate approve {name}`");
            Answer::Awaited(problem("is not approved", &remedy))
        }
        CsrStatus::Held(why) => {
            let remedy = "fix what the approver names; it checks the CSR again by itself";
            Answer::Awaited(problem(&format!("is held by the approver: {why}"), remedy))
        }
        CsrStatus::Approved => Answer::Awaited(problem("is approved, but not signed", see_signer)),
        CsrStatus::Denied(why) => {
            let remedy =
                "fix what the denial names, delete the CSR, and run `systemctl reload nodekeeper`";
            Answer::Bad(problem(&format!("was denied: {why}"), remedy))
        }
        CsrStatus::Failed(why) => Answer::Bad(problem(&format!("failed: {why}"), see_signer)),
        CsrStatus::Issued(pem) => match check_issued(cx, subject.cluster, old, &pem) {
            Ok(pair) => Answer::Issued(pair),
            Err(why) => Answer::Bad(problem(&format!("was wrongly signed: {why}"), see_signer)),
        },
    })
}

/// The private key is hashed in, so that no other node can foresee the name and take it.
fn csr_name(subject: &Subject, old: &Pair) -> String {
    let hash = pki::sha256_hex(old.to_pem().expose());
    let node: String = subject.node.name.as_str().chars().take(200).collect();
    format!("nodekeeper-serving-{node}-{}", hash.get(..10).unwrap_or_default())
}

fn check_issued(cx: &Context, cluster: &Cluster, old: &Pair, pem: &[u8]) -> Result<Pair, String> {
    let chain = pki::certificates(pem).map_err(|why| why.message)?;
    let pair = Pair::new(chain, old.key().clone()).map_err(|why| why.message)?;
    let new = pair.info(&cluster.roots);
    CertProfile::like(old.leaf().info()).check(&new)?;
    if !new.dates.is_in_date(Time::now_utc()) {
        return Err("by this node's clock it is not in date".into());
    }
    if !pki::bundle(&cluster.roots).is_from_first_ca(&new, cx.now) {
        return Err("it is not from that CA either".into());
    }
    Ok(pair)
}

fn restart_kubelet(cx: &Context, subject: &Subject, stale: StaleKubelet) -> Result<()> {
    cx.host.systemd.try_restart(&cx.config.kubelet.unit)?;
    if cx.host.is_dry_run() {
        return Ok(());
    }
    let message = "restarting kubelet, so that it serves its certificate from the new CA";
    tracing::info!("{message}");
    cx.add_event(EventKind::Restarted, message.into());
    let stale = StaleKubelet { restarted: true, ..stale };
    cx.host.state.save(&subject.node.identity.instance_id, &stale)
}

fn restart_needed(cx: &Context) -> Problem {
    Problem::new(
        Reason::KubeletRestartNeeded,
        "kubelet has a serving certificate from the new CA, and reads it only at a restart",
        format!("run `systemctl restart {}`", cx.config.kubelet.unit),
    )
}
