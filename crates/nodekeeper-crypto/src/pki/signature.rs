//! Checks one certificate's signature against another's key.

use aws_lc_rs::signature::{self as aws, UnparsedPublicKey, VerificationAlgorithm};
use nodekeeper_core::cert::verification::WeakHash;
use x509_parser::asn1_rs::{Oid, oid};
use x509_parser::certificate::X509Certificate;
use x509_parser::num_bigint::BigUint;
use x509_parser::oid_registry as registry;
use x509_parser::public_key::PublicKey;
use x509_parser::signature_algorithm::RsaSsaPssParams;
use x509_parser::x509::{AlgorithmIdentifier, SubjectPublicKeyInfo};

const ECDSA_WITH_SHA1: Oid<'static> = oid!(1.2.840.10045.4.1);
const MGF1: Oid<'static> = oid!(1.2.840.113549.1.1.8);

/// The signature algorithms that Go knows, but for PSS, whose hash is in its parameters.
static SCHEMES: [(Oid<'static>, Scheme); 11] = [
    (registry::OID_PKCS1_MD5WITHRSAENC, Scheme::Pkcs1(Hash::Weak(WeakHash::Md5))),
    (registry::OID_PKCS1_SHA1WITHRSA, Scheme::Pkcs1(Hash::Weak(WeakHash::Sha1))),
    (registry::OID_SHA1_WITH_RSA, Scheme::Pkcs1(Hash::Weak(WeakHash::Sha1))),
    (registry::OID_PKCS1_SHA256WITHRSA, Scheme::Pkcs1(Hash::Sha256)),
    (registry::OID_PKCS1_SHA384WITHRSA, Scheme::Pkcs1(Hash::Sha384)),
    (registry::OID_PKCS1_SHA512WITHRSA, Scheme::Pkcs1(Hash::Sha512)),
    (ECDSA_WITH_SHA1, Scheme::Ecdsa(Hash::Weak(WeakHash::Sha1))),
    (registry::OID_SIG_ECDSA_WITH_SHA256, Scheme::Ecdsa(Hash::Sha256)),
    (registry::OID_SIG_ECDSA_WITH_SHA384, Scheme::Ecdsa(Hash::Sha384)),
    (registry::OID_SIG_ECDSA_WITH_SHA512, Scheme::Ecdsa(Hash::Sha512)),
    (registry::OID_SIG_ED25519, Scheme::Ed25519),
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Signature {
    Good,
    /// The certificate names another issuer, or another key signed it.
    NotTheirs,
    /// The names agree, and we lack the algorithm. The text completes "signed with".
    Unchecked(String),
}

#[derive(Clone, Copy)]
enum Scheme {
    Pkcs1(Hash),
    Pss(Hash),
    Ecdsa(Hash),
    Ed25519,
}

#[derive(Clone, Copy)]
enum Hash {
    Weak(WeakHash),
    Sha256,
    Sha384,
    Sha512,
}

#[derive(Clone, Copy)]
enum Key {
    Rsa { bits: u64 },
    Ecdsa(Curve),
    Ed25519,
    Other,
}

#[derive(Clone, Copy)]
enum Curve {
    P256,
    P384,
    P521,
    Other,
}

/// Whether the key of `issuer` signed `certificate`, with whatever hash and by whatever right.
pub(super) fn check(certificate: &X509Certificate, issuer: &X509Certificate) -> Signature {
    if certificate.issuer().as_raw() != issuer.subject().as_raw() {
        return Signature::NotTheirs;
    }
    let identifier = &certificate.signature_algorithm;
    let Some(scheme) = scheme_of(identifier) else {
        return Signature::Unchecked(format!("the algorithm {}", identifier.algorithm));
    };
    let key = key_of(issuer.public_key());
    let algorithm = match (scheme, key) {
        (Scheme::Pkcs1(hash), Key::Rsa { bits }) => pkcs1(hash, bits),
        (Scheme::Pss(hash), Key::Rsa { bits }) => pss(hash, bits),
        (Scheme::Ecdsa(hash), Key::Ecdsa(curve)) => ecdsa(hash, curve),
        (Scheme::Ed25519, Key::Ed25519) => Some(&aws::ED25519 as _),
        (_, Key::Other) => None,
        _ => return Signature::NotTheirs,
    };
    let Some(algorithm) = algorithm else {
        return Signature::Unchecked(describe(key, identifier));
    };
    let key = UnparsedPublicKey::new(algorithm, &issuer.public_key().subject_public_key.data);
    match key.verify(certificate.tbs_certificate.as_ref(), &certificate.signature_value.data) {
        Ok(()) => Signature::Good,
        Err(_) => Signature::NotTheirs,
    }
}

/// The hash of the certificate's signature, if it is one that Go refuses.
pub(super) fn weak_hash(certificate: &X509Certificate) -> Option<WeakHash> {
    match scheme_of(&certificate.signature_algorithm)? {
        Scheme::Pkcs1(Hash::Weak(hash)) | Scheme::Ecdsa(Hash::Weak(hash)) => Some(hash),
        _ => None,
    }
}

fn scheme_of(identifier: &AlgorithmIdentifier) -> Option<Scheme> {
    if identifier.algorithm == registry::OID_PKCS1_RSASSAPSS {
        return pss_hash(identifier).map(Scheme::Pss);
    }
    let (_, scheme) = SCHEMES.iter().find(|(oid, _)| *oid == identifier.algorithm)?;
    Some(*scheme)
}

/// Like Go, this takes PSS only with one hash throughout, and a salt as long as that hash.
fn pss_hash(identifier: &AlgorithmIdentifier) -> Option<Hash> {
    let parameters = RsaSsaPssParams::try_from(identifier.parameters.as_ref()?).ok()?;
    let hash = parameters.hash_algorithm_oid();
    let mask = parameters.mask_gen_algorithm().ok()?;
    if mask.mgf != MGF1 || mask.hash != *hash || parameters.trailer_field() != 1 {
        return None;
    }
    match parameters.salt_length() {
        32 if *hash == registry::OID_NIST_HASH_SHA256 => Some(Hash::Sha256),
        48 if *hash == registry::OID_NIST_HASH_SHA384 => Some(Hash::Sha384),
        64 if *hash == registry::OID_NIST_HASH_SHA512 => Some(Hash::Sha512),
        _ => None,
    }
}

fn key_of(key: &SubjectPublicKeyInfo) -> Key {
    if key.algorithm.algorithm == registry::OID_SIG_ED25519 {
        return Key::Ed25519;
    }
    match key.parsed() {
        Ok(PublicKey::RSA(rsa)) => Key::Rsa { bits: BigUint::from_bytes_be(rsa.modulus).bits() },
        Ok(PublicKey::EC(_)) => Key::Ecdsa(curve_of(&key.algorithm)),
        _ => Key::Other,
    }
}

fn curve_of(identifier: &AlgorithmIdentifier) -> Curve {
    match identifier.parameters.as_ref().and_then(|parameters| parameters.as_oid().ok()) {
        Some(curve) if curve == registry::OID_EC_P256 => Curve::P256,
        Some(curve) if curve == registry::OID_NIST_EC_P384 => Curve::P384,
        Some(curve) if curve == registry::OID_NIST_EC_P521 => Curve::P521,
        _ => Curve::Other,
    }
}

fn pkcs1(hash: Hash, bits: u64) -> Option<&'static dyn VerificationAlgorithm> {
    Some(match (hash, bits) {
        (Hash::Weak(WeakHash::Sha1), 1024..=8192) => {
            &aws::RSA_PKCS1_1024_8192_SHA1_FOR_LEGACY_USE_ONLY
        }
        (Hash::Sha256, 1024..=8192) => &aws::RSA_PKCS1_1024_8192_SHA256_FOR_LEGACY_USE_ONLY,
        (Hash::Sha384, 2048..=8192) => &aws::RSA_PKCS1_2048_8192_SHA384,
        (Hash::Sha512, 1024..=8192) => &aws::RSA_PKCS1_1024_8192_SHA512_FOR_LEGACY_USE_ONLY,
        _ => return None,
    })
}

fn pss(hash: Hash, bits: u64) -> Option<&'static dyn VerificationAlgorithm> {
    Some(match (hash, bits) {
        (Hash::Sha256, 2048..=8192) => &aws::RSA_PSS_2048_8192_SHA256,
        (Hash::Sha384, 2048..=8192) => &aws::RSA_PSS_2048_8192_SHA384,
        (Hash::Sha512, 2048..=8192) => &aws::RSA_PSS_2048_8192_SHA512,
        _ => return None,
    })
}

fn ecdsa(hash: Hash, curve: Curve) -> Option<&'static dyn VerificationAlgorithm> {
    Some(match (curve, hash) {
        (Curve::P256, Hash::Weak(WeakHash::Sha1)) => &aws::ECDSA_P256_SHA1_ASN1,
        (Curve::P256, Hash::Sha256) => &aws::ECDSA_P256_SHA256_ASN1,
        (Curve::P256, Hash::Sha384) => &aws::ECDSA_P256_SHA384_ASN1,
        (Curve::P256, Hash::Sha512) => &aws::ECDSA_P256_SHA512_ASN1,
        (Curve::P384, Hash::Sha256) => &aws::ECDSA_P384_SHA256_ASN1,
        (Curve::P384, Hash::Sha384) => &aws::ECDSA_P384_SHA384_ASN1,
        (Curve::P384, Hash::Sha512) => &aws::ECDSA_P384_SHA512_ASN1,
        (Curve::P521, Hash::Weak(WeakHash::Sha1)) => &aws::ECDSA_P521_SHA1_ASN1,
        (Curve::P521, Hash::Sha256) => &aws::ECDSA_P521_SHA256_ASN1,
        (Curve::P521, Hash::Sha384) => &aws::ECDSA_P521_SHA384_ASN1,
        (Curve::P521, Hash::Sha512) => &aws::ECDSA_P521_SHA512_ASN1,
        _ => return None,
    })
}

/// Names a combination of key and algorithm that we lack.
fn describe(key: Key, identifier: &AlgorithmIdentifier) -> String {
    let algorithm = &identifier.algorithm;
    match key {
        Key::Rsa { bits } => format!("an RSA key of {bits} bits and the algorithm {algorithm}"),
        Key::Ecdsa(Curve::Other) => "a curve other than P-256, P-384 and P-521".to_owned(),
        Key::Other => "a key that is not plain RSA, ECDSA or Ed25519".to_owned(),
        Key::Ecdsa(_) | Key::Ed25519 => format!("the algorithm {algorithm}"),
    }
}
