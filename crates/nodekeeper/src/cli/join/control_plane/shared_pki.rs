//! Reads the files in `[control_plane] shared_pki`, and gives kubeadm its copies of them.

use std::path::{Path, PathBuf};

use nodekeeper_core::cert::clocks::Clocks;
use nodekeeper_core::config::Config;
use nodekeeper_core::control_plane::authorities::{lifetime_of, next_validity};
use nodekeeper_core::control_plane::shared_pki::{
    CLUSTER_CA, ETCD_CA, FRONT_PROXY_CA, SERVICE_ACCOUNT, SharedPair,
};
use nodekeeper_core::join::kubeadm_config::ClusterSettings;
use nodekeeper_core::{Problem, Reason, Result, Secret, Time, text};
use nodekeeper_crypto::pki::{self, Certificate, Pair, PrivateKey};

use crate::host::{FileSpec, Host};
use crate::node::kubeconfig::{MAX_PEM_BYTES, certificates_in};
use crate::node::static_pods;
use crate::node::trust::bundle_pem;

/// One of the published CAs.
pub struct SharedCa {
    /// The first in the file, in an issue that has not expired.
    pub signer: Pair,
    /// All in the file, with that issue first.
    pub bundle: Vec<Certificate>,
}

impl SharedCa {
    /// A newer issue in `kubeadms_dir` is taken, since an earlier try has signed with that.
    pub fn read(
        host: &Host,
        config: &Config,
        pair: SharedPair,
        kubeadms_dir: &Path,
        clocks: Clocks,
    ) -> Result<Self> {
        let (path, public) = read_published(host, config, pair.public)?;
        let mut bundle =
            pki::certificates(public.expose()).map_err(|why| why.about(path.display()))?;
        let key = read_key(host, config, pair)?;
        let Some(first) = bundle.first_mut().filter(|first| key.matches(first)) else {
            return Err(halves_differ(pair));
        };
        let own_issues = certificates_in(host, &kubeadms_dir.join(pair.public))?;
        let newest = pki::newer_issue(first, &own_issues, clocks.own).unwrap_or(first);
        let mut signer = Pair::new(vec![newest.clone()], key)?;
        if signer.leaf().info().dates.is_expired(clocks.own) {
            signer = issue_again(&signer, pair, config, clocks)?;
        }
        *first = signer.leaf().clone();
        Ok(Self { signer, bundle })
    }
}

/// The cluster's nodes have issued it again with the same key, so any issue of ours fits theirs.
fn issue_again(expired: &Pair, pair: SharedPair, config: &Config, clocks: Clocks) -> Result<Pair> {
    let dates = &expired.leaf().info().dates;
    if !config.control_plane.renew_ca || !expired.leaf().is_root() {
        let end = text::timestamp(dates.not_after);
        return Err(Problem::new(
            Reason::CaExpired,
            format!("by this node's clock, the shared {} expired at {end}", pair.public),
            "publish its present certificate; or, if it signed itself, set [control_plane] renew_ca",
        ));
    }
    let validity = next_validity(pair.name, dates, lifetime_of(dates), clocks)?;
    let issue = pki::sign_again_with_key_identifiers(expired, expired, validity)?;
    Pair::new(vec![issue], expired.key().clone())
}

fn read_published(host: &Host, config: &Config, name: &str) -> Result<(PathBuf, Secret)> {
    let Some(dir) = &config.control_plane.shared_pki else {
        let message = "[control_plane] shared_pki is not set";
        return Err(Problem::new(Reason::ConfigInvalid, message, "set it"));
    };
    let path = dir.join(name);
    let Some(content) = host.files.read(&path, MAX_PEM_BYTES)? else {
        return Err(Problem::new(
            Reason::SourceMissing,
            format!("the join waits for {}", path.display()),
            "publish it with the other shared files; `nodekeeper status` shows the assets",
        ));
    };
    Ok((path, content))
}

fn read_key(host: &Host, config: &Config, pair: SharedPair) -> Result<PrivateKey> {
    let (path, pem) = read_published(host, config, pair.key)?;
    PrivateKey::from_pem(pem.expose()).map_err(|why| why.about(path.display()))
}

fn halves_differ(pair: SharedPair) -> Problem {
    Problem::new(
        Reason::KeyMismatch,
        format!("the shared {} does not belong to {}", pair.key, pair.public),
        "publish halves that fit; of several certificates, the one that signs comes first",
    )
}

/// kubeadm's copies, as they are to be.
pub struct SharedFiles {
    dir: PathBuf,
    copies: Vec<PairCopy>,
}

struct PairCopy {
    names: SharedPair,
    public: Vec<u8>,
    key: PrivateKey,
}

impl SharedFiles {
    /// `cluster_ca` is the one that the cluster was checked against, whatever has been published since.
    pub fn read(
        host: &Host,
        config: &Config,
        cluster_ca: &SharedCa,
        settings: &ClusterSettings,
        clocks: Clocks,
    ) -> Result<Self> {
        let dir = settings.certificates_dir.clone();
        // The controller manager exits if the file that it signs by holds two CAs.
        let signer = &cluster_ca.signer;
        let public = bundle_pem(signer.chain());
        let mut copies = vec![PairCopy { names: CLUSTER_CA, public, key: signer.key().clone() }];
        let mut other_cas = vec![FRONT_PROXY_CA];
        if settings.etcd_data_dir.is_some() {
            other_cas.push(ETCD_CA);
        }
        for names in other_cas {
            let SharedCa { signer, bundle } = SharedCa::read(host, config, names, &dir, clocks)?;
            copies.push(PairCopy { names, public: bundle_pem(&bundle), key: signer.key().clone() });
        }
        let (_, public) = read_published(host, config, SERVICE_ACCOUNT.public)?;
        let key = read_key(host, config, SERVICE_ACCOUNT)?;
        if !key.is_among_public_keys(public.expose()) {
            return Err(halves_differ(SERVICE_ACCOUNT));
        }
        copies.push(PairCopy { names: SERVICE_ACCOUNT, public: public.expose().to_vec(), key });
        Ok(Self { dir, copies })
    }

    /// Fails if a control plane on this node has other keys.
    pub fn check_may_install(&self, host: &Host) -> Result<()> {
        if !static_pods::has_api_server(host)? {
            return Ok(());
        }
        for copy in &self.copies {
            if self.has_other_key(host, copy)? {
                let path = self.dir.join(copy.names.key);
                return Err(Problem::new(
                    Reason::KeyMismatch,
                    format!(
                        "this node's static pods use {}, which is not the shared key",
                        path.display()
                    ),
                    "publish the keys that the cluster uses, or replace this instance",
                ));
            }
        }
        Ok(())
    }

    pub fn install(&self, host: &Host) -> Result<()> {
        for copy in &self.copies {
            let public = self.dir.join(copy.names.public);
            let key = self.dir.join(copy.names.key);
            if self.has_other_key(host, copy)? {
                let now = Time::now_utc();
                host.backups.set_aside(&public, now)?;
                host.backups.set_aside(&key, now)?;
            }
            write_if_changed(host, &key, copy.key.to_pem().expose(), &FileSpec::PRIVATE)?;
            write_if_changed(host, &public, &copy.public, &FileSpec::PUBLIC)?;
        }
        Ok(())
    }

    fn has_other_key(&self, host: &Host, copy: &PairCopy) -> Result<bool> {
        let present = host.files.read(&self.dir.join(copy.names.key), MAX_PEM_BYTES)?;
        let Some(pem) = present else { return Ok(false) };
        let key = PrivateKey::from_pem(pem.expose());
        Ok(!key.is_ok_and(|key| key.fingerprint() == copy.key.fingerprint()))
    }
}

fn write_if_changed(host: &Host, path: &Path, content: &[u8], spec: &FileSpec) -> Result<()> {
    if host.files.holds(path, content, spec)? {
        return Ok(());
    }
    host.files.write_own(path, content, spec)
}
