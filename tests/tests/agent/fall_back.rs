//! `run --fall-back`: a typo does not end healing.

use nodekeeper_sim::{BOOTSTRAP_TOKEN, Validity};
use nodekeeper_tests::Reporter;
use nodekeeper_tests::quick::{CERT_DIR, CONFIG, Daemon, Node};

use crate::{CLOUD_CONFIG, SECRET, SECRET_FILE, STATE_DIR, another_instance, with_secret};

const FRAGMENT: &str = "/etc/nodekeeper/config.d/log.toml";

fn start(node: &Node) -> Daemon {
    Daemon::start(&mut node.command("run --fall-back"), node.health())
}

/// The daemon has run, and then a typo and a reboot followed.
fn with_typo(node: Node) -> Node {
    let agent = start(&node);
    agent.wait_healthy();
    agent.stop();
    node.write(FRAGMENT, "[log]\nlevle = 'debug'\n");
    node.reboot();
    node
}

#[test]
fn the_whole_job_is_done_on_the_last_valid_configuration_and_monitoring_is_told() {
    let node = with_secret();
    let token = node.upload("token.enc", BOOTSTRAP_TOKEN);
    node.configure(format!(
        "certificate.bootstrap_token.source = '{token}'\n{}",
        node.read(CONFIG)
    ));
    node.join(Validity::fresh());
    let node = with_typo(node);
    node.remove(SECRET_FILE);
    node.remove(CERT_DIR);
    let expired = node.join(Validity::expired()).info();

    let agent = start(&node);
    agent.wait_all_ok();
    assert_eq!(node.read(SECRET_FILE), SECRET);
    assert_ne!(node.certificate(), expired);
    let health = agent.get("/healthz");
    assert!(health.code == 503 && health.body.contains("config-invalid"), "{health:?}");
    assert!(health.body.contains(&format!("{FRAGMENT}:2")), "{health:?}");
    assert_eq!(
        (agent.get("/readyz").code, agent.metric(&["nodekeeper_healthy"])),
        (200, Some(0.0))
    );
    node.run("status").exits(1).says("config-invalid");
    node.run("wait").exits(0);
}

#[test]
fn mending_the_files_is_enough_and_a_reload_before_then_is_not() {
    let node = with_typo(Node::new());
    let agent = start(&node);
    agent.wait_healthy();
    node.write(FRAGMENT, "[lgo]\n");
    agent.reload();
    let status = agent.wait_until("the new mistake", |status| status.to_string().contains("lgo"));
    assert_eq!((agent.get("/healthz").code, status.warnings().len()), (503, 1));

    node.write(FRAGMENT, "cloud_config.global.VPC = 'vpc-mended'");
    agent.wait_until("the mended file", |_| node.read(CLOUD_CONFIG).contains("vpc-mended"));
    assert_eq!(agent.get("/healthz").code, 200);
}

#[test]
fn what_was_reloaded_counts_as_the_last_valid_one_and_what_was_only_applied_does_not() {
    let node = Node::new();
    let agent = start(&node);
    node.configure("cloud_config.global.VPC = 'vpc-reloaded'");
    agent.reload();
    agent.wait_until("the reload to be recorded", |_| {
        let record = node.try_read(&format!("{STATE_DIR}/config.json"));
        record.is_some_and(|text| text.contains("reloaded"))
    });
    agent.stop();
    node.configure("cloud_config.global.VPC = 'vpc-tried'");
    node.apply();

    node.configure("[");
    start(&node).wait_healthy();
    assert!(node.read(CLOUD_CONFIG).contains("vpc-reloaded"));
}

#[test]
fn without_the_flag_a_record_or_proof_of_the_instance_it_exits() {
    let node = with_typo(Node::new());
    node.run("run").exits(2).says("config-invalid");
    node.move_to(another_instance());
    node.run("run --fall-back").exits(2).says("levle");

    let node = with_typo(Node::new());
    node.write(&format!("{STATE_DIR}/config.json"), "{");
    node.run("run --fall-back").exits(2).says("levle");
}
