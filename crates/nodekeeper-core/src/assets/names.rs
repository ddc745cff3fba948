//! What a file's name says: where a member of a set goes, whether it must be PEM, and which other
//! file holds its key.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::MAX_SET_FILES;
use crate::config::Decrypt;
use crate::{Problem, Reason, Result, text};

/// Leaves room in a name of 255 bytes for the marks of a staged file.
const MAX_NAME: usize = 230;
/// The most parts that a member's name may have.
pub const MAX_DEPTH: usize = 16;

/// Where the member `name`, relative to its set's source, is installed.
pub fn place(dir: &Path, name: &str, decrypt: Decrypt) -> Result<PathBuf> {
    let drops_suffix = decrypt != Decrypt::Never && Decrypt::ByName.applies_to(name);
    let kept = if drops_suffix { &name[..name.len() - ".enc".len()] } else { name };
    if kept.split('/').all(is_plain_part) && kept.split('/').count() <= MAX_DEPTH {
        return Ok(dir.join(kept));
    }
    Err(Problem::new(
        Reason::UnsafeName,
        format!("{} is not a plain name under {}", text::quoted(name), dir.display()),
        format!(
            "rename it: no `..`, `.`, empty part or control character, and at most {MAX_DEPTH} \
             parts of {MAX_NAME} bytes"
        ),
    ))
}

fn is_plain_part(part: &str) -> bool {
    !matches!(part, "" | "." | "..")
        && part.len() <= MAX_NAME
        && !part.chars().any(char::is_control)
        && !part.ends_with(".nodekeeper-tmp")
}

/// Each member by where it is installed, unless the set is empty, too large or overlaps itself.
pub fn arrange<T>(members: Vec<(PathBuf, T)>) -> Result<BTreeMap<PathBuf, T>> {
    if members.is_empty() {
        let remedy = "put the files at that source";
        return Err(Problem::new(Reason::SetEmpty, "it matches nothing", remedy));
    }
    if members.len() > MAX_SET_FILES {
        let message = format!("it matches more than the limit of {MAX_SET_FILES} files");
        return Err(Problem::new(Reason::LimitExceeded, message, "narrow the source"));
    }
    let mut arranged = BTreeMap::new();
    for (path, member) in members {
        if arranged.insert(path.clone(), member).is_some() {
            return Err(overlap(&path));
        }
    }
    // Paths sort by component, so a file's would-be children follow it directly.
    for (file, next) in arranged.keys().zip(arranged.keys().skip(1)) {
        if next.starts_with(file) {
            return Err(overlap(file));
        }
    }
    Ok(arranged)
}

fn overlap(path: &Path) -> Problem {
    let message = format!("two of its files both need {}", path.display());
    Problem::new(Reason::PathConflict, message, "rename or remove one of them at the source")
}

/// What an installed name promises about the content.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExpectedFormat {
    /// PEM, or one certificate as DER.
    Pem,
    /// PEM, or a key of some other kind.
    Key,
}

pub fn expected_format(path: &Path) -> Option<ExpectedFormat> {
    match path.extension()?.to_ascii_lowercase().to_str()? {
        "pem" | "crt" | "cer" | "cert" => Some(ExpectedFormat::Pem),
        "key" => Some(ExpectedFormat::Key),
        _ => None,
    }
}

/// The directory and the stem that a certificate and its key share under the usual names:
/// `/p/a.pem` and `/p/a-key.pem` both give `/p` and `a`. `None` if the name is not that of PEM.
pub fn pair(path: &Path) -> Option<(&Path, String)> {
    expected_format(path)?;
    let stem = path.file_stem()?.to_str()?.to_ascii_lowercase();
    let (front, last_word) = stem.rsplit_once(['-', '_', '.']).unwrap_or(("", &stem));
    let ends_with_role = matches!(last_word, "key" | "privkey" | "cert" | "crt" | "fullchain");
    let shared_stem = if ends_with_role { front } else { &stem };
    Some((pair_dir(path.parent()?), shared_stem.to_owned()))
}

/// The directory that counts for pairing: `certs` and `private` count as the one that holds them.
pub fn pair_dir(dir: &Path) -> &Path {
    match dir.parent() {
        Some(parent) if dir.ends_with("certs") || dir.ends_with("private") => parent,
        _ => dir,
    }
}

/// Which half of a pair a file is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Certificate,
    Key,
}

/// The half that a file's name says it is, if it says.
pub fn role(path: &Path) -> Option<Role> {
    let name = path.file_name()?.to_str()?.to_ascii_lowercase();
    match name.trim_end_matches(".pem").rsplit(['-', '_', '.']).next()? {
        "key" | "privkey" => Some(Role::Key),
        "crt" | "cer" | "cert" | "fullchain" => Some(Role::Certificate),
        _ => None,
    }
}

/// The directories in which the files of a [`pair`] in `dir` may lie.
pub fn pair_dirs(dir: &Path) -> [PathBuf; 3] {
    [dir.to_owned(), dir.join("certs"), dir.join("private")]
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_suffix_goes_only_from_what_is_decrypted() {
        let at = |name, decrypt| place(Path::new("/d"), name, decrypt).unwrap();
        assert_eq!(at("etcd/a.pem.ENC", Decrypt::ByName), Path::new("/d/etcd/a.pem"));
        assert_eq!(at("a.enc", Decrypt::Never), Path::new("/d/a.enc"));
        assert_eq!(at("a", Decrypt::Always), Path::new("/d/a"));
    }

    #[test]
    fn members_may_not_overlap() {
        let reason = |paths: &[&str]| {
            arrange(paths.iter().map(|path| (path.into(), ())).collect()).err().map(|p| p.reason)
        };
        assert_eq!(reason(&["/d/a", "/d/a.b", "/d/ab/c"]), None);
        assert_eq!(reason(&["/d/a", "/d/a"]), Some(Reason::PathConflict));
        assert_eq!(reason(&["/d/a", "/d/a.b", "/d/a/b"]), Some(Reason::PathConflict));
        assert_eq!(reason(&[]), Some(Reason::SetEmpty));
    }

    #[test]
    fn the_usual_names_pair_up() {
        let paired = |a: &str, b: &str| {
            pair(Path::new(a)).is_some_and(|name| Some(name) == pair(Path::new(b)))
        };
        assert!(paired("/p/etcd-client.crt", "/p/etcd-client.key"));
        assert!(paired("/p/worker.pem", "/p/Worker-Key.PEM"));
        assert!(paired("/p/a_cert.pem", "/p/a_key.pem"));
        assert!(paired("/p/fullchain.pem", "/p/privkey.pem"));
        assert!(paired("/ssl/certs/a.crt", "/ssl/private/a.key"));
        assert!(!paired("/p/ca.crt", "/p/etcd/ca.key"));
        assert!(!paired("/p/worker-ca.pem", "/p/worker-key.pem"));
        assert!(!paired("/p/sa.pub", "/p/sa.key"));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn no_name_leads_out_of_the_directory(name in r"(/|\.|\.\.|\.enc|a|é|\n){0,6}") {
            if let Ok(path) = place(Path::new("/d"), &name, Decrypt::ByName) {
                let inside = path.to_str().unwrap().strip_prefix("/d/").unwrap();
                prop_assert!(inside.split('/').all(|part| !matches!(part, "" | "." | "..")));
            }
        }
    }
}
