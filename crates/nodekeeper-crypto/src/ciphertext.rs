//! Tells apart the forms that ciphertext is saved in, and unwraps them.
//!
//! No message here quotes the input: what was taken for ciphertext may be a plain secret.

use std::borrow::Cow;
use std::io::Read;

use base64::{
    Engine, alphabet,
    engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig},
};
use flate2::read::MultiGzDecoder;
use nodekeeper_core::{Problem, Reason, Result, text};

use crate::envelope::{self, Envelope};

/// The most that KMS's `Decrypt` accepts.
pub const MAX_KMS_BLOB: usize = 6144;

/// Base64 around gzip around the CLI's JSON is three.
const MAX_LAYERS: usize = 4;
const GZIP: &[u8] = &[0x1f, 0x8b, 0x08];
const ENCRYPT: &str = "encrypt it with `aws kms encrypt` (up to 4 KiB) or `aws-encryption-cli`";

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

#[derive(Debug)]
pub enum Ciphertext {
    /// A `CiphertextBlob`, for KMS to decrypt.
    Kms(Vec<u8>),
    /// An AWS Encryption SDK message, of which KMS decrypts only the data key.
    Envelope(Envelope),
}

impl Ciphertext {
    /// Unwraps base64, gzip and the AWS CLI's output, in any nesting. Gzip may not expand past
    /// `limit` bytes.
    pub fn read(saved: &[u8], limit: usize) -> Result<Self> {
        let mut bytes = saved.to_vec();
        for _ in 0..=MAX_LAYERS {
            bytes = if bytes.starts_with(GZIP) {
                gunzip(&bytes, limit)?
            } else if envelope::is_message(&bytes) {
                return Envelope::parse(bytes).map(Self::Envelope);
            } else if let Some(text) = as_text(&bytes) {
                from_text(text.trim())?
            } else if bytes.len() > MAX_KMS_BLOB {
                return Err(malformed(
                    format!(
                        "it is not an Encryption SDK message, and at {} bytes it is too long for \
                         a KMS ciphertext ({MAX_KMS_BLOB})",
                        bytes.len()
                    ),
                    ENCRYPT,
                ));
            } else {
                return Ok(Self::Kms(bytes));
            };
        }
        Err(malformed(
            format!("it is wrapped in more than {MAX_LAYERS} layers of base64 and gzip"),
            "store the ciphertext raw, or as base64",
        ))
    }
}

fn malformed(message: impl AsRef<str>, remedy: impl AsRef<str>) -> Problem {
    Problem::new(Reason::CiphertextMalformed, message, remedy)
}

fn gunzip(bytes: &[u8], limit: usize) -> Result<Vec<u8>> {
    let mut expanded = Vec::new();
    MultiGzDecoder::new(bytes)
        .take((limit as u64).saturating_add(1))
        .read_to_end(&mut expanded)
        .map_err(|_| malformed("its gzip data is damaged or cut short", "upload it again"))?;
    if expanded.len() > limit {
        return Err(Problem::new(
            Reason::LimitExceeded,
            format!("its gzip data expands past the limit of {limit} bytes"),
            "deliver a file of this size by other means",
        ));
    }
    Ok(expanded)
}

/// The bytes as text, unless they are binary.
fn as_text(bytes: &[u8]) -> Option<Cow<'_, str>> {
    let text = text::decode(bytes).ok()?;
    text.chars().all(|c| !c.is_control() || c.is_ascii_whitespace()).then_some(text)
}

fn from_text(text: &str) -> Result<Vec<u8>> {
    if text.is_empty() {
        return Err(malformed("it is empty", ENCRYPT));
    }
    if text.contains("ENC[AES256_GCM,") {
        return Err(malformed(
            "it is a SOPS file, which nodekeeper does not read",
            format!("decrypt it with `sops`, then {ENCRYPT}"),
        ));
    }
    let encoded = in_cli_output(text).unwrap_or(text).trim_matches(['"', '\'']);
    let compact: String = encoded.split_ascii_whitespace().collect();
    BASE64.decode(compact).map_err(|_| {
        let found = match text.contains("-----BEGIN ") {
            true => "it is plain PEM, not ciphertext",
            false => "it is text, but neither base64 nor the output of `aws kms encrypt`",
        };
        malformed(found, format!("{ENCRYPT}, or set decrypt = false if it is not meant to be"))
    })
}

/// The blob in the whole of what `aws kms encrypt` prints, as JSON, YAML or text.
fn in_cli_output(text: &str) -> Option<&str> {
    if let Some((_, after)) = text.split_once("CiphertextBlob") {
        let value = after.trim_start_matches('"').trim_start().strip_prefix(':')?.trim_start();
        return value.trim_start_matches('"').split(['"', '\n']).next();
    }
    let (blob, columns) = text.split_once('\t')?;
    columns.contains("arn:").then_some(blob)
}
