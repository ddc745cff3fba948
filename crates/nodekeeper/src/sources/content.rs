//! What fetched content holds, and whether it is fit to install.

use std::path::Path;

use nodekeeper_core::assets::ledger::{Certificates, Validity};
use nodekeeper_core::assets::names::{self, ExpectedFormat};
use nodekeeper_core::assets::replacement::Summary;
use nodekeeper_core::{Problem, Reason, Result, Secret, Time};
use nodekeeper_crypto::pki::{Certificate, Contents, normalize};

/// Content is held to being PEM if its name or its first line says so; a manifest that only
/// embeds some is not.
fn is_pem(path: &Path, content: &[u8]) -> bool {
    names::expected_format(path).is_some() || Contents::starts_as_pem(content)
}

/// The certificates in content bound for `path`, and its key's fingerprint.
pub fn examine(path: &Path, content: &[u8]) -> Result<(Option<Certificates>, Option<String>)> {
    let Some(Contents { certificates, key }) = read(path, content)? else {
        return Ok((None, None));
    };
    Ok((dates(&certificates), key.map(|key| key.fingerprint())))
}

fn read(path: &Path, content: &[u8]) -> Result<Option<Contents>> {
    if !is_pem(path, content) {
        return Ok(None);
    }
    let der = || {
        let certificate = Certificate::from_der(content).ok()?;
        Some(Contents { certificates: vec![certificate], key: None })
    };
    match (Contents::read(content)?.or_else(der), names::expected_format(path)) {
        (Some(contents), _) => Ok(Some(contents)),
        (None, Some(ExpectedFormat::Key)) if !content.trim_ascii().is_empty() => Ok(None),
        (None, _) => {
            let found = if content.is_empty() { "it is empty" } else { "it holds no PEM block" };
            Err(Problem::new(
                Reason::PemInvalid,
                format!("{found}, so it is not installed as {}", path.display()),
                "publish the right file; if it is ciphertext, end its name in .enc or set \
                 decrypt = true",
            ))
        }
    }
}

fn dates(certificates: &[Certificate]) -> Option<Certificates> {
    let validities = certificates.iter().map(|one| Validity {
        key: one.key_fingerprint(),
        is_ca: one.is_ca(),
        not_before: one.not_before(),
        not_after: one.not_after(),
    });
    Certificates::of(&validities.collect::<Vec<_>>())
}

/// The form of `content` that Go and OpenSSL load, if it is held to be PEM and is not in one.
pub fn cleaned(path: &Path, content: &[u8]) -> Result<Option<Secret>> {
    if is_pem(path, content) { normalize(content) } else { Ok(None) }
}

/// Goes by the blocks' labels too, since a key with a passphrase or of a rare kind is still a key.
/// Broken PEM holds neither a certificate nor a key.
pub fn summary(path: &Path, content: &[u8], now: Time) -> Summary {
    let has_content =
        !content.strip_prefix(b"\xef\xbb\xbf").unwrap_or(content).trim_ascii().is_empty();
    let Ok(Some(Contents { mut certificates, key })) = read(path, content) else {
        return Summary { has_content, ..Summary::default() };
    };
    // Or an expired CA and a future one would seem to cover the time between them.
    if certificates.iter().all(Certificate::is_ca)
        && certificates.iter().any(|ca| now <= ca.not_after())
    {
        certificates.retain(|ca| now <= ca.not_after());
    }
    let has = |label: &[u8]| content.windows(label.len()).any(|part| part == label);
    Summary {
        has_content,
        has_certificate: !certificates.is_empty() || has(b"CERTIFICATE-----"),
        has_key: key.is_some() || has(b"PRIVATE KEY-----"),
        certificates: dates(&certificates),
    }
}
