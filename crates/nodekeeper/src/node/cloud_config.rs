//! The cloud provider's configuration file, read as the provider reads it.

use std::path::Path;

use nodekeeper_core::node::cloud_config;
use nodekeeper_core::{Problem, Reason, Result, text};

use crate::host::Host;

const MAX_BYTES: usize = 1 << 20;

/// The provider exits on a file that is not UTF-8, or that starts with a byte-order mark.
pub fn read_source(host: &Host, source: &Path) -> Result<String> {
    let read = || {
        let content = host.read_required(source, MAX_BYTES)?;
        text::decode(content.expose()).map(String::from).map_err(|why| {
            let message = format!("{}: {why}", source.display());
            Problem::new(Reason::FileUnreadable, message, "save the file as UTF-8")
        })
    };
    read().map_err(|problem| problem.about("[cloud_config] source"))
}

/// Why the provider could not parse the file that is in place.
pub fn unusable(host: &Host, path: &Path) -> Option<Problem> {
    let content = host.read(path, MAX_BYTES).ok()??;
    cloud_config::check(path, &String::from_utf8_lossy(content.expose())).err()
}
