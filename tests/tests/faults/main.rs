//! The built binary under crashes, bad disks, wrong clocks and load. Each test has a quick size and,
//! with `NODEKEEPER_TEST_FULL=1`, a full one; docs/faults.md says what each requires.

mod clients;
mod clocks;
mod crashes;
mod disks;
mod durability;
mod events;
mod fleet;
mod host;
mod limits;
mod soak;
mod state;
mod store;
mod trace;
mod usage;
mod work;

use std::env;
use std::ffi::OsStr;
use std::process::Command;

use nodekeeper_tests::quick::{Node, eventually};

fn size<T>(quick: T, full: T) -> T {
    if env::var_os("NODEKEEPER_TEST_FULL").is_some_and(|value| value == "1") { full } else { quick }
}

fn rng() -> fastrand::Rng {
    let seed = env::var("NODEKEEPER_TEST_SEED");
    fastrand::Rng::with_seed(seed.map_or(1, |seed| seed.parse().expect("a number as the seed")))
}

/// `command`, run by a program such as `strace` or `prlimit`.
fn under(program: &str, arguments: &[impl AsRef<OsStr>], command: &Command) -> Command {
    let mut outer = Command::new(nodekeeper_tests::lab::program(program));
    outer.args(arguments).arg(command.get_program()).args(command.get_args());
    outer.current_dir("/").env_clear().envs(variables(command));
    outer
}

fn variables(command: &Command) -> impl Iterator<Item = (&OsStr, &OsStr)> {
    command.get_envs().filter_map(|(name, value)| Some((name, value?)))
}

#[track_caller]
fn wait_for_file(node: &Node, path: &str, content: &str) {
    eventually(&format!("the right content in {path}"), || match node.try_read(path) {
        Some(found) if found == content => Ok(()),
        found => Err(format!("{found:?}")),
    });
}
