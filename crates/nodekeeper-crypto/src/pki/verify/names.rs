//! A CA's name constraints. Go holds every alternative name below the CA to them, whichever name
//! was dialled.

use std::mem::discriminant;

use nodekeeper_core::cert::verification::{Link, Refusal};
use x509_parser::certificate::X509Certificate;
use x509_parser::extensions::{GeneralName, GeneralSubtree, NameConstraints};

use super::{Objections, Step};
use crate::pki::certificate::san;

pub(super) fn check(
    ca: &X509Certificate,
    below: &[Step],
    link: &Link,
    objections: &mut Objections,
) {
    let Ok(Some(constraints)) = ca.name_constraints() else { return };
    for step in below {
        let Ok(Some(names)) = step.member.x509.subject_alternative_name() else { continue };
        for name in &names.value.general_names {
            check_name(name, constraints.value, link, objections);
        }
    }
}

fn check_name(
    name: &GeneralName,
    constraints: &NameConstraints,
    link: &Link,
    objections: &mut Objections,
) {
    let permitted = of_same_kind(name, constraints.permitted_subtrees.as_deref());
    let excluded = of_same_kind(name, constraints.excluded_subtrees.as_deref());
    if permitted.is_empty() && excluded.is_empty() {
        return;
    }
    if matches!(name, GeneralName::RFC822Name(_) | GeneralName::URI(_)) {
        objections.doubt(format!(
            "{link} constrains e-mail addresses or URIs, which nodekeeper cannot check"
        ));
    }
    let Some(san) = san(name) else { return };
    let is_permitted = permitted.is_empty() || permitted.iter().any(|base| covers(base, name));
    if !is_permitted || excluded.iter().any(|base| covers(base, name)) {
        objections.refuse(Refusal::NameNotPermitted { by: link.clone(), name: san.to_string() });
    }
}

/// A constraint applies only to names of its own kind.
fn of_same_kind<'a>(
    name: &GeneralName<'a>,
    subtrees: Option<&'a [GeneralSubtree<'a>]>,
) -> Vec<&'a GeneralName<'a>> {
    let bases = subtrees.unwrap_or_default().iter().map(|subtree| &subtree.base);
    bases.filter(|base| discriminant(*base) == discriminant(name)).collect()
}

fn covers(base: &GeneralName, name: &GeneralName) -> bool {
    match (base, name) {
        (GeneralName::DNSName(domain), GeneralName::DNSName(name)) => is_in_domain(name, domain),
        (GeneralName::IPAddress(range), GeneralName::IPAddress(address)) => {
            is_in_range(address, range)
        }
        _ => false,
    }
}

/// A domain with a leading dot covers only the names below it.
fn is_in_domain(name: &str, domain: &str) -> bool {
    let (name, domain) = (name.to_ascii_lowercase(), domain.to_ascii_lowercase());
    let Some(start) = name.strip_suffix(&domain) else { return false };
    domain.is_empty() || domain.starts_with('.') || start.is_empty() || start.ends_with('.')
}

/// `range` is an address followed by its mask.
fn is_in_range(address: &[u8], range: &[u8]) -> bool {
    if range.len() != 2 * address.len() {
        return false;
    }
    let (network, mask) = range.split_at(address.len());
    let mut bytes = address.iter().zip(network).zip(mask);
    bytes.all(|((address, network), mask)| address & mask == network & mask)
}
