//! Faults of name resolution, in a network namespace with no way out.

use std::fs;

use nodekeeper_tests::lab;

use crate::Patient;
use crate::faults::diagnose;

/// Has one service called by its real name, which leads nowhere here.
fn by_real_name(node: &mut Patient, service: &str, variable: &'static str) {
    lab::assert_inside();
    let layer = "/usr/lib/nodekeeper/config.d/00-stand-ins.toml";
    node.write(layer, node.read(layer).replace(&format!("\n{service} ="), "\n#"));
    node.variables.push((variable, String::new()));
}

#[test]
fn kms_is_looked_up_at_a_resolver_that_the_vpc_blocks() {
    lab::isolated(&[], || {
        diagnose("kms dns-failed", "127.0.0.53", |node| {
            by_real_name(node, "kms", "AWS_ENDPOINT_URL_KMS");
            fs::write("/etc/resolv.conf", "nameserver 127.0.0.53\noptions timeout:1\n").unwrap();
            std::net::UdpSocket::bind("127.0.0.53:53").unwrap()
        });
    });
}

#[test]
fn s3_is_called_by_a_dual_stack_name_that_the_vpc_endpoint_does_not_cover() {
    lab::isolated(&[], || {
        diagnose("s3 connect-failed", "turn off aws.dualstack", |node| {
            by_real_name(node, "s3", "AWS_ENDPOINT_URL_S3");
            node.also("aws.dualstack = true");
            let hosts = "127.0.0.9 assets.s3.dualstack.eu-west-1.amazonaws.com\n";
            fs::write("/etc/hosts", hosts).unwrap();
        });
    });
}

#[test]
fn etc_hosts_pins_the_api_servers_name_to_an_address_that_it_has_left() {
    lab::isolated(&[], || {
        diagnose("api-server connect-failed", "/etc/hosts pins its name to 127.0.0.77", |node| {
            node.also("cluster.server = 'https://api.prod.internal:6443'");
            fs::write("/etc/hosts", "127.0.0.77 api.prod.internal\n").unwrap();
        });
    });
}
