//! Writes the files of the cluster's CA as a rotation goes on.

use nodekeeper_core::control_plane::rotation::files::CaFileChange;
use nodekeeper_core::control_plane::rotation::{Bundle, CaRoles, Keys, OwnCa};
use nodekeeper_core::control_plane::state::Signing;
use nodekeeper_core::status::cluster::EventKind;
use nodekeeper_core::{KeyFingerprint, Problem, Result, Secret};
use nodekeeper_crypto::pki::{self, Certificate};

use super::record::StateRecord;
use super::replace::{self, CaText};
use crate::host::FileSpec;
use crate::node::control_plane::shared_ca::{SharedCaFiles, bundle_dates, keys_of};
use crate::node::trust::bundle_pem;
use crate::runtime::Context;

pub struct Rotation<'a> {
    pub cx: &'a Context<'a>,
    pub files: &'a SharedCaFiles,
    pub own: &'a OwnCa,
}

impl Rotation<'_> {
    pub fn make(&self, change: &CaFileChange, record: &mut StateRecord) -> Result<()> {
        if let Some(plan) = self.cx.host.plan() {
            plan.note(format!("follow shared_pki, from {} on", change.file(self.own).display()));
            return Ok(());
        }
        match change {
            CaFileChange::CaFile(roles) => self.write_ca_file(roles, record),
            CaFileChange::Key => self.write_key(),
            CaFileChange::Bundle { place, trusted, dropped } => {
                self.write_bundle(&self.own.other_bundles[*place], trusted, dropped, record)
            }
            CaFileChange::WriteSigningFile => self.write_signing_file(),
            CaFileChange::RemoveSigningFile => {
                self.cx.host.files.remove(&self.own.signing_file.path)
            }
        }
    }

    fn write_ca_file(&self, roles: &CaRoles, record: &mut StateRecord) -> Result<()> {
        let mut cas = self.certificates_of(&roles.trusted);
        cas.sort_by_key(|ca| *ca.key_fingerprint() != roles.signer);
        let before = &self.own.roles.trusted;
        record.state.dropped_cas = &(&record.state.dropped_cas | before) - &roles.trusted;
        if roles.trusted != *before {
            record.state.cluster_info_cas = None;
        }
        self.write(&self.own.ca_file, record, |_| Ok(Secret::new(bundle_pem(&cas))))?;
        for key in roles.trusted.difference(before) {
            self.announce(format!("the control plane trusts one more CA, {}", short(key)));
        }
        for key in before.difference(&roles.trusted) {
            self.announce(format!("the control plane has dropped the CA {}", short(key)));
        }
        Ok(())
    }

    fn write_bundle(
        &self,
        bundle: &Bundle,
        trusted: &Keys,
        dropped: &Keys,
        record: &mut StateRecord,
    ) -> Result<()> {
        let cas = self.certificates_of(trusted);
        self.write(bundle, record, |old| pki::with_cas(old, &cas, dropped))?;
        tracing::info!("{} has the cluster's present CAs", bundle.file.display());
        Ok(())
    }

    /// `edit` makes the bundle's new PEM text from the old.
    fn write(
        &self,
        bundle: &Bundle,
        record: &mut StateRecord,
        edit: impl FnOnce(&[u8]) -> Result<Secret>,
    ) -> Result<()> {
        let old = CaText::read(self.cx.host, &bundle.file, bundle.is_embedded)?;
        if keys_of(&pki::certificates(old.pem.expose())?) != bundle.keys {
            return Err(replace::changed_meanwhile(&bundle.file));
        }
        let new = edit(old.pem.expose())?;
        let certificate = bundle_dates(&pki::certificates(new.expose())?).fingerprint;
        // A new order of the same CAs is nothing that a pod must restart for.
        if certificate != bundle.dates.fingerprint {
            let replaces = Some(bundle.dates.clone());
            let noted = Signing { certificate, replaces, lifetime_seconds: 0 };
            record.state.signed.insert(bundle.id(), noted);
            record.save_if_possible(self.cx.host);
        }
        old.replace(self.cx, &new, &bundle.dates)
    }

    fn write_key(&self) -> Result<()> {
        let signer = self.files.published.signer.as_ref().map_err(Problem::clone)?;
        let (disk, path) = (&self.cx.host.files, &self.own.key_file);
        let expected = disk.expect(path)?;
        // The backup may be the last copy of the old key. Only that of an expired CA may be lost.
        replace::prepare(self.cx, path, &self.own.ca_file.dates)?;
        disk.write(path, signer.key().to_pem().expose(), &FileSpec::SECRET_AS_FOUND, expected)?;
        let key = short(signer.leaf().key_fingerprint());
        self.announce(format!("the control plane signs with the CA {key}"));
        Ok(())
    }

    fn write_signing_file(&self) -> Result<()> {
        let signer = &self.files.own.as_ref().map_err(Problem::clone)?.signer;
        let pem = signer.leaf().to_pem();
        self.cx.host.files.write_own(&self.own.signing_file.path, pem.as_bytes(), &FileSpec::PUBLIC)
    }

    fn certificates_of(&self, keys: &Keys) -> Vec<Certificate> {
        keys.iter().filter_map(|key| self.files.certificate_of(key).cloned()).collect()
    }

    fn announce(&self, message: String) {
        tracing::info!("{message}");
        self.cx.add_event(EventKind::Renewed, message);
    }
}

fn short(key: &KeyFingerprint) -> String {
    format!("{:.8}", key.to_string())
}
