//! What must be done before a leaf or a copy of a CA is replaced.

use std::path::Path;
use std::time::Instant;

use nodekeeper_core::Result;
use nodekeeper_core::cert::info::Dates;

use crate::host::files::writers::Writers;
use crate::node::control_plane::running;
use crate::runtime::Context;

/// Backs up the file at `path`, whose certificate has the dates `old`. Fails if kubeadm or another
/// program may be writing it.
pub fn prepare(cx: &Context, path: &Path, old: &Dates) -> Result<()> {
    // The backup of a certificate that has expired is not worth a longer outage.
    if let Err(why) = cx.host.backups.keep_latest(path)
        && !old.is_expired(cx.now)
    {
        return Err(why);
    }
    // The writes so far took time, and kubeadm may have started since.
    if let Some(kubeadm) = running::kubeadm(cx.host) {
        return Err(kubeadm.problem());
    }
    Writers::new(&cx.host.files).check_target(path, Instant::now())
}
