//! `config requirements`.

use nodekeeper_tests::quick::{Node, Output};
use serde_json::{Value, json};

/// For a configuration that names no S3 or KMS endpoint. The command is offline.
fn requirements(config: &str, flags: &str) -> Output {
    let node = Node::new();
    node.write("/usr/lib/nodekeeper/config.d/00-stand-ins.toml", "");
    node.configure(config);
    let mut command = node.command(&format!("config requirements {flags}"));
    command.env_remove("AWS_ENDPOINT_URL_S3").env_remove("AWS_ENDPOINT_URL_KMS");
    let output = nodekeeper_tests::quick::Process::start(&mut command).finish();
    assert_eq!(node.imds.requests().len(), 0);
    output
}

/// Each as its action, resources and condition.
fn statements(output: &Output) -> Value {
    let policy = output.clone().exits(0).json();
    assert_eq!(policy["Version"], "2012-10-17");
    let all = policy["Statement"].as_array().unwrap().iter();
    all.map(|one| json!([one["Action"], one["Resource"], one["Condition"]["StringEquals"]]))
        .collect()
}

#[test]
fn only_what_is_fetched_is_allowed_and_only_sets_are_listed() {
    let config = r#"
        certificate.bootstrap_token = { source = "s3://vault/token", key_id = "alias/nodes" }
        [assets]
        plain = { source = "s3://files/what?*", path = "/a" }
        tree = { source = "s3://files/tree", dir = "/b", decrypt = false }
        pems = { source = "s3://files/ssl/*.pem", dir = "/c" }
        [assets.key]
        source = "s3://vault/key.enc"
        path = "/d"
        key_id = "arn:aws:kms:eu-west-1:111122223333:key/1234"
        context = { cluster = "prod" }
    "#;
    let output = requirements(config, "--region eu-west-1");
    let objects =
        ["files/ssl/*.pem", "files/tree/*", "files/what${?}${*}", "vault/key.enc", "vault/token"];
    let expected = json!([
        ["s3:GetObject", objects.map(|object| format!("arn:aws:s3:::{object}")), null],
        ["s3:ListBucket", ["arn:aws:s3:::files"], { "s3:prefix": ["ssl/", "tree/"] }],
        [
            "kms:Decrypt",
            ["arn:aws:kms:eu-west-1:111122223333:key/1234"],
            { "kms:EncryptionContext:cluster": "prod" },
        ],
        ["kms:Decrypt", ["arn:aws:kms:eu-west-1:*:key/*"], { "kms:RequestAlias": "alias/nodes" }],
    ]);
    assert_eq!(statements(&output), expected);
    let output = output.says("com.amazonaws.eu-west-1.s3 ").says("com.amazonaws.eu-west-1.kms ");
    output.never_says("Without key_id");
}

#[test]
fn the_region_picks_the_partition() {
    for (region, partition) in [
        ("cn-north-1", "aws-cn"),
        ("us-gov-west-1", "aws-us-gov"),
        ("us-isob-east-1", "aws-iso-b"),
        ("eusc-de-east-1", "aws-eusc"),
    ] {
        let asset = "assets.a = { source = 's3://files/a.enc', path = '/a' }";
        let output = requirements(&format!("aws.region = '{region}'\n{asset}"), "");
        let expected = json!([
            ["s3:GetObject", [format!("arn:{partition}:s3:::files/a.enc")], null],
            ["kms:Decrypt", [format!("arn:{partition}:kms:{region}:*:key/*")], null],
        ]);
        assert_eq!(statements(&output), expected);
        output.says("Set key_id");
    }
}

#[test]
fn a_key_elsewhere_needs_that_regions_endpoint_unless_it_has_a_local_replica() {
    let with_key = |id: &str| {
        let key = format!("arn:aws:kms:us-east-1:1:key/{id}");
        let asset = format!("assets.a = {{ source = '/a.enc', path = '/a', key_id = '{key}' }}");
        requirements(&format!("aws.fips = true\n{asset}"), "--region us-west-2").never_says("s3")
    };
    with_key("1234").says("us-east-1.kms-fips").never_says("us-west-2");
    let replicated = with_key("mrk-1").says("us-west-2.kms-fips").never_says("us-east-1.kms");
    let keys = ["us-east-1", "us-west-2"].map(|region| format!("arn:aws:kms:{region}:1:key/mrk-1"));
    assert_eq!(statements(&replicated), json!([["kms:Decrypt", keys, null]]));
}

#[test]
fn what_is_not_known_or_not_needed_is_said() {
    assert_eq!(statements(&requirements("", "").says("needs no policy")), json!([]));
    let asset = "assets.a = { source = '/ssl/*', dir = '/a' }";
    requirements(asset, "").exits(0).says("com.amazonaws.REGION.kms").says("Give --region");
    requirements(asset, "--region europe").exits(2).says("--region");
    requirements("[aws", "").exits(2).says("config.toml:1");
}

#[test]
fn a_node_that_has_run_knows_its_region_and_configured_endpoints_are_repeated() {
    let node = Node::new();
    node.configure(node.asset("a", "/a", "content"));
    node.apply();
    node.run("config requirements").exits(0).says("kms:eu-west-1:").says(&node.s3.url());
}

#[test]
fn a_parameter_or_secret_is_allowed_by_its_own_arn() {
    let node = Node::new();
    node.remove("/usr/lib/nodekeeper");
    node.configure(
        "certificate.bootstrap_token.source = 'secretsmanager://prod/token?stage=AWSPREVIOUS'
         assets.a = { source = 'ssm://arn:aws:ssm:us-east-1:444455556666:parameter/a:3', path = '/etc/a' }
         assets.b = { source = 'ssm:///prod/b', path = '/etc/b' }
         assets.set = { source = 'ssm:///prod/ssl/', dir = '/etc/set', decrypt = false }",
    );
    let output = node.run("config requirements --region eu-west-1").exits(0);
    let resources: Vec<_> = output.json()["Statement"]
        .as_array()
        .unwrap()
        .iter()
        .map(|one| json!([one["Action"], one["Resource"]]))
        .collect();
    let own = "arn:aws:ssm:eu-west-1:*:parameter/prod";
    assert_eq!(
        resources,
        [
            json!([
                "secretsmanager:GetSecretValue",
                ["arn:aws:secretsmanager:eu-west-1:*:secret:prod/token-??????"]
            ]),
            json!([
                "ssm:GetParameters",
                [format!("{own}/b"), "arn:aws:ssm:us-east-1:444455556666:parameter/a"]
            ]),
            json!(["ssm:GetParametersByPath", [format!("{own}/ssl"), format!("{own}/ssl/*")]]),
        ]
    );
    output.says("com.amazonaws.eu-west-1.secretsmanager").says("com.amazonaws.us-east-1.ssm");
}

#[test]
fn a_control_plane_node_may_write_only_its_lock_and_only_describe_ec2() {
    let config = "[kubeadm]\njoin = 'control-plane'\ninit_lock = 's3://files/prod/lock'\n\
                  replace_etcd_member = true";
    let output = requirements(config, "--region eu-west-1");
    let lock = ["arn:aws:s3:::files/prod/lock"];
    let expected = json!([
        ["s3:PutObject", lock, null],
        ["s3:GetObject", lock, null],
        ["ec2:DescribeInstances", ["*"], null],
        ["ec2:DescribeNetworkInterfaces", ["*"], null],
        ["ec2:DescribeSubnets", ["*"], null],
    ]);
    assert_eq!(statements(&output), expected);
    output.says("eu-west-1.s3 ").says("eu-west-1.ec2 ").says("2379");

    let role = "aws.assume_role = 'arn:aws:iam::444455556666:role/assets'";
    let output = requirements(&format!("{role}\n{config}"), "").says("instance's own role");
    assert_eq!(statements(&output).as_array().unwrap().len(), 2);
}
