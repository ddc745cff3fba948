//! Looking at sources again: at start, on SIGHUP and on the interval, for as little as possible.

use nodekeeper_sim::{Fault, Listen, S3};
use nodekeeper_tests::Reporter;
use nodekeeper_tests::quick::{BUCKET, Node};

use crate::{FILE, file, in_dir, set, wait_for_file};

#[test]
fn unchanged_sources_cost_a_conditional_get_a_listing_and_no_write() {
    let node = Node::new();
    node.upload("ssl/a.enc", "a");
    node.upload("ssl/b.enc", "b");
    node.write("/srv/local.enc", node.kms.encrypt("local", &[]));
    let local = file("local", "/srv/local.enc", "/local");
    node.configure(node.asset("one", FILE, "one") + &set("s3://assets/ssl/") + &local);
    node.apply();
    let before = node.snapshot().without("/run");

    node.s3.clear_requests();
    node.apply();
    before.assert_same(&node.snapshot().without("/run"));
    let requests = node.s3.requests();
    let listings = requests.iter().filter(|r| r.query("list-type").is_some()).count();
    let conditional = requests.iter().filter(|r| r.header("if-none-match").is_some()).count();
    assert_eq!((requests.len(), listings, conditional), (2, 1, 1));
    assert_eq!(node.kms.requests().len(), 4);

    node.upload("ssl/b.enc", "new");
    node.apply();
    assert_eq!((node.read(&in_dir("b")).as_str(), node.kms.requests().len()), ("new", 5));
}

#[test]
fn new_ciphertext_for_the_same_content_rewrites_nothing() {
    let node = Node::new();
    node.configure(node.asset("a", FILE, "same"));
    node.apply();
    let before = node.snapshot().under(FILE);
    node.upload("a.enc", "same");
    node.apply();
    assert_eq!(node.kms.requests().len(), 2);
    before.assert_same(&node.snapshot().under(FILE));
}

#[test]
fn the_interval_finds_a_change_and_asks_kms_only_then() {
    let node = Node::new();
    node.configure(node.asset("a", FILE, "old") + "refresh = \"1s\"");
    let agent = node.daemon();
    agent.wait_until("two refreshes", |_| node.s3.requests().len() >= 3);
    let requests = node.s3.requests();
    assert!(requests[2].time - requests[1].time >= time::Duration::milliseconds(900));
    assert_eq!(node.kms.requests().len(), 1);

    node.upload("a.enc", "new");
    wait_for_file(&node, FILE, "new");
}

#[test]
fn sighup_finds_new_content_and_new_sources() {
    let node = Node::new();
    node.configure(node.asset("a", FILE, "old"));
    let agent = node.daemon();
    agent.wait_healthy();
    node.upload("a.enc", "new");
    agent.reload();
    wait_for_file(&node, FILE, "new");

    node.s3.put(BUCKET, "moved", "moved");
    node.configure(file("a", "s3://assets/moved", FILE) + &node.asset("b", "/b", "added"));
    agent.reload();
    wait_for_file(&node, FILE, "moved");
    wait_for_file(&node, "/b", "added");

    node.configure("");
    agent.reload();
    agent.wait_for("assets", "ok", "no-assets");
    assert_eq!(node.read(FILE), "moved");
}

#[test]
fn a_failed_refresh_degrades_keeps_the_file_and_finishes_by_itself() {
    let node = Node::new();
    let mut content = "first";
    node.configure(node.asset("a", FILE, content));
    let agent = node.daemon();
    agent.wait_healthy();
    for (service, fault, reason) in [
        (&*node.s3, Fault::CutOff, "bad-reply"),
        (&*node.s3, Fault::reply(503, "<Error><Code>SlowDown</Code></Error>"), "throttled"),
        (&*node.kms, Fault::reply(500, ""), "service-unavailable"),
        (&*node.kms, Fault::Nonsense, "bad-reply"),
    ] {
        service.inject(fault);
        node.upload("a.enc", reason);
        agent.reload();
        agent.wait_for("assets", "degraded", reason);
        assert_eq!((node.read(FILE).as_str(), agent.get("/readyz").code), (content, 200));
        service.heal();
        agent.wait_healthy();
        content = reason;
        assert_eq!(node.read(FILE), content);
    }
}

#[test]
fn one_dropped_connection_or_internal_error_is_no_alarm() {
    let node = Node::new();
    node.configure(node.asset("a", FILE, "first"));
    let agent = node.daemon();
    agent.wait_healthy();
    for (service, fault, content) in [
        (&*node.s3, Fault::Close, "second"),
        (&*node.s3, Fault::reply(503, "<Error><Code>SlowDown</Code></Error>"), "third"),
        (&*node.kms, Fault::reply(500, ""), "fourth"),
    ] {
        service.inject(fault.once());
        node.upload("a.enc", content);
        agent.reload();
        wait_for_file(&node, FILE, content);
    }
    agent.stop().never_says("degraded");

    // The second attempt is waited for.
    node.s3.inject(Fault::Close.once());
    node.upload("a.enc", "last");
    node.apply();
    assert_eq!(node.read(FILE), "last");
}

#[test]
fn a_new_endpoint_is_asked_as_soon_as_it_is_loaded() {
    let node = Node::new();
    let asset = node.asset("a", FILE, "from the first endpoint");
    node.configure(&asset);
    let agent = node.daemon();
    agent.wait_healthy();
    // Several times, since the steps race to see a reload.
    for round in 0..8 {
        let (s3, content) = (S3::start(Listen::default(), "eu-west-1"), format!("from {round}"));
        s3.put(BUCKET, "a.enc", node.kms.encrypt(&content, &[]));
        node.configure(format!("aws.endpoints.s3 = \"{}\"\n{asset}", s3.url()));
        agent.reload();
        wait_for_file(&node, FILE, &content);

        node.configure(&asset);
        agent.reload();
        wait_for_file(&node, FILE, "from the first endpoint");
    }
}

#[test]
fn files_are_fetched_anew_when_imds_names_another_instance() {
    let node = Node::new();
    node.configure(node.asset("a", FILE, "secret"));
    node.apply();
    // A clone that kept the firmware's ID, so the stored identity serves until IMDS answers.
    node.imds.stop();
    node.imds.update(|instance| instance.id = "i-0fedcba9876543210".into());
    let agent = node.daemon();
    agent.wait_ready();
    node.imds.restart();
    agent.wait_until("a fetch of its own", |_| node.kms.requests().len() == 2);
    agent.wait_healthy();
}

#[test]
fn an_asset_in_trouble_holds_up_no_other() {
    let node = Node::new();
    node.configure(file("a", "s3://assets/absent", "/a") + &node.asset("b", FILE, "secret"));
    node.run("apply --timeout 50s").exits(1).says("asset a: s3://assets/absent");
    assert_eq!(node.read(FILE), "secret");
}
