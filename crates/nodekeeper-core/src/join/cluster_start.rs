//! A worker that is launched with its cluster asks for its first certificate before the API server,
//! the ticket and the approver are there. For a while, that is a wait.

use std::time::Instant;

use crate::Reason;
use crate::node::liveness::GracePeriod;
use crate::status::condition::{Condition, State};

/// What a cluster that is starting answers, in the order in which its parts come up.
const WHILE_STARTING: [Reason; 9] = [
    Reason::DnsFailed,
    Reason::ConnectFailed,
    Reason::TlsFailed,
    Reason::RequestTimedOut,
    Reason::ServiceUnavailable,
    Reason::ApiUnauthorized,
    Reason::ApiForbidden,
    Reason::CsrNotApproved,
    Reason::CsrUnsigned,
];

/// Gives one join a single grace period, however its failures change.
#[derive(Default)]
pub struct ClusterStart {
    grace_period: GracePeriod,
}

impl ClusterStart {
    /// `condition` is that of the first certificate.
    pub fn judge(&mut self, condition: Condition, now: Instant) -> Condition {
        let may_be_starting =
            condition.state == State::Failed && WHILE_STARTING.contains(&condition.detail.reason);
        if may_be_starting && !self.grace_period.is_over(now) {
            return Condition::waiting(condition.detail);
        }
        condition
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::Problem;

    #[test]
    fn a_starting_cluster_gets_two_minutes_in_all_and_a_denial_none() {
        let (mut cluster, start) = (ClusterStart::default(), Instant::now());
        for (second, reason, state) in [
            (0, Reason::ConnectFailed, State::Waiting),
            (10, Reason::CsrDenied, State::Failed),
            (119, Reason::ApiUnauthorized, State::Waiting),
            (120, Reason::CsrNotApproved, State::Failed),
        ] {
            let problem = Problem::new(reason, "why", "mend it");
            let now = start + Duration::from_secs(second);
            let judged = cluster.judge(Condition::failed(problem.clone()), now);
            assert_eq!(judged, Condition { state, detail: problem });
        }
    }
}
