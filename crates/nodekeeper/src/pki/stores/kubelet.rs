//! Kubelet's client certificate: its certificate directory, and the kubeconfig that names that.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::time::SystemTime;

use nodekeeper_core::cert::issuer::IssuerKind;
use nodekeeper_core::cert::loaded::{Consumer, ReloadMode};
use nodekeeper_core::cert::profile::CertProfile;
use nodekeeper_core::cert::renewal::{Renewal, RestartMethod, Snapshot};
use nodekeeper_core::cert::state::RenewalState;
use nodekeeper_core::config::Restart;
use nodekeeper_core::identity::Identity;
use nodekeeper_core::name::NodeName;
use nodekeeper_core::node::kubeconfig::{self, Blob, User};
use nodekeeper_core::{Fingerprint, Problem, Reason, Result, Secret, Time};
use nodekeeper_crypto::pki::{self, Certificate, Pair};
use nodekeeper_net::kube::Auth;

use crate::host::processes::Process;
use crate::host::{FileSpec, Record};
use crate::node::client_cert::{self, ClientCert};
use crate::node::credentials::{FoundPair, KubeletCredentials, PairFile, filled};
use crate::node::enrollment::DISCOVERY_FILE;
use crate::node::kubelet::{EffectiveKubelet, can_bootstrap};
use crate::node::trust::{self, Cluster};
use crate::node::{kubelet_settings, recovery};
use crate::pki::Store;
use crate::runtime::Context;

impl Record for RenewalState {
    const FILE: &'static str = "certificate.json";
    const VERSION: u32 = 1;
}

pub struct KubeletStore<'a> {
    cx: &'a Context<'a>,
    identity: &'a Identity,
    name: &'a NodeName,
    cluster: &'a Result<Cluster>,
    pub credentials: KubeletCredentials,
    /// Whether `credentials` has been in a snapshot, and so must be read again for the next.
    is_stale: bool,
}

impl<'a> KubeletStore<'a> {
    pub fn new(
        cx: &'a Context,
        identity: &'a Identity,
        name: &'a NodeName,
        cluster: &'a Result<Cluster>,
        credentials: KubeletCredentials,
    ) -> Self {
        Self { cx, identity, name, cluster, credentials, is_stale: false }
    }

    /// The running kubelet, unless the node is enrolling. A kubelet that runs then has no
    /// kubeconfig and is about to exit, and kubeadm starts the one that takes the certificate.
    fn reading_kubelet(&self) -> Option<Process> {
        if self.credentials.path == Path::new(DISCOVERY_FILE) {
            return None;
        }
        self.cx.host.processes.kubelet()
    }

    /// Whether kubelet rotates its own certificate: the running `process`, or else the next one.
    fn rotates(&self, process: Option<&Process>, renewal: &Renewal) -> bool {
        let host = self.cx.host;
        let Some(process) = process else {
            let next = EffectiveKubelet::at_next_start(host, &self.cx.config.kubelet.unit);
            return next.settings.rotates();
        };
        // Kubelet reads its settings once, so a process that we know has not changed its ways.
        if let Some(loaded) = &renewal.state().loaded
            && loaded.process == process.id
        {
            return loaded.reload_mode == ReloadMode::Rotates;
        }
        kubelet_settings::for_args(host, &process.args).rotates()
    }

    fn consumer(&self, process: &Process, renewal: &Renewal) -> Consumer {
        let is_outside_store = self.credentials.own_pair.is_some();
        let reload_mode = if self.rotates(Some(process), renewal) {
            ReloadMode::Rotates
        } else if is_outside_store {
            ReloadMode::Never
        } else {
            ReloadMode::Rereads
        };
        let user = self.credentials.kubeconfig().map(|kubeconfig| &kubeconfig.user);
        let names_files = matches!(
            user,
            Some(User::Certificate { certificate: Blob::File(_), key: Blob::File(_) })
        );
        Consumer {
            process: process.id.clone(),
            reload_mode,
            can_bootstrap: can_bootstrap(self.cx.host, &process.args),
            reads_own_files: is_outside_store && names_files,
        }
    }

    fn restart_method(&self) -> RestartMethod {
        let config = &self.cx.config.kubelet;
        RestartMethod {
            reader: "kubelet".into(),
            reason: Reason::KubeletRestartNeeded,
            is_allowed: config.restart == Restart::WhenNeeded && self.cx.host.systemd.is_running(),
            remedy: format!("run `systemctl restart {}`", config.unit),
        }
    }

    /// Why no certificate could be requested or put to use, whoever issued it.
    fn why_blocked(&self) -> Option<Problem> {
        let cluster = match self.cluster {
            Ok(cluster) => cluster,
            Err(why) => return Some(why.clone()),
        };
        // The CA key has its own rule for a CA that is not in date, which tells a wrong clock apart.
        if self.cx.config.certificate.ca_key.is_none()
            && let Err(expired) = cluster.check_needs_no_newer_issue(self.cx.now)
        {
            return Some(expired);
        }
        self.check_kubeconfig_is_editable().err()
    }

    /// A hash of what could cure a failed request by changing: the recovery credentials' files, the
    /// server, and the arrival of the assets.
    fn revision(&self) -> u64 {
        let config = &self.cx.config.certificate;
        let mut hasher = DefaultHasher::new();
        self.modified(&config.bootstrap_kubeconfig).hash(&mut hasher);
        if let Some(ca_key) = &config.ca_key {
            self.modified(ca_key).hash(&mut hasher);
        }
        if let Ok(Cluster { server, .. }) = self.cluster {
            server.url.hash(&mut hasher);
            server.tls_server_name.hash(&mut hasher);
            server.proxy_url.hash(&mut hasher);
        }
        self.cx.facts.assets_ready.hash(&mut hasher);
        hasher.finish()
    }

    /// When a recovery credential's file was last written. A mount that hangs gives `None` and no
    /// error, since it must not stop a renewal that needs no such credential.
    fn modified(&self, path: &Path) -> Option<SystemTime> {
        match self.cx.host.files.target(path) {
            Ok(Some(file)) => file.modified().ok(),
            Ok(None) | Err(_) => None,
        }
    }

    /// Fails if the kubeconfig would have to be pointed at the store, and an asset writes it.
    fn check_kubeconfig_is_editable(&self) -> Result<()> {
        if self.credentials.own_pair.is_none() {
            return Ok(());
        }
        let Some(asset) = self.cx.config.asset_at(&self.credentials.path) else { return Ok(()) };
        let current = self.credentials.store.current_path();
        Err(Problem::new(
            Reason::PathConflict,
            format!(
                "asset {asset} writes kubelet's kubeconfig, which would never see a renewed certificate"
            ),
            format!("have its client-certificate and client-key name {}", current.display()),
        ))
    }

    /// Has the store's current link lead to `pair`, which is written unless the store has it.
    fn put_in_store(&self, pair: &Pair) -> Result<()> {
        let host = self.cx.host;
        let credentials = &self.credentials;
        if holds(&credentials.current, pair) {
            return Ok(());
        }
        let expected = credentials.current_version;
        match credentials.find(host, pair.leaf().fingerprint()) {
            Some(FoundPair { dated_file: Some(file), .. }) => {
                credentials.store.make_current(host, &file, expected)
            }
            _ => credentials.store.install(host, pair, expected, self.cx.now),
        }
    }

    /// Has the kubeconfig name the store's current pair.
    fn point_kubeconfig_at_store(&self) -> Result<()> {
        self.check_kubeconfig_is_editable()?;
        let host = self.cx.host;
        let path = host.files.follow(&self.credentials.path)?;
        let current = self.credentials.store.current_path();
        let Some(content) = self.new_kubeconfig(&path, &current)? else { return Ok(()) };
        host.backups.keep_first(&path)?;
        let expected = self.credentials.kubeconfig_version;
        host.files.write(&path, content.expose(), &FileSpec::SECRET_AS_FOUND, expected)?;
        let (path, current) = (path.display(), current.display());
        tracing::info!("{path} now takes its certificate from {current}");
        Ok(())
    }

    /// What the kubeconfig at `path` must hold to name `current`. `None` if it does already, or if
    /// there is none and joining is not our job.
    fn new_kubeconfig(&self, path: &Path, current: &Path) -> Result<Option<Secret>> {
        if let Some(old) = self.cx.host.files.read(path, kubeconfig::MAX_BYTES)? {
            // Only a kubeconfig that uses a certificate gets this far. Without a pair of its own,
            // it names the store's.
            if self.credentials.own_pair.is_none() {
                return Ok(None);
            }
            return kubeconfig::repoint(path, old.expose(), current).map(Some);
        }
        if !self.cx.config.cluster.join {
            return Ok(None);
        }
        let server = &self.cluster.as_ref().map_err(Problem::clone)?.server;
        let server_name = server.tls_server_name.as_deref();
        kubeconfig::fresh(path, &server.url, server_name, &server.ca_pem, current).map(Some)
    }
}

fn holds(file: &PairFile, pair: &Pair) -> bool {
    filled(file).is_some_and(|found| found.leaf() == pair.leaf())
}

impl Store for KubeletStore<'_> {
    fn observe(&mut self, renewal: &Renewal) -> Result<Snapshot> {
        let host = self.cx.host;
        let config = &*self.cx.config;
        if self.is_stale {
            self.credentials = KubeletCredentials::read(host, &config.kubelet)?;
        }
        self.is_stale = true;

        let process = self.reading_kubelet();
        let roots = &self.roots();
        let credentials = &self.credentials;
        let certificate = ClientCert { host, config, credentials, roots, now: Time::now_utc() };
        let rotates = || self.rotates(process.as_ref(), renewal);
        let lifetime = config.certificate.expiration.as_deref().copied();
        let mut issuers = vec![IssuerKind::Certificate];
        issuers.extend(recovery::on_hand(host, config));
        Ok(Snapshot {
            name: "client certificate".into(),
            observed: certificate.observe(rotates, renewal.needs_spares()),
            profile: CertProfile::kubelet_client(self.name, lifetime),
            trust: pki::bundle(roots),
            policy: client_cert::policy(config, Some(self.identity)),
            issuers,
            blocked: self.why_blocked(),
            can_verify: true,
            consumer: process.as_ref().map(|process| self.consumer(process, renewal)),
            restart: self.restart_method(),
            revision: self.revision(),
        })
    }

    fn pair(&self, fingerprint: &Fingerprint) -> Option<Pair> {
        self.credentials.find(self.cx.host, fingerprint).map(|found| found.pair)
    }

    fn roots(&self) -> Vec<Certificate> {
        trust::issuers(self.cluster)
    }

    fn save(&mut self, state: &RenewalState) -> Result<()> {
        self.cx.host.state.save(&self.identity.instance_id, state)
    }

    fn install(&mut self, pair: &Pair) -> Result<()> {
        self.put_in_store(pair)?;
        // The store has been repaired from the kubeconfig's own pair, so the kubeconfig is right.
        if self.credentials.own_pair.as_ref().is_some_and(|own| holds(own, pair)) {
            return Ok(());
        }
        self.point_kubeconfig_at_store()
    }

    fn is_joining(&self, renewal: &Renewal) -> bool {
        let credentials = &self.credentials;
        if credentials.path == Path::new(DISCOVERY_FILE) {
            return true;
        }
        if credentials.is_joined() || credentials.certified_name().is_some() {
            return false;
        }
        // Only a kubeconfig that is an asset comes before the first certificate.
        let is_asset = self.cx.config.asset_at(&credentials.path).is_some();
        let has_had_one = renewal
            .last_seen()
            .is_some_and(|(snapshot, _)| snapshot.observed.history.installed.is_some());
        credentials.kubeconfig().is_none() || (is_asset && !has_had_one)
    }

    fn reload_consumer(&mut self) -> Result<()> {
        // A kubelet that was stopped stays stopped.
        self.cx.host.systemd.try_restart(&self.cx.config.kubelet.unit)
    }

    fn set_aside(&mut self) -> Result<()> {
        let credentials = &self.credentials;
        credentials.store.set_aside(self.cx.host, credentials.current_version, self.cx.now)
    }

    fn verify(&self, pair: &Pair) -> Result<bool> {
        let client =
            self.cluster.clone()?.client(Auth::Certificate(pair.to_pem()), self.cx.counters)?;
        self.cx.block_on(client.is_accepted())
    }
}
