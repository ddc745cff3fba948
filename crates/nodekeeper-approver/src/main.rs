//! nodekeeper-approver decides on kubelets' certificate requests by their EC2 identity. It runs on each
//! control-plane node, with no leader.

#![warn(clippy::unwrap_used, clippy::expect_used)]

mod args;
mod checks;
mod clients;
mod daemon;
mod doctor;
mod files;
mod health;
mod manifests;

use std::process::ExitCode;

use clap::Parser;
use nodekeeper_core::instance_identity::rights;
use nodekeeper_core::{Problem, Reason, Result};
use nodekeeper_service::command::{self, print};

use self::args::{Args, Command, ConfigCommand};

const PROGRAM: &str = "nodekeeper-approver";

fn main() -> ExitCode {
    command::main(PROGRAM, || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(no_resources)?;
        let outcome = runtime.block_on(dispatch(Args::parse()));
        // A name lookup that hangs is not waited for.
        runtime.shutdown_background();
        outcome
    })
}

/// Returns whether the command succeeded.
async fn dispatch(args: Args) -> Result<bool> {
    let config = files::config(&args.config);
    match args.command {
        Command::Run => daemon::run(config?).await,
        Command::Manifests { no_ticket } => {
            let config = args.config.exists().then_some(config).transpose()?;
            manifests::print_all(config, !no_ticket).await
        }
        Command::Doctor { json } => doctor::doctor(&config?, json).await,
        Command::Config(ConfigCommand::Check) => {
            if let Err(why) = checks::rules(&config?) {
                note(why);
            }
            print(format_args!("the configuration is valid: {}\n", args.config.display()));
            Ok(true)
        }
        Command::Config(ConfigCommand::Requirements { region }) => {
            let invalid =
                |why| Problem::new(Reason::ConfigInvalid, format!("--region: {why}"), "correct it");
            let (config, region) =
                (config?, region.map(|name| name.parse()).transpose().map_err(invalid)?);
            let needs =
                rights::requirements(&config, config.aws.region.as_ref().or(region.as_ref()));
            command::print_requirements(PROGRAM, &needs);
            Ok(true)
        }
    }
}

fn note(text: impl std::fmt::Display) {
    command::note(PROGRAM, text);
}

fn no_resources(error: std::io::Error) -> Problem {
    Problem::new(
        Reason::LimitExceeded,
        format!("cannot start: {error}"),
        "check the unit's limits, and free memory",
    )
}
