//! One certificate with its key, read as Go would, and the write that replaces it.

use std::fs::Metadata;
use std::path::{Path, PathBuf};

use nodekeeper_core::node::kubeconfig::{self, Blob};
use nodekeeper_core::{Problem, Reason, Result, Secret, Time};
use nodekeeper_crypto::pki::{self, Certificate, Pair, PrivateKey};

use crate::host::{Expected, FileSpec, Host, unreadable_as_absent};
use crate::node::kubeconfig::read_blob;

/// Where a certificate and its key are.
pub(super) struct Source {
    pub certificate: Blob,
    /// `None` if no setting says where the key is.
    pub key: Option<Blob>,
    pub kubeconfig: Option<InKubeconfig>,
}

pub(super) struct InKubeconfig {
    /// The user's place in the kubeconfig.
    pub user: usize,
    /// The kubeconfig's, from before it was read.
    pub metadata: Option<Metadata>,
}

pub struct Content {
    pub leaf: Certificate,
    pub intermediates: Vec<Certificate>,
    /// The file that holds it. For a kubeconfig, that may be a file which it names.
    pub file: PathBuf,
    /// If that file is a kubeconfig, the place of the user who has it embedded.
    pub user: Option<usize>,
    /// When that file was last written.
    pub written: Option<Time>,
    /// The text that it was read from, which may hold its key too.
    pem: Secret,
    key: Option<Blob>,
    /// That file, as it was before it was read.
    expected: Expected,
}

impl Content {
    /// `path` is the PEM file or the kubeconfig. Fails unless the key, if known, is the certificate's.
    pub(super) fn read(host: &Host, path: &Path, source: Source) -> Result<Self> {
        let file = file_of(&source.certificate, path).to_owned();
        let embedded_in = match source.certificate {
            Blob::Inline(_) => source.kubeconfig,
            Blob::File(_) => None,
        };
        let metadata = match &embedded_in {
            Some(kubeconfig) => kubeconfig.metadata.clone(),
            None => unreadable_as_absent(host.files.target(&file))?,
        };
        let pem = read_pem(host, &source.certificate, path)?;
        let mut chain = pki::certificates(pem.expose()).map_err(|why| why.about(path.display()))?;
        let mut intermediates = chain.split_off(1);
        // A peer goes by its own copy of a root, so the end of one in the chain does not matter.
        intermediates.retain(|one| !one.is_root());
        let content = Self {
            intermediates,
            leaf: chain.remove(0),
            file,
            user: embedded_in.map(|kubeconfig| kubeconfig.user),
            pem,
            written: metadata.as_ref().and_then(|file| file.modified().ok()).map(Time::from),
            key: source.key,
            expected: Expected::of(metadata.as_ref()),
        };
        if content.key.is_some() {
            content.with_key(host)?;
        }
        Ok(content)
    }

    pub fn chain(&self) -> Vec<Certificate> {
        [std::slice::from_ref(&self.leaf), &self.intermediates].concat()
    }

    /// Reads its key as it is now. Fails unless that is the certificate's.
    pub fn with_key(&self, host: &Host) -> Result<Pair> {
        let Some(key) = &self.key else {
            let message = format!("no setting names the key of {}", self.file.display());
            return Err(Problem::new(
                Reason::ControlPlaneNotRenewable,
                message,
                "renew it by hand",
            ));
        };
        let pem = read_pem(host, key, &self.file)?;
        let pair = PrivateKey::from_pem(pem.expose()).and_then(|key| Pair::new(self.chain(), key));
        pair.map_err(|why| why.about(self.file.display()))
    }

    /// Puts `new` in the certificate's place, provided that its file has not changed since it was read.
    pub fn replace(&self, host: &Host, new: &Certificate) -> Result<()> {
        let target = host.files.follow(&self.file)?;
        let mut text = pki::with_successor(self.pem.expose(), &self.leaf, new)?;
        if let Some(user) = self.user {
            let old = host.files.read_required(&target, kubeconfig::MAX_BYTES)?;
            text = kubeconfig::with_certificate(&self.file, old.expose(), user, text.expose())?;
        }
        host.files.write(&target, text.expose(), &FileSpec::SECRET_AS_FOUND, self.expected)
    }
}

/// The certificates in `blob`. One that is embedded is in `kubeconfig`.
pub fn read_certificates_as_go(
    host: &Host,
    blob: &Blob,
    kubeconfig: &Path,
) -> Result<Vec<Certificate>> {
    let pem = read_pem(host, blob, kubeconfig)?;
    pki::certificates(pem.expose()).map_err(|why| why.about(file_of(blob, kubeconfig).display()))
}

/// Reads PEM that Go could read too. Unlike our parser, Go's finds a block only at a line's start.
fn read_pem(host: &Host, blob: &Blob, kubeconfig: &Path) -> Result<Secret> {
    let pem = read_blob(host, blob)?;
    if pem.expose().split(|byte| *byte == b'\n').any(|line| line.starts_with(b"-----BEGIN ")) {
        return Ok(pem);
    }
    let message = format!(
        "no line of the PEM in {} starts with -----BEGIN, as Go needs; a byte-order mark or an indent hides it",
        file_of(blob, kubeconfig).display()
    );
    Err(Problem::new(Reason::PemInvalid, message, ""))
}

fn file_of<'a>(blob: &'a Blob, kubeconfig: &'a Path) -> &'a Path {
    match blob {
        Blob::File(path) => path,
        Blob::Inline(_) => kubeconfig,
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::host::scratch;

    #[test]
    fn a_certificate_that_changed_after_it_was_read_is_not_replaced() {
        let (root, host) = scratch();
        let fixtures = Path::new("../nodekeeper-crypto/tests/fixtures/pki");
        let certificate = root.path().join("a.crt");
        fs::copy(fixtures.join("ca.crt"), &certificate).unwrap();
        fs::copy(fixtures.join("pkcs1.key"), root.path().join("a.key")).unwrap();
        let source = Source {
            certificate: Blob::File("/a.crt".into()),
            key: Some(Blob::File("/a.key".into())),
            kubeconfig: None,
        };
        let content = Content::read(&host, "/a.crt".as_ref(), source).unwrap();
        fs::write(&certificate, "kubeadm's").unwrap();

        let problem = content.replace(&host, &content.leaf).unwrap_err();
        assert_eq!(problem.reason, Reason::FileBeingWritten);
        assert_eq!(fs::read(&certificate).unwrap(), b"kubeadm's");
    }
}
