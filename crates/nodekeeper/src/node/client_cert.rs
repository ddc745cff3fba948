//! Gathers what core needs to assess kubelet's client certificate.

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

/// When this node renews. Without an identity, the latest time that any instance would choose.
pub fn policy(config: &Config, identity: Option<&Identity>) -> Policy {
    let jitter = identity.map_or(1.0, |identity| node_jitter(&identity.instance_id));
    Policy { renew_at: config.certificate.renew_at, jitter }
}

pub fn not_joined(credentials: &KubeletCredentials) -> Problem {
    let message = format!("the node has not joined: there is no {}", credentials.path.display());
    let remedy = "run `kubeadm join`; on a node that has joined, [kubelet] kubeconfig must name \
        its file";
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
    /// `rotates` says whether kubelet rotates its certificate, and is called only if that matters.
    /// The earlier pairs in the store are read if `spares_wanted`, or if one in use is out of date.
    pub fn observe(&self, rotates: impl FnOnce() -> bool, spares_wanted: bool) -> Observed {
        let credentials = self.credentials;
        let is_outside_store = credentials.own_pair.is_some();
        let mut observed = Observed::new(self.named_by_kubeconfig());
        if is_outside_store || credentials.kubeconfig().is_none() {
            observed.staged = self.in_store().certificate().cloned();
        }
        // Kubelet checks the kubeconfig's pair at its start. One that rotates then uses its store.
        let store_is_empty = matches!(credentials.current, Ok(None));
        if is_outside_store && !store_is_empty && rotates() {
            observed.preferred = Some(self.in_store());
        }
        let all_are_in_date = self.is_in_date(&observed.named)
            && observed.preferred.as_ref().is_none_or(|place| self.is_in_date(place));
        if spares_wanted || !all_are_in_date {
            let spares = credentials.store.spares(self.host);
            observed.spares = spares.iter().map(|(_, pair)| pair.info(self.roots)).collect();
        }
        observed
    }

    /// The daemon's assessment, less what only the daemon can know. `pinned` is the node's name.
    pub fn assess(&self, rotates: bool, pinned: Option<&NodeName>, policy: &Policy) -> Assessment {
        let name = self
            .credentials
            .current_name()
            .or(pinned.cloned())
            .or(self.credentials.certified_name())
            .unwrap_or_else(NodeName::unknown);
        let observed = self.observe(|| rotates, false);
        let profile = CertProfile::kubelet_client(&name, None);
        assess(&observed, &profile, &pki::bundle(self.roots), policy, self.now)
    }

    /// What kubelet finds by following its kubeconfig.
    fn named_by_kubeconfig(&self) -> Place {
        let credentials = self.credentials;
        let stored = match &credentials.kubeconfig {
            Err(problem) => Stored::Unmanaged(problem.message.clone()),
            Ok(None) if self.config.cluster.join => {
                let message = "the node has yet to join";
                Stored::Missing(Problem::new(Reason::NoRecoveryCredential, message, ""))
            }
            Ok(None) => Stored::NotJoined(not_joined(credentials)),
            Ok(Some(_)) if credentials.has_other_auth() => {
                Stored::Unmanaged("kubelet authenticates without a client certificate".into())
            }
            Ok(Some(_)) => match &credentials.own_pair {
                Some(pair) => self.describe(pair),
                None => return self.in_store(),
            },
        };
        Place { name: credentials.path.display().to_string(), is_ours: false, stored }
    }

    /// The current pair of kubelet's store.
    fn in_store(&self) -> Place {
        let name = self.credentials.store.current_path().display().to_string();
        Place { name, is_ours: true, stored: self.describe(&self.credentials.current) }
    }

    fn describe(&self, file: &PairFile) -> Stored {
        match file {
            Ok(Some(pair)) => Stored::Present(Box::new(pair.info(self.roots))),
            Ok(None) => {
                let kubeconfig = self.credentials.path.display();
                let message = format!("{TITLE} that {kubeconfig} names is missing");
                Stored::Missing(Problem::new(Reason::CertificateUnusable, message, ""))
            }
            Err(problem) => Stored::Corrupt(problem.clone()),
        }
    }

    fn is_in_date(&self, place: &Place) -> bool {
        place.certificate().is_some_and(|certificate| certificate.dates.is_in_date(self.now))
    }
}
