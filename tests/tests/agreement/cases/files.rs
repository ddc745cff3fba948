//! Faults of the files that the agent installs.

use std::fs::{self, File};
use std::io::Write;

use nodekeeper_sim::Validity;
use nodekeeper_tests::quick::patient::{CLOUD_CONFIG, Patient, SECRET_FILE};

use super::{fault, wait, warning, year_with_days_left};
use crate::Case;

const CYCLE: &str = "assets.a = { source = '/srv/1', path = '/srv/2' }\n\
                     assets.b = { source = '/srv/2', path = '/srv/1' }";

pub fn assets() -> Vec<Case> {
    vec![
        fault("checksum-mismatch", "the checksum is stale", |node| {
            node.also(format!("assets.secret.sha256 = '{}'", "0".repeat(64)))
        }),
        fault("set-empty", "a glob matches nothing", |node| {
            node.also("assets.set = { source = '/etc/ssl/*.enc', dir = '/etc/ssl' }")
        }),
        fault("s3-no-such-object", "the first asset of a chain is missing", |node| {
            node.also(
                "assets.root = { source = 's3://assets/none', path = '/srv/1' }\n\
                 assets.copy = { source = '/srv/1', path = '/srv/2' }",
            )
        }),
        fault("path-conflict", "assets form a cycle", |node| node.also(CYCLE)),
        fault("path-conflict", "assets whose files exist form a cycle", |node| {
            node.write("/srv/1", "content");
            node.write("/srv/2", "content");
            node.also(CYCLE);
        }),
        fault("key-mismatch", "a certificate and its key do not match", |node| {
            let [one, other] = [(); 2].map(|()| node.ca.server(&["etcd"]));
            let certificate = node.asset("crt", "/etc/ssl/etcd.crt", one.cert_pem);
            node.also(certificate + &node.asset("key", "/etc/ssl/etcd.key", other.key_pem));
        }),
        fault("pem-invalid", "a key was published as the certificate", |node| {
            let pair = node.ca.server(&["etcd"]);
            node.write("/etc/ssl/etcd.crt", pair.cert_pem);
            node.also(node.asset("crt", "/etc/ssl/etcd.crt", pair.key_pem));
        }),
        warning("pem-invalid", "a wrapped key is installed already", |node| {
            let account =
                serde_json::json!({ "key": node.ca.server(&["etcd"]).key_pem }).to_string();
            node.write("/etc/ssl/gcp.key", &account);
            node.also(node.asset("gcp", "/etc/ssl/gcp.key", account));
        }),
        fault("asset-expired", "an asset has expired", |node| {
            certificate_asset(node, Validity::expired())
        }),
        warning("asset-expiring", "an asset is about to expire", |node| {
            certificate_asset(node, year_with_days_left(5))
        }),
        fault("file-unwritable", "a directory stands in an asset's place", |node| {
            node.remove(SECRET_FILE);
            node.write(&format!("{SECRET_FILE}/kept"), "");
        })
        .known_only_to_the_daemon(),
        wait("file-being-written", "an asset's source is being written", |node| {
            node.also("assets.local = { source = '/srv/source', path = '/srv/target' }");
            fs::create_dir(node.path("/srv")).unwrap();
            let mut source = File::create(node.path("/srv/source")).unwrap();
            source.write_all(b"the first half").unwrap();
            source
        })
        .known_only_to_the_daemon(),
    ]
}

fn certificate_asset(node: &Patient, validity: Validity) {
    let pem = node.ca.node("any", validity).cert_pem;
    node.write("/etc/ssl/any.crt", &pem);
    node.also(node.asset("any", "/etc/ssl/any.crt", pem));
}

pub fn cloud_config() -> Vec<Case> {
    vec![
        fault("source-missing", "the cloud-config's source is missing", |node| {
            node.also("cloud_config.source = '/srv/cloud.conf'")
        }),
        fault("file-unreadable", "the cloud-config's source is not text", |node| {
            node.write("/srv/cloud.conf", b"caf\xe9");
            node.also("cloud_config.source = '/srv/cloud.conf'");
        }),
        warning("config-suspect", "the cloud-config leaves out the family of node_ip", |node| {
            node.also("kubelet.node_ip = ['ipv4']\ncloud_config.global.NodeIPFamilies = ['ipv6']")
        }),
        warning("cloud-config-unusable", "the cloud-config holds an AWS profile", |node| {
            node.write(CLOUD_CONFIG, "[default]\naws_secret_access_key = any\n")
        }),
    ]
}
