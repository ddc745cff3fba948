//! The most memory that the daemon takes for 1 GiB of assets.

use std::fs;
use std::process::Command;
use std::time::Duration;

use nodekeeper_tests::Reporter;
use nodekeeper_tests::lab::program;
use nodekeeper_tests::quick::{BUCKET, Daemon, Node, unit_variables};

use crate::measure::{Table, megabytes};

const MIB: usize = 1 << 20;
const TOTAL: usize = 1024 * MIB;
const TARGET: f64 = 150.0;
/// Long enough for every asset to be fetched again.
const SECOND_ROUND: Duration = Duration::from_secs(15);

#[derive(Clone, Copy)]
enum Shape {
    /// Single files of this many MiB.
    Files(usize),
    /// Sets of the largest size, of files of the largest size.
    Sets,
}

pub fn assets(table: &mut Table) {
    for shape in [Shape::Files(1), Shape::Files(16), Shape::Sets] {
        for (from, source) in [("local", "/srv".to_owned()), ("from S3", format!("s3://{BUCKET}"))]
        {
            for is_full in [false, true] {
                let peak = peak(&publish(shape, &source), is_full);
                let size = match shape {
                    Shape::Files(size) => format!("files of {size} MiB"),
                    Shape::Sets => "sets of 64 MiB".to_owned(),
                };
                let disk = if is_full { ", disk full" } else { "" };
                let what = format!("Peak for 1 GiB in {size}, {from}{disk}");
                table.check(&what, format!("{peak:.0} MB"), "150 MB", peak < TARGET);
            }
        }
    }
}

/// Every asset has the same source, which the agent makes no use of.
fn publish(shape: Shape, source: &str) -> Node {
    let node = Node::new();
    let (size, members, name, key) = match shape {
        Shape::Files(size) => (size * MIB, 1, "in/0", "path"),
        Shape::Sets => (16 * MIB, 4, "in/", "dir"),
    };
    let mut content = vec![0; size];
    fastrand::Rng::with_seed(1).fill(&mut content);
    for member in 0..members {
        node.write(&format!("/srv/in/{member}"), &content);
        node.s3.put(BUCKET, &format!("in/{member}"), &content);
    }
    let asset = |n| format!("assets.a{n} = {{ source = '{source}/{name}', {key} = '/out/{n}' }}\n");
    node.configure((0..TOTAL / size / members).map(asset).collect::<String>());
    fs::create_dir(node.path("/out")).expect("a directory");
    node
}

/// Over a first boot and a reload.
fn peak(node: &Node, is_full: bool) -> f64 {
    let mut command = node.command("run");
    if is_full {
        command = on_a_small_disk(node, &command);
    }
    let daemon = Daemon::start(command.envs(unit_variables()), node.health());
    if is_full {
        daemon.wait_for("assets", "failed", "disk-full");
    } else {
        daemon.wait_healthy();
    }
    daemon.reload();
    std::thread::sleep(SECOND_ROUND);
    megabytes(daemon.pid(), "VmHWM:")
}

/// `command` in namespaces of its own, in which no asset fits in `/out`.
fn on_a_small_disk(node: &Node, command: &Command) -> Command {
    let script =
        format!(r#"{} -t tmpfs -o size=4k full "$0" && exec "$@""#, program("mount").display());
    let mut outer = Command::new(program("unshare"));
    outer.args(["--map-root-user", "--mount", "/bin/sh", "-c", &script]).arg(node.path("/out"));
    outer.arg(command.get_program()).args(command.get_args()).env_clear();
    outer.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    outer
}
