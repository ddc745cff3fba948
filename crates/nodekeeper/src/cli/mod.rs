//! The commands.

mod apply;
mod args;
mod doctor;
mod prepare_image;
mod prestart;
mod render;
mod status;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use nodekeeper_core::condition::StepName;
use nodekeeper_core::config::Config;
use nodekeeper_core::{Problem, Reason, Result};

use self::args::{Args, Command, ConfigCommand};
use crate::agent::{Agent, daemon, logging};
use crate::host::{self, Host};
use crate::steps::identity;

/// What the global flags say.
pub struct Context {
    root: Option<PathBuf>,
    config: Option<PathBuf>,
}

impl Context {
    pub fn host(&self) -> Host {
        Host::new(self.root.clone(), false)
    }

    /// The configuration, and the files that it came from.
    pub fn load(&self) -> Result<(Config, Vec<String>)> {
        let host = self.host();
        let (config, files) = host::config::load(&host, self.config.as_deref())?;
        // The AWS variables are configuration too.
        identity::options(&host, &config)?;
        Ok((config, files))
    }

    pub fn config(&self) -> Result<Config> {
        Ok(self.load()?.0)
    }
}

pub fn main() -> ExitCode {
    // No half-dead daemon looks alive, whichever profile built it.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort()
    }));
    match dispatch(Args::parse()) {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(problem) => {
            note(&problem);
            ExitCode::from(exit_status(&problem))
        }
    }
}

fn exit_status(problem: &Problem) -> u8 {
    if problem.reason == Reason::ConfigInvalid { 2 } else { 1 }
}

/// Returns whether the command succeeded.
fn dispatch(args: Args) -> Result<bool> {
    let cx = Context { root: args.root.map(checked_root).transpose()?, config: args.config };
    match args.command {
        Command::Run => run(&cx),
        Command::Apply { timeout, dry_run } => apply::apply(&cx, timeout, dry_run),
        Command::Renew { timeout } => apply::renew(&cx, timeout),
        Command::Status { json } => status::status(&cx, json),
        Command::Wait { timeout } => status::wait(&cx, timeout),
        Command::Doctor { json, bundle } => doctor::doctor(&cx, json, bundle),
        Command::Prestart => Ok(prestart::prestart(&cx)),
        Command::PrepareImage => prepare_image::prepare_image(&cx),
        Command::Config(command) => {
            let (config, files) = cx.load()?;
            let from =
                if files.is_empty() { "the defaults alone".into() } else { files.join(", ") };
            match command {
                ConfigCommand::Check => print(format_args!("the configuration is valid: {from}\n")),
                ConfigCommand::Requirements { region } => {
                    doctor::requirements(&cx, &config, region.as_deref())?;
                }
                ConfigCommand::Show => {
                    print(format_args!(
                        "# From {}\n{}",
                        nodekeeper_core::text::one_line(&from, 4000),
                        config.to_toml()
                    ));
                }
            }
            Ok(true)
        }
    }
}

fn checked_root(root: PathBuf) -> Result<PathBuf> {
    root.canonicalize().ok().filter(|root| root.is_dir()).ok_or_else(|| {
        Problem::new(
            Reason::ConfigInvalid,
            format!("--root {} is not a directory", root.display()),
            "create it first",
        )
    })
}

fn run(cx: &Context) -> Result<bool> {
    let config = cx.config();
    logging::init(config.as_ref().map(|config| config.log.level).unwrap_or_default(), true);
    let started = config.and_then(|config| {
        let agent = Agent::new(cx.host(), config.clone(), &StepName::ALL)?;
        agent.runtime.block_on(daemon::run(&agent, &config, || cx.config()))?;
        Ok(agent)
    });
    match started {
        Ok(agent) => agent.exit(0),
        Err(problem) => {
            // Through the journal and the status line, where it is looked for.
            tracing::error!(reason = problem.reason.as_str(), "cannot start: {problem}");
            let _ = sd_notify::notify(&[sd_notify::NotifyState::Status(&problem.to_string())]);
            std::process::exit(exit_status(&problem).into())
        }
    }
}

/// Unlike `print!`, this survives a reader that has gone, such as `head`.
fn print(text: impl std::fmt::Display) {
    let mut out = std::io::stdout().lock();
    let _ = write!(out, "{text}").and_then(|()| out.flush());
}

/// A line on stderr.
fn note(text: impl std::fmt::Display) {
    let _ = std::io::stderr().write_all(format!("nodekeeper: {text}\n").as_bytes());
}
