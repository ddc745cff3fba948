//! The cloud-config file that the AWS cloud provider reads: its keys, and its gcfg text.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use toml::{Table, Value};

use super::error::{KeyError, ensure};
use super::{AbsPath, IpFamily};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct CloudConfig {
    pub path: AbsPath,
    /// A file to copy as it stands, instead of the tables.
    pub source: Option<AbsPath>,
    /// An empty `source` may replace a file that has content.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub allow_empty: bool,
    #[serde(skip_serializing_if = "Table::is_empty")]
    global: Table,
    #[serde(alias = "service_overrides", skip_serializing_if = "BTreeMap::is_empty")]
    service_override: BTreeMap<String, Table>,
}

impl Default for CloudConfig {
    fn default() -> Self {
        Self {
            path: AbsPath::fixed("/etc/kubernetes/cloud-config"),
            source: None,
            allow_empty: false,
            global: Table::new(),
            service_override: BTreeMap::new(),
        }
    }
}

/// What says which calls an override is for.
pub(super) struct ServiceOverride<'a> {
    pub id: &'a str,
    pub service: &'a str,
    pub region: &'a str,
}

/// What a key's value must be.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Text,
    /// Text that must be given, and may not be empty.
    RequiredText,
    Flag,
    Port,
    IpFamilies,
    OneOf(&'static [&'static str]),
}

const GLOBAL_KEYS: &[(&str, Kind)] = &[
    ("Zone", Kind::Text),
    ("Region", Kind::Text),
    ("VPC", Kind::Text),
    ("SubnetID", Kind::Text),
    ("RouteTableID", Kind::Text),
    ("RoleARN", Kind::Text),
    ("SourceARN", Kind::Text),
    ("KubernetesClusterTag", Kind::Text),
    ("KubernetesClusterID", Kind::Text),
    ("DisableSecurityGroupIngress", Kind::Flag),
    ("ElbSecurityGroup", Kind::Text),
    ("NodeIPFamilies", Kind::IpFamilies),
    ("ClusterServiceLoadBalancerHealthProbeMode", Kind::OneOf(&["Shared", "ServiceNodePort"])),
    ("ClusterServiceSharedLoadBalancerHealthProbePort", Kind::Port),
    ("ClusterServiceSharedLoadBalancerHealthProbePath", Kind::Text),
    ("SupportedTopologyInstanceTypePattern", Kind::Text),
    ("NLBSecurityGroupMode", Kind::OneOf(&["Managed"])),
];

const OVERRIDE_KEYS: &[(&str, Kind)] = &[
    ("Service", Kind::RequiredText),
    ("Region", Kind::RequiredText),
    ("URL", Kind::RequiredText),
    ("SigningRegion", Kind::RequiredText),
    ("SigningMethod", Kind::Text),
    ("SigningName", Kind::Text),
];

impl CloudConfig {
    pub fn has_content(&self) -> bool {
        self.source.is_some() || self.has_tables()
    }

    fn has_tables(&self) -> bool {
        !self.global.is_empty() || !self.service_override.is_empty()
    }

    /// The file's text. With nothing to say it is still a valid file.
    pub fn text(&self) -> String {
        // `check` rendered the same tables when the configuration was loaded.
        self.render().unwrap_or_default()
    }

    /// The families of the addresses that the provider lists for a Node. `None` if the file is not
    /// made from the tables.
    pub(super) fn node_ip_families(&self) -> Option<Vec<IpFamily>> {
        if !self.has_tables() {
            return None;
        }
        let mut families = match find(&self.global, "NodeIPFamilies") {
            Some((_, value)) => parse_ip_families(value).ok()?,
            None => Vec::new(),
        };
        if families.is_empty() {
            families.push(IpFamily::V4);
        }
        Some(families)
    }

    pub(super) fn service_overrides(&self) -> Vec<ServiceOverride<'_>> {
        let mut overrides = Vec::new();
        for (id, table) in &self.service_override {
            let service = text_of(table, "Service").unwrap_or_default();
            let region = text_of(table, "Region").unwrap_or_default();
            overrides.push(ServiceOverride { id, service, region });
        }
        overrides
    }

    pub(super) fn check(&self) -> Result<(), KeyError> {
        if let Some(source) = &self.source {
            let key = ["cloud_config", "source"];
            let why = "give either `source` or the `global` and `service_override` tables";
            ensure(!self.has_tables(), &key, why)?;
            ensure(*source != self.path, &key, "this is `path` itself; leave it out")?;
        }
        self.render()?;
        Ok(())
    }

    fn render(&self) -> Result<String, KeyError> {
        let mut text = String::from("[Global]\n");
        text += &render_section(&["cloud_config", "global"], &self.global, GLOBAL_KEYS)?;
        let mut overridden = BTreeSet::new();
        for (id, table) in &self.service_override {
            let key = ["cloud_config", "service_override", id];
            let is_plain = !id.is_empty() && is_one_line(id);
            ensure(is_plain, &key, "the ID may not be empty or hold control characters")?;
            text += &format!("\n[ServiceOverride {}]\n", quote(id));
            text += &render_section(&key, table, OVERRIDE_KEYS)?;
            let is_new = overridden.insert((text_of(table, "Service"), text_of(table, "Region")));
            ensure(is_new, &key, "another override has the same Service and Region")?;
        }
        Ok(text)
    }
}

/// The key as it is spelled, and its value. The provider ignores the letter case of keys, and so do we.
fn find<'a>(table: &'a Table, name: &str) -> Option<(&'a String, &'a Value)> {
    table.iter().find(|(key, _)| key.eq_ignore_ascii_case(name))
}

fn text_of<'a>(table: &'a Table, name: &str) -> Option<&'a str> {
    let (_, value) = find(table, name)?;
    value.as_str().map(str::trim)
}

/// The lines of one section, in the order of `known`. `table_key` leads to `table`, and is for errors.
fn render_section(
    table_key: &[&str],
    table: &Table,
    known: &[(&str, Kind)],
) -> Result<String, KeyError> {
    check_keys(table_key, table, known)?;
    let mut text = String::new();
    for (name, kind) in known {
        let Some((key, value)) = find(table, name) else {
            ensure(*kind != Kind::RequiredText, table_key, format!("`{name}` is required"))?;
            continue;
        };
        let values = render_values(*kind, value)
            .map_err(|why| KeyError::invalid(&[table_key, &[key]].concat(), why))?;
        for value in values {
            text += &format!("{name} = {value}\n");
        }
    }
    Ok(text)
}

/// Checks that each key of `table` is one of `known`, and is set only once.
fn check_keys(table_key: &[&str], table: &Table, known: &[(&str, Kind)]) -> Result<(), KeyError> {
    let mut seen = BTreeSet::new();
    for key in table.keys() {
        let full_key = [table_key, &[key]].concat();
        if !known.iter().any(|(name, _)| name.eq_ignore_ascii_case(key)) {
            let valid = known.iter().map(|(name, _)| name.to_string()).collect();
            return Err(KeyError::unknown(&full_key, valid));
        }
        let is_new = seen.insert(key.to_ascii_lowercase());
        ensure(is_new, &full_key, "this key is set twice, in different letter case")?;
    }
    Ok(())
}

/// What follows the `=` on each line of one key. Only a list takes more than one line.
fn render_values(kind: Kind, value: &Value) -> Result<Vec<String>, String> {
    const USE_TEXT: &str = "use one line of text, in quotes";
    let rendered = match kind {
        Kind::Text | Kind::RequiredText => {
            let text = value.as_str().ok_or(USE_TEXT)?.trim();
            if !is_one_line(text) || (kind == Kind::RequiredText && text.is_empty()) {
                return Err(USE_TEXT.into());
            }
            quote_if_needed(text)
        }
        Kind::Flag => value.as_bool().ok_or("use true or false, without quotes")?.to_string(),
        Kind::Port => match value.as_integer() {
            Some(port @ 1..=65535) => port.to_string(),
            _ => return Err("use a port number from 1 to 65535".into()),
        },
        Kind::OneOf(words) => {
            let text = value.as_str().unwrap_or_default().trim();
            let Some(word) = words.iter().find(|word| word.eq_ignore_ascii_case(text)) else {
                return Err(format!("use one of {}", words.join(", ")));
            };
            word.to_string()
        }
        Kind::IpFamilies => {
            return Ok(parse_ip_families(value)?.iter().map(IpFamily::to_string).collect());
        }
    };
    Ok(vec![rendered])
}

/// `value` is a list of IP families, or a single one.
fn parse_ip_families(value: &Value) -> Result<Vec<IpFamily>, String> {
    let items = match value {
        Value::Array(items) => items.as_slice(),
        single => std::slice::from_ref(single),
    };
    let mut families = Vec::new();
    for item in items {
        let Ok(family) = item.as_str().unwrap_or_default().trim().parse::<IpFamily>() else {
            return Err("use a list such as [\"ipv4\", \"ipv6\"]".into());
        };
        families.push(family);
    }
    Ok(families)
}

fn is_one_line(text: &str) -> bool {
    !text.chars().any(char::is_control)
}

fn quote_if_needed(text: &str) -> String {
    let plain = |c: char| c.is_ascii_alphanumeric() || "-_.:/".contains(c);
    if !text.is_empty() && text.chars().all(plain) { text.to_owned() } else { quote(text) }
}

fn quote(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn render(toml: &str) -> Result<String, String> {
        let config: CloudConfig = toml::from_str(toml).unwrap();
        config.check().map(|()| config.text()).map_err(|error| error.into_problem("", "").message)
    }

    const EC2: &str = "Service='EC2'\nRegion='r'\nURL='https://e.example/#x'\nSigningRegion='r'\n";

    #[test]
    fn nothing_to_say_is_still_a_file() {
        assert_eq!(render("").unwrap(), "[Global]\n");
    }

    #[test]
    fn lists_take_a_line_each_and_overrides_a_subsection() {
        let toml = format!("global.nodeipfamilies=['ipv6','IPv4']\n[service_override.a]\n{EC2}");
        let expected = "[Global]\nNodeIPFamilies = ipv6\nNodeIPFamilies = ipv4\n\n\
            [ServiceOverride \"a\"]\nService = EC2\nRegion = r\n\
            URL = \"https://e.example/#x\"\nSigningRegion = r\n";
        assert_eq!(render(&toml).unwrap(), expected);
    }

    #[test]
    fn what_the_provider_would_die_on_or_misread_is_refused() {
        for (toml, why) in [
            ("global.NodeIPFamilies='ipv4,ipv6'", "use a list"),
            ("global.VPC=\"a\\nb\"", "one line"),
            ("global.VPC='a'\nglobal.vpc='b'", "set twice"),
            ("service_override.a.Service='EC2'", "`Region` is required"),
            (&format!("[service_override.a]\n{EC2}[service_override.b]\n{EC2}"), "same Service"),
            ("source='/x'\nglobal.VPC='a'", "either"),
        ] {
            assert!(render(toml).unwrap_err().contains(why), "{toml}");
        }
    }

    /// A value as gcfg reads it: comments end it unless quoted, and two escapes exist.
    fn read_back(line: &str) -> String {
        let (mut value, mut quoted, mut chars) = (String::new(), false, line.chars());
        while let Some(c) = chars.next() {
            match c {
                '"' => quoted = !quoted,
                '\\' => value.push(chars.next().filter(|c| quoted && "\\\"".contains(*c)).unwrap()),
                ';' | '#' if !quoted => break,
                c => value.push(c),
            }
        }
        assert!(!quoted);
        value
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_value_reads_back_as_written(value in "[ -~é]{0,30}") {
            let written = render_values(Kind::Text, &Value::String(value.clone())).unwrap();
            prop_assert_eq!(read_back(&written[0]), value.trim());
        }
    }
}
