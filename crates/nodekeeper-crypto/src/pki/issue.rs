//! Makes a request from a profile, or signs a certificate for one with a CA's key.

use aws_lc_rs::rand;
use nodekeeper_core::cert::clocks::Validity;
use nodekeeper_core::cert::info::San;
use nodekeeper_core::cert::profile::CertProfile;
use nodekeeper_core::cert::self_signed::Successor;
use nodekeeper_core::{Problem, Reason, Result, Time};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyUsagePurpose, SigningKey,
};

use super::{Certificate, Pair, PrivateKey, certificate, key_identifiers};

// The positions of fields in the body of a version 3 certificate (RFC 5280's TBSCertificate).
const SERIAL: usize = 1;
const ALGORITHM: usize = 2;
const ISSUER: usize = 3;
const VALIDITY: usize = 4;

/// A PEM request with the profile's subject and SANs. Usages go beside it, in the CSR object.
pub fn csr(key: &PrivateKey, profile: &CertProfile) -> Result<String> {
    let request = params(profile).and_then(|params| params.serialize_request(key.signer()));
    request.and_then(|request| request.pem()).map_err(|error| {
        Problem::new(
            Reason::CertificateUnusable,
            format!("cannot make a certificate request: {error}"),
            "check the node's name and key",
        )
    })
}

/// A certificate for `profile` and `key`, signed by `ca`.
pub fn sign(
    ca: &Pair,
    key: &PrivateKey,
    profile: &CertProfile,
    not_before: Time,
    not_after: Time,
) -> Result<Certificate> {
    verified(try_sign(ca, key, profile, not_before, not_after), ca)
}

fn try_sign(
    ca: &Pair,
    key: &PrivateKey,
    profile: &CertProfile,
    not_before: Time,
    not_after: Time,
) -> Option<Certificate> {
    let mut params = params(profile).ok()?;
    params.not_before = not_before;
    params.not_after = not_after;
    params.is_ca = IsCa::ExplicitNoCa;
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    if profile.usages.server {
        params.extended_key_usages.push(ExtendedKeyUsagePurpose::ServerAuth);
    }
    if profile.usages.client {
        params.extended_key_usages.push(ExtendedKeyUsagePurpose::ClientAuth);
    }
    let mut body = draft(params, key, ca)?;
    *body.get_mut(ISSUER)? = certificate::parse(ca.leaf().der())?.subject().as_raw().to_vec();
    sign_body(&body, body.get(ALGORITHM)?, ca)
}

/// A certificate for `key`, and after it a CA that is made for it alone. That CA's key is dropped.
pub fn sign_with_new_ca(key: &PrivateKey, wanted: &Successor) -> Result<Pair> {
    let ca = new_ca(wanted).ok_or_else(|| {
        let message = "cannot make a CA for a self-signed certificate";
        Problem::new(Reason::CertificateUnusable, message, "check this node's clock")
    })?;
    let dates = wanted.validity;
    let leaf = sign(&ca, key, &wanted.profile, dates.not_before, dates.not_after)?;
    Pair::new(vec![leaf, ca.leaf().clone()], key.clone())
}

fn new_ca(wanted: &Successor) -> Option<Pair> {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, &wanted.ca_name);
    params.not_before = wanted.validity.not_before;
    params.not_after = wanted.validity.not_after;
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature, KeyUsagePurpose::KeyCertSign];
    let key = PrivateKey::generate();
    let certificate = Certificate::from_der(params.self_signed(key.signer()).ok()?.der()).ok()?;
    Pair::new(vec![certificate], key).ok()
}

/// The same certificate, byte for byte, but for its dates, its serial number and its signature.
pub fn sign_again(ca: &Pair, old: &Pair, not_before: Time, not_after: Time) -> Result<Certificate> {
    verified(try_sign_again(ca, old, Validity { not_before, not_after }, |_| Some(())), ca)
}

/// Like [`sign_again`], and adds the key identifiers that it lacks. A CA may be its own `ca`.
pub fn sign_again_with_key_identifiers(
    ca: &Pair,
    old: &Pair,
    validity: Validity,
) -> Result<Certificate> {
    let add = |body: &mut Vec<Vec<u8>>| key_identifiers::add(body, old.leaf(), ca.leaf());
    verified(try_sign_again(ca, old, validity, add), ca)
}

/// Like [`sign_again`], for a `ca` that has not signed `old`. The new certificate names it as its issuer.
pub fn sign_with_other_ca(ca: &Pair, old: &Pair, validity: Validity) -> Result<Certificate> {
    let name_issuer = |body: &mut Vec<Vec<u8>>| {
        let name = certificate::parse(ca.leaf().der())?.subject().as_raw().to_vec();
        if certificate::is_version_1(&certificate::parse(old.leaf().der())?) {
            *body.get_mut(ISSUER - 1)? = name;
            return Some(());
        }
        *body.get_mut(ISSUER)? = name;
        key_identifiers::name_issuer(body, ca.leaf())
    };
    verified(try_sign_again(ca, old, validity, name_issuer), ca)
}

fn try_sign_again(
    ca: &Pair,
    old: &Pair,
    Validity { not_before, not_after }: Validity,
    amend: impl FnOnce(&mut Vec<Vec<u8>>) -> Option<()>,
) -> Option<Certificate> {
    let mut params = CertificateParams::default();
    params.not_before = not_before;
    params.not_after = not_after;
    let new = draft(params, old.key(), ca)?;

    let mut body = body_fields(old.leaf().der())?;
    // Version 1 lacks the leading version field, so each of its fields comes one place earlier.
    let is_version_1 = certificate::is_version_1(&certificate::parse(old.leaf().der())?);
    let shift = if is_version_1 { 1 } else { 0 };
    for field in [SERIAL, ALGORITHM, VALIDITY] {
        body.get_mut(field - shift)?.clone_from(new.get(field)?);
    }
    amend(&mut body)?;
    sign_body(&body, new.get(ALGORITHM)?, ca)
}

/// Returns the new certificate, if there is one and it verifies against `ca`.
fn verified(signed: Option<Certificate>, ca: &Pair) -> Result<Certificate> {
    if let Some(signed) = signed
        && signed.is_signed_by(ca.leaf())
    {
        return Ok(signed);
    }
    let (message, remedy) = if ca.key().check_can_sign().is_err() {
        (
            "nodekeeper cannot sign with the CA's key: it signs with P-256, P-384, P-521, Ed25519, \
             and RSA of 2048 to 8192 bits and 2 primes",
            "rotate the CA to such a key",
        )
    } else {
        (
            "its certificate is not that of a CA that may sign certificates",
            "name the key of the CA that signs kubelet's client certificates",
        )
    };
    Err(Problem::new(Reason::RecoveryCredentialInvalid, message, remedy))
}

fn params(profile: &CertProfile) -> Result<CertificateParams, rcgen::Error> {
    let mut params =
        CertificateParams::new(profile.sans.iter().map(San::to_string).collect::<Vec<_>>())?;
    let mut subject = DistinguishedName::new();
    for organization in &profile.subject.organizations {
        subject.push(DnType::OrganizationName, organization);
    }
    if let Some(name) = &profile.subject.common_name {
        subject.push(DnType::CommonName, name);
    }
    params.distinguished_name = subject;
    Ok(params)
}

/// The API server finds the CA by the exact bytes of its name, and rcgen keeps only one value per
/// attribute (`DC=corp, DC=example` loses one). So rcgen makes only a draft of the body's fields.
fn draft(mut params: CertificateParams, key: &PrivateKey, ca: &Pair) -> Option<Vec<Vec<u8>>> {
    let mut serial = [0; 16];
    rand::fill(&mut serial).ok()?;
    params.serial_number = Some(serial.to_vec().into());
    let issuer = Issuer::new(CertificateParams::default(), ca.key().signer());
    body_fields(params.signed_by(key.signer(), &issuer).ok()?.der())
}

/// Signs the fields in `body` with the key of `ca`, and puts the certificate together.
fn sign_body(body: &[Vec<u8>], algorithm: &[u8], ca: &Pair) -> Option<Certificate> {
    let body = sequence(body);
    let signature = ca.key().signer().sign(&body).ok()?;
    let signature = yasna::construct_der(|w| w.write_bitvec_bytes(&signature, signature.len() * 8));
    Certificate::from_der(&sequence(&[body, algorithm.to_vec(), signature])).ok()
}

/// Returns the DER of each field in the part of a certificate that is signed.
fn body_fields(certificate: &[u8]) -> Option<Vec<Vec<u8>>> {
    let parts = fields(certificate)?;
    fields(parts.first()?)
}

pub(super) fn fields(sequence: &[u8]) -> Option<Vec<Vec<u8>>> {
    yasna::parse_der(sequence, |reader| reader.collect_sequence_of(|field| field.read_der())).ok()
}

pub(super) fn sequence(fields: &[Vec<u8>]) -> Vec<u8> {
    yasna::construct_der(|writer| {
        writer.write_sequence(|writer| {
            for field in fields {
                writer.next().write_der(field);
            }
        });
    })
}
