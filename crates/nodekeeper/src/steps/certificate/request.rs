//! Obtains a certificate: one CSR at a time, with the first credential that the cluster accepts.

use std::time::{Duration, Instant};

use nodekeeper_core::backoff::{self, Schedule};
use nodekeeper_core::cert::renewal::{BACKDATE, Cooldown, IssuerKind, STOPGAP_LIFE};
use nodekeeper_core::{Problem, Reason, Result, text};
use nodekeeper_crypto::pki::{self, Pair, PrivateKey};
use nodekeeper_net::kube::{Auth, Client, CsrStatus};

use super::progress::{self, Progress};
use super::state::{Pending, StateFile};
use super::{Observed, install, verify};
use crate::node::credentials::dates;
use crate::node::recovery;
use crate::node::recovery::describe;
use crate::node::trust::{self, Cluster};
use crate::runtime::jitter;

/// One spell of trying. A new one is due at once.
#[derive(Default)]
pub struct Attempt {
    schedule: Schedule,
    polls: u32,
    /// The credentials that were refused, and why.
    spent: Vec<(IssuerKind, Problem)>,
    /// Kept between polls, to spare the API server a handshake and KMS a call.
    session: Option<(IssuerKind, Client)>,
    pub progress: Option<Progress>,
}

impl Attempt {
    pub fn wait(&self) -> Duration {
        self.schedule.wait(Instant::now())
    }

    /// The credential to try next.
    pub fn credential(&self, observed: &Observed) -> Option<IssuerKind> {
        let order = IssuerKind::in_order(observed.valid().is_some(), &observed.recovery);
        order.into_iter().find(|credential| self.spent.iter().all(|(spent, _)| spent != credential))
    }

    /// Takes the next step if one is due, and says whether the cluster issued a certificate.
    pub fn advance(&mut self, observed: &mut Observed, state: &mut StateFile) -> bool {
        while self.wait().is_zero() {
            let Some(credential) = self.credential(observed) else {
                // The first refusal is the cause; the later credentials were only stand-ins.
                let first = self.spent.first().map(|(_, problem)| problem.clone());
                self.fail(first.unwrap_or_else(|| observed.unrecoverable()));
                break;
            };
            match self.try_with(credential, observed, state) {
                Ok(outcome) => return self.note(outcome, observed, state),
                Err(AttemptError::Credential(problem))
                    if IssuerKind::is_spent_by(problem.reason) =>
                {
                    let problem = problem.about(format_args!("with {}", describe(credential)));
                    self.spent.push((credential, problem));
                    self.session = None;
                }
                Err(AttemptError::Credential(problem) | AttemptError::Other(problem)) => {
                    self.fail(problem)
                }
            }
        }
        false
    }

    /// The next try starts from the first credential: its refusal may pass sooner than this will.
    fn fail(&mut self, problem: Problem) {
        self.spent.clear();
        self.schedule.failed_with(&problem, Instant::now(), jitter());
        self.progress = Some(Progress::Stuck(problem));
    }

    fn note(&mut self, outcome: Outcome, observed: &Observed, state: &mut StateFile) -> bool {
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
                let (before, current) = (state.cooldown.as_ref(), observed.pair().map(dates));
                state.cooldown = Some(Cooldown::refused(
                    before,
                    why,
                    current.as_ref(),
                    observed.cx.now,
                    jitter(),
                ));
                (state.pending, *self) = (None, Self::default());
                false
            }
            Outcome::Issued => {
                (state.pending, *self) = (None, Self::default());
                true
            }
        }
    }

    fn try_with(
        &mut self,
        credential: IssuerKind,
        observed: &mut Observed,
        state: &mut StateFile,
    ) -> Result<Outcome, AttemptError> {
        let (cx, cluster) = (observed.cx, observed.cluster.clone()?);
        install::may_point_at_store(observed)?;
        if credential == IssuerKind::CaKey {
            let pair = stopgap(observed, &cluster).map_err(AttemptError::Credential)?;
            state.stopgap = Some(pair.leaf().fingerprint());
            install::pair(observed, state, &pair, false)?;
            tracing::warn!(
                "no valid client certificate was left, so one was signed with the CA key, for one hour"
            );
            return Ok(Outcome::Stopgap);
        }
        let client =
            self.client(credential, observed, &cluster).map_err(AttemptError::Credential)?;
        let Some(pending) = state.pending.clone() else {
            return self.send(&client, credential, observed, state);
        };
        Ok(match cx.block_on(client.get_csr(&pending.name)).map_err(AttemptError::Credential)? {
            None => self.send(&client, credential, observed, state)?,
            // Approval goes by who asked, so a CSR that an earlier credential left pending stays so.
            Some(CsrStatus::Pending) if pending.requester < credential => {
                state.pending = None;
                self.send(&client, credential, observed, state)?
            }
            Some(CsrStatus::Pending) => Outcome::Open(progress::open(&pending, false, cx.now)),
            Some(CsrStatus::Approved) => Outcome::Open(progress::open(&pending, true, cx.now)),
            Some(CsrStatus::Denied(why)) => Outcome::Refused(progress::denied(&pending, &why)),
            Some(CsrStatus::Failed(why)) => Outcome::Refused(progress::failed(&pending, &why)),
            Some(CsrStatus::Issued(pem)) => {
                match verify::issued(observed, &cluster, &pending, &pem) {
                    Err(why) if why.reason == Reason::IssuedCertificateInvalid => {
                        Outcome::Refused(why)
                    }
                    pair => self.take(&pair?, credential, &cluster, observed, state)?,
                }
            }
        })
    }

    /// Sends the stored CSR, which the server does not have, or else a new one.
    fn send(
        &mut self,
        client: &Client,
        credential: IssuerKind,
        observed: &Observed,
        state: &mut StateFile,
    ) -> Result<Outcome, AttemptError> {
        let (cx, replaces) = (observed.cx, observed.pair().map(|pair| pair.leaf().fingerprint()));
        let new = || Pending::new(observed.name, credential, replaces, cx.now);
        let pending = state.pending.get_or_insert_with(new);
        (pending.requester, pending.created, self.polls) = (credential, cx.now, 0);
        let pending = pending.clone();
        // The key is on disk before anyone can sign for it.
        state.save(cx.host)?;
        let csr = pki::node_csr(&pending.key, observed.name.as_str())?;
        let life = cx.config.certificate.expiration.as_deref().copied();
        match cx.block_on(client.create_csr(&pending.name, &csr, life)) {
            Ok(()) => Ok(Outcome::Open(progress::open(&pending, false, cx.now))),
            Err(why) if why.reason == Reason::CsrFailed => Ok(Outcome::Refused(why)),
            Err(problem) => Err(AttemptError::Credential(problem)),
        }
    }

    fn take(
        &self,
        pair: &Pair,
        credential: IssuerKind,
        cluster: &Cluster,
        observed: &mut Observed,
        state: &mut StateFile,
    ) -> Result<Outcome> {
        let (now, old) = (observed.cx.now, observed.pair().map(dates));
        let ca_end = cluster.ca_end(Some(pair), now);
        state.cooldown = observed.policy.after_issue(old.as_ref(), &dates(pair), ca_end, now);
        let is_rejected = |(spent, why): &(IssuerKind, Problem)| {
            (*spent, why.reason) == (IssuerKind::Certificate, Reason::ApiUnauthorized)
        };
        install::pair(observed, state, pair, self.spent.iter().any(is_rejected))?;
        let (means, end) = (describe(credential), text::timestamp(pair.not_after()));
        tracing::info!("obtained a client certificate with {means}; it is valid until {end}");
        Ok(Outcome::Issued)
    }

    fn client(
        &mut self,
        credential: IssuerKind,
        observed: &Observed,
        cluster: &Cluster,
    ) -> Result<Client> {
        if let Some((_, client)) = self.session.as_ref().filter(|(used, _)| *used == credential) {
            return Ok(client.clone());
        }
        let cx = observed.cx;
        let auth = match (credential, observed.valid()) {
            (IssuerKind::Certificate, Some(pair)) => Auth::Certificate(pair.to_pem()),
            (IssuerKind::BootstrapKubeconfig, _) => recovery::bootstrap_auth(cx.host, &cx.config)?,
            _ => cx.block_on(recovery::token_auth(cx.host, &cx.config, cx.facts.aws.as_ref()))?,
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

enum AttemptError {
    /// It may be the credential's fault.
    Credential(Problem),
    Other(Problem),
}

impl From<Problem> for AttemptError {
    fn from(problem: Problem) -> Self {
        Self::Other(problem)
    }
}

fn stopgap(observed: &Observed, cluster: &Cluster) -> Result<Pair> {
    let (cx, key) = (observed.cx, PrivateKey::generate());
    let ca = cluster.signer(
        cx.host,
        cx.config.certificate.ca_key.as_ref().ok_or_else(recovery::no_recovery)?,
    )?;
    if let Some(problem) =
        trust::ca_trouble(ca.not_after(), cx.now).filter(|_| cx.now >= ca.not_after())
    {
        return Err(problem);
    }
    let end = (cx.now + STOPGAP_LIFE).min(ca.not_after());
    Pair::new(vec![pki::sign_node(&ca, &key, observed.name.as_str(), cx.now - BACKDATE, end)?], key)
}
