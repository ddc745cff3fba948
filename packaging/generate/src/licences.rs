//! The licences of the crates in the shipped binary: the check, and the notice that goes with it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use serde_json::Value;
use spdx::{Expression, ParseMode};

use crate::Result;

/// Licences that ask for no more than their notice to be passed on.
const ALLOWED: &[&str] = &[
    "0BSD",
    "Apache-2.0",
    "BSD-2-Clause",
    "BSD-3-Clause",
    "BSL-1.0",
    "CC0-1.0",
    "ISC",
    "MIT",
    "MIT-0",
    "Unicode-3.0",
    "Zlib",
];

pub struct Crate {
    /// With its version.
    name: String,
    licence: String,
    repository: String,
    /// Of the licence and notice files that it comes with.
    texts: Vec<String>,
}

/// Other people's crates that are linked into `program` for this target.
pub fn bundled(program: &str, target: &str) -> Result<Vec<Crate>> {
    // `metadata` alone would add what the tests' features pull in.
    let tree = ["tree", "-p", program, "-e", "normal,no-proc-macro", "--prefix", "none"];
    let tree = cargo(&[&tree[..], &["--target", target]].concat())?;
    let linked: BTreeSet<_> = tree.lines().filter_map(|line| line.split(" (").next()).collect();

    let metadata = cargo(&["metadata", "--format-version", "1", "--filter-platform", target])?;
    let metadata: Value = serde_json::from_str(&metadata)?;
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let mut crates = Vec::new();
    for package in metadata["packages"].as_array().into_iter().flatten() {
        let name = format!("{} v{}", text(&package["name"]), text(&package["version"]));
        if linked.contains(name.as_str()) && !package["source"].is_null() {
            crates.push(Crate {
                name,
                licence: text(&package["license"]),
                repository: text(&package["repository"]),
                texts: texts(&Path::new(&text(&package["manifest_path"])).with_file_name(""))?,
            });
        }
    }
    if crates.is_empty() {
        return Err("cargo tree and cargo metadata name no crate in common".into());
    }
    Ok(crates)
}

fn cargo(args: &[&str]) -> Result<String> {
    let cargo = env::var_os("CARGO").unwrap_or("cargo".into());
    let output = Command::new(cargo).args(args).args(["--locked", "--color", "never"]).output()?;
    if !output.status.success() {
        let why = String::from_utf8_lossy(&output.stderr);
        return Err(format!("cargo {} failed: {why}", args.join(" ")).into());
    }
    Ok(String::from_utf8(output.stdout)?)
}

fn texts(dir: &Path) -> Result<Vec<String>> {
    let mut texts = BTreeSet::new();
    for entry in fs::read_dir(dir)? {
        let path = entry?.path();
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
        let is_licence = ["licen", "copying", "copyright", "notice"].map(|s| name.starts_with(s));
        if is_licence.contains(&true) && path.is_file() {
            let text = String::from_utf8_lossy(&fs::read(&path)?).replace("\r\n", "\n");
            texts.insert(text.trim_matches('\n').to_owned());
        }
    }
    Ok(texts.into_iter().collect())
}

pub fn check(crates: &[Crate]) -> Result<()> {
    let refused = crates.iter().filter(|it| !is_allowed(&it.licence));
    let refused: Vec<_> = refused.map(|it| format!("{} ({:?})", it.name, it.licence)).collect();
    if refused.is_empty() {
        return Ok(());
    }
    let remedy = format!("use another crate, or add the licence to ALLOWED in {}", file!());
    Err(format!("the licence of {} is not allowed: {remedy}", refused.join(", ")).into())
}

fn is_allowed(licence: &str) -> bool {
    // Lax, because older crates write `MIT/Apache-2.0`.
    Expression::parse_mode(licence, ParseMode::LAX).is_ok_and(|expression| {
        expression.evaluate(|term| term.license.id().is_some_and(|id| ALLOWED.contains(&id.name)))
    })
}

/// Every crate with its licence, then each distinct text once.
pub fn notice(crates: &[Crate]) -> String {
    let mut notice = String::from(
        "nodekeeper is linked with the Rust standard library (MIT OR Apache-2.0) and these crates.\n\
         Their licence files follow. For a crate that comes with none, the standard text of its\n\
         licence applies, and its repository names the copyright holders.\n\n",
    );
    let mut users = BTreeMap::<_, Vec<_>>::new();
    for it in crates {
        notice += &format!("{}: {}\n", it.name, it.licence);
        if it.texts.is_empty() {
            notice += &format!("    {}\n", it.repository);
        }
        it.texts.iter().for_each(|text| users.entry(text).or_default().push(it.name.as_str()));
    }
    let rule = "=".repeat(80);
    for (text, names) in users {
        notice += &format!("\n{rule}\n{}\n{rule}\n\n{text}\n", names.join("\n"));
    }
    notice
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample(name: &str, licence: &str, texts: &[&str]) -> Crate {
        let texts = texts.iter().map(ToString::to_string).collect();
        Crate {
            name: name.into(),
            licence: licence.into(),
            repository: "https://git.test".into(),
            texts,
        }
    }

    #[test]
    fn one_allowed_choice_is_enough() {
        for licence in ["MIT", "MIT/Apache-2.0", "GPL-2.0-only OR MIT", "ISC AND (Zlib OR MPL-2.0)"]
        {
            assert!(is_allowed(licence), "{licence}");
        }
    }

    #[test]
    fn a_copyleft_unknown_or_missing_licence_is_refused_by_name() {
        for licence in ["GPL-3.0-only", "MIT AND LGPL-2.1-only", "LicenseRef-Own", "ask us", ""] {
            let crates = [sample("fine v1", "MIT", &[]), sample("odd v2", licence, &[])];
            let error = check(&crates).unwrap_err().to_string();
            assert!(error.contains("odd v2") && !error.contains("fine v1"), "{error}");
        }
    }

    #[test]
    fn the_notice_holds_a_shared_text_once_and_credits_a_crate_that_has_none() {
        let with = |name| sample(name, "MIT", &["Permission is granted"]);
        let notice = notice(&[with("a v1"), with("b v1"), sample("c v1", "ISC", &[])]);
        assert_eq!(notice.matches("Permission is granted").count(), 1);
        assert!(
            notice.contains("a v1\nb v1\n") && notice.contains("c v1: ISC\n    https://git.test")
        );
    }
}
