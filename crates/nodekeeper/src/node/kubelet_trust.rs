//! The CAs in kubelet's own files, and how they compare with those of `[cluster] ca` and with
//! newer issues.

use std::path::{Path, PathBuf};

use nodekeeper_core::cert::ca_issue::NewerIssues;
use nodekeeper_core::cert::verification::{Purpose, Refusal, Verification};
use nodekeeper_core::config::Config;
use nodekeeper_core::node::kubelet::Settings;
use nodekeeper_core::node::trust::{CaSet, KubeletTrust, LoadedTrust, TrustFile, TrustOnDisk};
use nodekeeper_core::{Problem, Reason, Result, Time};
use nodekeeper_crypto::pki::{self, Certificate};
use nodekeeper_net::kube::Client;
use nodekeeper_net::{Counters, Url};

use super::credentials::{KubeletCredentials, filled};
use super::kubeconfig::{certificates_in, read_certificates};
use super::trust::Cluster;
use crate::host::{Host, Record, unreadable_as_absent};

pub const SYNC_REMEDY: &str = "set [cluster] sync_ca = true";

impl Record for LoadedTrust {
    const FILE: &'static str = "trust.json";
    const VERSION: u32 = 1;
}

/// Kubelet's kubeconfig, by which it verifies the API server, and its `clientCAFile`.
pub struct TrustFiles {
    pub trust: TrustOnDisk,
    /// The CAs of the kubeconfig.
    pub roots: Vec<Certificate>,
    client_cas: Vec<Certificate>,
    /// Kubelet's own chain, which stands for the clients that the cluster's CA has signed.
    sample_client: Vec<Certificate>,
    server: Url,
    kubeconfig: PathBuf,
    client_ca: PathBuf,
}

pub fn fingerprints(cas: &[Certificate]) -> CaSet {
    cas.iter().map(|ca| ca.fingerprint().to_owned()).collect()
}

/// Names `cas` so that the issues of one CA count as one.
pub fn by_key(cas: &[Certificate]) -> CaSet {
    cas.iter().map(|ca| pki::ca_issue(ca).id().clone()).collect()
}

/// Whether there is anything to compare kubelet's files with.
pub fn is_compared(config: &Config, cluster: &Cluster) -> bool {
    config.cluster.ca.is_some() || cluster.newer_issues == NewerIssues::Taken
}

/// What one of kubelet's files should hold instead.
pub struct Update {
    pub file: TrustFile,
    pub cas: Vec<Certificate>,
    pub kind: UpdateKind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum UpdateKind {
    /// The CAs of `[cluster] ca`, which are others than the file's.
    Bundle,
    /// The file's own CAs, one of them in an issue that lasts much longer.
    NewerIssue,
    /// The same, with too little gain to warn of.
    SimilarIssue,
}

impl TrustFiles {
    /// `None` without a kubeconfig that names a CA. A CA file that is damaged holds no CA; one on a
    /// mount that hangs is an error.
    pub fn read(
        host: &Host,
        credentials: &KubeletCredentials,
        settings: &Settings,
    ) -> Result<Option<Self>> {
        let Some(kubeconfig) = credentials.kubeconfig() else { return Ok(None) };
        let Some(ca) = &kubeconfig.ca else { return Ok(None) };
        let roots = unreadable_as_absent(read_certificates(host, ca))?;

        let mut client_ca = PathBuf::new();
        let mut client_cas = Vec::new();
        if let Some(file) = &settings.client_ca_file
            && settings.unreadable.is_none()
        {
            client_ca = file.clone();
            client_cas = certificates_in(host, file)?;
        }
        let trust = TrustOnDisk {
            by_certificate: KubeletTrust {
                server: fingerprints(&roots),
                clients: fingerprints(&client_cas),
            },
            by_key: KubeletTrust { server: by_key(&roots), clients: by_key(&client_cas) },
        };
        let sample_client = filled(credentials.named()).map(|pair| pair.chain().to_vec());
        Ok(Some(Self {
            trust,
            roots,
            client_cas,
            sample_client: sample_client.unwrap_or_default(),
            server: kubeconfig.server.clone(),
            kubeconfig: credentials.path.clone(),
            client_ca,
        }))
    }

    pub fn path(&self, file: TrustFile) -> &Path {
        match file {
            TrustFile::ClientCa => &self.client_ca,
            TrustFile::Kubeconfig => &self.kubeconfig,
        }
    }

    /// What would bring the files up to date, in the order to write them. A file can have two
    /// updates; the second is for when the first may not be made.
    pub fn updates(&self, config: &Config, cluster: &Cluster, now: Time) -> Vec<Update> {
        let mut outdated = Vec::new();
        if config.cluster.ca.is_some() {
            outdated = self.trust.by_key.outdated(&by_key(&cluster.roots));
        }
        let candidates =
            [&self.roots[..], &self.client_cas, &cluster.roots, &cluster.candidates].concat();
        let mut updates = Vec::new();
        for (file, held) in
            [(TrustFile::ClientCa, &self.client_cas), (TrustFile::Kubeconfig, &self.roots)]
        {
            if outdated.contains(&file) {
                updates.push(Update { file, cas: cluster.roots.clone(), kind: UpdateKind::Bundle });
            }
            if let Some(cas) = pki::with_newer_issues(held, &candidates, now) {
                updates.push(Update { file, kind: gain(held, &cas, now), cas });
            }
        }
        updates
    }

    /// Whether kubelet, trusting `roots`, would verify the server that its kubeconfig names.
    pub async fn probe(
        &self,
        cluster: &Cluster,
        roots: &[Certificate],
        counters: &Counters,
    ) -> Result<()> {
        if !roots.iter().any(|ca| ca.info().dates.is_in_date(Time::now_utc())) {
            let message = "none of the certificates is a CA that is in date";
            let remedy = "publish the cluster's present CA";
            return Err(Problem::new(Reason::TlsFailed, message, remedy));
        }
        let mut as_kubelet = cluster.trusting(roots.to_vec());
        as_kubelet.server.url = self.server.clone();
        as_kubelet.server.origin = "kubelet's kubeconfig".into();
        Client::as_strict_as_kubelet(as_kubelet.server, counters.clone())?.probe().await?;
        Ok(())
    }

    /// Fails if `roots` hold the CA of the cluster's clients only in a form that Go refuses for
    /// them. Kubelet would then turn the API server away. A CA that has left is no such case.
    pub fn check_verifies_clients(&self, roots: &[Certificate]) -> Result<()> {
        match pki::verify(&self.sample_client, roots, Purpose::Client) {
            Verification::Refused(why) if why != Refusal::UnknownAuthority => Err(Problem::new(
                Reason::TlsFailed,
                format!("kubelet would refuse a client certificate such as its own: {why}"),
                "publish a CA certificate that may sign for clients",
            )),
            _ => Ok(()),
        }
    }

    /// Fails while kubelet's client certificate is from a CA that is leaving the bundle. That CA
    /// would be forgotten, and the certificate never replaced.
    pub fn check_has_moved(&self, cluster: &Cluster) -> Result<()> {
        let is_from = |cas: &[Certificate]| pki::issuer_in(&self.sample_client, cas).is_some();
        if is_from(&cluster.roots) || !is_from(&cluster.issuers()) {
            return Ok(());
        }
        Err(Problem::new(
            Reason::CaRotationWaiting,
            "its client certificate is still from the CA that is to be dropped",
            "if this lasts, have the controller manager sign with the first CA",
        ))
    }

    /// The problem of a `file` that lacks an update of this `kind`.
    pub fn differs(&self, file: TrustFile, kind: UpdateKind, remedy: &str) -> Problem {
        let what = match kind {
            UpdateKind::Bundle => "other CAs than [cluster] ca",
            UpdateKind::NewerIssue | UpdateKind::SimilarIssue => {
                "an older issue of the cluster's CA"
            }
        };
        let message = format!("kubelet trusts {what}, in {}", self.path(file).display());
        Problem::new(Reason::KubeletTrustDiffers, message, remedy)
    }

    /// Fails if kubelet's own CAs verify the API server and those of `[cluster] ca`, at `bundle`, do
    /// not.
    pub async fn check_bundle_verifies_server(
        &self,
        cluster: &Cluster,
        bundle: &Path,
        counters: &Counters,
    ) -> Result<()> {
        if by_key(&cluster.roots).is_superset(&self.trust.by_key.server) {
            return Ok(());
        }
        let with_bundle = self.probe(cluster, &cluster.roots, counters).await;
        if !with_bundle.is_err_and(|why| why.reason == Reason::TlsFailed)
            || self.probe(cluster, &self.roots, counters).await.is_err()
        {
            return Ok(());
        }
        Err(Problem::new(
            Reason::TlsFailed,
            format!(
                "[cluster] ca {} does not verify the API server, so kubelet keeps its own CAs",
                bundle.display()
            ),
            "put this cluster's CA in that file; if it is an asset, publish it at the source",
        ))
    }

    /// Fails if `cluster`'s CAs verify the API server and kubelet's own do not. If the server
    /// cannot be reached, nothing is known against kubelet's.
    pub async fn check_verifies_server(
        &self,
        cluster: &Cluster,
        counters: &Counters,
    ) -> Result<()> {
        if self.roots.is_empty()
            || self.trust.by_certificate.server.is_superset(&fingerprints(&cluster.roots))
        {
            return Ok(());
        }
        let with_kubelets = self.probe(cluster, &self.roots, counters).await;
        if !with_kubelets.is_err_and(|why| why.reason == Reason::TlsFailed) {
            return Ok(());
        }
        if self.probe(cluster, &cluster.roots, counters).await.is_err() {
            return Ok(());
        }
        let has_same_cas = self.trust.by_key.server == by_key(&cluster.roots);
        let kind = if has_same_cas { UpdateKind::NewerIssue } else { UpdateKind::Bundle };
        let problem = self.differs(TrustFile::Kubeconfig, kind, SYNC_REMEDY);
        Err(problem.about("kubelet cannot verify the API server"))
    }
}

/// What the `newer` issues gain on those that are `held`.
fn gain(held: &[Certificate], newer: &[Certificate], now: Time) -> UpdateKind {
    for old in held {
        if let Some(new) = pki::newer_issue(old, newer, now)
            && pki::ca_issue(new).gains_much_on(&pki::ca_issue(old), now)
        {
            return UpdateKind::NewerIssue;
        }
    }
    UpdateKind::SimilarIssue
}
