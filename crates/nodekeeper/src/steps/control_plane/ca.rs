//! Issues a CA again with its own key, and puts a CA's latest issue in a file that has an older one.

use std::time::Duration;

use nodekeeper_core::control_plane::authorities::CaReissue;
use nodekeeper_core::control_plane::component::Component;
use nodekeeper_core::control_plane::inventory::CaCopy;
use nodekeeper_core::control_plane::layout::ETCD_CA_NAME;
use nodekeeper_core::control_plane::state::Signing;
use nodekeeper_core::status::cluster::EventKind;
use nodekeeper_core::{Result, text};
use nodekeeper_crypto::pki::{self, Certificate};

use super::record::StateRecord;
use super::replace::CaText;
use crate::node::control_plane::ControlPlaneFiles;
use crate::runtime::Context;

pub fn reissue(
    cx: &Context,
    files: &ControlPlaneFiles,
    reissue: &CaReissue,
    record: &mut StateRecord,
) -> Result<()> {
    let copy = &files.inventory.ca_copies[reissue.copy];
    let name = files.inventory.authorities[copy.authority].name;
    if let Some(plan) = cx.host.plan() {
        plan.note(format!("issue the CA {name} again, with its own key"));
        return Ok(());
    }
    let ca = &files.authorities[copy.authority];
    let new = pki::sign_again_with_key_identifiers(ca, ca, reissue.validity)?;
    write(cx, files, copy, &new, reissue.lifetime, record)?;

    let end = text::timestamp(new.not_after());
    let message = format!("issued the CA {name} again, with its own key; it is valid until {end}");
    tracing::info!("{message}");
    cx.add_event(EventKind::Renewed, message);
    if name == ETCD_CA_NAME && files.usages.settings_of(Component::Etcd).is_none() {
        tracing::warn!(
            "no static pod runs etcd here, so restart it yourself before the old issue ends"
        );
    }
    Ok(())
}

/// `copy` is the file's place among the inventory's copies.
pub fn update_copy(
    cx: &Context,
    files: &ControlPlaneFiles,
    copy: usize,
    record: &mut StateRecord,
) -> Result<()> {
    let copy = &files.inventory.ca_copies[copy];
    let name = files.inventory.authorities[copy.authority].name;
    if let Some(plan) = cx.host.plan() {
        plan.note(format!("put the latest issue of the CA {name} in {}", copy.file.display()));
        return Ok(());
    }
    write(cx, files, copy, files.authorities[copy.authority].leaf(), Duration::ZERO, record)?;
    tracing::info!("{} has the latest issue of the CA {name}", copy.file.display());
    Ok(())
}

/// `lifetime` is zero for an issue that is only being copied.
fn write(
    cx: &Context,
    files: &ControlPlaneFiles,
    copy: &CaCopy,
    new: &Certificate,
    lifetime: Duration,
    record: &mut StateRecord,
) -> Result<()> {
    let host = cx.host;
    let noted = Signing {
        certificate: new.fingerprint().clone(),
        replaces: Some(copy.dates.clone()),
        lifetime_seconds: lifetime.as_secs(),
    };
    record.state.signed.insert(files.inventory.id_of(copy), noted);
    record.save_if_possible(host);

    let old = CaText::read(host, &copy.file, copy.is_embedded)?;
    let pem =
        pki::with_issue(old.pem.expose(), new).map_err(|why| why.about(copy.file.display()))?;
    old.replace(cx, &pem, &copy.dates)
}
