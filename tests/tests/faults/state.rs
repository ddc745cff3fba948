//! The state directory: damaged files, and files as an earlier version left them.

use std::fs;

use nodekeeper_sim::{BOOTSTRAP_TOKEN, Login, Signer, Validity};
use nodekeeper_tests::Reporter;
use nodekeeper_tests::quick::{BOOTSTRAP_KUBECONFIG, Node, eventually};
use serde_json::Value;
use time::Duration;

use crate::work::{Job, STATE_DIR, Work};

pub const RECORDS: [&str; 5] =
    ["assets.json", "certificate.json", "identity.json", "kubelet.json", "name.json"];

type Damage = fn(&Node, &str);

const DAMAGE: [(&str, Damage); 6] = [
    ("empty", |node, path| node.write(path, "")),
    ("cut short", |node, path| node.write(path, &node.read(path)[..100])),
    ("noise", |node, path| node.write(path, [0, 0xff, b'{', 0x80].repeat(1024))),
    ("of another shape", |node, path| {
        node.write(path, node.read(path).replace(r#""data": {"#, r#""data": 7, "was": {"#));
    }),
    ("of a later format", |node, path| {
        node.write(path, node.read(path).replace(r#""version": 1"#, r#""version": 99"#));
    }),
    ("a directory", |node, path| {
        node.remove(path);
        fs::create_dir(node.path(path)).unwrap();
    }),
];

fn record(node: &Node, name: &str) -> Value {
    serde_json::from_str(&node.read(&format!("{STATE_DIR}/{name}"))).unwrap()
}

#[test]
fn damage_to_any_record_holds_no_kubelet_changes_no_other_file_and_is_made_good() {
    let work = Work::new(Job::Boot);
    let node = &work.node;
    node.apply();
    let mut written = node.list(STATE_DIR);
    written.retain(|name| name.ends_with(".json"));
    assert_eq!(written, RECORDS, "a new record needs a place in these tests");
    let files = || node.snapshot().without(STATE_DIR).without("/run");
    let before = files();

    for (how, damage) in DAMAGE {
        for names in RECORDS.chunks(1).chain([&RECORDS[..]]) {
            println!("{names:?}: {how}");
            names.iter().for_each(|name| damage(node, &format!("{STATE_DIR}/{name}")));
            node.reboot();
            node.run("prestart").exits(0);
            node.apply().never_says("PRIVATE KEY");
            before.assert_same(&files());
            for name in names {
                let record = record(node, name);
                assert!(record["version"] == 1 && record["data"].is_object(), "{record}");
            }
        }
    }
    work.assert_done(&[]);
}

#[test]
fn a_lost_record_of_a_csr_is_a_warning_and_costs_one_more() {
    let node = Work::new(Job::Renewal).node;
    node.api.set_signer(Signer::Unsigned);
    let agent = node.daemon();
    eventually("a CSR", || node.api.csrs().pop().ok_or("there is none"));
    agent.kill();
    let path = format!("{STATE_DIR}/certificate.json");
    let text = node.read(&path);
    node.write(&path, &text[..text.find("-----END").unwrap()]);

    node.api.set_signer(Signer::Working);
    node.apply().says("state-unreadable").says(&path).never_says("PRIVATE KEY");
    assert_eq!(node.api.csrs().len(), 2);
    assert_eq!(node.api.csrs()[1].certificate(), Some(node.certificate()));
}

#[test]
fn the_warning_about_a_damaged_record_is_logged_and_ends_once_it_is_made_anew() {
    let node = Work::new(Job::Boot).node;
    node.make_control_plane(Validity::issued_now(Duration::days(365)));
    node.apply();
    let names = ["assets.json", "certificate.json", "control-plane.json", "name.json"];
    for name in names {
        node.write(&format!("{STATE_DIR}/{name}"), "{");
    }

    let agent = node.daemon();
    for name in names {
        agent.wait_for_log(&format!("ignoring {STATE_DIR}/{name}"));
    }
    // Each step then runs again without waiting for its next look.
    agent.reload();
    agent.wait_until("the warnings to end", |status| status.warning("state-unreadable").is_none());
    for name in names {
        assert!(record(&node, name)["data"].is_object());
    }
}

/// Never edit these files: nodes in the field hold ones like them. A new format gets new ones.
fn format_1(name: &str) -> Value {
    let path = format!("{}/tests/faults/format-1/{name}", env!("CARGO_MANIFEST_DIR"));
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

/// Later versions may add fields.
#[track_caller]
fn assert_kept(old: &Value, new: Option<&Value>, at: &str) {
    match (old, new) {
        (Value::Object(fields), Some(new)) => fields.iter().for_each(|(key, old)| {
            assert_kept(old, new.get(key), &format!("{at} {key}"));
        }),
        _ => assert_eq!(new, Some(old), "{at}"),
    }
}

#[test]
fn records_of_format_1_are_opened_whole() {
    let node = Node::new();
    for name in RECORDS {
        // On one line, so that the agent writes each out again from what it understood.
        node.write(&format!("{STATE_DIR}/{name}"), format_1(name).to_string());
    }
    node.write("/etc/pair", "pair");
    node.write_kubeconfig(BOOTSTRAP_KUBECONFIG, Login::Token(BOOTSTRAP_TOKEN));
    node.configure(
        "cluster.join = true\nnode.name = 'imds-hostname'\nkubelet.node_ip = ['ipv4', 'ipv6']\n\
         [assets.pair]\nsource = 's3://assets/pair.enc'\npath = '/etc/pair'\ndecrypt = true\n\
         context.cluster = 'prod'\nkey_id = 'alias/prod'\nrestart_units = ['etcd.service']",
    );
    node.imds.stop();

    node.run("prestart").exits(0);
    let flags = node.read("/run/nodekeeper/kubelet.env");
    let expected = "--hostname-override=worker-7 --provider-id=aws:///eu-west-1b/i-0123456789abcdef0 \
                    --node-ip=10.0.0.7,2001:db8::7";
    assert!(flags.contains(expected), "{flags}");

    // With IMDS down, all that the agent knows comes from the records.
    node.reboot();
    let agent = node.daemon();
    agent.wait_for_reason("certificate", "csr-denied").says("an earlier CSR");
    agent.wait_for_warning("name-adopted").says("worker-7.corp.example");
    assert_eq!(agent.wait_ready().warning("state-unreadable"), None);
    assert_eq!(node.read("/run/nodekeeper/kubelet.env"), flags);
    for name in RECORDS.into_iter().filter(|name| *name != "identity.json") {
        let mut old = format_1(name);
        // No kubelet runs here, and the restart that was owed has been dealt with.
        old["data"].get_mut("held").map(Value::take);
        if let Some(asset) = old.pointer_mut("/data/assets/pair") {
            asset.as_object_mut().unwrap().remove("owed_restarts");
        }
        eventually(&format!("{name} to be written again"), || {
            node.read(&format!("{STATE_DIR}/{name}")).find('\n').ok_or("it is not")
        });
        assert_kept(&old, Some(&record(&node, name)), name);
    }

    node.run("renew").exits(0);
    let pending = &format_1("certificate.json")["data"]["pending"];
    assert_eq!(node.api.csrs()[0].name, pending["name"]);
    assert!(node.certificate().matches_key(pending["key"].as_str().unwrap()));
}
