//! A signed `sts:GetCallerIdentity` request, of which only four fields travel. The approver builds the
//! rest itself, so a node chooses neither where it goes nor what it asks.

use std::time::Duration;

use time::PrimitiveDateTime;
use time::format_description::BorrowedFormatItem;
use time::macros::format_description;

use crate::Time;
use crate::config::ClusterName;

pub const ANNOTATION: &str = "nodekeeper/instance-identity";
/// The signed header that ties a proof to one request of one cluster.
pub const BINDING_HEADER: &str = "x-nodekeeper-binding";
pub const MAX_AGE: Duration = Duration::from_secs(600);
pub const MAX_AHEAD: Duration = Duration::from_secs(300);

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
}

impl Proof {
    pub fn new(access_key_id: &str, date: Time, signature: &str, token: &str) -> Option<Self> {
        let is = |text: &str, lengths: std::ops::RangeInclusive<usize>, allowed: fn(u8) -> bool| {
            lengths.contains(&text.len()) && text.bytes().all(allowed)
        };
        let is_sound =
            is(access_key_id, 16..=128, |b| b.is_ascii_uppercase() || b.is_ascii_digit())
                && is(signature, 64..=64, |b| matches!(b, b'0'..=b'9' | b'a'..=b'f'))
                && is(token, 1..=4096, |b| b.is_ascii_alphanumeric() || b"+/=".contains(&b));
        is_sound.then(|| Self {
            access_key_id: access_key_id.into(),
            date,
            signature: signature.into(),
            token: token.into(),
        })
    }

    pub fn parse(annotation: &str) -> Option<Self> {
        let [VERSION, access_key_id, date, signature, token] =
            annotation.splitn(6, ' ').collect::<Vec<_>>()[..]
        else {
            return None;
        };
        let time = PrimitiveDateTime::parse(date, DATE).ok()?.assume_utc();
        Self::new(access_key_id, time, signature, token)
            .filter(|proof| date.len() == 16 && proof.amz_date() == date)
    }

    pub fn annotation(&self) -> String {
        [VERSION, &self.access_key_id, &self.amz_date(), &self.signature, &self.token].join(" ")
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

impl std::fmt::Debug for Proof {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Proof({})", self.amz_date())
    }
}

/// The binding is the SHA-256 of this, in hex. `request` is the DER of the CSR.
pub fn binding_input(cluster: &ClusterName, request: &[u8]) -> Vec<u8> {
    let parts = [b"nodekeeper-instance-identity-v1", cluster.as_bytes(), request];
    parts
        .iter()
        .flat_map(|part| (part.len() as u64).to_be_bytes().into_iter().chain(part.iter().copied()))
        .collect()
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
    fn no_two_pairs_of_cluster_and_request_share_a_binding() {
        assert_ne!(
            binding_input(&"ab".parse().unwrap(), b"c"),
            binding_input(&"a".parse().unwrap(), b"bc")
        );
    }
}
