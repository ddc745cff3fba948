//! A client that keeps writing through the load balancer, and remembers what was acknowledged.

use std::collections::BTreeSet;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use serde_json::json;
use tempfile::NamedTempFile;

use super::deployment::Deployment;
use super::watch::Sampler;
use super::{Api, http};
use crate::lab::eventually;

const CONFIG_MAPS: &str = "/api/v1/namespaces/default/configmaps";
const INTERVAL: Duration = Duration::from_millis(500);
/// Far more than an election takes on a loaded machine, and less than any replacement.
const LONGEST_PAUSE: Duration = Duration::from_secs(45);

pub struct Writer(Sampler<Write>);

struct Write {
    name: String,
    answered: Instant,
    outcome: Result<(), String>,
}

impl Writer {
    /// It verifies the server by the CA in the example's kubeconfig.
    pub fn start(deployment: &Deployment) -> Writer {
        let kubectl = |words| eventually(words, || deployment.kubectl(words));
        let token = kubectl("--namespace kube-system create token lab --duration 24h");
        let ca = NamedTempFile::new().expect("a file");
        std::fs::write(&ca, deployment.trusted_cas()).expect("a file");
        let url = format!("https://{}:6443{CONFIG_MAPS}", deployment.balancer_name);
        let count = AtomicUsize::new(0);
        Writer(Sampler::start(INTERVAL, move || {
            let name = format!("write-{}", count.fetch_add(1, Ordering::Relaxed));
            let mut curl = Command::new("curl");
            curl.args(["--oauth2-bearer", &token, "--cacert"]).arg(ca.path());
            curl.args(["--json", &json!({ "metadata": { "name": name } }).to_string()]);
            let outcome = match http::get(&mut curl, &url) {
                Ok(reply) if reply.code == 201 => Ok(()),
                Ok(reply) => Err(reply.body),
                Err(why) => Err(why.replace(&token, "TOKEN")),
            };
            Write { name, answered: Instant::now(), outcome }
        }))
    }

    /// Stops it. The cluster took its writes throughout, and `api` shows each one that it acknowledged.
    #[track_caller]
    pub fn assert_nothing_lost(self, api: &Api) {
        let writes = self.0.finish();
        let (mut last, mut longest) = (writes[0].answered, Duration::ZERO);
        for write in &writes {
            longest = longest.max(write.answered - last);
            assert!(longest < LONGEST_PAUSE, "no write for {longest:.0?}: {:?}", write.outcome);
            if write.outcome.is_ok() {
                last = write.answered;
            }
        }

        let list = eventually("the ConfigMaps", || api.get(CONFIG_MAPS));
        let items = list["items"].as_array().expect("a list");
        let stored: BTreeSet<_> =
            items.iter().filter_map(|item| item["metadata"]["name"].as_str()).collect();
        let acknowledged: Vec<_> = writes.iter().filter(|write| write.outcome.is_ok()).collect();
        for write in &acknowledged {
            assert!(stored.contains(write.name.as_str()), "{} is lost", write.name);
        }
        let (good, all) = (acknowledged.len(), writes.len());
        assert!(good > all / 2, "only {good} of {all} writes were acknowledged");
        eprintln!("{good} of {all} writes were acknowledged, at most {longest:.1?} apart");
    }
}
