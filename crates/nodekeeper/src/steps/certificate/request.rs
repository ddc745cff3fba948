//! Obtains a certificate: one CSR at a time, with the first credential that the cluster accepts.

use std::time::{Duration, Instant};

use nodekeeper_core::backoff::{self, Schedule};
use nodekeeper_core::config::Restart;
use nodekeeper_core::renewal::{BACKDATE, Credential, Hold, STOPGAP_LIFE};
use nodekeeper_core::{Problem, Reason, Result, text};
use nodekeeper_crypto::pki::{self, Pair, PrivateKey};
use nodekeeper_net::kube::{Auth, Client, CsrStatus};

use super::access::{self, Cluster, describe};
use super::checks::{BINDING_REMEDY, BOOTSTRAP_BINDING_REMEDY};
use super::memory::{Memory, Pending};
use super::{Scene, repair, uptake, verify};
use crate::agent::jitter;
use crate::host::credentials::dates;

/// A working cluster approves and signs within a second or two.
const PATIENCE: Duration = Duration::from_secs(30);

/// How the attempt to get a certificate stands.
#[derive(Clone)]
pub enum Progress {
    /// The CSR is young enough for nothing to be wrong.
    Waiting(Problem),
    Stuck(Problem),
}

/// One spell of trying. A new one is due at once.
#[derive(Default)]
pub struct Attempt {
    schedule: Schedule,
    polls: u32,
    /// The credentials that were refused, and why.
    spent: Vec<(Credential, Problem)>,
    /// Kept between polls, to spare the API server a handshake and KMS a call.
    session: Option<(Credential, Client)>,
    pub progress: Option<Progress>,
}

impl Attempt {
    pub fn wait(&self) -> Duration {
        self.schedule.wait(Instant::now())
    }

    /// The credential to try next.
    pub fn credential(&self, scene: &Scene) -> Option<Credential> {
        let order = Credential::in_order(scene.valid().is_some(), &scene.recovery);
        order.into_iter().find(|credential| self.spent.iter().all(|(spent, _)| spent != credential))
    }

    /// Takes the next step if one is due, and says whether the cluster issued a certificate.
    pub fn advance(&mut self, scene: &mut Scene, memory: &mut Memory) -> bool {
        while self.wait().is_zero() {
            let Some(credential) = self.credential(scene) else {
                // The first refusal is the cause; the later credentials were only stand-ins.
                let first = std::mem::take(&mut self.spent).into_iter().next();
                self.fail(first.map_or_else(|| scene.unrecoverable(), |(_, problem)| problem));
                break;
            };
            match self.try_with(credential, scene, memory) {
                Ok(issued) => return issued,
                Err(Setback::Refused(problem)) if Credential::is_spent_by(problem.reason) => {
                    self.session = None;
                    self.spent.push((
                        credential,
                        problem.about(format_args!("with {}", describe(credential))),
                    ));
                }
                Err(Setback::Refused(problem) | Setback::Other(problem)) => self.fail(problem),
            }
        }
        false
    }

    fn fail(&mut self, problem: Problem) {
        self.schedule.failed(problem.reason, Instant::now(), jitter());
        self.progress = Some(Progress::Stuck(problem));
    }

    fn try_with(
        &mut self,
        credential: Credential,
        scene: &mut Scene,
        memory: &mut Memory,
    ) -> Result<bool, Setback> {
        let (cx, cluster) = (scene.cx, scene.cluster.clone()?);
        repair::may_point_at_store(scene)?;
        if credential == Credential::CaKey {
            let pair = stopgap(scene, &cluster).map_err(Setback::Refused)?;
            memory.stopgap = Some(pair.leaf().fingerprint());
            install(scene, memory, &pair)?;
            tracing::warn!(
                "no valid client certificate was left, so one was signed with the CA key, for one hour"
            );
            return Ok(false);
        }
        let client = self.client(credential, scene, &cluster).map_err(Setback::Refused)?;
        let mut status = match &memory.pending {
            Some(pending) => {
                cx.block_on(client.get_csr(&pending.name)).map_err(Setback::Refused)?
            }
            None => None,
        };
        // Approval goes by who asked, so a CSR that an earlier credential left pending stays so.
        let is_stale = |pending: &mut Pending| {
            pending.requester < credential && status == Some(CsrStatus::Pending)
        };
        if memory.pending.take_if(is_stale).is_some() {
            status = None;
        }
        let replaces = scene.pair().map(|pair| pair.leaf().fingerprint());
        let pending = memory
            .pending
            .get_or_insert_with(|| Pending::new(scene.name, credential, replaces, cx.now));
        if status.is_none() {
            (pending.requester, pending.created, self.polls) = (credential, cx.now, 0);
        }
        let pending = pending.clone();
        let Some(status) = status else {
            // The key is on disk before anyone can sign for it.
            memory.save(cx.host)?;
            let csr = pki::node_csr(&pending.key, scene.name.as_str())?;
            let life = cx.config.certificate.expiration.as_deref().copied();
            match cx.block_on(client.create_csr(&pending.name, &csr, life)) {
                Err(problem) if problem.reason == Reason::CsrFailed => {
                    return Ok(self.refused(scene, memory, problem));
                }
                outcome => outcome.map_err(Setback::Refused)?,
            }
            self.poll_again(scene, &pending, false);
            return Ok(false);
        };
        let refusal = |reason, verb, why: &str, remedy| {
            Problem::new(reason, format!("CSR {} {verb}: {why}", pending.name), remedy)
        };
        match status {
            CsrStatus::Pending | CsrStatus::Approved => {
                self.poll_again(scene, &pending, status == CsrStatus::Approved);
                Ok(false)
            }
            CsrStatus::Denied(why) => {
                let problem = refusal(
                    Reason::CsrDenied,
                    "was denied",
                    &why,
                    "find out who denied it, then run `nodekeeper renew`",
                );
                Ok(self.refused(scene, memory, problem))
            }
            CsrStatus::Failed(why) => {
                let problem = refusal(
                    Reason::CsrFailed,
                    "failed",
                    &why,
                    "see kube-controller-manager's log, then run `nodekeeper renew`",
                );
                Ok(self.refused(scene, memory, problem))
            }
            CsrStatus::Issued(pem) => match accept(scene, &cluster, &pending, &pem) {
                Ok(pair) => {
                    let old = scene.pair().map(dates);
                    memory.hold = scene.policy.after_issue(
                        old.as_ref(),
                        &dates(&pair),
                        cluster.ca_end(Some(&pair)),
                        cx.now,
                    );
                    install(scene, memory, &pair)?;
                    let end = text::timestamp(pair.not_after());
                    tracing::info!(
                        "obtained a client certificate with {}; it is valid until {end}",
                        describe(credential)
                    );
                    (memory.pending, *self) = (None, Self::default());
                    Ok(true)
                }
                Err(problem) if problem.reason == Reason::IssuedCertificateInvalid => {
                    Ok(self.refused(scene, memory, problem))
                }
                Err(problem) => Err(problem.into()),
            },
        }
    }

    fn client(
        &mut self,
        credential: Credential,
        scene: &Scene,
        cluster: &Cluster,
    ) -> Result<Client> {
        if let Some((_, client)) = self.session.as_ref().filter(|(used, _)| *used == credential) {
            return Ok(client.clone());
        }
        let cx = scene.cx;
        let auth = match (credential, scene.valid()) {
            (Credential::Certificate, Some(pair)) => Auth::Certificate(pair.to_pem()),
            (Credential::BootstrapKubeconfig, _) => access::bootstrap_auth(cx.host, &cx.config)?,
            _ => cx.block_on(access::token_auth(cx.host, &cx.config, cx.facts.aws.as_ref()))?,
        };
        let client = Client::new(cluster.server.clone(), auth, cx.counters.clone())?;
        Ok(self.session.insert((credential, client)).1.clone())
    }

    fn poll_again(&mut self, scene: &Scene, pending: &Pending, is_approved: bool) {
        let is_young = (scene.cx.now - pending.created).unsigned_abs() < PATIENCE;
        let longest = if is_young { Duration::from_secs(3) } else { PATIENCE };
        let pause = backoff::delay(Duration::from_millis(50), longest, self.polls, jitter());
        self.schedule.succeeded(pause, Instant::now(), 0.5);
        self.polls = self.polls.saturating_add(1);

        let name = &pending.name;
        let problem = if is_approved {
            let remedy = "check that kube-controller-manager runs, with the CA's key in --cluster-signing-key-file";
            Problem::new(
                Reason::CsrUnsigned,
                format!("CSR {name} is approved, but not signed"),
                remedy,
            )
        } else {
            let binding = match pending.requester {
                Credential::Certificate => BINDING_REMEDY,
                _ => BOOTSTRAP_BINDING_REMEDY,
            };
            let (reason, verb) = if is_young {
                (Reason::CsrPending, "is waiting to be")
            } else {
                (Reason::CsrNotApproved, "has not been")
            };
            let remedy = format!(
                "check that kube-controller-manager runs, and {binding}; or run `kubectl certificate approve {name}`"
            );
            Problem::new(reason, format!("CSR {name} {verb} approved"), remedy)
        };
        self.progress =
            Some(if is_young { Progress::Waiting(problem) } else { Progress::Stuck(problem) });
    }

    /// The cluster has said no to the request itself, and another credential is no answer to that.
    fn refused(&mut self, scene: &Scene, memory: &mut Memory, why: Problem) -> bool {
        let current = scene.pair().map(dates);
        memory.hold = Some(Hold::refused(
            memory.hold.as_ref(),
            why,
            current.as_ref(),
            scene.cx.now,
            jitter(),
        ));
        (memory.pending, *self) = (None, Self::default());
        false
    }
}

enum Setback {
    /// It may be the credential's fault.
    Refused(Problem),
    Other(Problem),
}

impl From<Problem> for Setback {
    fn from(problem: Problem) -> Self {
        Self::Other(problem)
    }
}

fn accept(scene: &Scene, cluster: &Cluster, pending: &Pending, pem: &[u8]) -> Result<Pair> {
    let pair = verify::issued(pem, pending, scene.cx.now)?;
    let is_rooted = |pair: &Pair| pki::issuer_in(pair.chain(), &cluster.roots).is_some();
    if is_rooted(&pair) {
        return Ok(pair);
    }
    let unknown = || verify::invalid(pending, "it is not signed by the cluster's CA");
    if scene.pair().is_some_and(is_rooted) {
        return Err(unknown());
    }
    // This cluster may sign clients with a CA that nodes are not given. Only the server can tell.
    let client = Client::new(
        cluster.server.clone(),
        Auth::Certificate(pair.to_pem()),
        scene.cx.counters.clone(),
    )?;
    match scene.cx.block_on(client.may_renew()) {
        Ok(_) => Ok(pair),
        Err(problem)
            if Credential::is_spent_by(problem.reason) || problem.reason == Reason::TlsFailed =>
        {
            Err(unknown())
        }
        Err(problem) => Err(problem),
    }
}

fn stopgap(scene: &Scene, cluster: &Cluster) -> Result<Pair> {
    let (cx, key) = (scene.cx, PrivateKey::generate());
    let ca = cluster
        .signer(cx.host, cx.config.certificate.ca_key.as_ref().ok_or_else(access::no_recovery)?)?;
    if let Some(problem) =
        access::ca_trouble(ca.not_after(), cx.now).filter(|_| cx.now >= ca.not_after())
    {
        return Err(problem);
    }
    let end = (cx.now + STOPGAP_LIFE).min(ca.not_after());
    Pair::new(vec![pki::sign_node(&ca, &key, scene.name.as_str(), cx.now - BACKDATE, end)?], key)
}

fn install(scene: &mut Scene, memory: &mut Memory, pair: &Pair) -> Result<()> {
    let (cx, had_none) = (scene.cx, scene.valid().is_none());
    // The request took time, and `kubeadm reset` may have run meanwhile.
    scene.look_again();
    if scene.credentials.kubeconfig().is_none() && !cx.config.cluster.join {
        return Err(scene.not_joined());
    }
    uptake::observe(scene, memory);
    memory.installed = Some(pair.leaf().fingerprint());
    // A lost note costs at most a restart of kubelet; a lost certificate costs the node.
    let _ = memory.save(cx.host);
    scene.credentials.store.install(cx.host, pair, cx.now)?;
    repair::point_at_store(scene)?;
    scene.look_again();
    if had_none && cx.config.kubelet.restart == Restart::WhenNeeded && cx.host.kubelet().is_none() {
        // Cuts short the pause of a kubelet that keeps exiting. A stopped one stays stopped.
        let _ = cx.host.try_restart(&cx.config.kubelet.unit);
    }
    Ok(())
}
