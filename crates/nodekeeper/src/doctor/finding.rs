//! What the checks find, and which finding is the cause of the others.

use nodekeeper_core::status::condition::{Condition, State};
use nodekeeper_core::{Problem, Reason, Result, text};
use serde::Serialize;

macro_rules! checks {
    ($($variant:ident = $name:literal,)*) => {
        /// In the order in which a cause precedes its effects. The names are interface.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
        pub enum Check {
            $(#[serde(rename = $name)] $variant,)*
        }

        impl Check {
            pub const ALL: &[Check] = &[$(Check::$variant,)*];

            pub fn as_str(self) -> &'static str {
                match self {
                    $(Check::$variant => $name,)*
                }
            }
        }
    };
}

checks! {
    Config = "config",
    Imds = "imds",
    Clock = "clock",
    InstanceProfile = "instance-profile",
    S3 = "s3",
    Ssm = "ssm",
    SecretsManager = "secretsmanager",
    Kms = "kms",
    Assets = "assets",
    CloudConfig = "cloud-config",
    Kubeconfig = "kubeconfig",
    Name = "name",
    Ca = "ca",
    ControlPlane = "control-plane",
    Certificate = "certificate",
    Join = "join",
    Runtime = "runtime",
    Kubelet = "kubelet",
    OwnServers = "own-servers",
    ApiServer = "api-server",
    Node = "node",
    Lease = "lease",
    Serving = "serving",
    RightToRenew = "right-to-renew",
    Recovery = "recovery",
    Units = "units",
    Daemon = "daemon",
    Files = "files",
    Renewal = "renewal",
}

/// From best to worst. These are the states of a step, with `Skipped` and `Warning` added.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum CheckState {
    Ok,
    Skipped,
    Waiting,
    Warning,
    Degraded,
    Failed,
}

impl CheckState {
    pub fn is_fault(self) -> bool {
        self >= Self::Degraded
    }
}

/// What one check says of one thing.
#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub check: Check,
    /// Which asset, bucket or credential, where a check covers several.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subject: Option<String>,
    pub state: CheckState,
    pub reason: Option<Reason>,
    pub message: String,
    pub remedy: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request_id: Option<String>,
    /// For a skipped check, the one whose failure is to blame.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub blocked_by: Option<Check>,
    /// The earlier checks whose failure would explain this one's.
    #[serde(skip)]
    needs: Vec<Check>,
}

impl Check {
    pub fn ok(self, message: impl AsRef<str>) -> Finding {
        Finding {
            check: self,
            subject: None,
            state: CheckState::Ok,
            reason: None,
            message: text::one_line(message.as_ref(), 1000),
            remedy: String::new(),
            request_id: None,
            blocked_by: None,
            needs: Vec::new(),
        }
    }

    pub fn finds(self, state: CheckState, problem: Problem) -> Finding {
        let Problem { reason, message, remedy, request_id, .. } = problem;
        Finding { state, reason: Some(reason), message, remedy, request_id, ..self.ok("") }
    }

    /// The finding that says what a step with this `condition` says.
    pub fn reports(self, condition: Condition) -> Finding {
        match condition.state {
            State::Ok => self.ok(condition.detail.message),
            State::Waiting => self.finds(CheckState::Waiting, condition.detail),
            State::Degraded => self.finds(CheckState::Degraded, condition.detail),
            State::Failed => self.finds(CheckState::Failed, condition.detail),
        }
    }

    /// The finding for an `outcome` that is a message if all is well.
    pub fn judge(self, state_if_error: CheckState, outcome: Result<impl AsRef<str>>) -> Finding {
        match outcome {
            Ok(message) => self.ok(message),
            Err(problem) => self.finds(state_if_error, problem),
        }
    }

    /// The check could not be made, for want of what `prerequisite` should have given.
    pub fn skipped_for(self, prerequisite: Check) -> Finding {
        let finding = self.ok(format!("not checked until {} is right", prerequisite.as_str()));
        Finding {
            state: CheckState::Skipped,
            blocked_by: Some(prerequisite),
            needs: vec![prerequisite],
            ..finding
        }
    }
}

impl Finding {
    /// Says which asset, bucket or credential the finding is about.
    pub fn of(self, subject: impl ToString) -> Self {
        Self { subject: Some(subject.to_string()), ..self }
    }

    /// Has it say what `condition` says, about the same subject and with the same prerequisites.
    pub fn restate(&mut self, condition: Condition) {
        let subject = self.subject.take();
        let needs = std::mem::take(&mut self.needs);
        *self = Self { subject, needs, ..self.check.reports(condition) };
    }

    /// If one of these earlier `checks` failed or was skipped, trouble here is only a consequence.
    pub fn needs(mut self, checks: impl IntoIterator<Item = Check>) -> Self {
        self.needs.extend(checks);
        self
    }
}

/// Puts findings in order, and turns the consequences of a failure into skipped checks.
///
/// This comes after the requests, so that none of them spends its time waiting for another.
pub fn skip_consequences(mut findings: Vec<Finding>) -> Vec<Finding> {
    findings.sort_by_key(|finding| finding.check);
    let mut earlier: Vec<Finding> = Vec::new();
    for finding in findings {
        match failure_behind(&finding, &earlier) {
            Some(cause) => {
                let skipped = finding.check.skipped_for(cause);
                earlier.push(Finding { subject: finding.subject, ..skipped });
            }
            None => earlier.push(finding),
        }
    }
    earlier
}

/// The failed check that `finding` is a consequence of, directly or through skipped checks.
fn failure_behind(finding: &Finding, earlier: &[Finding]) -> Option<Check> {
    if finding.state == CheckState::Ok {
        return None;
    }
    let prerequisite = earlier.iter().find(|other| {
        finding.needs.contains(&other.check)
            && matches!(other.state, CheckState::Failed | CheckState::Skipped)
    })?;
    Some(prerequisite.blocked_by.unwrap_or(prerequisite.check))
}

/// The earliest of the worst faults.
pub fn first_cause(findings: &[Finding]) -> Option<&Finding> {
    let faults = findings.iter().filter(|finding| finding.state.is_fault());
    faults.min_by_key(|finding| std::cmp::Reverse(finding.state))
}
