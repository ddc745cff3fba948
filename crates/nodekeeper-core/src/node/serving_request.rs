//! What became of kubelet's request for a serving certificate, and how often the daemon asks.

use std::time::{Duration, Instant};

use crate::{Problem, Reason, backoff};

/// Kubelet names its CSRs at random, so they can only be found in a list, which is costly.
const FIRST_PAUSE: Duration = Duration::from_secs(30);
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);

/// Kubelet's newest CSR for a serving certificate. The texts are the approver's.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum ServingRequest {
    /// It was not found, or the API server could not be asked.
    #[default]
    Unknown,
    Unanswered {
        name: String,
    },
    Held {
        name: String,
        why: String,
    },
    Denied {
        name: String,
        why: String,
    },
    /// Approved, and the signer has yet to sign it or has failed to.
    Unsigned {
        name: String,
    },
}

impl ServingRequest {
    /// The problem of a kubelet that has no serving certificate.
    pub fn problem(&self) -> Problem {
        let mut message = "kubelet has serverTLSBootstrap and no serving certificate in date, so \
                           `kubectl logs` and `exec` fail"
            .to_owned();
        let remedy = match self {
            Self::Unknown => {
                "find its CSR with `kubectl get csr`, and approve it if it is pending".to_owned()
            }
            Self::Unanswered { name } => format!(
                "nothing built in approves its CSR: run `kubectl certificate approve {name}`"
            ),
            Self::Held { name, why } => {
                message += &format!("; CSR {name} is held by the approver: {why}");
                "fix what the approver names; it checks the CSR again by itself".to_owned()
            }
            Self::Denied { name, why } => {
                message += &format!("; CSR {name} was denied: {why}");
                "fix what the denial names; kubelet asks again by itself".to_owned()
            }
            Self::Unsigned { name } => {
                message += &format!("; CSR {name} is approved, but not signed");
                "see kube-controller-manager's log".to_owned()
            }
        };
        Problem::new(Reason::ServingCertificatePending, message, remedy)
    }
}

/// The last answer about the request, for one spell without a serving certificate.
#[derive(Default)]
pub struct ServingRequestCache {
    last: ServingRequest,
    lookups: u32,
    next_lookup: Option<Instant>,
}

impl ServingRequestCache {
    /// Calls `look_up` at once, and then after ever longer pauses. `jitter` is in `0..1`.
    pub fn get(
        &mut self,
        now: Instant,
        jitter: f64,
        look_up: impl FnOnce() -> ServingRequest,
    ) -> &ServingRequest {
        if self.next_lookup.is_none_or(|next| next <= now) {
            self.last = look_up();
            let pause = backoff::delay(FIRST_PAUSE, LONGEST_PAUSE, self.lookups, jitter);
            self.next_lookup = Some(now + pause);
            self.lookups = self.lookups.saturating_add(1);
        }
        &self.last
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_request_that_nobody_has_answered_is_to_be_approved_by_hand() {
        let name = || "csr-1".to_owned();
        let denied = ServingRequest::Denied { name: name(), why: "no such address".into() };
        assert!(denied.problem().message.ends_with("csr-1 was denied: no such address"));
        let held = ServingRequest::Held { name: name(), why: "EC2 is down".into() };
        for request in [denied, held, ServingRequest::Unknown] {
            assert!(!request.problem().remedy.contains("certificate approve"));
        }
        let remedy = ServingRequest::Unanswered { name: name() }.problem().remedy;
        assert!(remedy.contains("kubectl certificate approve csr-1"));
    }

    #[test]
    fn a_day_without_a_certificate_costs_about_one_list_an_hour() {
        let start = Instant::now();
        let mut cache = ServingRequestCache::default();
        let mut lookups = Vec::new();
        for second in (0..86400).step_by(15) {
            cache.get(start + Duration::from_secs(second), 1.0, || {
                lookups.push(second);
                ServingRequest::Unknown
            });
        }
        assert_eq!(lookups[..3], [0, 30, 90]);
        assert_eq!(lookups.len(), 30);
    }
}
