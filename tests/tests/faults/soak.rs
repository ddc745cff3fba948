//! Years of renewals and reloads in one process.

use nodekeeper_sim::Validity;
use nodekeeper_tests::Reporter;
use nodekeeper_tests::quick::{CERT_DIR, Daemon, Node, eventually};

use crate::work::SECRET;
use crate::{size, usage, wait_for_file};

/// The allocator takes memory in steps, and each thread has an arena of its own.
const SLACK_KIB: u64 = 1024;

/// Connections stay open for reuse, and the threads that resolve names linger.
const SPARE: usize = 6;

fn held(agent: &Daemon) -> [usize; 3] {
    [usage::descriptors(agent), usage::status(agent, "Threads") as usize, usage::watches(agent)]
}

#[test]
fn memory_descriptors_threads_and_watches_stay_flat() {
    let (node, rounds) = (Node::new(), size(60, 1000));
    node.join(Validity::fresh());
    let agent = node.daemon();
    agent.wait_healthy();

    let mut warm = None;
    for round in 1..=rounds {
        let content = format!("edition {round}");
        let cloud_config = format!("[cloud_config.global]\nVPC = 'vpc-{round}'");
        node.configure(node.asset("secret", SECRET, &content) + &cloud_config);
        agent.reload();
        wait_for_file(&node, SECRET, &content);
        node.run("renew").exits(0);
        if round % (rounds / 5) == 0 {
            agent.wait_healthy();
            let (memory, held) = (usage::status(&agent, "RssAnon"), held(&agent));
            println!("round {round}: {memory} KiB; descriptors, threads, watches: {held:?}");
            warm.get_or_insert((memory, held));
        }
    }
    assert_eq!(node.api.csrs().len(), rounds);
    assert!(node.list(CERT_DIR).len() <= 4, "{:?}", node.list(CERT_DIR));

    let (warm_memory, warm_held) = warm.unwrap();
    eventually("no more to be held than after the first fifth", || {
        let (memory, held) = (usage::status(&agent, "RssAnon"), held(&agent));
        let is_flat = held.iter().zip(warm_held).all(|(now, warm)| *now <= warm + SPARE);
        let seen = format!("{memory} KiB and {held:?}, after {warm_memory} KiB and {warm_held:?}");
        (is_flat && memory <= warm_memory + SLACK_KIB).then_some(()).ok_or(seen)
    });
}
