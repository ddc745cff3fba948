//! Makes a request from a profile, or signs a certificate for one with a CA's key.

use aws_lc_rs::rand;
use nodekeeper_core::cert::info::San;
use nodekeeper_core::cert::profile::CertProfile;
use nodekeeper_core::{Problem, Reason, Result, Time};
use rcgen::{
    CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer,
    KeyUsagePurpose, SigningKey,
};

use super::{Certificate, Pair, PrivateKey, certificate};

// The fields of a certificate's body.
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
    let signed = params(profile).ok().and_then(|mut params| {
        (params.not_before, params.not_after) = (not_before, not_after);
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        let usages = [
            profile.usages.server.then_some(ExtendedKeyUsagePurpose::ServerAuth),
            profile.usages.client.then_some(ExtendedKeyUsagePurpose::ClientAuth),
        ];
        params.extended_key_usages = usages.into_iter().flatten().collect();
        let mut body = draft(params, key, ca)?;
        *body.get_mut(ISSUER)? = certificate::parse(ca.leaf().der())?.subject().as_raw().to_vec();
        seal(&body, body.get(ALGORITHM)?, ca)
    });
    verified(signed, ca)
}

/// The same certificate, byte for byte, but for its dates, its serial number and its signature.
pub fn sign_again(ca: &Pair, old: &Pair, not_before: Time, not_after: Time) -> Result<Certificate> {
    let signed = || {
        let mut params = CertificateParams::default();
        (params.not_before, params.not_after) = (not_before, not_after);
        let new = draft(params, old.key(), ca)?;
        let mut body = fields(fields(old.leaf().der())?.first()?)?;
        // Version 1 has no field that says so.
        let absent = usize::from(certificate::parse(old.leaf().der())?.version().0 == 0);
        for field in [SERIAL, ALGORITHM, VALIDITY] {
            body.get_mut(field - absent)?.clone_from(new.get(field)?);
        }
        seal(&body, new.get(ALGORITHM)?, ca)
    };
    verified(signed(), ca)
}

fn verified(signed: Option<Certificate>, ca: &Pair) -> Result<Certificate> {
    let verifies = |signed: &Certificate| signed.is_signed_by(ca.leaf());
    signed.filter(verifies).ok_or_else(|| {
        Problem::new(
            Reason::RecoveryCredentialInvalid,
            "its certificate is not that of a CA that can sign with RSA, P-256, P-384 or Ed25519",
            "name the key of the CA that signs kubelet's client certificates",
        )
    })
}

fn params(profile: &CertProfile) -> Result<CertificateParams, rcgen::Error> {
    let mut params =
        CertificateParams::new(profile.sans.iter().map(San::to_string).collect::<Vec<_>>())?;
    let mut subject = DistinguishedName::new();
    profile.subject.organizations.iter().for_each(|o| subject.push(DnType::OrganizationName, o));
    profile.subject.common_name.iter().for_each(|name| subject.push(DnType::CommonName, name));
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
    fields(fields(params.signed_by(key.signer(), &issuer).ok()?.der())?.first()?)
}

fn seal(body: &[Vec<u8>], algorithm: &[u8], ca: &Pair) -> Option<Certificate> {
    let body = sequence(body);
    let signature = ca.key().signer().sign(&body).ok()?;
    let signature = yasna::construct_der(|w| w.write_bitvec_bytes(&signature, signature.len() * 8));
    Certificate::from_der(&sequence(&[body, algorithm.to_vec(), signature])).ok()
}

fn fields(sequence: &[u8]) -> Option<Vec<Vec<u8>>> {
    yasna::parse_der(sequence, |reader| reader.collect_sequence_of(|field| field.read_der())).ok()
}

fn sequence(fields: &[Vec<u8>]) -> Vec<u8> {
    yasna::construct_der(|writer| {
        writer
            .write_sequence(|writer| fields.iter().for_each(|field| writer.next().write_der(field)))
    })
}
