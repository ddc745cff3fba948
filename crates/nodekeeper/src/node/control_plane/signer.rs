//! Finds the CA that is to sign one of kubeadm's certificates again, and the key that fits it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use nodekeeper_core::cert::verification::{Purpose, Verification};
use nodekeeper_core::config::Config;
use nodekeeper_core::control_plane::component::Component;
use nodekeeper_core::control_plane::origin::Origin;
use nodekeeper_core::control_plane::usage::{CaFile, Usages};
use nodekeeper_core::{KeyFingerprint, Problem, Reason, Result, Time};
use nodekeeper_crypto::pki::{self, Certificate, Pair, PrivateKey};

use super::cas::CaFiles;
use super::leaves::{Content, LeafFile};
use super::shared_ca::OwnCaFiles;
use crate::host::Host;
use crate::node::kubeconfig::MAX_PEM_BYTES;

const SIGN_ELSEWHERE: &str =
    "have its own CA sign it again, then restart kube-controller-manager and kube-scheduler";
/// How many of the files beside a CA are tried as its key.
const MAX_KEYS_TRIED: usize = 64;

pub(super) struct Signers<'a> {
    host: &'a Host,
    config: &'a Config,
    usages: &'a Usages,
    ca_files: &'a CaFiles<'a>,
    /// The cluster's CA, if it follows `shared_pki`.
    shared_ca: Option<&'a OwnCaFiles>,
    /// The outcome of each search so far, by the key that was looked for.
    keys: BTreeMap<KeyFingerprint, Result<PrivateKey>>,
}

impl<'a> Signers<'a> {
    pub fn new(
        host: &'a Host,
        config: &'a Config,
        usages: &'a Usages,
        ca_files: &'a CaFiles<'a>,
        shared_ca: Option<&'a OwnCaFiles>,
    ) -> Self {
        Self { host, config, usages, ca_files, shared_ca, keys: BTreeMap::new() }
    }

    /// The CA that signed `leaf`, or that a rotation has put in its place, with its key.
    /// `distrust` says why its server refuses it, if it does.
    pub fn of(&mut self, leaf: &LeafFile, distrust: Option<&Problem>) -> Result<Pair> {
        let content = leaf.content.as_ref().map_err(Problem::clone)?;
        if leaf.origin == Origin::Other {
            return Err(not_renewable("it is not one of kubeadm's", SIGN_ELSEWHERE));
        }
        if let Some(why) = distrust {
            return Err(not_renewable(&why.message, SIGN_ELSEWHERE));
        }
        let ca = match leaf.kubeadm_uses.first() {
            Some(used_as) => used_as.ca.clone(),
            None => self.usages.cluster_ca(),
        };
        let issuer = self.issuer(content, &ca)?;
        if let Some(own) = self.shared_ca
            && ca.name == self.usages.cluster_ca().name
            && own.is_former_signer(&issuer)
        {
            return Ok(own.signer.clone());
        }
        let wanted = issuer.key_fingerprint().clone();
        let key = match self.keys.get(&wanted) {
            Some(known) => known.clone(),
            None => self.find_key(&issuer, &ca),
        };
        self.keys.insert(wanted, key.clone());
        Pair::new(vec![issuer], key?)
    }

    /// The certificate that signed the leaf itself. Of several issues of one CA, it is the
    /// longest-lived among those that have begun.
    fn issuer(&self, content: &Content, ca: &CaFile) -> Result<Certificate> {
        let mut candidates = self.ca_files.certificates(&ca.path)?;
        candidates.extend(self.ca_files.certificates(&ca.usual_path).unwrap_or_default());
        if let Some(path) = self.signing_file("cluster-signing-cert-file", ca) {
            candidates.extend(self.ca_files.certificates(&path).unwrap_or_default());
        }
        candidates.extend(content.intermediates.iter().cloned());

        let leaf = std::slice::from_ref(&content.leaf);
        let has_signed =
            |one: &&Certificate| pki::issuer_in(leaf, std::slice::from_ref(one)).is_some();
        let now = Time::now_utc();
        let issuer = candidates
            .iter()
            .filter(has_signed)
            .max_by_key(|one| (one.not_before() <= now, one.not_after()));
        if let Some(issuer) = issuer
            && !content.leaf.is_ca()
        {
            return Ok(issuer.clone());
        }
        let purpose =
            if content.leaf.info().usages.server { Purpose::Server } else { Purpose::Client };
        let message = match pki::verify(leaf, &candidates, purpose) {
            Verification::Unknown(why) => format!("we cannot check which CA signed it: {why}"),
            _ => format!("no CA in {} signed it", ca.path.display()),
        };
        Err(not_renewable(&message, SIGN_ELSEWHERE))
    }

    /// The file that one of the controller manager's flags names, if `ca` is the cluster's.
    fn signing_file(&self, flag: &str, ca: &CaFile) -> Option<PathBuf> {
        if ca.name != self.usages.cluster_ca().name {
            return None;
        }
        self.usages.file_of(Component::ControllerManager, flag)
    }

    /// If no key fits, the error is about the file in which kubeadm would have it.
    fn find_key(&self, issuer: &Certificate, ca: &CaFile) -> Result<PrivateKey> {
        let usual = ca.path.with_extension("key");
        let as_usual = self.read_key(&usual, issuer);
        let key = as_usual.or_else(|why| {
            let others = self.other_key_files(ca);
            others.iter().find_map(|path| self.read_key(path, issuer).ok()).ok_or(why)
        })?;
        key.check_can_sign()
            .map_err(|why| why.about(format_args!("the key of {}", ca.path.display())))?;
        Ok(key)
    }

    /// The keys that a setting names, and the files beside the CA whose names say that they are keys.
    fn other_key_files(&self, ca: &CaFile) -> Vec<PathBuf> {
        let mut paths = Vec::new();
        paths.extend(self.config.certificate.ca_key.as_ref().map(|path| path.to_path_buf()));
        paths.extend(self.signing_file("cluster-signing-key-file", ca));
        let mut dirs =
            Vec::from_iter([&ca.path, &ca.usual_path].into_iter().filter_map(|path| path.parent()));
        dirs.dedup();
        for dir in dirs {
            let mut beside = self.host.files.list(dir).unwrap_or_default();
            beside.retain(|path| name_of(path).contains("key"));
            beside.sort_by_key(|path| !name_of(path).contains("ca"));
            paths.extend(beside.into_iter().take(MAX_KEYS_TRIED));
        }
        paths
    }

    fn read_key(&self, path: &Path, issuer: &Certificate) -> Result<PrivateKey> {
        let Some(pem) = self.host.files.read(path, MAX_PEM_BYTES)? else {
            let message = format!(
                "the CA is external: there is no {}, nor another key that fits",
                path.display()
            );
            return Err(not_renewable(&message, SIGN_ELSEWHERE));
        };
        let key = PrivateKey::from_pem(pem.expose()).map_err(|why| why.about(path.display()))?;
        if !key.matches(issuer) {
            return Err(not_renewable(
                &format!("{} is not the key of the CA that signed it", path.display()),
                "restore that key",
            ));
        }
        Ok(key)
    }
}

fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().to_lowercase()
}

fn not_renewable(message: &str, remedy: &str) -> Problem {
    Problem::new(Reason::ControlPlaneNotRenewable, message, remedy)
}
