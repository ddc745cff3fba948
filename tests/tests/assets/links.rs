//! A write follows the links that were there at first, and none that has appeared since.

use std::fs;

use nodekeeper_tests::Reporter;
use nodekeeper_tests::quick::Node;

use crate::{DIR, in_dir, refused, set, wait_for_file};

const CLOUD_CONFIG: &str = "/etc/kubernetes/cloud-config";
const ZONE: &str = "cloud_config.global.Zone = 'a'";
const NODE_FILES: [(&str, &str); 3] =
    [(CLOUD_CONFIG, "cloud-config"), ("/etc/hostname", "hostname"), ("/etc/hosts", "hostname")];

#[test]
fn a_new_link_leads_no_write_into_another_file_before_or_after_a_restart() {
    for (path, step) in NODE_FILES {
        let (node, theirs) = (Node::new(), "root:x:0:0::/:/bin/sh\n");
        node.configure(ZONE);
        node.write("/theirs", theirs);
        let agent = node.daemon();
        agent.wait_healthy();
        node.link(path, "/theirs");
        agent.wait_for_reason(step, "unsafe-name").says("not there at first");
        agent.stop();
        node.run("apply --timeout 50s").exits(1).says("another kind of file");
        assert_eq!(node.read("/theirs"), theirs);
    }
}

#[test]
fn links_that_were_there_first_are_written_and_repaired_through() {
    let node = Node::new();
    node.write("/data/cloud", "[Global]\n");
    node.write("/data/name", "localhost\n");
    node.link(CLOUD_CONFIG, "../../data/cloud");
    node.link("/etc/hostname", "../data/name");
    node.link(DIR, "../../data");
    node.configure(format!("{ZONE}\n{}", node.asset("a", &in_dir("a"), "ours")));
    let agent = node.daemon();
    agent.wait_healthy();
    for path in ["/data/cloud", "/data/name", "/data/a"] {
        let installed = node.read(path);
        node.write(path, "some noise");
        agent.reload();
        wait_for_file(&node, path, &installed);
    }
}

#[test]
fn a_directory_that_became_a_link_is_followed_only_if_its_files_moved_too() {
    for is_set in [false, true] {
        let node = Node::new();
        let source = node.upload("ssl/a.enc", "ours");
        let single = crate::file("a", &source, &in_dir("a"));
        node.configure(if is_set { set("s3://assets/ssl/") } else { single });
        node.apply();
        node.write("/other/a", "theirs");
        fs::rename(node.path(DIR), node.path("/moved")).unwrap();
        node.link(DIR, "../../other");
        for edition in ["ours", "newer"] {
            node.upload("ssl/a.enc", edition);
            refused(&node, "unsafe-name").says("/other");
            assert_eq!(node.read("/other/a"), "theirs");
        }
        node.link(DIR, "../../moved");
        node.apply();
        node.remove("/moved/a");
        node.apply();
        assert_eq!(node.read("/moved/a"), "newer");
    }
}

#[test]
fn a_link_to_a_directory_is_not_replaced() {
    let node = Node::new();
    node.write("/data/ca.crt", node.ca.cert_pem());
    node.link(DIR, "../../data");
    node.configure(node.asset("a", DIR, "a file"));
    refused(&node, "file-unwritable").says("a link to a directory");
    node.run("apply --dry-run").exits(1);
}
