//! `doctor`: runs the checks, prints the diagnosis, and writes the support bundle if asked.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use nodekeeper_core::{Problem, Reason, Result};

use super::render::{self, Palette};
use super::{Globals, Outcome, note, print_json, print_report};
use crate::doctor::{self, bundle};
use crate::host::{Expected, FileSpec, Host, unreadable_as_absent};
use crate::runtime::runtime;

pub fn doctor(globals: &Globals, json: bool, bundle_path: Option<&Path>) -> Result<Outcome> {
    let started = Instant::now();
    let host = Arc::new(globals.dry_run_host());
    restart_with_daemons_environment(&host);
    let config = globals.load_config().map(|loaded| (loaded.config, loaded.files));
    let runtime = runtime()?;

    // The journal is read while the checks run, so that a bundle takes no longer.
    let mut journal_reader = None;
    if bundle_path.is_some() {
        let host = Arc::clone(&host);
        let read_journal = move || host.systemd.agent_journal(doctor::TIMEOUT / 2);
        journal_reader = Some(std::thread::spawn(read_journal));
    }
    let diagnosis = runtime.block_on(doctor::diagnose(host, &config, started));
    // A check that still hangs is not waited for.
    runtime.shutdown_background();

    if json {
        print_json(&diagnosis);
    } else {
        print_report(render::diagnosis(&diagnosis, Palette::for_stdout()));
    }
    if let (Some(path), Some(journal_reader)) = (bundle_path, journal_reader)
        && let Ok(journal) = journal_reader.join()
    {
        let report = render::diagnosis(&diagnosis, Palette::Plain);
        let config = config.as_ref().ok().map(|(config, _)| config);
        write_bundle(path, &bundle::pack(&diagnosis, &report, config, journal)?)?;
        note(format_args!("wrote {}", path.display()));
    }
    Ok(Outcome::success_if(diagnosis.healthy))
}

/// Runs this command again with the daemon's AWS, TLS and proxy variables, if this shell lacks
/// some. Without them the checks would not reach the services as the daemon does. A variable that
/// the shell has wins. It returns only if nothing is missing, or if the restart fails.
fn restart_with_daemons_environment(host: &Host) {
    let mut missing = host.systemd.agent_environment();
    missing.retain(|(name, _)| affects_requests(name) && !is_set_in_either_case(name));
    if missing.is_empty() {
        return;
    }
    let Ok(program) = std::env::current_exe() else { return };
    let names: Vec<&str> = missing.iter().map(|(name, _)| name.as_str()).collect();
    note(format_args!("using the service's {}", names.join(", ")));
    let mut command = std::process::Command::new(program);
    let error = command.args(std::env::args_os().skip(1)).envs(missing).exec();
    note(format_args!("cannot use them: {error}"));
}

fn affects_requests(variable: &str) -> bool {
    variable.starts_with("AWS_")
        || variable.starts_with("SSL_CERT_")
        || variable.to_ascii_uppercase().ends_with("_PROXY")
}

/// `https_proxy` and `HTTPS_PROXY` are one setting.
fn is_set_in_either_case(variable: &str) -> bool {
    let spellings = [variable, &variable.to_ascii_uppercase(), &variable.to_ascii_lowercase()];
    spellings.iter().any(|spelling| std::env::var_os(spelling).is_some())
}

/// Writes a new file or replaces a regular one. It makes no directory, and replaces no link.
fn write_bundle(path: &Path, archive: &[u8]) -> Result<()> {
    // A path on the command line is not under `--root`.
    let files = Host::new(None).files;
    let path = std::path::absolute(path).unwrap_or_default();
    let dir = match path.parent() {
        Some(dir) => unreadable_as_absent(files.target(dir))?,
        None => None,
    };
    let old = unreadable_as_absent(files.entry(&path))?;
    let has_dir = dir.is_some_and(|dir| dir.is_dir());
    let is_replaceable = old.as_ref().is_none_or(|old| old.is_file());
    if !has_dir || !is_replaceable {
        let message = format!("cannot write the bundle to {}", path.display());
        let remedy = "name a plain file in a directory that exists";
        return Err(Problem::new(Reason::FileUnwritable, message, remedy));
    }
    // It must not inherit the owner of a file that another user left at that path.
    let spec = FileSpec { uid: Some(nix::unistd::geteuid().as_raw()), ..FileSpec::PRIVATE };
    files.write(&path, archive, &spec, Expected::of(old.as_ref()))
}
