//! Which of an envelope's wrapped data keys to take to KMS.
//!
//! The message names its keys, but only the configuration may send a request to another region.

use crate::identity::Region;
use crate::{Problem, Reason, Result, text};

/// Bounds the KMS calls that one file can cause.
pub const MAX_ATTEMPTS: usize = 4;

/// Positions in `arns`, best first, each with the key to name to KMS.
pub fn choose(arns: &[&str], pin: Option<&str>, local: &Region) -> Result<Vec<(usize, String)>> {
    let local = local.as_str();
    let region = pin.and_then(region_of).unwrap_or(local);
    let usable = arns.iter().enumerate().filter_map(|(position, arn)| {
        let home = region_of(arn)?;
        let reachable = home == region || key_of(arn).starts_with("mrk-");
        let key_id = match pin {
            // Only KMS knows which key an alias stands for.
            Some(pin) if pin.contains("alias/") || key_of(pin) == key_of(arn) => pin.to_owned(),
            Some(_) => return None,
            None => arn.replacen(&format!(":{home}:"), &format!(":{local}:"), 1),
        };
        reachable.then_some((home != local, position, key_id))
    });
    let mut usable: Vec<_> = usable.collect();
    usable.sort();
    if usable.is_empty() {
        let used = text::one_line(&arns.join(", "), 400);
        let wanted = pin.map_or(format!("a key in {local}"), |pin| text::one_line(pin, 200));
        return Err(Problem::new(
            Reason::KmsWrongKey,
            format!("it is encrypted with {used}, not with {wanted}"),
            "set key_id to the ARN of one of its keys, or encrypt it again",
        ));
    }
    Ok(usable.into_iter().take(MAX_ATTEMPTS).map(|(_, position, key)| (position, key)).collect())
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

    const FAR: &str = "arn:aws:kms:us-east-1:1:key/far";
    const REPLICATED: &str = "arn:aws:kms:us-east-1:1:key/mrk-a";
    const NEAR: &str = "arn:aws:kms:eu-west-1:1:key/near";

    fn chosen(arns: &[&str], pin: Option<&str>) -> Result<Vec<(usize, String)>> {
        choose(arns, pin, &"eu-west-1".parse().unwrap())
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
