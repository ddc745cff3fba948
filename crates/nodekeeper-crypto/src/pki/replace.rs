//! Changes the certificates in a PEM text, and keeps the rest of it.

use std::collections::BTreeSet;

use nodekeeper_core::{KeyFingerprint, Result, Secret};

use super::certificate::LABEL;
use super::{Certificate, pem};

/// The same PEM text with `new` in place of the first issue of that CA, and without any further
/// one. The controller manager refuses a signing file that holds two certificates.
pub fn with_issue(text: &[u8], new: &Certificate) -> Result<Secret> {
    replace(text, new, |old| old.is_an_issue_of(new))
}

/// The same PEM text with `new` in place of `old`. Its key, its chain and any prose stay.
pub fn with_successor(text: &[u8], old: &Certificate, new: &Certificate) -> Result<Secret> {
    replace(text, new, |found| found == old)
}

/// The same PEM text without the CAs that have one of the `dropped` keys, and with each of `cas`
/// whose key it lacks at its end.
pub fn with_cas(
    text: &[u8],
    cas: &[Certificate],
    dropped: &BTreeSet<KeyFingerprint>,
) -> Result<Secret> {
    let old_text = pem::text_of(text);
    let mut parts = Vec::new();
    let mut missing: Vec<&Certificate> = cas.iter().collect();
    let mut copied_to = 0;
    for block in pem::blocks(text)?.iter().filter(|block| block.label == LABEL) {
        let found = Certificate::from_der(block.der()?.expose())?;
        missing.retain(|ca| ca.key_fingerprint() != found.key_fingerprint());
        if dropped.contains(found.key_fingerprint()) {
            parts.push(&old_text[copied_to..block.span.start]);
            let rest = old_text[block.span.end..].trim_start_matches(['\r', '\n']);
            copied_to = old_text.len() - rest.len();
        }
    }
    parts.push(&old_text[copied_to..]);
    if parts.iter().rfind(|part| !part.is_empty()).is_some_and(|last| !last.ends_with('\n')) {
        parts.push("\n");
    }
    let added: String = missing.into_iter().map(Certificate::to_pem).collect();
    parts.push(&added);
    Ok(Secret::new(parts.concat()))
}

fn replace(
    text: &[u8],
    new: &Certificate,
    is_old: impl Fn(&Certificate) -> bool,
) -> Result<Secret> {
    let old_text = pem::text_of(text);
    let mut kept = Vec::new();
    let mut copied_to = 0;
    for block in pem::blocks(text)?.iter().filter(|block| block.label == LABEL) {
        if !is_old(&Certificate::from_der(block.der()?.expose())?) {
            continue;
        }
        kept.push(&old_text[copied_to..block.span.start]);
        copied_to = block.span.end;
    }
    let Some((before, between)) = kept.split_first() else {
        return Err(pem::invalid("it no longer holds that certificate"));
    };
    let new = new.to_pem();
    let parts = [&[*before, new.trim_end()], between, &[&old_text[copied_to..]]];
    Ok(Secret::new(parts.concat().concat()))
}
