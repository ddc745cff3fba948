//! `doctor` and `config requirements`, on nodes where the agent never ran unless a test says so.

mod bundle;
mod conduct;
mod evidence;
mod faults;
mod live;
mod real;
mod requirements;

use std::process::Command;

use nodekeeper_sim::{BOOTSTRAP_TOKEN, Ca, Instance, Validity};
use nodekeeper_tests::quick::{CONFIG, KUBECONFIG, NAME, Node, Output, Process};
use serde_json::Value;

const SECRET_FILE: &str = "/etc/kubernetes/secret";
const SECRET: &str = "planted-7be1-plaintext";
const CLOUD_CONFIG: &str = "/etc/kubernetes/cloud-config";
const UNITS: &str = "/etc/systemd/system";

/// A node in good order that was set up by hand. Dereferences to its [`Node`].
struct Patient {
    node: Node,
    variables: Vec<(&'static str, String)>,
}

impl Patient {
    fn new() -> Self {
        Self::with_ca(Ca::new("kubernetes"))
    }

    /// Joined, with one encrypted asset and a bootstrap token in S3.
    fn with_ca(ca: Ca) -> Self {
        let node = Node::with_ca(Instance::default(), ca);
        node.join(Validity::fresh());
        node.write("/etc/hostname", NAME);
        node.write(CLOUD_CONFIG, "");
        node.write(SECRET_FILE, SECRET);
        let patient = Self { node, variables: Vec::new() };
        let token = patient.upload("token.enc", BOOTSTRAP_TOKEN);
        let asset = patient.asset("secret", SECRET_FILE, SECRET);
        patient.configure(format!("certificate.bootstrap_token.source = '{token}'\n{asset}"));
        patient
    }

    /// Another layer of configuration.
    fn also(&self, toml: impl AsRef<str>) {
        self.write("/etc/nodekeeper/config.d/also.toml", toml.as_ref());
    }

    fn without_token(&self) {
        self.configure(self.read(CONFIG).split_once('\n').unwrap().1);
    }

    fn unjoin(&self) {
        self.remove("/var/lib/kubelet");
        self.remove(KUBECONFIG);
    }

    fn install_units(&self) {
        let drop_in = "kubelet.service.d/20-nodekeeper.conf";
        for unit in ["nodekeeper.service", "nodekeeper-hold.service", "kubelet.service", drop_in] {
            self.write(&format!("{UNITS}/{unit}"), "[Service]\n");
        }
        let wanted = format!("{UNITS}/multi-user.target.wants/nodekeeper.service");
        self.link(&wanted, &format!("{UNITS}/nodekeeper.service"));
    }

    fn command(&self, words: &str) -> Command {
        let mut command = self.node.command(words);
        command.envs(self.variables.iter().cloned());
        command
    }

    #[track_caller]
    fn run(&self, words: &str) -> Output {
        Process::start(&mut self.command(words)).finish()
    }
}

impl std::ops::Deref for Patient {
    type Target = Node;

    fn deref(&self) -> &Node {
        &self.node
    }
}

/// The names of the checks in any of these states, each once.
fn checks<'a>(report: &'a Value, states: &[&str]) -> Vec<&'a str> {
    let all = report["checks"].as_array().unwrap().iter();
    let chosen = all.filter(|check| states.iter().any(|state| check["state"] == *state));
    let mut names: Vec<_> = chosen.map(|check| check["check"].as_str().unwrap()).collect();
    names.dedup();
    names
}

/// `expected` is the check and the reason, and `words` are in the message or the remedy.
#[track_caller]
fn assert_first_cause(output: Output, expected: &str, words: &str) -> Value {
    let report = output.exits(1).json();
    let field = |name: &str| report["first_cause"][name].as_str().unwrap_or_default();
    assert_eq!(format!("{} {}", field("check"), field("reason")), expected, "{report:#}");
    assert!(!field("remedy").is_empty(), "{report:#}");
    assert!(format!("{} {}", field("message"), field("remedy")).contains(words), "{report:#}");
    report
}
