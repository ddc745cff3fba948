//! The certificate that kubelet serves, wherever its flags and configuration put it.

use std::path::PathBuf;

use nodekeeper_core::config;
use nodekeeper_core::node::kubelet::{Args, Settings, absolute};
use nodekeeper_core::{Problem, Reason, Time, text};
use nodekeeper_crypto::pki;

use super::credentials::MAX_PEM_BYTES;
use crate::host::Host;

const FROM_CLUSTER: &str = "kubelet-server-current.pem";

pub struct ServingCert {
    pub path: PathBuf,
    pub end: Option<Time>,
    source: Source,
}

#[derive(Clone, Copy, PartialEq)]
enum Source {
    Operator,
    Cluster,
    SelfSigned,
}

impl ServingCert {
    pub fn read(host: &Host, config: &config::Kubelet, args: &Args, settings: &Settings) -> Self {
        let dir = args
            .value("cert-dir")
            .map_or(config.cert_dir.to_path_buf(), |dir| absolute(dir.as_ref()));
        let (path, source) = match &settings.tls_cert_file {
            // Clients that dial an address get this one, also under `serverTLSBootstrap`.
            Some(file) => (file.clone(), Source::Operator),
            None if settings.server_tls_bootstrap => (dir.join(FROM_CLUSTER), Source::Cluster),
            None => (dir.join("kubelet.crt"), Source::SelfSigned),
        };
        let pem = host.read(&path, MAX_PEM_BYTES).ok().flatten();
        let end =
            pem.and_then(|pem| Some(pki::certificates(pem.expose()).ok()?.first()?.not_after()));
        Self { path, end, source }
    }

    /// Kubelet has none to serve, so `kubectl logs` and `exec` fail.
    pub fn pending(&self, now: Time) -> Option<Problem> {
        (self.source == Source::Cluster && self.end.is_none_or(|end| end <= now)).then(|| {
            Problem::new(
                Reason::ServingCertificatePending,
                "kubelet has serverTLSBootstrap and no serving certificate in date, so `kubectl logs` and `exec` fail",
                "nothing built in approves its CSR: see `kubectl get csr`, then `kubectl certificate approve`",
            )
        })
    }

    /// It matters only to clients that verify kubelet, which the API server does not by default.
    pub fn expired(&self, now: Time) -> Option<Problem> {
        let end = text::timestamp(self.end.filter(|end| *end <= now)?);
        let remedy = match self.source {
            Source::Operator => "replace it where it came from, then restart kubelet",
            Source::SelfSigned => {
                "remove it and kubelet.key, then restart kubelet, which makes new ones"
            }
            Source::Cluster => return None,
        };
        let message =
            format!("kubelet's serving certificate {} expired at {end}", self.path.display());
        Some(Problem::new(Reason::ServingCertificateExpired, message, remedy))
    }
}
