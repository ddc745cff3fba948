//! Where the API server is, and which CAs this node trusts for it.

use std::net::IpAddr;
use std::path::{Path, PathBuf};

use nodekeeper_core::cert::ca_issue::{NewerIssues, advise_newer_issue};
use nodekeeper_core::cert::trust::ca_trouble;
use nodekeeper_core::config::Config;
pub use nodekeeper_core::control_plane::layout::KUBEADM_CA;
use nodekeeper_core::node::kubeconfig::{Blob, Kubeconfig};
use nodekeeper_core::{Problem, Reason, Result, Time, text};
use nodekeeper_crypto::pki::{self, Certificate, Pair, PrivateKey};
use nodekeeper_net::kube::{Auth, Client, Server};
use nodekeeper_net::{Counters, Url};

use super::control_plane::client_ca_file;
use super::control_plane::shared_ca::keys_of;
use super::kubeconfig::{MAX_PEM_BYTES, certificates_in, read_certificates, read_kubeconfig};
use super::{ca_issues, static_pods};
use crate::host::Host;

#[derive(Clone, PartialEq)]
pub struct Cluster {
    pub server: Server,
    /// If newer issues are taken, each is the newest that is known.
    pub roots: Vec<Certificate>,
    /// The CAs that have left the bundle, and that kubelet still trusts.
    leaving: Vec<Certificate>,
    pub newer_issues: NewerIssues,
    /// Certificates that may be newer issues of a CA. They are not trusted.
    pub candidates: Vec<Certificate>,
}

impl Cluster {
    /// From `[cluster]`, else from kubelet's `kubeconfig`. A node that has none yet falls back on
    /// the bootstrap kubeconfig, and for the CA on kubeadm's `ca.crt`.
    pub fn find(host: &Host, config: &Config, kubeconfig: Option<&Kubeconfig>) -> Result<Self> {
        let mut cluster = Self::as_configured(host, config, kubeconfig)?;
        let now = Time::now_utc();
        let is_ending = cluster.roots.iter().any(|ca| ca_trouble(ca.not_after(), now).is_some());
        if is_ending || cluster.newer_issues == NewerIssues::Taken {
            cluster.learn_of(ca_issues::on_disk(host, config, kubeconfig), now);
        }
        Ok(cluster)
    }

    fn as_configured(
        host: &Host,
        config: &Config,
        kubeconfig: Option<&Kubeconfig>,
    ) -> Result<Self> {
        if let Some(kubeconfig) = kubeconfig {
            let origin = "kubelet's kubeconfig".to_owned();
            return Self::from_sources(host, config, Some(kubeconfig), origin, None);
        }
        let path = &config.certificate.bootstrap_kubeconfig;
        let bootstrap = read_kubeconfig(host, path)?;
        let default_ca = Blob::File(KUBEADM_CA.into());
        Self::from_sources(host, config, bootstrap.as_ref(), path.to_string(), Some(default_ca))
    }

    /// `kubeconfig_name` is what messages call `kubeconfig`.
    fn from_sources(
        host: &Host,
        config: &Config,
        kubeconfig: Option<&Kubeconfig>,
        kubeconfig_name: String,
        default_ca: Option<Blob>,
    ) -> Result<Self> {
        let (url, origin) = match (config.cluster.server.as_deref(), kubeconfig) {
            (Some(url), _) => (url, "[cluster] server".to_owned()),
            (None, Some(kubeconfig)) => (&kubeconfig.server, kubeconfig_name),
            (None, None) => return Err(no_server()),
        };
        let ca = match configured_ca(host, config) {
            Some(path) => Some(Blob::File(path)),
            None => kubeconfig.and_then(|kubeconfig| kubeconfig.ca.clone()).or(default_ca),
        };
        let roots = match &ca {
            Some(ca) => read_certificates(host, ca).map_err(|why| why.about("the cluster's CA"))?,
            None => match kubeconfig.and_then(Kubeconfig::insecure_problem) {
                Some(problem) => return Err(problem),
                None => Vec::new(),
            },
        };
        let server = Server {
            origin,
            local_remedy: local_remedy(host, url),
            url: url.clone(),
            ca_pem: bundle_pem(&roots),
            tls_server_name: kubeconfig.and_then(|kubeconfig| kubeconfig.tls_server_name.clone()),
            proxy_url: kubeconfig.and_then(|kubeconfig| kubeconfig.proxy_url.clone()),
        };
        let newer_issues = ca_issues::policy(host, config);
        let leaving = leaving(host, config, kubeconfig, &roots);
        Ok(Self { server, roots, leaving, newer_issues, candidates: Vec::new() })
    }

    /// Notes `certificates`. If newer issues are taken, each that is one stands in for its CA.
    pub fn learn_of(&mut self, certificates: Vec<Certificate>, now: Time) {
        self.candidates.extend(certificates);
        if self.newer_issues == NewerIssues::Taken {
            *self = self.trusting(self.newest_roots(now));
        }
    }

    /// The roots in the newest issues that are known, taken or not.
    pub fn newest_roots(&self, now: Time) -> Vec<Certificate> {
        let newer = pki::with_newer_issues(&self.roots, &self.candidates, now);
        newer.unwrap_or_else(|| self.roots.clone())
    }

    /// Fails while the node waits for a newer issue because every CA that it trusts has expired.
    pub fn check_needs_no_newer_issue(&self, now: Time) -> Result<()> {
        if self.newer_issues == NewerIssues::Taken
            && let Some(end) = self.last_end()
            && end <= now
            && let Some(expired) = ca_trouble(end, now)
        {
            return Err(expired);
        }
        Ok(())
    }

    /// The end of the longest-lived CA. `None` if the node names no CA.
    pub fn last_end(&self) -> Option<Time> {
        self.roots.iter().map(Certificate::not_after).max()
    }

    /// Corrects the remedy of a `problem` with the CA's end, if an issue that is not taken cures it.
    pub fn advise(&self, problem: &mut Problem, now: Time) {
        for root in &self.roots {
            if let Some(newer) = pki::newer_issue(root, &self.candidates, now)
                && pki::ca_issue(newer).gains_much_on(&pki::ca_issue(root), now)
            {
                return advise_newer_issue(problem, newer.not_after());
            }
        }
    }

    /// The roots, and then the CAs that are leaving. Those only tell whose a certificate is, so that
    /// one of theirs is replaced.
    pub fn issuers(&self) -> Vec<Certificate> {
        [self.roots.as_slice(), &self.leaving].concat()
    }

    /// The same server, for a client that trusts `roots`.
    pub fn trusting(&self, roots: Vec<Certificate>) -> Self {
        let server = Server { ca_pem: bundle_pem(&roots), ..self.server.clone() };
        Self { server, roots, ..self.clone() }
    }

    pub fn client(&self, auth: Auth, counters: &Counters) -> Result<Client> {
        Client::new(self.server.clone(), auth, counters.clone())
    }

    /// The key at `path`, which is `[certificate] ca_key`, with its certificate.
    pub fn signer(&self, host: &Host, path: &Path) -> Result<Pair> {
        match self.read_signer(host, path) {
            Ok(pair) => match pair.key().check_can_sign() {
                Ok(()) => Ok(pair),
                Err(problem) => Err(Problem::new(
                    Reason::RecoveryCredentialInvalid,
                    format!("[certificate] ca_key {}: {}", path.display(), problem.message),
                    "set another recovery credential in its place",
                )),
            },
            Err(problem) if problem.reason == Reason::DiskUnresponsive => {
                Err(problem.about("[certificate] ca_key"))
            }
            Err(problem) => Err(Problem::new(
                Reason::RecoveryCredentialInvalid,
                format!("[certificate] ca_key {}: {}", path.display(), problem.message),
                "name the CA's unencrypted private key",
            )),
        }
    }

    /// The key's certificate is one of the roots, or lies beside it. Of several issues, the
    /// longest-lived that has begun is taken.
    fn read_signer(&self, host: &Host, path: &Path) -> Result<Pair> {
        let key = PrivateKey::from_pem(host.files.read_required(path, MAX_PEM_BYTES)?.expose())?;
        let beside = certificates_in(host, &path.with_extension("crt"))?;
        let matching = self.roots.iter().chain(&beside).filter(|ca| key.matches(ca));
        let has_begun = |ca: &Certificate| !ca.info().dates.is_not_yet_valid(Time::now_utc());
        let Some(certificate) = matching.max_by_key(|ca| (has_begun(ca), ca.not_after())) else {
            let message = "it is not the key of the cluster's CA";
            return Err(Problem::new(Reason::KeyMismatch, message, ""));
        };
        Pair::new(vec![certificate.clone()], key)
    }
}

/// `[cluster] ca`. With `shared_pki` its default stands for the control plane's own `ca.crt`, which
/// is elsewhere if kubeadm has another `certificatesDir`.
fn configured_ca(host: &Host, config: &Config) -> Option<PathBuf> {
    let path = config.cluster.ca.as_ref()?.to_path_buf();
    let is_default = config.control_plane.shared_pki.is_some() && path == Path::new(KUBEADM_CA);
    if is_default
        && host.files.exists(&path) == Ok(false)
        && let Ok(Some(own)) = client_ca_file(host)
    {
        return Some(own);
    }
    Some(path)
}

/// The CAs that `sync_ca` is to take out of `kubeconfig`. There are none until that has the first of
/// the `roots`, since a bundle that kubelet has not taken may be a mistake.
fn leaving(
    host: &Host,
    config: &Config,
    kubeconfig: Option<&Kubeconfig>,
    roots: &[Certificate],
) -> Vec<Certificate> {
    let ca = kubeconfig.and_then(|kubeconfig| kubeconfig.ca.as_ref());
    let (Some(ca), Some(first), true) = (ca, roots.first(), config.cluster.sync_ca) else {
        return Vec::new();
    };
    let mut held = read_certificates(host, ca).unwrap_or_default();
    if !keys_of(&held).contains(first.key_fingerprint()) {
        return Vec::new();
    }
    let staying = keys_of(roots);
    held.retain(|ca| !staying.contains(ca.key_fingerprint()));
    held
}

/// The CAs that may have signed this node's certificates; none if `cluster` could not be found.
pub fn issuers(cluster: &Result<Cluster>) -> Vec<Certificate> {
    cluster.as_ref().map(Cluster::issuers).unwrap_or_default()
}

fn no_server() -> Problem {
    Problem::new(
        Reason::ConfigInvalid,
        "[cluster] join is set, but nothing says where the API server is",
        "set [cluster] server and ca",
    )
}

pub fn bundle_pem(roots: &[Certificate]) -> Vec<u8> {
    roots.iter().flat_map(|root| root.to_pem().into_bytes()).collect()
}

/// What to check when nothing answers at `url`, if the server or a proxy for it is on this node.
pub fn local_remedy(host: &Host, url: &Url) -> Option<String> {
    const TOOLS: &str = "`crictl ps -a` and `crictl logs`";
    // This is only advice, so none is given while the manifests are on a mount that hangs.
    if static_pods::has_api_server(host).ok()? {
        let mut remedy =
            format!("check the static pods kube-apiserver and etcd on this node, with {TOOLS}");
        if !is_loopback(url) {
            remedy.push_str(", then any load balancer at that address");
        }
        return Some(remedy);
    }
    if !is_loopback(url) {
        return None;
    }
    let manifests = static_pods::manifests(host).ok()?;
    let pods: Vec<_> = manifests.iter().filter_map(|path| path.file_stem()?.to_str()).collect();
    let advice = if pods.is_empty() {
        "start the kube-apiserver or local proxy that should listen there".to_owned()
    } else {
        format!("check its static pods ({}) with {TOOLS}", text::one_line(&pods.join(", "), 200))
    };
    Some(format!("that address is on this node: {advice}"))
}

pub fn is_loopback(url: &Url) -> bool {
    let name = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    name == "localhost" || name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}
