//! The cloud provider's file: always there, and ours only when there is something to say.

use nodekeeper_tests::Reporter;
use nodekeeper_tests::quick::{CONFIG, Node};

use crate::{CLOUD_CONFIG, STATE_DIR};

const PROD: &str = "[cloud_config.global]\nKubernetesClusterID = 'prod'\n";
const THEIRS: &str = "[Global]\r\nVPC = theirs ; by hand";

#[test]
fn with_nothing_to_say_the_file_exists_and_comes_back_when_removed() {
    let node = Node::new();
    let agent = node.daemon();
    agent.wait_healthy();
    assert_eq!((node.read(CLOUD_CONFIG).as_str(), node.mode(CLOUD_CONFIG)), ("[Global]\n", 0o644));
    for removed in [CLOUD_CONFIG, "/etc/kubernetes"] {
        node.remove(removed);
        agent.wait_until("the file", |_| node.exists(CLOUD_CONFIG));
    }
}

#[test]
fn emptying_the_configuration_does_not_remove_the_file() {
    let node = Node::new();
    node.configure(PROD);
    node.apply();
    node.configure("");
    node.apply();
    assert!(node.read(CLOUD_CONFIG).starts_with("[Global]\n"));
}

#[test]
fn a_file_that_was_there_first_is_left_alone_then_backed_up_when_taken_over() {
    let node = Node::new();
    node.write(CLOUD_CONFIG, THEIRS);
    let before = node.snapshot().under(CLOUD_CONFIG);
    node.apply();
    before.assert_same(&node.snapshot().under(CLOUD_CONFIG));

    for id in ["prod", "later"] {
        node.configure(PROD.replace("prod", id));
        node.apply();
        assert_eq!(node.read(CLOUD_CONFIG), format!("[Global]\nKubernetesClusterID = {id}\n"));
        assert_eq!(node.snapshot().under(STATE_DIR).holding(THEIRS).len(), 1);
    }
}

#[test]
fn lists_overrides_and_awkward_values_are_written_as_the_provider_reads_them() {
    let node = Node::new();
    node.configure(
        r#"
        [cloud_config]
        path = "/etc/aws/cloud.conf"
        [cloud_config.global]
        KubernetesClusterTag = 'a;b "c"'
        NodeIPFamilies = ["ipv6", "ipv4"]
        [cloud_config.service_override.ec2]
        Service = "EC2"
        Region = "eu-west-1"
        URL = "https://ec2.example/#x"
        SigningRegion = "eu-west-1"
        "#,
    );
    node.apply();
    let expected = r#"[Global]
KubernetesClusterTag = "a;b \"c\""
NodeIPFamilies = ipv6
NodeIPFamilies = ipv4

[ServiceOverride "ec2"]
Service = EC2
Region = eu-west-1
URL = "https://ec2.example/#x"
SigningRegion = eu-west-1
"#;
    assert_eq!(node.read("/etc/aws/cloud.conf"), expected);
    assert!(!node.exists(CLOUD_CONFIG));
}

#[test]
fn a_key_that_the_provider_does_not_know_is_a_configuration_error() {
    let node = Node::new();
    node.configure("[cloud_config.global]\nKubernetesCluster = 'prod'");
    node.run("apply").exits(2).says(&format!("{CONFIG}:2")).says("`KubernetesClusterID`");
}

#[test]
fn a_source_is_copied_verbatim_and_its_loss_costs_nothing() {
    let node = Node::new();
    node.configure("cloud_config.source = '/opt/cloud.conf'");
    node.write("/opt/cloud.conf", THEIRS);
    node.apply();
    assert_eq!(node.read(CLOUD_CONFIG), THEIRS);
    node.remove("/opt/cloud.conf");
    node.run("apply --timeout 1h").exits(1).says("/opt/cloud.conf");
    assert_eq!(node.read(CLOUD_CONFIG), THEIRS);
}

#[test]
fn a_source_never_brings_an_encoding_that_the_provider_exits_on() {
    let node = Node::new();
    node.configure("cloud_config.source = '/opt/cloud.conf'");
    node.write("/opt/cloud.conf", format!("\u{feff}{THEIRS}"));
    node.apply();
    assert_eq!(node.read(CLOUD_CONFIG), THEIRS);
    let utf16 = "\u{feff}[Global]".encode_utf16().flat_map(u16::to_le_bytes);
    node.write("/opt/cloud.conf", utf16.collect::<Vec<_>>());
    node.apply();
    assert_eq!(node.read(CLOUD_CONFIG).trim_end(), "[Global]");
    node.write("/opt/cloud.conf", b"[Global] ; caf\xe9");
    node.run("apply --timeout 1h").exits(1).says("/opt/cloud.conf: it is not UTF-8");
    node.run("doctor").exits(1).says("UTF-8");
    assert_eq!(node.read(CLOUD_CONFIG).trim_end(), "[Global]");
}

#[test]
fn edits_of_the_source_are_followed_and_not_taken_for_a_fight() {
    let node = Node::new();
    node.configure("cloud_config.source = '/opt/cloud.conf'");
    node.write("/opt/cloud.conf", THEIRS);
    let agent = node.daemon();
    agent.wait_healthy();
    for edit in 0..6 {
        let content = format!("[Global]\nVPC = vpc-{edit}\n");
        node.write("/opt/cloud.conf", &content);
        agent.wait_until("the edit", |_| node.read(CLOUD_CONFIG) == content);
    }
    agent.stop().never_says("something else").never_says("keeps-changing");
}

#[test]
fn an_altered_file_is_put_right() {
    let node = Node::new();
    node.configure(PROD);
    let agent = node.daemon();
    agent.wait_healthy();
    std::fs::write(node.path(CLOUD_CONFIG), "").unwrap();
    agent.wait_until("a repair", |_| node.read(CLOUD_CONFIG).contains("prod"));
}

#[test]
fn an_empty_directory_in_its_place_is_replaced_but_a_full_one_is_not() {
    let node = Node::new();
    let inside = format!("{CLOUD_CONFIG}/data");
    node.write(&inside, "someone's");
    node.run("apply --timeout 1h").exits(1).says(CLOUD_CONFIG);
    assert_eq!(node.read(&inside), "someone's");
    node.remove(&inside);
    node.apply();
    assert_eq!(node.read(CLOUD_CONFIG), "[Global]\n");
}

#[test]
fn an_empty_source_is_refused_unless_allowed_and_the_last_content_is_still_put_back() {
    let node = Node::new();
    node.configure("cloud_config.source = '/opt/cloud.conf'");
    node.write("/opt/cloud.conf", THEIRS);
    let agent = node.daemon();
    agent.wait_healthy();
    node.write("/opt/cloud.conf", "\n");
    agent.wait_for("cloud-config", "degraded", "source-empty");
    node.remove(CLOUD_CONFIG);
    agent.wait_until("a repair", |_| node.try_read(CLOUD_CONFIG).as_deref() == Some(THEIRS));
    agent.stop();
    node.run("apply --timeout 1h").exits(1).says("source-empty");

    node.configure("cloud_config = { source = '/opt/cloud.conf', allow_empty = true }");
    node.apply();
    assert_eq!(node.read(CLOUD_CONFIG), "\n");
}

#[test]
fn a_link_does_not_lead_it_into_another_steps_file() {
    let node = Node::new();
    node.configure(PROD);
    node.link(CLOUD_CONFIG, "../hosts");
    node.run("apply --timeout 1h").exits(1).says("path-conflict");
    assert!(node.read("/etc/hosts").starts_with("127.0.0.1 localhost\n"));
}
