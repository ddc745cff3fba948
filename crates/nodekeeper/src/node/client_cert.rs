//! Kubelet's client certificate, as the facts that its verdict rests on.

use nodekeeper_core::cert::assess::{Assessment, Observed, Place, Stored, assess};
use nodekeeper_core::cert::policy::{Policy, node_jitter};
use nodekeeper_core::cert::profile::CertProfile;
use nodekeeper_core::config::Config;
use nodekeeper_core::identity::Identity;
use nodekeeper_core::name::NodeName;
use nodekeeper_core::{Problem, Reason, Time};
use nodekeeper_crypto::pki::{self, Certificate};

use super::credentials::{KubeletCredentials, PairFile};
use crate::host::Host;

pub const TITLE: &str = "the client certificate";

/// Without an identity, the latest time that any instance would choose.
pub fn policy(config: &Config, identity: Option<&Identity>) -> Policy {
    let jitter = identity.map_or(1.0, |identity| node_jitter(&identity.instance_id));
    Policy { renew_at: config.certificate.renew_at, jitter }
}

pub fn not_joined(credentials: &KubeletCredentials) -> Problem {
    let message = format!("the node has not joined: there is no {}", credentials.path.display());
    let remedy = "run `kubeadm join`, or set [cluster] join = true; if the file is elsewhere, \
                  set [kubelet] kubeconfig";
    Problem::new(Reason::NotJoined, message, remedy)
}

pub struct ClientCert<'a> {
    pub host: &'a Host,
    pub config: &'a Config,
    pub credentials: &'a KubeletCredentials,
    pub roots: &'a [Certificate],
    pub now: Time,
}

impl ClientCert<'_> {
    /// `rotates` is asked only if it matters. Earlier pairs are read if they are `wanted`, or if one
    /// in use is out of date.
    pub fn observe(&self, rotates: impl FnOnce() -> bool, spares_wanted: bool) -> Observed {
        let credentials = self.credentials;
        let (store, is_outside) = (&credentials.store, credentials.outside.is_some());
        let in_store = || self.place(&credentials.current, true);
        let elsewhere =
            |stored| Place { name: credentials.path.display().to_string(), is_ours: false, stored };
        let mut observed = Observed::new(match &credentials.kubeconfig {
            Err(problem) => elsewhere(Stored::Unmanaged(problem.message.clone())),
            Ok(None) if self.config.cluster.join => {
                let problem =
                    Problem::new(Reason::NoRecoveryCredential, "the node has yet to join", "");
                elsewhere(Stored::Missing(problem))
            }
            Ok(None) => elsewhere(Stored::NotJoined(not_joined(credentials))),
            _ if credentials.has_other_auth() => {
                let how = "kubelet authenticates without a client certificate";
                elsewhere(Stored::Unmanaged(how.into()))
            }
            _ => self.place(credentials.named(), !is_outside),
        });
        if is_outside || credentials.kubeconfig().is_none() {
            observed.staged = in_store().certificate().cloned();
        }
        // Kubelet checks the kubeconfig's pair at its start; a rotating one then goes on to its store.
        if is_outside && !matches!(credentials.current, Ok(None)) && rotates() {
            observed.preferred = Some(in_store());
        }
        let is_in_date =
            |place: &Place| place.certificate().is_some_and(|one| one.dates.is_in_date(self.now));
        if spares_wanted || !observed.preferred.iter().chain([&observed.named]).all(is_in_date) {
            observed.spares =
                store.pairs(self.host).iter().map(|(_, pair)| pair.info(self.roots)).collect();
        }
        observed
    }

    /// The daemon's verdict, less what only the daemon can know. `pinned` is the node's name.
    pub fn assess(&self, rotates: bool, pinned: Option<&NodeName>, policy: &Policy) -> Assessment {
        let credentials = self.credentials;
        let name = (credentials.current_name().or(pinned.cloned()))
            .or_else(|| credentials.certified_name(self.host))
            .unwrap_or_else(NodeName::unknown);
        let (observed, profile) =
            (self.observe(|| rotates, false), CertProfile::kubelet_client(&name, None));
        assess(&observed, &profile, &pki::bundle(self.roots), policy, self.now)
    }

    fn place(&self, file: &PairFile, is_ours: bool) -> Place {
        let credentials = self.credentials;
        let path =
            if is_ours { credentials.store.current_path() } else { credentials.path.clone() };
        let stored = match file {
            Ok(Some(pair)) => Stored::Present(Box::new(pair.info(self.roots))),
            Err(problem) => Stored::Corrupt(problem.clone()),
            Ok(None) => {
                let message =
                    format!("{TITLE} that {} names is missing", credentials.path.display());
                Stored::Missing(Problem::new(Reason::CertificateUnusable, message, ""))
            }
        };
        Place { name: path.display().to_string(), is_ours, stored }
    }
}
