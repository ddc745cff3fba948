//! Reads the certificates that a client trusts: the system's, a cluster's, and a bundle's.

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use nodekeeper_core::{Problem, Reason, Result};
use nodekeeper_crypto::pki::Contents;
use rustls::RootCertStore;
use rustls::pki_types::CertificateDer;

use crate::limits;

#[derive(Debug)]
pub struct Roots {
    pub store: RootCertStore,
    /// Those that the operator named, whole. A server may present one of them as its own.
    pub named: Vec<CertificateDer<'static>>,
}

impl Roots {
    /// `only_ca`, or if it is empty the system's roots; and those in `bundle`.
    pub fn read(only_ca: &[u8], bundle: Option<&Path>) -> Result<Self> {
        let mut roots = Self { store: RootCertStore::empty(), named: Vec::new() };
        if only_ca.is_empty() {
            for pem in system_files().iter().filter_map(|file| std::fs::read(file).ok()) {
                roots.store.add_parsable_certificates(certificates(&pem));
            }
        } else if !roots.add(only_ca) {
            return Err(Problem::new(
                Reason::KubeconfigInvalid,
                "the cluster's CA holds no usable PEM certificate",
                "correct the kubeconfig's certificate-authority, or cluster.ca",
            ));
        }
        bundle.map_or(Ok(()), |path| roots.add_bundle(path))?;
        Ok(roots)
    }

    /// Whether `pem` held a certificate.
    fn add(&mut self, pem: &[u8]) -> bool {
        let found = certificates(pem);
        self.named.extend(found.iter().cloned());
        self.store.add_parsable_certificates(found).0 > 0
    }

    fn add_bundle(&mut self, path: &Path) -> Result<()> {
        let refuse = |reason, why: &str| {
            Problem::new(
                reason,
                format!("the CA bundle {} {why}", path.display()),
                "point aws.ca_bundle (or AWS_CA_BUNDLE) at a file of PEM certificates",
            )
        };
        let unreadable =
            |error: io::Error| refuse(Reason::FileUnreadable, &format!("cannot be read: {error}"));
        let mut pem = Vec::new();
        let file = std::fs::File::open(path).map_err(unreadable)?;
        file.take(limits::MAX_CA_BUNDLE as u64 + 1).read_to_end(&mut pem).map_err(unreadable)?;
        if pem.len() > limits::MAX_CA_BUNDLE {
            let why = format!("is over the limit of {} bytes", limits::MAX_CA_BUNDLE);
            return Err(refuse(Reason::LimitExceeded, &why));
        }
        if !self.add(&pem) {
            return Err(refuse(Reason::PemInvalid, "holds no usable PEM certificate"));
        }
        Ok(())
    }
}

fn certificates(pem: &[u8]) -> Vec<CertificateDer<'static>> {
    Contents::whole_certificates(pem).into_iter().map(Into::into).collect()
}

/// The distribution's one bundle file where it has one: its directory of links holds the same
/// certificates and takes several times as long to read.
fn system_files() -> Vec<PathBuf> {
    let (file, dirs) = match (crate::env("SSL_CERT_DIR"), openssl_probe::probe()) {
        (Some(dirs), _) => {
            (crate::env("SSL_CERT_FILE").map(Into::into), std::env::split_paths(&dirs).collect())
        }
        (None, found) if found.cert_file.is_some() => (found.cert_file, Vec::new()),
        (None, found) => (None, found.cert_dir),
    };
    let entries = dirs.iter().filter_map(|dir| dir.read_dir().ok()).flatten().flatten();
    file.into_iter()
        .chain(entries.map(|entry| entry.path()).filter(|path| path.is_file()))
        .collect()
}
