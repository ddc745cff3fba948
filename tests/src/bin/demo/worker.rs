//! A worker joins, loses its bucket, and comes back with an expired certificate.

use nodekeeper_sim::{BOOTSTRAP_TOKEN, Denial, Listen, Login, Store, Validity};
use nodekeeper_tests::Reporter;
use nodekeeper_tests::quick::{
    BUCKET, CERT_DIR, CONFIG, CURRENT_PAIR, Daemon, KUBECONFIG, NAME, Node, Process, eventually,
};

use crate::show;

const KEY: &str = "/etc/kubernetes/ssl/worker-key.pem";
const CA: &str = "/etc/kubernetes/cluster-ca.crt";
/// Leaves kubelet's kubeconfig under the root, which is its last argument.
const KUBEADM: &str = r#"#!/bin/sh
for root; do :; done
cp "$root/kubeadm/kubelet.conf" "$root/etc/kubernetes/kubelet.conf"
"#;

pub fn play() {
    let (node, store) = (Node::new(), Store::start(Listen::default()));
    show::heading("1. A worker boots, and joins by itself");
    launch(&node, &store);
    let agent = node.daemon();
    join(&node, &agent);

    show::heading(
        "2. Its role loses the right to the bucket: the key stays, and the cause is named",
    );
    lose_bucket(&node, &agent);
    agent.stop();

    show::heading("3. It is off while its certificate expires, and recovers with the stored token");
    recover(&node);
}

fn launch(node: &Node, store: &Store) {
    store.put("/prod/token", BOOTSTRAP_TOKEN);
    node.write("/etc/nodekeeper/config.d/parameter-store.toml", store.endpoints());
    node.write(CA, node.ca.cert_pem());
    let asset = node.asset("worker-key", KEY, node.ca.server(&[]).key_pem);
    node.configure(format!(
        "kubeadm.join = \"worker\"\n\
         cluster = {{ server = \"{}\", ca = \"{CA}\" }}\n\
         certificate.bootstrap_token.source = \"ssm:///prod/token\"\n\n{asset}",
        node.api.url()
    ));
    show::cat(node, CONFIG);
}

fn join(node: &Node, agent: &Daemon) {
    node.write("/kubeadm/kubeadm", KUBEADM);
    node.set_mode("/kubeadm/kubeadm", 0o755);
    let login = Login::Files { certificate: CURRENT_PAIR, key: CURRENT_PAIR };
    node.write_kubeconfig("/kubeadm/kubelet.conf", login);
    let path = format!("{}:/usr/bin:/bin", node.path("/kubeadm").display());
    agent.wait_ready();

    show::say(
        "systemd runs `join` at boot. Here a script plays kubeadm, and the demo registers the Node.",
    );
    let command = Process::start(node.command("join").env("PATH", path));
    eventually("kubeadm's run", || node.try_read(KUBECONFIG).ok_or("there is no kubeconfig"));
    node.api.put_node(NAME, Some(&node.imds.instance().provider_id()));
    let output = command.finish().exits(0);
    show::quote("$ nodekeeper join", &(output.stderr + &output.stdout));

    agent.wait_all_ok();
    let flags = node.read("/run/nodekeeper/kubelet.env");
    let name = flags.lines().next().unwrap_or_default();
    let key = format!("{:04o} {KEY}", node.mode(KEY));
    show::quote("Kubelet has its name, and its key from S3 and KMS:", &format!("{name}\n{key}"));
    show::health(agent);
}

fn lose_bucket(node: &Node, agent: &Daemon) {
    node.s3.deny(BUCKET, "", Denial::GetObject);
    agent.reload();
    agent.wait_for("assets", "degraded", "s3-access-denied");
    show::health(agent);
    assert!(node.exists(KEY));
    node.s3.allow(BUCKET);
}

fn recover(node: &Node) {
    node.remove(CERT_DIR);
    let expired = node.join(Validity::expired()).info();
    node.reboot();
    let agent = node.daemon();
    agent.wait_until("a recovery", |_| node.certificate() != expired);
    agent.stop();

    let csr = node.api.csrs().pop().expect("a CSR");
    println!("\nat boot  {}", show::validity(&expired));
    println!("CSR      sent as {}, {}", csr.requester(), csr.conditions.join(", "));
    println!("renewed  {}", show::validity(&node.certificate()));
}
