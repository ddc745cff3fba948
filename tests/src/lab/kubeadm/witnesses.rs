//! Those who would notice if a change of the CAs went wrong. Each asks in the background.

use std::net::Ipv4Addr;
use std::process::Command;
use std::time::{Duration, Instant};

use tempfile::NamedTempFile;
use time::OffsetDateTime;

use super::watch::Sampler;
use super::{GATEWAY, Member, http};

/// What Go, curl and the approver say of a certificate that is not trusted.
const DISTRUST: [&str; 6] =
    ["x509", "certificate problem", "bad certificate", "Unauthorized", "unauthorized", "verif"];

pub struct Witness {
    name: String,
    sampler: Sampler<Sample>,
}

struct Sample {
    asked: Instant,
    outcome: Result<(), String>,
}

impl Witness {
    fn start(
        name: String,
        interval: Duration,
        ask: impl Fn() -> Result<String, String> + Send + 'static,
    ) -> Self {
        let with_time = |why| format!("{}: {why}", OffsetDateTime::now_utc().time());
        let sample =
            move || Sample { asked: Instant::now(), outcome: ask().map(drop).map_err(with_time) };
        Self { name, sampler: Sampler::start(interval, sample) }
    }

    /// Reads from etcd through the load balancer, on new connections that trust only `bundle`.
    pub fn client(member: &Member, bundle: &str) -> Self {
        let token = member.api.kubectl("--namespace kube-system create token lab --duration 24h");
        let cas = NamedTempFile::new().expect("a file");
        std::fs::write(&cas, bundle).expect("a file");
        Self::start("the client".into(), Duration::from_millis(500), move || {
            let mut curl = Command::new("curl");
            curl.args(["--oauth2-bearer", &token, "--cacert"]).arg(cas.path());
            curl.args(["--resolve", &format!("api.prod.internal:6443:{GATEWAY}")]);
            let url = "https://api.prod.internal:6443/api/v1/namespaces/default";
            http::get(&mut curl, url).map_err(|why| why.replace(&token, "TOKEN"))?.success()
        })
    }

    /// Asks the API server of `control_plane` what `kubectl logs` would. `pod` is in `kube-system`.
    pub fn log_reader(control_plane: &Member, pod: &str) -> Self {
        let api = control_plane.api.at(control_plane.address());
        let path = format!("/api/v1/namespaces/kube-system/pods/{pod}/log?tailLines=1");
        let name = format!("the log of {pod} through {}", control_plane.name);
        Self::start(name, Duration::from_secs(3), move || api.request(&path, None))
    }

    pub fn approver(control_plane: &Member) -> Self {
        Self::of_route(control_plane, "the approver", "10281/healthz")
    }

    /// A member is healthy only while it is part of a quorum.
    pub fn etcd(control_plane: &Member) -> Self {
        Self::of_route(control_plane, "etcd", "2381/health")
    }

    fn of_route(member: &Member, server: &str, port_and_path: &str) -> Self {
        let enter = format!("--net={}", member.network().expect("a network").display());
        let url = format!("http://{}:{port_and_path}", Ipv4Addr::LOCALHOST);
        Self::start(format!("{server} on {}", member.name), Duration::from_secs(2), move || {
            http::get(Command::new("nsenter").args([&enter, "curl"]), &url)?.success()
        })
    }

    #[track_caller]
    pub fn assert_never_failed(self) {
        let samples = self.sampler.finish();
        let failures: Vec<_> = samples.into_iter().filter_map(|one| one.outcome.err()).collect();
        assert_eq!(failures, [""; 0], "{}", self.name);
    }

    /// It may have failed while a server restarted, for less than `longest`, but never for distrust.
    #[track_caller]
    pub fn assert_saw_only_restarts(self, longest: Duration) {
        let (name, samples) = (self.name, self.sampler.finish());
        let mut failing_since = None;
        let (mut failures, mut worst) = (0, Duration::ZERO);
        for sample in &samples {
            let Err(why) = &sample.outcome else {
                failing_since = None;
                continue;
            };
            assert!(!DISTRUST.iter().any(|word| why.contains(word)), "{name}: {why}");
            failures += 1;
            worst = worst.max(sample.asked - *failing_since.get_or_insert(sample.asked));
            assert!(worst < longest, "{name} has failed for {worst:.0?}: {why}");
        }
        eprintln!("{name}: {failures} of {} failed, for {worst:.0?} at most", samples.len());
    }
}

impl Member {
    /// Has [`Member::api`] go through the load balancer, so that it outlasts one API server's restart.
    pub fn ask_through_balancer(&mut self) {
        self.api = self.api.at(GATEWAY);
    }
}
