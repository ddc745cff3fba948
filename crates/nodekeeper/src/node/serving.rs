//! The certificate that kubelet serves, wherever its flags and configuration put it.

use std::path::PathBuf;
use std::time::Instant;

use nodekeeper_core::config;
use nodekeeper_core::node::kubelet::{Args, Settings, absolute};
use nodekeeper_core::node::serving::{Served, dialable};
use nodekeeper_core::{Problem, Reason, Time, text};
use nodekeeper_crypto::pki::{self, Certificate};
use nodekeeper_net::served_certificate;

use super::credentials::MAX_PEM_BYTES;
use crate::host::Host;
use crate::host::processes::Process;

const FROM_CLUSTER: &str = "kubelet-server-current.pem";

pub struct ServingCert {
    pub path: PathBuf,
    pub certificate: Option<Certificate>,
    /// Of that, or of another that kubelet is seen to serve.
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
        let certificate =
            pem.and_then(|pem| pki::certificates(pem.expose()).ok()?.into_iter().next());
        Self { path, end: certificate.as_ref().map(Certificate::not_after), certificate, source }
    }

    /// Goes by what `process` serves: a file that is replaced may not be read until a restart.
    pub fn ask(&mut self, process: &Process, settings: &Settings, served: &mut Served) {
        let (Some(on_disk), Ok(ip)) = (&self.certificate, settings.address.parse()) else { return };
        if settings.unreadable.is_some() || self.is_from_cluster() {
            return;
        }
        let look =
            || Some(served_certificate(dialable(ip, settings.port), None)?.info().dates.clone());
        let subject = format!("{} {}", process.id, on_disk.fingerprint());
        let seen = served.get(&subject, Instant::now(), look, |seen| *seen == on_disk.info().dates);
        self.end = seen.map(|seen| seen.not_after).or(self.end);
    }

    pub fn is_from_cluster(&self) -> bool {
        self.source == Source::Cluster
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
            _ if self.certificate.as_ref().is_some_and(|on_disk| now < on_disk.not_after()) => {
                "the file has been replaced since: restart kubelet"
            }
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
