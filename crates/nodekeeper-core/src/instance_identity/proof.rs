//! A signed `sts:GetCallerIdentity` request, of which only four fields travel. The approver builds the
//! rest itself, so a node chooses neither where it goes nor what it asks.

use std::collections::BTreeMap;
use std::time::Duration;

use time::PrimitiveDateTime;
use time::format_description::BorrowedFormatItem;
use time::macros::format_description;

use crate::Time;
use crate::config::ClusterName;

pub const ANNOTATION: &str = "nodekeeper/instance-identity";
/// Holds the signatures for STS's FIPS and dual-stack hosts, as words of the form `HOST=SIGNATURE`.
/// It is an annotation of its own, because version 0.2.0 denies a proof with a further field.
pub const HOSTS_ANNOTATION: &str = "nodekeeper/instance-identity-hosts";
/// The signed header that ties a proof to one request of one cluster.
pub const BINDING_HEADER: &str = "x-nodekeeper-binding";
pub const MAX_AGE: Duration = Duration::from_secs(600);
pub const MAX_AHEAD: Duration = Duration::from_secs(300);

/// AWS promises no greatest size. This is many times the usual one, and still fits a request's headers.
const MAX_TOKEN_BYTES: usize = 16 << 10;
const MAX_HOST_SIGNATURES: usize = 8;
const VERSION: &str = "v1";
const DATE: &[BorrowedFormatItem<'_>] =
    format_description!("[year][month][day]T[hour][minute][second]Z");

/// Each field is safe in a header as it stands. It holds no secret key.
#[derive(Clone, PartialEq, Eq)]
pub struct Proof {
    access_key_id: String,
    date: Time,
    signature: String,
    token: String,
    /// By host, the signatures of the same request to STS's other hosts.
    host_signatures: BTreeMap<String, String>,
}

impl Proof {
    /// Returns `None` if a field does not have the form that AWS gives it.
    pub fn new(access_key_id: &str, date: Time, signature: &str, token: &str) -> Option<Self> {
        if !is_access_key_id(access_key_id) || !is_signature(signature) || !is_token(token) {
            return None;
        }
        Some(Self {
            access_key_id: access_key_id.into(),
            date,
            signature: signature.into(),
            token: token.into(),
            host_signatures: BTreeMap::new(),
        })
    }

    /// Reads the value of the CSR's annotation.
    pub fn parse(annotation: &str) -> Option<Self> {
        let fields: Vec<&str> = annotation.splitn(6, ' ').collect();
        let [VERSION, access_key_id, date, signature, token] = fields[..] else {
            return None;
        };
        let time = PrimitiveDateTime::parse(date, DATE).ok()?.assume_utc();
        let proof = Self::new(access_key_id, time, signature, token)?;
        // The date's parser also accepts a signed year, and a proof must have only one spelling.
        if date.len() != 16 || proof.amz_date() != date {
            return None;
        }
        Some(proof)
    }

    pub fn annotation(&self) -> String {
        [VERSION, &self.access_key_id, &self.amz_date(), &self.signature, &self.token].join(" ")
    }

    /// Adds the signature for another host. One that does not have AWS's form is left out.
    pub fn add_host_signature(&mut self, host: &str, signature: &str) {
        if is_signature(signature) {
            self.host_signatures.insert(host.into(), signature.into());
        }
    }

    /// Adds the signatures in the value of [`HOSTS_ANNOTATION`].
    pub fn with_hosts(mut self, annotation: Option<&str>) -> Self {
        for word in annotation.unwrap_or_default().split(' ').take(MAX_HOST_SIGNATURES) {
            if let Some((host, signature)) = word.split_once('=') {
                self.add_host_signature(host, signature);
            }
        }
        self
    }

    /// The value of [`HOSTS_ANNOTATION`], if the proof is signed for more than one host.
    pub fn hosts_annotation(&self) -> Option<String> {
        let mut words = Vec::new();
        for (host, signature) in &self.host_signatures {
            words.push(format!("{host}={signature}"));
        }
        if words.is_empty() { None } else { Some(words.join(" ")) }
    }

    pub fn host_signature(&self, host: &str) -> Option<&str> {
        self.host_signatures.get(host).map(String::as_str)
    }

    pub fn access_key_id(&self) -> &str {
        &self.access_key_id
    }

    pub fn signature(&self) -> &str {
        &self.signature
    }

    pub fn token(&self) -> &str {
        &self.token
    }

    pub fn date(&self) -> Time {
        self.date
    }

    /// As in `X-Amz-Date`.
    pub fn amz_date(&self) -> String {
        self.date.format(DATE).unwrap_or_default()
    }
}

fn is_access_key_id(text: &str) -> bool {
    (16..=128).contains(&text.len())
        && text.bytes().all(|b| b.is_ascii_uppercase() || b.is_ascii_digit())
}

fn is_signature(text: &str) -> bool {
    text.len() == 64 && text.bytes().all(|b| matches!(b, b'0'..=b'9' | b'a'..=b'f'))
}

fn is_token(text: &str) -> bool {
    (1..=MAX_TOKEN_BYTES).contains(&text.len())
        && text.bytes().all(|b| b.is_ascii_alphanumeric() || b"+/=".contains(&b))
}

impl std::fmt::Debug for Proof {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Proof({})", self.amz_date())
    }
}

/// The binding is the SHA-256 of this, in hex. `request` is the DER of the CSR.
pub fn binding_input(cluster: &ClusterName, request: &[u8]) -> Vec<u8> {
    let mut input = Vec::new();
    for part in [b"nodekeeper-instance-identity-v1", cluster.as_bytes(), request] {
        // Each part follows its length, so that no byte can move from one part to the next.
        input.extend((part.len() as u64).to_be_bytes());
        input.extend(part);
    }
    input
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::instance_identity::samples::proof;

    #[test]
    fn a_proof_has_one_spelling_and_nothing_else_can_ride_in_it() {
        let text = proof(Time::UNIX_EPOCH).annotation();
        assert_eq!(Proof::parse(&text), Some(proof(Time::UNIX_EPOCH)));
        for (old, new) in [
            ("v1", "v2"),
            ("ASIA", "AS,A"),
            ("ASIA", "AS/A"),
            (" 1970", " +1970"),
            ("0101T", "0132T"),
            ("Z ", "Z  "),
            ("Z f", "Z F"),
            ("tok", "t\r\nk"),
            ("en=", "en= more"),
            ("en=", "en=\n"),
        ] {
            assert_eq!(Proof::parse(&text.replace(old, new)), None, "{new:?}");
        }
    }

    #[test]
    fn a_session_token_may_be_far_longer_than_is_usual() {
        let with_token_of = |bytes| {
            let token = "t".repeat(bytes);
            Proof::parse(&Proof { token, ..proof(Time::UNIX_EPOCH) }.annotation())
        };
        assert!(with_token_of(12_000).is_some());
        assert_eq!(with_token_of(MAX_TOKEN_BYTES + 1), None);
    }

    #[test]
    fn only_a_signature_of_the_right_form_is_taken_for_another_host() {
        let good = format!("a={}", "e".repeat(64));
        let proof = proof(Time::UNIX_EPOCH).with_hosts(Some(&format!("{good} b=x,y c")));
        assert_eq!(proof.hosts_annotation(), Some(good));
    }

    #[test]
    fn no_two_pairs_of_cluster_and_request_share_a_binding() {
        assert_ne!(
            binding_input(&"ab".parse().unwrap(), b"c"),
            binding_input(&"a".parse().unwrap(), b"bc")
        );
    }
}
