//! Everything that one run of the certificate step has observed.

use nodekeeper_core::cert::renewal::{IssuerKind, Policy, node_jitter};
use nodekeeper_core::identity::Identity;
use nodekeeper_core::name::NodeName;
use nodekeeper_core::status::CertificateStatus;
use nodekeeper_core::{Problem, Reason, Result, Time};
use nodekeeper_crypto::pki::Pair;

use crate::node::credentials::{KubeletCredentials, dates, filled, node_of};
use crate::node::recovery::RECOVERY_REMEDY;
use crate::node::trust::Cluster;
use crate::node::{credentials, recovery};
use crate::runtime::{Context, Gauges};

pub struct Observed<'a> {
    pub cx: &'a Context<'a>,
    pub identity: &'a Identity,
    pub name: &'a NodeName,
    pub policy: Policy,
    pub credentials: KubeletCredentials,
    pub cluster: Result<Cluster>,
    pub recovery: Vec<IssuerKind>,
}

impl<'a> Observed<'a> {
    pub fn observe(cx: &'a Context, identity: &'a Identity, name: &'a NodeName) -> Self {
        let credentials = KubeletCredentials::read(cx.host, &cx.config.kubelet);
        Self {
            cx,
            identity,
            name,
            policy: Policy {
                renew_at: cx.config.certificate.renew_at,
                jitter: node_jitter(&identity.instance_id),
            },
            cluster: Cluster::find(cx.host, &cx.config, credentials.kubeconfig()),
            recovery: recovery::on_hand(cx.host, &cx.config),
            credentials,
        }
    }

    pub fn look_again(&mut self) {
        self.credentials = KubeletCredentials::read(self.cx.host, &self.cx.config.kubelet);
    }

    /// The pair that kubelet's kubeconfig leads to.
    pub fn pair(&self) -> Option<&Pair> {
        filled(self.credentials.named())
    }

    pub fn is_valid(&self, pair: &Pair) -> bool {
        self.cx.now < pair.not_after() && node_of(pair).as_ref() == Some(self.name)
    }

    pub fn valid(&self) -> Option<&Pair> {
        self.pair().filter(|pair| self.is_valid(pair))
    }

    pub fn ca_end(&self) -> Option<Time> {
        self.cluster.as_ref().ok()?.ca_end(self.pair(), self.cx.now)
    }

    pub fn not_joined(&self) -> Problem {
        credentials::not_joined(&self.credentials)
    }

    /// Why there is no valid certificate.
    pub fn lack(&self) -> (Reason, String) {
        credentials::lack(&self.credentials, self.credentials.named())
    }

    pub fn unrecoverable(&self) -> Problem {
        Problem::new(
            self.lack().0,
            "there is no credential to get a certificate with",
            RECOVERY_REMEDY,
        )
    }

    pub fn gauges(&self) -> Gauges {
        let client = self.pair().map(dates).map(|dates| CertificateStatus {
            renew_at: self.policy.renewal_time(&dates),
            fingerprint: dates.fingerprint,
            not_before: dates.not_before,
            not_after: dates.not_after,
        });
        Gauges {
            client,
            serving_expiry: self.credentials.store.serving_expiry(self.cx.host),
            ca_expiry: self.ca_end(),
            ..Gauges::default()
        }
    }
}
