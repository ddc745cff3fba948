//! The Kubernetes API, as far as a node and the approver need it.

mod approval;
mod approver_events;
mod auth;
mod cluster_info;
mod control_plane;
mod etcd;
mod event;
mod fleet;
mod node;
mod objects;
mod replacement;
mod replies;
mod serving;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::{HeaderValue, Method, header};
use nodekeeper_core::instance_identity::csr::CLIENT_SIGNER;
use nodekeeper_core::instance_identity::proof::{self, Proof};
use nodekeeper_core::instance_identity::rights::Right;
use nodekeeper_core::node::kubeconfig::Kubeconfig;
use nodekeeper_core::{Problem, Reason, Result, Secret, text};
use rustls::pki_types::ServerName;
use serde_json::{Value, json};
use url::Url;

pub use nodekeeper_core::instance_identity::csr::Node;

pub use self::approval::CsrChange;
pub use self::auth::Auth;
pub use self::control_plane::{ClientCas, ClusterInfo, ControlPlaneNode, Written};
pub use self::fleet::Fleet;
pub use self::node::OwnLease;
pub use self::objects::CsrStatus;
use self::objects::{ErrorStatus, Object, Version};
pub use crate::Probe;
use crate::transport::{
    Incoming, Proxies, Reply, Request, Rules, Tls, Transport, host_of, is_loopback, secret_header,
};
use crate::{Counters, Service, limits};

const CSRS: &str = "apis/certificates.k8s.io/v1/certificatesigningrequests";
const CSR: &str = "CertificateSigningRequest";
const JSON: HeaderValue = HeaderValue::from_static("application/json");
/// The least `expirationSeconds` that the API accepts.
const SHORTEST_LIFE: u64 = 600;

#[derive(Clone, PartialEq, Eq)]
pub struct Server {
    pub url: Url,
    /// If empty, the system's roots are trusted.
    pub ca_pem: Vec<u8>,
    pub tls_server_name: Option<String>,
    /// Outranks the proxy variables.
    pub proxy_url: Option<Url>,
    /// What gives the address, to complete "the URL is from".
    pub origin: String,
    /// Takes the place of the remedy that blames the network, if this node knows better.
    pub local_remedy: Option<String>,
}

impl Server {
    /// The server of the kubeconfig at `path`, to be verified by the CAs in `ca_pem`.
    pub fn of_kubeconfig(path: &Path, kubeconfig: Kubeconfig, ca_pem: Vec<u8>) -> Self {
        Self {
            url: kubeconfig.server,
            ca_pem,
            tls_server_name: kubeconfig.tls_server_name,
            proxy_url: kubeconfig.proxy_url,
            origin: path.display().to_string(),
            local_remedy: None,
        }
    }
}

/// Leaves out the proxy, whose URL can hold a password.
impl std::fmt::Debug for Server {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Server({})", host_of(&self.url))
    }
}

/// Presents one credential, on connections that no other client shares.
#[derive(Clone)]
pub struct Client(Arc<Shared>);

struct Shared {
    url: Url,
    origin: String,
    local_remedy: Option<String>,
    bearer: Option<HeaderValue>,
    transport: Transport,
    counters: Counters,
}

impl Client {
    pub fn new(server: Server, auth: Auth, counters: Counters) -> Result<Self> {
        Self::with_rules(server, auth, Rules::Cluster, counters)
    }

    /// An anonymous client that connects only if kubelet, with the same CAs, would.
    pub fn as_strict_as_kubelet(server: Server, counters: Counters) -> Result<Self> {
        Self::with_rules(server, Auth::Anonymous, Rules::Kubelet, counters)
    }

    /// A client for one node's own API server, which no proxy may answer for.
    pub fn direct(server: Server, auth: Auth, counters: Counters) -> Result<Self> {
        Self::with_proxies(server, auth, Rules::Cluster, Proxies::default(), counters)
    }

    fn with_rules(server: Server, auth: Auth, rules: Rules, counters: Counters) -> Result<Self> {
        let proxies = match &server.proxy_url {
            Some(proxy) => Proxies::always(proxy),
            None if is_loopback(&server.url) => Proxies::default(),
            None => Proxies::from_variables(&crate::env),
        };
        Self::with_proxies(server, auth, rules, proxies, counters)
    }

    fn with_proxies(
        server: Server,
        auth: Auth,
        rules: Rules,
        proxies: Proxies,
        counters: Counters,
    ) -> Result<Self> {
        // Go's rules are applied only to CAs that are named, and the system's are not.
        let rules = if server.ca_pem.is_empty() { Rules::Rustls } else { rules };
        let url = checked_url(server.url)?;
        let server_name = parse_server_name(server.tls_server_name)?;
        let mut tls = Tls { only_ca: server.ca_pem, rules, server_name, ..Tls::default() };
        let mut bearer = None;
        match auth {
            Auth::Certificate(pem) => tls.identity = Some(pem),
            Auth::Token(token) => bearer = Some(bearer_header(&token)?),
            Auth::Anonymous => {}
        }
        Ok(Self(Arc::new(Shared {
            url,
            origin: server.origin,
            local_remedy: server.local_remedy,
            bearer,
            transport: Transport::new(tls, proxies),
            counters,
        })))
    }

    /// Asks for a kubelet client certificate. It is no error if `name` already exists.
    pub async fn create_csr(
        &self,
        name: &str,
        csr_pem: &str,
        expiration: Option<Duration>,
        proof: Option<&Proof>,
    ) -> Result<()> {
        let mut body = csr_body(name, csr_pem, CLIENT_SIGNER, "client auth");
        if let Some(proof) = proof {
            body["metadata"]["annotations"] = json!({ proof::ANNOTATION: proof.annotation() });
            if let Some(hosts) = proof.hosts_annotation() {
                body["metadata"]["annotations"][proof::HOSTS_ANNOTATION] = hosts.into();
            }
        }
        if let Some(life) = expiration {
            let seconds = life.as_secs().clamp(SHORTEST_LIFE, i32::MAX as u64);
            body["spec"]["expirationSeconds"] = seconds.into();
        }
        self.post_csr(&body).await
    }

    async fn post_csr(&self, body: &serde_json::Value) -> Result<()> {
        self.call(self.json_request(Method::POST, self.url(CSRS), body), check_csr_created).await
    }

    /// Reads where the CSR `name` stands, or returns `None` if there is no such CSR.
    pub async fn get_csr(&self, name: &str) -> Result<Option<CsrStatus>> {
        let request = self.request(Method::GET, self.object_url(CSRS, name));
        self.call(request, |reply| replies::find(reply, "read a CSR", CSR, Object::into_csr)).await
    }

    /// Reads the Node `name`, or returns `None` if there is no such Node.
    pub async fn node(&self, name: &str) -> Result<Option<Node>> {
        let request = self.request(Method::GET, self.object_url("api/v1/nodes", name));
        self.call(request, |reply| {
            replies::find(reply, "read the Node", "Node", |object| Some(object.into_node()))
        })
        .await
    }

    /// Checks that the server can be reached, by asking for its version. Any HTTP status will do.
    pub async fn probe(&self) -> Result<Probe> {
        let request = self.request(Method::GET, self.url("version"));
        self.call(request, |reply| Ok(reply.probe())).await
    }

    /// Whether the server knows who presents this credential, whatever it then allows.
    pub async fn is_accepted(&self) -> Result<bool> {
        let request = self.request(Method::GET, self.url("version"));
        match self.call(request, check_authenticated).await {
            Ok(()) => Ok(true),
            Err(problem) if problem.reason == Reason::ApiUnauthorized => Ok(false),
            Err(problem) => Err(problem),
        }
    }

    /// Whether this credential has `right`.
    pub async fn may(&self, right: Right) -> Result<bool> {
        self.review("SelfSubjectAccessReview", right, json!({})).await
    }

    /// Whether every authenticated member of these groups has `right`.
    pub async fn may_groups(&self, groups: &[&str], right: Right) -> Result<bool> {
        let groups = [groups, &["system:authenticated"]].concat();
        self.review("SubjectAccessReview", right, json!({ "groups": groups })).await
    }

    /// Creates an access review of this `kind` for `right`. `spec` says whom it is about.
    async fn review(&self, kind: &str, right: Right, mut spec: Value) -> Result<bool> {
        let (resource, subresource) =
            right.resource.split_once('/').unwrap_or((right.resource, ""));
        spec["resourceAttributes"] = json!({
            "verb": right.verb,
            "group": right.group,
            "resource": resource,
            "subresource": subresource,
            "name": right.name.unwrap_or_default(),
        });
        let body = json!({ "apiVersion": "authorization.k8s.io/v1", "kind": kind, "spec": spec });
        let path = format!("apis/authorization.k8s.io/v1/{}s", kind.to_ascii_lowercase());
        let request = self.json_request(Method::POST, self.url(&path), &body);
        self.call(request, |reply| {
            let review = replies::read(reply, "review access", kind)?;
            review.into_allowed().ok_or_else(|| replies::invalid(reply, kind))
        })
        .await
    }

    /// Returns the URL of `path` on the server.
    fn url(&self, path: &str) -> Url {
        let mut url = self.0.url.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(path.split('/'));
        }
        url
    }

    /// Returns the URL of the object `name` in the collection at `path`.
    fn object_url(&self, path: &str, name: &str) -> Url {
        with_segment(self.url(path), name)
    }

    /// Makes a request that has this client's credential and no body.
    fn request(&self, method: Method, url: Url) -> Request {
        let mut request =
            Request::new(Service::Kubernetes, method, url, limits::MAX_KUBERNETES_REPLY);
        request.headers.insert(header::ACCEPT, JSON);
        if let Some(bearer) = &self.0.bearer {
            request.headers.insert(header::AUTHORIZATION, bearer.clone());
        }
        request
    }

    fn json_request(&self, method: Method, url: Url, body: &Value) -> Request {
        let mut request = self.request(method, url);
        request.headers.insert(header::CONTENT_TYPE, JSON);
        request.body = body.to_string().into_bytes();
        request
    }

    /// Sends `request`, has `interpret` read the reply, and counts the outcome.
    async fn call<T>(
        &self,
        request: Request,
        interpret: impl FnOnce(&Reply) -> Result<T>,
    ) -> Result<T> {
        let outcome = self.send(request).await.and_then(|reply| interpret(&reply));
        self.count(outcome.as_ref().err());
        outcome
    }

    async fn send(&self, request: Request) -> Result<Reply> {
        self.open(request).await?.read().await
    }

    async fn open(&self, request: Request) -> Result<Incoming> {
        let opened = self.0.transport.open(request).await;
        let incoming = opened.map_err(|problem| self.with_local_advice(problem))?;
        self.0.counters.record_date(Service::Kubernetes, incoming.headers());
        Ok(incoming)
    }

    /// Adds what this node knows to a failure to reach the server: where the address is from, and
    /// any better remedy.
    fn with_local_advice(&self, mut problem: Problem) -> Problem {
        if matches!(problem.reason, Reason::DnsFailed | Reason::ConnectFailed | Reason::TlsFailed) {
            problem.message += &format!("; the URL is from {}", self.0.origin);
        }
        if problem.reason == Reason::ConnectFailed
            && let Some(remedy) = &self.0.local_remedy
        {
            problem.remedy.clone_from(remedy);
        }
        problem
    }

    fn count(&self, failure: Option<&Problem>) {
        self.0.counters.record(Service::Kubernetes, &host_of(&self.0.url), failure);
    }
}

/// Returns `url` with one more segment in its path. It is escaped here, since `Url` drops tabs and
/// line breaks, which a CSR's name may have.
fn with_segment(mut url: Url, segment: &str) -> Url {
    let mut path = format!("{}/", url.path());
    for byte in segment.bytes() {
        if byte.is_ascii_alphanumeric() || b"-._~:".contains(&byte) {
            path.push(byte.into());
        } else {
            path += &format!("%{byte:02X}");
        }
    }
    url.set_path(&path);
    url
}

/// Refuses plain HTTP to another host, and removes any user and password from the server's URL.
fn checked_url(mut url: Url) -> Result<Url> {
    let is_local_http = url.scheme() == "http" && is_loopback(&url);
    if url.scheme() != "https" && !is_local_http {
        return Err(invalid_kubeconfig("the API server's URL must start with https://"));
    }
    // reqwest would send these as a second credential. Clearing cannot fail on an HTTP URL.
    let _ = url.set_username("");
    let _ = url.set_password(None);
    Ok(url)
}

fn parse_server_name(name: Option<String>) -> Result<Option<ServerName<'static>>> {
    let Some(name) = name.filter(|name| !name.is_empty()) else {
        return Ok(None);
    };
    match ServerName::try_from(name) {
        Ok(name) => Ok(Some(name)),
        Err(_) => Err(invalid_kubeconfig("tls-server-name is not a host name")),
    }
}

fn csr_body(name: &str, csr_pem: &str, signer: &str, usage: &str) -> serde_json::Value {
    json!({
        "apiVersion": "certificates.k8s.io/v1",
        "kind": CSR,
        "metadata": {"name": name},
        "spec": {
            "request": BASE64_STANDARD.encode(csr_pem),
            "signerName": signer,
            "usages": ["digital signature", usage],
        },
    })
}

fn invalid_kubeconfig(message: &str) -> Problem {
    Problem::new(Reason::KubeconfigInvalid, message, "correct it in the kubeconfig")
}

fn bearer_header(token: &Secret) -> Result<HeaderValue> {
    let token = text::decode(token.expose()).map_err(invalid_token)?;
    secret_header("Bearer ", token.as_bytes())
        .ok_or_else(|| invalid_token("the token is empty, or is more than one word of ASCII"))
}

fn invalid_token(message: &str) -> Problem {
    Problem::new(
        Reason::RecoveryCredentialInvalid,
        message,
        "supply the token alone and in UTF-8, as `kubeadm token create` prints it",
    )
}

fn check_csr_created(reply: &Reply) -> Result<()> {
    let error = ErrorStatus::of(reply);
    if matches!(reply.status.as_u16(), 400 | 422) && error.is_from_api_server() {
        return Err(Problem::new(
            Reason::CsrFailed,
            format!("{} refused the CSR as invalid{}", reply.peer, error.explanation()),
            "check the node's name, and any admission policy on CSRs",
        ));
    }
    replies::check_created(reply, "create a CSR", CSR)
}

/// Checks that the reply to a request for `/version` shows that the server knows the caller.
fn check_authenticated(reply: &Reply) -> Result<()> {
    match reply.status.as_u16() {
        200 if serde_json::from_slice::<Version>(&reply.body).is_ok() => Ok(()),
        200 => Err(reply.peer.bad_reply("sent no version")),
        // The server authenticates before it authorizes or routes.
        403 | 404 if ErrorStatus::of(reply).is_from_api_server() => Ok(()),
        _ => Err(replies::refused(reply, "read its version")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_name_stays_one_whole_segment() {
        let url = with_segment("https://a/csrs".parse().unwrap(), "a\tb\n/?#%\\ é");
        let url = with_segment(url, "approval");
        assert_eq!(url.path(), "/csrs/a%09b%0A%2F%3F%23%25%5C%20%C3%A9/approval");
    }
}
