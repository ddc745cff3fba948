//! What fetched content holds, and whether it is fit to install.

use std::path::Path;

use nodekeeper_core::assets::kubeconfig;
use nodekeeper_core::assets::ledger::{Certificates, Validity};
use nodekeeper_core::assets::names::{self, ExpectedFormat};
use nodekeeper_core::assets::replacement::{Login, OpensslForm, Summary};
use nodekeeper_core::assets::wrapping::{self, Wrapped};
use nodekeeper_core::node::kubeconfig::{Blob, Kubeconfig, User};
use nodekeeper_core::{KeyFingerprint, Problem, Reason, Result, Secret, Time};
use nodekeeper_crypto::pki::{Certificate, Contents, Pair, PrivateKey, certificates, normalize};

/// Content must be sound PEM if its name or its first line says that it is PEM. A manifest that
/// only embeds some is not checked.
fn is_pem(path: &Path, content: &[u8]) -> bool {
    names::expected_format(path).is_some() || Contents::starts_as_pem(content)
}

/// The certificates in content bound for `path`, and its key's fingerprint.
pub fn examine(
    path: &Path,
    content: &[u8],
) -> Result<(Option<Certificates>, Option<KeyFingerprint>)> {
    let Contents { certificates, key } = match read(path, content) {
        Ok(Some(contents)) => contents,
        // Admission judges wrapped content, since that depends on what is installed.
        Err(problem) if wrapped(path, content).is_none() => return Err(problem),
        Ok(None) | Err(_) => return Ok((None, None)),
    };
    Ok((dates(&certificates), key.map(|key| key.fingerprint())))
}

/// Parses the certificates and the key. Returns `None` for content that need not be PEM and is not.
fn read(path: &Path, content: &[u8]) -> Result<Option<Contents>> {
    if !is_pem(path, content) {
        return Ok(None);
    }
    if let Some(contents) = Contents::read(content)? {
        return Ok(Some(contents));
    }
    if let Ok(certificate) = Certificate::from_der(content) {
        return Ok(Some(Contents { certificates: vec![certificate], key: None }));
    }
    // A file named `.key` may hold a symmetric key, which has no form to check.
    let is_named_as_key = names::expected_format(path) == Some(ExpectedFormat::Key);
    if is_named_as_key && !content.trim_ascii().is_empty() {
        return Ok(None);
    }
    let found = if content.is_empty() { "it is empty" } else { "it holds no PEM block" };
    Err(Problem::new(
        Reason::PemInvalid,
        format!("{found}, so it is not installed as {}", path.display()),
        "publish the right file; ciphertext needs a name that ends in .enc, or decrypt = true",
    ))
}

fn dates(certificates: &[Certificate]) -> Option<Certificates> {
    let validities = certificates.iter().map(|one| Validity {
        key: one.key_fingerprint().clone(),
        is_ca: one.is_ca(),
        not_before: one.not_before(),
        not_after: one.not_after(),
    });
    Certificates::of(&validities.collect::<Vec<_>>())
}

/// Rewrites PEM that Go or OpenSSL would not load. Returns `None` if `content` can stay as it is,
/// and fails if no rewriting can mend it.
pub fn cleaned(path: &Path, content: &[u8]) -> Result<Option<Secret>> {
    if is_pem(path, content) && wrapped(path, content).is_none() {
        normalize(content)
    } else {
        Ok(None)
    }
}

/// Whether a fetch would clean `content`. An older version may have installed it as it is.
pub fn is_unfit(path: &Path, content: &[u8]) -> bool {
    matches!(cleaned(path, content), Ok(Some(_)))
}

/// The wrapping of a key or certificate in a file that should hold it bare.
/// Under any other name, such as a manifest's, a wrapping may be just what the reader wants.
pub fn wrapped(path: &Path, content: &[u8]) -> Option<Wrapped> {
    // `.pub` promises no format, since SSH uses it too, but kubeadm's `sa.pub` is PEM.
    let is_public_key = path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("pub"));
    if is_public_key || is_pem(path, content) {
        return wrapping::find(content, Contents::is_der);
    }
    None
}

/// Says what `content` holds, for the comparison of an old file with a new one. Broken PEM holds
/// neither a certificate nor a key.
pub fn summary(path: &Path, content: &[u8], now: Time) -> Summary {
    let without_bom = content.strip_prefix(b"\xef\xbb\xbf").unwrap_or(content);
    let has_content = !without_bom.trim_ascii().is_empty();
    let mut summary = Summary { has_content, ..Summary::default() };
    if kubeconfig::may_be_one(content) {
        match load_kubeconfig(path, content) {
            Ok(loaded) => {
                summary.certificates = loaded.certificates;
                summary.kubeconfig = Some(Ok(loaded.login));
                return summary;
            }
            // PEM with text around its blocks can look like a broken kubeconfig.
            Err(_) if is_pem(path, content) => {}
            Err(problem) => {
                summary.kubeconfig = Some(Err(problem));
                return summary;
            }
        }
    }
    match read(path, content) {
        Ok(Some(contents)) => pem_summary(content, contents, now),
        _ => summary,
    }
}

/// Goes by the blocks' labels too, since a key with a passphrase or of a rare kind is still a key.
fn pem_summary(content: &[u8], contents: Contents, now: Time) -> Summary {
    let certificates = without_expired_cas(contents.certificates, now);
    let has_trusted_block = Contents::has_trusted_certificate(content);
    let openssl_form = if certificates.first().is_some_and(|first| first.der() == content) {
        Some(OpensslForm::Der)
    } else if has_trusted_block {
        Some(OpensslForm::Trusted)
    } else {
        None
    };
    let has_encrypted_key =
        contains(content, b"ENCRYPTED PRIVATE KEY-----") || contains(content, b"4,ENCRYPTED");
    Summary {
        has_content: true,
        has_certificate: !certificates.is_empty()
            || has_trusted_block
            || contains(content, b"X509 CERTIFICATE-----"),
        has_key: contents.key.is_some() || contains(content, b"PRIVATE KEY-----"),
        needs_passphrase: contents.key.is_none() && has_encrypted_key,
        certificates: dates(&certificates),
        openssl_form,
        kubeconfig: None,
    }
}

/// Drops the expired members of a bundle of CAs, unless all have expired. Otherwise an expired CA
/// and a future one would seem to cover the time between them.
fn without_expired_cas(mut certificates: Vec<Certificate>, now: Time) -> Vec<Certificate> {
    let is_bundle = certificates.iter().all(Certificate::is_ca);
    if is_bundle && certificates.iter().any(|ca| now <= ca.not_after()) {
        certificates.retain(|ca| now <= ca.not_after());
    }
    certificates
}

fn contains(content: &[u8], text: &[u8]) -> bool {
    content.windows(text.len()).any(|part| part == text)
}

/// The dates of the certificates in a kubeconfig that loads.
pub fn embedded(path: &Path, content: &[u8]) -> Option<Certificates> {
    if !kubeconfig::may_be_one(content) {
        return None;
    }
    load_kubeconfig(path, content).ok()?.certificates
}

struct LoadedKubeconfig {
    login: Login,
    /// The dates of the client certificate and the CAs that it embeds.
    certificates: Option<Certificates>,
}

/// Loads the current context and what it embeds. The files that it names are not read, since they
/// may not have been installed yet.
fn load_kubeconfig(path: &Path, content: &[u8]) -> Result<LoadedKubeconfig> {
    let parsed = Kubeconfig::parse(path, content)?;
    let cas = inline("certificate-authority-data", parsed.ca.as_ref(), certificates)?;
    let chain = client_chain(&parsed.user)?;
    let all_dates = [chain, cas].into_iter().flatten().filter_map(|found| dates(&found));
    let has_credentials = kubeconfig::has_credentials(&parsed, content);
    Ok(LoadedKubeconfig {
        login: if has_credentials { Login::Credentials } else { Login::Anonymous },
        certificates: all_dates.reduce(Certificates::limited_by),
    })
}

/// Returns the user's embedded certificates, having checked that an embedded key belongs to them.
fn client_chain(user: &User) -> Result<Option<Vec<Certificate>>> {
    let User::Certificate { certificate, key } = user else { return Ok(None) };
    let chain = inline("client-certificate-data", Some(certificate), certificates)?;
    let key = inline("client-key-data", Some(key), PrivateKey::from_pem)?;
    if let Some(chain) = &chain
        && let Some(key) = key
    {
        Pair::new(chain.clone(), key)?;
    }
    Ok(chain)
}

/// Has `read` parse the PEM that a kubeconfig embeds in `field`, if any. Embedded PEM is never
/// cleaned, so it must load as it is.
fn inline<T>(field: &str, blob: Option<&Blob>, read: fn(&[u8]) -> Result<T>) -> Result<Option<T>> {
    let Some(Blob::Inline(pem)) = blob else { return Ok(None) };
    let loaded = match normalize(pem.expose()) {
        Ok(None) => read(pem.expose()),
        Ok(Some(_cleaned)) => {
            Err(Problem::new(Reason::PemInvalid, "it is not plain PEM", "encode it again"))
        }
        Err(problem) => Err(problem),
    };
    loaded.map(Some).map_err(|problem| problem.about(field))
}
