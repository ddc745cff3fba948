//! Whether new content may take the place of the file that is on the disk, whoever put it there.

use std::path::Path;

use super::status::REISSUE;
use crate::{Problem, Reason, Result, Time, text};

/// What a file holds.
#[derive(Clone, Copy, Default)]
pub struct PemSummary {
    pub certificate: bool,
    pub key: bool,
    pub usable_until: Option<Time>,
}

pub fn check(path: &Path, old: PemSummary, new: PemSummary, now: Time) -> Result<()> {
    let path = path.display();
    // Keeping either is enough, so that a file with both can be split.
    let keeps = (old.certificate && new.certificate) || (old.key && new.key);
    if (old.certificate || old.key) && !keeps {
        let lost = if old.certificate { "certificate" } else { "private key" };
        return Err(Problem::new(
            Reason::PemInvalid,
            format!("the new {path} holds no {lost}, so the old one stays"),
            "publish the right file, or install this one at another path; if it is ciphertext, \
             end its name in .enc or set decrypt = true",
        ));
    }
    match (new.usable_until, old.usable_until) {
        (Some(ended), Some(ends)) if ended < now && now <= ends => {
            let ended = text::timestamp(ended);
            let message = format!("the new {path} expired at {ended}, so the old one stays");
            Err(Problem::new(Reason::AssetExpired, message, REISSUE))
        }
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Time = Time::UNIX_EPOCH;
    const KEY: PemSummary = PemSummary { certificate: false, key: true, usable_until: None };

    fn certificate(days_left: i64) -> PemSummary {
        let usable_until = Some(NOW + time::Duration::days(days_left));
        PemSummary { certificate: true, key: false, usable_until }
    }

    fn refusal(old: PemSummary, new: PemSummary) -> Option<Reason> {
        check(Path::new("/a"), old, new, NOW).err().map(|problem| problem.reason)
    }

    #[test]
    fn an_expired_certificate_replaces_only_another() {
        assert_eq!(refusal(certificate(1), certificate(-1)), Some(Reason::AssetExpired));
        assert_eq!(refusal(certificate(-2), certificate(-1)), None);
        assert_eq!(refusal(PemSummary::default(), certificate(-1)), None);
    }

    #[test]
    fn a_file_with_a_certificate_and_a_key_may_lose_one_of_them() {
        let both = PemSummary { key: true, ..certificate(1) };
        assert_eq!((refusal(both, KEY), refusal(both, certificate(1))), (None, None));
        assert_eq!(refusal(both, PemSummary::default()), Some(Reason::PemInvalid));
    }
}
