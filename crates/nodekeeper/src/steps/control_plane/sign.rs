//! Signs one certificate again, and puts it in place of the old one.

use nodekeeper_core::control_plane::leaves::LeafSigning;
use nodekeeper_core::control_plane::state::Signing;
use nodekeeper_core::status::cluster::EventKind;
use nodekeeper_core::{Problem, Result, text};
use nodekeeper_crypto::pki;

use super::record::StateRecord;
use super::replace;
use crate::node::control_plane::ControlPlaneFiles;
use crate::runtime::Context;

pub fn sign(
    cx: &Context,
    files: &ControlPlaneFiles,
    signing: &LeafSigning,
    record: &mut StateRecord,
) -> Result<()> {
    let host = cx.host;
    let name = &files.leaves[signing.leaf].name;
    let content = files.leaves[signing.leaf].content.as_ref().map_err(Problem::clone)?;
    let ca = files.signers[signing.leaf].as_ref().map_err(Problem::clone)?;
    if let Some(plan) = host.plan() {
        let holder = text::one_line(content.leaf.common_name().unwrap_or_default(), 200);
        plan.note(format!(
            "get a new control-plane certificate ({name}) for {holder}: sign it with the CA key"
        ));
        return Ok(());
    }

    let old = content.with_key(host)?;
    let certificate = &files.inventory.leaves[signing.leaf].certificate;
    let new = if certificate.as_ref().is_ok_and(|one| one.is_from_a_former_signer) {
        pki::sign_with_other_ca(ca, &old, signing.validity)?
    } else if cx.config.control_plane.renew_ca {
        pki::sign_again_with_key_identifiers(ca, &old, signing.validity)?
    } else {
        pki::sign_again(ca, &old, signing.validity.not_before, signing.validity.not_after)?
    };
    let old_dates = &old.leaf().info().dates;
    let noted = Signing {
        certificate: new.fingerprint().clone(),
        replaces: Some(old_dates.clone()),
        lifetime_seconds: signing.lifetime.as_secs(),
    };
    record.state.signed.insert(name.clone(), noted);
    record.save_if_possible(host);

    replace::prepare(cx, &host.files.follow(&content.file)?, old_dates)?;
    content.replace(host, &new)?;

    let end = text::timestamp(new.not_after());
    let message = format!(
        "obtained a control-plane certificate ({name}) with the CA key; it is valid until {end}"
    );
    tracing::info!("{message}");
    cx.add_event(EventKind::Renewed, message);
    Ok(())
}
