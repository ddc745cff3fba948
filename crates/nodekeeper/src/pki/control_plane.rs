//! Who renews each of the control plane's certificates, for the step, `doctor` and `certs` alike.

use nodekeeper_core::cert::policy::Policy;
use nodekeeper_core::config::Config;
use nodekeeper_core::control_plane::verdict::{Entry, Renewer};
use nodekeeper_core::{Problem, Reason, Time};

use crate::host::Host;
use crate::node::control_plane::{ControlPlane, LeafFile};
use crate::sources::owners::check_unowned;

/// The leaves in their own order, then the CAs.
pub fn entries(
    host: &Host,
    config: &Config,
    plane: &ControlPlane,
    policy: &Policy,
    now: Time,
) -> Vec<Entry> {
    if plane.leaves.is_empty() {
        return Vec::new();
    }
    let mut unowned = check_unowned(host, config);
    let mut renewer = |file: &LeafFile| {
        let content = file.content.as_ref().map_err(Problem::clone)?;
        unowned(&content.path).map_err(|why| {
            Problem::new(
                Reason::ControlPlaneNotRenewable,
                why.message.replace(" also ", " "),
                "publish a new one at the asset's source",
            )
        })?;
        file.signer(host, now)?;
        Ok(match config.control_plane.renew {
            true => Renewer::Agent { due: policy.renewal_time(&content.info.dates) },
            false => Renewer::Operator,
        })
    };
    let leaves = plane.leaves.iter().map(|file| Entry {
        name: file.leaf.name,
        path: file.leaf.location.path().to_owned(),
        dates: file
            .content
            .as_ref()
            .map(|content| content.info.dates.clone())
            .map_err(Problem::clone),
        distrust: file.distrust(),
        renewer: renewer(file).unwrap_or_else(Renewer::Other),
    });
    let cas = plane.cas.iter().map(|ca| Entry {
        name: ca.file.name,
        path: ca.file.path.clone(),
        dates: plane.in_use(ca).map(|certificate| certificate.info().dates.clone()),
        distrust: None,
        renewer: Renewer::Rotation,
    });
    leaves.chain(cas).collect()
}
