//! Where the API server is, and which credentials this node has for it. Reads only.

use std::path::Path;

use nodekeeper_core::config::Config;
use nodekeeper_core::kubeconfig::{Blob, Kubeconfig, User};
use nodekeeper_core::renewal::{CA_NOTICE, Credential};
use nodekeeper_core::{Problem, Reason, Result, Time, text};
use nodekeeper_crypto::pki::{self, Certificate, Pair, PrivateKey};
use nodekeeper_net::aws::Aws;
use nodekeeper_net::kube::{Auth, Server};

use crate::host::Host;
use crate::host::credentials::{Credentials, MAX_PEM_BYTES, Slot};
use crate::steps::assets;

const KUBEADM_CA: &str = "/etc/kubernetes/pki/ca.crt";

#[derive(Clone, PartialEq)]
pub struct Cluster {
    pub server: Server,
    pub roots: Vec<Certificate>,
}

impl Cluster {
    /// From `[cluster]`, else kubelet's kubeconfig, else the bootstrap kubeconfig.
    pub fn find(host: &Host, config: &Config, kubeconfig: Option<&Kubeconfig>) -> Result<Self> {
        let is_first_join = kubeconfig.is_none();
        let bootstrap =
            is_first_join.then(|| host.kubeconfig(&config.certificate.bootstrap_kubeconfig));
        let bootstrap = bootstrap.transpose()?.flatten();
        let kubeconfig = kubeconfig.or(bootstrap.as_ref());
        let url =
            config.cluster.server.as_deref().or(kubeconfig.map(|kubeconfig| &kubeconfig.server));
        let url = url.ok_or_else(|| {
            let message = "[cluster] join is set, but nothing says where the API server is";
            Problem::new(
                Reason::ConfigInvalid,
                message,
                "set [cluster] server and ca, or supply a bootstrap kubeconfig",
            )
        })?;
        let ca = (config.cluster.ca.as_ref().map(|path| Blob::File(path.to_path_buf())))
            .or(kubeconfig.and_then(|kubeconfig| kubeconfig.ca.clone()))
            .or(is_first_join.then(|| Blob::File(KUBEADM_CA.into())));
        let read = |ca: &Blob| pki::certificates(host.blob(ca)?.expose());
        let roots = ca
            .as_ref()
            .map(read)
            .transpose()
            .map_err(|problem| problem.about("the cluster's CA"))?;
        let roots = roots.unwrap_or_default();
        let server = Server {
            url: url.clone(),
            ca_pem: roots.iter().flat_map(|root| root.to_pem().into_bytes()).collect(),
            tls_server_name: kubeconfig.and_then(|kubeconfig| kubeconfig.tls_server_name.clone()),
            proxy_url: kubeconfig.and_then(|kubeconfig| kubeconfig.proxy_url.clone()),
        };
        Ok(Self { server, roots })
    }

    /// The end of the CA that signed `pair`, or failing that of the longest-lived one. The CA of an
    /// expired pair no longer matters: it may have been replaced since.
    pub fn ca_end(&self, pair: Option<&Pair>, now: Time) -> Option<Time> {
        let pair = pair.filter(|pair| now < pair.not_after());
        let issuer = pair.and_then(|pair| pki::issuer_in(pair.chain(), &self.roots));
        issuer.map(Certificate::not_after).or(self.roots.iter().map(Certificate::not_after).max())
    }

    /// The CA key with its certificate, which is one of the roots or lies beside the key.
    pub fn signer(&self, host: &Host, path: &Path) -> Result<Pair> {
        let read = || {
            let key = PrivateKey::from_pem(host.read_required(path, MAX_PEM_BYTES)?.expose())?;
            let beside = host.read(&path.with_extension("crt"), MAX_PEM_BYTES).ok().flatten();
            let beside =
                beside.and_then(|pem| pki::certificates(pem.expose()).ok()).unwrap_or_default();
            let own = self.roots.iter().chain(&beside).filter(|root| key.matches(root));
            let own = own.max_by_key(|root| root.not_after()).ok_or_else(|| {
                Problem::new(Reason::KeyMismatch, "it is not the key of the cluster's CA", "")
            })?;
            Pair::new(vec![own.clone()], key)
        };
        read().map_err(|problem: Problem| {
            let message = format!("[certificate] ca_key {}: {}", path.display(), problem.message);
            Problem::new(
                Reason::RecoveryCredentialInvalid,
                message,
                "name the CA's unencrypted private key",
            )
        })
    }
}

pub fn ca_trouble(end: Time, now: Time) -> Option<Problem> {
    let (reason, verb) =
        if now >= end { (Reason::CaExpired, "expired") } else { (Reason::CaExpiring, "expires") };
    let message = format!(
        "the cluster's CA {verb} at {}, and every node's certificate with it",
        text::timestamp(end)
    );
    (now + CA_NOTICE >= end).then(|| Problem::new(reason, message, "rotate the cluster's CA"))
}

pub fn not_joined(credentials: &Credentials) -> Problem {
    let message = format!("the node has not joined: there is no {}", credentials.path.display());
    let remedy = "run `kubeadm join`, or set [cluster] join = true; if the file is elsewhere, \
                      set [kubelet] kubeconfig";
    Problem::new(Reason::NotJoined, message, remedy)
}

/// Why `slot` holds no valid certificate.
pub fn lack(credentials: &Credentials, slot: &Slot) -> (Reason, String) {
    match slot {
        Ok(Some(pair)) => (
            Reason::CertificateExpired,
            format!("the client certificate expired at {}", text::timestamp(pair.not_after())),
        ),
        Ok(None) if credentials.kubeconfig().is_none() => {
            (Reason::NoRecoveryCredential, "the node has yet to join".into())
        }
        Ok(None) => (
            Reason::CertificateUnusable,
            format!("the client certificate that {} names is missing", credentials.path.display()),
        ),
        Err(problem) => (Reason::CertificateUnusable, problem.message.clone()),
    }
}

pub fn describe(credential: Credential) -> &'static str {
    match credential {
        Credential::Certificate => "kubelet's certificate",
        Credential::BootstrapKubeconfig => "the bootstrap kubeconfig",
        Credential::BootstrapToken => "the bootstrap token",
        Credential::CaKey => "the CA key",
    }
}

/// The recovery credentials that are on hand, in order.
pub fn recovery(host: &Host, config: &Config) -> Vec<Credential> {
    let config = &config.certificate;
    let on_hand = [
        host.is_file(&config.bootstrap_kubeconfig).then_some(Credential::BootstrapKubeconfig),
        config.bootstrap_token.as_ref().map(|_| Credential::BootstrapToken),
        config.ca_key.as_ref().map(|_| Credential::CaKey),
    ];
    on_hand.into_iter().flatten().collect()
}

pub const RECOVERY_REMEDY: &str = "set [certificate] bootstrap_token, or ca_key on a control-plane node, or supply a bootstrap kubeconfig";

pub fn no_recovery() -> Problem {
    let message = "if the client certificate expires, say while the instance is stopped, nothing can replace it";
    Problem::new(Reason::NoRecoveryCredential, message, RECOVERY_REMEDY)
}

/// What the bootstrap kubeconfig presents.
pub fn bootstrap_auth(host: &Host, config: &Config) -> Result<Auth> {
    let path = &config.certificate.bootstrap_kubeconfig;
    match host.kubeconfig(path)?.map(|kubeconfig| kubeconfig.user) {
        Some(User::Token(token)) => Ok(Auth::Token(host.blob(&token)?)),
        Some(User::Certificate { certificate, key }) => {
            let pair = Pair::from_pem(host.blob(&certificate)?.expose(), host.blob(&key)?.expose());
            Ok(Auth::Certificate(pair.map_err(|problem| problem.about(path))?.to_pem()))
        }
        _ => Err(Problem::new(
            Reason::RecoveryCredentialInvalid,
            format!("{path} holds neither a token nor a client certificate"),
            "give its user one; exec plugins are not run",
        )),
    }
}

/// Fetches the bootstrap token, which is never written down.
pub async fn token_auth(host: &Host, config: &Config, aws: Option<&Aws>) -> Result<Auth> {
    let (from, aws) =
        config.certificate.bootstrap_token.as_ref().zip(aws).ok_or_else(no_recovery)?;
    Ok(Auth::Token(assets::fetch_one(host, aws, from).await?))
}
