//! The extensions by which a certificate names its own key and its issuer's. Strict clients, such
//! as Python from 3.13, refuse a chain without them, and kubeadm left them out before about 1.17.

use aws_lc_rs::digest;
use x509_parser::extensions::{ParsedExtension, X509Extension};
use yasna::Tag;
use yasna::models::ObjectIdentifier;

use super::Certificate;
use super::certificate::{is_version_1, parse};
use super::issue::{fields, sequence};

const SUBJECT_KEY_IDENTIFIER: &[u64] = &[2, 5, 29, 14];
const AUTHORITY_KEY_IDENTIFIER: &[u64] = &[2, 5, 29, 35];
/// The tag of the last field in a certificate's body.
const EXTENSIONS: u64 = 3;

impl Certificate {
    /// Whether it is a CA that could name its own key, and does not.
    pub fn lacks_key_identifier(&self) -> bool {
        self.is_ca() && self.key_identifier().is_none()
    }

    /// Whether it could name the key of `issuer`, and does not. To name the issuer's serial number
    /// as well is no better: OpenSSL then refuses every other issue of that CA.
    pub fn lacks_identifier_of(&self, issuer: &Certificate) -> bool {
        let Some(x509) = parse(self.der()) else { return false };
        if is_version_1(&x509) || issuer.key_identifier().is_none() {
            return false;
        }
        !x509.extensions().iter().any(|extension| match extension.parsed_extension() {
            ParsedExtension::AuthorityKeyIdentifier(named) => {
                named.key_identifier.is_some() && named.authority_cert_serial.is_none()
            }
            _ => false,
        })
    }

    pub(super) fn key_identifier(&self) -> Option<Vec<u8>> {
        let x509 = parse(self.der())?;
        x509.extensions().iter().find_map(|extension| match extension.parsed_extension() {
            ParsedExtension::SubjectKeyIdentifier(identifier) => Some(identifier.0.to_vec()),
            _ => None,
        })
    }
}

/// Completes the fields in `body`, which are those of `old`, for a signature by `issuer`.
pub(super) fn add(body: &mut Vec<Vec<u8>>, old: &Certificate, issuer: &Certificate) -> Option<()> {
    if old.lacks_key_identifier() {
        // RFC 5280's first method, which Go used too. It names the key and protects nothing.
        let x509 = parse(old.der())?;
        let key = &x509.public_key().subject_public_key.data;
        let identifier = digest::digest(&digest::SHA1_FOR_LEGACY_USE_ONLY, key);
        let value = yasna::construct_der(|writer| writer.write_bytes(identifier.as_ref()));
        set_extension(body, SUBJECT_KEY_IDENTIFIER, Some(&value))?;
    }
    // A root needs none of its own, but one that it has must not name its old serial number.
    let is_root_without_one = old.is_root() && !has_authority_identifier(old);
    if old.lacks_identifier_of(issuer) && !is_root_without_one {
        name_issuer(body, issuer)?;
    }
    Some(())
}

/// Has the fields in `body` name the key of `issuer`, or no key if `issuer` gives its own no name.
pub(super) fn name_issuer(body: &mut Vec<Vec<u8>>, issuer: &Certificate) -> Option<()> {
    let Some(identifier) = issuer.key_identifier() else {
        return set_extension(body, AUTHORITY_KEY_IDENTIFIER, None);
    };
    let named = yasna::construct_der(|writer| {
        writer.write_tagged_implicit(Tag::context(0), |writer| writer.write_bytes(&identifier));
    });
    set_extension(body, AUTHORITY_KEY_IDENTIFIER, Some(&sequence(&[named])))
}

fn has_authority_identifier(certificate: &Certificate) -> bool {
    let is_one = |extension: &X509Extension| {
        matches!(extension.parsed_extension(), ParsedExtension::AuthorityKeyIdentifier(_))
    };
    parse(certificate.der()).is_some_and(|x509| x509.extensions().iter().any(is_one))
}

/// Takes out any extension with this `oid`. With a `value`, it adds one that is not critical.
fn set_extension(body: &mut Vec<Vec<u8>>, oid: &[u64], value: Option<&[u8]>) -> Option<()> {
    let tag = Tag::context(EXTENSIONS);
    let present =
        yasna::parse_der(body.last()?, |field| field.read_tagged(tag, |list| list.read_der()));
    let mut extensions = Vec::new();
    if let Ok(list) = present {
        extensions = fields(&list)?;
        body.pop();
    }
    let oid = yasna::construct_der(|writer| writer.write_oid(&ObjectIdentifier::from_slice(oid)));
    extensions
        .retain(|extension| fields(extension).is_none_or(|parts| parts.first() != Some(&oid)));
    if let Some(value) = value {
        extensions.push(sequence(&[oid, yasna::construct_der(|writer| writer.write_bytes(value))]));
    }
    if extensions.is_empty() {
        return Some(());
    }
    let list = sequence(&extensions);
    body.push(yasna::construct_der(|writer| {
        writer.write_tagged(tag, |writer| writer.write_der(&list))
    }));
    Some(())
}
