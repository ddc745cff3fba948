//! One certificate, as `nodekeeper certs` lists it.

use std::path::{Path, PathBuf};

use nodekeeper_core::node::serving_expiry;
use nodekeeper_core::{Fingerprint, Result, Time, text};
use nodekeeper_crypto::pki::Certificate;
use serde::{Serialize, Serializer};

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
    pub fn as_str(self) -> &'static str {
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
    pub name: String,
    pub path: PathBuf,
    /// The program that reads the file.
    reader: String,
    subject: Option<String>,
    issuer: Option<String>,
    fingerprint: Option<Fingerprint>,
    #[serde(with = "time::serde::rfc3339::option")]
    pub not_after: Option<Time>,
    pub renewed_by: RenewedBy,
    /// Why it cannot be read or renewed, or which pod holds an older one.
    pub note: Option<String>,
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
}
