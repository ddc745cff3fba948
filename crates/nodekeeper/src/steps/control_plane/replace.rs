//! What must be done to replace a leaf, or the CAs in a file.

use std::path::Path;
use std::time::Instant;

use nodekeeper_core::cert::info::Dates;
use nodekeeper_core::node::kubeconfig::{self, Blob, Kubeconfig};
use nodekeeper_core::{Problem, Reason, Result, Secret};

use crate::host::files::writers::Writers;
use crate::host::{Expected, FileSpec, Host};
use crate::node::control_plane::running;
use crate::runtime::Context;

/// The CAs in a PEM file, or embedded in a kubeconfig.
pub struct CaText<'a> {
    pub pem: Secret,
    path: &'a Path,
    /// The whole file, if it is a kubeconfig.
    kubeconfig: Option<Secret>,
    expected: Expected,
}

impl<'a> CaText<'a> {
    pub fn read(host: &Host, path: &'a Path, is_embedded: bool) -> Result<Self> {
        let expected = host.files.expect(path)?;
        let content = host.files.read_required(path, kubeconfig::MAX_BYTES)?;
        if !is_embedded {
            return Ok(Self { pem: content, path, kubeconfig: None, expected });
        }
        let Some(Blob::Inline(pem)) = Kubeconfig::parse(path, content.expose())?.ca else {
            return Err(changed_meanwhile(path));
        };
        Ok(Self { pem, path, kubeconfig: Some(content), expected })
    }

    /// Puts `pem` in place of CAs with the dates `old`, unless the file has changed since it was read.
    pub fn replace(self, cx: &Context, pem: &Secret, old: &Dates) -> Result<()> {
        let content = match &self.kubeconfig {
            Some(file) => kubeconfig::with_ca(self.path, file.expose(), pem.expose())?,
            None => pem.clone(),
        };
        prepare(cx, self.path, old)?;
        cx.host.files.write(self.path, content.expose(), &FileSpec::SECRET_AS_FOUND, self.expected)
    }
}

pub fn changed_meanwhile(path: &Path) -> Problem {
    let message = format!("{} changed while its CA was being replaced", path.display());
    Problem::new(Reason::FileBeingWritten, message, "none is needed unless this lasts")
}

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
