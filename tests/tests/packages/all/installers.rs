//! The examples for Karpenter and Cluster API, as far as they can be checked without either.

use nodekeeper_tests::lab::{self, Need};
use nodekeeper_tests::quick::Node;
use serde_json::Value;

use crate::example;

fn from_yaml(disk: &lab::Node, text: &str) -> Value {
    disk.write("/input", text);
    let to_json = "import json, yaml; print(json.dumps(yaml.safe_load(open('/input'))))";
    disk.sh(&format!("python3 -c \"{to_json}\"")).parse().unwrap()
}

/// Writes those of `files` whose content is plain text, and has the agent check them.
fn assert_agent_accepts(files: &Value) {
    let node = Node::new();
    for file in files.as_array().unwrap() {
        if let (Some(content), None) = (file["content"].as_str(), file.get("encoding")) {
            node.write(file["path"].as_str().unwrap(), content);
        }
    }
    let output = node.run("config check").exits(0).says("50-cluster.toml");
    assert_eq!(output.text().trim().lines().count(), 1, "{}", output.text());
}

#[test]
fn cloud_init_and_the_agent_accept_what_karpenter_and_cluster_api_would_pass_on() {
    lab::isolated(&[Need::Kubernetes, Need::NodeRoot], || {
        let disk = lab::Node::blank();
        let class = from_yaml(&disk, &example("installers/karpenter.yaml"));
        let user_data = class["spec"]["userData"].as_str().unwrap();
        disk.write("/user-data", user_data);
        disk.sh("cloud-init schema --config-file /user-data");
        assert_agent_accepts(&from_yaml(&disk, user_data)["write_files"]);

        let template = from_yaml(&disk, &example("installers/cluster-api-workers.yaml"));
        assert_agent_accepts(&template["spec"]["template"]["spec"]["files"]);
    });
}
