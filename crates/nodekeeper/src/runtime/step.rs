//! What a step is, and what it reports after each run.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use nodekeeper_core::fleet::report::{ControlPlaneCas, Issuer, KubeletCas};
use nodekeeper_core::node::trust::CaSet;
use nodekeeper_core::status::CertificateStatus;
use nodekeeper_core::status::condition::{Condition, StepName};
use nodekeeper_core::{KeyFingerprint, Problem, Time};

use super::{Context, Facts, News};

/// The longest a step sleeps. Instances hibernate, clocks jump, and the hostname has no watch.
pub const POLL: Duration = Duration::from_secs(15);

/// Each step has a thread of its own, so it may block on the disk or on one bounded request.
pub trait Step {
    /// Observes, decides, acts and reports. It runs whenever anything may have changed, so it must
    /// be cheap and write nothing when all is well. Requests to servers keep their own
    /// [`nodekeeper_core::backoff::Schedule`].
    fn reconcile(&mut self, cx: &Context) -> Report;
}

/// A step, as the runtime is handed it.
#[derive(Clone, Copy)]
pub struct StepSpec {
    pub name: StepName,
    /// Makes the step, remembering nothing.
    pub new: fn() -> Box<dyn Step>,
}

/// Is told of each report before anyone who waits on the status sees it.
pub type Subscriber = fn(StepName, &Facts, News);

#[derive(Clone, Debug)]
pub struct Report {
    pub condition: Condition,
    /// Kubelet has what it needs from this step.
    pub ready: bool,
    /// The node is not healthy, even if the condition is no alarm.
    pub withholds_health: bool,
    /// Requests are in flight, so `apply` is not finished whatever the condition says.
    pub working: bool,
    /// Harmless, but worth knowing.
    pub warnings: Vec<Problem>,
    /// Run again after this long, or after [`POLL`] if that is sooner.
    pub again: Duration,
    /// Run again when one of these files, or an entry of one of these directories, changes.
    pub watch: Vec<PathBuf>,
    /// Go on watching what the last report named, and ignore `watch`. For a step with many files.
    pub keeps_watches: bool,
    pub gauges: Gauges,
}

/// Dates and CAs for `/status`, `/metrics` and the Node. Each report replaces the last, so no counter
/// belongs here: it would fall whenever a step returned early. See [`Context::count_renewals`].
#[derive(Clone, Debug, Default)]
pub struct Gauges {
    pub client: Option<CertificateStatus>,
    pub serving_expiry: Option<Time>,
    pub ca_expiry: Option<Time>,
    /// The name and fingerprint of the CA behind the certificate that kubelet has loaded. Both are
    /// empty if it is not in the bundle.
    pub issuer: Option<(String, String)>,
    /// The CAs that kubelet has loaded, where there is a `[cluster] ca` to compare them with.
    pub trusted: CaSet,
    pub csr_created: Option<Time>,
    /// Asset name, installed file, and the earliest expiry of the certificates in it.
    /// Shared, since an idle run repeats thousands of them.
    pub asset_expiry: Arc<[(String, PathBuf, Time)]>,
    /// The certificate's name, its file, and the end of what is there or of what its reader still holds.
    pub control_plane_expiry: Vec<(String, PathBuf, Time)>,
    /// This and the four below are the fields of that name in the Node's report.
    pub kubelet_cas: Option<KubeletCas>,
    pub latest_ca: Option<KeyFingerprint>,
    pub client_issuer: Issuer,
    pub serving_issuer: Issuer,
    pub control_plane_cas: Option<ControlPlaneCas>,
}

impl Report {
    pub fn new(condition: Condition, ready: bool) -> Self {
        Self {
            condition,
            ready,
            withholds_health: false,
            working: false,
            warnings: Vec::new(),
            again: POLL,
            watch: Vec::new(),
            keeps_watches: false,
            gauges: Gauges::default(),
        }
    }

    /// The report of a step that cannot begin before `step` has done its part.
    pub fn waiting_for(step: StepName) -> Self {
        Self::new(Condition::waiting_for(step), false)
    }
}
