//! What the Terraform example makes, put to the programs that it is for. The `kubeadm` suite boots it.

mod guards;

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;
use std::{fs, thread};

use base64::prelude::*;
use nodekeeper_sim::{ACCOUNT, CertInfo, VPC};
use nodekeeper_tests::lab::terraform::{Example, Group};
use nodekeeper_tests::lab::{self, Moto, Need, run};
use nodekeeper_tests::quick::{Node, approver_binary};
use serde_json::Value;

const AGENT: &str = "/etc/nodekeeper/config.d/50-cluster.toml";
const APPROVER: &str = "/etc/nodekeeper/approver.toml";
const USER_DATA_LIMIT: usize = 16 * 1024;

/// One test, since the first apply takes over a minute.
#[test]
fn the_example_grants_what_nodes_require_and_rotates_its_ca_by_one_variable() {
    lab::isolated(&[&Example::NEEDS[..], &[Need::Kubernetes, Need::NodeRoot]].concat(), || {
        let example = Example::apply();
        thread::scope(|scope| {
            for check in guards::CHECKS {
                let example = &example;
                scope.spawn(move || check(example));
            }
            gives_each_group_what_it_requires(&example);
        });
        example.remove_bucket_policy();
        rotates_and_keeps_the_init_lock(&example);
        a_worker_reads_only_the_ca(&example);
    });
}

fn gives_each_group_what_it_requires(example: &Example) {
    let disk = lab::Node::blank();
    for group in [Group::ControlPlane, Group::Worker] {
        let template = example.template(group);
        assert_eq!(template.0["MetadataOptions"]["HttpTokens"], "required");
        assert_eq!(template.0["MetadataOptions"]["HttpPutResponseHopLimit"], 1);
        let user_data = template.user_data();
        assert!(user_data.len() < USER_DATA_LIMIT && !user_data.contains("-----BEGIN"));

        let files = written_files(&disk, &user_data);
        assert_eq!(granted(example, group), required(&files), "{group:?}");
        if group == Group::ControlPlane {
            agrees_with_the_plain_user_data(example, &disk, &files);
        }
    }
}

/// The content of each of `write_files` by its path, once cloud-init has accepted the user-data.
fn written_files(disk: &lab::Node, user_data: &str) -> BTreeMap<String, String> {
    disk.write("/user-data", user_data);
    disk.sh("cloud-init schema --config-file /user-data");
    let script = "import json, yaml; files = yaml.safe_load(open('/user-data'))['write_files']; \
                  print(json.dumps({file['path']: file['content'] for file in files}))";
    serde_json::from_str(&disk.sh(&format!("python3 -c \"{script}\""))).unwrap()
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Grant {
    action: String,
    resource: String,
    condition: String,
}

/// A policy may give a list of one without its brackets.
fn each(value: &Value) -> Vec<Value> {
    value.as_array().cloned().unwrap_or_else(|| vec![value.clone()])
}

fn grants(policy: &Value) -> BTreeSet<Grant> {
    let mut grants = BTreeSet::new();
    for statement in each(&policy["Statement"]) {
        assert_eq!(statement["Effect"], "Allow");
        for action in each(&statement["Action"]) {
            for resource in each(&statement["Resource"]) {
                let (action, resource) = (action.to_string(), resource.to_string());
                let condition = statement["Condition"].to_string();
                grants.insert(Grant { action, resource, condition });
            }
        }
    }
    grants
}

fn granted(example: &Example, group: Group) -> BTreeSet<Grant> {
    let policy = format!("--role-name {} --policy-name nodekeeper", group.name());
    grants(&example.describe(&format!("iam get-role-policy {policy} --query PolicyDocument")))
}

fn required(files: &BTreeMap<String, String>) -> BTreeSet<Grant> {
    let words = "config requirements --region eu-west-1";
    let node = Node::new();
    node.write(AGENT, &files[AGENT]);
    node.run("config check").exits(0).says(AGENT);
    let mut required = grants(&node.run(words).exits(0).json());
    if let Some(config) = files.get(APPROVER) {
        node.write(APPROVER, config);
        let mut approver = Command::new(approver_binary());
        approver.arg("--config").arg(node.path(APPROVER)).args(words.split(' '));
        for grant in grants(&run(&mut approver).parse().unwrap()) {
            let unconditional = Grant { condition: Value::Null.to_string(), ..grant.clone() };
            if !required.contains(&unconditional) {
                required.insert(grant);
            }
        }
    }
    required
}

/// No test boots `user-data/control-plane.yaml`, so it must stay like the one that is booted.
fn agrees_with_the_plain_user_data(
    example: &Example,
    disk: &lab::Node,
    rendered: &BTreeMap<String, String>,
) {
    let plain = crate::example("user-data/control-plane.yaml")
        .replace("api.prod.internal", &example.balancer_name())
        .replace("prod-assets", &example.bucket)
        .replace("abcdef.0123456789abcdef", &rendered["/etc/nodekeeper/ticket"])
        .replace("v1.34.3", &format!("v{}", lab::kubernetes_version()))
        .replace(ACCOUNT, Moto::ACCOUNT)
        .replace(VPC, &example.vpc);
    // It takes the shared files as one set, and leaves the add-ons to its reader.
    let settings = |path: &str, text: &str| {
        if !path.ends_with(".toml") {
            let lines = text.lines().filter(|line| !line.contains("/addons"));
            return lines.collect::<Vec<_>>().join("\n");
        }
        let mut table: toml::Table = text.parse().unwrap();
        table.remove("assets");
        table.to_string()
    };
    let files = written_files(disk, &plain);
    for (path, text) in &files {
        assert_eq!(settings(path, text), settings(path, &rendered[path]), "{path}");
    }
    assert_eq!(required(&files).iter().filter(|one| one.action.contains("PutObject")).count(), 1);
}

/// The bucket's objects, by their keys.
fn objects(example: &Example) -> BTreeMap<String, String> {
    let dir = tempfile::TempDir::new().unwrap();
    example.moto.aws(&format!("s3 sync s3://{} {}", example.bucket, dir.path().display()));
    let mut objects = BTreeMap::new();
    for path in crate::layers::files_below(dir.path()) {
        let key = path.strip_prefix(dir.path()).unwrap().display().to_string();
        objects.insert(key, fs::read_to_string(path).unwrap());
    }
    objects
}

/// Applies again, and returns the published `ca.crt` and `ca.key`. No other object may change.
fn publish(example: &Example, others: &BTreeMap<String, String>, options: &str) -> [String; 2] {
    example.tofu(&format!("apply -auto-approve -refresh=false {options}"));
    let mut now = objects(example);
    let (bundle, encrypted) = (now.remove("pki/ca.crt"), now.remove("pki/ca.key.enc"));
    assert_eq!(&now, others);

    let blob = tempfile::NamedTempFile::new().unwrap();
    fs::write(&blob, BASE64_STANDARD.decode(encrypted.unwrap()).unwrap()).unwrap();
    let key = example.moto.aws(&format!(
        "kms decrypt --ciphertext-blob fileb://{} --encryption-context cluster=prod --query Plaintext",
        blob.path().display()
    ));
    [bundle.unwrap(), String::from_utf8(BASE64_STANDARD.decode(key).unwrap()).unwrap()]
}

fn rotates_and_keeps_the_init_lock(example: &Example) {
    example.moto.aws(&format!("s3api put-object --bucket {} --key init-lock", example.bucket));
    let mut others = objects(example);
    assert!(!others.values().any(|content| content.contains("PRIVATE KEY")));
    let old = others.remove("pki/ca.crt").unwrap();
    others.remove("pki/ca.key.enc");
    let fits = |ca: &str, key: &str| CertInfo::from_pem(ca).unwrap().matches_key(key);

    let [both, old_key] = publish(example, &others, "-var cluster_cas=[1,2]");
    let new = both.strip_prefix(&old).unwrap();
    assert!(fits(&old, &old_key) && !fits(new, &old_key));

    let [alone, new_key] = publish(example, &others, "-var cluster_cas=[2]");
    assert!(alone == new && fits(new, &new_key));

    // The second stage comes last here, to show that the third has not destroyed the old CA.
    let [both, key] = publish(example, &others, "-var cluster_cas=[2,1]");
    assert!(both == format!("{new}{old}") && key == new_key);

    // What the provider does by itself with a certificate that has expired.
    let again = r#"-var cluster_cas=[2] -replace tls_self_signed_cert.ca["kubernetes-2"]"#;
    let [issue, key] = publish(example, &others, again);
    assert!(issue != new && key == new_key && fits(&issue, &key));
}

fn a_worker_reads_only_the_ca(example: &Example) {
    let bucket = &example.bucket;
    let worker = example.moto.assume_role(&Group::Worker.name(), "instance");
    example.moto.check_signatures();
    let get = |key| {
        let words = format!("s3api get-object --bucket {bucket} --key {key} object");
        example.moto.try_aws_as(&worker, &words)
    };
    get("pki/ca.crt").unwrap();
    let refusal = get("pki/ca.key.enc").unwrap_err();
    assert!(refusal.contains("AccessDenied"), "{refusal}");
}
