//! Signs a temporary certificate with a CA's key that is on this node.

use nodekeeper_core::Result;
use nodekeeper_core::cert::clocks::{self, Clocks};
use nodekeeper_core::cert::issuer::IssuerKind;
use nodekeeper_crypto::pki::{self, Pair, PrivateKey};

use crate::pki::{Issuer, Reply, Request};

pub struct TemporaryIssuer<'a, F> {
    /// Reads the CA's certificate and key, once they are needed.
    pub ca: F,
    /// Reads the clocks, once they are needed.
    pub clocks: &'a dyn Fn() -> Clocks,
}

impl<F: Fn() -> Result<Pair>> Issuer for TemporaryIssuer<'_, F> {
    fn serves(&self, kind: IssuerKind) -> bool {
        kind == IssuerKind::Temporary
    }

    fn submit(&mut self, request: &Request) -> Result<Reply> {
        let ca = (self.ca)()?;
        let clocks = (self.clocks)();
        let old = request.current.map(|pair| pair.info(&[]).dates);
        let dates = clocks::temporary(old.as_ref(), &ca.leaf().info().dates, clocks)?;
        let key = PrivateKey::generate();
        let leaf = pki::sign(&ca, &key, request.profile, dates.not_before, dates.not_after)?;
        Ok(Reply::Issued(pki::complete(vec![leaf], ca.chain(), clocks.own), key))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use nodekeeper_core::cert::issuer::TEMPORARY_LIFE;
    use nodekeeper_core::cert::profile::CertProfile;

    use super::*;

    #[test]
    fn a_certificate_lasts_an_hour_whatever_its_profile_asks_and_never_outlasts_the_ca() {
        let read = |name| std::fs::read(format!("../nodekeeper-crypto/tests/fixtures/pki/{name}"));
        let ca = Pair::from_pem(&read("ca.crt").unwrap(), &read("pkcs1.key").unwrap()).unwrap();
        let day = Duration::from_secs(86400);
        let life = |left: Duration| {
            let (now, kind) = (ca.not_after() - left, IssuerKind::Temporary);
            let profile = &CertProfile::kubelet_client(&"n".parse().unwrap(), Some(day));
            let request = Request { kind, profile, pending: None, current: None };
            let clocks = &|| Clocks { own: now, imds: None };
            match (TemporaryIssuer { ca: || Ok(ca.clone()), clocks }).submit(&request) {
                Ok(Reply::Issued(chain, _)) => Some((chain[0].not_after() - now).unsigned_abs()),
                _ => None,
            }
        };
        assert_eq!(life(day), Some(TEMPORARY_LIFE));
        assert_eq!(life(TEMPORARY_LIFE / 2), Some(TEMPORARY_LIFE / 2));
    }
}
