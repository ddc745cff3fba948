//! A leaf, a copy of a CA or a bundle of CAs, seen only as something that a pod loads at its start.

use std::time::Duration;

use super::inventory::{CaCopy, Inventory, Leaf, Reader, Reload};
use super::layout::CA;
use super::lifetime;
use super::rotation::{Bundle, OwnCa};
use super::state::ControlPlaneState;
use crate::Time;
use crate::cert::info::{BACKDATE, Dates};

/// A certificate's dates are cut to whole seconds, so it may have been signed this much later.
const SIGNING_SLACK: Duration = Duration::from_secs(2);

pub(super) struct Loadable<'a> {
    /// What the step's record knows it by.
    pub id: String,
    /// What messages call it.
    pub name: &'a str,
    /// Those of the certificate on the disk.
    pub dates: &'a Dates,
    pub written: Option<Time>,
    /// `None` for a CA or a bundle.
    pub leaf: Option<&'a Leaf>,
    pub is_bundle: bool,
    /// When it was signed at the latest, by its dates.
    signed: Time,
    readers: &'a [Reader],
}

impl<'a> Loadable<'a> {
    /// Each that can be read, the leaves first.
    pub fn all(inventory: &'a Inventory, state: &ControlPlaneState) -> Vec<Self> {
        let leaves =
            inventory.leaves.iter().filter_map(|leaf| Self::of_leaf(leaf, inventory, state));
        let copies = inventory.ca_copies.iter().map(|copy| Self::of_ca(copy, inventory));
        leaves.chain(copies).chain(Self::bundles(inventory)).collect()
    }

    /// The files that trust the cluster's CA, if that follows `shared_pki`.
    pub fn bundles(inventory: &'a Inventory) -> Vec<Self> {
        inventory.own_ca().into_iter().flat_map(OwnCa::bundles).map(Self::of_bundle).collect()
    }

    fn of_bundle(bundle: &'a Bundle) -> Self {
        Self {
            id: bundle.id(),
            name: CA.name,
            dates: &bundle.dates,
            written: bundle.written,
            leaf: None,
            is_bundle: true,
            // A CA may have been made long before it was added.
            signed: bundle.written.unwrap_or(bundle.dates.not_before),
            readers: &bundle.readers,
        }
    }

    fn of_leaf(leaf: &'a Leaf, inventory: &Inventory, state: &ControlPlaneState) -> Option<Self> {
        let certificate = leaf.certificate.as_ref().ok()?;
        let own = &certificate.own_dates;
        let lifetime = lifetime::of(leaf, certificate, inventory, state);
        Some(Self {
            id: leaf.name.clone(),
            name: &leaf.name,
            dates: &certificate.info.dates,
            written: certificate.written,
            leaf: Some(leaf),
            is_bundle: false,
            signed: latest_signing(own.not_before).max(own.not_after - lifetime + SIGNING_SLACK),
            readers: &leaf.readers,
        })
    }

    fn of_ca(copy: &'a CaCopy, inventory: &'a Inventory) -> Self {
        Self {
            id: inventory.id_of(copy),
            name: inventory.authorities[copy.authority].name,
            dates: &copy.dates,
            written: copy.written,
            leaf: None,
            is_bundle: false,
            signed: latest_signing(copy.dates.not_before),
            readers: &copy.readers,
        }
    }

    pub fn readers_that_keep_it(&self) -> impl Iterator<Item = Reader> + use<'a> {
        self.readers.iter().copied().filter(|reader| reader.reload != Reload::ByItself)
    }

    /// What we replaced with the certificate on the disk, if we put that there.
    pub fn predecessor<'s>(&self, state: &'s ControlPlaneState) -> Option<&'s Dates> {
        if !self.is_ours(state) {
            return None;
        }
        state.signed.get(&self.id)?.replaces.as_ref()
    }

    pub fn is_ours(&self, state: &ControlPlaneState) -> bool {
        state.has_signed(&self.id, &self.dates.fingerprint)
    }

    /// Whether it came to the disk after `started`. Of another's certificate, both the time of
    /// signing and that of the file must say so: a file can be touched, and not every signer backdates.
    pub fn is_newer_than(&self, started: Time, state: &ControlPlaneState, now: Time) -> bool {
        let Some(written) = self.written else { return false };
        let made = if self.is_ours(state) { written } else { written.min(self.signed) };
        started < made && made <= now
    }
}

/// A certificate may start on the calendar's last day.
fn latest_signing(not_before: Time) -> Time {
    not_before.checked_add(time::Duration::ZERO + BACKDATE + SIGNING_SLACK).unwrap_or(not_before)
}
