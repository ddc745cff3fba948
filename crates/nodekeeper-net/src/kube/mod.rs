//! The Kubernetes API, as far as a node and the approver need it.

mod approval;
mod node;
mod objects;

use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::{HeaderValue, Method, header};
use nodekeeper_core::instance_identity::csr::CLIENT_SIGNER;
use nodekeeper_core::instance_identity::proof::{self, Proof};
use nodekeeper_core::instance_identity::rights::Right;
use nodekeeper_core::{Problem, Reason, Result, Secret, text};
use rustls::pki_types::ServerName;
use serde_json::{Value, json};
use url::Url;

pub use nodekeeper_core::instance_identity::csr::Node;

pub use self::approval::CsrChange;
pub use self::objects::CsrStatus;
use self::objects::{Failure, Object, Version};
pub use crate::Probe;
use crate::transport::{
    Incoming, Proxies, Reply, Request, Tls, Transport, host_of, is_loopback, secret_header,
};
use crate::{Counters, Service, limits};

const CSRS: &str = "apis/certificates.k8s.io/v1/certificatesigningrequests";
const CSR: &str = "CertificateSigningRequest";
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
    /// What gives the address, to complete "the address is from".
    pub origin: String,
    /// Takes the place of the remedy that blames the network, if this node knows better.
    pub local_remedy: Option<String>,
}

/// Leaves out the proxy, whose URL can hold a password.
impl std::fmt::Debug for Server {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Server({})", host_of(&self.url))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Auth {
    /// A PEM chain and its key.
    Certificate(Secret),
    Token(Secret),
    Anonymous,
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
        let Server { mut url, ca_pem, tls_server_name, proxy_url, origin, local_remedy } = server;
        let invalid = |message: &str| {
            Problem::new(Reason::KubeconfigInvalid, message, "correct it in the kubeconfig")
        };
        if url.scheme() != "https" && !(url.scheme() == "http" && is_loopback(&url)) {
            return Err(invalid("the API server's URL must start with https://"));
        }
        // reqwest would send these as a second credential. Clearing cannot fail on an HTTP URL.
        let _ = (url.set_username(""), url.set_password(None));
        let server_name = tls_server_name.filter(|name| !name.is_empty()).map(ServerName::try_from);
        let server_name =
            server_name.transpose().map_err(|_| invalid("tls-server-name is not a host name"))?;
        let proxies = match &proxy_url {
            Some(proxy) => Proxies::always(proxy),
            None if is_loopback(&url) => Proxies::default(),
            None => Proxies::from_variables(&crate::env),
        };
        let (identity, bearer) = match auth {
            Auth::Certificate(pem) => (Some(pem), None),
            Auth::Token(token) => (None, Some(bearer(&token)?)),
            Auth::Anonymous => (None, None),
        };
        let tls = Tls { only_ca: ca_pem, bundle: None, server_name, identity };
        Ok(Self(Arc::new(Shared {
            url,
            origin,
            local_remedy,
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
        let mut body = json!({
            "apiVersion": "certificates.k8s.io/v1",
            "kind": CSR,
            "metadata": {"name": name},
            "spec": {
                "request": BASE64_STANDARD.encode(csr_pem),
                "signerName": CLIENT_SIGNER,
                "usages": ["digital signature", "client auth"],
            },
        });
        if let Some(proof) = proof {
            body["metadata"]["annotations"] = json!({ proof::ANNOTATION: proof.annotation() });
        }
        if let Some(life) = expiration {
            let seconds = life.as_secs().clamp(SHORTEST_LIFE, i32::MAX as u64);
            body["spec"]["expirationSeconds"] = seconds.into();
        }
        let reply = self.send(CSRS, None, Some(body)).await;
        self.count(reply.and_then(|reply| match reply.status.as_u16() {
            409 if failure(&reply).reason == "AlreadyExists" => Ok(()),
            400 | 422 if failure(&reply).kind == "Status" => Err(Problem::new(
                Reason::CsrFailed,
                format!("{} refused the CSR as invalid{}", reply.peer, words(&reply)),
                "check the node's name, and any admission policy on CSRs",
            )),
            _ => read(&reply, "create a CSR", CSR, |_| Some(())),
        }))
    }

    /// None if there is no such CSR.
    pub async fn get_csr(&self, name: &str) -> Result<Option<CsrStatus>> {
        let reply = self.send(CSRS, Some(name), None).await;
        self.count(reply.and_then(|reply| find(&reply, "read a CSR", CSR, Object::into_csr)))
    }

    /// None if there is no such Node.
    pub async fn node(&self, name: &str) -> Result<Option<Node>> {
        let reply = self.send("api/v1/nodes", Some(name), None).await;
        self.count(reply.and_then(|reply| find(&reply, "read the Node", "Node", Object::into_node)))
    }

    /// One request for the server's version. Any HTTP status will do.
    pub async fn probe(&self) -> Result<Probe> {
        self.count(self.send("version", None, None).await.map(Reply::into_probe))
    }

    /// Whether the server knows who presents this credential, whatever it then allows.
    pub async fn is_accepted(&self) -> Result<bool> {
        let reply = self.send("version", None, None).await;
        let outcome = self.count(reply.and_then(|reply| match reply.status.as_u16() {
            200 if serde_json::from_slice::<Version>(&reply.body).is_ok() => Ok(true),
            200 => Err(reply.peer.bad_reply("sent no version")),
            // It authenticates before it authorizes or routes.
            403 | 404 if failure(&reply).kind == "Status" => Ok(true),
            _ => Err(refused(&reply, "read its version")),
        }));
        outcome
            .or_else(|why| if why.reason == Reason::ApiUnauthorized { Ok(false) } else { Err(why) })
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
        let reply = self.send(&path, None, Some(body)).await;
        self.count(reply.and_then(|r| read(&r, "review access", kind, Object::into_verdict)))
    }

    /// A POST if there is a body, else a GET.
    async fn send(&self, path: &str, name: Option<&str>, body: Option<Value>) -> Result<Reply> {
        self.deliver(self.request(path, name, body)).await
    }

    fn request(&self, path: &str, name: Option<&str>, body: Option<Value>) -> Request {
        const JSON: HeaderValue = HeaderValue::from_static("application/json");
        let mut url = self.0.url.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(path.split('/').chain(name));
        }
        let mut request =
            Request::new(Service::Kubernetes, Method::GET, url, limits::MAX_KUBERNETES_REPLY);
        request.headers.insert(header::ACCEPT, JSON);
        if let Some(bearer) = &self.0.bearer {
            request.headers.insert(header::AUTHORIZATION, bearer.clone());
        }
        if let Some(body) = body {
            request.method = Method::POST;
            request.headers.insert(header::CONTENT_TYPE, JSON);
            request.body = body.to_string().into_bytes();
        }
        request
    }

    async fn deliver(&self, request: Request) -> Result<Reply> {
        self.open(request).await?.read().await
    }

    async fn open(&self, request: Request) -> Result<Incoming> {
        self.0.transport.open(request).await.map_err(|mut problem| {
            if matches!(
                problem.reason,
                Reason::DnsFailed | Reason::ConnectFailed | Reason::TlsFailed
            ) {
                problem.message += &format!("; the address is from {}", self.0.origin);
            }
            let remedy =
                self.0.local_remedy.clone().filter(|_| problem.reason == Reason::ConnectFailed);
            Problem { remedy: remedy.unwrap_or(problem.remedy), ..problem }
        })
    }

    fn count<T>(&self, outcome: Result<T>) -> Result<T> {
        self.0.counters.record(Service::Kubernetes, &host_of(&self.0.url), outcome.as_ref().err());
        outcome
    }
}

fn bearer(token: &Secret) -> Result<HeaderValue> {
    let invalid = |why: &str| {
        Problem::new(
            Reason::RecoveryCredentialInvalid,
            why,
            "supply the token alone and in UTF-8, as `kubeadm token create` prints it",
        )
    };
    secret_header("Bearer ", text::decode(token.expose()).map_err(invalid)?.as_bytes())
        .ok_or_else(|| invalid("the token is empty, or is more than one word of ASCII"))
}

/// Only the API server's own 404 means absent: a load balancer's says nothing about the object.
fn find<T>(
    reply: &Reply,
    doing: &str,
    kind: &str,
    take: fn(Object) -> Option<T>,
) -> Result<Option<T>> {
    if reply.status == 404 && failure(reply).kind == "Status" {
        return Ok(None);
    }
    read(reply, doing, kind, take).map(Some)
}

fn read<T>(reply: &Reply, doing: &str, kind: &str, take: fn(Object) -> Option<T>) -> Result<T> {
    if !reply.status.is_success() {
        return Err(refused(reply, doing));
    }
    let object = serde_json::from_slice::<Object>(&reply.body).ok().filter(|o| o.kind == kind);
    object.and_then(take).ok_or_else(|| reply.peer.bad_reply(format!("sent no valid {kind}")))
}

fn refused(reply: &Reply, doing: &str) -> Problem {
    let peer = &reply.peer;
    match reply.status.as_u16() {
        401 => Problem::new(
            Reason::ApiUnauthorized,
            format!("{peer} did not accept the credential (HTTP 401)"),
            "check that the certificate or token is in date and belongs to this cluster, and that \
             the clocks agree",
        ),
        403 => Problem::new(
            Reason::ApiForbidden,
            format!("{peer} forbade this credential to {doing} (HTTP 403){}", words(reply)),
            "check RBAC: a bootstrap credential needs the ClusterRole system:node-bootstrapper, \
             a ticket what `nodekeeper-approver manifests --no-ticket` prints, \
             and a node needs the Node authorizer and a certificate in its own name",
        ),
        _ => Problem { retry_after: reply.retry_after(), ..peer.unexpected(reply.status) },
    }
}

fn failure(reply: &Reply) -> Failure {
    serde_json::from_slice(&reply.body).unwrap_or_default()
}

/// The server's own explanation, after a colon, if it gave one.
fn words(reply: &Reply) -> String {
    match failure(reply).message.trim() {
        "" => String::new(),
        message => format!(": {}", text::one_line(message, 400)),
    }
}
