//! The approver's configuration, its doctor and its metrics.

use std::collections::BTreeSet;
use std::process::Command;

use nodekeeper_sim::Fault;
use nodekeeper_tests::lab::approver::{As, with_rig};
use nodekeeper_tests::lab::{eventually, run};
use nodekeeper_tests::quick::{Node, Output, Process, approver_binary};

const EXAMPLE: &str = include_str!("../../../packaging/examples/approver.toml");
const MANUAL: &str = include_str!("../../../docs/instance-identity.md");

fn offline(config: &str, words: &str) -> Output {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, config).unwrap();
    let mut command = Command::new(approver_binary());
    Process::start(command.env_clear().arg("--config").arg(file.path()).args(words.split(' ')))
        .finish()
}

#[test]
fn the_example_is_valid_however_it_is_saved_and_with_every_line_enabled() {
    offline(EXAMPLE, "config check").exits(0);
    let untidy = format!(
        "\u{feff}{}",
        EXAMPLE
            .replace('\n', " \r\n")
            .replace("\"vpc-0123456789abcdef0", "\" VPC-0123456789ABCDEF0")
    );
    offline(&untidy, "config check").exits(0);
    let enabled: Vec<_> = EXAMPLE
        .lines()
        .filter(|line| !line.starts_with("# "))
        .map(|line| line.trim_start_matches('#'))
        .collect();
    offline(&enabled.join("\n").replace("private-dns", "imds-hostname"), "config check").exits(0);
    for key in enabled.iter().filter_map(|line| line.split_once(" = ")).map(|(key, _)| key) {
        assert!(MANUAL.contains(&format!("{key}`")), "the manual lacks {key}");
    }
}

#[test]
fn a_rule_that_could_not_be_enforced_is_refused_with_its_key() {
    for (old, new, words) in [
        ("\"private-dns\"", "\"os-hostname\"", "cannot vouch"),
        ("\"private-dns\"", "\"imds-hostname\"", "nodes.domain"),
        ("\"private-dns\"", "{ template = \"w-{zone}\" }", "{instance_id} or {ip}"),
        ("instance-profile/node", "role/node", "not a role's"),
        ("instance-profile/node", "instance-profile/*", "one whole ARN"),
        ("\nvpc =", "\nvpc_id =", "did you mean `vpc`"),
        ("\ncluster = \"prod\"", "", "cluster"),
    ] {
        offline(&EXAMPLE.replace(old, new), "config check").exits(2).says(words).says("Remedy");
    }
    assert_eq!(offline("bogus = 1", "manifests").exits(2).stdout, "");
    offline("cluster = 'prod'", "config check").exits(0).says("nobody may become a node");
}

#[test]
fn the_policy_allows_one_call_in_one_region() {
    let output = offline(EXAMPLE, "config requirements --region eu-west-1")
        .exits(0)
        .says("com.amazonaws.eu-west-1.sts");
    let statements = &output.json()["Statement"];
    assert_eq!(
        (&statements[0]["Action"], statements.get(1)),
        (&"ec2:DescribeInstances".into(), None)
    );
    assert_eq!(statements[0]["Condition"]["StringEquals"]["aws:RequestedRegion"], "eu-west-1");
}

#[test]
fn the_agent_never_repeats_a_ticket_that_it_refuses() {
    let node = Node::new();
    for (config, words) in [
        (
            "cluster.name = 'a'\ncertificate.instance_identity.ticket = 'abcdef:0123456789abcdef'",
            "a dot and 16 more",
        ),
        ("certificate.instance_identity.ticket = 'abcdef.0123456789abcdef'", "[cluster] name"),
        ("certificate.instance_identity = 'abcdef.0123456789abcdef'", "expected a table"),
        ("", "no ticket"),
    ] {
        node.configure(config);
        node.run("enroll").exits(2).says(words).never_says("0123456789abcdef");
    }
}

#[test]
fn doctor_and_the_routes_name_each_fault_and_the_manual_has_every_metric() {
    with_rig(|rig| {
        rig.ec2
            .inject(Fault::reply(403, "<Response><Code>UnauthorizedOperation</Code></Response>"));
        rig.run("doctor")
            .exits(1)
            .says("FIRST CAUSE: ec2-access-denied")
            .says("config requirements");
        let approver = rig.approver(0, "");
        rig.file(As::Ticket, &[rig.genuine("a", &rig.launch(1))]);
        assert_eq!(rig.answer("a"), "NodekeeperHeld Ec2AccessDenied");
        assert!(approver.get("/healthz").body.contains("ec2-access-denied"));

        approver.wait_for_log("held client CSR a");
        let metrics = approver.get("/metrics").body;
        let names = |text: &str| -> BTreeSet<String> {
            let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
            words.filter(|word| word.starts_with("nodekeeper_")).map(Into::into).collect()
        };
        assert_eq!(names(&metrics), names(MANUAL));
        std::fs::write(rig.cluster.path("metrics"), metrics).unwrap();
        run(Command::new("sh")
            .args(["-c", "promtool check metrics <metrics"])
            .current_dir(rig.cluster.path("")));

        rig.ec2.heal();
        eventually("health", || {
            Some(approver.get("/healthz")).filter(|reply| reply.code == 200).ok_or("not yet")
        });
        drop(approver);
        rig.sts.inject(Fault::reply(503, ""));
        rig.run("doctor").exits(1).says("FIRST CAUSE: service-unavailable (sts)");
        rig.sts.heal();
        let other = "<GetCallerIdentityResponse><GetCallerIdentityResult>\
                     <Arn>arn:aws:sts::444455556666:assumed-role/a/b</Arn><Account>444455556666</Account>\
                     </GetCallerIdentityResult></GetCallerIdentityResponse>";
        rig.sts.inject(Fault::reply(200, other));
        let approver = rig.approver(0, "");
        eventually("the other account", || {
            approver.get("/healthz").body.contains("444455556666").then_some(()).ok_or("not yet")
        });
        rig.sts.heal();
        rig.cluster.kubectl(r#"patch clusterrole nodekeeper:ticket --type json -p [{"op":"remove","path":"/rules/1"}]"#);
        rig.run("doctor").exits(1).says("a ticket may not get");
        rig.sts.stop();
        assert!(
            rig.run("doctor --json").exits(1).json()["checks"]
                .to_string()
                .contains("connect-failed")
        );
        rig.cluster.kubectl("delete clusterrolebinding nodekeeper:approver");
        rig.run("doctor")
            .exits(1)
            .says("may not get certificatesigningrequests")
            .says("manifests --no-ticket");
    });
}
