//! The labels of repaired files. The lab has no SELinux, so a script takes `restorecon`'s place.

use nodekeeper_sim::{Imds, Instance, Listen};
use nodekeeper_tests::Reporter;
use nodekeeper_tests::lab::{self, Node, eventually};
use nodekeeper_tests::quick::CONFIG;

const RELABELLED: &str = "/var/lib/relabelled";

#[track_caller]
fn assert_relabels(node: &Node, damage: &str, file: &str) {
    node.sh(&format!(": >{RELABELLED}; {damage}"));
    eventually(&format!("{file} is relabelled"), || {
        let files = node.read(RELABELLED);
        if files.trim() == file { Ok(()) } else { Err(files) }
    });
}

#[test]
fn a_file_that_was_missing_or_is_repaired_gets_the_policys_label() {
    lab::isolated(&Node::NEEDS, || {
        let imds = Imds::start(Listen::default(), Instance::default());
        let mut node = Node::blank();
        node.install_agent();
        node.write(CONFIG, format!("aws.endpoints.imds = '{}'", imds.url()));
        node.write("/etc/selinux/config", "SELINUX=enforcing\n");
        node.write("/usr/sbin/restorecon", format!("#!/bin/sh\necho \"$@\" >>{RELABELLED}\n"));
        node.sh("chmod 755 /usr/sbin/restorecon; rm /etc/hostname");
        node.sh("systemctl --quiet disable kubelet containerd");
        node.launch_as(&imds.instance().id, "from-dhcp", "#cloud-config\n{}\n");
        node.boot();
        node.wait_until("the node is ready", |status| status.is_ready());
        // /etc/hosts was there, and keeps the label that it had.
        assert_eq!(node.read(RELABELLED), "/etc/hostname\n");

        assert_relabels(&node, "rm /etc/hosts", "/etc/hosts");
        let moved = "echo other >/root/new; mv /root/new /etc/hostname";
        assert_relabels(&node, moved, "/etc/hostname");
    });
}
