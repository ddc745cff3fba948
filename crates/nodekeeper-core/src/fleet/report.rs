//! What an agent keeps in an annotation on its own Node. CAs are named by their keys, since each
//! control-plane node may hold its own issue of one CA.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use time::serde::rfc3339;

use crate::cert::info::CertInfo;
use crate::{KeyFingerprint, Time};

pub const ANNOTATION: &str = "nodekeeper/report";
/// The report is written under this name, so the Node's `managedFields` say when that last was.
pub const FIELD_MANAGER: &str = "nodekeeper-report";

/// A new optional field needs no new version.
const VERSION: u32 = 1;
const MAX_BYTES: usize = 8 << 10;
const MAX_CAS: usize = 16;
const MAX_NAME_CHARS: usize = 64;
const KEY_DIGITS: usize = 64;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeReport {
    pub healthy: bool,
    /// Why it is not healthy. It is text, since a later agent has reasons that we do not know.
    pub reason: Option<String>,
    pub next_expiry: Option<Expiry>,
    /// `None` if they are not known.
    pub kubelet_cas: Option<KubeletCas>,
    /// Which of kubelet's CAs for the API server came last, if it has several and the node saw that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub latest_ca: Option<KeyFingerprint>,
    /// Of the client certificate that the running kubelet has loaded.
    pub client_issuer: Issuer,
    pub serving_issuer: Issuer,
    /// `None` on a worker.
    pub control_plane: Option<ControlPlaneCas>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Expiry {
    pub certificate: String,
    #[serde(with = "rfc3339")]
    pub not_after: Time,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ca {
    pub key: KeyFingerprint,
    /// Stands in for the order in which the CAs came, where no node saw that.
    #[serde(with = "rfc3339")]
    pub not_before: Time,
}

/// The CAs that the running kubelet started with.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KubeletCas {
    /// For the API server.
    pub server: Vec<Ca>,
    /// For its own callers. Empty if it has no `clientCAFile`.
    pub clients: Vec<Ca>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ControlPlaneCas {
    /// Those in the API server's client CA file. Empty if they are not known.
    pub clients: Vec<Ca>,
    /// Of those of kubeadm's certificates that come from the cluster's CA.
    pub issuers: BTreeSet<Issuer>,
    /// A file or a running pod of the node has yet to take up those CAs.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub pods_restarting: bool,
}

/// The CA behind a certificate.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Issuer {
    /// There is no such certificate, or it does not come from the cluster's CA.
    None,
    #[default]
    Unknown,
    #[serde(untagged)]
    Key(KeyFingerprint),
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    report: T,
}

impl NodeReport {
    pub fn to_annotation(&self) -> String {
        serde_json::to_string(&Versioned { version: VERSION, report: self }).unwrap_or_default()
    }

    /// `None` if it is damaged, or of a later version. Any node can write one, so nothing in it is
    /// taken on trust but its meaning.
    pub fn from_annotation(text: &str) -> Option<Self> {
        if text.len() > MAX_BYTES {
            return None;
        }
        let Versioned::<Self> { version, report } = serde_json::from_str(text).ok()?;
        if version != VERSION || !report.is_well_formed() {
            return None;
        }
        Some(report)
    }

    /// Every CA that the node trusts for the API server, or that its API server trusts for clients.
    pub fn cluster_cas(&self) -> impl Iterator<Item = &Ca> {
        let of_kubelet = self.kubelet_cas.iter().flat_map(|cas| &cas.server);
        of_kubelet.chain(self.control_plane.iter().flat_map(|cas| &cas.clients))
    }

    pub fn issuers(&self) -> impl Iterator<Item = &Issuer> {
        let of_control_plane = self.control_plane.iter().flat_map(|cas| &cas.issuers);
        [&self.client_issuer, &self.serving_issuer].into_iter().chain(of_control_plane)
    }

    fn is_well_formed(&self) -> bool {
        let for_callers = self.kubelet_cas.iter().flat_map(|cas| &cas.clients);
        let mut cas = self.cluster_cas().chain(for_callers);
        cas.all(|ca| is_key(&ca.key) && ca.not_before.offset().is_utc())
            && self.issuers().filter_map(Issuer::key).all(is_key)
            && self.latest_ca.as_ref().is_none_or(is_key)
            && self.reason.as_deref().is_none_or(is_reason)
            && self.next_expiry.as_ref().is_none_or(Expiry::is_well_formed)
    }
}

impl Expiry {
    /// A long name is cut, and whatever is not printable ASCII in it becomes `?`.
    pub fn new(certificate: &str, not_after: Time) -> Self {
        let printable = |c: char| if c == ' ' || c.is_ascii_graphic() { c } else { '?' };
        let certificate = certificate.chars().take(MAX_NAME_CHARS).map(printable).collect();
        Self { certificate, not_after }
    }

    fn is_well_formed(&self) -> bool {
        self.not_after.offset().is_utc() && *self == Self::new(&self.certificate, self.not_after)
    }
}

impl Ca {
    /// Each key once, with its earliest issue. Empty if there are too many to report.
    pub fn list<'a>(certificates: impl IntoIterator<Item = &'a CertInfo>) -> Vec<Self> {
        let mut cas = Vec::new();
        for info in certificates {
            cas.push(Self { key: info.key_fingerprint.clone(), not_before: info.dates.not_before });
        }
        let cas = Self::oldest_first(cas);
        if cas.len() > MAX_CAS { Vec::new() } else { cas }
    }

    /// Each key once, with its earliest issue.
    pub(super) fn oldest_first(mut cas: Vec<Self>) -> Vec<Self> {
        cas.sort_by(|a, b| (a.not_before, &a.key).cmp(&(b.not_before, &b.key)));
        let mut seen = BTreeSet::new();
        cas.retain(|ca| seen.insert(ca.key.clone()));
        cas
    }
}

impl Issuer {
    pub fn key(&self) -> Option<&KeyFingerprint> {
        match self {
            Self::Key(key) => Some(key),
            Self::None | Self::Unknown => None,
        }
    }
}

fn is_key(key: &KeyFingerprint) -> bool {
    let hex = key.to_string();
    hex.len() == KEY_DIGITS && hex.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

fn is_reason(text: &str) -> bool {
    text.len() <= MAX_NAME_CHARS
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fleet::samples::{NOW, ca, control_plane, key};

    fn full() -> NodeReport {
        NodeReport {
            reason: Some("a-later-reason".into()),
            next_expiry: Some(Expiry::new("asset caf\u{e9}\n", NOW)),
            serving_issuer: Issuer::None,
            ..control_plane("ab", "a")
        }
    }

    #[test]
    fn a_report_is_read_back_as_it_was_written_also_with_a_field_of_a_later_agent() {
        for report in [full(), NodeReport::default()] {
            let text = report.to_annotation();
            assert_eq!(NodeReport::from_annotation(&text).as_ref(), Some(&report));
            let later = text.replacen('{', r#"{"more": [1],"#, 1);
            assert_eq!(NodeReport::from_annotation(&later), Some(report));
        }
    }

    #[test]
    fn a_later_or_damaged_report_is_not_read() {
        let text = full().to_annotation();
        for damaged in [
            text.replace(r#""version":1"#, r#""version":2"#),
            text.replace(r#""version":1,"#, ""),
            text.replace("a-later-reason", r"\u001b[2J"),
            text.replace("asset caf", r"\n"),
            text.replace(&key('a').to_string(), "aa"),
            text.replace("Z\"", "-23:00\""),
            text.clone() + &" ".repeat(MAX_BYTES),
            text[..text.len() - 1].to_owned(),
            r#"{"version":1}"#.to_owned(),
        ] {
            assert_eq!(NodeReport::from_annotation(&damaged), None, "{damaged}");
        }
    }

    #[test]
    fn the_largest_report_that_an_agent_writes_can_be_read() {
        let report = NodeReport {
            next_expiry: Some(Expiry::new(&"\"".repeat(999), NOW)),
            ..control_plane("0123456789abcdef", "012345")
        };
        assert_eq!(NodeReport::from_annotation(&report.to_annotation()), Some(report));
    }

    #[test]
    fn two_issues_of_one_key_are_one_ca_as_old_as_the_first() {
        let again = Ca { not_before: NOW, ..ca('a') };
        assert_eq!(Ca::oldest_first(vec![again, ca('b'), ca('a')]), [ca('a'), ca('b')]);
    }
}
