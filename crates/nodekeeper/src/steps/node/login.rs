//! How the node step reaches the API server: with kubelet's own credential.

use nodekeeper_core::cert::assess::Assessment;
use nodekeeper_core::node::kubelet::Settings;
use nodekeeper_core::{Fingerprint, Result};
use nodekeeper_net::Url;
use nodekeeper_net::kube::{Auth, Client};

use crate::node::client_cert::{self, ClientCert};
use crate::node::credentials::KubeletCredentials;
use crate::node::kubelet_trust::TrustFiles;
use crate::node::login::kubelet_auth;
use crate::node::trust::Cluster;
use crate::runtime::Context;

pub struct Login {
    pub cluster: Result<Cluster>,
    pub auth: Auth,
    /// The fingerprint of what `auth` presents, if that is a certificate.
    pub certificate: Option<Fingerprint>,
    /// The CAs in kubelet's kubeconfig, which may differ from those of `cluster`.
    pub kubelet_trust: Option<TrustFiles>,
    /// The server that kubelet's kubeconfig names, which may differ too.
    pub kubelets_server: Option<Url>,
}

impl Login {
    /// `None` if kubelet has no token and no usable certificate. If it needs one, the certificate
    /// step says so. It fails only on a mount that hangs.
    pub fn find(
        cx: &Context,
        credentials: &KubeletCredentials,
        settings: &Settings,
    ) -> Result<Option<Self>> {
        let host = cx.host;
        let config = &*cx.config;
        let assessment = assess(cx, credentials, settings);
        let Some(auth) = kubelet_auth(host, credentials, &assessment)? else { return Ok(None) };
        Ok(Some(Self {
            cluster: Cluster::find(host, config, credentials.kubeconfig()),
            auth,
            certificate: assessment.fingerprint().cloned(),
            // The default settings name no client CA, which has no part in reaching the server.
            kubelet_trust: TrustFiles::read(host, credentials, &Settings::default())?,
            kubelets_server: credentials.kubeconfig().map(|kubeconfig| kubeconfig.server.clone()),
        }))
    }

    pub fn client(&self, cx: &Context) -> Result<Client> {
        self.cluster.clone()?.client(self.auth.clone(), cx.counters)
    }

    /// It shows kubelet's credential also to a server that only kubelet's own CAs verify, as kubelet
    /// does, so that a wrong `[cluster] ca` can be reported.
    pub fn client_for_reports(&self, cx: &Context) -> Result<Client> {
        let cluster = self.cluster.as_ref().map_err(Clone::clone)?;
        let mut roots = cluster.roots.clone();
        if let Some(files) = &self.kubelet_trust {
            roots.extend(files.roots.iter().cloned());
        }
        cluster.trusting(roots).client(self.auth.clone(), cx.counters)
    }
}

/// Whether kubelet logs in by certificate, and has none that works.
pub fn lacks_certificate(
    cx: &Context,
    credentials: &KubeletCredentials,
    settings: &Settings,
) -> bool {
    !credentials.has_other_auth() && !assess(cx, credentials, settings).health.is_usable()
}

fn assess(cx: &Context, credentials: &KubeletCredentials, settings: &Settings) -> Assessment {
    let config = &*cx.config;
    let certificate = ClientCert { host: cx.host, config, credentials, roots: &[], now: cx.now };
    certificate.assess(settings.rotates(), None, &client_cert::policy(config, None))
}
