//! What is to be done about the end of kubelet's serving certificate, and by whom.

use std::path::Path;
use std::time::Duration;

use crate::cert::info::Dates;
use crate::{Problem, Reason, Time, text};

/// Kubelet is restarted this long before the certificate that it serves expires. That leaves months
/// for a reboot or an upgrade to make the restart needless.
const RESTART_NOTICE: Duration = Duration::from_secs(30 * 86400);
/// Each node restarts up to this much earlier, so that nodes launched together drift apart.
const RESTART_SPREAD: Duration = Duration::from_secs(10 * 86400);

/// Who renews kubelet's serving certificate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Renewer {
    /// It is kubelet's self-signed one, and `renew_self_signed` is set.
    Agent,
    /// It is kubelet's self-signed one, and `renew_self_signed` is not set.
    AgentIfAllowed,
    /// `serverTLSBootstrap`.
    Kubelet,
    AssetSource,
    Operator,
    /// It is kubelet's self-signed one, but its key is lost or is another's.
    Nobody,
}

/// Kubelet's serving certificate, on the disk and on the port. Kubelet serves the one that it
/// started with to clients that dial its address, as the API server does.
#[derive(Clone, Copy)]
pub struct ServingDates<'a> {
    pub path: &'a Path,
    pub file: &'a Dates,
    /// `None` if kubelet does not run, or did not answer.
    pub served: Option<&'a Dates>,
}

impl ServingDates<'_> {
    /// When the certificate expires that clients get, as far as that is known.
    pub fn end(&self) -> Time {
        self.served.unwrap_or(self.file).not_after
    }

    /// Whether kubelet serves a certificate that is or will soon be out of date, and would take a
    /// better one at a restart. `jitter` is in `0..=1`.
    pub fn needs_restart(&self, now: Time, jitter: f64) -> bool {
        let Some(served) = self.served else { return false };
        let soon = now + RESTART_NOTICE + RESTART_SPREAD.mul_f64(jitter);
        let will_do = |dates: &Dates| dates.is_in_date(now) && !dates.is_expired(soon);
        !will_do(served) && will_do(self.file)
    }

    /// The warning, if there is one. An expired certificate matters only to clients that verify
    /// kubelet, which the API server does not by default. `renewer` is asked only if it matters.
    pub fn warning(&self, now: Time, renewer: impl FnOnce() -> Renewer) -> Option<Problem> {
        let (path, end) = (self.path.display(), text::timestamp(self.end()));
        if now >= self.end() {
            let message = format!("kubelet's serving certificate {path} expired at {end}");
            let remedy = self.remedy_for_expired(now, renewer())?;
            return Some(Problem::new(Reason::ServingCertificateExpired, message, remedy));
        }
        if self.needs_restart(now, 0.0) && renewer() == Renewer::Agent {
            let message =
                format!("{path} is renewed, but kubelet serves the old one, which ends at {end}");
            return Some(Problem::new(Reason::KubeletRestartNeeded, message, "restart kubelet"));
        }
        None
    }

    /// `None` if kubelet asks the cluster for the next one, which has a check of its own.
    fn remedy_for_expired(&self, now: Time, renewer: Renewer) -> Option<&'static str> {
        Some(match renewer {
            _ if !self.file.is_expired(now) => "the file has been replaced since: restart kubelet",
            Renewer::Agent => {
                "nodekeeper renews it; if this lasts, see `nodekeeper status` for why not"
            }
            Renewer::AgentIfAllowed => "set [certificate] renew_self_signed = true",
            Renewer::AssetSource => "publish a new one at the asset's source, then restart kubelet",
            Renewer::Operator => "replace it where it came from, then restart kubelet",
            Renewer::Nobody => {
                "remove it and kubelet.key, then restart kubelet, which makes new ones"
            }
            Renewer::Kubelet => return None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cert::samples::{T, issued};

    fn day(number: u32) -> Time {
        T + number * Duration::from_secs(86400)
    }

    fn year_from(start: u32) -> Dates {
        issued(day(start), 365 * 86400).dates
    }

    fn serving<'a>(file: &'a Dates, served: Option<&'a Dates>) -> ServingDates<'a> {
        ServingDates { path: Path::new("/kubelet.crt"), file, served }
    }

    #[test]
    fn a_restart_waits_until_the_served_certificate_is_near_its_end() {
        let (old, new) = (year_from(0), year_from(200));
        let needs = |on, jitter| serving(&new, Some(&old)).needs_restart(day(on), jitter);
        assert_eq!([201, 330, 335, 400].map(|on| needs(on, 0.0)), [false, false, true, true]);
        assert_eq!([324, 325].map(|on| needs(on, 1.0)), [false, true]);
        assert!(serving(&old, Some(&new)).needs_restart(day(10), 0.0));
    }

    #[test]
    fn no_restart_is_needed_on_a_guess_or_for_a_file_that_is_no_better() {
        let (old, new, future) = (year_from(0), year_from(200), year_from(900));
        assert!(!serving(&new, None).needs_restart(day(400), 0.0));
        assert!(!serving(&old, Some(&old)).needs_restart(day(400), 0.0));
        assert!(!serving(&future, Some(&old)).needs_restart(day(400), 0.0));
    }

    #[test]
    fn the_remedy_is_that_of_whoever_renews_it() {
        let (old, new) = (year_from(0), year_from(200));
        let warning = |file, on, renewer| serving(file, Some(&old)).warning(day(on), || renewer);
        let remedy = |file, renewer| warning(file, 400, renewer).unwrap().remedy;
        assert!(remedy(&old, Renewer::AgentIfAllowed).contains("renew_self_signed"));
        assert!(remedy(&old, Renewer::Operator).contains("where it came from"));
        assert!(remedy(&new, Renewer::Agent).ends_with("restart kubelet"));
        assert_eq!(warning(&old, 400, Renewer::Kubelet), None);
        assert_eq!(
            warning(&new, 340, Renewer::Agent).unwrap().reason,
            Reason::KubeletRestartNeeded
        );
        assert_eq!(warning(&new, 340, Renewer::Operator), None);
        assert_eq!(warning(&new, 300, Renewer::Agent), None);
    }
}
