//! Puts a new pair where kubelet will find it: in the store, with the kubeconfig naming that.

use nodekeeper_core::config::Restart;
use nodekeeper_core::node::kubeconfig;
use nodekeeper_core::{Problem, Reason, Result};
use nodekeeper_crypto::pki::Pair;

use super::state::StateFile;
use super::{Observed, restart};
use crate::host::FileSpec;

/// `old_is_rejected`: the server no longer accepts what kubelet holds, whatever its dates say.
pub fn pair(
    observed: &mut Observed,
    state: &mut StateFile,
    pair: &Pair,
    old_is_rejected: bool,
) -> Result<()> {
    let (cx, had_none) = (observed.cx, observed.valid().is_none());
    // The request took time, and `kubeadm reset` may have run meanwhile.
    observed.look_again();
    if observed.credentials.kubeconfig().is_none() && !cx.config.cluster.join {
        return Err(observed.not_joined());
    }
    restart::observe(observed, state);
    if old_is_rejected && let Some(loaded) = &mut state.loaded {
        loaded.certificate = None;
    }
    state.installed = Some(pair.leaf().fingerprint());
    // A lost note costs at most a restart of kubelet; a lost certificate costs the node.
    let _ = state.save(cx.host);
    observed.credentials.store.install(cx.host, pair, cx.now)?;
    point_at_store(observed)?;
    observed.look_again();
    if had_none && cx.config.kubelet.restart == Restart::WhenNeeded && cx.host.kubelet().is_none() {
        // Cuts short the pause of a kubelet that keeps exiting. A stopped one stays stopped.
        let _ = cx.host.try_restart(&cx.config.kubelet.unit);
    }
    Ok(())
}

/// Whether the kubeconfig is ours to edit, should it need that.
pub fn may_point_at_store(observed: &Observed) -> Result<()> {
    let credentials = &observed.credentials;
    match observed.cx.config.asset_at(&credentials.path).filter(|_| credentials.outside.is_some()) {
        None => Ok(()),
        Some(asset) => Err(Problem::new(
            Reason::PathConflict,
            format!(
                "asset {asset} writes kubelet's kubeconfig, which would never see a renewed certificate"
            ),
            format!(
                "have its client-certificate and client-key name {}",
                credentials.store.current_path().display()
            ),
        )),
    }
}

/// Has the kubeconfig name the store, writing one if the node has none.
pub fn point_at_store(observed: &mut Observed) -> Result<()> {
    may_point_at_store(observed)?;
    let (host, credentials) = (observed.cx.host, &observed.credentials);
    let (path, pair) = (host.follow(&credentials.path), credentials.store.current_path());
    let content = match host.read(&path, kubeconfig::MAX_BYTES)? {
        Some(_) if credentials.outside.is_none() => return Ok(()),
        Some(old) => kubeconfig::repoint(&path, old.expose(), &pair)?,
        None if observed.cx.config.cluster.join => {
            let server = &observed.cluster.as_ref().map_err(Problem::clone)?.server;
            kubeconfig::fresh(
                &path,
                &server.url,
                server.tls_server_name.as_deref(),
                &server.ca_pem,
                &pair,
            )?
        }
        None => return Ok(()),
    };
    host.back_up(&path)?;
    host.write(&path, content.expose(), &FileSpec { mode: None, ..FileSpec::PRIVATE })?;
    if host.plan().is_none() {
        tracing::info!("{} now takes its certificate from {}", path.display(), pair.display());
    }
    observed.look_again();
    Ok(())
}
