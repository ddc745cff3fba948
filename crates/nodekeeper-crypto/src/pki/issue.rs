//! Asks for a node's client certificate, or signs one with the cluster's CA key.

use aws_lc_rs::rand;
use nodekeeper_core::{Problem, Reason, Result, Time};
use rcgen::{
    CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer,
    KeyUsagePurpose, SigningKey,
};

use super::{Certificate, Pair, PrivateKey, certificate};

/// A PEM request with exactly the subject that Kubernetes approves by itself, and no SANs.
pub fn node_csr(key: &PrivateKey, node_name: &str) -> Result<String> {
    let request = node(node_name).serialize_request(key.signer());
    request.and_then(|request| request.pem()).map_err(|error| {
        Problem::new(
            Reason::CertificateUnusable,
            format!("cannot make a certificate request: {error}"),
            "check the node's name and key",
        )
    })
}

/// A client certificate for the node and `key`, signed by `ca`.
pub fn sign_node(
    ca: &Pair,
    key: &PrivateKey,
    node_name: &str,
    not_before: Time,
    not_after: Time,
) -> Result<Certificate> {
    let mut params = node(node_name);
    params.not_before = not_before;
    params.not_after = not_after;
    params.is_ca = IsCa::ExplicitNoCa;
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
    let signed = sign(params, key, ca).and_then(|der| Certificate::from_der(&der).ok());
    let verifies = |signed: &Certificate| {
        super::issuer_in(std::slice::from_ref(signed), std::slice::from_ref(ca.leaf())).is_some()
    };
    signed.filter(verifies).ok_or_else(|| {
        Problem::new(
            Reason::RecoveryCredentialInvalid,
            "its certificate is not that of a CA that can sign with RSA, P-256, P-384 or Ed25519",
            "name the key of the CA that signs kubelet's client certificates",
        )
    })
}

fn node(name: &str) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::OrganizationName, "system:nodes");
    params.distinguished_name.push(DnType::CommonName, format!("system:node:{name}"));
    params
}

/// The API server finds the CA by the exact bytes of its name, and rcgen keeps only one value per
/// attribute (`DC=corp, DC=example` loses one). So rcgen makes a draft, which gets the CA's own
/// bytes as its issuer and is signed again.
fn sign(mut params: CertificateParams, key: &PrivateKey, ca: &Pair) -> Option<Vec<u8>> {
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
