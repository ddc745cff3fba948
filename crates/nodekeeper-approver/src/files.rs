//! The few files that the approver reads. It writes none.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use nodekeeper_core::config::approver::ApproverConfig;
use nodekeeper_core::config::{Layer, MAX_FILE_BYTES};
use nodekeeper_core::node::kubeconfig::Blob;
use nodekeeper_core::{Problem, Reason, Result, Secret};

/// The content of a small regular file, which may hold a key.
pub fn read(path: &Path) -> Result<Secret> {
    let metadata = std::fs::metadata(path).map_err(|error| unreadable(path, error))?;
    if !metadata.is_file() || metadata.len() > MAX_FILE_BYTES as u64 {
        let why = format!("it is not a regular file of at most {MAX_FILE_BYTES} bytes");
        return Err(unreadable(path, why));
    }
    // A buffer that had to grow would leave a copy of the key behind, which nothing wipes.
    let mut bytes = Vec::with_capacity(metadata.len() as usize + 1);
    let mut file = File::open(path).map_err(|error| unreadable(path, error))?;
    file.read_to_end(&mut bytes).map_err(|error| unreadable(path, error))?;
    Ok(Secret::new(bytes))
}

fn unreadable(path: &Path, why: impl std::fmt::Display) -> Problem {
    Problem::new(
        Reason::FileUnreadable,
        format!("cannot read {}: {why}", path.display()),
        "check the path, and run as root on a control-plane node",
    )
}

/// A value of a kubeconfig, which is either in it or in a file that it names.
pub fn blob(blob: &Blob) -> Result<Secret> {
    match blob {
        Blob::Inline(content) => Ok(content.clone()),
        Blob::File(path) => read(path),
    }
}

/// Reads and checks the configuration.
pub fn config(path: &Path) -> Result<ApproverConfig> {
    let content = read(path).map_err(|why| {
        Problem::new(
            Reason::ConfigInvalid,
            why.message,
            "write the approver's configuration to that file",
        )
    })?;
    let config = ApproverConfig::parse(Layer {
        name: path.display().to_string(),
        bytes: content.expose().to_vec(),
    })?;
    // The AWS variables are configuration too, so a bad one is refused here.
    crate::clients::aws_options(&config)?;
    Ok(config)
}
