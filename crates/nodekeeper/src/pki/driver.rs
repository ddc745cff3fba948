//! Runs one exchange with the renewal machine, and performs the actions that it asks for.

mod dry_run;

use std::time::{Duration, Instant};

use nodekeeper_core::cert::info::CertInfo;
use nodekeeper_core::cert::issuer::IssuerKind;
use nodekeeper_core::cert::renewal::{Action, Answer, Event, NewKey, Now, Renewal, RenewalStatus};
use nodekeeper_core::status::cluster::EventKind;
use nodekeeper_core::status::condition::Condition;
use nodekeeper_core::{Fingerprint, Problem, Reason, Result, Time, text};
use nodekeeper_crypto::pki::{self, Certificate, Pair, PrivateKey};

use super::{Issuer, Reply, Request, Store};
use crate::runtime::{Context, POLL, jitter, log};

pub fn now() -> Now {
    Now { wall: Time::now_utc(), monotonic: Instant::now() }
}

/// What came of one exchange.
pub struct Outcome {
    pub status: RenewalStatus,
    /// How soon to run the next.
    pub again: Duration,
}

/// Runs `renewal` until it has nothing left to do for the time being, and saves its state.
pub fn drive(
    cx: &Context,
    renewal: &mut Renewal,
    store: &mut dyn Store,
    issuers: &mut [&mut dyn Issuer],
) -> Outcome {
    let mut driver = Driver { cx, store, issuers, issued: None };
    let mut outcome = match cx.host.plan() {
        Some(plan) => dry_run::exchange(&mut driver, plan, renewal),
        None => {
            let again = renewal.run(now, jitter, |action, renewal| driver.perform(action, renewal));
            Outcome::of(renewal, again)
        }
    };
    if let Err(why) = driver.store.save(renewal.state()) {
        outcome.status.warnings.push(why);
    }
    outcome
}

impl Outcome {
    /// `again` is `None` if the exchange was broken off, as a dry run does instead of a request.
    fn of(renewal: &Renewal, again: Option<Duration>) -> Self {
        if let Some(again) = again
            && let Some(status) = renewal.status(now())
        {
            return Self { status, again };
        }
        let condition = Condition::ok(Reason::WouldChange, "a new certificate is needed");
        let status = RenewalStatus { condition, warnings: Vec::new(), is_working: false };
        Self { status, again: POLL }
    }
}

struct Driver<'a, 'i> {
    cx: &'a Context<'a>,
    store: &'a mut dyn Store,
    issuers: &'a mut [&'i mut dyn Issuer],
    /// The new pair, from the issuer's answer until it is installed.
    issued: Option<Pair>,
}

#[derive(Clone, Copy)]
enum IssuerCall {
    Submit,
    Poll,
}

impl Driver<'_, '_> {
    /// Performs `action`, and returns its answer if it has one.
    fn perform(&mut self, action: Action, renewal: &Renewal) -> Option<Event> {
        let answer = match action {
            Action::Observe => match self.store.observe(renewal) {
                Ok(snapshot) => Event::Observed(Box::new(snapshot)),
                Err(why) => Event::ObservationFailed(why),
            },
            Action::SaveState => {
                // The state is saved again once the exchange is over, and a failure is reported then.
                let _ = self.store.save(renewal.state());
                return None;
            }
            Action::CreateKey => {
                let key = PrivateKey::generate();
                Event::KeyCreated(NewKey { pem: key.to_pem(), fingerprint: key.fingerprint() })
            }
            Action::SaveKey => Event::KeySaved(self.store.save(renewal.state())),
            Action::Submit(kind) => Event::Answered(self.ask(kind, IssuerCall::Submit, renewal)),
            Action::Poll(kind) => Event::Answered(self.ask(kind, IssuerCall::Poll, renewal)),
            Action::Verify(fingerprint) => Event::Verified(self.verify(&fingerprint)),
            Action::Install(kind) => {
                let pair = self.issued.take()?;
                Event::Stored(self.install(&pair, kind, renewal))
            }
            Action::FallBack(spare) => Event::Stored(self.fall_back(&spare, renewal)),
            Action::SetAside => Event::Stored(self.set_aside(renewal)),
            Action::ReloadConsumer(why) => {
                Event::ConsumerReloaded(self.reload_consumer(why, renewal))
            }
            Action::WakeAfter(_) => return None,
        };
        Some(answer)
    }

    /// Passes the machine's request to the issuer of that `kind`.
    fn ask(&mut self, kind: IssuerKind, call: IssuerCall, renewal: &Renewal) -> Result<Answer> {
        let issuer = self.issuers.iter_mut().find(|issuer| issuer.serves(kind));
        let (Some(issuer), Some((snapshot, assessment))) = (issuer, renewal.last_seen()) else {
            let message = "this certificate cannot be had that way";
            return Err(Problem::new(Reason::NoRecoveryCredential, message, ""));
        };
        // Kubelet does not wait for the network. It does wait for signing here, which takes no time.
        if !kind.is_local() {
            self.cx.announce_ready();
        }
        let current = assessment.fingerprint().and_then(|current| self.store.pair(current));
        let request = Request {
            kind,
            profile: &snapshot.profile,
            pending: renewal.state().pending.as_ref(),
            current: current.as_ref(),
        };
        let reply = match call {
            IssuerCall::Submit => issuer.submit(&request)?,
            IssuerCall::Poll => issuer.poll(&request)?,
        };
        match reply {
            Reply::Issued(chain, key) => Ok(self.keep_issued(chain, key, current.as_ref())),
            Reply::Other(answer) => Ok(answer),
        }
    }

    /// Completes a new certificate's chain from the CAs that are known, and keeps the pair for the
    /// install. The machine is told only what the certificate says.
    fn keep_issued(
        &mut self,
        chain: Vec<Certificate>,
        key: PrivateKey,
        current: Option<&Pair>,
    ) -> Answer {
        let mut known = Vec::new();
        if let Some(current) = current {
            known.extend_from_slice(current.chain());
        }
        known.extend(self.store.roots());
        let Ok(pair) = Pair::new(pki::complete(chain, &known, Time::now_utc()), key) else {
            return Answer::Issued(Err("it is for another key".into()));
        };
        let info = pair.info(&self.store.roots());
        self.issued = Some(pair);
        Answer::Issued(Ok(Box::new(info)))
    }

    /// Asks the server whether it accepts the pair. Kubelet does not wait for that.
    fn verify(&self, fingerprint: &Fingerprint) -> Result<bool> {
        self.cx.announce_ready();
        self.store.verify(&self.pair(fingerprint)?)
    }

    /// The pair with this fingerprint: the one that was just issued, or one in the store.
    fn pair(&self, fingerprint: &Fingerprint) -> Result<Pair> {
        if let Some(issued) = &self.issued
            && issued.leaf().fingerprint() == fingerprint
        {
            return Ok(issued.clone());
        }
        self.store.pair(fingerprint).ok_or_else(|| {
            let message = "a certificate went from the disk while it was being looked at";
            Problem::new(Reason::CertificateUnusable, message, "none is needed unless this lasts")
        })
    }

    fn install(&mut self, pair: &Pair, kind: IssuerKind, renewal: &Renewal) -> Result<()> {
        self.store.install(pair)?;
        let name = certificate_name(renewal);
        let end = text::timestamp(pair.not_after());
        let message = format!("obtained a {name} with {kind}; it is valid until {end}");
        let event = match kind {
            IssuerKind::Certificate => EventKind::Renewed,
            _ if self.store.is_joining(renewal) => EventKind::Issued,
            _ => EventKind::Recovered,
        };
        self.cx.add_event(event, message.clone());
        if kind == IssuerKind::Temporary {
            tracing::warn!(
                "no valid client certificate was left, so one was signed with the CA key, until {end}"
            );
        } else {
            tracing::info!("{message}");
        }
        Ok(())
    }

    fn fall_back(&mut self, spare: &CertInfo, renewal: &Renewal) -> Result<()> {
        let pair = self.pair(spare.fingerprint())?;
        self.store.install(&pair)?;
        let name = certificate_name(renewal);
        let end = text::timestamp(spare.dates.not_after);
        if self.store.is_joining(renewal) {
            let message =
                format!("joining with the {name} on the disk, which is valid until {end}");
            tracing::info!("{message}");
            self.cx.add_event(EventKind::Issued, message);
            return Ok(());
        }
        let message = format!("for the {name}, fell back on one from the disk that ends at {end}");
        tracing::warn!("{message}");
        self.cx.add_event(EventKind::Recovered, message);
        Ok(())
    }

    fn set_aside(&mut self, renewal: &Renewal) -> Result<()> {
        self.store.set_aside()?;
        if let Some((snapshot, assessment)) = renewal.last_seen()
            && let Some(mut fault) = assessment.fault(&snapshot.title())
        {
            fault.remedy = "none is needed if the certificate step recovers".into();
            log::warn(&fault.about("moved to /var/lib/nodekeeper/set-aside"));
        }
        Ok(())
    }

    /// Restarts the reader. Without a `why`, the reader was not running, and nothing is logged.
    fn reload_consumer(&mut self, why: Option<Problem>, renewal: &Renewal) -> Result<()> {
        self.store.reload_consumer()?;
        let (Some(why), Some((snapshot, _))) = (why, renewal.last_seen()) else { return Ok(()) };
        let reason = why.reason.as_str();
        let message = format!("restarting {}: {}", snapshot.restart.reader, why.message);
        tracing::warn!(reason, "{message}");
        self.cx.add_event(EventKind::Restarted, message);
        Ok(())
    }
}

fn certificate_name(renewal: &Renewal) -> &str {
    renewal.last_seen().map_or("certificate", |(snapshot, _)| &snapshot.name)
}
