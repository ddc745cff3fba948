//! What ships: the packages, the examples in them, and the configuration reference.
//! The deb's life on a booted node is in the `node` suite.

mod examples;
mod layers;
mod links;
mod reference;
mod tiers;

#[cfg(feature = "all")]
mod all;

use std::fs;
use std::path::{Path, PathBuf};

fn in_repo(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

fn example(name: &str) -> String {
    fs::read_to_string(in_repo("packaging/examples").join(name)).unwrap()
}
