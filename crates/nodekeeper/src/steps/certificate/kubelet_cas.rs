//! Finds the keys of the CAs that the running kubelet started with, and the issuer of its serving
//! certificate, for the Node's report. It runs ahead of every change to kubelet's CAs.

use nodekeeper_core::KeyFingerprint;
use nodekeeper_core::fleet::ca_history::CaHistory;
use nodekeeper_core::fleet::report::{Ca, Issuer, KubeletCas};
use nodekeeper_core::identity::Identity;
use nodekeeper_core::node::kubelet::Settings;
use nodekeeper_core::node::trust::{LoadedTrust, RestartGain};
use nodekeeper_crypto::pki::Certificate;
use serde::{Deserialize, Serialize};

use crate::host::{FileSpec, Host, Record};
use crate::node::credentials::KubeletCredentials;
use crate::node::issuers;
use crate::node::kubeconfig::certificates_in;
use crate::node::kubelet::EffectiveKubelet;
use crate::node::kubelet_trust::TrustFiles;
use crate::node::serving::ServingCert;
use crate::runtime::{Context, Gauges};

/// Outlasts a restart of the agent, and like kubelet's process no reboot.
const PATH: &str = "/run/nodekeeper/kubelet-cas.json";
const MAX_BYTES: usize = 64 << 10;

#[derive(Serialize, Deserialize)]
struct Started {
    process: String,
    cas: KubeletCas,
}

impl Record for CaHistory {
    const FILE: &'static str = "ca-history.json";
    const VERSION: u32 = 1;
}

#[derive(Default)]
pub struct KubeletCaTracker {
    started: Option<Started>,
    history: Option<CaHistory>,
}

impl KubeletCaTracker {
    /// What cannot be read stays unknown in `gauges`.
    pub fn run(
        &mut self,
        cx: &Context,
        identity: &Identity,
        credentials: &KubeletCredentials,
        gauges: &mut Gauges,
    ) {
        if credentials.has_other_auth() {
            gauges.client_issuer = Issuer::None;
        }
        let kubelet = EffectiveKubelet::read(cx.host, &cx.config.kubelet);
        let Ok(Some(files)) = TrustFiles::read(cx.host, credentials, &kubelet.settings) else {
            return;
        };
        if let Ok(serving) =
            ServingCert::read(cx.host, &cx.config.kubelet, &kubelet.args, &kubelet.settings)
        {
            gauges.serving_issuer =
                issuers::of_serving_certificate(cx.host, &serving, &files.roots);
        }
        let Some(process) = &kubelet.process else {
            gauges.kubelet_cas = on_disk(cx.host, &files, &kubelet.settings);
            return;
        };
        let known = self.started.take().or_else(|| load(cx.host));
        self.started = known.filter(|known| known.process == process.id);
        if self.started.is_none()
            && !has_other_cas(cx.host, identity, &process.id, &files)
            && let Some(cas) = on_disk(cx.host, &files, &kubelet.settings)
        {
            save(cx.host, self.started.insert(Started { process: process.id.clone(), cas }));
        }
        gauges.kubelet_cas = self.started.as_ref().map(|started| started.cas.clone());
        if let Some(cas) = &gauges.kubelet_cas {
            gauges.latest_ca = self.latest_of(cx.host, identity, &cas.server);
        }
    }

    fn latest_of(
        &mut self,
        host: &Host,
        identity: &Identity,
        cas: &[Ca],
    ) -> Option<KeyFingerprint> {
        let instance = &identity.instance_id;
        let history =
            self.history.get_or_insert_with(|| host.state.load_own(instance).unwrap_or_default());
        let before = history.clone();
        history.note(cas);
        if *history != before {
            // Without the record, `nodes` asks another node.
            let _ = host.state.save(instance, history);
        }
        history.latest_of(cas)
    }
}

/// Whether `apply`, or an earlier agent, saw this process start with other CAs than are on the disk.
fn has_other_cas(host: &Host, identity: &Identity, process: &str, files: &TrustFiles) -> bool {
    let loaded: Option<LoadedTrust> = host.state.load_own(&identity.instance_id);
    loaded.is_some_and(|loaded| {
        loaded.process == process && loaded.restart_gain(&files.trust) == RestartGain::OtherCas
    })
}

/// What a kubelet would trust that started now.
fn on_disk(host: &Host, files: &TrustFiles, settings: &Settings) -> Option<KubeletCas> {
    let list = |certificates: &[Certificate]| {
        let cas = Ca::list(certificates.iter().map(Certificate::info));
        if cas.is_empty() { None } else { Some(cas) }
    };
    if settings.unreadable.is_some() {
        return None;
    }
    let clients = match &settings.client_ca_file {
        Some(file) => list(&certificates_in(host, file).ok()?)?,
        None => Vec::new(),
    };
    Some(KubeletCas { server: list(&files.roots)?, clients })
}

fn load(host: &Host) -> Option<Started> {
    let json = host.files.read(PATH.as_ref(), MAX_BYTES).ok()??;
    serde_json::from_slice(json.expose()).ok()
}

/// A failure is ignored: the record is in memory too.
fn save(host: &Host, started: &Started) {
    if let Ok(json) = serde_json::to_vec(started) {
        let _ = host.files.write_own(PATH.as_ref(), &json, &FileSpec::PUBLIC);
    }
}
