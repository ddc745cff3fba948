//! Sets: local globs and S3 prefixes.

use std::fs;

use nodekeeper_sim::Validity;
use nodekeeper_tests::Reporter;
use nodekeeper_tests::quick::{BUCKET, NAME, Node};

use crate::{DIR, file, in_dir, refused, set, wait_for_file};

#[test]
fn a_kube_aws_directory_is_decrypted_in_place_and_followed() {
    let node = Node::new();
    let worker = node.ca.node(NAME, Validity::fresh());
    let files = [
        ("ca.pem", node.ca.cert_pem()),
        ("worker-key.pem", &worker.key_pem),
        ("worker.pem", &worker.cert_pem),
    ];
    let save = |name: &str, content: &str| {
        node.write(&in_dir(&format!("{name}.enc")), node.kms.encrypt(content, &[]));
    };
    files.iter().for_each(|(name, content)| save(name, content));
    save("token", "not matched");
    node.configure(set("/etc/kubernetes/ssl/*.pem.enc"));

    let agent = node.daemon();
    agent.wait_healthy();
    for (name, content) in files {
        assert_eq!((node.read(&in_dir(name)).as_str(), node.mode(&in_dir(name))), (content, 0o600));
    }
    assert_eq!(node.list(DIR).len(), 7, "four sources and three results");

    save("etcd-ca.pem", node.ca.cert_pem());
    wait_for_file(&node, &in_dir("etcd-ca.pem"), node.ca.cert_pem());
    assert_eq!(node.kms.requests().len(), 4);
}

#[test]
fn a_prefix_is_read_page_by_page_and_keeps_its_folders() {
    let node = Node::new();
    node.s3.set_page_size(2);
    let names = ["a", "b & c", "etcd/peer/d", "é+%2F"];
    for name in names {
        node.upload(&format!("ssl/{name}.enc"), name);
    }
    node.s3.put(BUCKET, "ssl/plain", "plain");
    node.s3.put(BUCKET, "ssl/etcd/", "");
    node.s3.put(BUCKET, "ssl-old/stray", "not under the prefix");
    node.configure(set("s3://assets/ssl"));

    node.apply();
    for name in names.into_iter().chain(["plain"]) {
        assert_eq!(node.read(&in_dir(name)), name);
    }
    assert_eq!(node.snapshot().under(DIR).paths().len(), 5);
    assert_eq!(node.s3.requests().iter().filter(|r| r.query("list-type").is_some()).count(), 3);
}

#[test]
fn a_pattern_selects_among_the_objects() {
    for (pattern, expected) in [("*.enc", &["a"][..]), ("**/*.enc", &["a", "deep"])] {
        let node = Node::new();
        for key in ["ssl/a.enc", "ssl/.hidden.enc", "ssl/deep/b.enc", "ssl/README"] {
            node.upload(key, "secret");
        }
        node.configure(set(&format!("s3://assets/ssl/{pattern}")));
        node.apply();
        assert_eq!(node.list(DIR), expected);
    }
}

#[test]
fn a_set_that_matches_nothing_is_not_ready_until_it_does() {
    let node = Node::new();
    node.s3.put(BUCKET, "other", "");
    node.configure(set("s3://assets/ssl/"));
    refused(&node, "set-empty").says("s3://assets/ssl/");

    node.configure(set("/srv/late/*.enc"));
    let agent = node.daemon();
    agent.wait_for("assets", "failed", "set-empty");
    assert_eq!(agent.get("/readyz").code, 503);
    node.write("/srv/late/a.enc", node.kms.encrypt("secret", &[]));
    agent.wait_healthy();
    assert_eq!(node.read(&in_dir("a")), "secret");
}

#[test]
fn a_set_changes_whole_or_not_at_all() {
    let node = Node::new();
    let publish = |version| ["a", "m", "z"].map(|n| node.upload(&format!("ssl/{n}.enc"), version));
    node.configure(set("s3://assets/ssl/"));
    publish("old");
    node.apply();

    publish("new");
    node.s3.put(BUCKET, "ssl/m.enc", "");
    refused(&node, "ciphertext-malformed").says("ssl/m.enc");

    // The same when it is the disk that refuses one member.
    publish("new");
    node.upload("ssl/n.enc", "new");
    node.write(&in_dir("n/kept"), "the operator's");
    refused(&node, "file-unwritable").says(&in_dir("n"));

    node.remove(&in_dir("n"));
    node.apply();
    assert_eq!(["a", "m", "n", "z"].map(|name| node.read(&in_dir(name))), ["new"; 4]);
}

#[test]
fn a_name_that_would_leave_the_directory_is_refused() {
    let node = Node::new();
    node.configure(set("s3://assets/ssl/"));
    node.s3.put(BUCKET, "ssl/fine", "fine");
    fs::create_dir(node.path("/elsewhere")).unwrap();
    node.link(&in_dir("link"), "/elsewhere");
    for key in ["ssl/../outside", "ssl//outside", "ssl/.enc", "ssl/a\nb", "ssl/link/outside"] {
        node.s3.put(BUCKET, key, "stray");
        refused(&node, "unsafe-name");
        node.s3.delete(BUCKET, key);
    }
    assert_eq!(node.snapshot().holding("stray"), [""; 0]);
}

#[test]
fn two_sources_for_one_path_are_refused() {
    let node = Node::new();
    node.upload("ssl/a.enc", "from the set");
    node.configure(set("s3://assets/ssl/"));
    node.apply();
    node.s3.put(BUCKET, "ssl/a", "its twin");
    refused(&node, "path-conflict").says(&in_dir("a"));

    node.s3.delete(BUCKET, "ssl/a");
    node.s3.put(BUCKET, "own", "from its own asset");
    node.configure(set("s3://assets/ssl/") + &file("own", "s3://assets/own", &in_dir("a")));
    node.run("apply --timeout 50s").exits(1).says("path-conflict").says("asset own");
    assert_eq!(node.read(&in_dir("a")), "from its own asset");
}

#[test]
fn a_member_that_leaves_the_source_stays_and_is_no_longer_repaired() {
    let node = Node::new();
    node.upload("ssl/a.enc", "a");
    node.upload("ssl/b.enc", "b");
    node.configure(set("s3://assets/ssl/"));
    node.apply();
    node.s3.delete(BUCKET, "ssl/b.enc");
    node.apply();
    assert_eq!(node.list(DIR), ["a", "b"]);
    node.remove(DIR);
    node.apply();
    assert_eq!(node.list(DIR), ["a"]);
}
