//! The CAs in kubelet's own files, beside those of `[cluster] ca`.

use std::path::{Path, PathBuf};

use nodekeeper_core::node::kubeconfig::Blob;
use nodekeeper_core::node::kubelet::Settings;
use nodekeeper_core::node::trust::{CaSet, KubeletTrust, LoadedTrust, TrustFile};
use nodekeeper_core::{Problem, Reason, Result, Time};
use nodekeeper_crypto::pki::{self, Certificate};
use nodekeeper_net::kube::Auth;
use nodekeeper_net::{Counters, Url};

use super::credentials::KubeletCredentials;
use super::trust::Cluster;
use crate::host::{Host, Record};

impl Record for LoadedTrust {
    const FILE: &'static str = "trust.json";
    const VERSION: u32 = 1;
}

pub struct TrustFiles {
    pub trust: KubeletTrust,
    /// Those of the kubeconfig.
    pub roots: Vec<Certificate>,
    server: Url,
    kubeconfig: PathBuf,
    client_ca: PathBuf,
}

pub fn fingerprints(cas: &[Certificate]) -> CaSet {
    cas.iter().map(|ca| ca.fingerprint().to_owned()).collect()
}

impl TrustFiles {
    /// `None` without a kubeconfig that names a CA. A CA file that cannot be read holds none.
    pub fn read(
        host: &Host,
        credentials: &KubeletCredentials,
        settings: &Settings,
    ) -> Option<Self> {
        let read = |blob: &Blob| {
            host.blob(blob).and_then(|pem| pki::certificates(pem.expose())).unwrap_or_default()
        };
        let roots = read(credentials.kubeconfig()?.ca.as_ref()?);
        let client_ca = settings.client_ca_file.clone().filter(|_| settings.unreadable.is_none());
        let clients = client_ca.clone().map(|file| read(&Blob::File(file))).unwrap_or_default();
        Some(Self {
            trust: KubeletTrust { server: fingerprints(&roots), clients: fingerprints(&clients) },
            roots,
            server: credentials.kubeconfig()?.server.clone(),
            kubeconfig: credentials.path.clone(),
            client_ca: client_ca.unwrap_or_default(),
        })
    }

    pub fn path(&self, file: TrustFile) -> &Path {
        match file {
            TrustFile::ClientCa => &self.client_ca,
            TrustFile::Kubeconfig => &self.kubeconfig,
        }
    }

    /// Whether kubelet, trusting `roots`, would verify the server that its kubeconfig names. Unlike
    /// our TLS library, Go takes no root that is out of date or is not a CA.
    pub async fn probe(
        &self,
        cluster: &Cluster,
        roots: &[Certificate],
        counters: &Counters,
    ) -> Result<()> {
        let is_usable =
            |ca: &&Certificate| ca.is_ca() && ca.info().dates.is_in_date(Time::now_utc());
        let mut cluster = cluster.trusting(roots.iter().filter(is_usable).cloned().collect());
        if cluster.roots.is_empty() {
            let message = "none of the certificates is a CA that is in date";
            return Err(Problem::new(
                Reason::TlsFailed,
                message,
                "publish the cluster's present CA",
            ));
        }
        (cluster.server.url, cluster.server.origin) =
            (self.server.clone(), "kubelet's kubeconfig".into());
        cluster.client(Auth::Anonymous, counters)?.probe().await.map(drop)
    }

    pub fn differs(&self, file: TrustFile, remedy: &str) -> Problem {
        let message =
            format!("kubelet trusts other CAs than [cluster] ca, in {}", self.path(file).display());
        Problem::new(Reason::KubeletTrustDiffers, message, remedy)
    }
}

pub const SYNC_REMEDY: &str =
    "set [cluster] sync_ca = true, or put the bundle there and restart kubelet";

/// Fails if the API server answers those who trust `cluster`'s CAs, and kubelet's do not verify it.
pub async fn check_reach(files: &TrustFiles, cluster: &Cluster, counters: &Counters) -> Result<()> {
    if files.roots.is_empty() || files.trust.server.is_superset(&fingerprints(&cluster.roots)) {
        return Ok(());
    }
    let own = files.probe(cluster, &files.roots, counters).await;
    let is_refused = own.is_err_and(|why| why.reason == Reason::TlsFailed);
    if !is_refused || files.probe(cluster, &cluster.roots, counters).await.is_err() {
        return Ok(());
    }
    Err(files
        .differs(TrustFile::Kubeconfig, SYNC_REMEDY)
        .about("kubelet cannot verify the API server"))
}
