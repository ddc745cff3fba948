//! Go's rules for one path from a leaf to a root.

use nodekeeper_core::cert::verification::{Link, Purpose, Refusal};
use x509_parser::certificate::X509Certificate;

use super::{Objections, Step, extensions, names};
use crate::pki::certificate::{has_key_cert_sign, is_version_1};
use crate::pki::signature::{Signature, weak_hash};

pub(super) fn objections(path: &[Step], purpose: Purpose) -> Objections {
    let mut objections = Objections::default();
    for (position, step) in path.iter().enumerate() {
        let (below, rest) = path.split_at(position);
        let above = rest.get(1);
        let link = if below.is_empty() { Link::Leaf } else { step.member.as_issuer() };

        check_usage(step, &link, purpose, &mut objections);
        extensions::check(&step.member.x509, &link, &mut objections);
        // A root is trusted as it stands, so its own signature does not count.
        if let Some(issuer) = above {
            check_signature(&step.member.x509, &issuer.signature, &link, &mut objections);
        }
        if let Some(intermediates) = position.checked_sub(1) {
            check_is_ca(&step.member.x509, above.is_none(), &link, &mut objections);
            check_path_length(&step.member.x509, intermediates, &link, &mut objections);
            names::check(&step.member.x509, below, &link, &mut objections);
        }
    }
    objections
}

/// A CA that names extended key usages limits every certificate below it to those.
fn check_usage(step: &Step, link: &Link, purpose: Purpose, objections: &mut Objections) {
    let usages = step.member.certificate.info().usages;
    let is_allowed = match purpose {
        Purpose::Server => usages.server,
        Purpose::Client => usages.client,
    };
    if !is_allowed {
        objections.refuse(Refusal::WrongUsage { of: link.clone(), purpose });
    }
}

fn check_signature(
    x509: &X509Certificate,
    signature: &Signature,
    link: &Link,
    objections: &mut Objections,
) {
    if let Some(hash) = weak_hash(x509) {
        objections.refuse(Refusal::WeakSignature { of: link.clone(), hash });
    }
    if let Signature::Unchecked(what) = signature {
        objections.doubt(format!("{link} is signed with {what}, which nodekeeper cannot check"));
    }
}

fn check_is_ca(x509: &X509Certificate, is_root: bool, link: &Link, objections: &mut Objections) {
    // Version 1 has no extension to say that it is a CA. Go takes it as a root, and only as that.
    let is_ca = x509.is_ca() || (is_root && is_version_1(x509));
    if !is_ca {
        objections.refuse(Refusal::NotCa(link.clone()));
    }
    if !has_key_cert_sign(x509) {
        objections.refuse(Refusal::NoKeyCertSign(link.clone()));
    }
}

fn check_path_length(
    x509: &X509Certificate,
    intermediates_below: usize,
    link: &Link,
    objections: &mut Objections,
) {
    if let Ok(Some(constraints)) = x509.basic_constraints()
        && let Some(limit) = constraints.value.path_len_constraint
        && intermediates_below > limit as usize
    {
        objections.refuse(Refusal::PathTooLong(link.clone()));
    }
}
