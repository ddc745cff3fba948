//! Settings that load, but are unlikely to work.

use nodekeeper_tests::quick::Node;

#[test]
fn config_check_names_each_and_still_succeeds() {
    let node = Node::new();
    node.configure(
        r#"
        [kubelet]
        node_ip = ["ipv6"]
        [cloud_config.service_override.a]
        Service = "ec2"
        Region = "eu-west-1"
        URL = "https://ec2.example"
        SigningRegion = "eu-west-1"
        [assets.key]
        source = "secretsmanager://arn:aws:secretsmanager:eu-west-1:111122223333:secret:key?version=3"
        path = "/etc/key"
        "#,
    );
    let mut output = node.run("config check").exits(0).says("is valid");
    for words in ["NodeIPFamilies", "Service = \"EC2\"", "asset key", "whole ARN", "no version 3"] {
        output = output.says(words);
    }
}
