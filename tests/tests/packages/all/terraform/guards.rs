//! What the example forbids. moto enforces no security group and no condition of a policy, so these
//! are read back after the apply and evaluated here.

use std::ops::RangeInclusive;

use nodekeeper_tests::lab::Moto;
use nodekeeper_tests::lab::terraform::{Example, Group};
use serde_json::{Value, json};

use super::each;

/// None changes anything, so they can run together.
pub const CHECKS: [fn(&Example); 7] = [
    no_worker_can_take_a_control_plane_address,
    only_the_control_plane_reaches_etcd,
    nobody_overwrites_the_lock_and_no_node_deletes_it,
    only_the_control_plane_decrypts,
    destroy_is_refused,
    edits_that_would_lose_the_cluster_are_refused,
    bad_variables_are_refused,
];

fn no_worker_can_take_a_control_plane_address(example: &Example) {
    let subnets = |group| each(&example.recorded(group)["vpc_zone_identifier"]);
    let control_plane = subnets("aws_autoscaling_group.control_plane");
    for subnet in subnets("aws_autoscaling_group.worker") {
        assert!(!control_plane.contains(&subnet), "both groups use {subnet}");
    }
}

struct SecurityGroup(Value);

impl SecurityGroup {
    fn has_cluster_tag(&self) -> bool {
        each(&self.0["Tags"]).iter().any(|tag| tag["Key"] == "kubernetes.io/cluster/prod")
    }

    /// A range of addresses is taken to hold every source.
    fn admits(&self, source: &SecurityGroup, protocol: &str, port: i64) -> bool {
        each(&self.0["IpPermissions"]).iter().any(|rule| {
            let groups = each(&rule["UserIdGroupPairs"]);
            let is_source = groups.iter().any(|pair| pair["GroupId"] == source.0["GroupId"])
                || !rule["IpRanges"][0].is_null();
            let is_protocol = rule["IpProtocol"] == "-1" || rule["IpProtocol"] == protocol;
            is_source && is_protocol && ports(rule).contains(&port)
        })
    }
}

fn ports(rule: &Value) -> RangeInclusive<i64> {
    if rule["IpProtocol"] != "tcp" && rule["IpProtocol"] != "udp" {
        return 0..=65535;
    }
    rule["FromPort"].as_i64().unwrap()..=rule["ToPort"].as_i64().unwrap()
}

fn only_the_control_plane_reaches_etcd(example: &Example) {
    let all = each(&example.describe("ec2 describe-security-groups --query SecurityGroups"));
    let only = |ids: &Value| {
        assert_eq!(each(ids).len(), 1, "{ids}");
        SecurityGroup(all.iter().find(|group| group["GroupId"] == ids[0]).unwrap().clone())
    };
    let control_plane = only(&example.template(Group::ControlPlane).0["SecurityGroupIds"]);
    let worker = only(&example.template(Group::Worker).0["SecurityGroupIds"]);
    assert!(control_plane.has_cluster_tag() && worker.has_cluster_tag());

    for port in 2379..=2381 {
        assert!(!control_plane.admits(&worker, "tcp", port), "a worker reaches {port}");
        assert!(control_plane.admits(&control_plane, "tcp", port), "{port}");
    }
    // Either side of etcd, kubelet, and what pod networks use: BGP, VXLAN, IP-in-IP and IPsec.
    let tcp = [179, 2378, 2382, 6443, 10250].map(|port| ("tcp", port));
    let others = [("udp", 4789), ("udp", 8472), ("icmp", 0), ("4", 0), ("50", 0)];
    for (protocol, port) in tcp.into_iter().chain(others) {
        for to in [&control_plane, &worker] {
            for from in [&control_plane, &worker] {
                assert!(to.admits(from, protocol, port), "{protocol} {port}: {}", to.0);
            }
        }
    }

    let balancer = only(&example.recorded("aws_lb.api")["security_groups"]);
    assert!(balancer.admits(&worker, "tcp", 6443) && control_plane.admits(&balancer, "tcp", 6443));
    assert!(!control_plane.admits(&balancer, "tcp", 2379));
}

/// A bucket's or a key's.
struct Policy(Value);

impl Policy {
    fn of(example: &Example, address: &str) -> Policy {
        Policy(example.recorded(address)["policy"].as_str().unwrap().parse().unwrap())
    }

    /// `context` has the request's condition keys.
    fn denies(&self, action: &str, resource: &str, context: &Value) -> bool {
        each(&self.0["Statement"]).iter().any(|statement| {
            let everyone = [json!("*"), json!({ "AWS": "*" })];
            statement["Effect"] == "Deny"
                && everyone.contains(&statement["Principal"])
                && each(&statement["Action"]).contains(&json!(action))
                && each(&statement["Resource"]).contains(&json!(resource))
                && holds(&statement["Condition"], context)
        })
    }
}

fn holds(condition: &Value, context: &Value) -> bool {
    condition.as_object().into_iter().flatten().all(|(operator, keys)| {
        keys.as_object().unwrap().iter().all(|(key, expected)| match operator.as_str() {
            "Null" => *expected == context[key].is_null().to_string().as_str(),
            "ArnEquals" => each(expected).contains(&context[key]),
            "ArnNotEquals" => !each(expected).contains(&context[key]),
            _ => panic!("this test cannot evaluate {operator}"),
        })
    })
}

fn request_by(role: &str) -> Value {
    json!({ "aws:PrincipalArn": format!("arn:aws:iam::{}:role/{role}", Moto::ACCOUNT) })
}

fn nobody_overwrites_the_lock_and_no_node_deletes_it(example: &Example) {
    let policy = Policy::of(example, "aws_s3_bucket_policy.assets");
    let bucket = format!("arn:aws:s3:::{}", example.bucket);
    let lock = format!("{bucket}/init-lock");
    let (operator, node) = (request_by("operator"), request_by(&Group::ControlPlane.name()));

    for request in [&operator, &node] {
        assert!(policy.denies("s3:PutObject", &lock, request));
        let mut conditional = request.clone();
        conditional["s3:if-none-match"] = json!("*");
        assert!(!policy.denies("s3:PutObject", &lock, &conditional));
        assert!(!policy.denies("s3:GetObject", &lock, request));
    }
    for (action, resource) in [
        ("s3:DeleteObject", &lock),
        ("s3:DeleteObjectVersion", &lock),
        ("s3:PutLifecycleConfiguration", &bucket),
        ("s3:PutBucketPolicy", &bucket),
        ("s3:DeleteBucketPolicy", &bucket),
    ] {
        assert!(policy.denies(action, resource, &node), "{action}");
        assert!(policy.denies(action, resource, &request_by(&Group::Worker.name())), "{action}");
        assert!(!policy.denies(action, resource, &operator), "{action}");
    }
}

fn only_the_control_plane_decrypts(example: &Example) {
    let policy = Policy::of(example, "aws_kms_key.keys");
    assert!(policy.denies("kms:Decrypt", "*", &request_by("operator")));
    assert!(!policy.denies("kms:Encrypt", "*", &request_by("operator")));
    assert!(!policy.denies("kms:Decrypt", "*", &request_by(&Group::ControlPlane.name())));
}

/// Why the plan failed, on one line.
#[track_caller]
fn refusal(example: &Example, options: &str) -> String {
    let Err(refusal) = example.try_tofu(&format!("plan -lock=false -refresh=false {options}"))
    else {
        panic!("`plan {options}` succeeds")
    };
    refusal.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[track_caller]
fn assert_protects(refusal: &str, resource: &str) {
    assert!(refusal.contains(&format!("{resource} has ")), "{resource}: {refusal}");
    assert!(refusal.contains("prevent_destroy"), "{refusal}");
}

fn destroy_is_refused(example: &Example) {
    assert_eq!(example.recorded("aws_s3_bucket.assets")["force_destroy"], false);
    assert_protects(&refusal(example, "-destroy"), "aws_autoscaling_group.control_plane");
}

fn edits_that_would_lose_the_cluster_are_refused(example: &Example) {
    let key = r#"tls_private_key.shared["sa"]"#;
    let refusal =
        refusal(example, &format!("-var name=other -replace {key} -replace aws_kms_key.keys"));
    for resource in ["aws_s3_bucket.assets", "aws_lb.api", "aws_kms_key.keys", key] {
        assert_protects(&refusal, resource);
    }
}

fn bad_variables_are_refused(example: &Example) {
    let options = "-var cluster_cas=[2,2] -var kubernetes_version=v1.30.9 -var pod_cidr=10.0.0.0";
    let refusal = refusal(example, options);
    for remedy in ["two different ones", "Give a whole version", "Give an IPv4 range"] {
        assert!(refusal.contains(remedy), "{remedy}: {refusal}");
    }
}
