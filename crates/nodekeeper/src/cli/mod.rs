//! The commands. This file reads the command line, and hands over to the command's own file.

mod apply;
mod args;
mod certs;
mod config;
mod config_files;
mod doctor;
mod enroll;
mod enrollment;
mod join;
mod nodes;
mod one_shot;
mod prepare_image;
mod prestart;
mod render;
mod renew;
mod run;
mod status;
mod steps;
mod wait;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Parser;
use nodekeeper_core::config::Config;
use nodekeeper_core::{Problem, Reason, Result};
use nodekeeper_service::command::{self, exit_status, print, print_report};
use serde::Serialize;

use self::args::{Args, Command};
use self::config_files::LoadedConfig;
use crate::host::Host;
use crate::node::identity;

const PROGRAM: &str = "nodekeeper";

/// How a command ended. One that fails in this way has already said why.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Outcome {
    Success,
    Failure,
}

impl Outcome {
    fn success_if(has_succeeded: bool) -> Self {
        if has_succeeded { Self::Success } else { Self::Failure }
    }

    fn exit_status(self) -> u8 {
        match self {
            Self::Success => 0,
            Self::Failure => 1,
        }
    }
}

/// The flags that every command takes.
struct Globals {
    root: Option<PathBuf>,
    config_file: Option<PathBuf>,
}

impl Globals {
    fn host(&self) -> Host {
        Host::new(self.root.clone())
    }

    /// A host that cannot write.
    fn dry_run_host(&self) -> Host {
        Host::dry_run(self.root.clone())
    }

    /// Reads the configuration afresh.
    fn load_config(&self) -> Result<LoadedConfig> {
        let host = self.host();
        let loaded = config_files::load(&host, self.config_file.as_deref())?;
        // The AWS variables are configuration too, so a wrong one fails here.
        identity::aws_options(&host, &loaded.config)?;
        Ok(loaded)
    }

    fn config(&self) -> Result<Config> {
        Ok(self.load_config()?.config)
    }
}

pub fn main() -> ExitCode {
    command::main(PROGRAM, || Ok(dispatch(Args::parse())? == Outcome::Success))
}

fn dispatch(args: Args) -> Result<Outcome> {
    let root = match &args.root {
        Some(root) => Some(canonical_root(root)?),
        None => None,
    };
    let globals = Globals { root, config_file: args.config };
    match args.command {
        Command::Run { fall_back } => run::run(&globals, fall_back),
        Command::Apply { timeout, dry_run } => apply::apply(&globals, timeout, dry_run),
        Command::Renew { timeout } => renew::renew(&globals, timeout),
        Command::Enroll { timeout } => enroll::enroll(&globals, timeout),
        Command::Join { again, kubeadm_timeout } => {
            join::join(&globals, join::Options { again, kubeadm_timeout })
        }
        Command::Status { json } => status::status(&globals, json),
        Command::Wait { timeout } => wait::wait(&globals, timeout),
        Command::Doctor { json, bundle } => doctor::doctor(&globals, json, bundle.as_deref()),
        Command::Certs { json } => certs::certs(&globals, json),
        Command::Nodes { json, kubeconfig } => nodes::nodes(&globals, json, kubeconfig.as_deref()),
        Command::Prestart => Ok(prestart::prestart(&globals)),
        Command::PrepareImage => prepare_image::prepare_image(&globals),
        Command::Config(command) => config::config(&globals, command),
    }
}

fn canonical_root(root: &Path) -> Result<PathBuf> {
    match root.canonicalize() {
        Ok(canonical) if canonical.is_dir() => Ok(canonical),
        _ => {
            let message = format!("--root {} is not a directory", root.display());
            Err(Problem::new(Reason::ConfigInvalid, message, "create it first"))
        }
    }
}

/// Prints a line on stderr.
fn note(text: impl std::fmt::Display) {
    command::note(PROGRAM, text);
}

fn print_json(value: &impl Serialize) {
    print(serde_json::to_string_pretty(value).unwrap_or_default() + "\n");
}
