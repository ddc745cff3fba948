//! What fetched content holds, and whether it is fit to install.

use std::path::Path;

use nodekeeper_core::assets::ledger::{Certificates, Validity};
use nodekeeper_core::assets::names::{self, ExpectedFormat};
use nodekeeper_core::assets::replacement::{self, PemSummary};
use nodekeeper_core::{Problem, Reason, Result, Secret, Time};
use nodekeeper_crypto::pki::{Certificate, Contents};

/// The certificates in content bound for `path`, and its key's fingerprint. Content is held to
/// being PEM if its name or its first line says so; a manifest that only embeds some is not.
pub fn examine(path: &Path, content: &[u8]) -> Result<(Option<Certificates>, Option<String>)> {
    let expected_format = names::expected_format(path);
    if expected_format.is_none() && !Contents::starts_as_pem(content) {
        return Ok((None, None));
    }
    let der = || {
        let certificate = Certificate::from_der(content).ok()?;
        Some(Contents { certificates: vec![certificate], key: None })
    };
    let contents = Contents::read(content)?.or_else(der);
    let Contents { certificates, key } = match (contents, expected_format) {
        (Some(contents), _) => contents,
        (None, Some(ExpectedFormat::Key)) if !content.trim_ascii().is_empty() => {
            return Ok((None, None));
        }
        (None, _) => {
            let found = if content.is_empty() { "it is empty" } else { "it holds no PEM block" };
            return Err(Problem::new(
                Reason::PemInvalid,
                format!("{found}, so it is not installed as {}", path.display()),
                "publish the right file; if it is ciphertext, end its name in .enc or set \
                 decrypt = true",
            ));
        }
    };
    let validities = certificates.iter().map(|one| Validity {
        key: one.key_fingerprint(),
        is_ca: one.is_ca(),
        not_before: one.not_before(),
        not_after: one.not_after(),
    });
    Ok((Certificates::of(&validities.collect::<Vec<_>>()), key.map(|key| key.fingerprint())))
}

/// Refuses content that is worse than `old`, which is at `path` now.
pub fn check_replacement(path: &Path, old: &Secret, new: &Secret, now: Time) -> Result<()> {
    replacement::check(path, summary(path, old.expose()), summary(path, new.expose()), now)
}

/// Goes by the blocks' labels too, since a key with a passphrase or of a rare kind is still a key.
/// Broken PEM holds nothing.
fn summary(path: &Path, content: &[u8]) -> PemSummary {
    let is_pem = names::expected_format(path).is_some() || Contents::starts_as_pem(content);
    let Ok((certificates, _)) = examine(path, content) else { return PemSummary::default() };
    let has = |label: &[u8]| is_pem && content.windows(label.len()).any(|part| part == label);
    PemSummary {
        certificate: certificates.is_some() || has(b"CERTIFICATE-----"),
        key: has(b"PRIVATE KEY-----"),
        usable_until: certificates.map(|all| all.usable_until),
    }
}
