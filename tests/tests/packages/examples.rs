//! The example configuration, put to the agent.

use nodekeeper_core::config::{Layer, approver};
use nodekeeper_tests::quick::Node;

use crate::example;
use crate::reference::{defaults, documented_keys};

#[test]
fn the_example_configuration_changes_nothing_as_it_stands_and_is_valid_with_every_line_enabled() {
    let text = example("config.toml");
    assert_eq!(text.parse(), Ok(toml::Table::new()));

    // Prose has a space after its `#`, and a setting has none.
    let settings = text.lines().filter(|line| !line.starts_with("# "));
    let enabled: Vec<_> = settings.map(|line| line.trim_start_matches('#')).collect();
    let node = Node::new();
    // `shared_pki` needs these two.
    let for_shared_pki = "control_plane.renew = true\ncluster.sync_ca = true";
    node.configure(enabled.join("\n"));
    node.write("/etc/nodekeeper/config.d/more.toml", for_shared_pki);
    node.run("config check").exits(0);

    let enabled: toml::Table = enabled.join("\n").parse().unwrap();
    for (table, values) in defaults() {
        for (key, default) in values.as_table().unwrap().iter().filter(|(_, v)| !v.is_table()) {
            assert_eq!(enabled[&table].get(key), Some(default), "[{table}] {key}");
        }
    }
    for key in
        documented_keys().values().flatten().filter(|key| key.starts_with(char::is_lowercase))
    {
        assert!(text.contains(key.trim_end_matches('s')), "the example lacks {key}");
    }
}

#[test]
fn the_settings_for_other_installers_are_valid_with_every_line_enabled() {
    for name in ["kubespray", "cluster-api"] {
        let text = example(&format!("installers/{name}.toml"));
        let settings = text.lines().filter(|line| !line.starts_with("# "));
        let enabled: Vec<_> = settings.map(|line| line.trim_start_matches('#')).collect();
        let node = Node::new();
        node.configure(enabled.join("\n"));
        node.run("config check").exits(0).says("is valid");
    }
}

#[test]
fn the_approver_accepts_the_rule_for_karpenter() {
    let text = example("installers/karpenter.yaml");
    let rule: Vec<_> = text.lines().filter_map(|line| line.strip_prefix("#   ")).collect();
    assert_eq!(rule[0], "[[nodes]]");
    let bytes = format!("cluster = 'prod'\n{}", rule.join("\n")).into_bytes();
    approver::ApproverConfig::parse(Layer { name: "approver.toml".into(), bytes }).unwrap();
}
