//! The Kubernetes API, as far as a node's client certificate needs it.

mod access;
mod csr;
mod kubeconfig;
mod lists;
mod signer;
mod turn;

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use time::Duration;

pub use self::access::Binding;
use self::access::{Access, User};
pub use self::csr::Csr;
pub use self::kubeconfig::{Kubeconfig, Login};
pub use self::lists::Collection;
use self::signer::Controllers;
pub use self::signer::{Flaw, Signer};
use self::turn::Turn;
use crate::server::{Answer, Reply, Service, stand_in};
use crate::{Ca, Listen, Request, Time};

/// The bootstrap token that the API accepts at first.
pub const BOOTSTRAP_TOKEN: &str = "abcdef.0123456789abcdef";

const CSRS: &str = "/apis/certificates.k8s.io/v1/certificatesigningrequests";
const REVIEWS: &str = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";
const CLUSTER_INFO: &str = "/api/v1/namespaces/kube-public/configmaps/cluster-info";
const ROOT_CA: &str = "/api/v1/namespaces/kube-system/configmaps/kube-root-ca.crt";
const EXTENSION_AUTHENTICATION: &str =
    "/api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication";
const KUBEADM_CONFIG: &str = "/api/v1/namespaces/kube-system/configmaps/kubeadm-config";
const NODES: &str = "/api/v1/nodes";
const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";
const TURNS: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases";

stand_in! {
    /// CSRs, Nodes, Leases and access reviews over TLS, with kubeadm's bindings, the Node authorizer,
    /// NodeRestriction, and the controller manager's approver and signer.
    KubeApi(State)
}

struct State {
    access: Access,
    controllers: Controllers,
    csrs: Vec<Csr>,
    /// Kubelets' requests for serving certificates, which are all that a node's list shows.
    serving_csrs: Vec<Value>,
    /// Node names and their provider IDs.
    nodes: BTreeMap<String, Option<String>>,
    lease_age: Duration,
    /// The PEM in `kube-public/cluster-info`.
    published_cas: String,
    /// The PEM in `kube-system/kube-root-ca.crt`.
    root_cas: String,
    /// The PEM in `kube-system/extension-apiserver-authentication`.
    extension_cas: String,
    /// All that an administrator's lists show.
    lists: BTreeMap<Collection, Vec<Value>>,
    cluster_info_version: u64,
    turn: Turn,
}

impl KubeApi {
    /// `ca` signs client certificates and, unless `listen` has TLS already, the server's own.
    pub fn start(listen: Listen, ca: &Ca) -> Self {
        let listen = if listen.tls.is_some() { listen } else { listen.tls(ca, &["kubernetes"]) };
        let (access, controllers) = (Access::new(ca), Controllers::new(ca));
        Self::serve(
            listen,
            State {
                access,
                controllers,
                csrs: vec![],
                serving_csrs: vec![],
                nodes: BTreeMap::new(),
                lease_age: Duration::ZERO,
                published_cas: ca.cert_pem().into(),
                root_cas: ca.cert_pem().into(),
                extension_cas: ca.cert_pem().into(),
                lists: BTreeMap::new(),
                cluster_info_version: 1,
                turn: Turn::default(),
            },
        )
    }

    /// Applies to the CSRs that are still open as well as to new ones.
    pub fn set_signer(&self, signer: Signer) {
        self.change(|state| state.controllers.signer = signer);
    }

    /// As `--cluster-signing-duration`; a year at first.
    pub fn set_signing_duration(&self, duration: Duration) {
        self.state().controllers.duration = duration;
    }

    /// Signs with `ca` from now on. Certificates of earlier CAs are still accepted.
    pub fn rotate_ca(&self, ca: &Ca) {
        let mut state = self.state();
        state.access.cas.push(ca.clone());
        state.controllers.ca = ca.clone();
        if !state.extension_cas.contains(ca.cert_pem()) {
            state.extension_cas += ca.cert_pem();
        }
    }

    /// Accepts no certificate of `ca` from now on, even if it still signs.
    pub fn retire_ca(&self, ca: &Ca) {
        self.state().access.cas.retain(|known| known.info() != ca.info());
    }

    /// Puts `pem` in `kube-public/cluster-info`, which at first holds the CA.
    pub fn publish_cas(&self, pem: &str) {
        self.state().publish_cas(pem.into());
    }

    /// Puts `pem` in `kube-system/kube-root-ca.crt`, which at first holds the CA.
    pub fn publish_root_cas(&self, pem: &str) {
        self.state().root_cas = pem.into();
    }

    pub fn extension_cas(&self) -> String {
        self.state().extension_cas.clone()
    }

    pub fn published_cas(&self) -> String {
        self.state().published_cas.clone()
    }

    pub fn grant(&self, binding: Binding) {
        self.change(|state| state.access.bindings.push(binding));
    }

    pub fn revoke(&self, binding: Binding) {
        self.state().access.bindings.retain(|granted| *granted != binding);
    }

    /// Replaces the accepted tokens; at first there is only [`BOOTSTRAP_TOKEN`]. One that is a
    /// node's user name logs in as that node, and any other is a bootstrap token.
    pub fn accept_tokens(&self, tokens: &[&str]) {
        self.state().access.tokens = tokens.iter().map(ToString::to_string).collect();
    }

    pub fn put_node(&self, name: &str, provider_id: Option<&str>) {
        self.state().nodes.insert(name.into(), provider_id.map(Into::into));
    }

    /// Adds an object that only a member of `system:masters` sees, and only in a list.
    pub fn add_to_list(&self, collection: Collection, object: Value) {
        self.state().lists.entry(collection).or_default().push(object);
    }

    /// Takes back all that [`add_to_list`](Self::add_to_list) has added.
    pub fn clear_lists(&self) {
        self.state().lists.clear();
    }

    /// Each Node has a Lease of 40 seconds, which at first has always just been renewed.
    pub fn set_lease_age(&self, age: Duration) {
        self.state().lease_age = age;
    }

    /// Writes the Lease by which control-plane nodes take turns.
    pub fn give_turn(&self, holder: &str, duration: Duration) {
        let spec =
            json!({ "holderIdentity": holder, "leaseDurationSeconds": duration.whole_seconds() });
        self.state().turn.write(&spec);
    }

    pub fn turn_holder(&self) -> Option<String> {
        self.state().turn.holder()
    }

    /// Every CSR ever created, oldest first, including deleted ones.
    pub fn csrs(&self) -> Vec<Csr> {
        self.state().csrs.clone()
    }

    /// Adds a request of `node` for a serving certificate, which was denied with `message`.
    pub fn deny_serving_csr(&self, node: &str, message: &str) {
        let denial = json!({ "type": "Denied", "status": "True", "message": message });
        self.state().serving_csrs.push(json!({
            "metadata": { "name": "csr-serving", "creationTimestamp": crate::timestamp(Time::now_utc()) },
            "spec": { "username": format!("system:node:{node}") },
            "status": { "conditions": [denial] },
        }));
    }

    /// Approves the open requests for serving certificates, which nothing built in does.
    pub fn approve_serving_csrs(&self) {
        self.change(|state| {
            for csr in &mut state.csrs {
                if csr.is_serving && csr.conditions.is_empty() {
                    csr.conditions.push("Approved");
                }
            }
        });
    }

    /// What the cleaner does to old CSRs.
    pub fn delete_csrs(&self) {
        self.state().csrs.iter_mut().for_each(|csr| csr.deleted = true);
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.state();
        change(&mut state);
        state.reconcile(Time::now_utc());
    }
}

/// A `Status` object: the HTTP code, the reason and the message.
struct Refusal(u16, &'static str, String);

impl Refusal {
    fn forbidden(user: &User, verb: &str, resource: &str) -> Self {
        let (name, scope) = (&user.name, "at the cluster scope");
        let message = format!(
            "{resource} is forbidden: User \"{name}\" cannot {verb} resource \"{resource}\" {scope}"
        );
        Self(403, "Forbidden", message)
    }

    fn not_found(resource: &str, name: &str) -> Self {
        Self(404, "NotFound", format!("{resource} \"{name}\" not found"))
    }
}

impl Service for State {
    fn answer(&mut self, request: &Request) -> Answer {
        let (code, body) = self.handle(request).unwrap_or_else(|Refusal(code, reason, message)| {
            let status = json!({
                "kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Failure",
                "message": message, "reason": reason, "code": code,
            });
            (code, status)
        });
        self.reconcile(request.service_time);
        Reply::new(code, "application/json", body.to_string()).into()
    }
}

impl State {
    fn reconcile(&mut self, now: Time) {
        for csr in self.csrs.iter_mut().filter(|csr| !csr.deleted) {
            self.controllers.advance(csr, &self.access, now);
        }
    }

    fn handle(&mut self, request: &Request) -> Result<(u16, Value), Refusal> {
        let user = self.access.authenticate(request)?;
        let body = || {
            serde_json::from_slice::<Value>(&request.body)
                .map_err(|error| Refusal(400, "BadRequest", error.to_string()))
        };
        let path = request.path.as_str();
        if request.method == "GET"
            && user.is_administrator()
            && let Some(collection) = Collection::at(path)
        {
            return Ok((200, lists::page(self.lists.entry(collection).or_default(), request)));
        }
        match (request.method.as_str(), path, path.rsplit_once('/')) {
            ("GET", "/version", _) => Ok((200, json!({ "gitVersion": "v1.34.3" }))),
            ("GET", CLUSTER_INFO, _) => Ok((200, self.cluster_info(&user)?)),
            ("GET", ROOT_CA, _) if user.is_administrator() => {
                Ok((200, json!({ "kind": "ConfigMap", "data": { "ca.crt": self.root_cas } })))
            }
            (method, EXTENSION_AUTHENTICATION, _) if user.is_administrator() => {
                if method == "PATCH" {
                    self.extension_cas =
                        body()?["data"]["client-ca-file"].as_str().expect("PEM").into();
                }
                let data = json!({ "client-ca-file": self.extension_cas });
                Ok((
                    200,
                    json!({ "kind": "ConfigMap", "metadata": { "resourceVersion": "1" }, "data": data }),
                ))
            }
            ("GET", KUBEADM_CONFIG, _) if user.is_administrator() => {
                let data = json!({ "ClusterConfiguration": "etcd: {external: {endpoints: []}}" });
                Ok((200, json!({ "kind": "ConfigMap", "data": data })))
            }
            ("PATCH", CLUSTER_INFO, _) => Ok((200, self.patch_cluster_info(&user, &body()?)?)),
            ("GET", _, Some((TURNS, _))) if user.is_administrator() => Ok((200, self.turn.get()?)),
            ("POST", TURNS, _) | ("PATCH", _, Some((TURNS, _))) if user.is_administrator() => {
                Ok((200, self.turn.write_if_unchanged(&body()?)?))
            }
            ("POST", CSRS, _) => Ok((201, self.create_csr(user, &body()?, request.service_time)?)),
            ("GET", CSRS, _) => {
                self.access.admit_to_csrs(&user, "list")?;
                Ok((200, json!({ "items": self.serving_csrs })))
            }
            ("POST", REVIEWS, _) => Ok((201, self.access.review(&user, body()?)?)),
            ("GET", _, Some((CSRS, name))) => {
                self.access.admit_to_csrs(&user, "get")?;
                let csr = self.csr(name).ok_or_else(|| Refusal::not_found(csr::RESOURCE, name))?;
                Ok((200, csr.object()))
            }
            ("GET", _, Some((NODES, name))) => Ok((200, self.node(&user, name)?)),
            ("GET", _, Some((LEASES, name))) => {
                self.node(&user, name)?;
                let renewed = crate::timestamp(request.service_time - self.lease_age);
                Ok((
                    200,
                    json!({ "kind": "Lease", "spec": { "renewTime": renewed, "leaseDurationSeconds": 40 } }),
                ))
            }
            _ => Err(Refusal::not_found("path", path)),
        }
    }

    /// kubeadm binds the right to read it to the anonymous user alone. An administrator has every right.
    fn cluster_info(&self, user: &User) -> Result<Value, Refusal> {
        if user.name != "system:anonymous" && !user.is_administrator() {
            return Err(Refusal::forbidden(user, "get", "configmaps"));
        }
        let data = BASE64_STANDARD.encode(&self.published_cas);
        let kubeconfig = format!(
            "apiVersion: v1\nclusters:\n- cluster:\n    certificate-authority-data: {data}\n    \
             server: https://kubernetes:6443\n  name: \"\"\ncontexts: null\nkind: Config\n"
        );
        Ok(json!({
            "kind": "ConfigMap", "apiVersion": "v1", "data": { "kubeconfig": kubeconfig },
            "metadata": { "resourceVersion": self.cluster_info_version.to_string() },
        }))
    }

    /// Stricter than the real one: the patch must name the version that it is for.
    fn patch_cluster_info(&mut self, user: &User, patch: &Value) -> Result<Value, Refusal> {
        if !user.is_administrator() {
            return Err(Refusal::forbidden(user, "patch", "configmaps"));
        }
        if patch["metadata"] != self.cluster_info(user)?["metadata"] {
            return Err(Refusal(409, "Conflict", "the object has been modified".into()));
        }
        let mut lines = patch["data"]["kubeconfig"].as_str().expect("a kubeconfig").lines();
        let data = lines.find_map(|line| line.trim().strip_prefix("certificate-authority-data: "));
        let pem = BASE64_STANDARD.decode(data.expect("a CA")).expect("base64");
        self.publish_cas(String::from_utf8(pem).expect("PEM"));
        self.cluster_info(user)
    }

    fn publish_cas(&mut self, pem: String) {
        self.published_cas = pem;
        self.cluster_info_version += 1;
    }

    fn csr(&self, name: &str) -> Option<&Csr> {
        self.csrs.iter().find(|csr| csr.name == name && !csr.deleted)
    }

    fn create_csr(&mut self, user: User, object: &Value, now: Time) -> Result<Value, Refusal> {
        self.access.admit_to_csrs(&user, "create")?;
        let csr = Csr::admit(user, object, now)?;
        if self.csr(&csr.name).is_some() {
            let message = format!("{} \"{}\" already exists", csr::RESOURCE, csr.name);
            return Err(Refusal(409, "AlreadyExists", message));
        }
        let created = csr.object();
        self.csrs.push(csr);
        Ok(created)
    }

    fn node(&self, user: &User, name: &str) -> Result<Value, Refusal> {
        if user.node() != Some(name) && !user.is_administrator() {
            return Err(Refusal::forbidden(user, "get", "nodes"));
        }
        let provider_id = self.nodes.get(name).ok_or_else(|| Refusal::not_found("nodes", name))?;
        let spec = provider_id.as_ref().map_or(json!({}), |id| json!({ "providerID": id }));
        Ok(
            json!({ "kind": "Node", "apiVersion": "v1", "metadata": { "name": name }, "spec": spec }),
        )
    }
}
