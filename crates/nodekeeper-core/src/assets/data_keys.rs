//! Which of an envelope's wrapped data keys to take to KMS.
//!
//! The message names its keys, but only the configuration may send a request to another region.

use crate::identity::Region;
use crate::{Problem, Reason, text};

/// Bounds the KMS calls that one file can cause.
pub const MAX_ATTEMPTS: usize = 4;

/// One request to KMS to decrypt a data key.
#[derive(Debug, PartialEq, Eq)]
pub struct Attempt {
    /// Which of the message's data keys to send.
    pub position: usize,
    /// The KMS key to name in the request.
    pub key_id: String,
}

/// Returns the attempts to make, if any. `arns` are the KMS keys of the message's data keys,
/// and `pin` is the configured `key_id`. Keys in the local region come first.
pub fn choose(arns: &[&str], pin: Option<&str>, local: &Region) -> Vec<Attempt> {
    let local = local.as_str();
    let mut attempts = Vec::new();
    for (position, arn) in arns.iter().enumerate() {
        if let Some(key_id) = key_to_name(arn, pin, local) {
            attempts.push(Attempt { position, key_id });
        }
    }
    attempts.sort_by_key(|attempt| region_of(arns[attempt.position]) != Some(local));
    attempts.truncate(MAX_ATTEMPTS);
    attempts
}

/// Returns what to call the key `arn` in a request, or `None` if it may not be used.
fn key_to_name(arn: &str, pin: Option<&str>, local: &str) -> Option<String> {
    let key_region = region_of(arn)?;
    let allowed_region = pin.and_then(region_of).unwrap_or(local);
    let is_multi_region = key_of(arn).starts_with("mrk-");
    if key_region != allowed_region && !is_multi_region {
        return None;
    }
    match pin {
        // Only KMS knows which key an alias stands for.
        Some(pin) if pin.contains("alias/") || key_of(pin) == key_of(arn) => Some(pin.to_owned()),
        Some(_) => None,
        None => Some(arn.replacen(&format!(":{key_region}:"), &format!(":{local}:"), 1)),
    }
}

/// The problem for a message for which [`choose`] finds no attempt to make.
pub fn no_usable_key(arns: &[&str], pin: Option<&str>, local: &Region) -> Problem {
    let used = text::one_line(&arns.join(", "), 400);
    let wanted = match pin {
        Some(pin) => text::one_line(pin, 200),
        None => format!("a key in {local}"),
    };
    Problem::new(
        Reason::KmsWrongKey,
        format!("it is encrypted with {used}, not with {wanted}"),
        "set key_id to the ARN of one of its keys",
    )
}

fn region_of(arn: &str) -> Option<&str> {
    arn.strip_prefix("arn:")?.split(':').nth(2)
}

fn key_of(arn: &str) -> &str {
    arn.rsplit_once('/').map_or(arn, |(_, key)| key)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Result;

    const FAR: &str = "arn:aws:kms:us-east-1:1:key/far";
    const REPLICATED: &str = "arn:aws:kms:us-east-1:1:key/mrk-a";
    const NEAR: &str = "arn:aws:kms:eu-west-1:1:key/near";

    fn chosen(arns: &[&str], pin: Option<&str>) -> Result<Vec<(usize, String)>> {
        let local = "eu-west-1".parse().unwrap();
        let attempts = choose(arns, pin, &local);
        if attempts.is_empty() {
            return Err(no_usable_key(arns, pin, &local));
        }
        Ok(attempts.into_iter().map(|attempt| (attempt.position, attempt.key_id)).collect())
    }

    #[test]
    fn without_a_pin_only_the_local_region_is_asked() {
        let replica = "arn:aws:kms:eu-west-1:1:key/mrk-a";
        let expected = vec![(2, NEAR.into()), (1, replica.into())];
        assert_eq!(chosen(&[FAR, REPLICATED, NEAR], None), Ok(expected));
        assert!(chosen(&[FAR], None).unwrap_err().message.contains(FAR));
        assert_eq!(chosen(&[NEAR; 60], None).unwrap().len(), MAX_ATTEMPTS);
    }

    #[test]
    fn a_pin_picks_its_own_key_wherever_that_is() {
        for (pin, position) in [(FAR, 0), ("near", 1), ("alias/assets", 1)] {
            assert_eq!(chosen(&[FAR, NEAR], Some(pin)), Ok(vec![(position, pin.into())]));
        }
        assert_eq!(chosen(&[FAR, NEAR], Some("other")).unwrap_err().reason, Reason::KmsWrongKey);
    }
}
