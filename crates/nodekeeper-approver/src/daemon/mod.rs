//! The daemon under one configuration: it watches CSRs, and drives the queue, all on one thread.

mod calls;
mod optional_calls;
mod self_checks;
mod service;

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use nodekeeper_core::cert::renewal::Now;
use nodekeeper_core::config::approver::ApproverConfig;
use nodekeeper_core::instance_identity::events::EventLimiter;
use nodekeeper_core::instance_identity::health::passed;
use nodekeeper_core::instance_identity::holds::Hold;
use nodekeeper_core::instance_identity::queue::{Queue, TICK};
use nodekeeper_core::{Result, Time, backoff};
use nodekeeper_net::aws::Aws;
use nodekeeper_net::kube::{Client, CsrChange};
use tokio::sync::{Notify, OnceCell};
use tokio::time::{sleep, sleep_until};

pub use self::service::run;
use crate::checks::{self, with_approvers_remedy};
use crate::clients::{self, LoginVersion};
use crate::health::Health;

/// How long one watch lasts. Each has a new certificate, and a dead connection is noticed within this.
const WATCH_SPAN: Duration = Duration::from_secs(300);
/// A watch that ends sooner than this counts as failed, and lengthens the pause before the next.
const SHORTEST_GOOD_WATCH: Duration = Duration::from_secs(10);
const FIRST_WATCH_PAUSE: Duration = Duration::from_millis(250);
/// After an outage, the time that kubelets get to renew starts only when a watch does.
const LONGEST_WATCH_PAUSE: Duration = Duration::from_secs(2);

struct Daemon {
    config: ApproverConfig,
    health: Health,
    queue: RefCell<Queue>,
    /// Wakes `drive_queue` when the watch has reported something.
    queue_changed: Notify,
    /// The latest client, which all calls share, and the files that it was made from.
    kubernetes: RefCell<Option<(Client, LoginVersion)>>,
    aws: OnceCell<Aws>,
    events: RefCell<EventLimiter>,
    /// What each missing right that has been logged costs.
    warned_of: RefCell<BTreeSet<&'static str>>,
}

impl Daemon {
    fn new(config: ApproverConfig, health: Health) -> Self {
        Self {
            queue: RefCell::new(Queue::new(config.clone())),
            config,
            health,
            queue_changed: Notify::new(),
            kubernetes: RefCell::new(None),
            aws: OnceCell::new(),
            events: RefCell::default(),
            warned_of: RefCell::default(),
        }
    }

    /// Runs the daemon's loops side by side. It never returns.
    async fn work(&self) {
        self.health.record(&checks::has_node_rules(&self.config));
        tokio::join!(
            self.keep_watching(),
            self.drive_queue(),
            self.keep_checking_cluster(),
            self.keep_checking_aws(),
        );
    }

    async fn keep_watching(&self) {
        let mut failures = 0;
        loop {
            let started = Instant::now();
            if let Err(why) = self.watch_once().await {
                self.queue.borrow_mut().watch_failed();
                self.health.record::<passed::ApiServer>(&Err(with_approvers_remedy(why)));
            }
            if started.elapsed() < SHORTEST_GOOD_WATCH {
                failures += 1;
            } else {
                failures = 0;
            }
            let jitter = fastrand::f64();
            sleep(backoff::delay(FIRST_WATCH_PAUSE, LONGEST_WATCH_PAUSE, failures, jitter)).await;
        }
    }

    /// Makes a new client, and passes every CSR and then each change to the queue, for one `WATCH_SPAN`.
    async fn watch_once(&self) -> Result<()> {
        let client = self.new_kubernetes_client()?;
        client.watch_csrs(WATCH_SPAN, async |change| self.handle_change(change).await).await
    }

    async fn handle_change(&self, change: CsrChange) {
        match change {
            CsrChange::Started => {
                self.health.record(&Ok(passed::ApiServer));
                self.health.forget_holds();
                self.queue.borrow_mut().watch_started(Instant::now());
            }
            CsrChange::Seen(csr) => {
                self.health.set_hold(&csr.uid, Hold::on(&csr, &self.config));
                self.queue.borrow_mut().observe(*csr, Instant::now(), fastrand::f64());
            }
            CsrChange::Deleted(uid) => {
                self.health.set_hold(&uid, None);
                self.queue.borrow_mut().forget(&uid);
            }
        }
        self.queue_changed.notify_one();
        // A long list must not keep the calls and the routes waiting.
        tokio::task::yield_now().await;
    }

    /// Starts the calls that the queue asks for, at most once a tick, and hands it their replies.
    async fn drive_queue(&self) {
        let mut in_flight = FuturesUnordered::new();
        let mut next_tick = Instant::now();
        loop {
            let now = Instant::now();
            if now >= next_tick {
                let own = Now { wall: Time::now_utc(), monotonic: now };
                let servers = self.health.counters.clocks();
                let calls = self.queue.borrow_mut().next_calls(own, servers, fastrand::f64());
                for call in calls {
                    in_flight.push(self.make_call(call));
                }
                next_tick = now + TICK;
            }
            self.health.set_waiting_csrs(self.queue.borrow().waiting());
            let idle_for = self.queue.borrow().idle_for(now).unwrap_or(WATCH_SPAN);
            let wake_at = next_tick.max(now + idle_for);
            tokio::select! {
                Some(reply) = in_flight.next() => {
                    self.queue.borrow_mut().handle_reply(reply, Instant::now(), fastrand::f64());
                }
                () = self.queue_changed.notified() => {}
                () = sleep_until(wake_at.into()) => {}
            }
        }
    }

    /// The latest client, or a new one if its CAs or its credential have changed on the disk. An open
    /// watch needs none, since the server checks a credential only when a request begins.
    fn kubernetes(&self) -> Result<Client> {
        let latest = self.kubernetes.borrow().clone();
        let Some((client, version)) = latest else { return self.new_kubernetes_client() };
        if LoginVersion::read(&self.config) == Ok(version) {
            return Ok(client);
        }
        // A key and its certificate change one after the other. The next watch reports a lasting fault.
        Ok(self.new_kubernetes_client().unwrap_or(client))
    }

    fn new_kubernetes_client(&self) -> Result<Client> {
        let version = LoginVersion::read(&self.config)?;
        let client = clients::kubernetes(&self.config, &self.health.counters)?;
        self.kubernetes.replace(Some((client.clone(), version)));
        Ok(client)
    }

    /// The AWS client. It is made on first use, which may need IMDS to name the region.
    async fn aws(&self) -> Result<&Aws> {
        let aws =
            self.aws.get_or_try_init(|| clients::aws(&self.config, &self.health.counters)).await;
        self.health.record(&aws.clone().map(|_| passed::Imds));
        aws
    }
}
