//! The certificate that kubelet serves, wherever its flags and configuration put it.

use std::path::PathBuf;
use std::time::Instant;

use nodekeeper_core::cert::info::Dates;
use nodekeeper_core::config;
use nodekeeper_core::node::kubelet::{Args, Settings, absolute};
use nodekeeper_core::node::serving::{Served, dialable};
use nodekeeper_core::node::serving_ca::{ServingCa, Standing};
use nodekeeper_core::node::serving_expiry::ServingDates;
use nodekeeper_core::{Result, Time};
use nodekeeper_crypto::pki::{self, Certificate};
use nodekeeper_net::served_certificate;

use super::credentials::{KubeletCredentials, filled};
use super::kubeconfig::certificates_in;
use crate::host::Host;
use crate::host::processes::Process;

const ISSUED_BY_CLUSTER: &str = "kubelet-server-current.pem";
const SELF_SIGNED: &str = "kubelet.crt";

pub struct ServingCert {
    pub path: PathBuf,
    /// The one in that file.
    pub certificate: Option<Certificate>,
    pub source: Source,
    /// The one that kubelet is seen to serve.
    served: Option<Dates>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Source {
    /// `tlsCertFile`.
    Operator,
    /// `serverTLSBootstrap`.
    Cluster,
    /// Kubelet takes what it finds in its directory, or else signs one itself.
    CertDir,
    /// Kubelet's settings cannot be read, or name a key alone. The path is a guess.
    Unknown,
}

impl ServingCert {
    /// Fails only if the file's mount hangs.
    pub fn read(
        host: &Host,
        config: &config::Kubelet,
        args: &Args,
        settings: &Settings,
    ) -> Result<Self> {
        let dir = match args.value("cert-dir") {
            Some(dir) => absolute(dir.as_ref()),
            None => config.cert_dir.to_path_buf(),
        };
        let (path, source) = match &settings.tls_cert_file {
            // Clients that dial an address get this one, also under `serverTLSBootstrap`.
            Some(file) => (file.clone(), Source::Operator),
            None if settings.server_tls_bootstrap => (dir.join(ISSUED_BY_CLUSTER), Source::Cluster),
            None if settings.unreadable.is_some() || settings.tls_private_key_file.is_some() => {
                (dir.join(SELF_SIGNED), Source::Unknown)
            }
            None => (dir.join(SELF_SIGNED), Source::CertDir),
        };
        let certificate = certificates_in(host, &path)?.into_iter().next();
        Ok(Self { path, certificate, source, served: None })
    }

    /// `None` if there is no certificate in the file.
    pub fn dates(&self) -> Option<ServingDates<'_>> {
        let file = &self.certificate.as_ref()?.info().dates;
        Some(ServingDates { path: &self.path, file, served: self.served.as_ref() })
    }

    /// Finds out which certificate `process` serves, since kubelet does not take up a file that was
    /// replaced until it restarts. `served` remembers the answer.
    pub fn compare_with_served(
        &mut self,
        process: &Process,
        settings: &Settings,
        served: &mut Served,
    ) {
        let Some(on_disk) = &self.certificate else { return };
        let Ok(ip) = settings.address.parse() else { return };
        if settings.unreadable.is_some() || self.is_from_cluster() {
            return;
        }
        let address = dialable(ip, settings.port);
        let fetch_dates = || Some(served_certificate(address, None)?.info().dates.clone());
        let file = &on_disk.info().dates;
        // An old certificate may be served for months, and each look leaves a line in kubelet's log.
        let is_settled = |seen: &Dates| {
            let dates = ServingDates { path: &self.path, file, served: Some(seen) };
            !dates.needs_restart(Time::now_utc(), 1.0)
        };
        let cache_key = format!("{} {}", process.id, on_disk.fingerprint());
        self.served = served.get(&cache_key, Instant::now(), fetch_dates, is_settled).cloned();
    }

    /// How one that the cluster has issued stands with the CAs of `[cluster] ca`, which are `roots`.
    pub fn ca_standing(
        &self,
        host: &Host,
        roots: &[Certificate],
        credentials: &KubeletCredentials,
        now: Time,
    ) -> Standing {
        let Some(certificate) = &self.certificate else { return Standing::InPlace };
        if !self.is_from_cluster() {
            return Standing::InPlace;
        }
        let client = filled(credentials.named()).map(|pair| pair.info(roots));
        let has_signed_clients = || {
            let earlier = credentials.store.spares(host);
            earlier.iter().any(|(_, pair)| pair.leaf().issuer_name() == certificate.issuer_name())
        };
        let bundle = &pki::bundle(roots);
        let serving = &pki::describe(certificate, &[], roots);
        ServingCa { bundle, serving, client: client.as_ref() }.standing(has_signed_clients, now)
    }

    fn is_from_cluster(&self) -> bool {
        self.source == Source::Cluster
    }

    /// Whether kubelet waits for the cluster to issue its certificate.
    pub fn is_pending(&self, now: Time) -> bool {
        let is_in_date = self.dates().is_some_and(|dates| now < dates.end());
        self.is_from_cluster() && !is_in_date
    }
}
