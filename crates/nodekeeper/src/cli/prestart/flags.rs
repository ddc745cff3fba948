//! Writes the environment files from which kubelet's unit takes our flags.

use std::collections::BTreeMap;
use std::path::Path;

use nodekeeper_core::cert::assess::CertHealth;
use nodekeeper_core::config::Config;
use nodekeeper_core::node::kubelet::{Args, NodeFlags, Settings, UnitLayout, env_line};
use nodekeeper_core::{Reason, Result, Time};

use super::check::GateCheck;
use crate::cli::note;
use crate::host::{FileSpec, Host};
use crate::node::client_cert::{self, ClientCert};
use crate::node::credentials::KubeletCredentials;
use crate::node::gate::ENV_FILE;
use crate::node::kubelet::can_bootstrap;
use crate::node::{kubelet_settings, static_pods, trust};

/// Overrides variables of kubelet's unit. The drop-in removes it before each start.
pub const KUBEADM_ENV_FILE: &str = "/run/nodekeeper/kubeadm.env";
const BOOTSTRAP_FLAG: &str = "bootstrap-kubeconfig";

/// The flags that the unit gives kubelet. An `ExecStartPre` has the unit's environment.
pub fn unit_args() -> Args {
    UnitLayout::of(unit_variable).args(unit_variable)
}

fn unit_variable(name: &str) -> String {
    std::env::var(name).unwrap_or_default()
}

pub fn write(host: &Host, check: &GateCheck, unit_args: &Args) -> Result<()> {
    let layout = UnitLayout::of(unit_variable);
    let settings = kubelet_settings::for_args(host, unit_args);
    if let Some(problem) = &settings.unreadable {
        note(problem);
    }
    let mut overrides = BTreeMap::new();
    let mut kubeconfig_args = Args::split(&unit_variable(layout.has_kubeconfig));
    if let Ok(credentials) = &check.credentials
        && has_expired(host, credentials, &settings)
        && bootstrap_would_stall(host, credentials, &kubeconfig_args, &settings)
    {
        note(
            "the client certificate has expired, so kubelet starts without --bootstrap-kubeconfig",
        );
        kubeconfig_args.remove(BOOTSTRAP_FLAG);
        overrides.insert(layout.has_kubeconfig, kubeconfig_args.0.join(" "));
    }
    if let Some(flags) = &check.flags {
        restore_env_file(host, flags)?;
        let ours = flags.args_to_add(unit_args, &settings).0.join(" ");
        // In kubespray's unit, this is the variable that was edited above.
        let name = layout.takes_our_flags;
        let value = overrides.entry(name).or_insert_with(|| unit_variable(name));
        // Ours go first, since the last of two flags wins.
        *value = format!("{ours} {value}");
    }
    let text: String = overrides.iter().map(|(name, value)| env_line(name, value.trim())).collect();
    host.files.write_own(Path::new(KUBEADM_ENV_FILE), text.as_bytes(), &FileSpec::PUBLIC)
}

/// Writes `kubelet.env` if the agent has not done so since the last boot.
fn restore_env_file(host: &Host, flags: &NodeFlags) -> Result<()> {
    let path = Path::new(ENV_FILE);
    let expected = host.files.expect(path)?;
    if host.files.is_file(path)? {
        return Ok(());
    }
    // The agent may be writing it this very moment, and two writes of one path share their
    // temporary file. So this one goes through another name.
    let copy = path.with_extension("copy");
    host.files.write_own(&copy, flags.env_file().as_bytes(), &FileSpec::PUBLIC)?;
    match host.files.rename(&copy, path, expected) {
        // The agent was first, and its flags are the newer.
        Err(problem) if problem.reason == Reason::FileBeingWritten => host.files.remove(&copy),
        outcome => outcome,
    }
}

fn has_expired(host: &Host, credentials: &KubeletCredentials, settings: &Settings) -> bool {
    // Expiry depends on nothing in the agent's configuration, which may be invalid.
    let config = &Config::default();
    let certificate = ClientCert { host, config, credentials, roots: &[], now: Time::now_utc() };
    let policy = client_cert::policy(config, None);
    certificate.assess(settings.rotates(), None, &policy).health == CertHealth::Expired
}

/// Whether `--bootstrap-kubeconfig` would keep a kubelet with an expired certificate from running
/// its static pods.
fn bootstrap_would_stall(
    host: &Host,
    credentials: &KubeletCredentials,
    kubeconfig_args: &Args,
    settings: &Settings,
) -> bool {
    if kubeconfig_args.value(BOOTSTRAP_FLAG).is_none() {
        return false;
    }
    // Kubelet exits if that file is missing, and waits for ever if its mount hangs.
    if !can_bootstrap(host, kubeconfig_args) {
        return true;
    }
    if settings.rotates() {
        return false;
    }
    // Without rotation, kubelet blocks on an API server that may be its own static pod, or behind
    // one. If the manifests are on a mount that hangs, it can run no such pod either way.
    static_pods::has_api_server(host) == Ok(true) || may_call_static_proxy(host, credentials)
}

/// Whether kubelet may reach the API server through one of its static pods, as on kubespray's workers.
fn may_call_static_proxy(host: &Host, credentials: &KubeletCredentials) -> bool {
    let Some(kubeconfig) = credentials.kubeconfig() else { return false };
    trust::is_loopback(&kubeconfig.server)
        && static_pods::manifests(host).is_ok_and(|manifests| !manifests.is_empty())
}
