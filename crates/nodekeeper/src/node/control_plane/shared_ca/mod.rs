//! Reads the cluster's CA as this node has it, and as `shared_pki` publishes it.

mod published;

use std::path::{Path, PathBuf};

use nodekeeper_core::cert::info::Dates;
use nodekeeper_core::control_plane::component::Component;
use nodekeeper_core::control_plane::manifest::ContainerId;
use nodekeeper_core::control_plane::rotation::admission::refused;
use nodekeeper_core::control_plane::rotation::{
    Bundle, CaRoles, Keys, OwnCa, SIGNING_FILE, SIGNING_FLAG, SharedCa, SigningFile, SignsFrom,
};
use nodekeeper_core::control_plane::usage::Usages;
use nodekeeper_core::{KeyFingerprint, Problem, Result, Time};
use nodekeeper_crypto::pki::{self, Certificate, Pair, PrivateKey};

use self::published::Published;
use super::cas::CaFiles;
use super::leaves::Leaves;
use super::trust_files::TrustFile;
use crate::host::Host;
use crate::node::kubeconfig::MAX_PEM_BYTES;

/// The certificates and keys that a [`SharedCa`] describes.
pub struct SharedCaFiles {
    pub dir: PathBuf,
    pub own: Result<OwnCaFiles>,
    pub published: Published,
}

/// kubeadm's `ca.crt` and `ca.key`.
pub struct OwnCaFiles {
    /// As the manifests name it.
    path: PathBuf,
    pub cas: Vec<Certificate>,
    pub signer: Pair,
}

impl SharedCaFiles {
    pub(super) fn read(host: &Host, dir: &Path, usages: &Usages, ca_files: &CaFiles) -> Self {
        let own = OwnCaFiles::read(host, usages, ca_files)
            .map_err(|why| refused(&why.message, "restore kubeadm's ca.crt and ca.key"));
        Self { dir: dir.to_owned(), own, published: Published::read(host, dir) }
    }

    /// The certificate of the CA with this `key`: the node's own issue if it has one.
    pub fn certificate_of(&self, key: &KeyFingerprint) -> Option<&Certificate> {
        let own = self.own.iter().flat_map(|own| &own.cas);
        let issues = own.filter(|ca| ca.key_fingerprint() == key).max_by_key(|ca| ca.not_after());
        issues.or_else(|| self.published.cas.iter().find(|ca| ca.key_fingerprint() == key))
    }

    pub(super) fn describe(
        &self,
        host: &Host,
        usages: &Usages,
        found: &Leaves,
        trust_files: &[TrustFile],
    ) -> SharedCa {
        let own = self.own.as_ref().map_err(Problem::clone);
        SharedCa {
            published: self.published.judge(host, own.as_ref().ok().copied(), found),
            published_at: self.published.written,
            own: own.and_then(|own| own.describe(host, &self.dir, usages, found, trust_files)),
        }
    }
}

impl OwnCaFiles {
    fn read(host: &Host, usages: &Usages, ca_files: &CaFiles) -> Result<Self> {
        let path = ca_file(host, usages)?;
        let cas = ca_files.certificates(&path)?;
        let key_file = path.with_extension("key");
        let key = read_key(host, &key_file)?;
        let issues = cas.iter().filter(|ca| key.matches(ca));
        let now = Time::now_utc();
        let signer =
            issues.max_by_key(|ca| (ca.not_before() <= now, ca.not_after())).or(cas.first());
        let signer = Pair::new(Vec::from_iter(signer.cloned()), key);
        Ok(Self { signer: signer.map_err(|why| why.about(key_file.display()))?, path, cas })
    }

    /// Whether `ca` is one of the cluster's, and not the one that signs.
    pub(super) fn is_former_signer(&self, ca: &Certificate) -> bool {
        let key = ca.key_fingerprint();
        key != self.signer.leaf().key_fingerprint() && keys_of(&self.cas).contains(key)
    }

    fn describe(
        &self,
        host: &Host,
        shared_dir: &Path,
        usages: &Usages,
        found: &Leaves,
        trust_files: &[TrustFile],
    ) -> Result<OwnCa> {
        let signer = self.signer.leaf();
        let roles =
            CaRoles { signer: signer.key_fingerprint().clone(), trusted: keys_of(&self.cas) };
        let signing_file = self.signing_file(host, usages)?;
        let shared_dir = host.files.follow(shared_dir)?;

        let mut ca_file = bundle(host, host.files.follow(&self.path)?, false, &self.cas);
        let mut other_bundles: Vec<Bundle> = Vec::new();
        for file in trust_files {
            let path = host.files.follow(&file.path)?;
            if path == ca_file.file {
                ca_file.readers.extend(&file.readers);
            } else if let Some(known) = other_bundles.iter_mut().find(|known| known.file == path) {
                known.readers.extend(&file.readers);
            } else if path != signing_file.path
                && !path.starts_with(&shared_dir)
                && !keys_of(&file.certificates).is_disjoint(&roles.trusted)
            {
                let new = bundle(host, path, file.is_embedded, &file.certificates);
                other_bundles.push(Bundle { readers: file.readers.clone(), ..new });
            }
        }
        Ok(OwnCa {
            ca_file_name: self.path.file_name().unwrap_or_default().into(),
            key_file: host.files.follow(&self.path.with_extension("key"))?,
            certificate_count: self.cas.len(),
            is_signer_first: self.cas.first().is_some_and(|first| self.signer.key().matches(first)),
            signing_issue: signer.fingerprint().clone(),
            obstacle: self.obstacle(usages, found, signing_file.signs_from),
            roles,
            ca_file,
            signing_file,
            other_bundles,
        })
    }

    fn signing_file(&self, host: &Host, usages: &Usages) -> Result<SigningFile> {
        let path = host.files.follow(&self.path.with_file_name(SIGNING_FILE))?;
        let pem = host.files.read(&path, MAX_PEM_BYTES)?.unwrap_or_default();
        let certificates = pki::certificates(pem.expose()).unwrap_or_default();
        Ok(SigningFile {
            path,
            certificates: certificates.iter().map(|one| one.fingerprint().clone()).collect(),
            signs_from: self.signs_from(host, usages).unwrap_or(SignsFrom::Neither),
        })
    }

    /// `None` unless the controller manager signs with `ca.key`, and sees the directory that has it.
    fn signs_from(&self, host: &Host, usages: &Usages) -> Option<SignsFrom> {
        let id = ContainerId::of(Component::ControllerManager, &usages.pods)?;
        let certificate = usages.file_of(Component::ControllerManager, SIGNING_FLAG)?;
        let key = usages.file_of(Component::ControllerManager, "cluster-signing-key-file")?;
        let is_same = |one: &Path, other: &Path| host.files.is_same_file(one, other);
        let signing_file = self.path.with_file_name(SIGNING_FILE);
        let container = id.among(&usages.pods);
        if !is_same(&key, &self.path.with_extension("key"))
            || !is_same(&certificate.with_file_name(SIGNING_FILE), &signing_file)
            || container.mounts_singly(&key)
            || container.mounts_singly(&certificate)
        {
            return None;
        }
        if is_same(&certificate, &self.path) {
            Some(SignsFrom::CaFile { pod: id.pod })
        } else if is_same(&certificate, &signing_file) {
            Some(SignsFrom::SigningFile { pod: id.pod })
        } else {
            None
        }
    }

    fn obstacle(&self, usages: &Usages, found: &Leaves, signs_from: SignsFrom) -> Option<Problem> {
        let has_controller_manager = usages.settings_of(Component::ControllerManager).is_some();
        if has_controller_manager && signs_from == SignsFrom::Neither {
            return Some(refused(
                &format!("the controller manager does not sign from {}", self.path.display()),
                "point its signing flags at that file and its key, in a mount of their directory",
            ));
        }
        let cluster_ca = usages.cluster_ca().name;
        for leaf in &found.leaves {
            if let Ok(content) = &leaf.content
                && leaf.kubeadm_uses.iter().any(|used_as| used_as.ca.name != cluster_ca)
                && pki::issuer_in(&content.chain(), &self.cas).is_some()
            {
                return Some(refused(
                    &format!("the cluster's CA has signed {}, which cannot be moved", leaf.name),
                    "give etcd and the front proxy CAs of their own first",
                ));
            }
        }
        None
    }
}

/// kubeadm's `ca.crt`. The API server's flag may name a bundle of the operator's instead, which has
/// no key beside it.
pub(super) fn ca_file(host: &Host, usages: &Usages) -> Result<PathBuf> {
    let ca = usages.cluster_ca();
    let has_key = host.files.is_file(&ca.path.with_extension("key"))?;
    Ok(if has_key { ca.path } else { ca.usual_path })
}

pub fn keys_of(cas: &[Certificate]) -> Keys {
    cas.iter().map(|ca| ca.key_fingerprint().clone()).collect()
}

/// The dates of a [`Bundle`] of these `cas`.
pub fn bundle_dates(cas: &[Certificate]) -> Dates {
    let keys: String = keys_of(cas).iter().map(KeyFingerprint::to_string).collect();
    Dates {
        fingerprint: pki::sha256_hex(keys.as_bytes()).as_str().into(),
        not_before: cas.iter().map(Certificate::not_before).min().unwrap_or(Time::UNIX_EPOCH),
        not_after: cas.iter().map(Certificate::not_after).max().unwrap_or(Time::UNIX_EPOCH),
    }
}

fn bundle(host: &Host, file: PathBuf, is_embedded: bool, cas: &[Certificate]) -> Bundle {
    Bundle {
        is_embedded,
        keys: keys_of(cas),
        dates: bundle_dates(cas),
        written: host.files.modified(&file),
        readers: Vec::new(),
        file,
    }
}

fn read_key(host: &Host, path: &Path) -> Result<PrivateKey> {
    let pem = host.files.read_required(path, MAX_PEM_BYTES)?;
    PrivateKey::from_pem(pem.expose()).map_err(|why| why.about(path.display()))
}
