//! Signs a temporary certificate with the cluster's CA key, on a node that has that.

use nodekeeper_core::Result;
use nodekeeper_core::cert::info::BACKDATE;
use nodekeeper_core::cert::issuer::{IssuerKind, TEMPORARY_LIFE};
use nodekeeper_core::cert::trust::ca_trouble;
use nodekeeper_crypto::pki::{self, PrivateKey};

use crate::node::recovery::no_recovery;
use crate::node::trust::Cluster;
use crate::pki::{Issuer, Reply, Request};
use crate::runtime::Context;

pub struct CaKeyIssuer<'a> {
    pub cx: &'a Context<'a>,
    pub cluster: &'a Result<Cluster>,
}

impl Issuer for CaKeyIssuer<'_> {
    fn serves(&self, kind: IssuerKind) -> bool {
        kind == IssuerKind::CaKey
    }

    fn submit(&mut self, request: &Request) -> Result<Reply> {
        let (cx, key) = (self.cx, PrivateKey::generate());
        let path = cx.config.certificate.ca_key.as_ref().ok_or_else(no_recovery)?;
        let ca = self.cluster.clone()?.signer(cx.host, path)?;
        if let Some(problem) =
            ca_trouble(ca.not_after(), cx.now).filter(|_| cx.now >= ca.not_after())
        {
            return Err(problem);
        }
        let end = (cx.now + TEMPORARY_LIFE).min(ca.not_after());
        let leaf = pki::sign(&ca, &key, request.profile, cx.now - BACKDATE, end)?;
        Ok(Reply::Issued(pki::complete(vec![leaf], ca.chain(), cx.now), key))
    }
}
