//! One condition for all the assets.

use std::path::Path;

use super::ledger::Certificates;
use crate::reason::RetryClass;
use crate::status::condition::Condition;
use crate::{Problem, Reason, Time, text};

pub(super) const REISSUE: &str = "issue a new certificate and publish it at the asset's source";

pub struct AssetStatus<'a> {
    pub name: &'a str,
    /// Its files are on the disk and match their recorded hashes.
    pub ready: bool,
    pub problem: Option<Problem>,
}

/// A problem that may pass by itself comes first, so that `apply` keeps waiting for it; then one
/// that keeps kubelet waiting.
pub fn condition(assets: &[AssetStatus], files: usize) -> Condition {
    let troubled = || assets.iter().filter_map(|asset| Some((asset, asset.problem.as_ref()?)));
    let is_writer = |problem: &Problem| problem.reason == Reason::FileBeingWritten;
    let first = troubled().min_by_key(|(asset, problem)| {
        (is_writer(problem), problem.reason.retry_class() != RetryClass::Retry, asset.ready)
    });
    if let Some((asset, problem)) = first {
        let subject = format!("asset {}{}", asset.name, others(troubled().count(), "in trouble"));
        let works = troubled().all(|(asset, _)| asset.ready);
        return troubled_file(problem.clone().about(subject), works);
    }
    if assets.iter().any(|asset| !asset.ready) {
        let remedy = "none yet: a request that fails is reported here";
        return Condition::waiting(Problem::new(Reason::Fetching, "fetching assets", remedy));
    }
    let verb = if files == 1 { "file is" } else { "files are" };
    Condition::ok(Reason::UpToDate, format!("{files} {verb} installed"))
}

/// Waiting for another program to finish writing is no alarm until it has lasted.
pub fn troubled_file(problem: Problem, works: bool) -> Condition {
    match problem.reason {
        Reason::FileBeingWritten => Condition::waiting(problem),
        _ => Condition::troubled(problem, works),
    }
}

fn others(count: usize, state: &str) -> String {
    if count > 1 { format!(" (one of {count} {state})") } else { String::new() }
}

pub fn expired(path: &Path, certificates: &Certificates, now: Time) -> Option<Problem> {
    (now > certificates.usable_until).then(|| {
        let ended = text::timestamp(certificates.usable_until);
        Problem::new(
            Reason::AssetExpired,
            format!("{} expired at {ended}", path.display()),
            REISSUE,
        )
    })
}

/// One warning, about the installed certificate that is next to expire.
pub fn expiring(files: &[(&str, &Path, &Certificates)], now: Time) -> Option<Problem> {
    let soon =
        || files.iter().filter(|(.., one)| (one.warn_from..=one.usable_until).contains(&now));
    let (name, path, next) = soon().min_by_key(|(.., one)| one.usable_until)?;
    let (path, end) = (path.display(), text::timestamp(next.usable_until));
    let message = format!("asset {name}: {path} expires at {end}{}", others(soon().count(), "due"));
    Some(Problem::new(Reason::AssetExpiring, message, REISSUE))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::status::condition::State;

    fn judged(assets: &[(bool, Option<Reason>)]) -> (State, Reason) {
        let status = |&(ready, reason): &(bool, Option<Reason>)| AssetStatus {
            name: "a",
            ready,
            problem: reason.map(|reason| Problem::new(reason, "", "")),
        };
        let condition = condition(&assets.iter().map(status).collect::<Vec<_>>(), 1);
        (condition.state, condition.detail.reason)
    }

    #[test]
    fn trouble_is_a_failure_only_when_files_are_missing() {
        let (passing, lasting) = (Reason::DnsFailed, Reason::S3AccessDenied);
        assert_eq!(judged(&[(true, None)]), (State::Ok, Reason::UpToDate));
        assert_eq!(judged(&[(true, None), (false, None)]), (State::Waiting, Reason::Fetching));
        assert_eq!(judged(&[(true, Some(passing)), (false, None)]), (State::Degraded, passing));
        assert_eq!(
            judged(&[(false, Some(lasting)), (true, Some(passing))]),
            (State::Failed, passing)
        );
    }

    #[test]
    fn waiting_for_a_writer_is_no_alarm_and_hides_none() {
        let (writer, lasting) = (Reason::FileBeingWritten, Reason::S3AccessDenied);
        assert_eq!(judged(&[(true, Some(writer))]), (State::Waiting, writer));
        let both = [(true, Some(writer)), (true, Some(lasting))];
        assert_eq!(judged(&both), (State::Degraded, lasting));
    }
}
