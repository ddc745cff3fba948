//! Installs a batch of fetched assets: stage all, flush, save the ledger, rename.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use nodekeeper_core::assets::ledger::{Installed, keys_first};
use nodekeeper_core::assets::{MAX_FILE_BYTES, admission};
use nodekeeper_core::config::{Config, Target};
use nodekeeper_core::{Problem, Reason, Result};

use super::Slots;
use super::book::{Book, single_path};
use super::guard::Guard;
use super::open::check_replacement;
use super::slot::Slot;
use crate::agent::Cycle;
use crate::host::{Host, STATE_DIR, Staged};

/// One asset's files, waiting beside their targets.
#[derive(Default)]
struct Change {
    staged: Vec<Staged>,
    /// For each of `staged`, its place in the order of renames.
    ranks: Vec<bool>,
    /// The files whose content is new, rather than put back or given another mode.
    renewed: Vec<PathBuf>,
}

pub fn install(cx: &Cycle, slots: &mut Slots, book: &mut Book, guard: &mut Guard) {
    for slot in slots.values().filter(|slot| slot.complete) {
        slot.haul
            .contents
            .keys()
            .filter_map(|path| path.parent())
            .for_each(|dir| book.note_dir(dir));
    }
    book.save(cx.host);

    let changes = prepare(cx, slots, book);
    let (mut ranks, mut staged, mut renewed) = (Vec::new(), Vec::new(), Vec::new());
    for (name, change) in changes {
        ranks.extend(change.ranks);
        staged.extend(change.staged);
        renewed.push((name, change.renewed));
    }
    let flushed = cx.host.flush(&mut staged);
    for (name, renewed) in &renewed {
        let Some(slot) = slots.get_mut(name) else { continue };
        slot.complete = false;
        match &flushed {
            Ok(()) => record(cx.host, name, slot, !renewed.is_empty(), book, guard),
            Err(problem) => slot.problem = Some(problem.clone()),
        }
    }
    if flushed.is_err() {
        return;
    }
    book.save(cx.host);

    let mut ranked: Vec<_> = ranks.into_iter().zip(staged).collect();
    ranked.sort_by_key(|(rank, _)| *rank);
    // After a failed rename the guard finds the file wrong, tries again and reports why it cannot.
    let renamed = cx.host.commit(ranked.into_iter().map(|(_, staged)| staged).collect());
    if renamed.is_ok() && cx.host.plan().is_none() {
        announce(&renewed);
    }
}

/// Stages every asset that may be installed. One that cannot be staged may hold back its partner.
fn prepare(cx: &Cycle, slots: &mut Slots, book: &Book) -> BTreeMap<String, Change> {
    let mut changes = BTreeMap::new();
    loop {
        let assets = slots.iter().map(|(name, slot)| admission::Asset {
            name,
            path: single_path(&slot.asset),
            installed: book.files(name),
            fetched: slot.complete.then_some(&slot.haul.files),
        });
        let mut holds = admission::holds(&assets.collect::<Vec<_>>());
        changes.retain(|name, _| !holds.contains_key(name));
        let mut failed = false;
        for (name, slot) in slots.iter_mut().filter(|(_, slot)| slot.complete) {
            slot.hold = holds.remove(name);
            if slot.hold.is_some() || changes.contains_key(name) {
                continue;
            }
            match stage(cx, name, slot, book) {
                Ok(change) => drop(changes.insert(name.clone(), change)),
                Err(problem) => {
                    (slot.problem, slot.complete, failed) = (Some(problem), false, true)
                }
            }
        }
        if !failed {
            return changes;
        }
    }
}

fn stage(cx: &Cycle, name: &str, slot: &Slot, book: &Book) -> Result<Change> {
    let (host, spec) = (cx.host, slot.spec.clone()?);
    let mut change = Change::default();
    for (path, entry) in &slot.haul.files {
        let Some(content) = slot.haul.contents.get(path) else { continue };
        check_target(host, &cx.config, &slot.asset.target, path)?;
        if host.holds(path, content.expose(), &spec) {
            continue;
        }
        let on_disk = host.read(path, MAX_FILE_BYTES).ok().flatten();
        let recorded = book.files(name).and_then(|files| files.get(path));
        if on_disk.as_ref() != Some(content)
            && recorded.is_none_or(|old| old.sha256 != entry.sha256)
        {
            if let Some(old) = &on_disk {
                check_replacement(path, old, content, cx.now)?;
            }
            if !book.ledger.written.contains(path) {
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
    slot: &mut Slot,
    renewed: bool,
    book: &mut Book,
    guard: &mut Guard,
) {
    let haul = std::mem::take(&mut slot.haul);
    for (path, entry) in &haul.files {
        let Some(content) = haul.contents.get(path) else { continue };
        guard.wrote(host, path, entry, content);
        book.ledger.written.insert(path.clone());
    }
    let old = book.ledger.assets.get(name);
    let mut owed_restarts = old.map(|old| old.owed_restarts.clone()).unwrap_or_default();
    if renewed {
        owed_restarts.extend(slot.asset.restart_units.iter().cloned());
    }
    let (Target::File(target) | Target::Dir(target)) = &slot.asset.target;
    let from = slot.asset.from.clone();
    let new = Installed { from, target: target.to_path_buf(), files: haul.files, owed_restarts };
    book.dirty |= old != Some(&new);
    book.ledger.assets.insert(name.to_owned(), new);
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
