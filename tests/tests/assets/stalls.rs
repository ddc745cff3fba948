//! A bucket, a service or a reload that is in the way of one asset is in the way of no other.

use std::time::Duration;

use nodekeeper_sim::Fault;
use nodekeeper_tests::Reporter;
use nodekeeper_tests::quick::{BUCKET, Node, holds_for};

use crate::{FILE, file, wait_for_file};

#[test]
fn stalled_buckets_hold_up_neither_a_small_nor_a_large_asset_of_a_sound_one() {
    let node = Node::new();
    let large = "large ".repeat(300_000);
    node.s3.put("sound", "small", "small");
    node.s3.put("sound", "large", &large);
    node.s3.inject(Fault::Hang.on("stalled"));
    let stalled = (0..100)
        .map(|n| file(&format!("a{n}"), &format!("s3://stalled-{}/{n}", n % 5), &format!("/{n}")));
    let sound = file("y", "s3://sound/small", "/small") + &file("z", "s3://sound/large", "/large");
    node.configure(stalled.collect::<String>() + &sound);

    let agent = node.daemon();
    wait_for_file(&node, "/small", "small");
    wait_for_file(&node, "/large", &large);
    assert!(!agent.log().contains("request-timed-out"), "they waited their turn: {}", agent.log());
    assert_eq!(agent.metric(&["limit-exceeded"]), None, "finding it large counted as a failure");
}

#[test]
fn a_stalled_kms_holds_up_no_plain_asset_of_the_same_bucket() {
    let node = Node::new();
    let encrypted = (0..40).map(|n| node.asset(&format!("a{n}"), &format!("/{n}"), "secret"));
    node.s3.put(BUCKET, "plain", "plain");
    node.configure(encrypted.collect::<String>() + &file("z", "s3://assets/plain", FILE));
    node.kms.inject(Fault::Hang);
    let agent = node.daemon();
    wait_for_file(&node, FILE, "plain");
    assert!(!agent.log().contains("request-timed-out"), "it waited its turn: {}", agent.log());
}

#[test]
fn reloads_that_come_faster_than_an_answer_do_not_keep_it_from_being_installed() {
    let node = Node::new();
    let config = node.asset("a", FILE, "secret");
    node.configure(&config);
    node.s3.set_latency(Duration::from_secs(1));
    let (agent, mut round) = (node.daemon(), 0);
    agent.wait_until("the file", |_| {
        round += 1;
        node.configure(format!("{config}refresh = '{round}h'"));
        agent.reload();
        node.exists(FILE)
    });
}

#[test]
fn a_reload_during_a_fetch_has_the_source_read_once_more() {
    let node = Node::new();
    node.configure(node.asset("a", FILE, "old"));
    node.kms.inject(Fault::Delay(Duration::from_secs(1)).once());
    let agent = node.daemon();
    agent.wait_until("the old ciphertext to be read", |_| !node.kms.requests().is_empty());
    node.upload("a.enc", "new");
    agent.reload();
    wait_for_file(&node, FILE, "new");
}

#[test]
fn a_bucket_that_names_a_pause_gets_it() {
    let node = Node::new();
    node.configure(node.asset("a", FILE, "secret"));
    node.s3.throttle(BUCKET, Duration::from_secs(120));
    let agent = node.daemon();
    agent.wait_for("assets", "failed", "throttled");
    holds_for(Duration::from_millis(1500), "it is asked once", || node.s3.requests().len() == 1);
}

#[test]
fn verified_files_are_still_trusted_after_any_wrong_configuration() {
    let node = Node::new();
    let (base, asset) = (node.asset("base", "/base", "base"), node.asset("a", FILE, "secret"));
    node.configure(format!("{base}{asset}"));
    node.apply();
    node.s3.stop();
    let wrong_digest = format!("{asset}sha256 = '{}'", "0".repeat(64));
    for wrong in ["", &asset.replace(FILE, "/typo"), &asset.replace(".a]", ".b]"), &wrong_digest] {
        node.configure(format!("{base}{wrong}"));
        let agent = node.daemon();
        agent.wait_for_reason("assets", "connect-failed");
        agent.stop();

        node.configure(format!("{base}{asset}"));
        node.reboot();
        node.daemon().wait_ready();
    }
}
