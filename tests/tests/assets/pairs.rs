//! A certificate and its key change together or not at all.

use std::process::Command;

use nodekeeper_sim::{Denial, Pair, Validity};
use nodekeeper_tests::Reporter;
use nodekeeper_tests::lab::{Need, isolated, run};
use nodekeeper_tests::quick::{BUCKET, Node};

use crate::{CERTIFICATE, DIR, FILE, KEY, pair, refused, set, wait_for_file};

fn on_disk(node: &Node) -> String {
    node.read(CERTIFICATE) + &node.read(KEY)
}

fn separately(node: &Node, pair: &Pair) -> String {
    node.asset("certificate", CERTIFICATE, &pair.cert_pem) + &node.asset("key", KEY, &pair.key_pem)
}

#[test]
fn either_half_of_a_set_waits_for_the_other_however_long_ago_that_left_the_source() {
    for first in [0, 1] {
        let node = Node::new();
        let [old, new] = [(); 2].map(|()| pair(&node, Validity::fresh()));
        let names = ["ssl/etcd.crt", "ssl/etcd.key"];
        let publish = |pair: &Pair, half: usize| {
            node.s3.put(BUCKET, names[half], [&pair.cert_pem, &pair.key_pem][half]);
        };
        node.configure(set("s3://assets/ssl/"));
        (0..2).for_each(|half| publish(&old, half));
        node.apply();
        node.s3.delete(BUCKET, names[1 - first]);
        node.apply();

        publish(&new, first);
        refused(&node, "key-mismatch").says(CERTIFICATE).says(KEY);
        node.run("doctor").exits(1).says("key-mismatch");
        publish(&new, 1 - first);
        node.apply();
        assert_eq!(on_disk(&node), new.pem());
    }
}

#[test]
fn a_half_that_is_no_asset_keeps_its_partner_until_it_changes_too() {
    let node = Node::new();
    let [old, new] = [(); 2].map(|()| pair(&node, Validity::fresh()));
    node.write(CERTIFICATE, &old.cert_pem);
    node.write(KEY, &old.key_pem);
    node.configure(node.asset("key", KEY, &new.key_pem));
    refused(&node, "key-mismatch");
    node.write(CERTIFICATE, &new.cert_pem);
    node.apply();
    assert_eq!(on_disk(&node), new.pem());
}

#[test]
fn a_pair_that_was_replaced_by_hand_is_put_back_only_once_both_halves_are_at_hand() {
    let node = Node::new();
    let [ours, theirs] = [(); 2].map(|()| pair(&node, Validity::fresh()));
    node.configure(separately(&node, &ours));
    node.apply();
    node.write(CERTIFICATE, &theirs.cert_pem);
    node.write(KEY, &theirs.key_pem);
    node.s3.deny(BUCKET, "key", Denial::GetObject);
    refused(&node, "key-mismatch");
    node.s3.allow(BUCKET);
    node.apply();
    assert_eq!(on_disk(&node), ours.pem());
}

#[test]
fn a_certificate_that_cannot_be_replaced_keeps_its_key_and_holds_up_no_other_asset() {
    // Nothing shows beforehand that an append-only file will not be replaced.
    let obstacles = [
        ("mount --bind $0 $0", "umount $0"),
        ("chattr +i $0", "chattr -i $0"),
        ("chattr +a $0", "chattr -a $0"),
    ];
    isolated(&[Need::Program("chattr")], || {
        for (obstruct, clear) in obstacles {
            let node = Node::new();
            let shell =
                |script| run(Command::new("sh").args(["-c", script]).arg(node.path(CERTIFICATE)));
            let [old, new] = [(); 2].map(|()| pair(&node, Validity::fresh()));
            node.configure(separately(&node, &old) + &node.asset("other", FILE, "old"));
            node.apply();
            shell(obstruct);
            separately(&node, &new);
            node.upload("other.enc", "new");
            node.run("apply --timeout 50s").exits(1).says("file-unwritable").says(CERTIFICATE);
            assert_eq!((on_disk(&node), node.read(FILE)), (old.pem(), "new".into()), "{obstruct}");
            assert_eq!(node.list(DIR), ["etcd.crt", "etcd.key"]);

            // The record is of the old pair again.
            node.s3.stop();
            let agent = node.daemon();
            agent.wait_ready();
            shell(clear);
            node.s3.restart();
            agent.reload();
            wait_for_file(&node, CERTIFICATE, &new.cert_pem);
            assert_eq!(on_disk(&node), new.pem());
        }
    });
}
