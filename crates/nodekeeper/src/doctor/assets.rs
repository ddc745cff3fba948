//! The checks of the assets: whether each can be fetched, and whether its files are installed.
//! Content is decrypted in memory, and only its digests and dates are kept.

use std::collections::BTreeSet;
use std::path::Path;

use nodekeeper_core::assets::ledger::{Files, Ledger};
use nodekeeper_core::assets::pairs::{self, Deferral};
use nodekeeper_core::assets::{MAX_FILE_BYTES, status};
use nodekeeper_core::reason::RetryClass;
use nodekeeper_core::requirements::Fetch;
use nodekeeper_core::{Problem, Reason, Result};
use nodekeeper_crypto::pki::sha256_hex;
use nodekeeper_net::aws::Aws;

use super::asset_fetches::{Fetched, fetch_all};
use super::aws::prerequisites;
use super::{Check, CheckContext, CheckState, Finding};
use crate::host::unreadable_as_absent;
use crate::sources;
use crate::sources::admission::{Admission, BrokenPair};
use crate::sources::owners::FileOwners;

#[derive(Default)]
pub struct AssetFindings {
    pub findings: Vec<Finding>,
    /// The checks of the services that the assets which failed depend on.
    pub prerequisites_of_failed: BTreeSet<Check>,
}

/// One finding for each asset, and another for its files if it could be fetched.
pub async fn check(cx: &CheckContext<'_>, aws: &Aws) -> AssetFindings {
    let mut all = fetch_all(cx, aws).await;
    refuse_conflicts(cx, &mut all);
    let as_pairs: Vec<_> = all.iter().map(Fetched::for_pairing).collect();
    let deferrals = pairs::deferrals(&as_pairs);

    let mut found = AssetFindings::default();
    for fetched in &all {
        match (&fetched.files, deferrals.get(fetched.name)) {
            (Err(problem), _) if fetched.awaits_producer => {
                let finding = Check::Assets.finds(CheckState::Waiting, problem.clone());
                found.findings.push(finding.of(fetched.name));
            }
            (Err(problem), _) | (_, Some(Deferral::Refused { problem, .. })) => {
                found.add_failure(fetched, problem);
            }
            // The daemon would not install it yet, so its files may rightly be missing.
            (Ok(files), Some(Deferral::Partner)) => {
                found.findings.push(dates(cx, fetched, files).of(fetched.name));
            }
            (Ok(files), None) => {
                found.findings.push(dates(cx, fetched, files).of(fetched.name));
                found.findings.push(installed(cx, fetched, files).of(fetched.name));
            }
        }
    }
    found
}

impl Fetched<'_> {
    fn for_pairing(&self) -> pairs::Asset<'_> {
        pairs::Asset {
            name: self.name,
            path: self.asset.single_path(),
            installed: None,
            fetched: self.files.as_ref().ok(),
        }
    }
}

impl AssetFindings {
    fn add_failure(&mut self, fetched: &Fetched, problem: &Problem) {
        let Fetched { name, asset, .. } = fetched;
        let services = match problem.reason {
            // The trouble is on this node.
            Reason::DiskUnresponsive => Vec::new(),
            _ => prerequisites(Fetch::of(&asset.from, &asset.target)),
        };
        self.prerequisites_of_failed.extend(&services);
        let possible_causes = match problem.reason {
            Reason::AssumeRoleDenied | Reason::CredentialsUnavailable => {
                vec![Check::InstanceProfile]
            }
            reason if reason.retry_class() == RetryClass::Retry => services,
            // A definite refusal is no consequence of another failure.
            _ => Vec::new(),
        };
        let problem = problem.clone().about(format_args!("asset {name}"));
        let finding = Check::Assets.finds(CheckState::Failed, problem);
        self.findings.push(finding.needs(possible_causes).of(name));
    }
}

/// Fails the assets that would take another's file, or break a pair that is on the disk.
fn refuse_conflicts(cx: &CheckContext, all: &mut [Fetched]) {
    let mut owners = FileOwners::find(cx.host, cx.config, &Ledger::default());
    let broken_pairs = broken_pairs(cx, all);
    for fetched in all {
        if let Ok(files) = &fetched.files
            && let Err(problem) = claim_files(fetched.name, files, &mut owners, &broken_pairs)
        {
            fetched.files = Err(problem);
        }
    }
}

/// The certificates and keys that would not fit each other if all of the assets were installed.
fn broken_pairs(cx: &CheckContext, all: &[Fetched]) -> Vec<BrokenPair> {
    let mut changes = Vec::new();
    for fetched in all {
        // The other half of any pair may be in an asset that could not be fetched.
        let Ok(files) = &fetched.files else { return Vec::new() };
        changes.extend(files.iter().map(|(path, entry)| (path.as_path(), entry)));
    }
    Admission::new(cx.host, cx.now).broken_pairs(&changes)
}

fn claim_files(
    name: &str,
    files: &Files,
    owners: &mut FileOwners,
    broken_pairs: &[BrokenPair],
) -> Result<()> {
    for path in files.keys() {
        owners.claim(name, path)?;
        if let Some(pair) = broken_pairs.iter().find(|pair| pair.paths.contains(path)) {
            return Err(pair.problem.clone());
        }
    }
    Ok(())
}

/// The finding for an asset that could be fetched, which goes by the certificates in it.
fn dates(cx: &CheckContext, fetched: &Fetched, files: &Files) -> Finding {
    let name = fetched.name;
    let mut dated = Vec::new();
    for (path, entry) in files {
        let Some(certificates) = &entry.certificates else { continue };
        if let Some(problem) = status::expired(path, certificates, cx.now) {
            let problem = problem.about(format_args!("asset {name}"));
            return Check::Assets.finds(CheckState::Degraded, problem).needs([Check::Clock]);
        }
        dated.push((name, path.as_path(), certificates));
    }
    match status::expiring(&dated, cx.now) {
        Some(problem) => Check::Assets.finds(CheckState::Warning, problem),
        None => Check::Assets.ok(format!("{} can be read", fetched.asset.from.source)),
    }
}

/// Compares the disk with the `files` that the asset's source would give.
fn installed(cx: &CheckContext, fetched: &Fetched, files: &Files) -> Finding {
    let name = fetched.name;
    let disk = &cx.host.files;
    for path in files.keys() {
        match unreadable_as_absent(disk.is_file(path)) {
            Ok(true) => {}
            Ok(false) => {
                let missing =
                    not_installed(name, path, "is missing, although its source can be read");
                return Check::Files.finds(CheckState::Degraded, missing);
            }
            Err(problem) => return Check::Files.finds(CheckState::Degraded, problem),
        }
    }
    let mut warning = None;
    for (path, entry) in files {
        match disk.read_required(path, MAX_FILE_BYTES) {
            Ok(content) if sha256_hex(content.expose()) == entry.sha256 => {
                if let Some(wrapped) = sources::content::wrapped(path, content.expose()) {
                    warning.get_or_insert(wrapped.warning(path, &fetched.asset.from.source));
                }
            }
            Ok(_) => {
                // This is no fault, since the source may have changed since the last refresh.
                let differs = not_installed(name, path, "differs from its source");
                return Check::Files.finds(CheckState::Warning, differs);
            }
            Err(problem) => return Check::Files.finds(CheckState::Degraded, problem),
        }
    }
    match warning {
        Some(warning) => {
            Check::Files.finds(CheckState::Warning, warning.about(format_args!("asset {name}")))
        }
        None => Check::Files.ok(format!("asset {name} is installed")),
    }
}

fn not_installed(name: &str, path: &Path, how: &str) -> Problem {
    Problem::new(
        Reason::AssetNotInstalled,
        format!("asset {name}: {} {how}", path.display()),
        "run `systemctl reload-or-restart nodekeeper`",
    )
}
