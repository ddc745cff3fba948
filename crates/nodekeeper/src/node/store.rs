//! Kubelet's certificate directory: dated pairs, and a link to the current one.

use std::path::{Path, PathBuf};

use nodekeeper_core::{Problem, Reason, Result};
use nodekeeper_crypto::pki::Pair;

use super::credentials::PairFile;
use super::kubeconfig::MAX_PEM_BYTES;
use crate::host::{Host, unreadable_as_absent};

pub(super) const CURRENT: &str = "kubelet-client-current.pem";
/// Kubelet never prunes, so a store can be huge.
const MAX_PAIRS_READ: usize = 32;
/// How the names of kubelet's client and serving files begin.
const FILE_PREFIXES: [&str; 4] = ["kubelet-client", "kubelet-server", "kubelet.crt", "kubelet.key"];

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
        let pair = read_pair(host, &path)?;
        if pair.is_none() && host.files.exists(&path)? {
            let message = format!("{} is a link to a file that is gone", path.display());
            return Err(Problem::new(Reason::CertificateUnusable, message, "remove that link"));
        }
        Ok(pair)
    }

    /// The dated files, newest first. They are sorted by their times of modification, since kubelet
    /// names them in local time.
    pub fn dated(&self, host: &Host) -> Result<Vec<PathBuf>> {
        let mut files = Vec::new();
        for file in self.entries(host)? {
            if is_dated(file_name(&file)) {
                let entry = unreadable_as_absent(host.files.entry(&file))?;
                files.push((entry.and_then(|entry| entry.modified().ok()), file));
            }
        }
        files.sort();
        Ok(files.into_iter().rev().map(|(_, file)| file).collect())
    }

    /// The dated files that hold a usable pair, newest first.
    pub fn pairs(&self, host: &Host) -> Result<Vec<(PathBuf, Pair)>> {
        let mut pairs = Vec::new();
        for file in self.dated(host)?.into_iter().take(MAX_PAIRS_READ) {
            if let Some(pair) = unreadable_as_absent(read_pair(host, &file))? {
                pairs.push((file, pair));
            }
        }
        Ok(pairs)
    }

    /// Those of [`Self::pairs`] that could be made current now: none, while their mount hangs.
    pub fn spares(&self, host: &Host) -> Vec<(PathBuf, Pair)> {
        self.pairs(host).unwrap_or_default()
    }

    /// Kubelet's client and serving files, hidden temporary ones included.
    pub fn files(&self, host: &Host) -> Result<Vec<PathBuf>> {
        let mut files = self.entries(host)?;
        files.retain(|file| {
            let name = file_name(file).trim_start_matches('.');
            FILE_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
        });
        Ok(files)
    }

    fn entries(&self, host: &Host) -> Result<Vec<PathBuf>> {
        unreadable_as_absent(host.files.list(&self.0))
    }
}

fn file_name(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

/// Whether `name` is like `kubelet-client-2026-01-02-15-04-05.pem`.
fn is_dated(name: &str) -> bool {
    let date = name.strip_prefix("kubelet-client-").and_then(|rest| rest.strip_suffix(".pem"));
    let Some(date) = date else { return false };
    date.len() == "2026-01-02-15-04-05".len()
        && date.bytes().all(|byte| byte.is_ascii_digit() || byte == b'-')
}

/// Reads a file that holds a certificate and its key.
fn read_pair(host: &Host, path: &Path) -> PairFile {
    let Some(pem) = host.files.read(path, MAX_PEM_BYTES)? else { return Ok(None) };
    let pair = Pair::from_pem(pem.expose(), pem.expose());
    Ok(Some(pair.map_err(|problem| problem.about(path.display()))?))
}
