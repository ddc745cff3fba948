//! Reports for the tests. A CA is named by a hex digit, and a later digit is a newer CA.

use std::time::Duration;

use super::report::{Ca, ControlPlaneCas, Issuer, KubeletCas, NodeReport};
use crate::{KeyFingerprint, Time};

pub const NOW: Time = Time::UNIX_EPOCH.saturating_add(time::Duration::days(20_000));

pub fn key(name: char) -> KeyFingerprint {
    name.to_string().repeat(64).as_str().into()
}

pub fn ca(name: char) -> Ca {
    Ca { key: key(name), not_before: Time::UNIX_EPOCH + Duration::from_secs(name.into()) }
}

pub fn cas(names: &str) -> Vec<Ca> {
    names.chars().map(ca).collect()
}

pub fn worker(trusted: &str, issuer: char) -> NodeReport {
    NodeReport {
        healthy: true,
        kubelet_cas: Some(KubeletCas { server: cas(trusted), clients: cas(trusted) }),
        client_issuer: Issuer::Key(key(issuer)),
        serving_issuer: Issuer::Key(key(issuer)),
        ..NodeReport::default()
    }
}

/// Its kubelet's certificates are from the last of the `issuers`.
pub fn control_plane(trusted: &str, issuers: &str) -> NodeReport {
    let of_leaves = issuers.chars().map(|name| Issuer::Key(key(name))).collect();
    NodeReport {
        control_plane: Some(ControlPlaneCas {
            clients: cas(trusted),
            issuers: of_leaves,
            pods_restarting: false,
        }),
        ..worker(trusted, issuers.chars().last().unwrap())
    }
}
