//! Whether new content may take the place of the file that is on the disk, whoever put it there.

use std::path::Path;

use super::ledger::{Certificates, Entry};
use super::status::REISSUE;
use crate::{Problem, Reason, Result, Time, text};

/// What a file holds. The default is a file that is missing or empty.
#[derive(Clone, Debug, Default)]
pub struct Summary {
    /// More than white space.
    pub has_content: bool,
    pub has_certificate: bool,
    pub has_key: bool,
    /// Its key cannot be loaded without a passphrase.
    pub needs_passphrase: bool,
    /// Those that the file holds, or that a kubeconfig embeds.
    pub certificates: Option<Certificates>,
    /// Set if it holds a certificate in a form that only OpenSSL loads.
    pub openssl_form: Option<OpensslForm>,
    /// `None` unless it looks like a kubeconfig. An error says why client-go cannot load it.
    pub kubeconfig: Option<Result<Login>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OpensslForm {
    /// A `TRUSTED CERTIFICATE` block, which Go passes over.
    Trusted,
    Der,
}

/// Whether a kubeconfig's current user has credentials.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Login {
    Credentials,
    Anonymous,
}

impl Summary {
    /// Whether its certificates are in date. A kubeconfig that embeds none cannot expire.
    fn is_valid_at(&self, now: Time) -> bool {
        match &self.certificates {
            Some(certificates) => certificates.is_valid_at(now),
            None => self.is_kubeconfig(),
        }
    }

    /// Whether it is a kubeconfig that loads.
    pub fn is_kubeconfig(&self) -> bool {
        matches!(self.kubeconfig, Some(Ok(_)))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Intent {
    /// Content that has not been at this path.
    Replace { allow_empty: bool },
    /// Content that was admitted before, and has since been changed or removed.
    Restore,
}

/// Refuses to put `new` in place of `old` if the reader of `path` would be worse off.
pub fn check(path: &Path, old: &Summary, new: &Summary, intent: Intent, now: Time) -> Result<()> {
    if let Intent::Replace { allow_empty } = intent {
        check_form(path, old, new)?;
        check_kind(path, old, new)?;
        check_passphrase(path, old, new)?;
        if old.has_content && !new.has_content && !allow_empty {
            return Err(emptied(path));
        }
        check_kubeconfig(path, old, new)?;
    }
    check_dates(path, old, new, intent, now)
}

/// Refuses certificates that are out of date, in place of valid ones.
fn check_dates(path: &Path, old: &Summary, new: &Summary, intent: Intent, now: Time) -> Result<()> {
    let Some(dates) = &new.certificates else { return Ok(()) };
    let is_same_kind = old.is_kubeconfig() == new.is_kubeconfig();
    if dates.is_valid_at(now) || !is_same_kind || !old.is_valid_at(now) {
        return Ok(());
    }
    match intent {
        Intent::Restore => Err(overridden(path)),
        Intent::Replace { .. } => Err(out_of_date(path, dates, now)),
    }
}

fn out_of_date(path: &Path, dates: &Certificates, now: Time) -> Problem {
    let path = path.display();
    if let Some(start) = dates.usable_from
        && now < start
    {
        let start = text::timestamp(start);
        return Problem::new(
            Reason::AssetNotYetValid,
            format!("the new {path} is not valid before {start}, so the old one stays"),
            "wait until then",
        );
    }
    let end = text::timestamp(dates.usable_until);
    let message = format!("the new {path} expired at {end}, so the old one stays");
    Problem::new(Reason::AssetExpired, message, REISSUE)
}

/// Refuses a form of certificate that Go cannot load. Where no certificate was, or one in the same
/// form, the reader may well be OpenSSL, and the form is allowed.
fn check_form(path: &Path, old: &Summary, new: &Summary) -> Result<()> {
    if old.certificates.is_none() {
        return Ok(());
    }
    match new.openssl_form {
        Some(OpensslForm::Trusted) if old.openssl_form.is_none() || new.certificates.is_none() => {
            Err(unloadable(path, "holds a TRUSTED CERTIFICATE block", "without -trustout"))
        }
        Some(OpensslForm::Der) if old.openssl_form != Some(OpensslForm::Der) => {
            Err(unloadable(path, "is DER rather than PEM", "with -inform der"))
        }
        _ => Ok(()),
    }
}

fn unloadable(path: &Path, cause: &str, openssl_options: &str) -> Problem {
    Problem::new(
        Reason::PemInvalid,
        format!("the new {} {cause}, which Go cannot load, so the old one stays", path.display()),
        format!(
            "pass each certificate through `openssl x509` {openssl_options}, and publish the result"
        ),
    )
}

/// Refuses a key with a passphrase, in place of one without.
fn check_passphrase(path: &Path, old: &Summary, new: &Summary) -> Result<()> {
    if !old.has_key || old.needs_passphrase || !new.needs_passphrase {
        return Ok(());
    }
    Err(Problem::new(
        Reason::PemInvalid,
        format!(
            "the new {} needs a passphrase, so the old one, which does not, stays",
            path.display()
        ),
        "publish the key without its passphrase, as `openssl pkey` prints it",
    ))
}

/// Refuses anything but a usable kubeconfig, in place of one that loads.
fn check_kubeconfig(path: &Path, old: &Summary, new: &Summary) -> Result<()> {
    let Some(Ok(before)) = old.kubeconfig else { return Ok(()) };
    let why = match &new.kubeconfig {
        Some(Ok(Login::Anonymous)) if before == Login::Credentials => "its user has no credentials",
        Some(Ok(_)) => return Ok(()),
        Some(Err(problem)) => &problem.message,
        None => "it is not a kubeconfig",
    };
    Err(unusable_kubeconfig(path, why))
}

pub fn unusable_kubeconfig(path: &Path, why: &str) -> Problem {
    let path = path.display();
    // The parser's messages start with the file's name, which this message has already.
    let why = why.strip_prefix(&format!("{path}: ")).unwrap_or(why);
    Problem::new(
        Reason::KubeconfigInvalid,
        format!("the new {path} is not usable, so the old one stays: {why}"),
        "publish the whole kubeconfig",
    )
}

/// Refuses content with no certificate or key, in place of a file that holds one.
fn check_kind(path: &Path, old: &Summary, new: &Summary) -> Result<()> {
    // Keeping either is enough, so that a file with both can be split: see `pairs::check_split`.
    let keeps = (old.has_certificate && new.has_certificate) || (old.has_key && new.has_key);
    if keeps || !(old.has_certificate || old.has_key) {
        return Ok(());
    }
    let lost = if old.has_certificate { "certificate" } else { "private key" };
    Err(Problem::new(
        Reason::PemInvalid,
        format!("the new {} holds no {lost}, so the old one stays", path.display()),
        "publish the right file; ciphertext needs a name that ends in .enc, or decrypt = true",
    ))
}

pub fn emptied(path: &Path) -> Problem {
    Problem::new(
        Reason::SourceEmpty,
        format!("the source of {} is empty, so the old content stays", path.display()),
        "publish the content again: an empty file needs allow_empty = true",
    )
}

/// Whether `found`, which someone put in place of the file `recorded`, is the better of the two.
/// `certified_by` is the source's certificate for that file, if it is a key. A key is judged by
/// that alone, because it may be written before its new certificate is.
pub fn is_override(
    recorded: &Entry,
    certified_by: Option<&Certificates>,
    found: &Summary,
    now: Time,
) -> bool {
    if let Some(dates) = recorded.certificates.as_ref().or(recorded.embedded.as_ref()) {
        let is_same_kind = recorded.embedded.is_some() == found.is_kubeconfig();
        return !dates.is_valid_at(now) && is_same_kind && found.is_valid_at(now);
    }
    match certified_by {
        Some(certificate) => !certificate.is_valid_at(now) && found.has_key,
        None => false,
    }
}

pub fn overridden(path: &Path) -> Problem {
    let path = path.display();
    let message = format!(
        "{path} was replaced on this node, and stays: the source's certificate is not valid"
    );
    Problem::new(Reason::AssetOverridden, message, REISSUE)
}

#[cfg(test)]
mod tests;
