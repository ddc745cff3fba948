//! The built binary under crashes, bad disks, wrong clocks and load. Each test has a small size and,
//! with `NODEKEEPER_TEST_FULL=1`, a full one; docs/testing.md says what each requires.

mod clients;
mod host;
mod soak;
mod state;
mod usage;
mod work;

#[cfg(feature = "all")]
mod all;

use std::env;

use nodekeeper_tests::quick::{Node, eventually};

fn size<T>(small: T, full: T) -> T {
    if env::var_os("NODEKEEPER_TEST_FULL").is_some_and(|value| value == "1") { full } else { small }
}

#[track_caller]
fn wait_for_file(node: &Node, path: &str, content: &str) {
    eventually(&format!("the right content in {path}"), || match node.try_read(path) {
        Some(found) if found == content => Ok(()),
        found => Err(format!("{found:?}")),
    });
}
