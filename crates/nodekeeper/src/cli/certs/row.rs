//! One line of `nodekeeper certs`, and the table that the lines make.

use std::path::{Path, PathBuf};

use nodekeeper_core::node::serving_expiry;
use nodekeeper_core::{Fingerprint, Result, Time, text};
use nodekeeper_crypto::pki::Certificate;
use serde::{Serialize, Serializer};

const COLUMNS: usize = 6;
const HEADINGS: [&str; COLUMNS] = ["NAME", "EXPIRES", "RENEWED BY", "READER", "ISSUER", "PATH"];
const MAX_CELL_CHARS: usize = 200;
const MAX_NOTE_CHARS: usize = 2000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RenewedBy {
    Agent,
    Kubelet,
    Operator,
    /// Whoever publishes the asset renews it, and the agent installs that.
    AssetSource,
}

impl From<serving_expiry::Renewer> for RenewedBy {
    fn from(renewer: serving_expiry::Renewer) -> Self {
        match renewer {
            serving_expiry::Renewer::Agent => Self::Agent,
            serving_expiry::Renewer::Kubelet => Self::Kubelet,
            serving_expiry::Renewer::AssetSource => Self::AssetSource,
            _ => Self::Operator,
        }
    }
}

impl RenewedBy {
    fn as_str(self) -> &'static str {
        match self {
            Self::Agent => "nodekeeper",
            Self::Kubelet => "kubelet",
            Self::Operator => "operator",
            Self::AssetSource => "asset-source",
        }
    }
}

impl Serialize for RenewedBy {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

/// One certificate. The fields are those of `certs --json`, and so are interface.
#[derive(Clone, Serialize)]
pub struct Row {
    name: String,
    path: PathBuf,
    /// The program that reads the file.
    reader: String,
    subject: Option<String>,
    issuer: Option<String>,
    fingerprint: Option<Fingerprint>,
    #[serde(with = "time::serde::rfc3339::option")]
    pub not_after: Option<Time>,
    pub renewed_by: RenewedBy,
    /// Why it cannot be read or renewed, or which pod holds an older one.
    note: Option<String>,
}

impl Row {
    /// A row for a file whose content is not known yet.
    pub fn new(name: &str, path: &Path, reader: &str, renewed_by: RenewedBy) -> Self {
        Self {
            name: name.to_owned(),
            // JSON has no way to write a path that is not UTF-8.
            path: PathBuf::from(path.to_string_lossy().into_owned()),
            reader: reader.to_owned(),
            subject: None,
            issuer: None,
            fingerprint: None,
            not_after: None,
            renewed_by,
            note: None,
        }
    }

    pub fn with_certificate(self, certificate: &Certificate) -> Self {
        Self {
            subject: certificate.common_name().map(Into::into),
            issuer: certificate.issuer_name(),
            fingerprint: Some(certificate.fingerprint().clone()),
            not_after: Some(certificate.not_after()),
            ..self
        }
    }

    /// Adds to any note that the row has.
    pub fn with_note(self, note: &str) -> Self {
        let note = match &self.note {
            Some(earlier) => format!("{earlier}; {note}"),
            None => note.to_owned(),
        };
        Self { note: Some(text::one_line(&note, MAX_NOTE_CHARS)), ..self }
    }

    /// A row like this for each certificate in the file, or one that says why it cannot be read.
    pub fn for_each_in(self, content: &Result<Vec<Certificate>>) -> Vec<Self> {
        match content {
            Ok(certificates) => certificates
                .iter()
                .map(|certificate| self.clone().with_certificate(certificate))
                .collect(),
            Err(problem) => vec![self.with_note(&problem.message)],
        }
    }

    /// Whether both are about one certificate in one file.
    pub fn is_same_as(&self, other: &Self) -> bool {
        self.path == other.path && self.fingerprint == other.fingerprint
    }

    fn cells(&self, now: Time) -> [String; COLUMNS] {
        let expiry = match self.not_after {
            Some(end) => format!("{} ({})", end.date(), text::relative(end, now)),
            None => "unknown".to_owned(),
        };
        let issuer = self.issuer.as_deref().unwrap_or("-");
        let path = self.path.to_string_lossy();
        let cells = [&self.name, &expiry, self.renewed_by.as_str(), &self.reader, issuer, &path];
        cells.map(|cell| text::one_line(cell, MAX_CELL_CHARS))
    }
}

/// The rows in columns, and their notes below.
pub fn table(rows: &[Row], now: Time) -> String {
    if rows.is_empty() {
        return "this node has no certificates yet\n".to_owned();
    }
    let mut lines = vec![HEADINGS.map(String::from)];
    lines.extend(rows.iter().map(|row| row.cells(now)));
    let mut out = align_columns(&lines);
    if rows.iter().any(|row| row.note.is_some()) {
        out.push('\n');
    }
    for row in rows {
        if let Some(note) = &row.note {
            out += &format!("{}: {note}\n", text::one_line(&row.name, MAX_CELL_CHARS));
        }
    }
    out
}

fn align_columns(lines: &[[String; COLUMNS]]) -> String {
    let mut widths = [0; COLUMNS];
    for line in lines {
        for (column, cell) in line.iter().enumerate() {
            widths[column] = widths[column].max(cell.chars().count());
        }
    }
    let mut out = String::new();
    for line in lines {
        let mut padded = String::new();
        for (cell, width) in line.iter().zip(widths) {
            padded += &format!("{cell:width$}  ");
        }
        out += padded.trim_end();
        out.push('\n');
    }
    out
}
