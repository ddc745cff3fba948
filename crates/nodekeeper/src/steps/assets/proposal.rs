//! Takes every proposed change through admission, and stages those that may go ahead.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nodekeeper_core::assets::ledger::{Entry, Files, Ledger, keys_first};
use nodekeeper_core::assets::names;
use nodekeeper_core::assets::pairs::{self, Deferral};
use nodekeeper_core::assets::replacement::{self, Intent};
use nodekeeper_core::config::{Config, Source};
use nodekeeper_core::{Problem, Result, Secret, Time};

use crate::host::{FileSpec, Host, Staged};
use crate::runtime::log;
use crate::sources::admission::{Admission, Admitted, Candidate};
use crate::sources::owners::{self, FileOwners};

/// Files of one asset that change together.
pub struct Proposal {
    pub asset: String,
    /// All that the asset's source holds now. `None` puts back what the ledger records.
    pub fetched: Option<Files>,
    pub files: Vec<NewFile>,
}

pub struct NewFile {
    pub path: PathBuf,
    pub entry: Entry,
    pub content: Arc<Secret>,
    pub spec: FileSpec,
}

pub struct Write {
    pub file: NewFile,
    pub admitted: Admitted,
}

pub enum Verdict {
    Admitted,
    Deferred(Deferral),
    Failed(Problem),
}

/// A proposal, and what has become of it.
pub struct Change {
    pub asset: String,
    pub fetched: Option<Files>,
    pub proposed: Vec<PathBuf>,
    pub verdict: Verdict,
    /// The files that are not as proposed yet.
    pub writes: Vec<Write>,
    /// One for each of `writes`, on the disk.
    staged: Vec<Staged>,
}

impl Change {
    pub fn is_admitted(&self) -> bool {
        matches!(self.verdict, Verdict::Admitted)
    }

    pub fn refuse(&mut self, verdict: Verdict) {
        (self.verdict, self.staged) = (verdict, Vec::new());
    }

    fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.writes.iter().map(|write| &write.file.path)
    }
}

struct Review<'a> {
    host: &'a Host,
    config: &'a Config,
    ledger: &'a Ledger,
    admission: Admission<'a>,
    owners: FileOwners<'a>,
}

/// A repair is left out of the answer if a fetched asset writes the same file.
pub fn prepare(
    host: &Host,
    config: &Config,
    ledger: &Ledger,
    proposals: Vec<Proposal>,
    now: Time,
) -> Vec<Change> {
    let (admission, owners) = (Admission::new(host, now), FileOwners::find(host, config, ledger));
    let mut review = Review { host, config, ledger, admission, owners };
    let mut changes: Vec<_> = proposals.into_iter().map(|one| review.admit(one)).collect();
    // Each refusal may leave another change without its other half, or bring a repair back in.
    loop {
        let live = live(&changes);
        if review.hold_back_halves(&mut changes, &live) || review.stage(&mut changes, &live) {
            continue;
        }
        let all = changes.into_iter().enumerate();
        let is_answered =
            |(index, change): &(usize, Change)| live.contains(index) || !change.is_admitted();
        return all.filter(is_answered).map(|(_, change)| change).collect();
    }
}

/// The positions of the changes that would be made now.
fn live(changes: &[Change]) -> BTreeSet<usize> {
    let admitted = || changes.iter().enumerate().filter(|(_, change)| change.is_admitted());
    let fetched = admitted().filter(|(_, change)| change.fetched.is_some());
    let taken: BTreeSet<_> = fetched.flat_map(|(_, change)| change.paths()).collect();
    admitted()
        .filter(|(_, change)| {
            change.fetched.is_some() || !change.paths().any(|p| taken.contains(p))
        })
        .map(|(index, _)| index)
        .collect()
}

impl Review<'_> {
    fn admit(&mut self, Proposal { asset, fetched, files }: Proposal) -> Change {
        let proposed = files.iter().map(|file| file.path.clone()).collect();
        let (verdict, writes) = match self.writes(&asset, fetched.as_ref(), files) {
            Ok(writes) => (Verdict::Admitted, writes),
            Err(problem) => (Verdict::Failed(problem), Vec::new()),
        };
        Change { asset, fetched, proposed, verdict, writes, staged: Vec::new() }
    }

    fn writes(
        &mut self,
        name: &str,
        fetched: Option<&Files>,
        files: Vec<NewFile>,
    ) -> Result<Vec<Write>> {
        let paths = fetched.into_iter().flat_map(Files::keys);
        for path in paths.chain(files.iter().map(|file| &file.path)) {
            self.owners.claim(name, path)?;
        }
        let asset = self.config.assets.get(name).filter(|_| fetched.is_some());
        let within = match asset {
            Some(asset) => asset.set_dir(),
            None => self.ledger.assets.get(name).and_then(|installed| installed.set_dir()),
        };
        let allow_empty = asset.is_some_and(|asset| asset.allow_empty);
        let mut writes = Vec::new();
        for file in files {
            let (path, content, spec) = (&file.path, file.content.expose(), file.spec);
            let recorded = self.ledger.entry(name, path).map(|entry| &entry.sha256);
            let is_new = recorded != Some(&file.entry.sha256);
            let intent = if is_new { Intent::Replace { allow_empty } } else { Intent::Restore };
            let candidate = Candidate { path, content, spec, within, intent };
            let Some(admitted) = self.admission.admit(&candidate)? else { continue };
            // A good file that happens to be missing is lost just as much.
            let is_astray = recorded.is_some() && recorded != admitted.old_sha256.as_ref();
            if is_new && is_astray && !allow_empty && content.trim_ascii().is_empty() {
                return Err(replacement::emptied(path));
            }
            if asset.is_some_and(|asset| matches!(asset.from.source, Source::Local(_))) {
                owners::check_source(self.host, Path::new(&file.entry.source), path)?;
            }
            writes.push(Write { file, admitted });
        }
        Ok(writes)
    }

    /// Defers what would leave half a pair. Returns whether there was any.
    fn hold_back_halves(&self, changes: &mut [Change], live: &BTreeSet<usize>) -> bool {
        let live_changes = || live.iter().map(|index| (*index, &changes[*index]));
        let fetched: BTreeMap<_, _> = live_changes()
            .filter_map(|(index, change)| Some((&*change.asset, (index, change.fetched.as_ref()?))))
            .collect();
        let assets = self.config.assets.iter().map(|(name, asset)| pairs::Asset {
            name: name.as_str(),
            path: asset.single_path(),
            installed: self.ledger.assets.get(name.as_str()).map(|installed| &installed.files),
            fetched: fetched.get(name.as_str()).map(|(_, files)| *files),
        });
        let mut deferred: Vec<_> = pairs::deferrals(&assets.collect::<Vec<_>>())
            .into_iter()
            .filter_map(|(name, deferral)| Some((fetched.get(&*name)?.0, deferral)))
            .collect();
        if deferred.is_empty() {
            let writes = live_changes().flat_map(|(_, change)| &change.writes);
            let writes: Vec<_> =
                writes.map(|Write { file, .. }| (&*file.path, &file.entry)).collect();
            for broken in self.admission.broken_pairs(&writes) {
                let holders = self.ledger.assets.iter().filter(|(_, installed)| {
                    broken.paths.iter().any(|path| installed.files.contains_key(path))
                });
                let ask = holders.map(|(name, _)| name.clone()).collect();
                let deferral = Deferral::Refused { problem: broken.problem, ask };
                let culprits = live_changes()
                    .filter(|(_, change)| change.paths().any(|path| broken.paths.contains(path)));
                deferred.extend(culprits.map(|(index, _)| (index, deferral.clone())));
            }
        }
        let found_any = !deferred.is_empty();
        for (index, deferral) in deferred {
            changes[index].refuse(Verdict::Deferred(deferral));
        }
        found_any
    }

    /// Stages and flushes what is not staged yet. Returns whether any of that failed.
    fn stage(&self, changes: &mut [Change], live: &BTreeSet<usize>) -> bool {
        let (mut fresh, mut failures) = (Vec::new(), Vec::new());
        for &index in live {
            let change = &mut changes[index];
            if change.staged.len() == change.writes.len() {
                continue;
            }
            match change.writes.iter().map(|write| self.stage_one(&change.asset, write)).collect() {
                Ok(staged) => {
                    change.staged = staged;
                    fresh.push(index);
                }
                Err(problem) => failures.push((index, problem)),
            }
        }
        let files = fresh
            .iter()
            .flat_map(|&index| changes[index].staged.iter().map(move |file| (index, file)));
        let (positions, files): (Vec<_>, Vec<_>) = files.unzip();
        let flushed = positions.into_iter().zip(Host::flush(&files));
        failures.extend(flushed.filter_map(|(index, outcome)| Some((index, outcome.err()?))));
        let failed = !failures.is_empty();
        for (index, problem) in failures {
            changes[index].refuse(Verdict::Failed(problem));
        }
        failed
    }

    /// First keeps a copy of content that is not the agent's own.
    fn stage_one(&self, asset: &str, Write { file, admitted }: &Write) -> Result<Staged> {
        let (host, path, old) = (self.host, &file.path, admitted.old_sha256.as_ref());
        let recorded = self.ledger.entry(asset, path).map(|entry| &entry.sha256);
        let own = [Some(&file.entry.sha256), recorded, self.ledger.replacing.get(path)];
        if admitted.stamp.is_some() && (old.is_none() || !own.contains(&old)) {
            let is_first = !self.ledger.written.contains(path);
            if is_first {
                host.back_up(path)?;
            }
            if is_first || recorded.is_some() {
                host.keep_overwritten(path)?;
            }
        }
        Ok(host.stage(path, file.content.expose(), &file.spec)?.in_place_of(admitted.stamp))
    }
}

/// The positions of the admitted changes, in groups that stand or fall together because each holds
/// part of a pair.
pub fn groups(changes: &[Change]) -> Vec<Vec<usize>> {
    let mut leaders: Vec<_> = (0..changes.len()).collect();
    let leader = |leaders: &[usize], mut index: usize| {
        while leaders[index] != index {
            index = leaders[index];
        }
        index
    };
    let admitted = || changes.iter().enumerate().filter(|(_, change)| change.is_admitted());
    let mut first_with = BTreeMap::new();
    for (index, change) in admitted() {
        for name in change.paths().filter_map(|path| names::pair(path)) {
            let (own, other) = (leader(&leaders, index), *first_with.entry(name).or_insert(index));
            leaders[own] = leader(&leaders, other);
        }
    }
    let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (index, _) in admitted() {
        groups.entry(leader(&leaders, index)).or_default().push(index);
    }
    groups.into_values().collect()
}

/// Renames the admitted changes into place. Those that fail are undone, and marked.
pub fn commit(host: &Host, changes: &mut [Change]) {
    let groups = groups(changes);
    let mut in_order = |group: &Vec<usize>| {
        let mut files = Vec::new();
        for &index in group {
            let Change { writes, staged, .. } = &mut changes[index];
            let ranks = writes.iter().map(|write| keys_first(&write.file.entry));
            files.extend(ranks.zip(std::mem::take(staged)));
        }
        files.sort_by_key(|(rank, _)| *rank);
        files.into_iter().map(|(_, staged)| staged).collect()
    };
    let (outcomes, flushed) = host.commit(groups.iter().map(&mut in_order).collect());
    // The files are in place, and a power cut that took them back would be repaired.
    flushed.err().iter().for_each(log::warn);
    for (group, outcome) in groups.into_iter().zip(outcomes) {
        if let Err(problem) = outcome {
            group
                .into_iter()
                .for_each(|index| changes[index].refuse(Verdict::Failed(problem.clone())));
        }
    }
}
