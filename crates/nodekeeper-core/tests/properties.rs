//! What holds for any name, any cloud-config text and any hosts file.

use std::net::{IpAddr, Ipv4Addr};

use nodekeeper_core::config::NamePolicy;
use nodekeeper_core::config::{self, Config, Layer};
use nodekeeper_core::identity::Identity;
use nodekeeper_core::name::{NameOwner, NodeName};
use nodekeeper_core::node::hosts::{with_name, without_name};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use toml::Value;

fn identity() -> impl Strategy<Value = Identity> {
    let region = "us-east-1|[a-z]{2}(-gov|-iso)?-(east|northwest)-[1-9]";
    ("i-[0-9a-f]{17}", region, any::<Option<Ipv4Addr>>()).prop_map(|(id, region, ipv4)| Identity {
        instance_id: id.parse().unwrap(),
        zone: format!("{region}a").parse().unwrap(),
        region: region.parse().unwrap(),
        ipv4,
        ipv6: None,
        imds_hostname: None,
        addresses: Some(Vec::new()),
        unknown: Default::default(),
    })
}

fn name() -> impl Strategy<Value = NodeName> {
    "[a-c](\\.[a-c]){0,2}".prop_map(|name| name.parse().unwrap())
}

/// Entries, comments, stale lines of ours and noise, with any kind of line end.
fn hosts() -> impl Strategy<Value = Vec<u8>> {
    let line =
        "(# ?)?10\\.0\\.0\\.[0-9]([ \t][a-cA-C](\\.[a-c])?){1,3}( # nodekeeper| #a)?(\r?\n)?";
    let piece = prop_oneof![4 => line.prop_map(String::into_bytes), 1 => vec(any::<u8>(), 0..8)];
    vec(piece, 0..8).prop_map(|pieces| pieces.concat())
}

/// As Kubernetes validates a Node's name and its hostname label.
fn kubernetes_accepts(name: &str) -> bool {
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let label = |label: &str| {
        label.starts_with(plain)
            && label.ends_with(plain)
            && label.split('-').all(|part| part.chars().all(plain))
    };
    name.len() <= 63 && name.split('.').all(label)
}

/// As the C library reads a hosts file.
fn resolves(hosts: &[u8], name: &NodeName) -> bool {
    String::from_utf8_lossy(hosts).split('\n').any(|line| {
        let mut words = line.split('#').next().unwrap().split_ascii_whitespace();
        words.next().is_some() && words.any(|word| word.eq_ignore_ascii_case(name.as_str()))
    })
}

fn load(text: String) -> Option<Config> {
    config::parse(&[Layer { name: "config.toml".into(), bytes: text.into_bytes() }]).ok()
}

/// gcfg's two escapes mean the same in JSON, and it has no use for JSON's others.
fn unquoted(text: &str) -> String {
    if !text.starts_with('"') {
        assert!(!text.is_empty() && !text.contains(['"', '\\', '#', ';', ' ']), "{text}");
        return text.to_owned();
    }
    assert!(!text.replace("\\\\", "").replace("\\\"", "").contains('\\'), "{text}");
    serde_json::from_str(text).unwrap()
}

const AWKWARD: &str = "([a-c \"\\\\#;=\\[\\]é]{1,12}|(?s:.){0,4})";

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_private_dns_name_is_known_for_its_own_instances_and_no_other(
        own in identity(),
        other in identity(),
    ) {
        let name = NamePolicy::PrivateDns.name(&own, "").unwrap();
        prop_assert!(kubernetes_accepts(name.as_str()));
        prop_assert_eq!(name.owner(&own), NameOwner::ThisInstance);
        let shares_address = own.ipv4.is_some() && own.ipv4 == other.ipv4;
        prop_assert_ne!(name.owner(&other), NameOwner::NoInstance);
        prop_assert_eq!(name.owner(&other) == NameOwner::ThisInstance, shares_address);
    }

    #[test]
    fn a_template_gives_a_name_that_kubernetes_accepts_and_that_tells_instances_apart_or_none(
        template in "([a-cA-C0-9]|[a-c._{} -]|\\{(instance_id|ip|region|zone)\\}){1,5}",
        identity in identity(),
    ) {
        let config = load(format!("node.name.template = '{template}'"));
        if let Some(Ok(name)) = config.map(|config| config.node.name.name(&identity, "")) {
            prop_assert!(kubernetes_accepts(name.as_str()), "{name}");
            let has_id = name.as_str().contains(identity.instance_id.as_str());
            prop_assert_eq!(has_id, template.contains("{instance_id}"));
            prop_assert_eq!(NodeName::from_common_name(&format!("system:node:{name}")), Some(name));
        }
    }

    #[test]
    fn no_id_or_value_adds_a_line_to_the_cloud_config_or_reads_back_changed(
        id in AWKWARD,
        url in AWKWARD,
    ) {
        let quoted = |text: &str| serde_json::to_string(text).unwrap().replace('\x7f', "\\u007f");
        let config = load(format!(
            "[cloud_config.service_override.{}]\nService='s'\nRegion='r'\nSigningRegion='r'\nURL={}",
            quoted(&id),
            Value::from(url.as_str()),
        ));
        let is_one_line = |text: &str| !text.is_empty() && !text.contains(char::is_control);
        prop_assert_eq!(config.is_some(), is_one_line(&id) && is_one_line(url.trim()));
        if let Some(text) = config.map(|config| config.cloud_config.text()) {
            let lines: Vec<_> = text.split_terminator('\n').collect();
            prop_assert_eq!(lines.len(), 7);
            let header = lines[2].strip_prefix("[ServiceOverride ").unwrap();
            prop_assert_eq!(unquoted(header.strip_suffix(']').unwrap()), id);
            prop_assert_eq!(unquoted(lines[5].strip_prefix("URL = ").unwrap()), url.trim());
        }
    }

    #[test]
    fn after_any_renames_the_name_resolves_by_at_most_one_line_of_ours_and_the_rest_is_kept(
        original in hosts(),
        edits in vec((any::<IpAddr>(), name()), 1..4),
    ) {
        let (mut hosts, others) = (original.clone(), without_name(&original));
        for (address, name) in edits {
            hosts = with_name(&hosts, address, &name);
            prop_assert!(resolves(&hosts, &name));
            prop_assert_eq!(&with_name(&hosts, address, &name), &hosts);

            let kept = without_name(&hosts);
            prop_assert!(matches!(kept.strip_prefix(&others[..]), Some(b"" | b"\n")));
            let lines = |bytes: &[u8]| bytes.split_inclusive(|byte| *byte == b'\n').count();
            prop_assert_eq!(lines(&hosts) - lines(&kept), usize::from(!resolves(&kept, &name)));
        }
    }
}
