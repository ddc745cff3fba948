//! Chains: which CAs one leads to, and which intermediates it lacks. Links go by signature alone.

use nodekeeper_core::Time;
use nodekeeper_core::cert::info::CertInfo;
use nodekeeper_core::cert::trust::TrustBundle;

use super::Certificate;
use super::signature::Signature;

/// Longer than any real chain; it bounds the signatures that one call checks.
const MAX_INTERMEDIATES: usize = 16;

/// Those of `cas` that `chain` (the leaf, then intermediates in any order) verifies up to, the
/// nearest first.
fn issuers<'a>(chain: &'a [Certificate], cas: &'a [Certificate]) -> Vec<&'a Certificate> {
    let Some((leaf, rest)) = chain.split_first() else { return Vec::new() };
    let intermediates = rest.iter().take(MAX_INTERMEDIATES).filter(|one| one.is_ca());
    let mut unused: Vec<_> = cas.iter().chain(intermediates).collect();
    // A breadth-first search: each certificate that is reached adds those that signed it.
    let mut reached = vec![leaf];
    for position in 0..=MAX_INTERMEDIATES {
        let Some(&certificate) = reached.get(position) else { break };
        reached.extend(unused.extract_if(.., |issuer| certificate.is_signed_by(issuer)));
    }
    reached.into_iter().skip(1).filter(|issuer| cas.contains(issuer)).collect()
}

/// The one of `roots` that `chain` verifies up to; of several, the one that lasts longest. `None`
/// is also the answer for a signature that we cannot check: [`verify`](super::verify) tells which.
pub fn issuer_in<'a>(
    chain: &'a [Certificate],
    roots: &'a [Certificate],
) -> Option<&'a Certificate> {
    issuers(chain, roots).into_iter().max_by_key(|root| root.not_after())
}

/// Describes `leaf` together with its `intermediates`: which of `cas` it leads to, and when the
/// first certificate of the chain expires.
pub fn describe(
    leaf: &Certificate,
    intermediates: &[Certificate],
    cas: &[Certificate],
) -> CertInfo {
    let chain = [std::slice::from_ref(leaf), intermediates].concat();
    let mut info = leaf.info().clone();
    info.signed_by = issuers(&chain, cas).iter().map(|ca| ca.fingerprint().to_owned()).collect();
    info.intermediates_end = intermediates.iter().map(Certificate::not_after).min();
    if let Some(end) = info.intermediates_end {
        info.dates.not_after = leaf.not_after().min(end);
    }
    info
}

pub fn bundle(cas: &[Certificate]) -> TrustBundle {
    TrustBundle(cas.iter().map(|ca| ca.info().clone()).collect())
}

/// Adds those of `known` that lead on from the end of `chain`. Kubernetes' signer returns the leaf
/// alone, and a server that trusts only the root needs the rest.
pub fn complete(mut chain: Vec<Certificate>, known: &[Certificate], now: Time) -> Vec<Certificate> {
    while chain.len() <= MAX_INTERMEDIATES {
        let Some(issuer) = next_intermediate(&chain, known, now) else { break };
        chain.push(issuer.clone());
    }
    chain
}

/// Finds the longest-lasting intermediate in `known` that signed the last certificate of `chain`.
/// Failing that it takes one whose signature we cannot check, since a server passes over an
/// intermediate that it does not need.
fn next_intermediate<'a>(
    chain: &[Certificate],
    known: &'a [Certificate],
    now: Time,
) -> Option<&'a Certificate> {
    let last = chain.last()?;
    known
        .iter()
        .filter(|issuer| {
            !chain.contains(issuer) && last.signature_by(issuer) != Signature::NotTheirs
        })
        .filter(|issuer| now < issuer.not_after())
        // A root signs itself, and does not belong in a chain.
        .filter(|issuer| issuer.signature_by(issuer) == Signature::NotTheirs)
        .max_by_key(|issuer| (last.is_signed_by(issuer), issuer.not_after()))
}
