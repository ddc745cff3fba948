//! Reads a certificate request strictly. Whatever Kubernetes' signer could read otherwise is refused.

use nodekeeper_core::instance_identity::csr::Request;
use x509_parser::prelude::{
    FromDer, ParsedCriAttribute, ParsedExtension, X509CertificationRequest,
};
use x509_parser::x509::AttributeTypeAndValue;

use super::{certificate, pem};

/// Far above a kubelet's with hundreds of addresses.
const MAX_BYTES: usize = 64 << 10;

pub fn read_request(text: &[u8]) -> Result<Request, &'static str> {
    const NOT_ONE: &str = "it is not exactly one PEM block";
    let is_one = text.len() <= MAX_BYTES
        && text.starts_with(b"-----BEGIN CERTIFICATE REQUEST-----")
        && text.windows(pem::BEGIN.len()).filter(|part| *part == pem::BEGIN.as_bytes()).count()
            == 1;
    let blocks = is_one.then(|| pem::blocks(text).ok()).flatten().ok_or(NOT_ONE)?;
    let der = blocks.first().and_then(|block| block.der().ok()).ok_or(NOT_ONE)?;
    let Ok(([], request)) = X509CertificationRequest::from_der(der.expose()) else {
        return Err("it is damaged");
    };
    request.verify_signature().map_err(|_| "it is not signed by its own key")?;

    let info = &request.certification_request_info;
    let text = |value: Option<&AttributeTypeAndValue>| Some(value?.as_str().ok()?.to_owned());
    let subject = text(info.subject.iter_common_name().next())
        .zip(text(info.subject.iter_organization().next()));
    let subject = subject.filter(|_| info.subject.iter_attributes().count() == 2);
    let (common_name, organization) =
        subject.ok_or("its subject is not one common name and one organization")?;

    let mut sans = Vec::new();
    for attribute in info.iter_attributes() {
        let ParsedCriAttribute::ExtensionRequest(asked) = attribute.parsed_attribute() else {
            return Err("it has an unknown attribute");
        };
        for extension in &asked.extensions {
            let names = match extension.parsed_extension() {
                ParsedExtension::SubjectAlternativeName(names) => &names.general_names,
                // The signer goes by the usages beside the request.
                ParsedExtension::KeyUsage(_) | ParsedExtension::ExtendedKeyUsage(_) => continue,
                _ => return Err("it asks for an extension that no kubelet has"),
            };
            for name in names {
                sans.push(
                    certificate::san(name)
                        .ok_or("it has an alternative name that is neither DNS nor IP")?,
                );
            }
        }
    }
    Ok(Request { der: der.expose().to_vec(), common_name, organization, sans })
}
