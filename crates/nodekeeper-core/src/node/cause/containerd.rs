//! The one cause of a containerd without its CRI that it does not log. Docker's packages ship so.

use serde::Deserialize;

use crate::{Problem, Reason};

pub const CONFIG: &str = "/etc/containerd/config.toml";

#[derive(Deserialize)]
struct Config {
    disabled_plugins: Vec<String>,
}

/// The fault, if this `content` of [`CONFIG`] turns the CRI off.
pub fn disabled_cri(content: &str) -> Option<Problem> {
    let config: Config = toml::from_str(content).ok()?;
    let is_cri = |plugin: &&String| plugin.split('.').any(|part| part == "cri");
    let plugin = config.disabled_plugins.iter().find(is_cri)?;
    Some(Problem::new(
        Reason::RuntimeUnreachable,
        format!("containerd's CRI is turned off: {CONFIG} has {plugin:?} in disabled_plugins"),
        "take it out of that list, and run `systemctl restart containerd`",
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_plugin_is_known_by_its_short_name_and_its_long_ones() {
        for (content, is_disabled) in [
            ("disabled_plugins = ['cri']", true),
            ("version = 2\ndisabled_plugins = ['zfs', 'io.containerd.grpc.v1.cri']", true),
            ("disabled_plugins = ['io.containerd.cri.v1.runtime']", true),
            ("disabled_plugins = ['criu']", false),
            ("#disabled_plugins = ['cri']", false),
        ] {
            assert_eq!(disabled_cri(content).is_some(), is_disabled, "{content}");
        }
    }
}
