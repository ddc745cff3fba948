//! The one PEM reader. It finds blocks in text as people save it: byte-order marks, UTF-16, any
//! line ending, indentation, prose around the blocks, and files joined without a newline.

use std::ops::Range;

use base64::engine::{GeneralPurpose, GeneralPurposeConfig};
use base64::{Engine, alphabet};
use nodekeeper_core::{Problem, Reason, Result, Secret, text};
use zeroize::Zeroizing;

pub(super) const BEGIN: &str = "-----BEGIN ";
const DASHES: &str = "-----";

/// Go and OpenSSL ignore the spare bits of the last character.
const BASE64: GeneralPurpose = GeneralPurpose::new(
    &alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_allow_trailing_bits(true),
);

pub struct Block {
    pub label: String,
    /// Everything between the BEGIN and END markers, line endings included.
    pub(super) body: Zeroizing<String>,
    /// Where it stands in the text, from the first dash to the last.
    pub(super) span: Range<usize>,
}

impl Block {
    pub fn der(&self) -> Result<Secret> {
        let mut compact = Zeroizing::new(String::with_capacity(self.body.len()));
        compact.extend(self.body.split(is_blank));
        // The decoder's own error quotes a byte, which may be part of a key.
        let der = BASE64.decode(&*compact).map(Secret::new);
        der.map_err(|_| invalid(format!("its {} block is not base64", text::quoted(&self.label))))
    }

    /// Protected by a passphrase, in PKCS#8's way or in OpenSSL's older one.
    pub fn is_encrypted(&self) -> bool {
        self.label.starts_with("ENCRYPTED ") || self.body.contains("Proc-Type:")
    }
}

pub fn invalid(message: impl AsRef<str>) -> Problem {
    Problem::new(Reason::PemInvalid, message, "replace it with a complete PEM file, saved as UTF-8")
}

/// Prose around the blocks may be in any encoding, so bytes that are not text are no error.
pub(super) fn text_of(pem: &[u8]) -> Zeroizing<String> {
    Zeroizing::new(text::decode_lossy(pem).into_owned())
}

/// Joining files leaves the mark that each began with in the middle, as a zero-width space.
pub(super) fn is_blank(c: char) -> bool {
    c.is_whitespace() || c == '\u{feff}'
}

/// Every block, in order. One that begins and never ends is an error: the file was cut short.
pub fn blocks(pem: &[u8]) -> Result<Vec<Block>> {
    scan(&text_of(pem)).collect()
}

/// Each block in turn, going on after one that is cut short.
pub(super) fn scan(text: &str) -> impl Iterator<Item = Result<Block>> {
    let mut rest = text;
    std::iter::from_fn(move || {
        loop {
            let (before, after) = rest.split_once(BEGIN)?;
            let start = text.len() - rest.len() + before.len();
            // After prose, the BEGIN itself is prose for whatever follows it on that line.
            if !at_line_start(before) {
                rest = after.trim_start_matches(|c| !matches!(c, '\n' | '\r'));
                continue;
            }
            rest = after;
            return Some(block_after_begin(after).map(|(label, body, after)| {
                rest = after;
                let span = start..text.len() - after.len();
                Block { label: label.into(), body: Zeroizing::new(body.into()), span }
            }));
        }
    })
}

/// The label, the body, and the text after the END marker.
fn block_after_begin(text: &str) -> Result<(&str, &str, &str)> {
    let (label, after) = text
        .split_once(DASHES)
        .filter(|(label, _)| !label.contains(['\n', '\r']))
        .ok_or_else(|| invalid("it has a BEGIN line that is cut short"))?;
    let end = format!("-----END {label}-----");
    let next_block = after.find(BEGIN).unwrap_or(after.len());
    let (body, _) = after[..next_block]
        .split_once(&end)
        .ok_or_else(|| invalid(format!("its {} block has no END line", text::quoted(label))))?;
    Ok((label, body, &after[body.len() + end.len()..]))
}

/// A BEGIN in the middle of a line is prose, or a block that was commented out.
fn at_line_start(before: &str) -> bool {
    before.rsplit(['\n', '\r']).next().unwrap_or_default().chars().all(is_blank)
}

pub fn encode(label: &str, der: &[u8]) -> String {
    // Sized once, so that growing leaves no copy of a key behind.
    let mut pem = String::with_capacity(der.len() * 3 / 2 + 2 * label.len() + 40);
    pem.extend([BEGIN, label, "-----\n"]);
    for line in der.chunks(48) {
        BASE64.encode_string(line, &mut pem);
        pem.push('\n');
    }
    pem.extend(["-----END ", label, "-----\n"]);
    pem
}
