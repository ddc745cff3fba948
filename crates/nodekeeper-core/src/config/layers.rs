//! Merges configuration files in order, and blames each error on a file and line.

use serde::de::DeserializeOwned;
use toml::de::DeTable;
use toml::{Table, Value};

use super::error::KeyError;
use super::{Config, checks};
use crate::control_plane::layout::KUBEADM_CA;
use crate::{Problem, Reason, Result, text};

pub const MAX_FILE_BYTES: usize = 1 << 20;
pub const MAX_FILES: usize = 256;

/// One configuration file.
pub struct Layer {
    pub name: String,
    pub bytes: Vec<u8>,
}

/// Reads the agent's configuration. Tables merge; anything else in a later layer replaces what came
/// before.
pub fn parse(layers: &[Layer]) -> Result<Config> {
    parse_checked("nodekeeper", layers, add_implied_defaults, checks::check)
}

/// With `shared_pki`, kubelet trusts what its own control plane has taken from there.
fn add_implied_defaults(merged: &mut Table) {
    if merged.get("control_plane").and_then(|table| table.get("shared_pki")).is_none() {
        return;
    }
    if let Value::Table(cluster) = merged.entry("cluster").or_insert(Table::new().into()) {
        cluster.entry("sync_ca").or_insert(true.into());
        cluster.entry("ca").or_insert(KUBEADM_CA.into());
    }
}

/// Merges `layers` into the configuration of `program`, which must pass `check`.
pub(super) fn parse_checked<T: DeserializeOwned>(
    program: &str,
    layers: &[Layer],
    add_defaults: fn(&mut Table),
    check: fn(&T) -> Result<(), KeyError>,
) -> Result<T> {
    let mut merged = Table::new();
    for layer in layers {
        merge(&mut merged, parse_layer(layer)?);
    }
    add_defaults(&mut merged);
    deserialize_checked(merged, check).map_err(|error| {
        let place = locate(layers, &error);
        error.into_problem(&place, program)
    })
}

fn parse_layer(layer: &Layer) -> Result<Table> {
    let name = &layer.name;
    let text = text::decode(&layer.bytes).map_err(|why| {
        Problem::new(Reason::ConfigInvalid, format!("{name}: {why}"), "save the file as UTF-8")
    })?;
    text.parse().map_err(|error: toml::de::Error| {
        let line = line_of(&text, error.span().map_or(0, |span| span.start));
        Problem::new(
            Reason::ConfigInvalid,
            format!("{name}:{line}: {}", error.message()),
            "correct the TOML syntax on that line; text values need straight quotes",
        )
    })
}

fn merge(base: &mut Table, layer: Table) {
    for (key, value) in layer {
        match (base.get_mut(&key), value) {
            (Some(Value::Table(earlier)), Value::Table(later)) => merge(earlier, later),
            (_, value) => {
                base.insert(key, value);
            }
        }
    }
}

fn deserialize_checked<T: DeserializeOwned>(
    table: Table,
    check: fn(&T) -> Result<(), KeyError>,
) -> Result<T, KeyError> {
    let config =
        serde_path_to_error::deserialize(Value::Table(table)).map_err(KeyError::from_serde)?;
    check(&config)?;
    Ok(config)
}

/// Where one file comes closest to setting a key.
struct Place<'a> {
    file: &'a str,
    line: usize,
    /// How many parts of the dotted key the file has.
    parts_found: usize,
}

/// `file:line` in the last layer that sets the key of `error`, or failing that the table around it.
fn locate(layers: &[Layer], error: &KeyError) -> String {
    let places = layers.iter().filter_map(|layer| locate_in(layer, error));
    // Of several that are equal, `max_by_key` gives the last.
    match places.max_by_key(|place| place.parts_found) {
        Some(Place { file, line, .. }) => format!("{file}:{line}"),
        None => "configuration".into(),
    }
}

/// Follows the key of `error` into the tables of one file, as far as they have it.
fn locate_in<'a>(layer: &'a Layer, error: &KeyError) -> Option<Place<'a>> {
    let text = text::decode(&layer.bytes).ok()?;
    let root = DeTable::parse(&text).ok()?;
    let mut table = root.get_ref();
    let mut parts_found = 0;
    let mut offset = 0;
    for part in &error.key {
        let Some((name, mut value)) = table.iter().find(|(name, _)| name.get_ref() == part) else {
            break;
        };
        parts_found += 1;
        offset = name.span().start;
        if let Some(index) = error.list_index
            && let Some(item) = value.get_ref().as_array().and_then(|list| list.get(index))
        {
            offset = item.span().start;
            value = item;
        }
        let Some(inner) = value.get_ref().as_table() else { break };
        table = inner;
    }
    Some(Place { file: &layer.name, line: line_of(&text, offset), parts_found })
}

/// The number of the line that holds the byte at `offset`, from 1.
fn line_of(text: &str, offset: usize) -> usize {
    1 + text.bytes().take(offset).filter(|byte| *byte == b'\n').count()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::{IpFamily, Mode};

    fn load(texts: &[&str]) -> Result<Config> {
        let layer = |(i, text): (usize, &&str)| Layer {
            name: format!("{i}.toml"),
            bytes: text.as_bytes().to_vec(),
        };
        parse(&texts.iter().enumerate().map(layer).collect::<Vec<_>>())
    }

    const ASSET: &str = "[assets.a]\nsource = \"s3://bucket/a.enc\"\npath = \"/etc/a\"\n";

    #[test]
    fn no_file_at_all_is_the_defaults() {
        assert_eq!(load(&[]), Ok(Config::default()));
    }

    #[test]
    fn tables_merge_and_arrays_replace() {
        let first = format!("{ASSET}[kubelet]\nnode_ip = [\"ipv4\", \"ipv6\"]");
        let config =
            load(&[&first, "assets.a.mode = \"0640\"\nkubelet.node_ip = [\"ipv6\"]"]).unwrap();
        assert_eq!(config.kubelet.node_ip, [IpFamily::V6]);
        assert_eq!(config.assets.values().next().unwrap().mode, Mode(0o640));
    }

    #[test]
    fn errors_name_the_file_the_line_and_the_cure() {
        let cases: &[(&[&str], &str)] = &[
            (
                &["[node]\nset_hostname = true", "\n[node]\nnmae = 1"],
                "1.toml:3: unknown key `node.nmae`; did you mean `name`?",
            ),
            (&["[Kubelet]"], "0.toml:1: unknown key `Kubelet`; did you mean `kubelet`?"),
            (
                &["\n[certificate]\nrenew_at = 50", "[certificate]"],
                "0.toml:3: `certificate.renew_at`: use a share",
            ),
            (&["[node]\nname = "], "0.toml:2: "),
            (&[ASSET, "[assets.a]\nmode = 400"], "1.toml:2: `assets.a.mode`: use octal"),
            (&[ASSET, "[assets.a]\nsha265 = 1"], "did you mean `sha256`?"),
            (&[ASSET, "assets.a.path = '/etc/ssl/'"], "1.toml:1: `assets.a.path`: end `path` with"),
            (&[ASSET, "assets.a.key_id = ''"], "1.toml:1: `assets.a.key_id`: use a key's ID"),
            (&["aws.endpoints.s3 = 'https://*.vpce-0a.s3.example'"], "write `bucket` there"),
            (&["\n[assets.b]\nsource = \"/x\""], "0.toml:2: `assets.b`: give either"),
            (&[ASSET, &ASSET.replace(".a]", ".b]")], "1.toml:3: `assets.b.path`: asset a writes"),
            (
                &["[cloud_config.global]\n\nVPCC = \"x\""],
                "0.toml:3: unknown key `cloud_config.global.VPCC`; did you mean `VPC`?",
            ),
        ];
        for (texts, expected) in cases {
            let message = load(texts).unwrap_err().message;
            assert!(message.contains(expected), "{message}");
        }
    }

    #[test]
    fn a_secret_in_the_wrong_place_is_not_repeated() {
        for text in [
            "certificate.bootstrap_token = \"abcdef.hunter2\"",
            "certificate.bootstrap_token.source = \"abcdef.hunter2\"",
            "certificate.bootstrap_token = abcdef.hunter2",
            "aws.endpoints.s3 = \"https://me:hunter2@s3.example\"",
        ] {
            let problem = load(&[text]).unwrap_err().to_string();
            assert!(!problem.contains("hunter2"), "{problem}");
        }
    }

    #[test]
    fn a_file_saved_on_windows_means_the_same() {
        let messy =
            "\u{feff}[node]\r\nname = \" Instance-ID \"\r\n[kubelet]\r\nrestart = \"NEVER\"";
        let clean = "[node]\nname = \"instance-id\"\n[kubelet]\nrestart = \"never\"\n";
        assert_eq!(load(&[messy]).unwrap(), load(&[clean]).unwrap());
    }

    #[test]
    fn what_is_shown_parses_back_to_the_same() {
        let rest = r#"
            context = { cluster = "prod" }
            owner = 5
            [node]
            name = { template = "w-{instance_id}" }
            [cloud_config.global]
            nodeipfamilies = ["ipv6"]
            [cloud_config.service_override.one]
            Service = "EC2"
            Region = "eu-west-1"
            URL = "https://ec2.example"
            SigningRegion = "eu-west-1"
            [certificate]
            bootstrap_token = { source = "s3://bucket/token.enc" }
        "#;
        let config = load(&[&format!("{ASSET}{rest}")]).unwrap();
        assert_eq!(load(&[&config.to_toml()]), Ok(config));
    }
}
