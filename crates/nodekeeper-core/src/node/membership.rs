//! Whether a node that is meant to be in the cluster has yet to join it, and whether that is a wait
//! or a fault. The daemon and `doctor` both judge by this.

use std::time::Duration;

use super::liveness::GRACE;
use crate::config::Config;
use crate::join::{JoinRecord, Stage};
use crate::{Problem, Reason, Result, Time};

/// How long one stage of `nodekeeper join` may last. kubeadm itself waits four minutes for kubelet.
const STAGE_TIMEOUT: Duration = Duration::from_secs(300);

#[derive(Clone, Debug, PartialEq)]
pub enum NotJoined {
    /// Nothing is wrong yet.
    Waiting(Problem),
    /// Wrong, but nothing tells since when, and it is normal for a moment at boot. The daemon gives
    /// it the same grace as trouble with kubelet.
    Trouble(Problem),
    Stuck(Problem),
}

impl NotJoined {
    /// Whether the node does not count as healthy, even if nothing is wrong yet. Whoever replaces
    /// control-plane nodes one by one must not go on to the next while this one joins.
    pub fn withholds_health(&self, config: &Config) -> bool {
        let (Self::Waiting(why) | Self::Trouble(why) | Self::Stuck(why)) = self;
        config.kubeadm.joins_control_plane() && why.reason != Reason::WaitingForService
    }
}

/// A node with `[kubeadm] join`.
pub struct JoinByUnit {
    /// `None` if `nodekeeper join` has not run on this instance.
    pub record: Option<JoinRecord>,
    /// Whether the configuration has all that the join needs.
    pub settings: Result<()>,
    /// Whether `nodekeeper join` is running. `None` where that cannot be seen.
    pub is_running: Option<bool>,
    /// Kubelet has a kubeconfig, and a credential to go with it.
    pub has_credentials: bool,
}

impl JoinByUnit {
    /// `None` if the node has joined.
    pub fn judge(&self, now: Time) -> Option<NotJoined> {
        let Some(record) = &self.record else { return self.judge_before_first_run() };
        let problem = record.problem()?;
        if record.stage == Stage::Reset {
            return Some(NotJoined::Stuck(problem));
        }
        let has_failed = has_failed(record);
        if let Some(mut obstacle) = self.why_join_cannot_run() {
            if !has_failed {
                return Some(NotJoined::Trouble(obstacle));
            }
            obstacle.message += &format!("; before that, {}", problem.message);
            return Some(NotJoined::Stuck(obstacle));
        }
        if record.stage == Stage::WaitingForService {
            // Its only failure is that the instance's lifecycle state cannot be read.
            if record.last_failure.is_some() {
                return Some(NotJoined::Trouble(problem));
            }
            return Some(NotJoined::Waiting(problem));
        }
        if has_failed {
            return Some(NotJoined::Stuck(problem));
        }
        Some(by_age(problem, record.since, STAGE_TIMEOUT, now))
    }

    fn judge_before_first_run(&self) -> Option<NotJoined> {
        if self.has_credentials {
            return None;
        }
        if let Some(obstacle) = self.why_join_cannot_run() {
            return Some(NotJoined::Trouble(obstacle));
        }
        let remedy = "if this lasts, see `journalctl -u nodekeeper-join`";
        let problem = Problem::new(Reason::NotJoined, "the join has yet to begin", remedy);
        Some(NotJoined::Waiting(problem))
    }

    fn why_join_cannot_run(&self) -> Option<Problem> {
        if let Err(problem) = &self.settings {
            return Some(problem.clone());
        }
        if self.is_running != Some(false) {
            return None;
        }
        Some(Problem::new(
            Reason::JoinNotRunning,
            "the node has not joined, and nodekeeper-join.service is not running",
            "run `systemctl start nodekeeper-join`",
        ))
    }
}

/// Whether an attempt has failed. Waiting for someone else's kubeadm is no failure.
fn has_failed(record: &JoinRecord) -> bool {
    let Some(failure) = &record.last_failure else { return false };
    record.stage != Stage::WaitingForService && failure.reason != Reason::KubeadmRunning
}

/// How far a join has come that the operator runs, as in user-data. Nothing tries such a join again.
#[derive(Clone, Copy, Debug)]
pub enum UnfinishedJoin<'a> {
    /// `enroll` has its certificate, and kubelet has no kubeconfig.
    Enrolled { discovery_file: &'a str, since: Time },
    /// Kubelet has a kubeconfig, and there is no certificate on the disk.
    WithoutCertificate { since: Time },
}

impl UnfinishedJoin<'_> {
    /// `None` while the certificate step says all that there is to say.
    pub fn judge(self, is_kubeadm_running: bool, now: Time) -> Option<NotJoined> {
        match self {
            Self::Enrolled { .. } if is_kubeadm_running => {
                let message = "the node has its certificate, and kubeadm is running";
                let remedy = "if this lasts, see kubeadm's output";
                Some(NotJoined::Waiting(Problem::new(Reason::KubeadmRunning, message, remedy)))
            }
            Self::Enrolled { discovery_file, since } => {
                let message = "the node has its certificate, but `kubeadm join` has failed or has \
                               not been run";
                let remedy = format!("run `kubeadm join --discovery-file {discovery_file}`");
                Some(by_age(Problem::new(Reason::NotJoined, message, remedy), since, GRACE, now))
            }
            Self::WithoutCertificate { since } => {
                if is_kubeadm_running || !has_lasted(since, GRACE, now) {
                    return None;
                }
                let message =
                    "kubelet has a kubeconfig, but no certificate, not even an expired one";
                let remedy =
                    "run `kubeadm reset` and join again, once `kubectl get csr` shows no obstacle";
                Some(NotJoined::Stuck(Problem::new(Reason::NotJoined, message, remedy)))
            }
        }
    }
}

fn by_age(problem: Problem, since: Time, limit: Duration, now: Time) -> NotJoined {
    if has_lasted(since, limit, now) {
        NotJoined::Stuck(problem)
    } else {
        NotJoined::Waiting(problem)
    }
}

/// A clock that was set back does not lengthen the wait.
fn has_lasted(since: Time, limit: Duration, now: Time) -> bool {
    (now - since).unsigned_abs() >= limit
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cert::samples::{T, at};

    const YEAR: u64 = 365 * 86400;

    fn says(verdict: Option<NotJoined>) -> String {
        match verdict {
            None => "nothing".into(),
            Some(NotJoined::Waiting(why)) => format!("waiting {}", why.reason),
            Some(NotJoined::Trouble(why)) => format!("trouble {}", why.reason),
            Some(NotJoined::Stuck(why)) => format!("stuck {}", why.reason),
        }
    }

    fn unit(stage: Stage, failure: Option<Reason>) -> JoinByUnit {
        let mut record = JoinRecord::new(stage, T);
        record.last_failure = failure.map(|reason| Problem::new(reason, "its own words", ""));
        JoinByUnit {
            record: Some(record),
            settings: Ok(()),
            is_running: Some(true),
            has_credentials: true,
        }
    }

    #[test]
    fn only_the_record_says_that_the_node_has_joined_and_only_a_warm_pool_may_last() {
        let failed = Some(Reason::KubeadmFailed);
        for (stage, failure, seconds, expected) in [
            (Stage::WaitingForService, None, YEAR, "waiting waiting-for-service"),
            (Stage::WaitingForService, Some(Reason::BadReply), 0, "trouble bad-reply"),
            (Stage::WaitingForCredential, None, 299, "waiting not-joined"),
            (Stage::WaitingForCredential, None, 300, "stuck not-joined"),
            (Stage::KubeadmRunning, None, 0, "waiting kubeadm-running"),
            (Stage::KubeadmRunning, failed, 0, "stuck kubeadm-failed"),
            (Stage::Failed, failed, 0, "stuck kubeadm-failed"),
            (Stage::Failed, Some(Reason::KubeadmRunning), 0, "waiting kubeadm-running"),
            (Stage::Reset, None, 0, "stuck node-reset"),
            (Stage::Joined, None, YEAR, "nothing"),
        ] {
            assert_eq!(says(unit(stage, failure).judge(at(seconds))), expected, "{stage:?}");
        }
    }

    #[test]
    fn a_unit_that_is_not_running_is_named_until_the_record_is_final() {
        for (stage, failure, expected) in [
            (Stage::WaitingForService, None, "trouble join-not-running"),
            (Stage::Failed, Some(Reason::KubeadmFailed), "stuck join-not-running"),
            (Stage::Reset, None, "stuck node-reset"),
            (Stage::Joined, None, "nothing"),
        ] {
            let join = JoinByUnit { is_running: Some(false), ..unit(stage, failure) };
            assert_eq!(says(join.judge(T)), expected);
        }
    }

    #[test]
    fn without_a_record_a_node_with_credentials_has_joined_and_any_other_says_why_not() {
        let invalid = || Err(Problem::new(Reason::ConfigInvalid, "", ""));
        for (has_credentials, settings, is_running, expected) in [
            (true, invalid(), Some(false), "nothing"),
            (false, invalid(), Some(false), "trouble config-invalid"),
            (false, Ok(()), Some(false), "trouble join-not-running"),
            (false, Ok(()), None, "waiting not-joined"),
        ] {
            let join = JoinByUnit { record: None, settings, is_running, has_credentials };
            assert_eq!(says(join.judge(T)), expected);
        }
    }

    #[test]
    fn the_operators_join_is_stuck_two_minutes_after_its_last_step_unless_kubeadm_runs() {
        let enrolled = UnfinishedJoin::Enrolled { discovery_file: "/d", since: T };
        let without_certificate = UnfinishedJoin::WithoutCertificate { since: T };
        for (join, is_kubeadm_running, seconds, expected) in [
            (enrolled, false, 119, "waiting not-joined"),
            (enrolled, false, 120, "stuck not-joined"),
            (enrolled, true, 120, "waiting kubeadm-running"),
            (without_certificate, false, 119, "nothing"),
            (without_certificate, false, 120, "stuck not-joined"),
            (without_certificate, true, 120, "nothing"),
        ] {
            assert_eq!(says(join.judge(is_kubeadm_running, at(seconds))), expected);
        }
    }

    #[test]
    fn a_control_plane_node_is_not_healthy_while_it_joins_except_in_a_warm_pool() {
        for (role, stage, expected) in [
            ("control-plane", Stage::KubeadmRunning, true),
            ("control-plane", Stage::WaitingForService, false),
            ("worker", Stage::KubeadmRunning, false),
        ] {
            let kubeadm = toml::from_str(&format!("join = '{role}'")).unwrap();
            let config = Config { kubeadm, ..Config::default() };
            let verdict = unit(stage, None).judge(T).unwrap();
            assert!(matches!(verdict, NotJoined::Waiting(_)), "{verdict:?}");
            assert_eq!(verdict.withholds_health(&config), expected, "{role} {stage:?}");
        }
    }
}
