//! Keeps the step's state in memory, and saves it whenever it has changed.

use nodekeeper_core::control_plane::state::ControlPlaneState;
use nodekeeper_core::identity::InstanceId;
use nodekeeper_core::status::condition::StepName;
use nodekeeper_core::{Problem, Result};

use crate::host::{Host, UnreadableRecord};
use crate::runtime::Context;

#[derive(Default)]
pub struct StateRecord {
    pub state: ControlPlaneState,
    unreadable: UnreadableRecord,
    /// `None` until the file has been read.
    owner: Option<Owner>,
    /// `None` if the file could not be read, so that even an empty state replaces it.
    saved: Option<ControlPlaneState>,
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
            self.load(cx.host, &owner);
        }
        self.owner = Some(owner);
    }

    fn load(&mut self, host: &Host, owner: &Owner) {
        self.saved = match (host.state.load::<ControlPlaneState>(), owner) {
            (Ok(Some(stored)), Owner::Instance(id)) => Some(stored.of(id).unwrap_or_default()),
            (Ok(_), _) => Some(ControlPlaneState::default()),
            (Err(why), _) => {
                self.unreadable = UnreadableRecord::new(why);
                None
            }
        };
        self.state = self.saved.clone().unwrap_or_default();
    }

    pub fn unreadable_warning(&mut self, host: &Host) -> Option<Problem> {
        self.unreadable.warning::<ControlPlaneState>(&host.state)
    }

    /// Until it is, a restart may be under way that we know nothing of.
    pub fn is_open(&self) -> bool {
        self.owner.is_some()
    }

    pub fn save(&mut self, host: &Host) -> Result<()> {
        if self.saved.as_ref() == Some(&self.state) {
            return Ok(());
        }
        match &self.owner {
            Some(Owner::Instance(instance)) => host.state.save(instance, &self.state)?,
            Some(Owner::Unknown) => host.state.save_without_instance(&self.state)?,
            None => return Ok(()),
        }
        self.saved = Some(self.state.clone());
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
