//! A control-plane node heals after its CA and all its certificates have expired.

use nodekeeper_sim::{Ca, Instance, Validity};
use nodekeeper_tests::quick::{CONFIG, NAME, Node, PKI};
use time::Duration;

use crate::show;

pub fn play() {
    show::heading("4. A control-plane node is off until its certificates and the CA have expired");
    let ended_a_month_ago =
        |days: i64| Validity::between(Duration::days(-days - 30), Duration::days(-30));
    let ca = Ca::with_validity("kubernetes", ended_a_month_ago(3650));
    let node = Node::with_ca(Instance::default(), ca);
    node.write("/etc/hostname", NAME);
    node.make_control_plane(ended_a_month_ago(365));
    show_first_cause(&node);

    node.configure("control_plane = { renew = true, renew_ca = true }\n");
    show::cat(&node, CONFIG);
    node.apply();
    show::say("The agent issues the CA again with its own key, and then renews the certificates:");
    let read = |name: &str| node.read(&format!("{PKI}/{name}"));
    println!("\nbefore  {}", describe(&node.ca));
    println!("after   {}", describe(&Ca::from_pem(&read("ca.crt"), &read("ca.key"))));
    show::run(&node, "certs");
}

fn show_first_cause(node: &Node) {
    let report = node.run("doctor --json").exits(1).json();
    let cause = ["reason", "message", "remedy"].map(|field| report["first_cause"][field].as_str());
    let cause: Vec<_> = cause.into_iter().flatten().collect();
    show::quote("The first cause, by `nodekeeper doctor`:", &cause.join("\n"));
}

fn describe(ca: &Ca) -> String {
    format!("{}, key sha256:{:.16}...", show::validity(&ca.info()), ca.key_hash())
}
