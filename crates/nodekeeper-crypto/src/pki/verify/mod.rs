//! Verifies a chain by the rules of Go 1.22 to 1.24, which Kubernetes 1.30 to 1.34 are built with.
//! Where those releases differ, the answer is `Unknown`.

mod extensions;
mod names;
mod rules;

use nodekeeper_core::Fingerprint;
use nodekeeper_core::cert::verification::{Link, Purpose, Refusal, Verification};
use x509_parser::certificate::X509Certificate;

use super::certificate::{self, Certificate};
use super::signature::{self, Signature};

/// Go's own limit. It bounds the work for a file of certificates that all have one name.
const MAX_SIGNATURE_CHECKS: usize = 100;

/// What Go makes of `chain` (the leaf, then intermediates in any order) if it trusts `roots`.
/// Dates and the host's name are left to the caller.
pub fn verify(chain: &[Certificate], roots: &[Certificate], purpose: Purpose) -> Verification {
    let chain = parse_all(chain);
    let roots = parse_all(roots);
    let Some((leaf, intermediates)) = chain.split_first() else {
        return Verification::Refused(Refusal::UnknownAuthority);
    };
    let mut search = Search {
        intermediates,
        roots: &roots,
        purpose,
        signature_checks: 0,
        trusted: Vec::new(),
        refusal: None,
        doubt: None,
    };
    let path = [Step { member: leaf, signature: Signature::Good }];
    if roots.iter().any(|root| root.certificate == leaf.certificate) {
        search.judge(&path, leaf);
    }
    search.extend(&path);
    search.finish()
}

/// Whether the key of `ca` has signed it, and Go is known to take it as a root for any purpose.
pub(super) fn is_sound_root(ca: &Certificate) -> bool {
    let Some(x509) = certificate::parse(ca.der()) else { return false };
    if signature::check(&x509, &x509) != Signature::Good {
        return false;
    }
    // As its own issuer it meets every rule for a root, and the rule for signatures too.
    let member = Member { certificate: ca, x509 };
    let step = Step { member: &member, signature: Signature::Good };
    let path = [step.clone(), step];
    [Purpose::Server, Purpose::Client].into_iter().all(|purpose| {
        let objections = rules::objections(&path, purpose);
        objections.refusal.is_none() && objections.doubt.is_none()
    })
}

/// A certificate that may become part of a path.
struct Member<'a> {
    certificate: &'a Certificate,
    x509: X509Certificate<'a>,
}

fn parse_all(certificates: &[Certificate]) -> Vec<Member<'_>> {
    let mut members = Vec::new();
    for certificate in certificates {
        if let Some(x509) = certificate::parse(certificate.der()) {
            members.push(Member { certificate, x509 });
        }
    }
    members
}

impl Member<'_> {
    /// Whether both are issues of one certificate. A path takes only one, so that it has no loop.
    fn is_same_holder(&self, other: &Self) -> bool {
        let (this, that) = (self.certificate.info(), other.certificate.info());
        self.x509.subject().as_raw() == other.x509.subject().as_raw()
            && this.key_fingerprint == that.key_fingerprint
            && this.sans == that.sans
    }

    fn as_issuer(&self) -> Link {
        Link::Issuer(self.certificate.common_name().map(str::to_owned))
    }
}

/// One certificate of a path, which starts at the leaf.
#[derive(Clone)]
struct Step<'a> {
    member: &'a Member<'a>,
    /// Its signature on the certificate before it.
    signature: Signature,
}

/// What stands against one path.
#[derive(Default)]
struct Objections {
    refusal: Option<Refusal>,
    /// What we cannot check.
    doubt: Option<String>,
}

impl Objections {
    fn refuse(&mut self, refusal: Refusal) {
        self.refusal.get_or_insert(refusal);
    }

    fn doubt(&mut self, why: String) {
        self.doubt.get_or_insert(why);
    }
}

/// Finds every path from the leaf to a root by signatures alone, and then judges each.
struct Search<'a> {
    intermediates: &'a [Member<'a>],
    roots: &'a [Member<'a>],
    purpose: Purpose,
    signature_checks: usize,
    trusted: Vec<Fingerprint>,
    /// Why the first path that Go refuses is refused.
    refusal: Option<Refusal>,
    /// What cannot be checked in the first path that Go may take.
    doubt: Option<String>,
}

impl<'a> Search<'a> {
    fn extend(&mut self, path: &[Step<'a>]) {
        for root in self.roots {
            if let Some(longer) = self.followed_by(path, root) {
                self.judge(&longer, root);
            }
        }
        for intermediate in self.intermediates {
            if let Some(longer) = self.followed_by(path, intermediate) {
                self.extend(&longer);
            }
        }
    }

    /// `path` and then `issuer`, if that may have signed the last certificate of `path`.
    fn followed_by(&mut self, path: &[Step<'a>], issuer: &'a Member<'a>) -> Option<Vec<Step<'a>>> {
        let last = &path.last()?.member.x509;
        if last.issuer().as_raw() != issuer.x509.subject().as_raw()
            || path.iter().any(|step| step.member.is_same_holder(issuer))
        {
            return None;
        }
        if self.signature_checks == MAX_SIGNATURE_CHECKS {
            self.doubt.get_or_insert_with(|| "too many certificates have its issuer's name".into());
            return None;
        }
        self.signature_checks += 1;
        let signature = signature::check(last, &issuer.x509);
        if signature == Signature::NotTheirs {
            return None;
        }
        let mut longer = path.to_vec();
        longer.push(Step { member: issuer, signature });
        Some(longer)
    }

    /// Notes what Go makes of a `path` that ends at `root`.
    fn judge(&mut self, path: &[Step], root: &Member) {
        let objections = rules::objections(path, self.purpose);
        let root = root.certificate.fingerprint();
        if let Some(refusal) = objections.refusal {
            self.refusal.get_or_insert(refusal);
        } else if let Some(doubt) = objections.doubt {
            self.doubt.get_or_insert(doubt);
        } else if !self.trusted.contains(root) {
            self.trusted.push(root.clone());
        }
    }

    /// One path is enough for Go, so a path that it may take counts for more than one it refuses.
    fn finish(self) -> Verification {
        if !self.trusted.is_empty() {
            return Verification::Trusted(self.trusted);
        }
        match self.doubt {
            Some(why) => Verification::Unknown(why),
            None => Verification::Refused(self.refusal.unwrap_or(Refusal::UnknownAuthority)),
        }
    }
}
