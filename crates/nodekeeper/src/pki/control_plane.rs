//! One look at the control plane, which the step, `doctor` and `certs` share, so that they agree.

use std::collections::BTreeMap;
use std::path::PathBuf;

use nodekeeper_core::cert::clocks::Clocks;
use nodekeeper_core::cert::info::Dates;
use nodekeeper_core::config::Config;
use nodekeeper_core::control_plane::component::Component;
use nodekeeper_core::control_plane::manifest::ContainerId;
use nodekeeper_core::control_plane::plan::{Running, Situation, Wanted};
use nodekeeper_core::control_plane::state::ControlPlaneState;
use nodekeeper_core::control_plane::verdict::{ControlPlaneHealth, Entry, LOOPBACK, Outdated};
use nodekeeper_core::control_plane::{health, readers};
use nodekeeper_core::identity::Identity;
use nodekeeper_core::{Problem, Reason, Result, Time};
use nodekeeper_crypto::pki::Certificate;
use nodekeeper_net::served_certificate;
use serde_json::Value;

use crate::host::{Host, Record};
use crate::node::client_cert;
use crate::node::control_plane::{ControlPlaneFiles, running};
use crate::sources::owners::FileOwners;

impl Record for ControlPlaneState {
    const FILE: &'static str = "control-plane.json";
    const VERSION: u32 = 2;

    fn migrate(from: u32, data: Value) -> Option<Value> {
        if from == 1 { Self::migrate_from_version_1(data) } else { None }
    }
}

/// The node's files and processes, and what the configuration wants of them.
pub struct Observed {
    pub files: ControlPlaneFiles,
    pub running: Running,
    wanted: Wanted,
}

/// How the control plane stands, for a command that changes nothing.
pub struct Findings {
    pub entries: Vec<Entry>,
    pub outdated: Vec<Outdated>,
    pub loopback: Option<Certificate>,
    pub health: ControlPlaneHealth,
}

impl Observed {
    /// Fails only if a mount hangs.
    pub fn read(host: &Host, config: &Config, identity: Option<&Identity>) -> Result<Self> {
        let files = ControlPlaneFiles::read(host, config)?;
        let wanted = Wanted {
            renew: config.control_plane.renew,
            renew_ca: config.control_plane.renew_ca,
            policy: client_cert::policy(config, identity),
            off_limits: off_limits(host, config, &files),
        };
        Ok(Self { running: running::find(host, &files.inventory), files, wanted })
    }

    pub fn situation<'a>(&'a self, state: &'a ControlPlaneState, clocks: Clocks) -> Situation<'a> {
        let inventory = &self.files.inventory;
        Situation { inventory, wanted: &self.wanted, running: &self.running, state, clocks }
    }

    /// Goes by the daemon's record, and by this node's clock alone.
    pub fn findings(&self, host: &Host) -> Findings {
        let now = Time::now_utc();
        let state = self.saved_state(host, now);
        let situation = self.situation(&state, Clocks { own: now, imds: None });

        let entries = health::entries(&situation);
        let loopback = self.loopback_certificate(host);
        let mut outdated = readers::outdated(&situation);
        if let Some(certificate) = &loopback {
            outdated.extend(self.outdated_loopback(&certificate.info().dates, now));
        }
        let health =
            health::health(&situation, &entries, &outdated, &readers::unmatched(&situation));
        Findings { entries, outdated, loopback, health }
    }

    /// Whether the findings depend on what the cluster says of a rotation.
    pub fn needs_the_cluster(&self, host: &Host) -> bool {
        let now = Time::now_utc();
        let state = self.saved_state(host, now);
        self.situation(&state, Clocks { own: now, imds: None }).question_for_the_cluster().is_some()
    }

    fn saved_state(&self, host: &Host, now: Time) -> ControlPlaneState {
        let stored = host.state.load_readable::<ControlPlaneState>();
        let mut state = stored.map(|stored| stored.data).unwrap_or_default();
        state.track(&self.files.inventory, &self.running, now);
        state
    }

    /// The API server presents its loopback certificate to a client that asks for that name.
    pub fn loopback_certificate(&self, host: &Host) -> Option<Certificate> {
        // Under `--root`, the manifests' addresses are another system's.
        if !host.is_live() {
            return None;
        }
        let address = self.files.usages.secure_address(self.api_server()?)?;
        let certificate = served_certificate(address, Some(LOOPBACK))?;
        if certificate.common_name()?.starts_with(LOOPBACK) { Some(certificate) } else { None }
    }

    /// What to report of a loopback certificate with these `dates`, if its end is near.
    pub fn outdated_loopback(&self, dates: &Dates, now: Time) -> Option<Outdated> {
        let pod = &self.files.inventory.pods[self.api_server()?.pod];
        Outdated::loopback(&pod.name, dates.not_after, now)
    }

    fn api_server(&self) -> Option<ContainerId> {
        ContainerId::of(Component::ApiServer, &self.files.inventory.pods)
    }
}

/// The files that an asset or another step writes, or of which that cannot be told.
fn off_limits(
    host: &Host,
    config: &Config,
    files: &ControlPlaneFiles,
) -> BTreeMap<PathBuf, Problem> {
    let mut off_limits = BTreeMap::new();
    if files.inventory.is_empty() {
        return off_limits;
    }
    let mut owners = FileOwners::load(host, config);
    for path in files.written_by_the_step() {
        let Err(mut why) = owners.check_unclaimed(&path) else { continue };
        if why.reason == Reason::PathConflict {
            let remedy = "publish a new one at the asset's source";
            why = Problem::new(Reason::ControlPlaneNotRenewable, why.message, remedy);
        }
        off_limits.insert(path, why);
    }
    off_limits
}
