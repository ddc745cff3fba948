//! Observers that run in the background while a test changes something.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use time::OffsetDateTime;

use super::api::Lease;
use super::member::Member;

/// Takes a sample at once, then at each interval, and a last one when it is stopped.
pub(super) struct Sampler<T> {
    stop: Sender<()>,
    thread: JoinHandle<Vec<T>>,
}

impl<T: Send + 'static> Sampler<T> {
    pub fn start(interval: Duration, sample: impl Fn() -> T + Send + 'static) -> Self {
        let (stop, stopped) = mpsc::channel();
        let mut samples = vec![sample()];
        let thread = thread::spawn(move || {
            while stopped.recv_timeout(interval) == Err(RecvTimeoutError::Timeout) {
                samples.push(sample());
            }
            samples.push(sample());
            samples
        });
        Sampler { stop, thread }
    }

    pub fn finish(self) -> Vec<T> {
        drop(self.stop);
        self.thread.join().expect("the sampling thread")
    }
}

/// It polls, since a watch would end when the API server restarts.
pub struct LeaseWatch(Sampler<Result<Lease, String>>);

/// A client that verifies the server, and makes each request on a new connection.
pub struct ApiPoll(Sampler<Result<(), String>>);

impl Member {
    /// Follows this node's Lease from its next renewal on.
    pub fn watch_lease(&self) -> LeaseWatch {
        self.await_heartbeat();
        let (api, name) = (self.api.clone(), self.name.clone());
        LeaseWatch(Sampler::start(Duration::from_secs(1), move || api.node_lease(&name)))
    }

    /// Has [`Member::api`] read from etcd five times a second, trusting this node's `ca.crt`.
    pub fn poll_api(&self) -> ApiPoll {
        let (api, ca) = (self.api.clone(), self.path("/etc/kubernetes/pki/ca.crt"));
        let request = move || api.request("/api/v1/namespaces/default", Some(&ca)).map(drop);
        ApiPoll(Sampler::start(Duration::from_millis(200), request))
    }
}

impl LeaseWatch {
    /// Ends the watch. An error says when the Lease ran out before kubelet had renewed it.
    pub fn never_expired(self) -> Result<(), String> {
        let ended = OffsetDateTime::now_utc();
        let mut leases: Vec<Lease> = self.0.finish().into_iter().flatten().collect();
        leases.dedup();
        assert!(!leases.is_empty(), "the Lease was never read");
        let next_times = leases.iter().skip(1).map(|lease| lease.renewed).chain([ended]);
        for (lease, next) in leases.iter().zip(next_times) {
            let expiry = lease.renewed + lease.duration;
            if next >= expiry {
                return Err(format!("the Lease expired at {expiry}, for {:.0}", next - expiry));
            }
        }
        Ok(())
    }
}

impl ApiPoll {
    /// Ends the polling, and gives the error of each request that failed.
    pub fn failures(self) -> Vec<String> {
        self.0.finish().into_iter().filter_map(Result::err).collect()
    }
}
