//! Finds the CAs that this node can issue again, and each file that has a copy of one.

use nodekeeper_core::control_plane::inventory::{Authority, CaCopy};
use nodekeeper_core::control_plane::layout::{ETCD_CA_NAME, ETCD_SERVER};
use nodekeeper_core::{Result, Time};
use nodekeeper_crypto::pki::{self, Certificate, Pair};

use super::leaves::Leaves;
use super::trust_files::TrustFile;
use crate::host::Host;

#[derive(Default)]
pub(super) struct Authorities {
    pub described: Vec<Authority>,
    /// One for each of those: its latest issue on the node, with its key.
    pub pairs: Vec<Pair>,
    pub copies: Vec<CaCopy>,
}

impl Authorities {
    /// `signers` has one for each of the leaves that were `found`. Of the `published` CAs, each
    /// that is a newer issue of one of those stands in for it.
    pub fn find(
        host: &Host,
        trust_files: &[TrustFile],
        found: &Leaves,
        signers: &[Result<Pair>],
        published: &[Certificate],
    ) -> Self {
        let mut authorities = Self::default();
        for (leaf, signer) in found.leaves.iter().zip(signers) {
            let Ok(signer) = signer else { continue };
            for used_as in &leaf.kubeadm_uses {
                // The CA of an external etcd is that cluster's to renew, even if its key is here.
                if used_as.ca.name != ETCD_CA_NAME || used_as.leaf.name == ETCD_SERVER {
                    authorities.add(used_as.ca.name, signer, published);
                }
            }
        }
        for file in trust_files {
            authorities.add_copies_in(host, file);
        }
        authorities
    }

    fn add(&mut self, name: &'static str, signer: &Pair, published: &[Certificate]) {
        let own = signer.leaf();
        let issue = pki::newer_issue(own, published, Time::now_utc()).unwrap_or(own);
        let is_known = self
            .pairs
            .iter()
            .any(|known| known.leaf().key_fingerprint() == issue.key_fingerprint());
        if is_known || !issue.is_root() {
            return;
        }
        let Ok(pair) = Pair::new(vec![issue.clone()], signer.key().clone()) else { return };
        let lacks_key_identifier = issue.lacks_key_identifier();
        self.described.push(Authority { name, issue: issue.info().clone(), lacks_key_identifier });
        self.pairs.push(pair);
    }

    fn add_copies_in(&mut self, host: &Host, file: &TrustFile) {
        let Ok(path) = host.files.follow(&file.path) else { return };
        for (authority, pair) in self.pairs.iter().enumerate() {
            let issues = file.certificates.iter().filter(|one| one.is_an_issue_of(pair.leaf()));
            let Some(latest) = issues.max_by_key(|one| one.not_after()) else { continue };
            let is_same = |known: &&mut CaCopy| known.authority == authority && known.file == path;
            if let Some(known) = self.copies.iter_mut().find(is_same) {
                known.readers.extend(&file.readers);
                continue;
            }
            self.copies.push(CaCopy {
                authority,
                file: path.clone(),
                is_embedded: file.is_embedded,
                dates: latest.info().dates.clone(),
                written: host.files.modified(&path),
                readers: file.readers.clone(),
            });
        }
    }
}
