//! The node's one name: the policies, the pin, adoption, and what kubelet is told.

use nodekeeper_sim::{Instance, Validity};
use nodekeeper_tests::Reporter;
use nodekeeper_tests::quick::{NAME, Node};

use crate::{ENV_FILE, STATE_DIR, assert_named, kubelet_env};

const ID: &str = "i-0123456789abcdef0";
const BY_RESOURCE: &str = "i-0123456789abcdef0.eu-west-1.compute.internal";

#[track_caller]
fn assert_gives(policy: &str, instance: Instance, name: &str) {
    let node = Node::on(instance);
    node.configure(format!("node.name = {policy}"));
    node.write("/etc/hostname", "Build-7.Corp.Example\r\n");
    node.apply();
    assert_named(&node, name);
}

fn with_domains(domains: &[&str]) -> Instance {
    Instance::default().with_dhcp_domains(domains)
}

#[test]
fn each_policy_gives_its_name() {
    let template = "{ template = 'Worker-{instance_id}.{zone}' }";
    for (policy, name) in [
        ("'private-dns'", NAME),
        ("'instance-id'", ID),
        ("'imds-hostname'", "ip-10-0-0-5.corp.example"),
        ("'os-hostname'", "build-7.corp.example"),
        (template, "worker-i-0123456789abcdef0.eu-west-1a"),
    ] {
        assert_gives(policy, with_domains(&["corp.example"]), name);
    }
}

#[test]
fn imds_hostname_takes_the_first_of_several_names_in_lower_case() {
    let policy = "'imds-hostname'";
    assert_gives(policy, with_domains(&["a.example", "b.example"]), "ip-10-0-0-5.a.example");
    assert_gives(policy, with_domains(&["Corp.Example"]), "ip-10-0-0-5.corp.example");
}

#[test]
fn private_dns_follows_the_region_and_the_subnets_naming_but_never_the_dhcp_domain() {
    let by_resource = Instance { resource_named: true, ..with_domains(&["corp.example"]) };
    for (instance, name) in [
        (with_domains(&[]).in_region("us-east-1"), "ip-10-0-0-5.ec2.internal"),
        (with_domains(&["a.example", "b.example"]), NAME),
        (by_resource, BY_RESOURCE),
        (Instance::default().ipv6_only(), BY_RESOURCE),
    ] {
        assert_gives("'private-dns'", instance, name);
    }
}

#[test]
fn a_name_of_64_characters_is_refused_and_never_cut() {
    let of_length = |length: usize| with_domains(&[&"d".repeat(length - "ip-10-0-0-5.".len())]);
    let node = Node::on(of_length(64));
    node.configure("node.name = 'imds-hostname'");
    node.run("apply --timeout 1h").exits(1).says("name-too-long").says("instance-id");
    assert_eq!(node.read("/etc/hostname"), "localhost\n");
    assert!(!node.exists(ENV_FILE));
    node.run("prestart").exits(1);

    // A refused name is not pinned.
    node.imds.set_instance(of_length(63));
    node.apply();
    assert_eq!(kubelet_env(&node, "NODEKEEPER_NODE_NAME").len(), 63);
}

#[test]
fn os_hostname_refuses_localhost() {
    let node = Node::new();
    node.configure("node.name = 'os-hostname'");
    node.run("apply --timeout 1h").exits(1).says("name-invalid").says("localhost");
}

#[test]
fn os_hostname_refuses_the_image_builders_ec2_name_and_takes_the_instances_own() {
    let node = Node::new();
    node.configure("node.name = 'os-hostname'");
    node.write("/etc/hostname", "ip-10-0-0-9\n");
    node.run("apply --timeout 1h").exits(1).says("name-invalid").says("preserve_hostname");
    node.write("/etc/hostname", "ip-10-0-0-5\n");
    node.apply();
    assert_named(&node, "ip-10-0-0-5");
}

#[test]
fn the_name_outlives_a_change_to_the_vpcs_dns_settings() {
    let node = Node::on(with_domains(&["old.example"]));
    node.configure("node.name = 'imds-hostname'");
    node.apply();
    node.imds.set_instance(with_domains(&["new.example"]));
    node.reboot();
    let agent = node.daemon();
    agent.wait_for_warning("name-pinned").says("ip-10-0-0-5.new.example");
    agent.wait_healthy();
    assert_named(&node, "ip-10-0-0-5.old.example");
    assert_eq!(agent.get("/healthz").code, 200);
}

#[test]
fn a_change_of_policy_renames_nothing() {
    let node = Node::new();
    let agent = node.daemon();
    agent.wait_healthy();
    node.configure("node.name = 'instance-id'");
    agent.reload();
    agent.wait_for_warning("name-pinned");
    assert_named(&node, NAME);
}

#[test]
fn a_hostname_that_is_reset_comes_back_while_running_and_at_the_next_boot() {
    let node = Node::new();
    node.configure("node.name = 'os-hostname'");
    node.write("/etc/hostname", "chosen\n");
    let agent = node.daemon();
    agent.wait_healthy();
    node.write("/etc/hostname", "localhost\n");
    agent.wait_until("a repair", |_| node.read("/etc/hostname") == "chosen\n");
    agent.stop();

    node.reboot();
    node.write("/etc/hostname", "ip-10-0-0-5\n");
    node.apply();
    assert_named(&node, "chosen");
}

#[test]
fn without_set_hostname_only_kubelet_is_told_the_name() {
    let node = Node::new();
    node.configure("node.set_hostname = false");
    node.apply();
    assert_eq!(node.read("/etc/hostname"), "localhost\n");
    assert_eq!(node.read("/etc/hosts"), "127.0.0.1 localhost\n");
    assert_eq!(kubelet_env(&node, "NODEKEEPER_NODE_NAME"), NAME);
}

#[test]
fn a_certificates_name_is_adopted_expired_or_not_and_the_provider_id_left_alone() {
    for validity in [Validity::fresh(), Validity::expired()] {
        let node = Node::new();
        node.configure("kubelet.node_ip = ['ipv4']");
        node.join_as("chosen", validity);
        let agent = node.daemon();
        agent.wait_for_warning("name-adopted").says("chosen");
        agent.wait_ready();
        assert_named(&node, "chosen");
        assert_eq!(kubelet_env(&node, "NODEKEEPER_KUBELET_ARGS"), "--hostname-override=chosen");
    }
}

#[test]
fn a_join_under_another_name_outranks_the_pin() {
    let node = Node::new();
    let agent = node.daemon();
    agent.wait_healthy();
    node.join_as("chosen", Validity::fresh());
    agent.wait_for_warning("name-adopted");
    agent.wait_until("kubelet's new name", |_| node.read(ENV_FILE).contains("=chosen"));
    agent.wait_healthy();
    assert_named(&node, "chosen");
    assert!(!node.read("/etc/hosts").contains(NAME));
    assert_eq!(kubelet_env(&node, "NODEKEEPER_PROVIDER_ID"), node.imds.instance().provider_id());
    agent.stop().never_says("something else had changed it");
}

#[test]
fn damaged_state_does_not_rename_a_joined_node() {
    let node = Node::new();
    node.configure("node.name = 'instance-id'");
    node.apply();
    node.join_as(ID, Validity::fresh());
    node.configure("");
    for path in node.snapshot().under(STATE_DIR).paths() {
        node.write(path, "{\"version\":");
    }
    node.reboot();
    node.apply();
    assert_named(&node, ID);
}

#[test]
fn an_old_node_object_with_another_provider_id_is_reported() {
    let node = Node::new();
    node.apply();
    node.join(Validity::fresh());
    let old = crate::another_instance().provider_id();
    node.api.put_node(NAME, Some(&old));
    node.daemon().wait_for("certificate", "degraded", "provider-id-mismatch").says(&old).says(ID);
}

#[test]
fn the_env_file_holds_the_name_and_provider_id_and_addresses_on_request() {
    let ipv6 = Some("2001:db8::5".parse().unwrap());
    let node = Node::on(Instance { ipv6, ..Instance::default() });
    let provider_id = format!("aws:///eu-west-1a/{ID}");
    let flags = format!("--hostname-override={NAME} --provider-id={provider_id}");
    node.apply();
    assert_eq!(kubelet_env(&node, "NODEKEEPER_PROVIDER_ID"), provider_id);
    assert_eq!(kubelet_env(&node, "NODEKEEPER_NODE_IP"), "");
    assert_eq!(kubelet_env(&node, "NODEKEEPER_KUBELET_ARGS"), flags);

    node.configure("kubelet.node_ip = ['ipv6', 'ipv4']");
    node.apply();
    let addresses = "2001:db8::5,10.0.0.5";
    assert_eq!(kubelet_env(&node, "NODEKEEPER_NODE_IP"), addresses);
    let all = format!("{flags} --node-ip={addresses}");
    assert_eq!(kubelet_env(&node, "NODEKEEPER_KUBELET_ARGS"), all);
}

#[test]
fn an_address_family_that_the_instance_lacks_is_named() {
    let node = Node::new();
    node.configure("kubelet.node_ip = ['ipv6']");
    node.run("apply --timeout 1h").exits(1).says("node-ip-missing").says("ipv6");
}

#[test]
fn the_env_file_comes_back_when_removed() {
    let node = Node::new();
    let agent = node.daemon();
    agent.wait_healthy();
    node.remove(ENV_FILE);
    agent.wait_until("the file", |_| node.exists(ENV_FILE));
    assert_named(&node, NAME);
}
