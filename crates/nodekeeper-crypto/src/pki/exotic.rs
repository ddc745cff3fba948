//! Tells a private key of a kind that we cannot load from one that is damaged.

use x509_parser::asn1_rs::{Any, FromDer, Oid, Tag};
use x509_parser::oid_registry as oid;

/// In bytes, with the zero that DER puts ahead: 2,048 to 8,192 bits.
const RSA_MODULUS: std::ops::RangeInclusive<usize> = 257..=1025;
const CURVES: [Oid<'static>; 3] = [oid::OID_EC_P256, oid::OID_NIST_EC_P384, oid::OID_NIST_EC_P521];

/// Whether `der` is laid out as a key, and names another algorithm, curve or size than ours.
pub(super) fn is_exotic(der: &[u8]) -> bool {
    judge(der) == Some(true)
}

fn judge(der: &[u8]) -> Option<bool> {
    match &fields(der)?[..] {
        // PKCS#8
        [_, algorithm, key, ..] if algorithm.tag() == Tag::Sequence => {
            let (parameters, algorithm) = Oid::from_der(algorithm.data).ok()?;
            Some(if algorithm == oid::OID_PKCS1_RSAENCRYPTION {
                is_other_size(&fields(key.data)?)
            } else if algorithm == oid::OID_KEY_TYPE_EC_PUBLIC_KEY {
                is_other_curve(parameters)
            } else {
                algorithm != oid::OID_SIG_ED25519
            })
        }
        // SEC1
        [_, key, curve, ..] if key.tag() == Tag::OctetString => Some(is_other_curve(curve.data)),
        pkcs1 => Some(is_other_size(pkcs1)),
    }
}

fn is_other_size(rsa: &[Any]) -> bool {
    rsa.len() >= 9 && rsa.get(1).is_some_and(|modulus| !RSA_MODULUS.contains(&modulus.data.len()))
}

/// A curve is named, or spelled out as a sequence.
fn is_other_curve(parameters: &[u8]) -> bool {
    Oid::from_der(parameters)
        .map_or_else(|_| fields(parameters).is_some(), |(_, curve)| !CURVES.contains(&curve))
}

/// The members of a sequence that is the whole of `der`.
pub(super) fn fields(der: &[u8]) -> Option<Vec<Any<'_>>> {
    let (rest, sequence) = Any::from_der(der).ok()?;
    let (mut inside, mut fields) = (sequence.data, Vec::new());
    // No key has more, and a long run of empty members should cost no memory.
    while !inside.is_empty() && fields.len() < 16 {
        let (after, field) = Any::from_der(inside).ok()?;
        fields.push(field);
        inside = after;
    }
    (rest.is_empty() && inside.is_empty() && sequence.tag() == Tag::Sequence).then_some(fields)
}
