//! When a node may restart etcd or its API server: one node at a time, while the others are well.
//!
//! The turn belongs to the node that a Lease names. Each restart follows a conditional write of that
//! Lease, so nothing has to be saved: after a crash, the Lease says whose turn it is.

#[cfg(test)]
mod tests;

use std::time::{Duration, Instant};

use super::plan::Situation;
use super::readers;
use crate::reason::RetryClass;
use crate::status::condition::Condition;
use crate::{Problem, Reason, Result};

/// In `kube-system`.
pub const LEASE_NAME: &str = "nodekeeper-control-plane-restart";
/// It outlasts a restart, during which the holder may reach no API server.
pub const LEASE_DURATION: Duration = Duration::from_secs(300);
pub const RENEW_EVERY: Duration = Duration::from_secs(30);
/// A Lease that asks for more is held to this.
const LONGEST_LEASE: Duration = Duration::from_secs(3600);
/// An election in etcd, or a pause of this machine, is over sooner than this.
const DEAD_AFTER: Duration = Duration::from_secs(30);
/// With the restarts that follow, it stays within the 15 minutes that a step may be `waiting`.
const USUAL_WAIT: Duration = Duration::from_secs(10 * 60);
const SURVEY_EVERY: Duration = Duration::from_secs(5);
const SURVEY_IN_A_LONG_WAIT_EVERY: Duration = Duration::from_secs(60);

/// What this node's restarts need of the turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    Nothing,
    /// A restart has yet to begin.
    Pending,
    UnderWay,
}

/// The Lease. Its times are left out, since they are by another machine's clock.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TurnLease {
    /// Its `resourceVersion`, which every renewal changes.
    pub version: String,
    /// A node's name.
    pub holder: Option<String>,
    pub duration: Duration,
}

/// What a new connection to an etcd member or an API server has shown.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Health {
    Well,
    /// It gives no answer, or says that it cannot serve.
    Down(String),
    /// It could not be asked, as when it refuses our certificate.
    Unchecked(String),
}

/// Another node's etcd member or API server.
#[derive(Clone, Debug)]
pub struct Peer {
    pub name: String,
    pub health: Health,
}

#[derive(Clone, Debug)]
pub struct EtcdSurvey {
    pub own: Health,
    pub others: Result<Vec<Peer>>,
}

/// One look at the cluster. The Lease is read first, so a write that is conditional on its version
/// shows that no node has had a turn since the others were seen to be well.
#[derive(Clone, Debug)]
pub struct Survey {
    /// `None` if there is no such Lease yet.
    pub lease: Result<Option<TurnLease>>,
    /// `None` if etcd is external.
    pub etcd: Option<EtcdSurvey>,
    pub own_api_server: Health,
    pub other_api_servers: Result<Vec<Peer>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Decision {
    /// There is nobody to take turns with.
    GoAlone,
    /// The restart can take nothing away.
    GoInOutage,
    /// Go once the Lease has been written, on the condition that it still has this version, or with
    /// `None` that it still does not exist.
    Take {
        version: Option<String>,
    },
    Wait(Obstacle),
}

/// What a node waits for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Obstacle {
    Holder(String),
    /// Another node wrote the Lease between our read and our write.
    Overtaken,
    Unwell {
        server: String,
        why: String,
    },
    Unchecked(Problem),
}

/// How a wait is reported.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum WaitReport {
    Condition(Condition),
    Warning(Problem),
}

/// One node's wait, from when it first needs a turn until its last restart is over.
#[derive(Clone, Debug)]
pub struct TurnWait {
    began: Instant,
    lease_seen: Option<SeenLease>,
    dead_since: Option<Instant>,
}

#[derive(Clone, Debug)]
struct SeenLease {
    version: String,
    since: Instant,
}

impl Need {
    pub fn of(situation: &Situation) -> Self {
        if readers::is_restarting_a_server(situation) {
            Self::UnderWay
        } else if readers::needs_turn(situation) {
            Self::Pending
        } else {
            Self::Nothing
        }
    }
}

impl TurnLease {
    pub fn is_held_by(&self, node: &str) -> bool {
        self.holder.as_deref() == Some(node)
    }
}

impl TurnWait {
    pub fn new(now: Instant) -> Self {
        Self { began: now, lease_seen: None, dead_since: None }
    }

    /// Whether `node` may begin a restart. `now` is when the survey ended.
    ///
    /// A holder is asked again before its second restart. While it finds another node unwell it
    /// does not renew the Lease, so that node gets a turn in the end.
    pub fn decide(&mut self, node: &str, survey: &Survey, now: Instant) -> Decision {
        // A node that joins has the turn before etcd lists it.
        if let Ok(lease) = &survey.lease
            && let Some(holder) = self.other_holder(node, lease.as_ref(), now)
        {
            self.dead_since = None;
            return Decision::Wait(Obstacle::Holder(holder));
        }
        if survey.is_alone() {
            return Decision::GoAlone;
        }
        if self.has_long_been_dead(survey, now) {
            self.dead_since = None;
            return Decision::GoInOutage;
        }
        let lease = match &survey.lease {
            Ok(lease) => lease.as_ref(),
            Err(why) => return Decision::Wait(Obstacle::Unchecked(why.clone())),
        };
        match survey.check_others() {
            Ok(()) => Decision::Take { version: lease.map(|lease| lease.version.clone()) },
            Err(obstacle) => Decision::Wait(obstacle),
        }
    }

    /// Who has the turn, unless it is `node` or its Lease has lapsed.
    pub fn other_holder(
        &mut self,
        node: &str,
        lease: Option<&TurnLease>,
        now: Instant,
    ) -> Option<String> {
        let lease = lease?;
        let holder = lease.holder.as_ref()?;
        if holder == node || self.has_lapsed(lease, now) { None } else { Some(holder.clone()) }
    }

    /// How long to leave the cluster alone after a survey that ended in a wait.
    pub fn pause(&self, now: Instant) -> Duration {
        if self.is_long(now) { SURVEY_IN_A_LONG_WAIT_EVERY } else { SURVEY_EVERY }
    }

    /// `is_urgent` says that what `pod` has loaded ends soon.
    pub fn report(
        &self,
        pod: &str,
        obstacle: &Obstacle,
        is_urgent: bool,
        now: Instant,
    ) -> WaitReport {
        let problem = obstacle.problem(pod);
        if !self.is_long(now) {
            WaitReport::Condition(Condition::waiting(problem))
        } else if is_urgent {
            WaitReport::Condition(Condition::degraded(problem))
        } else {
            WaitReport::Warning(problem)
        }
    }

    fn is_long(&self, now: Instant) -> bool {
        now >= self.began + USUAL_WAIT
    }

    /// Whether this node has itself seen the Lease go unrenewed for its whole duration.
    fn has_lapsed(&mut self, lease: &TurnLease, now: Instant) -> bool {
        match &self.lease_seen {
            Some(seen) if seen.version == lease.version => {
                now >= seen.since + lease.duration.min(LONGEST_LEASE)
            }
            _ => {
                self.lease_seen = Some(SeenLease { version: lease.version.clone(), since: now });
                false
            }
        }
    }

    fn has_long_been_dead(&mut self, survey: &Survey, now: Instant) -> bool {
        if !survey.is_dead() {
            self.dead_since = None;
            return false;
        }
        now >= *self.dead_since.get_or_insert(now) + DEAD_AFTER
    }
}

impl Survey {
    /// Only etcd can say so for certain. With an external one, a lone node finds the Lease free.
    fn is_alone(&self) -> bool {
        let Some(etcd) = &self.etcd else { return false };
        let has_other_api_servers =
            self.other_api_servers.as_ref().is_ok_and(|all| !all.is_empty());
        etcd.others.as_ref().is_ok_and(Vec::is_empty) && !has_other_api_servers
    }

    /// Whether no API server serves, and this node's etcd is part of no quorum.
    fn is_dead(&self) -> bool {
        let Err(why) = &self.lease else { return false };
        // A refusal is an answer, and a credential that we lack says nothing about the cluster.
        if why.reason.retry_class() == RetryClass::Operator {
            return false;
        }
        matches!(self.own_api_server, Health::Down(_))
            && self.etcd.as_ref().is_none_or(EtcdSurvey::has_no_quorum)
    }

    fn check_others(&self) -> Result<(), Obstacle> {
        if let Some(etcd) = &self.etcd {
            check_peers("the etcd member", &etcd.others)?;
        }
        check_peers("the API server of", &self.other_api_servers)
    }
}

impl EtcdSurvey {
    fn has_no_quorum(&self) -> bool {
        let mut others = self.others.iter().flatten();
        matches!(self.own, Health::Down(_)) && !others.any(|peer| peer.health == Health::Well)
    }
}

/// `kind` goes before a peer's name.
fn check_peers(kind: &str, peers: &Result<Vec<Peer>>) -> Result<(), Obstacle> {
    let peers = peers.as_ref().map_err(|why| Obstacle::Unchecked(why.clone()))?;
    for peer in peers {
        if let Health::Down(why) | Health::Unchecked(why) = &peer.health {
            let server = format!("{kind} {}", peer.name);
            return Err(Obstacle::Unwell { server, why: why.clone() });
        }
    }
    Ok(())
}

impl Obstacle {
    fn problem(&self, pod: &str) -> Problem {
        let (awaited, remedy) = match self {
            Self::Holder(node) => (
                format!("{node} has had its turn"),
                format!("if it lasts, see `nodekeeper status` on {node}"),
            ),
            Self::Overtaken => ("another node has had its turn".to_owned(), String::new()),
            Self::Unwell { server, why } => (
                format!("{server} is seen to be well: {why}"),
                "mend that node; one that is gone for good must leave etcd and lose its Node"
                    .to_owned(),
            ),
            Self::Unchecked(why) => (
                format!("it can be told whose turn it is and how the others are: {}", why.message),
                why.remedy.clone(),
            ),
        };
        let message = format!("{pod} needs a restart, which waits until {awaited}");
        Problem::new(Reason::ControlPlaneWaitingForTurn, message, remedy)
    }
}
