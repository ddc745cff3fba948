//! Performs what the renewal machine asks for, on a store and with some issuers.

pub mod auth;
pub mod clocks;
pub mod control_plane;
mod driver;
pub mod issuers;
pub mod proof;
pub mod recovery_trial;
pub mod self_signed;
pub mod stores;

use nodekeeper_core::cert::issuer::IssuerKind;
use nodekeeper_core::cert::profile::CertProfile;
use nodekeeper_core::cert::renewal::{Answer, Renewal, Snapshot};
use nodekeeper_core::cert::state::{Pending, RenewalState};
use nodekeeper_core::{Fingerprint, Result};
use nodekeeper_crypto::pki::{Certificate, Pair, PrivateKey};

pub use self::driver::{Outcome, drive, now};

/// Where one certificate is kept, and who reads it. Pairs are named by their leaf's fingerprint.
pub trait Store {
    /// Reads the store, and all else that the machine decides on. Fails if its mount hangs.
    fn observe(&mut self, renewal: &Renewal) -> Result<Snapshot>;

    /// A pair that was in the last snapshot.
    fn pair(&self, fingerprint: &Fingerprint) -> Option<Pair>;

    /// The CAs of the last snapshot.
    fn roots(&self) -> Vec<Certificate>;

    /// Writes nothing if the state is unchanged.
    fn save(&mut self, state: &RenewalState) -> Result<()>;

    /// Has the reader use `pair`, which is new or one of the store's own. The change is one rename.
    fn install(&mut self, pair: &Pair) -> Result<()>;

    /// Restarts the reader, so that it loads what is in the store.
    fn reload_consumer(&mut self) -> Result<()>;

    /// Whether the reader is being given the certificate that it joins with, so that nothing was lost.
    fn is_joining(&self, _renewal: &Renewal) -> bool {
        false
    }

    /// Moves a corrupt pair away. It is called only for a place that the snapshot calls ours.
    fn set_aside(&mut self) -> Result<()> {
        Ok(())
    }

    /// Whether the server accepts `pair`. It is called only if the snapshot has `can_verify`.
    fn verify(&self, _pair: &Pair) -> Result<bool> {
        Ok(true)
    }
}

/// What an issuer is asked for.
pub struct Request<'a> {
    pub kind: IssuerKind,
    pub profile: &'a CertProfile,
    /// The CSR and its key, for an issuer that takes CSRs.
    pub pending: Option<&'a Pending>,
    /// The pair that is to be replaced, in date or not.
    pub current: Option<&'a Pair>,
}

pub enum Reply {
    /// A chain that starts with the new certificate, and the key that it should be for. The driver
    /// checks both.
    Issued(Vec<Certificate>, PrivateKey),
    Other(Answer),
}

/// A source of certificates. Each call is one bounded attempt.
pub trait Issuer {
    /// Whether this issuer takes the requests of that `kind`.
    fn serves(&self, kind: IssuerKind) -> bool;

    /// Sends a CSR, or signs on the spot.
    fn submit(&mut self, request: &Request) -> Result<Reply>;

    /// Asks after the CSR that was sent. An issuer that answers on the spot has nothing outstanding.
    fn poll(&mut self, _request: &Request) -> Result<Reply> {
        Ok(Reply::Other(Answer::Gone))
    }
}
