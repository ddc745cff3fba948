//! The approver's binary between a real API server and stand-ins for AWS.

pub mod nodes;

use std::collections::BTreeMap;
use std::fs;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::process::Command;
use std::sync::Mutex;

use base64::prelude::*;
use nodekeeper_sim::{
    ACCESS_KEY_ID, ACCOUNT, Ec2, Imds, Instance, Keys, Listen, SECRET_ACCESS_KEY, SESSION_TOKEN,
    Sts, Time, VPC, Validity,
};
use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair};
use serde_json::{Value, json};

use super::{API_SERVER, Cluster, Need, eventually, isolated, run};
use crate::quick::{Daemon, Output, Process, approver_binary};

pub const CSRS: &str = "/apis/certificates.k8s.io/v1/certificatesigningrequests";
pub const CLUSTER: &str = "prod";

pub struct Rig {
    pub cluster: Cluster,
    pub sts: Sts,
    pub ec2: Ec2,
    /// The control-plane node's.
    imds: Imds,
    pub ticket: String,
    /// Further top-level lines for the approver's configuration.
    settings: Mutex<String>,
    program: Mutex<PathBuf>,
}

/// Who makes a request of the API server.
#[derive(Clone, Copy)]
pub enum As<'a> {
    Admin,
    Ticket,
    Node(&'a str),
}

/// Runs `test` [`isolated`], on a cluster that has the approver's manifests applied.
pub fn with_rig(test: impl FnOnce(&Rig)) {
    with_rig_of(approver_binary(), &[], test);
}

/// The same with another build of the approver, which makes the manifests too.
pub fn with_rig_of(program: PathBuf, needs: &[Need], test: impl FnOnce(&Rig)) {
    let own_needs = [Need::Kubernetes, Need::Program("curl"), Need::Program("openssl")];
    isolated(&[&own_needs, needs].concat(), || {
        let (imds, ec2) =
            (Imds::start(Listen::default(), Instance::default()), Ec2::start(Listen::default()));
        let sts = Sts::start(Listen::default(), &imds.instance().region);
        let own = Keys {
            id: ACCESS_KEY_ID.into(),
            secret: SECRET_ACCESS_KEY.into(),
            token: SESSION_TOKEN.into(),
        };
        sts.issue(
            &own,
            &format!("arn:aws:sts::{ACCOUNT}:assumed-role/control-plane/i-0123456789abcdef0"),
        );
        let mut rig = Rig {
            cluster: Cluster::start(),
            sts,
            ec2,
            imds,
            ticket: String::new(),
            settings: Mutex::default(),
            program: Mutex::new(program),
        };
        let manifests = rig.run("manifests").exits(0).stdout;
        rig.ticket = manifests
            .lines()
            .find_map(|line| line.strip_prefix("# The ticket: "))
            .expect("a ticket")
            .into();
        fs::write(rig.cluster.path("manifests.yaml"), manifests).expect("a file");
        rig.cluster.kubectl("apply --filename manifests.yaml");
        eventually("the manifests take effect", || {
            Some(rig.run("doctor")).filter(|out| out.code == 0).ok_or("not yet")
        });
        test(&rig);
    });
}

/// A PKCS#10 request for a new key.
pub struct Request {
    pub pem: String,
    pub der: Vec<u8>,
}

impl Request {
    pub fn new(node: &str, sans: &[&str]) -> Self {
        let mut params =
            CertificateParams::new(sans.iter().map(ToString::to_string).collect::<Vec<_>>())
                .expect("names");
        params.distinguished_name = DistinguishedName::new();
        params.distinguished_name.push(DnType::OrganizationName, "system:nodes");
        params.distinguished_name.push(DnType::CommonName, format!("system:node:{node}"));
        let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).expect("a key");
        Self::from_pem(
            params.serialize_request(&key).and_then(|request| request.pem()).expect("a request"),
        )
    }

    pub fn from_pem(pem: String) -> Self {
        Self { der: x509_parser::pem::parse_x509_pem(pem.as_bytes()).expect("PEM").1.contents, pem }
    }

    /// The CSR for a client certificate.
    pub fn object(&self, name: &str, proof: Option<&str>) -> Value {
        let annotations = proof.map(|proof| json!({ "nodekeeper/instance-identity": proof }));
        json!({
            "apiVersion": "certificates.k8s.io/v1",
            "kind": "CertificateSigningRequest",
            "metadata": { "name": name, "annotations": annotations },
            "spec": {
                "request": BASE64_STANDARD.encode(&self.pem),
                "signerName": "kubernetes.io/kube-apiserver-client-kubelet",
                "usages": ["digital signature", "client auth"],
            },
        })
    }

    pub fn serving_object(&self, name: &str) -> Value {
        let mut object = self.object(name, None);
        object["spec"]["signerName"] = "kubernetes.io/kubelet-serving".into();
        object["spec"]["usages"] = json!(["digital signature", "server auth"]);
        object
    }
}

impl Rig {
    /// `words` is split at white space. `rule` holds further lines for the one `[[nodes]]`.
    fn command(&self, words: &str, server: &str, port: u16, rule: &str) -> Command {
        let (imds, sts, ec2, key) =
            (self.imds.url(), self.sts.url(), self.ec2.url(), self.cluster.path("pki/ca.key"));
        let settings = self.settings.lock().expect("no panic");
        let config = format!(
            "{settings}\ncluster = '{CLUSTER}'\nlog.level = 'debug'\nserver = '{server}'\nca_key = {key:?}\nhealth.listen = '127.0.0.1:{port}'\n\
             aws.endpoints = {{ imds = '{imds}', sts = '{sts}', ec2 = '{ec2}' }}\n\
             [[nodes]]\ninstance_profile = 'arn:aws:iam::{ACCOUNT}:instance-profile/node'\nvpc = '{VPC}'\n{rule}"
        );
        let path = self.cluster.path(&format!("approver-{port}.toml"));
        fs::write(&path, config).expect("a file");
        let mut command = Command::new(&*self.program.lock().expect("no panic"));
        command.env_clear().arg("--config").arg(path).args(words.split_whitespace());
        command
    }

    /// Gives these top-level lines to each approver that starts from here on.
    pub fn configure(&self, lines: &str) {
        *self.settings.lock().expect("no panic") = lines.into();
    }

    /// Each approver that starts from here on is this build.
    pub fn install(&self, program: PathBuf) {
        *self.program.lock().expect("no panic") = program;
    }

    pub fn run(&self, words: &str) -> Output {
        Process::start(&mut self.command(words, API_SERVER, 1, "")).finish()
    }

    /// Several may run, each with a `number` of its own.
    pub fn approver(&self, number: u16, rule: &str) -> Daemon {
        self.approver_via(API_SERVER, number, rule)
    }

    pub fn approver_via(&self, server: &str, number: u16, rule: &str) -> Daemon {
        let port = 10281 + number;
        Daemon::start(
            &mut self.command("run", server, port, rule),
            SocketAddr::from((Ipv4Addr::LOCALHOST, port)),
        )
    }

    /// An instance that may be a node, which STS and EC2 know.
    pub fn launch(&self, number: u32) -> Instance {
        let address = Ipv4Addr::from_bits(Ipv4Addr::new(10, 1, 0, 0).to_bits() + number);
        let instance =
            Instance { id: format!("i-{number:017x}"), ipv4: Some(address), ..Instance::default() };
        self.sts.issue_to_instance(&instance.id);
        self.ec2.put(instance.clone());
        instance
    }

    pub fn prove(&self, instance: &Instance, request: &Request) -> String {
        self.sts.prove(&Keys::of(&instance.id), CLUSTER, &request.der, Time::now_utc())
    }

    /// What the agent on that instance would file.
    pub fn genuine(&self, name: &str, instance: &Instance) -> Value {
        let request = Request::new(&instance.private_dns_name(), &[]);
        request.object(name, Some(&self.prove(instance, &request)))
    }

    /// The lines of a curl configuration that log in.
    fn login(&self, who: As) -> String {
        let (name, group) = match who {
            As::Ticket => return format!("oauth2-bearer {}\ncacert pki/ca.crt\n", self.ticket),
            As::Admin => ("admin".to_owned(), "system:masters"),
            As::Node(name) => (format!("system:node:{name}"), "system:nodes"),
        };
        let file = format!("{}.pem", name.replace(':', "-"));
        if !self.cluster.path(&file).exists() {
            fs::write(
                self.cluster.path(&file),
                self.cluster.ca().client(&name, group, Validity::fresh()).pem(),
            )
            .expect("a file");
        }
        format!("cert {file}\ncacert pki/ca.crt\n")
    }

    /// Makes the requests side by side, which is far quicker than kubectl. Each must succeed.
    #[track_caller]
    pub fn call(&self, who: As, method: &str, path: &str, bodies: &[Value]) -> String {
        let kind = if method == "PATCH" { "merge-patch+json" } else { "json" };
        let head = format!(
            "{}url {API_SERVER}{path}\nrequest {method}\nheader content-type:application/{kind}\nfail-with-body\n",
            self.login(who)
        );
        let each = |body: &Value| {
            if body.is_null() {
                head.clone()
            } else {
                format!("{head}data {}\n", Value::from(body.to_string()))
            }
        };
        let config = tempfile::NamedTempFile::new().expect("a file");
        fs::write(&config, bodies.iter().map(each).collect::<Vec<_>>().join("next\n"))
            .expect("a file");
        let mut curl = Command::new("curl");
        run(curl
            .current_dir(self.cluster.path(""))
            .args(["-sS", "--parallel", "--fail-early", "--config"])
            .arg(config.path()))
    }

    #[track_caller]
    pub fn file(&self, who: As, csrs: &[Value]) {
        self.call(who, "POST", CSRS, csrs);
    }

    pub fn put_node(&self, name: &str, provider_id: &str, is_ready: bool) {
        let status = json!({ "conditions": [{ "type": "Ready", "status": if is_ready { "True" } else { "False" } }] });
        let node = json!({ "metadata": { "name": name }, "spec": { "providerID": provider_id }, "status": status });
        self.call(As::Admin, "POST", "/api/v1/nodes", &[node]);
    }

    /// By name, the type and reason of each CSR's last condition, such as `Denied ProofStale`.
    pub fn answers(&self) -> BTreeMap<String, String> {
        let list: Value = self.call(As::Admin, "GET", CSRS, &[Value::Null]).parse().expect("JSON");
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let answer = |csr: &Value| {
            let last = csr["status"]["conditions"].as_array().and_then(|all| all.last());
            (
                text(&csr["metadata"]["name"]),
                last.map(|one| text(&one["type"]) + " " + &text(&one["reason"]))
                    .unwrap_or_default(),
            )
        };
        list["items"].as_array().into_iter().flatten().map(answer).collect()
    }

    /// Waits for the first answer.
    #[track_caller]
    pub fn answer(&self, name: &str) -> String {
        eventually(&format!("an answer to {name}"), || {
            self.answers().remove(name).filter(|one| !one.is_empty()).ok_or("none")
        })
    }

    /// Files a genuine CSR for each of a thousand new instances.
    pub fn file_a_thousand(&self, first: u32) {
        let csrs: Vec<_> = (first..first + 1000)
            .map(|number| self.genuine(&format!("n{number}"), &self.launch(number)))
            .collect();
        self.file(As::Ticket, &csrs);
    }
}

/// How many approvals this approver has written.
pub fn approvals(approver: &Daemon) -> usize {
    approver.metric(&["decisions_total", "approved"]).unwrap_or_default() as usize
}
