//! The one assessment of a certificate, for the daemon, `doctor` and `prestart` alike.

use super::info::CertInfo;
use super::issuer::TEMPORARY_LIFE;
use super::policy::Policy;
use super::profile::CertProfile;
use super::trust::TrustBundle;
use crate::{Fingerprint, Problem, Reason, Time, text};

/// What lies in a place that the certificate's reader looks in.
#[derive(Clone, Debug, PartialEq)]
pub enum Stored {
    /// The reader does without a certificate; the text says how.
    Unmanaged(String),
    /// There is none yet, and getting the first one is someone else's job.
    NotJoined(Problem),
    Missing(Problem),
    Corrupt(Problem),
    Present(Box<CertInfo>),
}

/// A file that the reader takes its certificate from, and what is in it.
#[derive(Clone, Debug, PartialEq)]
pub struct Place {
    /// The file, for messages.
    pub name: String,
    /// We write it, so what is useless there may be moved away.
    pub is_ours: bool,
    pub stored: Stored,
}

impl Place {
    pub fn certificate(&self) -> Option<&CertInfo> {
        match &self.stored {
            Stored::Present(certificate) => Some(certificate),
            _ => None,
        }
    }

    /// Whether the file could not be read, so that what it holds may well be sound.
    pub(super) fn is_unreadable(&self) -> bool {
        matches!(&self.stored, Stored::Corrupt(why) if why.reason == Reason::FileUnreadable)
    }

    /// Whether the file was read, and what it holds is of no use.
    pub(super) fn is_damaged(&self) -> bool {
        matches!(self.stored, Stored::Corrupt(_)) && !self.is_unreadable()
    }
}

/// What a store holds.
#[derive(Clone, Debug, PartialEq)]
pub struct Observed {
    /// Where the reader is told to look.
    pub named: Place,
    /// Where it goes on to look, and takes what it finds: a rotating kubelet's own store.
    pub preferred: Option<Place>,
    /// A certificate that is written already, but the reader has not been told to look there.
    pub staged: Option<CertInfo>,
    /// Earlier pairs. They may be left out while those in use are in date, and none was refused
    /// or is temporary.
    pub spares: Vec<CertInfo>,
    pub history: History,
}

/// What is known of the certificates that their files cannot tell.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct History {
    /// The last certificate that we installed.
    pub installed: Option<Fingerprint>,
    /// The last temporary certificate that we signed.
    pub temporary: Option<Fingerprint>,
    /// The certificates that the server keeps refusing.
    pub rejected: Vec<Fingerprint>,
}

/// How a certificate stands, from worst to best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum CertHealth {
    Unmanaged,
    NotJoined,
    Missing,
    Corrupt,
    Expired,
    Rejected,
    /// Either the certificate or this node's clock is wrong, and only the server can say which.
    NotYetValid,
    Due,
    Valid {
        renew_at: Time,
    },
}

impl CertHealth {
    /// Whether the server accepts the certificate, as far as anyone knows.
    pub fn is_usable(self) -> bool {
        self >= Self::NotYetValid
    }
}

/// The result of [`assess`].
#[derive(Clone, Debug, PartialEq)]
pub struct Assessment {
    pub health: CertHealth,
    /// The place that the assessment is about: of two, the one that is worse off.
    pub place: Place,
    /// Whether it is ours to renew. Another holder's certificate never is, even once it has expired.
    pub is_renewable: bool,
    /// A pair on the disk that would serve the reader better.
    pub fallback: Option<CertInfo>,
}

impl Observed {
    pub fn new(named: Place) -> Self {
        let history = History::default();
        Self { named, preferred: None, staged: None, spares: Vec::new(), history }
    }

    /// The certificate that a reader which starts now ends up with.
    pub fn loaded_at_start(&self) -> Option<&CertInfo> {
        self.preferred.as_ref().and_then(Place::certificate).or(self.named.certificate())
    }

    /// Every certificate in the store, in use or not.
    pub fn all(&self) -> impl Iterator<Item = &CertInfo> {
        let mut all: Vec<&CertInfo> = self.spares.iter().collect();
        if let Some(staged) = &self.staged {
            all.push(staged);
        }
        if let Some(preferred) = self.preferred.as_ref().and_then(Place::certificate) {
            all.push(preferred);
        }
        if let Some(named) = self.named.certificate() {
            all.push(named);
        }
        all.into_iter()
    }
}

/// Says how the certificate in a store stands, and whether the store holds a better one.
pub fn assess(
    observed: &Observed,
    profile: &CertProfile,
    trust: &TrustBundle,
    policy: &Policy,
    now: Time,
) -> Assessment {
    let assessor = Assessor { observed, profile, trust, policy, now };
    let place = assessor.worst_place();
    let health = assessor.health_of_place(place);
    let is_renewable = health > CertHealth::NotJoined && !assessor.has_other_holder(place);
    let fallback = if is_renewable { assessor.fallback(place, health).cloned() } else { None };
    Assessment { health, place: place.clone(), is_renewable, fallback }
}

/// The arguments of [`assess`], which each part of it needs.
struct Assessor<'a> {
    observed: &'a Observed,
    profile: &'a CertProfile,
    trust: &'a TrustBundle,
    policy: &'a Policy,
    now: Time,
}

impl<'a> Assessor<'a> {
    /// Of the places that the reader looks in, the one that is worse off. If both are equally well
    /// off or both are valid, it is the preferred one, whose certificate the reader uses.
    fn worst_place(&self) -> &'a Place {
        let named = &self.observed.named;
        let Some(preferred) = &self.observed.preferred else { return named };
        // What is left in kubelet's store by another node, or for another name, is no concern here.
        if self.has_other_holder(preferred) || self.has_other_holder(named) {
            return named;
        }
        let named_health = self.health_of_place(named);
        let is_named_valid = matches!(named_health, CertHealth::Valid { .. });
        if is_named_valid || self.health_of_place(preferred) <= named_health {
            preferred
        } else {
            named
        }
    }

    /// Whether `place` holds a certificate that was issued to someone else.
    fn has_other_holder(&self, place: &Place) -> bool {
        place.certificate().is_some_and(|certificate| !self.profile.is_holder_of(certificate))
    }

    fn health_of_place(&self, place: &Place) -> CertHealth {
        match &place.stored {
            Stored::Unmanaged(_) => CertHealth::Unmanaged,
            Stored::NotJoined(_) => CertHealth::NotJoined,
            Stored::Missing(_) => CertHealth::Missing,
            Stored::Corrupt(_) => CertHealth::Corrupt,
            Stored::Present(certificate) => self.health_of(certificate),
        }
    }

    fn health_of(&self, certificate: &CertInfo) -> CertHealth {
        let dates = &certificate.dates;
        let history = &self.observed.history;
        if dates.is_expired(self.now) {
            return CertHealth::Expired;
        }
        if !self.profile.is_holder_of(certificate) {
            return CertHealth::Unmanaged;
        }
        if history.rejected.contains(&dates.fingerprint) {
            return CertHealth::Rejected;
        }
        if dates.is_not_yet_valid(self.now) {
            return CertHealth::NotYetValid;
        }
        let renew_at = self.policy.renewal_time(dates);
        let is_temporary = history.temporary.as_ref() == Some(&dates.fingerprint);
        let is_from_old_ca = self.trust.has_superseded(certificate, self.now);
        if self.now >= renew_at || is_temporary || is_from_old_ca {
            return CertHealth::Due;
        }
        CertHealth::Valid { renew_at }
    }

    /// Whether `certificate` is this holder's, is in date, and has not been rejected.
    fn works(&self, certificate: &CertInfo) -> bool {
        self.health_of(certificate) >= CertHealth::Due
    }

    /// A pair on the disk that would serve the reader better than what `place` holds.
    fn fallback(&self, place: &Place, health: CertHealth) -> Option<&'a CertInfo> {
        if health.is_usable() {
            return self.staged_successor().or_else(|| self.predecessor_of_temporary(place));
        }
        if place.is_unreadable() {
            return None;
        }
        if let Some(working) = self.best_working_pair() {
            return Some(working);
        }
        // Even an expired pair is better than none: kubelet starts with it, and runs its static pods.
        if place.is_ours && place.certificate().is_none() {
            return self
                .observed
                .all()
                .filter(|certificate| self.profile.is_holder_of(certificate))
                .max_by_key(|certificate| certificate.dates.not_after);
        }
        None
    }

    /// The working pair that lasts longest. One from a trusted CA goes before any other.
    fn best_working_pair(&self) -> Option<&'a CertInfo> {
        self.observed.all().filter(|certificate| self.works(certificate)).max_by_key(
            |certificate| {
                let is_from_trusted_ca = !certificate.signed_by.is_empty();
                (is_from_trusted_ca, certificate.dates.not_after)
            },
        )
    }

    /// A pair that works again, if `place` holds a temporary certificate that was signed for two
    /// clocks that differed. That one lasts long, and is not to stay once the clock is right.
    fn predecessor_of_temporary(&self, place: &Place) -> Option<&'a CertInfo> {
        let current = place.certificate()?;
        let is_temporary = self.observed.history.temporary.as_ref() == Some(current.fingerprint());
        if !is_temporary || current.dates.life() <= TEMPORARY_LIFE {
            return None;
        }
        let spares = self.observed.spares.iter();
        spares
            .filter(|spare| spare.fingerprint() != current.fingerprint() && self.works(spare))
            .filter(|spare| spare.signed_by == current.signed_by)
            .max_by_key(|spare| spare.dates.not_after)
    }

    /// The staged certificate, if it is time for it to take over from the named one.
    fn staged_successor(&self) -> Option<&'a CertInfo> {
        let staged = self.observed.staged.as_ref()?;
        let named = self.observed.named.certificate()?;
        if !self.works(staged) {
            return None;
        }
        // The named one is left alone until it is due, because `kubeadm init` edits the kubeconfig too.
        let lasts_longer = staged.dates.not_after > named.dates.not_after;
        if lasts_longer && self.policy.is_due(&named.dates, self.now) {
            return Some(staged);
        }
        // There is no need to wait if we wrote the staged one, and stopped before the reader was told.
        let is_ours = self.observed.history.installed.as_ref() == Some(staged.fingerprint());
        let is_newer =
            staged.dates.not_before >= named.dates.not_before && staged.dates != named.dates;
        if is_ours && is_newer && !self.trust.has_superseded(staged, self.now) {
            return Some(staged);
        }
        None
    }
}

impl Assessment {
    /// The certificate that was assessed, if there is one.
    pub fn certificate(&self) -> Option<&CertInfo> {
        self.place.certificate()
    }

    pub fn fingerprint(&self) -> Option<&Fingerprint> {
        self.certificate().map(CertInfo::fingerprint)
    }

    /// What is wrong with the certificate, which `title` names. The caller adds the remedy.
    pub fn fault(&self, title: &str) -> Option<Problem> {
        match &self.place.stored {
            Stored::Unmanaged(_) => None,
            Stored::NotJoined(problem) | Stored::Missing(problem) => Some(problem.clone()),
            Stored::Corrupt(problem) => {
                Some(Problem::new(Reason::CertificateUnusable, &problem.message, ""))
            }
            Stored::Present(certificate) => self.fault_of_present(certificate, title),
        }
    }

    fn fault_of_present(&self, certificate: &CertInfo, title: &str) -> Option<Problem> {
        match self.health {
            CertHealth::Expired => {
                let end = text::timestamp(certificate.dates.not_after);
                let message = format!("{title} expired at {end}");
                Some(Problem::new(Reason::CertificateExpired, message, ""))
            }
            CertHealth::Rejected => {
                let message = format!("the API server keeps refusing {title}");
                Some(Problem::new(Reason::ApiUnauthorized, message, ""))
            }
            CertHealth::NotYetValid => {
                let start = text::timestamp(certificate.dates.not_before);
                let message = format!("by this node's clock, {title} is not valid until {start}");
                Some(Problem::new(Reason::ClockSkew, message, ""))
            }
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests;
