//! RSA keys that Go uses and AWS-LC refuses: short ones, very long ones, and those of many primes.

use x509_parser::asn1_rs::{Any, FromDer, Oid, Tag};
use x509_parser::num_bigint::BigUint;
use x509_parser::oid_registry::OID_PKCS1_RSAENCRYPTION;

use crate::pki::exotic::fields;

/// A key of 32,768 bits fits; the bound keeps the arithmetic short.
const MAX_BYTES: usize = 20_000;

/// The public half of an RSA key whose numbers agree with each other.
pub(super) struct PublicHalf {
    /// An `RSAPublicKey`.
    pub der: Vec<u8>,
    pub bits: u64,
    pub primes: usize,
}

/// `None` unless `der` is a sound RSA key, in PKCS#1 or PKCS#8.
pub(super) fn public_half(der: &[u8]) -> Option<PublicHalf> {
    let outer = fields(der).filter(|_| der.len() <= MAX_BYTES)?;
    let members = match &outer[..] {
        [_, algorithm, key, ..] if algorithm.tag() == Tag::Sequence => {
            let (_, algorithm) = Oid::from_der(algorithm.data).ok()?;
            fields(key.data).filter(|_| algorithm == OID_PKCS1_RSAENCRYPTION)?
        }
        _ => outer,
    };
    let [_, n, e, d, p, q, dp, dq, q_inverse, more @ ..] = &members[..] else { return None };
    let (modulus, exponent, one) = (number(n), number(e), BigUint::from(1_u8));
    let mut primes = vec![(number(p), number(dp)), (number(q), number(dq))];
    let mut rest = more.first().map_or(&[][..], |others| others.data);
    while let Ok((after, other)) = Any::from_der(rest) {
        let (exponent, prime) = Any::from_der(other.data).ok()?;
        primes.push((number(&prime), number(&Any::from_der(exponent).ok()?.1)));
        rest = after;
    }

    let agrees = |(prime, own_exponent): &(BigUint, BigUint)| {
        *prime > one && {
            let order = prime - &one;
            number(d) % &order == *own_exponent && own_exponent * &exponent % &order == one
        }
    };
    let is_sound = primes.iter().all(agrees)
        && primes.iter().map(|(prime, _)| prime).product::<BigUint>() == modulus
        && number(q_inverse) * number(q) % number(p) == one;
    let der = yasna::construct_der(|writer| {
        writer.write_sequence(|writer| {
            writer.next().write_bigint_bytes(&modulus.to_bytes_be(), true);
            writer.next().write_bigint_bytes(&exponent.to_bytes_be(), true);
        });
    });
    is_sound.then(|| PublicHalf { der, bits: modulus.bits(), primes: primes.len() })
}

fn number(member: &Any) -> BigUint {
    BigUint::from_bytes_be(member.data)
}
