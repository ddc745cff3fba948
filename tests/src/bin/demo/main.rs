//! `cargo demo`: the real agent under a scratch root, against stand-ins on loopback.

mod control_plane;
mod reports;
mod rotation;
mod show;
mod worker;

use std::time::Instant;

use nodekeeper_tests::quick::binary;

fn main() {
    // The build is no part of the time that the demo reports.
    binary();
    let start = Instant::now();
    show::say(
        "This is the real nodekeeper, with a scratch directory as each node's disk. Stand-ins on \
         loopback play AWS and the Kubernetes API. No kubelet or static pod runs.",
    );
    worker::play();
    control_plane::play();
    rotation::play();
    println!("\nDone in {:.0?}. The scratch directories are removed.", start.elapsed());
}
