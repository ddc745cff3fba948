//! Merges configuration files in order, and blames each error on a file and line.

use serde::de::DeserializeOwned;
use serde_path_to_error::Segment;
use toml::de::DeTable;
use toml::{Table, Value};

use super::{Config, Conflict, nearest};
use crate::{Problem, Reason, Result, text};

pub const MAX_FILE_BYTES: usize = 1 << 20;
pub const MAX_FILES: usize = 256;

/// One configuration file.
pub struct Layer {
    pub name: String,
    pub bytes: Vec<u8>,
}

/// Tables merge; anything else in a later layer replaces what came before.
pub fn parse(layers: &[Layer]) -> Result<Config> {
    parse_checked(layers, Config::check)
}

pub(super) fn parse_checked<T: DeserializeOwned>(
    layers: &[Layer],
    check: fn(&T) -> Result<(), Conflict>,
) -> Result<T> {
    let mut merged = Table::new();
    for layer in layers {
        let text = text::decode(&layer.bytes)
            .map_err(|why| invalid(format!("{}: {why}", layer.name), "save the file as UTF-8"))?;
        let table = text.parse().map_err(|error: toml::de::Error| {
            let line = line_of(&text, error.span().map_or(0, |span| span.start));
            let remedy = "correct the TOML syntax on that line; text values need straight quotes";
            invalid(format!("{}:{line}: {}", layer.name, error.message()), remedy)
        })?;
        merge(&mut merged, table);
    }
    let config: T = serde_path_to_error::deserialize(Value::Table(merged)).map_err(|error| {
        let key = error.path().iter().filter_map(|segment| match segment {
            Segment::Map { key } => Some(key.clone()),
            _ => None,
        });
        let item = error.path().iter().find_map(|segment| match segment {
            Segment::Seq { index } => Some(*index),
            _ => None,
        });
        blame(layers, key.collect(), item, error.inner().message())
    })?;
    check(&config).map_err(|conflict| blame(layers, conflict.key, conflict.item, &conflict.why))?;
    Ok(config)
}

fn merge(base: &mut Table, layer: Table) {
    for (key, value) in layer {
        match (base.get_mut(&key), value) {
            (Some(Value::Table(inner)), Value::Table(table)) => merge(inner, table),
            (_, value) => drop(base.insert(key, value)),
        }
    }
}

fn invalid(message: String, remedy: &str) -> Problem {
    Problem::new(Reason::ConfigInvalid, message, remedy)
}

fn blame(layers: &[Layer], mut key: Vec<String>, item: Option<usize>, why: &str) -> Problem {
    // serde words it as: unknown field `a`, expected one of `b`, `c`
    if let Some(rest) = why.strip_prefix("unknown field `") {
        let (unknown, valid) = rest.rsplit_once("`, expected").unwrap_or((rest, ""));
        if key.last().is_none_or(|last| last != unknown) {
            key.push(unknown.to_owned());
        }
        let valid: Vec<_> = valid.split('`').skip(1).step_by(2).collect();
        let guess = nearest(unknown, valid.iter().copied()).unwrap_or_default();
        let place = locate(layers, &key, item);
        let message = format!("{place}: unknown key `{}`; did you mean `{guess}`?", key.join("."));
        return invalid(message, &format!("use one of {}", valid.join(", ")));
    }
    let name = if key.is_empty() { String::new() } else { format!("`{}`: ", key.join(".")) };
    let message = format!("{}: {name}{}", locate(layers, &key, item), without_value(why));
    invalid(message, "correct that value, then run `nodekeeper config check`")
}

/// serde repeats a string of the wrong type, and it may be a token pasted in the wrong place.
fn without_value(why: &str) -> String {
    let why = match why.rsplit_once(", expected") {
        Some((found, wanted)) if found.starts_with("invalid type: string") => {
            format!("found text, expected{wanted}")
        }
        _ => why.to_owned(),
    };
    match why.split_once("expected struct") {
        Some((found, _)) => format!("{found}expected a table"),
        None => why.replace("f64", "a number").replace("a sequence", "a list in [brackets]"),
    }
}

/// `file:line` in the last layer that sets `key`, or failing that the table around it.
fn locate(layers: &[Layer], key: &[String], item: Option<usize>) -> String {
    let found = layers.iter().filter_map(|layer| {
        let text = text::decode(&layer.bytes).ok()?;
        let root = DeTable::parse(&text).ok()?;
        let (mut table, mut depth, mut offset) = (Some(root.get_ref()), 0, 0);
        for part in key {
            let entry = table.and_then(|t| t.iter().find(|(name, _)| name.get_ref() == part));
            let Some((name, value)) = entry else { break };
            (depth, offset) = (depth + 1, name.span().start);
            let item = item.and_then(|index| value.get_ref().as_array()?.get(index));
            offset = item.map_or(offset, |item| item.span().start);
            table = item.unwrap_or(value).get_ref().as_table();
        }
        Some((depth, format!("{}:{}", layer.name, line_of(&text, offset))))
    });
    found.max_by_key(|(depth, _)| *depth).map_or_else(|| "configuration".into(), |(_, place)| place)
}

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
