//! Finds PEM blocks in text as people save it: byte-order marks, CRLF, indentation, prose around
//! the blocks, and files joined without a newline between them.

use base64::{Engine, engine::general_purpose::STANDARD};
use nodekeeper_core::{Problem, Reason, Result, Secret, text};
use zeroize::Zeroizing;

const BEGIN: &[u8] = b"-----BEGIN ";
const DASHES: &[u8] = b"-----";

pub struct Block<'a> {
    pub label: &'a str,
    body: &'a [u8],
}

impl Block<'_> {
    pub fn der(&self) -> Result<Secret> {
        let mut compact = Zeroizing::new(Vec::with_capacity(self.body.len()));
        compact.extend(self.body.iter().filter(|byte| !byte.is_ascii_whitespace()));
        // The decoder's own error quotes a byte, which may be part of a key.
        let der = STANDARD.decode(&*compact).map(Secret::new);
        der.map_err(|_| invalid(format!("its {} block is not base64", text::quoted(self.label))))
    }

    /// Protected by a passphrase, in PKCS#8's way or in OpenSSL's older one.
    pub fn is_encrypted(&self) -> bool {
        self.label.starts_with("ENCRYPTED ") || split(self.body, b"Proc-Type:").is_some()
    }
}

pub fn invalid(message: impl AsRef<str>) -> Problem {
    Problem::new(Reason::PemInvalid, message, "replace it with a complete PEM file, saved as UTF-8")
}

/// Every block, in order. One that begins and never ends is an error: the file was cut short.
pub fn blocks(pem: &[u8]) -> Result<Vec<Block<'_>>> {
    if pem.starts_with(&[0xff, 0xfe]) || pem.starts_with(&[0xfe, 0xff]) {
        return Err(invalid("it is saved as UTF-16, not UTF-8"));
    }
    let mut found = Vec::new();
    let mut rest = pem;
    while let Some((before, after)) = split(rest, BEGIN) {
        rest = after;
        if !at_line_start(before) {
            continue;
        }
        let (label, after) = split(after, DASHES)
            .and_then(|(label, after)| Some((str::from_utf8(label).ok()?, after)))
            .filter(|(label, _)| !label.contains('\n'))
            .ok_or_else(|| invalid("it has a BEGIN line that is cut short"))?;
        let (body, after) = split(after, format!("-----END {label}-----").as_bytes())
            .filter(|(body, _)| split(body, BEGIN).is_none())
            .ok_or_else(|| invalid(format!("its {} block has no END line", text::quoted(label))))?;
        found.push(Block { label, body });
        rest = after;
    }
    Ok(found)
}

/// A BEGIN in the middle of a line is prose, or a block that was commented out.
fn at_line_start(before: &[u8]) -> bool {
    let line = before.rsplit(|byte| matches!(byte, b'\n' | b'\r')).next().unwrap_or_default();
    matches!(line.trim_ascii(), b"" | b"\xef\xbb\xbf")
}

fn split<'a>(bytes: &'a [u8], at: &[u8]) -> Option<(&'a [u8], &'a [u8])> {
    let start = bytes.windows(at.len()).position(|window| window == at)?;
    Some((bytes.get(..start)?, bytes.get(start + at.len()..)?))
}

pub fn encode(label: &str, der: &[u8]) -> String {
    // Sized once, so that growing leaves no copy of a key behind.
    let mut pem = String::with_capacity(der.len() * 3 / 2 + 2 * label.len() + 40);
    pem.extend(["-----BEGIN ", label, "-----\n"]);
    for line in der.chunks(48) {
        STANDARD.encode_string(line, &mut pem);
        pem.push('\n');
    }
    pem.extend(["-----END ", label, "-----\n"]);
    pem
}
