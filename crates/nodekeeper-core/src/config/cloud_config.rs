//! The cloud-config file that the AWS cloud provider reads: its keys, and its gcfg text.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use serde::{Deserialize, Serialize};
use toml::{Table, Value};

use crate::config::{AbsPath, Conflict, IpFamily, ensure};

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

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Text,
    Required,
    Flag,
    Port,
    Families,
    OneOf(&'static [&'static str]),
}

const GLOBAL: &[(&str, Kind)] = &[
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
    ("NodeIPFamilies", Kind::Families),
    ("ClusterServiceLoadBalancerHealthProbeMode", Kind::OneOf(&["Shared", "ServiceNodePort"])),
    ("ClusterServiceSharedLoadBalancerHealthProbePort", Kind::Port),
    ("ClusterServiceSharedLoadBalancerHealthProbePath", Kind::Text),
    ("SupportedTopologyInstanceTypePattern", Kind::Text),
    ("NLBSecurityGroupMode", Kind::OneOf(&["Managed"])),
];

const OVERRIDE: &[(&str, Kind)] = &[
    ("Service", Kind::Required),
    ("Region", Kind::Required),
    ("URL", Kind::Required),
    ("SigningRegion", Kind::Required),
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

    pub(crate) fn check(&self) -> Result<(), Conflict> {
        let key = ["cloud_config", "source"];
        let both = self.source.is_some() && self.has_tables();
        ensure(!both, &key, "give either `source` or the `global` and `service_override` tables")?;
        ensure(
            self.source.as_ref() != Some(&self.path),
            &key,
            "this is `path` itself; leave it out",
        )?;
        self.render().map(drop)
    }

    fn render(&self) -> Result<String, Conflict> {
        let mut text = String::from("[Global]\n");
        section(&mut text, &["cloud_config", "global"], &self.global, GLOBAL)?;
        let mut seen = BTreeSet::new();
        for (id, table) in &self.service_override {
            let key = ["cloud_config", "service_override", id];
            let plain = !id.is_empty() && !id.chars().any(char::is_control);
            ensure(plain, &key, "the ID may not be empty or hold control characters")?;
            let _ = write!(text, "\n[ServiceOverride {}]\n", quote(id));
            section(&mut text, &key, table, OVERRIDE)?;
            let value = |name| get(table, name).and_then(|(_, v)| v.as_str()).map(str::trim);
            let fresh = seen.insert((value("Service"), value("Region")));
            ensure(fresh, &key, "another override has the same Service and Region")?;
        }
        Ok(text)
    }
}

/// The provider ignores the letter case of keys, and so do we.
fn get<'a>(table: &'a Table, name: &str) -> Option<(&'a String, &'a Value)> {
    table.iter().find(|(key, _)| key.eq_ignore_ascii_case(name))
}

fn section(
    text: &mut String,
    at: &[&str],
    table: &Table,
    keys: &[(&str, Kind)],
) -> Result<(), Conflict> {
    for key in table.keys() {
        let here = [at, &[key]].concat();
        let known = keys.iter().any(|(name, _)| name.eq_ignore_ascii_case(key));
        let names: Vec<_> = keys.iter().map(|(name, _)| format!("`{name}`")).collect();
        ensure(known, &here, format!("unknown field `{key}`, expected {}", names.join(", ")))?;
        let first = get(table, key).is_some_and(|(first, _)| first == key);
        ensure(first, &here, "this key is set twice, in different letter case")?;
    }
    for (name, kind) in keys {
        let Some((key, value)) = get(table, name) else {
            ensure(*kind != Kind::Required, at, format!("`{name}` is required"))?;
            continue;
        };
        match lines(*kind, value) {
            Ok(values) => values.iter().for_each(|value| *text += &format!("{name} = {value}\n")),
            Err(why) => ensure(false, &[at, &[key]].concat(), why)?,
        }
    }
    Ok(())
}

/// The right-hand sides for one key. A list takes one line per value.
fn lines(kind: Kind, value: &Value) -> Result<Vec<String>, String> {
    let text = value.as_str().map(str::trim);
    let line = match kind {
        Kind::Text | Kind::Required => text
            .filter(|text| !text.chars().any(char::is_control))
            .filter(|text| kind == Kind::Text || !text.is_empty())
            .map(quote_if_needed)
            .ok_or("use one line of text, in quotes")?,
        Kind::Flag => value.as_bool().ok_or("use true or false, without quotes")?.to_string(),
        Kind::Port => {
            let port = value.as_integer().filter(|port| (1..=65535).contains(port));
            port.ok_or("use a port number from 1 to 65535")?.to_string()
        }
        Kind::OneOf(words) => {
            let word = words.iter().find(|word| text.is_some_and(|t| t.eq_ignore_ascii_case(word)));
            word.ok_or_else(|| format!("use one of {}", words.join(", ")))?.to_string()
        }
        Kind::Families => {
            let values = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
            let family = |v: &Value| Some(v.as_str()?.trim().parse::<IpFamily>().ok()?.to_string());
            let families: Option<_> = values.iter().map(family).collect();
            return families.ok_or_else(|| "use a list such as [\"ipv4\", \"ipv6\"]".into());
        }
    };
    Ok(vec![line])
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
        config.check().map(|()| config.text()).map_err(|conflict| conflict.why)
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
            let written = lines(Kind::Text, &Value::String(value.clone())).unwrap();
            prop_assert_eq!(read_back(&written[0]), value.trim());
        }
    }
}
