//! Signs a control-plane certificate again, for the same key, with the CA that signed it before.

use nodekeeper_core::cert::clocks::successor;
use nodekeeper_core::cert::issuer::IssuerKind;
use nodekeeper_core::{Problem, Result};
use nodekeeper_crypto::pki;

use crate::host::Host;
use crate::node::control_plane::{LeafFile, check_kubeadm_is_idle};
use crate::pki::clocks::ClockReader;
use crate::pki::{Issuer, Reply, Request};

pub struct ControlPlaneIssuer<'a> {
    pub host: &'a Host,
    pub file: &'a LeafFile,
    pub clocks: &'a ClockReader<'a>,
}

impl Issuer for ControlPlaneIssuer<'_> {
    fn serves(&self, kind: IssuerKind) -> bool {
        kind == IssuerKind::ControlPlaneCa
    }

    fn submit(&mut self, request: &Request) -> Result<Reply> {
        check_kubeadm_is_idle(self.host)?;
        // If the file has changed since it was read, the store refuses to install the result.
        let old = self.file.content.as_ref().map_err(Problem::clone)?;
        let clocks = self.clocks.read();
        let ca = self.file.signer(self.host, clocks.own)?;
        let life = request.profile.lifetime.unwrap_or(old.info.dates.life());
        let dates = successor(&old.info.dates, life, &ca.leaf().info().dates, clocks)?;
        let leaf = pki::sign_again(&ca, &old.pair, dates.not_before, dates.not_after)?;
        Ok(Reply::Issued(vec![leaf], old.pair.key().clone()))
    }
}
