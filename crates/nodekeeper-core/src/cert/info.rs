//! What a certificate says, as plain data. The crypto crate fills it in.

use std::net::IpAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use time::serde::rfc3339;

use super::hostname;
use crate::name::NodeName;
use crate::{Fingerprint, KeyFingerprint, Time};

/// How far Kubernetes' signer and kubeadm set `notBefore` back.
pub const BACKDATE: Duration = Duration::from_secs(300);
/// Signers that do not backdate leave no room for the clocks to differ at all.
const TOLERATED_SKEW: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Subject {
    pub common_name: Option<String>,
    pub organizations: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum San {
    Dns(String),
    Ip(IpAddr),
}

impl std::fmt::Display for San {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Dns(name) => name.fmt(f),
            Self::Ip(address) => address.fmt(f),
        }
    }
}

/// What a certificate may be used for. One that names no extended key usage has both.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Usages {
    pub client: bool,
    pub server: bool,
}

/// A certificate, as far as timing is concerned.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Dates {
    pub fingerprint: Fingerprint,
    #[serde(with = "rfc3339")]
    pub not_before: Time,
    /// The end of whichever certificate in the chain ends first, which is how kubelet judges it.
    #[serde(with = "rfc3339")]
    pub not_after: Time,
}

impl Dates {
    /// The lifetime, counted from the real moment of issue. Counted from the backdated
    /// `notBefore`, a short certificate would be due as soon as it is issued.
    pub fn life(&self) -> Duration {
        let span = Duration::try_from(self.not_after - self.not_before).unwrap_or_default();
        if span > BACKDATE { span - BACKDATE } else { span }
    }

    pub fn is_expired(&self, now: Time) -> bool {
        now >= self.not_after
    }

    pub fn is_not_yet_valid(&self, now: Time) -> bool {
        self.not_before > now + TOLERATED_SKEW
    }

    pub fn is_in_date(&self, now: Time) -> bool {
        !self.is_expired(now) && !self.is_not_yet_valid(now)
    }
}

/// A leaf with its chain, or a CA.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CertInfo {
    pub dates: Dates,
    pub key_fingerprint: KeyFingerprint,
    pub subject: Subject,
    pub sans: Vec<San>,
    pub usages: Usages,
    pub is_ca: bool,
    /// The fingerprints of the trusted CAs that it verifies up to, the nearest first.
    pub signed_by: Vec<Fingerprint>,
    /// The earliest end among the intermediate CAs of its chain.
    pub intermediates_end: Option<Time>,
}

impl CertInfo {
    pub fn fingerprint(&self) -> &Fingerprint {
        &self.dates.fingerprint
    }

    /// Whether Go takes it as the certificate of `host`, a name or an IP address. The common name
    /// never counts.
    pub fn is_valid_for(&self, host: &str) -> bool {
        hostname::is_among(host, &self.sans)
    }

    /// The node that a kubelet's certificate names.
    pub fn node_name(&self) -> Option<NodeName> {
        NodeName::from_common_name(self.subject.common_name.as_deref()?)
    }
}
