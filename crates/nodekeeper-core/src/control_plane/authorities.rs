//! Issues kubeadm's CAs again with their own keys, and brings every copy on the node along.
//!
//! The subject and the key stay, so each certificate that a CA has signed stays valid, and so does
//! the hash in join commands. Control-plane nodes each sign an issue of their own.

#[cfg(test)]
mod tests;

use std::time::Duration;

use super::inventory::{Authority, Ca, CaCopy};
use super::lifetime::{LONGEST, YEAR};
use super::plan::{Change, Situation};
use super::verdict::Renewer;
use crate::cert::clocks::{Clocks, Validity, clocks_differ};
use crate::cert::info::{BACKDATE, Dates};
use crate::{KeyFingerprint, Problem, Reason, Result, Time};

/// A CA is issued again when this share of its life is left: two of kubeadm's ten years, in which
/// most pods and machines are replaced anyway.
const SHARE_LEFT: f64 = 0.2;
/// A CA that is shorter than this would be due again before its readers have restarted.
const SHORTEST: Duration = Duration::from_secs(60);
const KUBEADMS_LIFETIME: Duration = YEAR.saturating_mul(10);
const RENEW_ELSEWHERE: &str = "have whoever issued it issue it again, and put that in its place";

/// Signs a CA's certificate again, and puts it in the file that has the present one.
#[derive(Clone, Debug, PartialEq)]
pub struct CaReissue {
    /// The place of that file among the inventory's copies.
    pub copy: usize,
    pub validity: Validity,
    pub lifetime: Duration,
}

impl Situation<'_> {
    /// Who replaces a CA's certificate, and when if it is the agent.
    pub fn ca_renewer(&self, ca: &Ca) -> Renewer {
        if !self.wanted.renew_ca {
            return Renewer::CaOwner;
        }
        let Some(authority) = ca.key.as_ref().and_then(|key| self.authority_with(key)) else {
            if !ca.is_kubeadms {
                return Renewer::CaOwner;
            }
            let why = "it is an intermediate or external CA, or its key is not on this node";
            return Renewer::Other(Problem::new(
                Reason::ControlPlaneNotRenewable,
                why,
                RENEW_ELSEWHERE,
            ));
        };
        let off_limits = self.wanted.off_limits.get(&ca.path).cloned();
        if let Some(why) = off_limits.or(self.home_of(authority).err()) {
            return Renewer::Other(why);
        }
        // A copy that has been left behind is due by its own end.
        let end =
            ca.dates.as_ref().map_or(authority.issue.dates.not_after, |dates| dates.not_after);
        Renewer::Agent { due: self.reissue_time(authority, end) }
    }

    /// Whether the CA with this `key` is kept in date by the agent.
    pub(super) fn renews_ca(&self, key: &KeyFingerprint) -> bool {
        self.wanted.renew_ca
            && self.authority_with(key).is_some_and(|one| self.home_of(one).is_ok())
    }

    /// Whether the agent writes the files of CAs, and restarts the pods that read them.
    pub(super) fn updates_cas(&self) -> bool {
        self.wanted.renew_ca || self.inventory.shared_ca.is_some()
    }

    /// For each CA, either its new issue or the copies that lack the present one.
    pub(super) fn ca_changes(&self) -> Vec<Result<Change>> {
        let mut changes = Vec::new();
        if !self.updates_cas() {
            return changes;
        }
        for (index, authority) in self.inventory.authorities.iter().enumerate() {
            if self.wanted.renew_ca
                && let Ok(copy) = self.home_of(authority)
                && self.is_due(authority)
            {
                let lifetime = self.ca_lifetime(authority);
                let validity =
                    next_validity(authority.name, &authority.issue.dates, lifetime, self.clocks);
                let is_planned = validity.is_ok();
                changes.push(
                    validity
                        .map(|validity| Change::ReissueCa(CaReissue { copy, validity, lifetime })),
                );
                if is_planned {
                    continue;
                }
            }
            for (place, copy) in self.inventory.ca_copies.iter().enumerate() {
                if copy.authority == index && self.is_left_behind(copy, authority) {
                    changes.push(Ok(Change::UpdateCopy(place)));
                }
            }
        }
        changes
    }

    pub(super) fn is_any_ca_due(&self) -> bool {
        let mut authorities = self.inventory.authorities.iter();
        authorities.any(|one| self.renews_ca(&one.issue.key_fingerprint) && self.is_due(one))
    }

    fn authority_with(&self, key: &KeyFingerprint) -> Option<&Authority> {
        self.inventory.authorities.iter().find(|one| one.issue.key_fingerprint == *key)
    }

    /// The place of the first copy that is a PEM file with the present issue. Fails if that file is
    /// not ours to write.
    fn home_of(&self, authority: &Authority) -> Result<usize> {
        let copies = &self.inventory.ca_copies;
        let is_home = |copy: &CaCopy| !copy.is_embedded && copy.dates == authority.issue.dates;
        let Some(home) = copies.iter().position(is_home) else {
            let why = "no file of its own holds it";
            return Err(Problem::new(Reason::ControlPlaneNotRenewable, why, RENEW_ELSEWHERE));
        };
        match self.wanted.off_limits.get(&copies[home].file) {
            Some(why) => Err(why.clone()),
            None => Ok(home),
        }
    }

    fn is_due(&self, authority: &Authority) -> bool {
        let dates = &authority.issue.dates;
        let is_incomplete = authority.lacks_key_identifier && dates.is_in_date(self.clocks.own);
        is_incomplete || self.clocks.own >= self.reissue_time(authority, dates.not_after)
    }

    fn reissue_time(&self, authority: &Authority, end: Time) -> Time {
        end - self.ca_lifetime(authority).mul_f64(SHARE_LEFT)
    }

    /// What we meant it to be if we signed it, and otherwise what its dates say.
    fn ca_lifetime(&self, authority: &Authority) -> Duration {
        let dates = &authority.issue.dates;
        let mut signings = self.state.signed.values();
        let recorded =
            signings.find(|one| one.certificate == dates.fingerprint && one.lifetime() >= SHORTEST);
        match recorded {
            Some(signing) => signing.lifetime(),
            None => lifetime_of(dates),
        }
    }

    fn is_left_behind(&self, copy: &CaCopy, authority: &Authority) -> bool {
        let present = &authority.issue.dates;
        copy.dates.not_after < present.not_after
            && present.is_in_date(self.clocks.own)
            && !self.wanted.off_limits.contains_key(&copy.file)
    }
}

/// How long the issue that follows one with these dates lasts.
pub fn lifetime_of(dates: &Dates) -> Duration {
    if dates.life() < SHORTEST { KUBEADMS_LIFETIME } else { dates.life().min(LONGEST) }
}

/// Every node takes the issue that ends last, so one with wrong dates would spread. The error
/// says why nothing should be signed yet.
pub fn next_validity(
    name: &str,
    old: &Dates,
    lifetime: Duration,
    clocks: Clocks,
) -> Result<Validity> {
    let own = clocks.own;
    let validity = match (clocks.imds, clocks.imds_if_skewed()) {
        (Some(_), None) => Validity { not_before: own - BACKDATE, not_after: own + lifetime },
        (_, Some(imds)) if old.is_expired(imds) => {
            Validity { not_before: own.min(imds) - BACKDATE, not_after: imds + lifetime }
        }
        (_, Some(imds)) => return Err(clocks_differ(own, imds)),
        // It is valid whenever the old one was, so it does no harm even if our clock is ahead.
        (None, None) if old.is_expired(own) => {
            Validity { not_before: old.not_before, not_after: own + lifetime }
        }
        (None, None) => {
            let message = format!("{name} is not issued again until IMDS has confirmed the time");
            return Err(Problem::new(
                Reason::ControlPlaneNotRenewable,
                message,
                "see the identity step",
            ));
        }
    };
    // A later end is what tells every reader that this issue is the newer one.
    let not_after = validity.not_after.max(old.not_after.saturating_add(time::Duration::SECOND));
    Ok(Validity { not_after, ..validity })
}
