//! The tests that need root, other software or a long wait: `tests/run --all`.

mod clocks;
mod crashes;
mod disks;
mod durability;
mod events;
mod fleet;
mod host;
mod idle;
mod limits;
mod rotation;
mod store;
mod trace;

use std::env;
use std::ffi::OsStr;
use std::process::Command;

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
