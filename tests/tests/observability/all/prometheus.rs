//! The metrics and the alert rules, judged by Prometheus's own tool.

use std::fs::File;
use std::process::Command;

use nodekeeper_tests::lab::{self, Need};

use crate::prometheus::{RULES, eventful};
use crate::{in_repository, read};

fn promtool(words: [&str; 2]) -> Command {
    let mut command = Command::new(lab::program("promtool"));
    command.args(words);
    command
}

#[test]
fn promtool_accepts_the_metrics() {
    if !lab::require(&[Need::Program("promtool")]) {
        return;
    }
    let (node, agent) = eventful();
    node.write("/metrics", agent.get("/metrics").body);
    lab::run(promtool(["check", "metrics"]).stdin(File::open(node.path("/metrics")).unwrap()));
}

#[test]
fn promtool_accepts_the_rules_and_their_tests_pass() {
    if !lab::require(&[Need::Program("promtool")]) {
        return;
    }
    let tests = "packaging/alerts/nodekeeper.test.yml";
    lab::run(promtool(["check", "rules"]).arg(in_repository(RULES)));
    lab::run(promtool(["test", "rules"]).arg(in_repository(tests)));
    for alert in read(RULES).lines().filter_map(|line| line.trim().strip_prefix("- alert: ")) {
        assert!(read(tests).contains(&format!("alertname: {alert}\n")), "{alert} is not tested");
        assert!(read("docs/monitoring.md").contains(&format!("`{alert}`")), "{alert}");
    }
}

#[test]
fn promtool_accepts_the_scrape_example_and_its_query_is_the_one_that_is_tested() {
    // Given no region, promtool would ask IMDS for one.
    lab::isolated(&[Need::Program("promtool")], || {
        let example = "packaging/alerts/prometheus.yml";
        lab::run(promtool(["check", "config"]).arg(in_repository(example)));
        let text = read(example);
        let query = text.lines().find(|line| line.contains("bottomk")).unwrap();
        let tested = format!("- expr: {}\n", query.trim_start_matches(['#', ' ']));
        assert!(read("packaging/alerts/nodekeeper.test.yml").contains(&tested), "{query}");
    });
}
