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
        Certificate::from_der(&sign_params(params, key, ca)?).ok()
    });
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
    let name = |san: &San| match san {
        San::Dns(name) => name.clone(),
        San::Ip(address) => address.to_string(),
    };
    let mut params = CertificateParams::new(profile.sans.iter().map(name).collect::<Vec<_>>())?;
    let mut subject = DistinguishedName::new();
    profile.subject.organizations.iter().for_each(|o| subject.push(DnType::OrganizationName, o));
    profile.subject.common_name.iter().for_each(|name| subject.push(DnType::CommonName, name));
    params.distinguished_name = subject;
    Ok(params)
}

/// The API server finds the CA by the exact bytes of its name, and rcgen keeps only one value per
/// attribute (`DC=corp, DC=example` loses one). So rcgen makes a draft, which gets the CA's own
/// bytes as its issuer and is signed again.
fn sign_params(mut params: CertificateParams, key: &PrivateKey, ca: &Pair) -> Option<Vec<u8>> {
    const ISSUER_FIELD: usize = 3;

    let mut serial = [0; 16];
    rand::fill(&mut serial).ok()?;
    params.serial_number = Some(serial.to_vec().into());
    let signer = ca.key().signer();
    let draft = Issuer::new(CertificateParams::default(), signer);
    let draft = params.signed_by(key.signer(), &draft).ok()?;

    let [body, algorithm, _] = <[_; 3]>::try_from(fields(draft.der())?).ok()?;
    let mut body = fields(&body)?;
    *body.get_mut(ISSUER_FIELD)? = certificate::parse(ca.leaf().der())?.subject().as_raw().to_vec();
    let body = sequence(&body);
    let signature = signer.sign(&body).ok()?;
    let signature = yasna::construct_der(|w| w.write_bitvec_bytes(&signature, signature.len() * 8));
    Some(sequence(&[body, algorithm, signature]))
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
