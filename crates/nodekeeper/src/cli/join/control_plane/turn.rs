//! Holds the Lease by which control-plane nodes take turns, so that a join overlaps neither another
//! join nor a restart of etcd.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use nodekeeper_core::control_plane::turns::{RENEW_EVERY, TurnWait};
use nodekeeper_core::name::NodeName;
use nodekeeper_core::{Problem, Reason, Result};
use nodekeeper_net::kube::{Client, Written};
use tokio::runtime::Runtime;

use crate::cli::note;
use crate::runtime::{no_threads, runtime};

/// The load balancer may pick an API server that is not up yet, this node's own included.
const RELEASE_TRIES: u32 = 5;
const RELEASE_PAUSE: Duration = Duration::from_secs(1);

/// It is renewed until it is dropped, and then given back.
pub struct Turn {
    requests: Sender<Request>,
    keeper: Option<JoinHandle<()>>,
}

/// One thread does all the writing, so that a conflict is always with another node.
enum Request {
    Renew(Sender<Result<Written>>),
    Release,
}

impl Turn {
    /// The error says who is waited for.
    pub fn take(admin: Client, name: &NodeName, wait: &mut TurnWait) -> Result<Self> {
        // This node's daemon holds the Lease under the bare name, and must wait like any other.
        let holder = Holder { runtime: runtime()?, admin, name: format!("{name} (joining)") };
        holder.take(wait)?;
        let (requests, received) = mpsc::channel();
        let keeper = std::thread::Builder::new().spawn(move || holder.keep(&received));
        Ok(Self { requests, keeper: Some(keeper.map_err(no_threads)?) })
    }

    /// Renews the turn at once. Fails unless that shows it to be still this node's.
    pub fn confirm(&self) -> Result<()> {
        let (reply, answer) = mpsc::channel();
        let _ = self.requests.send(Request::Renew(reply));
        match answer.recv() {
            Ok(Ok(Written::Done)) => Ok(()),
            Ok(Err(why)) => Err(why.about("cannot tell whether it is still this node's turn")),
            Ok(Ok(Written::Conflict)) | Err(_) => Err(Problem::new(
                Reason::ControlPlaneWaitingForTurn,
                "the join has lost its turn",
                "wait: it takes another",
            )),
        }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let _ = self.requests.send(Request::Release);
        if let Some(keeper) = self.keeper.take() {
            let _ = keeper.join();
        }
    }
}

struct Holder {
    runtime: Runtime,
    admin: Client,
    name: String,
}

impl Holder {
    fn take(&self, wait: &mut TurnWait) -> Result<()> {
        let lease = self.runtime.block_on(self.admin.turn_lease())?;
        if let Some(other) = wait.other_holder(&self.name, lease.as_ref(), Instant::now()) {
            return Err(waits_for(&other));
        }
        let version = lease.as_ref().map(|lease| lease.version.as_str());
        match self.runtime.block_on(self.admin.hold_turn(&self.name, version))? {
            Written::Done => Ok(()),
            Written::Conflict => Err(waits_for("another node")),
        }
    }

    fn keep(&self, requests: &Receiver<Request>) {
        let mut is_lost = false;
        loop {
            match requests.recv_timeout(RENEW_EVERY) {
                Ok(Request::Renew(reply)) => {
                    let _ = reply.send(self.renew());
                }
                Ok(Request::Release) | Err(RecvTimeoutError::Disconnected) => break,
                Err(RecvTimeoutError::Timeout) => {
                    // The Lease lasts through many failures. Even its loss stops no kubeadm, whose
                    // etcd may have a vote by then.
                    if self.renew() == Ok(Written::Conflict) && !is_lost {
                        note("the turn has been lost; a kubeadm that is running is left to end");
                        is_lost = true;
                    }
                }
            }
        }
        self.give_back();
    }

    fn give_back(&self) {
        for _ in 0..RELEASE_TRIES {
            if self.release() == Ok(Written::Done) {
                return;
            }
            std::thread::sleep(RELEASE_PAUSE);
        }
        note("the turn could not be given back, and lapses by itself");
    }

    fn renew(&self) -> Result<Written> {
        let Some(version) = self.own_version()? else { return Ok(Written::Conflict) };
        self.runtime.block_on(self.admin.hold_turn(&self.name, Some(&version)))
    }

    fn release(&self) -> Result<Written> {
        let Some(version) = self.own_version()? else { return Ok(Written::Done) };
        self.runtime.block_on(self.admin.release_turn(&version))
    }

    /// `None` if the Lease does not name this node.
    fn own_version(&self) -> Result<Option<String>> {
        let lease = self.runtime.block_on(self.admin.turn_lease())?;
        Ok(lease.filter(|lease| lease.is_held_by(&self.name)).map(|lease| lease.version))
    }
}

fn waits_for(holder: &str) -> Problem {
    Problem::new(
        Reason::ControlPlaneWaitingForTurn,
        format!("the join waits until {holder} has had its turn"),
        "wait: the turn of a node that has died lapses in five minutes",
    )
}
