//! The command line. The manual pages and shell completions are made from this file, so it
//! depends on nothing else in the crate.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Parser, Subcommand};

/// Makes an EC2 instance fit for kubelet at boot, and keeps it so
#[derive(Parser)]
#[command(name = "nodekeeper", version)]
#[command(
    after_help = "Exit status: 0 on success, 1 on failure, 2 on a usage or configuration error."
)]
pub struct Args {
    /// Read this configuration file instead of the search path
    #[arg(long, global = true, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Work on the files under DIR, leaving the kernel's hostname and all units alone
    #[arg(long, global = true, value_name = "DIR")]
    pub root: Option<PathBuf>,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run as the daemon; SIGHUP reloads the configuration
    Run {
        /// If the configuration is invalid, use the last valid one of this instance
        #[arg(long)]
        fall_back: bool,
    },
    /// Run every step once, a due renewal included
    Apply {
        /// Give up after this long
        #[arg(long, default_value = "5m", value_name = "DURATION", value_parser = duration)]
        timeout: Duration,
        /// Show what would change, and change nothing
        #[arg(long)]
        dry_run: bool,
    },
    /// Show what the daemon reports
    Status {
        /// Print JSON, as /status does
        #[arg(long)]
        json: bool,
    },
    /// Block until the node is ready for kubelet
    Wait {
        /// Give up after this long [default: the configuration's boot.hold, 90s]
        #[arg(long, value_name = "DURATION", value_parser = duration)]
        timeout: Option<Duration>,
    },
    /// Decide whether kubelet may start, and give it its flags (for ExecStartPre)
    Prestart,
    /// Renew kubelet's client certificate now
    Renew {
        /// Give up after this long
        #[arg(long, default_value = "2m", value_name = "DURATION", value_parser = duration)]
        timeout: Duration,
    },
    /// Get the first certificate by instance identity, and write /run/nodekeeper/discovery.conf for kubeadm
    Enroll {
        /// Give up after this long; the default leaves time to fall back on a bootstrap token
        #[arg(long, default_value = "15m", value_name = "DURATION", value_parser = duration)]
        timeout: Duration,
    },
    /// Get a certificate and run `kubeadm join` until this instance has joined once (for nodekeeper-join.service)
    Join {
        /// Join although the node has been reset
        #[arg(long)]
        again: bool,
        /// Stop one run of kubeadm after this long, and try again
        #[arg(long, default_value = "15m", value_name = "DURATION", value_parser = duration)]
        kubeadm_timeout: Duration,
    },
    /// Say what is wrong with this node and what to do, changing nothing
    Doctor {
        /// Print JSON
        #[arg(long)]
        json: bool,
        /// Also write a .tar.gz for a support case: report, status, configuration and journal, no secret
        #[arg(long, value_name = "FILE")]
        bundle: Option<PathBuf>,
    },
    /// List every certificate on the node: who reads it, when it ends, and who renews it
    Certs {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// List every Node's health, next expiry and CAs, held and denied joins, and whether a CA rotation may go on
    Nodes {
        /// Print JSON
        #[arg(long)]
        json: bool,
        /// Log in with this file [default: $KUBECONFIG, ~/.kube/config, /etc/kubernetes/admin.conf]
        #[arg(long, value_name = "FILE")]
        kubeconfig: Option<PathBuf>,
    },
    /// Inspect the configuration, offline
    #[command(subcommand)]
    Config(ConfigCommand),
    /// Before baking an image: remove kubelet's credentials, the assets, the agent's state and the machine ID
    PrepareImage,
}

#[derive(Subcommand)]
pub enum ConfigCommand {
    /// Check the configuration files
    Check,
    /// Print the effective configuration, defaults included
    Show,
    /// Print the least IAM policy that it needs, and on stderr the VPC endpoints
    Requirements {
        /// The region that the node will run in [default: the one that it last ran in]
        #[arg(long)]
        region: Option<String>,
    },
}

/// A bare number means seconds.
fn duration(text: &str) -> Result<Duration, &'static str> {
    const LONGEST: Duration = Duration::from_secs(365 * 86400);
    let parsed = text.parse().map(Duration::from_secs).or_else(|_| humantime::parse_duration(text));
    parsed.map(|duration| duration.min(LONGEST)).map_err(|_| "use a duration such as 90s or 5m")
}
