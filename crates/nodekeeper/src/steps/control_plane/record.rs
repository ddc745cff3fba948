//! Keeps the step's state in memory, and saves it whenever it has changed.

use nodekeeper_core::control_plane::state::ControlPlaneState;
use nodekeeper_core::identity::InstanceId;
use nodekeeper_core::status::condition::StepName;
use nodekeeper_core::{Problem, Result};

use crate::host::Host;
use crate::runtime::Context;

#[derive(Default)]
pub struct StateRecord {
    pub state: ControlPlaneState,
    /// Why the file could not be read, in which case the state began empty.
    pub unreadable: Option<Problem>,
    /// `None` until the file has been read.
    owner: Option<Owner>,
    saved: ControlPlaneState,
}

/// The instance that the record is saved for.
enum Owner {
    Instance(InstanceId),
    /// IMDS has failed, and there is no earlier record to tell.
    Unknown,
}

impl StateRecord {
    /// Reads the file, once it is known whose it should be. Another instance's record is ignored,
    /// since it came with the image.
    pub fn open(&mut self, cx: &Context) {
        let Some(owner) = owner(cx) else { return };
        if !self.is_open() {
            match (cx.host.state.load::<ControlPlaneState>(), &owner) {
                (Ok(Some(stored)), Owner::Instance(id)) => {
                    self.saved = stored.of(id).unwrap_or_default()
                }
                (Ok(_), _) => {}
                (Err(why), _) => self.unreadable = Some(why),
            }
            self.state = self.saved.clone();
        }
        self.owner = Some(owner);
    }

    /// Until it is, a restart may be under way that we know nothing of.
    pub fn is_open(&self) -> bool {
        self.owner.is_some()
    }

    pub fn save(&mut self, host: &Host) -> Result<()> {
        if self.state == self.saved {
            return Ok(());
        }
        match &self.owner {
            Some(Owner::Instance(instance)) => host.state.save(instance, &self.state)?,
            Some(Owner::Unknown) => host.state.save_without_instance(&self.state)?,
            None => return Ok(()),
        }
        self.saved = self.state.clone();
        Ok(())
    }

    /// Saves ahead of a change that must go on even if the disk is full. The step saves again at
    /// the end of its run, and reports a failure then.
    pub fn save_if_possible(&mut self, host: &Host) {
        let _ = self.save(host);
    }
}

/// `None` while the identity step may yet find out. Once that step has failed, renewal goes on
/// without it, because the control plane must recover even then.
fn owner(cx: &Context) -> Option<Owner> {
    if let Some(identity) = &cx.facts.identity {
        return Some(Owner::Instance(identity.instance_id.clone()));
    }
    let status = cx.status();
    let identity_step = status.steps.get(&StepName::Identity)?;
    if !identity_step.condition.state.is_alarm() {
        return None;
    }
    match cx.host.state.load_readable::<ControlPlaneState>() {
        Some(last) => Some(Owner::Instance(last.instance_id)),
        None => Some(Owner::Unknown),
    }
}
