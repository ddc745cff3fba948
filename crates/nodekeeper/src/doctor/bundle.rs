//! The support bundle. It is made of what nodekeeper says: no file of the node's is copied, and no
//! other program's journal.

use std::io;

use flate2::Compression;
use flate2::write::GzEncoder;
use nodekeeper_core::config::Config;
use nodekeeper_core::{Problem, Reason, Result, Time, text};
use serde::Serialize;

use super::Diagnosis;

/// Makes the `.tar.gz`. `report` is the diagnosis as text. A part that could not be had is replaced
/// by the reason.
pub fn pack(
    diagnosis: &Diagnosis,
    report: &str,
    config: Option<&Config>,
    journal: Result<String>,
) -> Result<Vec<u8>> {
    let status = match &diagnosis.status {
        Ok(status) => json(status),
        Err(problem) => json(&serde_json::json!({ "error": problem })),
    };
    let config = match config {
        Some(config) => config.to_toml(),
        None => "# It is invalid; see report.txt.\n".into(),
    };
    let files = [
        ("report.txt", report.to_owned()),
        ("report.json", json(diagnosis)),
        ("status.json", status),
        ("config.toml", config),
        ("journal.txt", journal.unwrap_or_else(|problem| problem.message + "\n")),
    ];
    archive(&files, diagnosis.time).map_err(|error| {
        Problem::new(Reason::FileUnwritable, format!("cannot make the bundle: {error}"), "")
    })
}

fn json(value: &impl Serialize) -> String {
    serde_json::to_string_pretty(value).unwrap_or_default() + "\n"
}

/// Each of `files` is a name and its content.
fn archive(files: &[(&str, String)], time: Time) -> io::Result<Vec<u8>> {
    let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::default()));
    for (name, content) in files {
        // The URL of a proxy may hold a password.
        let content = text::without_userinfo(content);
        let mut header = tar::Header::new_ustar();
        header.set_size(content.len() as u64);
        header.set_mode(0o600);
        header.set_uid(0);
        header.set_gid(0);
        header.set_mtime(time.unix_timestamp().try_into().unwrap_or(0));
        archive.append_data(
            &mut header,
            format!("nodekeeper-doctor/{name}"),
            content.as_bytes(),
        )?;
    }
    archive.into_inner()?.finish()
}
