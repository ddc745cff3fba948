//! `config check`, `config show` and `config requirements`, which need no network.

use std::path::Path;

use nodekeeper_core::config::Config;
use nodekeeper_core::identity::Region;
use nodekeeper_core::requirements::{self, Setting};
use nodekeeper_core::{Problem, Reason, Result, text};
use nodekeeper_net::Service;
use nodekeeper_service::command::print_requirements;

use super::args::ConfigCommand;
use super::config_files::LoadedConfig;
use super::{Globals, Outcome, PROGRAM, note, print};
use crate::host::Host;
use crate::node::trust::KUBEADM_CA;
use crate::node::{identity, join};
use crate::sources::owners;

/// The longest list of files that `config show` prints in its first line.
const MAX_SOURCES_CHARS: usize = 4000;

pub fn config(globals: &Globals, command: ConfigCommand) -> Result<Outcome> {
    let loaded = globals.load_config()?;
    match command {
        ConfigCommand::Check => check(&globals.host(), &loaded)?,
        ConfigCommand::Show => show(&loaded),
        ConfigCommand::Requirements { region } => {
            show_requirements(&globals.host(), &loaded.config, region.as_deref())?;
        }
    }
    Ok(Outcome::Success)
}

/// Makes the checks that need a look at the disk. Loading has made the others.
fn check(host: &Host, loaded: &LoadedConfig) -> Result<()> {
    let config = &loaded.config;
    if let Some(conflict) = owners::conflicts(host, config).into_iter().next() {
        // A path that could not be checked does not make the configuration wrong.
        if conflict.reason == Reason::DiskUnresponsive {
            return Err(conflict);
        }
        return Err(Problem { reason: Reason::ConfigInvalid, ..conflict });
    }
    if config.kubeadm.join.is_some() {
        config.check_can_join()?;
        // The file may be an asset that has yet to arrive, so only its content can be wrong.
        match join::check_operators_config(host, config) {
            Ok(()) => {}
            Err(problem) if problem.reason == Reason::ConfigInvalid => return Err(problem),
            Err(problem) => note(problem),
        }
    } else if !config.cluster.join
        && let Some(asset) = config.asset_at(Path::new(KUBEADM_CA))
    {
        note(format_args!(
            "asset {asset} writes {KUBEADM_CA}, and a worker's `kubeadm join` refuses to run if \
             that exists; install it elsewhere and name it in [cluster] ca"
        ));
    }
    for warning in config.warnings() {
        note(warning);
    }
    print(format_args!("the configuration is valid: {}\n", sources(loaded)));
    Ok(())
}

fn show(loaded: &LoadedConfig) {
    let sources = text::one_line(&sources(loaded), MAX_SOURCES_CHARS);
    print(format_args!("# From {sources}\n{}", loaded.config.to_toml()));
}

/// Where the configuration came from, for a message.
fn sources(loaded: &LoadedConfig) -> String {
    if loaded.files.is_empty() {
        return "the defaults alone".to_owned();
    }
    loaded.files.join(", ")
}

fn show_requirements(host: &Host, config: &Config, region_flag: Option<&str>) -> Result<()> {
    let options = identity::aws_options(host, config)?;
    let region_flag = region_flag.map(parse_region).transpose()?;
    // A configured region is used wherever the node runs, so it outranks the flag.
    let mut region = options.region.clone().or(region_flag);
    if region.is_none() {
        host.state.check_responds()?;
        region = identity::stored_identity(host).map(|identity| identity.region);
    }
    let urls = Service::ALL
        .into_iter()
        .filter_map(|service| Some((service.as_str(), options.endpoint(service)?.to_string())))
        .collect();
    let setting = Setting { region, fips: options.fips == Some(true), urls };
    print_requirements(PROGRAM, &requirements::of(config, &setting));
    for conflict in owners::conflicts(host, config) {
        note(conflict);
    }
    Ok(())
}

fn parse_region(text: &str) -> Result<Region> {
    text.parse().map_err(|why| {
        Problem::new(
            Reason::ConfigInvalid,
            format!("--region: {why}"),
            "give a region such as eu-west-1",
        )
    })
}
