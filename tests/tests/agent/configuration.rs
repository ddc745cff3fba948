//! Where configuration comes from, how its errors read, and reloading it.

use nodekeeper_tests::Reporter;
use nodekeeper_tests::quick::{CONFIG, NAME, Node};

use crate::{CLOUD_CONFIG, assert_named};

const VENDOR: &str = "/usr/lib/nodekeeper/config.d";
const LOCAL: &str = "/etc/nodekeeper/config.d";

fn shown(node: &Node) -> toml::Table {
    node.run("config show").exits(0).stdout.parse().unwrap()
}

fn cluster(id: &str) -> String {
    format!("[cloud_config.global]\nKubernetesClusterID = \"{id}\"\n")
}

#[test]
fn no_file_at_all_is_valid_and_does_the_right_thing() {
    let node = Node::new();
    node.remove(VENDOR);
    node.run("config check").exits(0);
    let config = shown(&node);
    assert_eq!(config["node"]["name"].as_str(), Some("private-dns"));
    assert_eq!(config["health"]["listen"].as_str(), Some("127.0.0.1:10280"));
    assert_eq!(config["certificate"]["renew_at"].as_float(), Some(0.5));
    assert_eq!(node.imds.requests().len(), 0, "the config commands are offline");
    // The standard variables now name the stand-ins.
    node.apply();
    assert_named(&node, NAME);
}

#[test]
fn an_unknown_key_gives_file_line_and_nearest_key_and_exit_2_from_every_command() {
    let node = Node::new();
    node.configure("# one\n[node]\nset_hostnam = false\n");
    let before = node.snapshot().without("/run");
    for command in ["config check", "config show", "apply", "apply --dry-run", "run", "renew"] {
        node.run(command).exits(2).says(&format!("{CONFIG}:3")).says("`set_hostname`");
    }
    before.assert_same(&node.snapshot().without("/run"));
}

#[test]
fn a_bad_value_or_bad_syntax_names_its_place_and_what_is_wanted() {
    let node = Node::new();
    let cases: &[(&[u8], &str, &str)] = &[
        (b"[node]\nname = \"privat-dns\"", ":2", "private-dns"),
        (b"[node]\nname = { template = \"w-{id}\" }", ":2", "{instance_id}"),
        (b"\n\n[certificate]\nrenew_at = 50", ":4", "renew_at"),
        (b"[kubelet]\ncert_dir = \"pki\"", ":2", "cert_dir"),
        (b"[health]\nlisten = \"10280\"", ":2", "listen"),
        (b"[cluster]\nserver = \"http://api.example\"", ":2", "https://"),
        (b"[assets.a]\nsource = \"s3://bucket/a\"", ":1", "path"),
        (b"[node]\n\nname = \xe2\x80\x9cinstance-id\xe2\x80\x9d", ":3", "quotes"),
        (b"# caf\xe9", ":", "UTF-8"),
    ];
    for (text, line, wanted) in cases {
        node.write(CONFIG, text);
        node.run("config check").exits(2).says(&format!("{CONFIG}{line}")).says(wanted);
    }
}

#[test]
fn later_layers_win_while_tables_merge_and_arrays_replace() {
    let node = Node::new();
    let vendor = "kubelet.node_ip = ['ipv4', 'ipv6']\n[cloud_config.global]\nVPC = 'vendor'\n";
    node.write(&format!("{VENDOR}/90-image.toml"), format!("{vendor}Zone = 'vendor'\n"));
    node.configure("[cloud_config.global]\nZone = 'main'\nSubnetID = 'main'");
    node.write(&format!("{LOCAL}/20-b.toml"), "cloud_config.global.RoleARN = 'second'");
    let first = "kubelet.node_ip = ['ipv6']\n[cloud_config.global]\nSubnetID = 'first'\n";
    node.write(&format!("{LOCAL}/10-a.toml"), format!("{first}RoleARN = 'first'"));
    for ignored in ["30-c.toml.bak", ".40-d.toml", "README"] {
        node.write(&format!("{LOCAL}/{ignored}"), "not TOML");
    }
    let config = shown(&node);
    let global = &config["cloud_config"]["global"];
    let values = ["VPC", "Zone", "SubnetID", "RoleARN"].map(|key| global[key].as_str().unwrap());
    assert_eq!(values, ["vendor", "main", "first", "second"]);
    assert_eq!(config["kubelet"]["node_ip"], toml::Value::from(vec!["ipv6"]));
}

#[test]
fn an_error_is_blamed_on_the_layer_that_holds_it() {
    let node = Node::new();
    node.configure("[kubelet]\nrestart = 'never'");
    node.write(&format!("{LOCAL}/10-a.toml"), "\n[kubelet]\nrestart = 'sometimes'");
    node.run("config check").exits(2).says("10-a.toml:3").never_says("config.toml");
}

#[test]
fn the_config_flag_replaces_the_search_path_and_its_file_must_exist() {
    let node = Node::new();
    node.configure("not TOML");
    node.write("/own.toml", format!("node.name = 'instance-id'\n{}", node.base_config()));
    node.run("--config own.toml apply").exits(0);
    assert_named(&node, &node.imds.instance().id);
    node.run("config check --config absent.toml").exits(2).says("absent.toml");
}

#[test]
fn what_config_show_prints_is_a_configuration_that_means_the_same() {
    let node = Node::new();
    node.configure(node.asset("key", "/etc/key", "x") + &cluster("prod"));
    let first = node.run("config show").exits(0).stdout;
    node.write("/shown.toml", &first);
    let second = node.run("--config shown.toml config show").exits(0).stdout;
    assert_eq!(first.parse::<toml::Table>().unwrap(), second.parse().unwrap());
    assert!(first.contains("s3://assets/key.enc") && first.contains("prod"), "{first}");
}

#[test]
fn a_file_saved_on_windows_works() {
    let node = Node::new();
    node.configure("\u{feff}[node]\r\nname = \"Instance-ID\"  ");
    node.apply();
    assert_named(&node, &node.imds.instance().id);
}

#[test]
fn sighup_applies_a_changed_configuration() {
    let node = Node::new();
    node.configure(cluster("one"));
    let agent = node.daemon();
    agent.wait_healthy();
    node.configure(cluster("two") + &node.asset("late", "/etc/late", "added"));
    agent.reload();
    agent.wait_until("both changes", |_| {
        node.read(CLOUD_CONFIG).contains("two") && node.exists("/etc/late")
    });
}

#[test]
fn an_invalid_reload_keeps_the_previous_configuration_and_says_so_until_it_is_corrected() {
    let node = Node::new();
    node.configure(cluster("one"));
    let agent = node.daemon();
    agent.wait_healthy();

    node.configure(cluster("two") + "VPCC = 'x'");
    agent.reload();
    agent.wait_for_warning("config-invalid").says(&format!("{CONFIG}:3"));
    agent.wait_for_log(&format!("{CONFIG}:3"));
    node.remove(CLOUD_CONFIG);
    agent.wait_until("a repair", |_| node.exists(CLOUD_CONFIG));
    assert!(node.read(CLOUD_CONFIG).contains("one"));
    assert_eq!(agent.get("/readyz").code, 200);

    node.configure(cluster("two"));
    agent.reload();
    agent.wait_until("the warning to go", |status| {
        status.warning("config-invalid").is_none() && node.read(CLOUD_CONFIG).contains("two")
    });
}

#[test]
fn a_reload_moves_the_agent_to_another_endpoint() {
    let node = crate::with_secret();
    let wrong = nodekeeper_sim::ReservedPort::loopback();
    let fragment = format!("{LOCAL}/50-wrong.toml");
    node.write(&fragment, format!("aws.endpoints.s3 = 'http://{}'", wrong.addr()));
    let agent = node.daemon();
    agent.wait_for_reason("assets", "connect-failed");
    node.remove(&fragment);
    agent.reload();
    agent.wait_healthy();
}

#[test]
fn something_that_is_not_a_file_is_an_error_and_not_an_empty_configuration() {
    let node = Node::new();
    node.link(CONFIG, "gone.toml");
    node.run("config check").exits(2).says(CONFIG);
    node.remove(CONFIG);
    nix::unistd::mkfifo(&node.path(CONFIG), nix::sys::stat::Mode::S_IRWXU).unwrap();
    node.run("config check").exits(2).says(CONFIG);
    node.remove(CONFIG);
    node.write(&format!("{CONFIG}/inside"), "");
    node.run("config check").exits(2).says(CONFIG);
}
