//! Obtains a certificate: one CSR at a time, with the first credential that the cluster accepts.

use std::time::{Duration, Instant};

use nodekeeper_core::backoff::{self, Schedule};
use nodekeeper_core::renewal::{BACKDATE, Credential, Hold, STOPGAP_LIFE};
use nodekeeper_core::{Problem, Reason, Result, text};
use nodekeeper_crypto::pki::{self, Pair, PrivateKey};
use nodekeeper_net::kube::{Auth, Client, CsrStatus};

use super::access::{self, Cluster, describe};
use super::memory::{Memory, Pending};
use super::progress::{self, Progress};
use super::{Scene, install, verify};
use crate::agent::jitter;
use crate::host::credentials::dates;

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
                let first = self.spent.first().map(|(_, problem)| problem.clone());
                self.fail(first.unwrap_or_else(|| scene.unrecoverable()));
                break;
            };
            match self.try_with(credential, scene, memory) {
                Ok(outcome) => return self.note(outcome, scene, memory),
                Err(Setback::Credential(problem)) if Credential::is_spent_by(problem.reason) => {
                    let problem = problem.about(format_args!("with {}", describe(credential)));
                    self.spent.push((credential, problem));
                    self.session = None;
                }
                Err(Setback::Credential(problem) | Setback::Other(problem)) => self.fail(problem),
            }
        }
        false
    }

    /// The next try starts from the first credential: its refusal may pass sooner than this will.
    fn fail(&mut self, problem: Problem) {
        self.spent.clear();
        self.schedule.failed(problem.reason, Instant::now(), jitter());
        self.progress = Some(Progress::Stuck(problem));
    }

    fn note(&mut self, outcome: Outcome, scene: &Scene, memory: &mut Memory) -> bool {
        match outcome {
            Outcome::Stopgap => false,
            Outcome::Open(progress) => {
                let longest = if matches!(progress, Progress::Waiting(_)) { 3 } else { 30 };
                let (first, longest) = (Duration::from_millis(50), Duration::from_secs(longest));
                let pause = backoff::delay(first, longest, self.polls, jitter());
                self.schedule.succeeded(pause, Instant::now(), 0.5);
                (self.polls, self.progress) = (self.polls.saturating_add(1), Some(progress));
                false
            }
            Outcome::Refused(why) => {
                let (before, current) = (memory.hold.as_ref(), scene.pair().map(dates));
                memory.hold =
                    Some(Hold::refused(before, why, current.as_ref(), scene.cx.now, jitter()));
                (memory.pending, *self) = (None, Self::default());
                false
            }
            Outcome::Issued => {
                (memory.pending, *self) = (None, Self::default());
                true
            }
        }
    }

    fn try_with(
        &mut self,
        credential: Credential,
        scene: &mut Scene,
        memory: &mut Memory,
    ) -> Result<Outcome, Setback> {
        let (cx, cluster) = (scene.cx, scene.cluster.clone()?);
        install::may_point_at_store(scene)?;
        if credential == Credential::CaKey {
            let pair = stopgap(scene, &cluster).map_err(Setback::Credential)?;
            memory.stopgap = Some(pair.leaf().fingerprint());
            install::pair(scene, memory, &pair, false)?;
            tracing::warn!(
                "no valid client certificate was left, so one was signed with the CA key, for one hour"
            );
            return Ok(Outcome::Stopgap);
        }
        let client = self.client(credential, scene, &cluster).map_err(Setback::Credential)?;
        let Some(pending) = memory.pending.clone() else {
            return self.send(&client, credential, scene, memory);
        };
        Ok(match cx.block_on(client.get_csr(&pending.name)).map_err(Setback::Credential)? {
            None => self.send(&client, credential, scene, memory)?,
            // Approval goes by who asked, so a CSR that an earlier credential left pending stays so.
            Some(CsrStatus::Pending) if pending.requester < credential => {
                memory.pending = None;
                self.send(&client, credential, scene, memory)?
            }
            Some(CsrStatus::Pending) => Outcome::Open(progress::open(&pending, false, cx.now)),
            Some(CsrStatus::Approved) => Outcome::Open(progress::open(&pending, true, cx.now)),
            Some(CsrStatus::Denied(why)) => Outcome::Refused(progress::denied(&pending, &why)),
            Some(CsrStatus::Failed(why)) => Outcome::Refused(progress::failed(&pending, &why)),
            Some(CsrStatus::Issued(pem)) => match verify::issued(scene, &cluster, &pending, &pem) {
                Err(why) if why.reason == Reason::IssuedCertificateInvalid => Outcome::Refused(why),
                pair => self.take(&pair?, credential, &cluster, scene, memory)?,
            },
        })
    }

    /// Sends the stored CSR, which the server does not have, or else a new one.
    fn send(
        &mut self,
        client: &Client,
        credential: Credential,
        scene: &Scene,
        memory: &mut Memory,
    ) -> Result<Outcome, Setback> {
        let (cx, replaces) = (scene.cx, scene.pair().map(|pair| pair.leaf().fingerprint()));
        let new = || Pending::new(scene.name, credential, replaces, cx.now);
        let pending = memory.pending.get_or_insert_with(new);
        (pending.requester, pending.created, self.polls) = (credential, cx.now, 0);
        let pending = pending.clone();
        // The key is on disk before anyone can sign for it.
        memory.save(cx.host)?;
        let csr = pki::node_csr(&pending.key, scene.name.as_str())?;
        let life = cx.config.certificate.expiration.as_deref().copied();
        match cx.block_on(client.create_csr(&pending.name, &csr, life)) {
            Ok(()) => Ok(Outcome::Open(progress::open(&pending, false, cx.now))),
            Err(why) if why.reason == Reason::CsrFailed => Ok(Outcome::Refused(why)),
            Err(problem) => Err(Setback::Credential(problem)),
        }
    }

    fn take(
        &self,
        pair: &Pair,
        credential: Credential,
        cluster: &Cluster,
        scene: &mut Scene,
        memory: &mut Memory,
    ) -> Result<Outcome> {
        let (now, old) = (scene.cx.now, scene.pair().map(dates));
        let ca_end = cluster.ca_end(Some(pair), now);
        memory.hold = scene.policy.after_issue(old.as_ref(), &dates(pair), ca_end, now);
        let is_rejected = |(spent, why): &(Credential, Problem)| {
            (*spent, why.reason) == (Credential::Certificate, Reason::ApiUnauthorized)
        };
        install::pair(scene, memory, pair, self.spent.iter().any(is_rejected))?;
        let (means, end) = (describe(credential), text::timestamp(pair.not_after()));
        tracing::info!("obtained a client certificate with {means}; it is valid until {end}");
        Ok(Outcome::Issued)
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
}

enum Outcome {
    /// The CA key has signed, and a CSR is still to come.
    Stopgap,
    /// The CSR is out.
    Open(Progress),
    /// The cluster has said no to the request itself, and another credential is no answer to that.
    Refused(Problem),
    Issued,
}

enum Setback {
    /// It may be the credential's fault.
    Credential(Problem),
    Other(Problem),
}

impl From<Problem> for Setback {
    fn from(problem: Problem) -> Self {
        Self::Other(problem)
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
