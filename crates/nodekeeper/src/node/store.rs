//! Kubelet's certificate directory: dated pairs, and a link to the current one.

use std::path::{Path, PathBuf};

use nodekeeper_core::{Problem, Reason};
use nodekeeper_crypto::pki::Pair;

use super::credentials::{MAX_PEM_BYTES, PairFile};
use crate::host::Host;

pub(super) const CURRENT: &str = "kubelet-client-current.pem";
/// Kubelet never prunes, so a store can be huge.
const MAX_CONSIDERED: usize = 32;

pub struct CertDir(PathBuf);

impl CertDir {
    pub fn new(dir: &Path) -> Self {
        Self(dir.to_owned())
    }

    pub fn dir(&self) -> &Path {
        &self.0
    }

    pub fn current_path(&self) -> PathBuf {
        self.0.join(CURRENT)
    }

    pub fn current(&self, host: &Host) -> PairFile {
        let path = self.current_path();
        match read_pair(host, &path)? {
            None if host.metadata(&path).is_some() => {
                let message = format!("{} is a link to a file that is gone", path.display());
                Err(Problem::new(Reason::CertificateUnusable, message, "restore or remove it"))
            }
            pair => Ok(pair),
        }
    }

    /// Dated files, newest first. By their times, since kubelet names them in local time.
    pub fn dated(&self, host: &Host) -> Vec<PathBuf> {
        let mut files = host.list(&self.0).unwrap_or_default();
        files.retain(|file| {
            let stamp =
                name(file).strip_prefix("kubelet-client-").and_then(|n| n.strip_suffix(".pem"));
            stamp.is_some_and(|s| {
                s.len() == 19 && s.bytes().all(|b| b.is_ascii_digit() || b == b'-')
            })
        });
        files.sort_by_cached_key(|file| host.metadata(file).and_then(|m| m.modified().ok()));
        files.reverse();
        files
    }

    /// The readable pairs, newest first.
    pub fn pairs(&self, host: &Host) -> Vec<(PathBuf, Pair)> {
        let files = self.dated(host).into_iter().take(MAX_CONSIDERED);
        files.filter_map(|file| read_pair(host, &file).ok()?.map(|pair| (file, pair))).collect()
    }

    /// Kubelet's client and serving files.
    pub fn files(&self, host: &Host) -> Vec<PathBuf> {
        let mut files = host.list(&self.0).unwrap_or_default();
        files.retain(|file| {
            let name = name(file).trim_start_matches('.');
            ["kubelet-client", "kubelet-server", "kubelet.crt", "kubelet.key"]
                .iter()
                .any(|n| name.starts_with(n))
        });
        files
    }
}

fn name(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

fn read_pair(host: &Host, path: &Path) -> PairFile {
    let pem = host.read(path, MAX_PEM_BYTES)?;
    let pair = pem.map(|pem| Pair::from_pem(pem.expose(), pem.expose())).transpose();
    pair.map_err(|problem| problem.about(path.display()))
}
