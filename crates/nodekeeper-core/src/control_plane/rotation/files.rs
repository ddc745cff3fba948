//! The order in which a node's files take a change of the cluster's CAs.
//!
//! A CA enters `ca.crt` first and leaves it last. So after a crash, `ca.crt` still tells which CAs in
//! another file are the cluster's, and which the operator has put there.

use std::path::{Path, PathBuf};

use super::admission::Admission;
use super::{Bundle, CaRoles, Keys, OwnCa, SIGNING_FILE, SignsFrom};
use crate::control_plane::plan::Situation;
use crate::control_plane::readers::PodRestart;

#[derive(Clone, Debug, PartialEq)]
pub enum CaFileChange {
    /// Puts the CAs of these roles in `ca.crt`, the signer first.
    CaFile(CaRoles),
    /// Puts the published key in `ca.key`.
    Key,
    /// Gives one of the other bundles the `trusted` CAs, and takes the `dropped` ones out of it.
    Bundle {
        place: usize,
        trusted: Keys,
        dropped: Keys,
    },
    WriteSigningFile,
    RemoveSigningFile,
}

impl CaFileChange {
    pub fn file<'a>(&self, own: &'a OwnCa) -> &'a PathBuf {
        match self {
            Self::CaFile(_) => &own.ca_file.file,
            Self::Key => &own.key_file,
            Self::Bundle { place, .. } => &own.other_bundles[*place].file,
            Self::WriteSigningFile | Self::RemoveSigningFile => &own.signing_file.path,
        }
    }
}

impl Situation<'_> {
    /// The changes that come next. Each may call for more. There are none while the controller
    /// manager has yet to be given its own signing file: see [`Self::signing_file_restart`].
    pub(in crate::control_plane) fn ca_file_changes(&self) -> Vec<CaFileChange> {
        let Some((own, wanted)) = self.own_ca_and_wanted_roles() else { return Vec::new() };
        if needs_signing_file(own, &wanted) && !has_current_signing_file(own) {
            return vec![CaFileChange::WriteSigningFile];
        }
        if wanted.signer != own.roles.signer {
            return vec![CaFileChange::Key];
        }
        let all = CaRoles { trusted: &own.roles.trusted | &wanted.trusted, ..wanted.clone() };
        if all != own.roles || !own.is_signer_first {
            if matches!(own.signing_file.signs_from, SignsFrom::CaFile { .. }) {
                return Vec::new();
            }
            return vec![CaFileChange::CaFile(all)];
        }
        let bundles = self.bundle_changes(own, &wanted);
        if !bundles.is_empty() {
            return bundles;
        }
        if wanted != own.roles {
            return vec![CaFileChange::CaFile(wanted)];
        }
        if self.has_spare_signing_file(own) {
            return vec![CaFileChange::RemoveSigningFile];
        }
        Vec::new()
    }

    /// The restart that points the controller manager at its own signing file, or back at `ca.crt`.
    pub(in crate::control_plane) fn signing_file_restart(&self) -> Option<PodRestart> {
        let (own, wanted) = self.own_ca_and_wanted_roles()?;
        let is_needed = needs_signing_file(own, &wanted);
        let (pod, file_name) = match own.signing_file.signs_from {
            SignsFrom::CaFile { pod } if is_needed && has_current_signing_file(own) => {
                (pod, Path::new(SIGNING_FILE))
            }
            SignsFrom::SigningFile { pod } if !is_needed => (pod, own.ca_file_name.as_path()),
            _ => return None,
        };
        if self.wanted.off_limits.contains_key(&self.inventory.pods[pod].manifest) {
            return None;
        }
        Some(PodRestart {
            pod,
            name: "signing file".to_owned(),
            certificate: own.signing_issue.clone(),
            loaded_end: None,
            // With two certificates in its file, it cannot start.
            is_urgent: own.certificate_count > 1,
            needs_turn: false,
            signing_file: Some(file_name.to_owned()),
        })
    }

    /// Whether `pod` is the controller manager, and its signing file may not fit `ca.key`.
    pub(in crate::control_plane) fn lacks_its_signing_file(&self, pod: usize) -> bool {
        self.inventory.own_ca().is_some_and(|own| {
            own.signing_file.signs_from == SignsFrom::SigningFile { pod }
                && own.certificate_count > 1
                && !has_current_signing_file(own)
        })
    }

    fn own_ca_and_wanted_roles(&self) -> Option<(&OwnCa, CaRoles)> {
        let own = self.inventory.own_ca()?;
        match self.admission() {
            Admission::Begin(roles) => Some((own, roles)),
            _ if self.wanted.off_limits.contains_key(&own.ca_file.file) => None,
            _ => Some((own, own.roles.clone())),
        }
    }

    fn bundle_changes(&self, own: &OwnCa, wanted: &CaRoles) -> Vec<CaFileChange> {
        let dropped = &own.roles.trusted - &wanted.trusted;
        let differs = |bundle: &Bundle| {
            !bundle.keys.is_superset(&wanted.trusted) || !bundle.keys.is_disjoint(&dropped)
        };
        let mut changes = Vec::new();
        for (place, bundle) in own.other_bundles.iter().enumerate() {
            if differs(bundle) && !self.wanted.off_limits.contains_key(&bundle.file) {
                let (trusted, dropped) = (wanted.trusted.clone(), dropped.clone());
                changes.push(CaFileChange::Bundle { place, trusted, dropped });
            }
        }
        changes
    }

    /// The process that was told of it must have ended too.
    fn has_spare_signing_file(&self, own: &OwnCa) -> bool {
        let SignsFrom::CaFile { pod } = own.signing_file.signs_from else { return false };
        !own.signing_file.certificates.is_empty()
            && !needs_signing_file(own, &own.roles)
            && self.state.restart_of(&self.inventory.pods[pod].name).is_none()
    }
}

fn needs_signing_file(own: &OwnCa, wanted: &CaRoles) -> bool {
    own.signing_file.signs_from != SignsFrom::Neither
        && (own.certificate_count > 1 || wanted.trusted.len() > 1)
}

fn has_current_signing_file(own: &OwnCa) -> bool {
    own.signing_file.certificates == std::slice::from_ref(&own.signing_issue)
}
