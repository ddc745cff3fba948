//! An upgrade from 0.2.0, which had just renewed the certificate that kubelet holds. The suite
//! `control_plane` opens that release's `control-plane.json`.

use nodekeeper_sim::{Listen, S3, Store, Time};
use nodekeeper_tests::Reporter;
use nodekeeper_tests::lab::{BOOTSTRAP_TOKEN, Need, Release};
use nodekeeper_tests::quick::{self, CURRENT_PAIR, NAME};
use serde_json::Value;
use time::format_description::well_known::Rfc3339;

use super::{install_records, observe};
use crate::rig::{Rig, SHORT_NAME, with_rig};

const CONFIG: &str = include_str!("../release-0.2.0/config.toml");
const ASSETS: &str = "/etc/kubernetes/secret /etc/kubernetes/parameter";
const CA: &str = "/etc/cluster-ca.crt";
/// Where IMDS was when `config.json` was written.
const RECORDED_IMDS: &str = "http://127.0.0.1:35839";
/// All but `config.json`, which a start with a valid configuration writes anew.
const RECORDS: [&str; 6] = ["assets", "certificate", "identity", "kubelet", "name", "trust"];

struct Aws {
    s3: S3,
    store: Store,
}

/// The services are at the addresses in `config.json`.
fn join(rig: &mut Rig) -> Aws {
    let s3 = S3::start(Listen::on("127.0.0.1:9000"), &rig.imds.instance().region);
    s3.put("assets", "secret", "the content");
    let store = Store::start(Listen::on("127.0.0.1:9001"));
    store.put("/prod/parameter", "the value");
    store.put("/prod/token", BOOTSTRAP_TOKEN);
    rig.node.write(CA, rig.cluster.ca().cert_pem());
    let endpoints = format!("s3 = \"{}\"\nssm = \"{}\"", s3.url(), store.url());
    rig.boot_and_join(SHORT_NAME, &format!("{endpoints}\n{CONFIG}"));
    rig.node.wait_all_ok();
    rig.await_heartbeat(NAME);
    Aws { s3, store }
}

fn path_of(record: &str) -> String {
    format!("/var/lib/nodekeeper/{record}.json")
}

fn read(rig: &Rig, record: &str) -> Value {
    rig.node.read(&path_of(record)).parse().unwrap()
}

/// Gives a field that the record has the value that it would have on this node.
fn set(rig: &Rig, record: &str, pointer: &str, value: impl Into<Value>) {
    let mut json = read(rig, record);
    *json["data"].pointer_mut(pointer).expect(pointer) = value.into();
    rig.node.write(&path_of(record), json.to_string());
}

fn fingerprint(rig: &Rig, path: &str) -> String {
    rig.node.sh(&format!(
        "sed -n '/BEGIN CERT/,/END CERT/{{/---/!p}}' {path} | base64 -d | sha256sum | cut -c -64"
    ))
}

/// As 0.2.0 names a process: by the boot, its ID and its start.
fn kubelet_process(rig: &Rig) -> String {
    let pid = rig.kubelet_pid();
    // In the unit's sandbox the container has another boot ID than in a shell.
    let agent = rig.node.unit("nodekeeper", "MainPID");
    let boot = rig.node.sh(&format!("cat /proc/{agent}/root/proc/sys/kernel/random/boot_id"));
    let start = rig.node.sh(&format!("cut -d ' ' -f 22 /proc/{pid}/stat"));
    format!("{boot}/{pid}/{start}")
}

/// Renews kubelet's certificate, and leaves the records as 0.2.0 would have.
fn renew_and_install_records(rig: &Rig) {
    let timestamp = |time: Time| time.format(&Rfc3339).unwrap();
    let (held, dates) = (fingerprint(rig, CURRENT_PAIR), rig.certificate().validity);
    let process = kubelet_process(rig);
    rig.node.sh("nodekeeper renew");
    install_records(rig, "0.2.0");

    set(rig, "certificate", "/held/process", process.as_str());
    set(rig, "certificate", "/held/certificate/fingerprint", held);
    set(rig, "certificate", "/held/certificate/not_before", timestamp(dates.not_before));
    set(rig, "certificate", "/held/certificate/not_after", timestamp(dates.not_after));
    set(rig, "certificate", "/held/replaced", timestamp(Time::now_utc()));
    set(rig, "certificate", "/held/issuer", rig.cluster.ca().key_hash());
    set(rig, "certificate", "/installed", fingerprint(rig, CURRENT_PAIR));
    set(rig, "trust", "/process", process);
    set(rig, "trust", "/trust/server/0", fingerprint(rig, CA));
    set(rig, "trust", "/trust/clients/0", fingerprint(rig, CA));
    // Nothing else would tell this record from one that was made anew.
    set(rig, "trust", "/restarted", true);
    let config = rig.node.read(&path_of("config")).replace(RECORDED_IMDS, &rig.imds.url());
    rig.node.write(&path_of("config"), config);
}

/// With neither AWS nor a valid configuration, only the old state can make the node ready.
fn assert_starts_from_the_records_alone(rig: &Rig, aws: &Aws) {
    let valid = rig.node.read(quick::CONFIG);
    let services = [&*rig.imds, &*aws.s3, &*aws.store];
    for service in services {
        service.stop();
    }
    rig.node.replace(quick::CONFIG, "not TOML");
    rig.node.install(Release::Next);
    rig.node.sh("systemctl start nodekeeper");
    assert_eq!(rig.node.wait_ready().node_name(), Some(NAME));

    for service in services {
        service.clear_requests();
        service.restart();
    }
    rig.node.replace(quick::CONFIG, valid);
    rig.node.sh("systemctl reload nodekeeper");
}

/// The record may have gained fields.
fn assert_keeps_every_field(rig: &Rig, record: &str, old: &Value) {
    let new = read(rig, record);
    for (field, value) in old["data"].as_object().unwrap() {
        assert_eq!(&new["data"][field], value, "{field} in {record}.json");
    }
}

#[test]
fn the_state_and_configuration_of_0_2_0_open_whole_and_kubelet_notices_nothing() {
    with_rig(&[Need::Package(Release::Next)], |rig| {
        rig.node.install_agent();
        let aws = join(rig);
        renew_and_install_records(rig);
        let before = observe(rig, ASSETS);
        let old_records = RECORDS.map(|record| (record, read(rig, record)));

        assert_starts_from_the_records_alone(rig, &aws);
        rig.node.wait_until("a refresh", |_| !aws.s3.requests().is_empty());
        rig.node.wait_all_ok();
        rig.assert_one_name(NAME);
        assert_eq!(observe(rig, ASSETS), before);
        for (record, old) in &old_records {
            assert_keeps_every_field(rig, record, old);
        }
        assert!(!rig.node.journal("nodekeeper").contains("state-unreadable"));
        assert!(aws.s3.requests().iter().all(|one| one.header("if-none-match").is_some()));

        rig.node.sh("systemctl restart kubelet");
        rig.await_heartbeat(NAME);
    });
}
