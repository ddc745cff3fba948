//! What the agent says of a [`Plane`], and what it does to one.

use nodekeeper_sim::{CertInfo, Time};
use nodekeeper_tests::Reporter;
use nodekeeper_tests::quick::{Condition, Output, Status};
use serde_json::Value;
use time::Duration;
use time::format_description::well_known::Rfc3339;

use super::{Plane, key_path};
use crate::{RENEW, STEP};

/// Another step writes it.
const CLOUD_CONFIG: &str = "/etc/kubernetes/cloud-config";

impl Plane {
    /// The first certificate in a file or a kubeconfig, which must come with its key.
    #[track_caller]
    pub fn leaf_at(&self, path: &str) -> CertInfo {
        if path.ends_with(".conf") {
            return self.leaf(path);
        }
        let leaf = CertInfo::from_pem(self.read(path)).expect("a certificate");
        assert!(leaf.matches_key(self.read(&key_path(path))), "{path} is without its key");
        leaf
    }

    /// To the nearest day.
    #[track_caller]
    pub fn days_left(&self, path: &str) -> i64 {
        (self.leaf_at(path).validity.not_after - Time::now_utc() + Duration::hours(12)).whole_days()
    }

    pub fn certs(&self) -> Certs {
        Certs::of(&self.run("certs --json").exits(0))
    }

    /// Runs `apply` with renewal on. It must change these files under `/etc/kubernetes`, `/etc/ssl`
    /// and `/srv`, and no others.
    #[track_caller]
    pub fn assert_changes_only(&self, paths: &[&str]) -> Output {
        self.configure(RENEW);
        let before = self.snapshot();
        let output = self.run("apply --timeout 50s");
        let after = self.snapshot();
        let mut changes = before.without(CLOUD_CONFIG).changes(&after.without(CLOUD_CONFIG));
        changes.retain(|change| {
            [" /etc/kubernetes/", " /etc/ssl/", " /srv/"].iter().any(|dir| change.contains(dir))
        });
        let mut expected: Vec<_> = paths.iter().map(|path| format!("changed {path}")).collect();
        expected.sort();
        assert_eq!(changes, expected, "{output}");
        output
    }

    /// The same, and each of them then has its old subject and a year to go.
    #[track_caller]
    pub fn assert_renews_only(&self, paths: &[&str]) -> Output {
        let subject = |path: &&str| {
            let leaf = self.leaf_at(path);
            (leaf.common_name, leaf.organization)
        };
        let subjects: Vec<_> = paths.iter().map(subject).collect();
        let output = self.assert_changes_only(paths);
        assert_eq!(paths.iter().map(subject).collect::<Vec<_>>(), subjects);
        for path in paths {
            assert_eq!(self.days_left(path), 365, "{path}");
        }
        output
    }

    pub fn leaf_paths(&self) -> Vec<&str> {
        self.leaves.keys().map(String::as_str).collect()
    }

    /// Neither the daemon nor doctor has an alarm or a warning about the control plane.
    #[track_caller]
    pub fn assert_quiet(&self) {
        let status = self.first_verdict();
        assert_eq!(status.step(STEP).reason, "certificate-valid", "{status}");
        assert_eq!(warnings(&status), [], "{status}");
        let findings = findings(&self.run("doctor --json"));
        assert!(matches!(&findings[..], [only] if only["state"] == "ok"), "{findings:#?}");
    }

    /// The daemon and doctor both give this state and reason, in a message with these words. The
    /// state of a warning is "warning", and the step is then ok.
    #[track_caller]
    pub fn assert_reports(&self, state: &str, reason: &str, words: &str) {
        let status = self.first_verdict();
        let mut told = status.step(STEP);
        if state == "warning" {
            assert_eq!(told.state, "ok", "{status}");
            let mut named = warnings(&status).into_iter().filter(|one| one.reason == reason);
            let warning = named.find(|one| one.message.contains(words));
            told = warning.unwrap_or_else(|| panic!("no {reason} with {words:?} in {status}"));
        }
        assert_eq!([&told.state, &told.reason], [state, reason], "{status}");
        assert!(told.message.contains(words), "no {words:?} in {told}");
        assert!(!told.remedy.is_empty(), "no remedy in {told}");

        let findings = findings(&self.run("doctor --json"));
        let agrees = |finding: &Value| {
            let has_words = finding["message"].as_str().is_some_and(|text| text.contains(words));
            finding["state"] == state && finding["reason"] == reason && has_words
        };
        assert!(findings.iter().any(agrees), "the daemon says {told}; doctor says {findings:#?}");
    }

    /// The status of a daemon, as soon as it has judged the control plane.
    #[track_caller]
    pub fn first_verdict(&self) -> Status {
        let agent = self.daemon();
        let status = agent.wait_until("a verdict on the control plane", |status| {
            status.step(STEP).state != "waiting"
        });
        // A daemon that is killed may leave another step's staged file behind.
        agent.stop();
        status
    }
}

/// The rows of `certs --json`.
pub struct Certs(pub Vec<Value>);

impl Certs {
    pub fn of(output: &Output) -> Self {
        Self(output.json().as_array().expect("a list").clone())
    }

    /// There must be exactly one.
    #[track_caller]
    pub fn row(&self, path: &str, subject: &str) -> &Value {
        let fits = |row: &&Value| row["path"] == path && row["subject"] == subject;
        match self.0.iter().filter(fits).collect::<Vec<_>>()[..] {
            [only] => only,
            ref rows => panic!("{} rows for {subject} in {path}: {:#?}", rows.len(), self.0),
        }
    }

    #[track_caller]
    pub fn name(&self, path: &str, subject: &str) -> &str {
        self.row(path, subject)["name"].as_str().expect("a name")
    }

    #[track_caller]
    pub fn end(&self, path: &str, subject: &str) -> Time {
        let text = self.row(path, subject)["not_after"].as_str().expect("an end");
        Time::parse(text, &Rfc3339).expect("a time")
    }
}

/// The daemon's warnings about the control plane.
pub fn warnings(status: &Status) -> Vec<Condition> {
    let mut warnings = status.warnings();
    warnings.retain(|one| one.reason.starts_with(STEP) || one.reason.starts_with("ca-"));
    warnings
}

/// What `doctor --json` has found about the control plane.
pub fn findings(doctor: &Output) -> Vec<Value> {
    let mut findings = doctor.json()["checks"].as_array().expect("a list of checks").clone();
    findings.retain(|finding| finding["check"] == STEP);
    findings
}
