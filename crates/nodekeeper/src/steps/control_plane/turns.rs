//! Gets this node its turn to restart etcd or the API server, keeps it, and gives it back.

mod survey;

use std::time::{Duration, Instant};

use nodekeeper_core::Result;
use nodekeeper_core::control_plane::turns::{
    Decision, LEASE_DURATION, Need, Obstacle, RENEW_EVERY, TurnWait, WaitReport,
};
use nodekeeper_net::kube::Written;

use self::survey::survey;
use crate::node::control_plane::ControlPlaneFiles;
use crate::node::control_plane::clients::Administrator;
use crate::runtime::{Context, Report};

/// The API server has just restarted, and is about to be ready.
const RELEASE_AGAIN_AFTER: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Turns {
    /// `Some` from the first request for a turn until no restart needs one.
    wait: Option<TurnWait>,
    /// What the last survey found in the way.
    blocked: Option<Blocked>,
    /// `Some` while the Lease may name this node.
    hold: Option<Hold>,
    /// The restarts are over, and the Lease has yet to be given back.
    is_releasing: bool,
}

struct Blocked {
    obstacle: Obstacle,
    next_survey: Instant,
}

struct Hold {
    next_renewal: Instant,
    /// By then the Lease lapses by itself.
    ends: Instant,
}

#[derive(Clone, Copy)]
enum LeaseWrite {
    Renew,
    Release,
}

impl Turns {
    /// `None` if `pod` may be restarted at once. `is_urgent` says that what it has loaded ends soon.
    pub fn ask(
        &mut self,
        cx: &Context,
        files: &ControlPlaneFiles,
        pod: &str,
        is_urgent: bool,
    ) -> Option<WaitReport> {
        let wait = self.wait.get_or_insert_with(|| TurnWait::new(Instant::now()));
        let is_due = |blocked: &Blocked| cx.reloaded || Instant::now() >= blocked.next_survey;
        if self.blocked.as_ref().is_none_or(is_due) {
            self.blocked = None;
            match take_turn(cx, files, wait) {
                Ok(Some(hold)) => self.hold = Some(hold),
                Ok(None) => {}
                Err(obstacle) => {
                    let next_survey = Instant::now() + wait.pause(Instant::now());
                    self.blocked = Some(Blocked { obstacle, next_survey });
                }
            }
        }
        Some(wait.report(pod, &self.blocked.as_ref()?.obstacle, is_urgent, Instant::now()))
    }

    pub fn is_waiting(&self) -> bool {
        self.blocked.is_some()
    }

    /// Renews the Lease during a restart, and releases it after the last.
    pub fn follow(&mut self, cx: &Context, files: &ControlPlaneFiles, need: Need) {
        match need {
            Need::UnderWay => {
                self.blocked = None;
                self.renew(cx, files);
            }
            Need::Pending => {}
            Need::Nothing => {
                self.wait = None;
                self.blocked = None;
                self.release(cx, files);
            }
        }
        self.is_releasing = need == Need::Nothing && self.hold.is_some();
    }

    pub fn add_to(&self, report: &mut Report) {
        if self.is_releasing {
            report.working = true;
            report.again = report.again.min(RELEASE_AGAIN_AFTER);
        }
    }

    /// It begins with a read, since after a crash it is unknown whether the Lease is ours.
    fn renew(&mut self, cx: &Context, files: &ControlPlaneFiles) {
        if self.hold.as_ref().is_some_and(|hold| Instant::now() < hold.next_renewal) {
            return;
        }
        // A failure is usual, with our own server down. The Lease lasts through many.
        let _ = write_own_lease(cx, files, LeaseWrite::Renew);
        self.hold = Some(Hold::new());
    }

    pub fn release(&mut self, cx: &Context, files: &ControlPlaneFiles) {
        let Some(hold) = &self.hold else { return };
        if Instant::now() >= hold.ends
            || write_own_lease(cx, files, LeaseWrite::Release) == Ok(Written::Done)
        {
            self.hold = None;
        }
    }
}

impl Hold {
    fn new() -> Self {
        let now = Instant::now();
        Self { next_renewal: now + RENEW_EVERY, ends: now + LEASE_DURATION }
    }
}

/// `None` if the node may go on without the Lease.
fn take_turn(
    cx: &Context,
    files: &ControlPlaneFiles,
    wait: &mut TurnWait,
) -> Result<Option<Hold>, Obstacle> {
    let node = node_name(cx);
    let (survey, client) = survey(cx, files, &node);
    let version = match wait.decide(&node, &survey, Instant::now()) {
        Decision::GoAlone => return Ok(None),
        Decision::GoInOutage => {
            tracing::info!("the control plane is down, so this node waits for no turn");
            return Ok(None);
        }
        Decision::Wait(obstacle) => return Err(obstacle),
        Decision::Take { version } => version,
    };
    let client = client.map_err(Obstacle::Unchecked)?;
    match cx.block_on(client.hold_turn(&node, version.as_deref())) {
        Ok(Written::Done) => Ok(Some(Hold::new())),
        Ok(Written::Conflict) => Err(Obstacle::Overtaken),
        Err(why) => Err(Obstacle::Unchecked(why)),
    }
}

/// A Lease that does not name this node is left as it is, which counts as done.
fn write_own_lease(cx: &Context, files: &ControlPlaneFiles, write: LeaseWrite) -> Result<Written> {
    let node = node_name(cx);
    let administrator = Administrator::read(cx.host, files, cx.counters)?;
    let (client, lease) =
        cx.block_on(administrator.ask(|client| async move { client.turn_lease().await }))?;
    let Some(lease) = lease.filter(|lease| lease.is_held_by(&node)) else {
        return Ok(Written::Done);
    };
    match write {
        LeaseWrite::Renew => cx.block_on(client.hold_turn(&node, Some(&lease.version))),
        LeaseWrite::Release => cx.block_on(client.release_turn(&lease.version)),
    }
}

/// While IMDS is down no name is published, and the hostname is what kubelet would go by.
fn node_name(cx: &Context) -> String {
    match &cx.facts.name {
        Some(pinned) => pinned.name.to_string(),
        None => cx.host.os.hostname().to_lowercase(),
    }
}
