//! nodekeeper-approver decides on kubelets' certificate requests by their EC2 identity. It runs on each
//! control-plane node, with no leader.

#![warn(clippy::unwrap_used, clippy::expect_used)]

mod args;
mod checks;
mod clients;
mod daemon;
mod doctor;
mod explain;
mod files;
mod health;
mod manifests;

use std::path::Path;
use std::process::ExitCode;

use clap::Parser;
use nodekeeper_core::config::approver::ApproverConfig;
use nodekeeper_core::identity::Region;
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

/// Runs the command, and returns whether it succeeded.
async fn dispatch(args: Args) -> Result<bool> {
    let path = &args.config;
    match args.command {
        Command::Run => daemon::run(path).await?,
        Command::Manifests { no_ticket, ticket_file } => {
            // The manifests may be wanted before a configuration has been written.
            let config = if path.exists() { Some(files::config(path)?) } else { None };
            if !no_ticket {
                manifests::print_ticket(config.as_ref(), ticket_file.as_deref()).await?;
            }
            print(rights::rbac_manifests(config.as_ref()));
        }
        Command::Doctor { json } => {
            let report = doctor::examine(&files::config(path)?).await;
            if json {
                report.print_json();
            } else {
                report.print_text();
            }
            return Ok(report.is_healthy());
        }
        Command::Explain { instance } => {
            return explain::run(&files::config(path)?, &instance).await;
        }
        Command::Config(ConfigCommand::Check) => check_config(path)?,
        Command::Config(ConfigCommand::Requirements { region }) => {
            print_requirements(&files::config(path)?, region.as_deref())?;
        }
    }
    Ok(true)
}

fn check_config(path: &Path) -> Result<()> {
    let config = files::config(path)?;
    if let Err(why) = checks::has_node_rules(&config) {
        note(why);
    }
    print(format_args!("the configuration is valid: {}\n", path.display()));
    Ok(())
}

/// A region in the configuration outranks `region_flag`.
fn print_requirements(config: &ApproverConfig, region_flag: Option<&str>) -> Result<()> {
    let flag_region = region_flag.map(parse_region_flag).transpose()?;
    let region = config.aws.region.as_ref().or(flag_region.as_ref());
    command::print_requirements(PROGRAM, &rights::requirements(config, region));
    Ok(())
}

fn parse_region_flag(text: &str) -> Result<Region> {
    text.parse().map_err(|why| {
        Problem::new(
            Reason::ConfigInvalid,
            format!("--region: {why}"),
            "give a region such as eu-west-1",
        )
    })
}

/// Prints a line on stderr.
fn note(text: impl std::fmt::Display) {
    command::note(PROGRAM, text);
}

/// The problem of a runtime or a signal handler that the system would not let us set up.
fn no_resources(error: std::io::Error) -> Problem {
    Problem::new(
        Reason::LimitExceeded,
        format!("cannot start: {error}"),
        "raise the unit's TasksMax= and LimitNOFILE=",
    )
}
