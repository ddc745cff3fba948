//! Asks the cluster for newer issues of the CAs that the node trusts, and saves them.

use std::time::Instant;

use nodekeeper_core::cert::ca_issue::{CaStanding, IssueSchedule, NewerIssues, is_refusal};
use nodekeeper_core::identity::Identity;
use nodekeeper_core::status::condition::Condition;
use nodekeeper_core::{Problem, Reason, Result, Time, text};
use nodekeeper_crypto::pki::Certificate;

use crate::node::ca_issues::{self, SavedIssues};
use crate::node::credentials::KubeletCredentials;
use crate::node::trust::Cluster;
use crate::runtime::{Context, Report, jitter};

#[derive(Default)]
pub struct IssueWatch {
    schedule: IssueSchedule,
    /// What the cluster has published. A dry run or a full disk saves nothing, so it is kept here too.
    published: Vec<Certificate>,
    is_unsaved: bool,
    /// Why the last request had no answer.
    failure: Option<Problem>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum News {
    NewerIssue,
    Nothing,
}

impl IssueWatch {
    pub fn ask_again(&mut self) {
        self.schedule = IssueSchedule::default();
    }

    /// The cluster, with the newest issues that are known.
    pub fn find_cluster(&self, cx: &Context, credentials: &KubeletCredentials) -> Result<Cluster> {
        let mut cluster = Cluster::find(cx.host, &cx.config, credentials.kubeconfig())?;
        cluster.learn_of(self.published.clone(), cx.now);
        Ok(cluster)
    }

    /// Asks the cluster if that is due, for a node whose CA ends at `ca_end`.
    pub fn ask_if_due(&mut self, cx: &Context, cluster: &Cluster, ca_end: Time) -> News {
        let ca = standing(cluster, ca_end);
        let is_due = self.schedule.wait(ca, Instant::now()).is_some_and(|wait| wait.is_zero());
        if !is_due || ca_issues::signs_its_own(cx.host, &cx.config) {
            return News::Nothing;
        }
        cx.announce_ready();
        let answer = cx.block_on(ca_issues::fetch(cluster, cx.counters));
        self.failure = answer.as_ref().err().cloned();
        self.schedule.asked(ca, self.failure.as_ref(), Instant::now(), jitter());
        let Ok(Some(issues)) = answer else { return News::Nothing };
        for issue in issues.iter().filter(|issue| !cluster.roots.contains(issue)) {
            tracing::info!(
                "the cluster has issued its CA {} again with the same key, until {}",
                text::quoted(issue.common_name().unwrap_or_default()),
                text::timestamp(issue.not_after())
            );
        }
        self.published = issues;
        self.is_unsaved = true;
        News::NewerIssue
    }

    /// Saves what the cluster has published, for the other steps, the commands and the next boot.
    pub fn save(&mut self, cx: &Context, identity: &Identity) -> Result<()> {
        if self.is_unsaved {
            cx.host.state.save(&identity.instance_id, &SavedIssues::of(&self.published))?;
            self.is_unsaved = false;
        }
        Ok(())
    }

    /// The report of a node that has to find a newer issue before it joins, since kubelet could do
    /// nothing with a CA that has expired. `None` if it may go ahead.
    pub fn hold_join(&self, cx: &Context, cluster: &Cluster) -> Option<Report> {
        let expired = cluster.check_needs_no_newer_issue(cx.now).err()?;
        // An outage keeps its own reason, so that `enroll` waits for it to pass.
        let problem = match &self.failure {
            Some(why) if !is_refusal(why) => why.clone().about("no newer issue of the expired CA"),
            _ => expired,
        };
        Some(Report::new(Condition::failed(problem), true))
    }

    /// Has the step run again in time, and says what is known of a newer issue where the report
    /// speaks of the CA's end.
    pub fn add_to_report(
        &self,
        cx: &Context,
        cluster: &Cluster,
        ca_end: Time,
        report: &mut Report,
    ) {
        if !ca_issues::signs_its_own(cx.host, &cx.config)
            && let Some(wait) = self.schedule.wait(standing(cluster, ca_end), Instant::now())
        {
            report.again = report.again.min(wait);
        }
        for problem in report.warnings.iter_mut().chain([&mut report.condition.detail]) {
            cluster.advise(problem, cx.now);
            if matches!(problem.reason, Reason::CaExpiring | Reason::CaExpired)
                && cluster.newer_issues == NewerIssues::Taken
                && let Some(why) = &self.failure
            {
                problem.message += &format!("; no newer issue could be read: {}", why.message);
            }
        }
    }
}

fn standing(cluster: &Cluster, end: Time) -> CaStanding {
    CaStanding { end, now: Time::now_utc(), newer_issues: cluster.newer_issues }
}
