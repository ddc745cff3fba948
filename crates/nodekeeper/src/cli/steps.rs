//! The list of steps, and the agent that runs them.

use nodekeeper_core::Result;
use nodekeeper_core::config::Config;
use nodekeeper_core::status::condition::StepName;

use crate::host::Host;
use crate::report::journal;
use crate::runtime::{Agent, Facts, Role, SharedState, Step, StepSpec};
use crate::steps::{
    self, assets, certificate, cloud_config, control_plane, hostname, identity, kubelet, node,
};

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Daemon,
    Once,
}

fn spec(name: StepName, mode: Mode) -> StepSpec {
    fn new<S: Step + Default + 'static>() -> Box<dyn Step> {
        Box::<S>::default()
    }
    let (new, role): (fn() -> Box<dyn Step>, _) = match name {
        StepName::Identity if mode == Mode::Daemon => {
            (|| Box::new(identity::Identify::keeping_config()), Role::Identifies)
        }
        StepName::Identity => (new::<identity::Identify>, Role::Identifies),
        StepName::Hostname => (new::<hostname::Hostname>, Role::Plain),
        StepName::CloudConfig => (new::<cloud_config::CloudConfig>, Role::Plain),
        StepName::Assets => (new::<assets::Assets>, Role::Plain),
        StepName::Kubelet => (new::<kubelet::Kubelet>, Role::Plain),
        StepName::ControlPlane => (new::<control_plane::ControlPlane>, Role::Plain),
        StepName::Certificate => (new::<certificate::Certificate>, Role::Renews),
        StepName::Node => (new::<node::Node>, Role::Plain),
    };
    StepSpec { name, new, role }
}

/// Becomes the one writer, and clears up after a run that was killed.
pub fn agent(host: Host, config: Config, names: &[StepName], mode: Mode) -> Result<Agent> {
    let lock = host.plan().is_none().then(|| host.lock()).transpose()?;
    if lock.is_some() {
        steps::recover(&host, &config);
    }
    // Without the assets step there is nothing to wait for.
    let assets_ready = (!names.contains(&StepName::Assets)).then_some(true);
    let facts = Facts { assets_ready, ..Facts::default() };
    let names = names.iter().filter(|name| **name != StepName::Node || mode == Mode::Daemon);
    let specs = names.map(|name| spec(*name, mode)).collect();
    Agent::new(host, lock, SharedState::new(config, specs, facts, journal::tell))
}
