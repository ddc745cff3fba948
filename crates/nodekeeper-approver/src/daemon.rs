//! `run`: watches CSRs, and makes the calls that the queue asks for.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use nodekeeper_core::cert::renewal::Now;
use nodekeeper_core::config::approver::ApproverConfig;
use nodekeeper_core::instance_identity::csr::Csr;
use nodekeeper_core::instance_identity::queue::{Outcome, Queue, TICK, Task, Written};
use nodekeeper_core::instance_identity::verdict::{Decision, Kind};
use nodekeeper_core::{Problem, Reason, Result, Time, backoff, text};
use nodekeeper_net::aws::Aws;
use nodekeeper_net::kube::{Client, CsrChange};
use nodekeeper_service::{http, journal};
use sd_notify::NotifyState;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{Notify, OnceCell};
use tokio::time::{sleep, sleep_until};

use crate::checks::{self, Check};
use crate::health::Health;
use crate::{clients, no_resources};

/// Each watch has a new certificate, and a dead connection is noticed within this time.
const WATCH_SPAN: Duration = Duration::from_secs(300);
const REVIEW_INTERVAL: Duration = Duration::from_secs(60);
const EC2_INTERVAL: Duration = Duration::from_secs(3600);
const RETRY_INTERVAL: Duration = Duration::from_secs(5);

struct Daemon {
    config: ApproverConfig,
    health: Health,
    queue: RefCell<Queue>,
    /// The queue has something new.
    changed: Notify,
    /// That of the last watch.
    client: RefCell<Option<Client>>,
    aws: OnceCell<Aws>,
    /// When STS gave no answer on a proof, unless it has given one since.
    proof_failed: Cell<Option<Instant>>,
}

pub async fn run(config: ApproverConfig) -> Result<bool> {
    journal::init(config.log.level, true);
    let (health, address) = (Health::starting(), config.health.listen);
    let listener = TcpListener::bind(address).await.map_err(|error| {
        Problem::new(
            Reason::HealthBindFailed,
            format!("cannot serve health on {address}: {error}"),
            "free the port, or change [health] listen",
        )
    })?;
    let mut terminate = signal(SignalKind::terminate()).map_err(no_resources)?;
    tracing::info!(
        "nodekeeper-approver {} is starting, for the cluster {}",
        env!("CARGO_PKG_VERSION"),
        config.cluster
    );
    health.note(Check::Nodes, checks::rules(&config).err().as_ref());
    let routes = health.clone();
    tokio::spawn(http::accept(listener, move |path| routes.answer(path)));
    let _ = sd_notify::notify(&[NotifyState::Ready]);

    let queue = RefCell::new(Queue::new(config.clone()));
    let daemon = Daemon {
        config,
        health,
        queue,
        changed: Notify::new(),
        client: RefCell::default(),
        aws: OnceCell::new(),
        proof_failed: Cell::new(None),
    };
    let work = async {
        tokio::join!(
            daemon.watch(),
            daemon.decide(),
            daemon.review_cluster(),
            daemon.review_aws(),
            feed_watchdog()
        )
    };
    tokio::select! {
        _ = work => {}
        _ = terminate.recv() => {}
    }
    Ok(true)
}

/// Everything runs on one thread, so this stops if anything blocks it.
async fn feed_watchdog() {
    while let Some(limit) = sd_notify::watchdog_enabled() {
        let _ = sd_notify::notify(&[NotifyState::Watchdog]);
        sleep(limit / 4).await;
    }
}

impl Daemon {
    async fn watch(&self) {
        let mut failures = 0;
        loop {
            let started = Instant::now();
            let watch = async {
                let client = clients::kubernetes(&self.config, &self.health.counters)?;
                self.client.replace(Some(client.clone()));
                client.watch_csrs(WATCH_SPAN, async |change| self.see(change).await).await
            };
            if let Err(why) = watch.await {
                self.health.note(Check::ApiServer, Some(&with_own_remedy(why)));
            }
            failures = if started.elapsed() < 2 * RETRY_INTERVAL { failures + 1 } else { 0 };
            sleep(backoff::delay(
                Duration::from_millis(250),
                RETRY_INTERVAL,
                failures,
                fastrand::f64(),
            ))
            .await;
        }
    }

    async fn see(&self, change: CsrChange) {
        match change {
            CsrChange::Started => self.health.note(Check::ApiServer, None),
            CsrChange::Seen(csr) => {
                self.queue.borrow_mut().seen(*csr, Instant::now(), fastrand::f64())
            }
            CsrChange::Deleted(uid) => self.queue.borrow_mut().forget(&uid),
        }
        self.changed.notify_one();
        // A long list must not keep the calls and the routes waiting.
        tokio::task::yield_now().await;
    }

    async fn decide(&self) {
        let (mut calls, mut earliest) = (FuturesUnordered::new(), Instant::now());
        loop {
            let now = Instant::now();
            if now >= earliest {
                let tasks = self
                    .queue
                    .borrow_mut()
                    .next(Now { wall: Time::now_utc(), monotonic: now }, fastrand::f64());
                calls.extend(tasks.into_iter().map(|task| self.perform(task)));
                earliest = now + TICK;
            }
            let (waiting, idle) =
                (self.queue.borrow().waiting(), self.queue.borrow().idle_for(now));
            self.health.set_waiting(waiting);
            tokio::select! {
                Some(outcome) = calls.next() => self.queue.borrow_mut().finished(outcome, Instant::now(), fastrand::f64()),
                () = self.changed.notified() => {}
                () = sleep_until(earliest.max(now + idle.unwrap_or(WATCH_SPAN)).into()) => {}
            }
        }
    }

    async fn perform(&self, task: Task) -> Outcome {
        match task {
            Task::Caller(key, proof, binding) => {
                let answer = async { self.aws().await?.caller(&proof, &binding).await }.await;
                self.proof_failed.set(answer.is_err().then(Instant::now));
                self.health.note(Check::Sts, answer.as_ref().err());
                Outcome::Caller(key, answer)
            }
            Task::Instances(ids) => {
                let answer = async { self.aws().await?.instances(&ids).await }.await;
                self.health.note(Check::Ec2, answer.as_ref().err());
                Outcome::Instances(ids, answer)
            }
            Task::Node(key, name) => Outcome::Node(
                key,
                async { self.client()?.node(name.as_str()).await }.await.map_err(with_own_remedy),
            ),
            Task::Write(key, csr, decision, why) => {
                let outcome = async { self.client()?.decide(&csr, decision, &why).await }
                    .await
                    .map_err(with_own_remedy);
                match &outcome {
                    Ok(Written::Done) => self.record(&csr, decision, &why),
                    Ok(_) => tracing::debug!(
                        csr = csr.name,
                        "CSR {} changed before it could be {}",
                        csr.name,
                        decision.as_str()
                    ),
                    Err(failure) => self.health.note(Check::Rights, Some(failure)),
                }
                Outcome::Written(key, outcome)
            }
        }
    }

    /// One line for each decision.
    fn record(&self, csr: &Csr, decision: Decision, why: &Problem) {
        let Some(kind) = Kind::of(csr, &self.config) else { return };
        self.health.count(kind, decision, why.reason);
        let line = format!(
            "{} {} CSR {} from {}: {why}",
            decision.as_str(),
            kind.as_str(),
            csr.name,
            csr.requester
        );
        let (line, reason, name) =
            (text::one_line(&line, 2000), why.reason.as_str(), text::one_line(&csr.name, 300));
        match decision {
            Decision::Deny => {
                tracing::warn!(decision = decision.as_str(), reason, csr = name, "{line}")
            }
            _ => tracing::info!(decision = decision.as_str(), reason, csr = name, "{line}"),
        }
    }

    fn client(&self) -> Result<Client> {
        let known = self.client.borrow().clone();
        known.map_or_else(|| clients::kubernetes(&self.config, &self.health.counters), Ok)
    }

    async fn aws(&self) -> Result<&Aws> {
        let aws =
            self.aws.get_or_try_init(|| clients::aws(&self.config, &self.health.counters)).await;
        self.health.note(Check::Imds, aws.as_ref().err());
        aws
    }

    /// Someone may bind a role at any time.
    async fn review_cluster(&self) {
        let mut next = Instant::now();
        loop {
            let is_unwell =
                [Check::Rights, Check::Ticket].iter().any(|check| self.health.has_fault(*check));
            if let Some(client) = self.client().ok().filter(|_| is_unwell || Instant::now() >= next)
            {
                let rights = checks::own_rights(&client).await;
                if rights.is_ok() {
                    self.health.note(Check::Ticket, checks::ticket(&client).await.err().as_ref());
                }
                self.health.note(Check::Rights, rights.err().as_ref());
                next = Instant::now() + REVIEW_INTERVAL;
            }
            sleep(RETRY_INTERVAL).await;
        }
    }

    /// Requests may be weeks apart, and a fault must show, and clear, without them.
    async fn review_aws(&self) {
        let mut next = Instant::now();
        loop {
            if let Ok(aws) = self.aws().await {
                let is_due = Instant::now() >= next;
                // An endpoint's policy may let our own call through, and no node's.
                let fails_proofs =
                    self.proof_failed.get().is_some_and(|at| at.elapsed() < REVIEW_INTERVAL);
                if !fails_proofs && (is_due || self.health.has_fault(Check::Sts)) {
                    self.health
                        .note(Check::Sts, checks::sts(&self.config, aws).await.err().as_ref());
                }
                if is_due || self.health.has_fault(Check::Ec2) {
                    self.health.note(Check::Ec2, checks::ec2(aws).await.err().as_ref());
                }
                next = if is_due { Instant::now() + EC2_INTERVAL } else { next };
            }
            sleep(3 * RETRY_INTERVAL).await;
        }
    }
}

/// The client's own remedy for a 403 is meant for a node.
fn with_own_remedy(problem: Problem) -> Problem {
    match problem.reason {
        Reason::ApiForbidden => Problem { remedy: checks::APPLY_RBAC.into(), ..problem },
        _ => problem,
    }
}
