//! Kubelet's self-signed serving pair: whether it is that, and its renewal.

use std::path::{Path, PathBuf};

use nodekeeper_core::cert::clocks::Clocks;
use nodekeeper_core::cert::self_signed::SelfSigned;
use nodekeeper_core::config::Config;
use nodekeeper_core::node::serving_expiry::Renewer;
use nodekeeper_core::{Reason, Result};
use nodekeeper_crypto::pki::{self, Contents, Pair, PrivateKey};

use crate::host::files::Expected;
use crate::host::{FileSpec, Host};
use crate::node::kubeconfig::MAX_PEM_BYTES;
use crate::node::serving::{ServingCert, Source};
use crate::sources::owners::check_unowned;

/// Who renews `serving`. The daemon, doctor and `certs` all go by this.
pub fn renewer(host: &Host, config: &Config, serving: &ServingCert) -> Renewer {
    let renewer = match SelfSignedPair::read(host, config, serving) {
        Ok(Found::Ours(_)) => Renewer::Agent,
        Ok(Found::LeftTo(renewer)) => renewer,
        Err(_) => Renewer::Operator,
    };
    if renewer == Renewer::Operator && is_asset(host, config, &[&serving.path]) == Ok(true) {
        return Renewer::AssetSource;
    }
    renewer
}

pub enum Found {
    Ours(Box<SelfSignedPair>),
    LeftTo(Renewer),
}

/// Kubelet's own pair, which the configuration lets the agent renew.
pub struct SelfSignedPair {
    /// The certificate's file, with links followed.
    path: PathBuf,
    version: Expected,
    certificate: SelfSigned,
    key: PrivateKey,
}

impl SelfSignedPair {
    /// Fails if a file cannot be read.
    pub fn read(host: &Host, config: &Config, serving: &ServingCert) -> Result<Found> {
        if serving.source == Source::Cluster {
            return Ok(Found::LeftTo(Renewer::Kubelet));
        }
        if serving.source != Source::CertDir {
            return Ok(Found::LeftTo(Renewer::Operator));
        }
        let path = host.files.follow(&serving.path)?;
        let version = host.files.expect(&path)?;
        let pem = host.files.read_required(&path, MAX_PEM_BYTES)?;
        let Some(certificate) = recognize(pem.expose()) else {
            return Ok(Found::LeftTo(Renewer::Operator));
        };
        let key_path = serving.path.with_extension("key");
        if is_asset(host, config, &[&serving.path, &key_path])? {
            return Ok(Found::LeftTo(Renewer::AssetSource));
        }
        let key_pem = host.files.read(&key_path, MAX_PEM_BYTES)?;
        let Some(Ok(pair)) = key_pem.map(|key| Pair::from_pem(pem.expose(), key.expose())) else {
            return Ok(Found::LeftTo(Renewer::Nobody));
        };
        if !config.certificate.renew_self_signed {
            return Ok(Found::LeftTo(Renewer::AgentIfAllowed));
        }
        Ok(Found::Ours(Box::new(Self { path, version, certificate, key: pair.key().clone() })))
    }

    /// The pair that follows this one, with the same key.
    pub fn sign_successor(&self, clocks: Clocks) -> Result<Pair> {
        pki::sign_with_new_ca(&self.key, &self.certificate.successor(clocks)?)
    }

    /// The key stays, so the change is one rename, and kubelet never finds halves that do not match.
    pub fn replace_with(self, host: &Host, successor: &Pair) -> Result<()> {
        let pem = successor.chain_pem();
        host.files.write(&self.path, pem.as_bytes(), &FileSpec::PUBLIC, self.version)
    }
}

fn is_asset(host: &Host, config: &Config, paths: &[&Path]) -> Result<bool> {
    let mut check = check_unowned(host, config);
    for path in paths {
        match check(path) {
            Ok(()) => {}
            Err(problem) if problem.reason == Reason::PathConflict => return Ok(true),
            Err(problem) => return Err(problem),
        }
    }
    Ok(false)
}

/// Kubelet's file holds the leaf and its CA, and nothing else.
fn recognize(pem: &[u8]) -> Option<SelfSigned> {
    let Contents { certificates, key: None } = Contents::read(pem).ok()?? else { return None };
    let [leaf, ca] = &certificates[..] else { return None };
    let describe = |certificate| pki::describe(certificate, &[], std::slice::from_ref(ca));
    SelfSigned::recognize(&describe(leaf), &describe(ca))
}
