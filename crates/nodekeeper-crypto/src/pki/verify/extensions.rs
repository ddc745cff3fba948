//! What Go asks of each certificate by itself: above all, that it knows every critical extension.

use nodekeeper_core::cert::verification::{Link, Refusal};
use x509_parser::asn1_rs::Oid;
use x509_parser::certificate::X509Certificate;
use x509_parser::extensions::{GeneralName, ParsedExtension, X509Extension};
use x509_parser::oid_registry as oid;

use super::Objections;

/// The extensions that decide whether a chain is accepted.
static ENFORCED: [Oid<'static>; 5] = [
    oid::OID_X509_EXT_BASIC_CONSTRAINTS,
    oid::OID_X509_EXT_KEY_USAGE,
    oid::OID_X509_EXT_EXTENDED_KEY_USAGE,
    oid::OID_X509_EXT_SUBJECT_ALT_NAME,
    oid::OID_X509_EXT_NAME_CONSTRAINTS,
];

/// The extensions that Go reads, and does not act on.
static HARMLESS: [Oid<'static>; 2] =
    [oid::OID_X509_EXT_CERTIFICATE_POLICIES, oid::OID_X509_EXT_CRL_DISTRIBUTION_POINTS];

/// The extensions that some releases of Go accept as critical, and others refuse.
static DISPUTED: [Oid<'static>; 5] = [
    oid::OID_X509_EXT_AUTHORITY_KEY_IDENTIFIER,
    oid::OID_X509_EXT_SUBJECT_KEY_IDENTIFIER,
    oid::OID_PKIX_AUTHORITY_INFO_ACCESS,
    oid::OID_X509_EXT_POLICY_MAPPINGS,
    oid::OID_X509_EXT_INHIBIT_ANY_POLICY,
];

pub(super) fn check(x509: &X509Certificate, link: &Link, objections: &mut Objections) {
    if x509.raw_serial().first().is_some_and(|byte| *byte >= 0x80) {
        objections.doubt(format!("{link} has a negative serial number, which Go 1.23 refuses"));
    }
    let mut seen = Vec::new();
    for extension in x509.extensions() {
        if seen.contains(&&extension.oid) {
            let oid = extension.oid.to_string();
            objections.refuse(Refusal::RepeatedExtension { of: link.clone(), oid });
        }
        seen.push(&extension.oid);
        check_one(extension, link, objections);
    }
}

fn check_one(extension: &X509Extension, link: &Link, objections: &mut Objections) {
    let oid = &extension.oid;
    let is_disputed = *oid == oid::OID_X509_EXT_POLICY_CONSTRAINTS
        || (extension.critical && DISPUTED.contains(oid));
    if is_disputed {
        objections.doubt(format!("{link} has the extension {oid}, on which releases of Go differ"));
    } else if ENFORCED.contains(oid) && extension.parsed_extension().error().is_some() {
        objections.doubt(format!("{link} has the extension {oid}, which nodekeeper cannot read"));
    } else if extension.critical && !is_handled(extension) {
        objections.refuse(Refusal::CriticalExtension { of: link.clone(), oid: oid.to_string() });
    }
}

fn is_handled(extension: &X509Extension) -> bool {
    match extension.parsed_extension() {
        ParsedExtension::SubjectAlternativeName(names) => {
            names.general_names.iter().any(is_known_to_go)
        }
        ParsedExtension::NameConstraints(constraints) => {
            let permitted = constraints.permitted_subtrees.iter().flatten();
            let excluded = constraints.excluded_subtrees.iter().flatten();
            permitted.chain(excluded).all(|subtree| is_known_to_go(&subtree.base))
        }
        _ => ENFORCED.contains(&extension.oid) || HARMLESS.contains(&extension.oid),
    }
}

fn is_known_to_go(name: &GeneralName) -> bool {
    use GeneralName::{DNSName, IPAddress, RFC822Name, URI};

    matches!(name, DNSName(_) | IPAddress(_) | RFC822Name(_) | URI(_))
}
