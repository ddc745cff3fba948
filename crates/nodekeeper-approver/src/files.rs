//! The few files that the approver reads. It writes none.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use nodekeeper_core::config::approver::ApproverConfig;
use nodekeeper_core::config::{Layer, MAX_FILE_BYTES};
use nodekeeper_core::node::kubeconfig::Blob;
use nodekeeper_core::{Problem, Reason, Result, Secret};

pub fn read(path: &Path) -> Result<Secret> {
    let refuse = |why: String| {
        let message = format!("cannot read {}: {why}", path.display());
        Problem::new(
            Reason::FileUnreadable,
            message,
            "check the path, and run as root on a control-plane node",
        )
    };
    let size = std::fs::metadata(path).map_err(|error| refuse(error.to_string()))?;
    if !size.is_file() || size.len() > MAX_FILE_BYTES as u64 {
        return Err(refuse(format!("it is not a regular file of at most {MAX_FILE_BYTES} bytes")));
    }
    let mut bytes = Vec::with_capacity(size.len() as usize + 1);
    File::open(path)
        .and_then(|mut file| file.read_to_end(&mut bytes))
        .map_err(|error| refuse(error.to_string()))?;
    Ok(Secret::new(bytes))
}

pub fn blob(blob: &Blob) -> Result<Secret> {
    match blob {
        Blob::Inline(content) => Ok(content.clone()),
        Blob::File(path) => read(path),
    }
}

pub fn config(path: &Path) -> Result<ApproverConfig> {
    let content = read(path).map_err(|why| {
        Problem::new(
            Reason::ConfigInvalid,
            why.message,
            "write that file, or name another with --config",
        )
    })?;
    let config = ApproverConfig::parse(Layer {
        name: path.display().to_string(),
        bytes: content.expose().to_vec(),
    })?;
    // The AWS variables are configuration too.
    crate::clients::aws_options(&config).map(|_| config)
}
