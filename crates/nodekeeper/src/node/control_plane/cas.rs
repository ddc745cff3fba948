//! The files of CAs that the control plane trusts, and the certificate in each whose end matters.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use nodekeeper_core::control_plane::inventory::{Ca, name_by_path};
use nodekeeper_core::control_plane::layout::API_SERVER;
use nodekeeper_core::control_plane::usage::{CaFile, Usages};
use nodekeeper_core::node::kubeconfig::Blob;
use nodekeeper_core::{Problem, Reason, Result};
use nodekeeper_crypto::pki::{self, Certificate};

use super::leaves::{KubeconfigFile, Leaves, read_certificates_as_go};
use crate::host::Host;

/// Reads each file once.
pub(super) struct CaFiles<'a> {
    host: &'a Host,
    read: RefCell<BTreeMap<PathBuf, Result<Vec<Certificate>>>>,
}

pub struct CaFileContent {
    pub name: String,
    pub path: PathBuf,
    /// The program that trusts it.
    pub reader: String,
    /// All that are in one of kubeadm's files. Of any other, which may be a bundle of every public
    /// CA, only the one whose end matters.
    pub certificates: Result<Vec<Certificate>>,
    is_kubeadms: bool,
    /// The issuer that ends first, of those that the node's certificates depend on.
    in_use: Option<Certificate>,
}

impl<'a> CaFiles<'a> {
    pub fn new(host: &'a Host) -> Self {
        Self { host, read: RefCell::default() }
    }

    pub fn certificates(&self, path: &Path) -> Result<Vec<Certificate>> {
        let mut read = self.read.borrow_mut();
        let read_now = || read_certificates_as_go(self.host, &Blob::File(path.to_owned()), path);
        read.entry(path.to_owned()).or_insert_with(read_now).clone()
    }

    /// `None` if the kubeconfig has no CA, and so trusts the system's or none.
    pub fn of_kubeconfig(&self, kubeconfig: &KubeconfigFile) -> Option<Result<Vec<Certificate>>> {
        Some(match kubeconfig.context.ca.as_ref()? {
            Blob::File(path) => self.certificates(path),
            embedded => read_certificates_as_go(self.host, embedded, &kubeconfig.path),
        })
    }
}

impl CaFileContent {
    pub(super) fn describe(&self) -> Ca {
        let certificate = self.that_matters();
        Ca {
            name: self.name.clone(),
            path: self.path.clone(),
            is_kubeadms: self.is_kubeadms,
            key: certificate.as_ref().ok().map(|one| one.key_fingerprint().clone()),
            dates: certificate.map(|one| one.info().dates.clone()),
        }
    }

    /// The one that is in use, or else the last to end.
    fn that_matters(&self) -> Result<&Certificate> {
        let all = self.certificates.as_ref().map_err(Problem::clone)?;
        let found = self.in_use.as_ref().or(last_to_end(all));
        found.ok_or_else(|| Problem::new(Reason::PemInvalid, "it holds no certificate", ""))
    }
}

/// kubeadm's CAs, then any other that a pod is told of, then those that a kubeconfig or a
/// configuration file has.
pub(super) fn list(files: &CaFiles, usages: &Usages, found: &Leaves) -> Vec<CaFileContent> {
    let disk = &files.host.files;
    let mut cas: Vec<CaFileContent> = Vec::new();
    for used_as in found.leaves.iter().flat_map(|leaf| &leaf.kubeadm_uses) {
        if !cas.iter().any(|known| disk.is_same_file(&known.path, &used_as.ca.path)) {
            cas.push(of_kubeadm(files, &used_as.ca, found));
        }
    }
    for usage in &found.ca_files {
        if cas.iter().any(|known| disk.is_same_file(&known.path, &usage.path)) {
            continue;
        }
        let certificates = files.certificates(&usage.path);
        cas.push(CaFileContent {
            name: name_by_path(&usage.path, |name| cas.iter().any(|known| known.name == name)),
            path: usage.path.clone(),
            reader: usage.reader.map(|id| usages.pods[id.pod].name.clone()).unwrap_or_default(),
            certificates: certificates.map(|all| Vec::from_iter(last_to_end(&all).cloned())),
            is_kubeadms: false,
            in_use: None,
        });
    }
    let of_kubeconfigs =
        found.kubeconfigs.iter().filter_map(|one| of_kubeconfig(files, one, &cas, found));
    let of_kubeconfigs: Vec<CaFileContent> = of_kubeconfigs.collect();
    cas.extend(of_kubeconfigs);
    for inline in &usages.inline_cas {
        let number = cas.iter().filter(|known| known.path == inline.path).count() + 1;
        let certificates = pki::certificates(inline.pem.as_bytes())
            .map_err(|why| why.about(inline.path.display()));
        cas.push(CaFileContent {
            name: format!("ca-{number}-in-{}", name_by_path(&inline.path, |_| false)),
            path: inline.path.clone(),
            reader: usages.pods[inline.reader.pod].name.clone(),
            certificates: certificates.map(|all| Vec::from_iter(last_to_end(&all).cloned())),
            is_kubeadms: false,
            in_use: None,
        });
    }
    cas
}

fn of_kubeadm(files: &CaFiles, ca: &CaFile, found: &Leaves) -> CaFileContent {
    let certificates = files.certificates(&ca.path);
    let mut issuers = Vec::new();
    for leaf in &found.leaves {
        if let (Ok(content), Ok(all)) = (&leaf.content, &certificates)
            && leaf.kubeadm_uses.iter().any(|used_as| used_as.ca.path == ca.path)
        {
            issuers.extend(pki::issuer_in(&content.chain(), all).cloned());
        }
    }
    CaFileContent {
        name: ca.name.to_owned(),
        path: ca.path.clone(),
        reader: ca.reader.to_string(),
        certificates,
        is_kubeadms: true,
        in_use: issuers.into_iter().min_by_key(Certificate::not_after),
    }
}

/// The CA that a kubeconfig relies on, unless one of `listed` speaks for it. A CA may have been
/// issued again without the kubeconfig, whose own copy then ends sooner.
fn of_kubeconfig(
    files: &CaFiles,
    kubeconfig: &KubeconfigFile,
    listed: &[CaFileContent],
    found: &Leaves,
) -> Option<CaFileContent> {
    let certificates = files.of_kubeconfig(kubeconfig)?.map(|all| {
        let served = found.used_as(API_SERVER).and_then(|leaf| leaf.content.as_ref().ok());
        let chain = served.map(|content| content.chain()).unwrap_or_default();
        Vec::from_iter(pki::issuer_in(&chain, &all).or(last_to_end(&all)).cloned())
    });
    let speaks_for_it = |ca: &CaFileContent| match (&certificates, &ca.certificates) {
        (Ok(own), Ok(all)) => own.iter().all(|own| {
            all.contains(own)
                && ca.that_matters().is_ok_and(|one| one.not_after() <= own.not_after())
        }),
        _ => matches!(&kubeconfig.context.ca, Some(Blob::File(path)) if *path == ca.path),
    };
    if listed.iter().any(speaks_for_it) {
        return None;
    }
    Some(CaFileContent {
        name: format!("ca-in-{}", kubeconfig.name),
        path: kubeconfig.path.clone(),
        reader: "that kubeconfig's".to_owned(),
        certificates,
        is_kubeadms: false,
        in_use: None,
    })
}

fn last_to_end(certificates: &[Certificate]) -> Option<&Certificate> {
    certificates.iter().max_by_key(|certificate| certificate.not_after())
}
