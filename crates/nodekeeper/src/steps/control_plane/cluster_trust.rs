//! Asks the cluster whether a stage of a rotation may begin, the less often the longer it may not.

use std::sync::Arc;
use std::time::{Duration, Instant};

use nodekeeper_core::Result;
use nodekeeper_core::control_plane::rotation::admission::{ClusterTrust, Question};

use crate::node::control_plane::clients::Administrator;
use crate::node::control_plane::{ControlPlaneFiles, cluster_trust};
use crate::runtime::{Context, Report};

const SHORTEST_PAUSE: Duration = Duration::from_secs(5);
/// A wait may last for days, and each answer lists every Node.
const LONGEST_PAUSE: Duration = Duration::from_secs(120);

#[derive(Default)]
pub struct LastAnswer(Option<Answer>);

struct Answer {
    question: Question,
    first_asked: Instant,
    expires: Instant,
    trust: Arc<Result<ClusterTrust>>,
}

impl LastAnswer {
    /// An answer is never used for another `question`, since it may be older than that publication.
    pub fn get(
        &mut self,
        cx: &Context,
        files: &ControlPlaneFiles,
        question: Option<Question>,
    ) -> Option<Arc<Result<ClusterTrust>>> {
        let earlier = self.0.take();
        let question = question?;
        let answer = match earlier.filter(|answer| answer.question == question) {
            Some(answer) if Instant::now() < answer.expires && !cx.reloaded => answer,
            Some(answer) => Answer::ask(cx, files, question, answer.first_asked),
            None => Answer::ask(cx, files, question, Instant::now()),
        };
        Some(self.0.insert(answer).trust.clone())
    }

    pub fn add_to(&self, report: &mut Report) {
        if let Some(answer) = &self.0 {
            report.again =
                report.again.min(answer.expires.saturating_duration_since(Instant::now()));
        }
    }
}

impl Answer {
    fn ask(
        cx: &Context,
        files: &ControlPlaneFiles,
        question: Question,
        first_asked: Instant,
    ) -> Self {
        let trust =
            cx.block_on(cluster_trust::ask(Administrator::read(cx.host, files, cx.counters)));
        let pause = (first_asked.elapsed() / 10).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        Self { question, first_asked, expires: Instant::now() + pause, trust: Arc::new(trust) }
    }
}
