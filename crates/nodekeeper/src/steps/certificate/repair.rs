//! Makes the best of the certificates that are on disk already. It needs no network.

use nodekeeper_core::cert::renewal::{Dates, STOPGAP_LIFE};
use nodekeeper_core::{Problem, Reason, Result, text};
use nodekeeper_crypto::pki::Pair;

use super::Observed;
use super::install::point_at_store;
use super::state::StateFile;
use crate::node::credentials::{dates, filled, node_of};
use crate::runtime::log;

pub fn all(observed: &mut Observed, state: &mut StateFile) -> Result<()> {
    drop_misdated_stopgaps(observed, state)?;
    store(observed, state)?;
    kubeconfig(observed, state)?;
    if observed.credentials.kubeconfig().is_none() && observed.valid().is_some() {
        point_at_store(observed)?;
    }
    Ok(())
}

/// What the CA key signed while the clock ran ahead starts in the future once the clock is right.
/// Nobody accepts it, yet it has not expired, so it would stand in the way of every cure.
fn drop_misdated_stopgaps(observed: &mut Observed, state: &mut StateFile) -> Result<()> {
    let (host, now, store) = (observed.cx.host, observed.cx.now, &observed.credentials.store);
    let is_misdated = |dates: &Dates| now < dates.not_before && dates.life() <= STOPGAP_LIFE;
    let current = filled(&observed.credentials.current).map(dates).filter(is_misdated);
    if current.is_none_or(|current| state.stopgap != Some(current.fingerprint)) {
        return Ok(());
    }
    if let Some(loaded) = &mut state.loaded {
        loaded.certificate.take_if(|dates| is_misdated(dates));
    }
    // A clock that was ahead for hours has left several.
    for (file, _) in store.pairs(host).iter().filter(|(_, pair)| is_misdated(&dates(pair))) {
        host.remove(file)?;
    }
    host.remove(&store.current_path())?;
    observed.look_again();
    Ok(())
}

/// Gives kubelet's store a current pair that can be loaded, and a valid one if there is any.
fn store(observed: &mut Observed, state: &mut StateFile) -> Result<()> {
    let (host, now, credentials) = (observed.cx.host, observed.cx.now, &observed.credentials);
    let (store, current) = (&credentials.store, &credentials.current);
    match current {
        Ok(Some(pair)) if now < pair.not_after() => return Ok(()),
        Ok(None) if credentials.outside.is_some() => return Ok(()),
        // The file may be sound, and only out of our reach.
        Err(problem) if problem.reason == Reason::FileUnreadable => return Err(problem.clone()),
        _ => {}
    }
    let stored = store.pairs(host);
    let stored = stored.iter().map(|(file, pair)| (Some(file), pair));
    let outside = credentials.outside.as_ref().and_then(filled).map(|pair| (None, pair));
    let own =
        stored.chain(outside).filter(|(_, pair)| node_of(pair).as_ref() == Some(observed.name));
    // Even an expired pair is better than none: kubelet starts with it, and runs its static pods.
    let best = own.max_by_key(|(_, pair)| pair.not_after());
    let best = best.filter(|(_, pair)| now < pair.not_after() || filled(current).is_none());

    if let Some(plan) = host.plan() {
        let path = store.current_path();
        if current.is_err() {
            plan.note(format!("set {} aside", path.display()));
        }
        if let Some((_, pair)) = best {
            plan.note(format!("point {} at an earlier client certificate", path.display()));
            // The rest of the dry run goes by what would be there.
            observed.credentials.current = Ok(Some(pair.clone()));
        }
        return Ok(());
    }
    if let Err(problem) = current {
        host.set_aside(&store.current_path(), now)?;
        log::warn(&Problem::new(
            Reason::CertificateUnusable,
            format!("moved to /var/lib/nodekeeper/set-aside: {}", problem.message),
            "none is needed if the certificate step recovers",
        ));
    }
    if let Some((file, pair)) = best {
        state.installed = Some(pair.leaf().fingerprint());
        let _ = state.save(host);
        file.map_or_else(|| store.install(host, pair, now), |file| store.make_current(host, file))?;
        tracing::warn!(
            "fell back on an earlier client certificate, which ends at {}",
            text::timestamp(pair.not_after())
        );
    }
    observed.look_again();
    Ok(())
}

/// Moves a kubeconfig off its own certificate once that is due and the store has a better one.
/// No sooner, because `kubeadm init` edits the file too.
fn kubeconfig(observed: &mut Observed, state: &StateFile) -> Result<()> {
    let now = observed.cx.now;
    let Some(stored) = filled(&observed.credentials.current).filter(|pair| observed.is_valid(pair))
    else {
        return Ok(());
    };
    let is_ours = state.installed == Some(stored.leaf().fingerprint());
    let is_outdone = |own: &Pair| {
        let is_due = observed.policy.is_due(&dates(own), now);
        let is_newer =
            stored.leaf().not_before() >= own.leaf().not_before() && stored.leaf() != own.leaf();
        (is_due && stored.not_after() > own.not_after()) || (is_ours && is_newer)
    };
    match &observed.credentials.outside {
        Some(own) if filled(own).is_none_or(is_outdone) => point_at_store(observed),
        _ => Ok(()),
    }
}
