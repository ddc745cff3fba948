//! Each link in the manual leads to a page and a heading that exist.

use std::fs;
use std::path::{Path, PathBuf};

use crate::in_repo;

fn pages() -> Vec<PathBuf> {
    let entries = ["", "docs"].into_iter().flat_map(|dir| fs::read_dir(in_repo(dir)).unwrap());
    let paths = entries.map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension() == Some("md".as_ref())).collect()
}

/// As GitHub makes it of a heading.
fn anchor(heading: &str) -> String {
    let mut words = heading.trim_start_matches('#').trim().to_lowercase();
    words.retain(|c| c.is_alphanumeric() || "-_ ".contains(c));
    words.replace(' ', "-")
}

fn leads_somewhere(page: &Path, link: &str) -> bool {
    let (file, wanted) = link.split_once('#').unwrap_or((link, ""));
    let target = if file.is_empty() { page.to_owned() } else { page.with_file_name(file) };
    let Ok(text) = fs::read_to_string(target) else { return false };
    wanted.is_empty() || text.lines().any(|line| line.starts_with('#') && anchor(line) == wanted)
}

#[test]
fn no_link_is_broken() {
    let (mut links, mut broken) = (0, Vec::new());
    for page in pages() {
        for rest in fs::read_to_string(&page).unwrap().split("](").skip(1) {
            let link = rest.split(')').next().unwrap_or_default();
            links += 1;
            if !link.contains("://") && !leads_somewhere(&page, link) {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert!(links > 100 && broken.is_empty(), "{links} links: {broken:#?}");
}
