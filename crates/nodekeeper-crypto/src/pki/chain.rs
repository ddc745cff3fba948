//! Chains: which CAs one leads to, and which intermediates it lacks. Links go by signature alone.

use nodekeeper_core::Time;
use nodekeeper_core::cert::info::CertInfo;
use nodekeeper_core::cert::trust::TrustBundle;

use super::Certificate;

/// Longer than any real chain; it bounds the signatures that one call checks.
const MAX_INTERMEDIATES: usize = 16;

/// Those of `cas` that `chain` (the leaf, then intermediates in any order) verifies up to, the
/// nearest first.
fn issuers<'a>(chain: &'a [Certificate], cas: &'a [Certificate]) -> Vec<&'a Certificate> {
    let Some((leaf, rest)) = chain.split_first() else { return Vec::new() };
    let intermediates = rest.iter().take(MAX_INTERMEDIATES).filter(|one| one.is_ca());
    let mut unused: Vec<_> = cas.iter().chain(intermediates).collect();
    let (mut reached, mut next) = (vec![leaf], 0);
    while let Some(&certificate) = reached.get(next).filter(|_| next <= MAX_INTERMEDIATES) {
        reached.extend(unused.extract_if(.., |issuer| certificate.is_signed_by(issuer)));
        next += 1;
    }
    reached.into_iter().skip(1).filter(|issuer| cas.contains(issuer)).collect()
}

/// The one of `roots` that `chain` verifies up to; of several, the one that lasts longest.
pub fn issuer_in<'a>(
    chain: &'a [Certificate],
    roots: &'a [Certificate],
) -> Option<&'a Certificate> {
    issuers(chain, roots).into_iter().max_by_key(|root| root.not_after())
}

/// `leaf` with its `intermediates`, as one who trusts `cas` sees it.
pub fn describe(
    leaf: &Certificate,
    intermediates: &[Certificate],
    cas: &[Certificate],
) -> CertInfo {
    let (mut info, chain) =
        (leaf.info().clone(), [std::slice::from_ref(leaf), intermediates].concat());
    info.signed_by = issuers(&chain, cas).iter().map(|ca| ca.fingerprint().to_owned()).collect();
    info.intermediates_end = intermediates.iter().map(Certificate::not_after).min();
    info.dates.not_after = info.intermediates_end.into_iter().fold(leaf.not_after(), Time::min);
    info
}

pub fn bundle(cas: &[Certificate]) -> TrustBundle {
    TrustBundle(cas.iter().map(|ca| ca.info().clone()).collect())
}

/// Adds those of `known` that lead on from the end of `chain`. Kubernetes' signer returns the leaf
/// alone, and a server that trusts only the root needs the rest.
pub fn complete(mut chain: Vec<Certificate>, known: &[Certificate], now: Time) -> Vec<Certificate> {
    let is_intermediate = |one: &&Certificate| now < one.not_after() && !one.is_signed_by(one);
    while let Some(last) = chain.last().filter(|_| chain.len() <= MAX_INTERMEDIATES) {
        let issuers = known.iter().filter(|one| !chain.contains(one) && last.is_signed_by(one));
        let Some(issuer) = issuers.filter(is_intermediate).max_by_key(|one| one.not_after()) else {
            break;
        };
        chain.push(issuer.clone());
    }
    chain
}
