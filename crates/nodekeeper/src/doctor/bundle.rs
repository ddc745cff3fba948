//! The support bundle. It is made of nodekeeper's own words only: no file of the node's is
//! copied, and no other program's journal lines.

use std::io;

use flate2::Compression;
use flate2::write::GzEncoder;
use nodekeeper_core::config::Config;
use nodekeeper_core::{Problem, Reason, Result, text};

use super::Diagnosis;

/// `report` is the diagnosis as text. What could not be had is replaced by why.
pub fn pack(
    diagnosis: &Diagnosis,
    report: &str,
    config: Option<&Config>,
    journal: Result<String>,
) -> Result<Vec<u8>> {
    let status = match &diagnosis.status {
        Ok(status) => serde_json::to_string_pretty(status),
        Err(problem) => serde_json::to_string_pretty(&serde_json::json!({ "error": problem })),
    };
    let config = config.map_or("# It is invalid; see report.txt.\n".into(), Config::to_toml);
    let files = [
        ("report.txt", report.to_owned()),
        ("report.json", serde_json::to_string_pretty(diagnosis).unwrap_or_default() + "\n"),
        ("status.json", status.unwrap_or_default() + "\n"),
        ("config.toml", config),
        ("journal.txt", journal.unwrap_or_else(|problem| problem.message + "\n")),
    ];
    let write = || -> io::Result<Vec<u8>> {
        let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::default()));
        for (name, content) in files {
            let content = text::without_userinfo(&content);
            let mut header = tar::Header::new_ustar();
            header.set_size(content.len() as u64);
            header.set_mode(0o600);
            header.set_uid(0);
            header.set_gid(0);
            header.set_mtime(diagnosis.time.unix_timestamp().try_into().unwrap_or(0));
            let path = format!("nodekeeper-doctor/{name}");
            archive.append_data(&mut header, path, content.as_bytes())?;
        }
        archive.into_inner()?.finish()
    };
    write().map_err(|error| {
        Problem::new(Reason::FileUnwritable, format!("cannot make the bundle: {error}"), "")
    })
}
