//! How the approver reaches the API server and AWS.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::time::Duration;

use nodekeeper_core::cert::info::{BACKDATE, Subject, Usages};
use nodekeeper_core::cert::profile::CertProfile;
use nodekeeper_core::config::approver::ApproverConfig;
use nodekeeper_core::instance_identity::rights::APPROVER_USER;
use nodekeeper_core::node::kubeconfig::Kubeconfig;
use nodekeeper_core::{Problem, Reason, Result, Secret, Time};
use nodekeeper_crypto::pki::{self, Pair, PrivateKey};
use nodekeeper_net::Counters;
use nodekeeper_net::aws::{Aws, Imds, Options};
use nodekeeper_net::kube::{Auth, Client, Server};

use crate::files;

const CERTIFICATE_LIFE: Duration = Duration::from_secs(3600);
/// The API server on the same node: a load balancer may not send a node back to itself.
const LOCAL_SERVER: &str = "https://127.0.0.1:6443";
/// kubeadm puts this name, and not that address, in every API server's certificate.
const LOCAL_SERVER_NAME: &str = "kubernetes";

/// A client for the API server. The files are read anew each time, so that a new CA or kubeconfig is followed.
pub fn kubernetes(config: &ApproverConfig, counters: &Counters) -> Result<Client> {
    let (mut server, auth) = match &config.kubeconfig {
        Some(path) => from_kubeconfig(path)?,
        None => from_ca_key(&config.ca_key, Time::now_utc())?,
    };
    if let Some(url) = &config.server {
        server.url = (**url).clone();
        server.origin = "`server` in the approver's configuration".into();
    }
    Client::new(server, auth, counters.clone())
}

/// Tells whether the CAs or the credential that [`kubernetes`] reads have changed, and keeps no key.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct LoginVersion(u64);

impl LoginVersion {
    pub fn read(config: &ApproverConfig) -> Result<Self> {
        let mut hasher = DefaultHasher::new();
        if let Some(path) = &config.kubeconfig {
            let (server, auth) = from_kubeconfig(path)?;
            server.ca_pem.hash(&mut hasher);
            if let Auth::Certificate(secret) | Auth::Token(secret) = auth {
                secret.expose().hash(&mut hasher);
            }
        } else {
            files::read(&config.ca_key.with_extension("crt"))?.expose().hash(&mut hasher);
            files::read(&config.ca_key)?.expose().hash(&mut hasher);
        }
        Ok(Self(hasher.finish()))
    }
}

/// The server that a kubeconfig names, and its user's credentials.
pub fn from_kubeconfig(path: &Path) -> Result<(Server, Auth)> {
    let kubeconfig = Kubeconfig::parse(path, files::read(path)?.expose())?;
    if let Some(problem) = kubeconfig.insecure_problem() {
        return Err(problem);
    }
    let Some(auth) = Auth::of_kubeconfig(path, &kubeconfig, files::blob)? else {
        return Err(Problem::new(
            Reason::KubeconfigInvalid,
            format!("{} holds neither a token nor a client certificate", path.display()),
            "give its user one; exec plugins are not run",
        ));
    };
    let ca_pem = match &kubeconfig.ca {
        Some(ca) => files::blob(ca)?.expose().to_vec(),
        None => Vec::new(),
    };
    Ok((Server::of_kubeconfig(path, kubeconfig, ca_pem), auth))
}

/// The API server on this node, and a certificate that is signed with the CA key at `path`.
fn from_ca_key(path: &Path, now: Time) -> Result<(Server, Auth)> {
    let ca_pem = files::read(&path.with_extension("crt"))?;
    let ca_key_pem = files::read(path)?;
    let pair = sign_approver_certificate(&ca_pem, &ca_key_pem, now)
        .map_err(|why| why.about(path.display()))?;
    let server = Server {
        url: LOCAL_SERVER.parse().map_err(|_| {
            Problem::new(Reason::ConfigInvalid, "there is no API server to call", "set `server`")
        })?,
        ca_pem: ca_pem.expose().to_vec(),
        tls_server_name: Some(LOCAL_SERVER_NAME.into()),
        proxy_url: None,
        origin: "the approver's default".into(),
        local_remedy: Some("check that kube-apiserver runs on this node".into()),
    };
    Ok((server, Auth::Certificate(pair.to_pem())))
}

/// A new key, with a short client certificate for the approver's user.
fn sign_approver_certificate(ca_pem: &Secret, ca_key_pem: &Secret, now: Time) -> Result<Pair> {
    let ca_key = PrivateKey::from_pem(ca_key_pem.expose())?;
    let mut cas = pki::certificates(ca_pem.expose())?;
    // The file may hold several CAs, and a pair begins with the certificate of its key.
    cas.sort_by_key(|ca| !ca_key.matches(ca));
    let ca = Pair::new(cas, ca_key)?;

    let key = PrivateKey::generate();
    let profile = CertProfile {
        subject: Subject { common_name: Some(APPROVER_USER.into()), organizations: Vec::new() },
        sans: Vec::new(),
        usages: Usages { client: true, server: false },
        lifetime: None,
    };
    let leaf = pki::sign(&ca, &key, &profile, now - BACKDATE, now + CERTIFICATE_LIFE)?;
    Pair::new(pki::complete(vec![leaf], ca.chain(), now), key)
}

/// How to reach AWS, by the configuration and the `AWS_*` variables.
pub fn aws_options(config: &ApproverConfig) -> Result<Options> {
    let endpoints = &config.aws.endpoints;
    let options = Options {
        ca_bundle: config.aws.ca_bundle.as_deref().map(Path::to_owned),
        // `false` is also the default, so it leaves the choice to the environment.
        dualstack: config.aws.dualstack.then_some(true),
        fips: config.aws.fips.then_some(true),
        imds: endpoints.imds.as_deref().cloned(),
        sts: endpoints.sts.as_deref().cloned(),
        ec2: endpoints.ec2.as_deref().cloned(),
        ..Options::default()
    };
    options.with_env()
}

/// A client for AWS in the configured region, or else the one that IMDS names.
pub async fn aws(config: &ApproverConfig, counters: &Counters) -> Result<Aws> {
    let options = aws_options(config)?;
    let imds = Imds::new(&options, counters.clone())?;
    let region = match &config.aws.region {
        Some(region) => region.clone(),
        None => imds.primary_identity().await?.region,
    };
    Ok(Aws::new(&options, imds, region, counters.clone()))
}
