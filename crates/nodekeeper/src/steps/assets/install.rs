//! Installs a batch of fetched assets: stage all, flush, save the ledger, rename.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use nodekeeper_core::assets::ledger::{Installed, keys_first};
use nodekeeper_core::assets::{MAX_FILE_BYTES, admission};
use nodekeeper_core::config::{Config, Target};
use nodekeeper_core::{Problem, Reason, Result};

use super::AssetStates;
use super::drift::DriftDetector;
use super::ledger_file::LedgerFile;
use super::state::AssetState;
use crate::host::{Host, STATE_DIR, Staged};
use crate::runtime::Context;
use crate::sources::content::check_replacement;

/// One asset's files, waiting beside their targets.
#[derive(Default)]
struct Change {
    staged: Vec<Staged>,
    /// For each of `staged`, its place in the order of renames.
    ranks: Vec<bool>,
    /// The files whose content is new, rather than put back or given another mode.
    renewed: Vec<PathBuf>,
}

pub fn install(
    cx: &Context,
    states: &mut AssetStates,
    ledger_file: &mut LedgerFile,
    drift: &mut DriftDetector,
) {
    for state in states.values().filter(|state| state.complete) {
        state
            .pending
            .contents
            .keys()
            .filter_map(|path| path.parent())
            .for_each(|dir| ledger_file.note_dir(dir));
    }
    ledger_file.save(cx.host);

    let changes = prepare(cx, states, ledger_file);
    let (mut ranks, mut staged, mut renewed) = (Vec::new(), Vec::new(), Vec::new());
    for (name, change) in changes {
        ranks.extend(change.ranks);
        staged.extend(change.staged);
        renewed.push((name, change.renewed));
    }
    let flushed = cx.host.flush(&mut staged);
    for (name, renewed) in &renewed {
        let Some(state) = states.get_mut(name) else { continue };
        state.complete = false;
        match &flushed {
            Ok(()) => record(cx.host, name, state, !renewed.is_empty(), ledger_file, drift),
            Err(problem) => state.problem = Some(problem.clone()),
        }
    }
    if flushed.is_err() {
        return;
    }
    ledger_file.save(cx.host);

    let mut ranked: Vec<_> = ranks.into_iter().zip(staged).collect();
    ranked.sort_by_key(|(rank, _)| *rank);
    // After a failed rename the drift detector finds the file wrong, tries again and reports why it cannot.
    let renamed = cx.host.commit(ranked.into_iter().map(|(_, staged)| staged).collect());
    if renamed.is_ok() && cx.host.plan().is_none() {
        announce(&renewed);
    }
}

/// Stages every asset that may be installed. One that cannot be staged may hold back its partner.
fn prepare(
    cx: &Context,
    states: &mut AssetStates,
    ledger_file: &LedgerFile,
) -> BTreeMap<String, Change> {
    let mut changes = BTreeMap::new();
    loop {
        let assets = states.iter().map(|(name, state)| admission::Asset {
            name,
            path: state.asset.single_path(),
            installed: ledger_file.files(name),
            fetched: state.complete.then_some(&state.pending.files),
        });
        let mut deferrals = admission::deferrals(&assets.collect::<Vec<_>>());
        changes.retain(|name, _| !deferrals.contains_key(name));
        let mut failed = false;
        for (name, state) in states.iter_mut().filter(|(_, state)| state.complete) {
            state.deferral = deferrals.remove(name);
            if state.deferral.is_some() || changes.contains_key(name) {
                continue;
            }
            match stage(cx, name, state, ledger_file) {
                Ok(change) => drop(changes.insert(name.clone(), change)),
                Err(problem) => {
                    (state.problem, state.complete, failed) = (Some(problem), false, true)
                }
            }
        }
        if !failed {
            return changes;
        }
    }
}

fn stage(cx: &Context, name: &str, state: &AssetState, ledger_file: &LedgerFile) -> Result<Change> {
    let (host, spec) = (cx.host, state.spec.clone()?);
    let mut change = Change::default();
    for (path, entry) in &state.pending.files {
        let Some(content) = state.pending.contents.get(path) else { continue };
        check_target(host, &cx.config, &state.asset.target, path)?;
        if host.holds(path, content.expose(), &spec) {
            continue;
        }
        let on_disk = host.read(path, MAX_FILE_BYTES).ok().flatten();
        let recorded = ledger_file.files(name).and_then(|files| files.get(path));
        if on_disk.as_ref() != Some(content)
            && recorded.is_none_or(|old| old.sha256 != entry.sha256)
        {
            if let Some(old) = &on_disk {
                check_replacement(path, old, content, cx.now)?;
            }
            if !ledger_file.ledger.written.contains(path) {
                host.back_up(path)?;
            }
            change.renewed.push(path.clone());
        }
        change.staged.push(host.stage(path, content.expose(), &spec)?);
        change.ranks.push(keys_first(entry));
    }
    Ok(change)
}

/// Finds before the first rename what would otherwise stop a later one, or lead it astray.
fn check_target(host: &Host, config: &Config, target: &Target, path: &Path) -> Result<()> {
    let refuse = |reason, why: &str, remedy| {
        Err(Problem::new(reason, format!("{} {why}", path.display()), remedy))
    };
    if let (Target::Dir(dir), Some(parent)) = (target, path.parent())
        && parent != &**dir
        && !host.follow(parent).starts_with(host.follow(dir))
    {
        return refuse(Reason::UnsafeName, "is behind a link that leaves `dir`", "remove the link");
    }
    let is_cloud_config = *path == *config.cloud_config.path && config.cloud_config.has_content();
    if is_cloud_config || path.starts_with(STATE_DIR) {
        return refuse(Reason::PathConflict, "is nodekeeper's own", "install the asset elsewhere");
    }
    if host.metadata(path).is_some_and(|entry| entry.is_dir()) && !host.list(path)?.is_empty() {
        return refuse(Reason::FileUnwritable, "is a directory with files in it", "move it away");
    }
    Ok(())
}

/// Files that have left a set stay on the disk, and are no longer looked after.
fn record(
    host: &Host,
    name: &str,
    state: &mut AssetState,
    renewed: bool,
    ledger_file: &mut LedgerFile,
    drift: &mut DriftDetector,
) {
    let pending = std::mem::take(&mut state.pending);
    for (path, entry) in &pending.files {
        let Some(content) = pending.contents.get(path) else { continue };
        drift.wrote(host, path, entry, content);
        ledger_file.ledger.written.insert(path.clone());
    }
    let old = ledger_file.ledger.assets.get(name);
    let mut owed_restarts = old.map(|old| old.owed_restarts.clone()).unwrap_or_default();
    if renewed {
        owed_restarts.extend(state.asset.restart_units.iter().cloned());
    }
    let (Target::File(target) | Target::Dir(target)) = &state.asset.target;
    let from = state.asset.from.clone();
    let new = Installed { from, target: target.to_path_buf(), files: pending.files, owed_restarts };
    ledger_file.dirty |= old != Some(&new);
    ledger_file.ledger.assets.insert(name.to_owned(), new);
}

fn announce(renewed: &[(String, Vec<PathBuf>)]) {
    for (name, paths) in renewed {
        match &paths[..] {
            [] => {}
            [path] => tracing::info!("asset {name}: wrote {}", path.display()),
            _ => tracing::info!("asset {name}: wrote {} files", paths.len()),
        }
    }
}
