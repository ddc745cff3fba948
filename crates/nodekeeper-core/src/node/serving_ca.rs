//! Whether the serving certificate that the cluster gave kubelet has to move to another CA.

use std::path::Path;

use crate::cert::info::CertInfo;
use crate::cert::trust::TrustBundle;
use crate::{Problem, Reason, Time};

/// Each certificate is described with the CAs of `bundle`.
pub struct ServingCa<'a> {
    pub bundle: &'a TrustBundle,
    pub serving: &'a CertInfo,
    pub client: Option<&'a CertInfo>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    /// It is from the bundle's first CA, or from a CA on which the bundle has no say.
    InPlace,
    /// It is from an earlier CA, and so is kubelet's client certificate.
    AwaitsSigner,
    /// It is from an earlier CA, and the cluster is known to sign with the first.
    Due,
}

impl ServingCa<'_> {
    /// `has_signed_clients` says whether the serving certificate's issuer has signed one of the
    /// node's client certificates. That tells a CA which has left the bundle from a separate one.
    pub fn standing(&self, has_signed_clients: impl FnOnce() -> bool, now: Time) -> Standing {
        // Kubelet itself replaces one that has expired.
        if self.serving.dates.is_expired(now) || self.bundle.is_from_first_ca(self.serving, now) {
            return Standing::InPlace;
        }
        let has_signer_moved =
            self.client.is_some_and(|client| self.bundle.is_from_first_ca(client, now));
        if self.serving.signed_by.is_empty() {
            let was_dropped = has_signer_moved && has_signed_clients();
            return if was_dropped { Standing::Due } else { Standing::InPlace };
        }
        if !self.bundle.has_superseded(self.serving, now) {
            return Standing::InPlace;
        }
        if has_signer_moved { Standing::Due } else { Standing::AwaitsSigner }
    }
}

impl Standing {
    /// The warning for the certificate at `path`, if it is not being replaced.
    pub fn warning(self, path: &Path) -> Option<Problem> {
        let remedy = match self {
            Self::InPlace => return None,
            Self::AwaitsSigner => "have kube-controller-manager sign with the first CA",
            Self::Due => "set [cluster] sync_ca = true, and keep the daemon running",
        };
        Some(from_old_ca(path, remedy))
    }
}

pub fn from_old_ca(path: &Path, remedy: &str) -> Problem {
    let message = format!(
        "kubelet's serving certificate {} is not from the first CA of [cluster] ca",
        path.display()
    );
    Problem::new(Reason::ServingCertificateOldCa, message, remedy)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cert::samples::{T, ca, issued, signed_by};

    /// The signers are named, and one that is not among `cas` is unknown to the bundle.
    fn standing(cas: &[&str], serving: &str, client: &str, has_signed_clients: bool) -> Standing {
        let bundle = &TrustBundle(cas.iter().map(|name| ca(name, 900)).collect());
        let from = |name| {
            if cas.contains(&name) { signed_by(name, issued(T, 100)) } else { issued(T, 100) }
        };
        ServingCa { bundle, serving: &from(serving), client: Some(&from(client)) }
            .standing(|| has_signed_clients, T)
    }

    #[test]
    fn it_moves_once_the_first_ca_has_signed_the_client_certificate() {
        assert_eq!(standing(&["old", "new"], "old", "old", true), Standing::InPlace);
        assert_eq!(standing(&["new", "old"], "old", "old", true), Standing::AwaitsSigner);
        assert_eq!(standing(&["new", "old"], "old", "new", false), Standing::Due);
        assert_eq!(standing(&["new", "old"], "new", "new", true), Standing::InPlace);
    }

    #[test]
    fn a_ca_outside_the_bundle_counts_only_if_it_has_signed_the_nodes_client_certificates() {
        assert_eq!(standing(&["new"], "old", "new", true), Standing::Due);
        assert_eq!(standing(&["new"], "separate", "new", false), Standing::InPlace);
        assert_eq!(standing(&["servers"], "nodes", "nodes", true), Standing::InPlace);
    }
}
