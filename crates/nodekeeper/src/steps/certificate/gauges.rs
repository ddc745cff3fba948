//! The dates and the issuer of kubelet's certificate, for `/status` and `/metrics`.

use nodekeeper_core::Time;
use nodekeeper_core::cert::info::CertInfo;
use nodekeeper_core::cert::renewal::{Renewal, Snapshot};
use nodekeeper_core::fleet::report::Issuer;
use nodekeeper_core::status::CertificateStatus;

use crate::runtime::Gauges;

pub fn of(renewal: &Renewal, now: Time) -> Gauges {
    let mut gauges = Gauges::default();
    let Some((snapshot, assessment)) = renewal.last_seen() else { return gauges };
    gauges.ca_expiry = snapshot.trust.end(assessment.certificate(), now);
    if let Some(current) = assessment.certificate() {
        gauges.client = Some(CertificateStatus {
            fingerprint: current.fingerprint().clone(),
            not_before: current.dates.not_before,
            not_after: current.dates.not_after,
            renew_at: snapshot.policy.renewal_time(&current.dates),
        });
        let issuer = issuer_of_loaded(renewal, snapshot);
        if let Some(ca) = issuer {
            gauges.client_issuer = Issuer::Key(ca.key_fingerprint.clone());
        }
        gauges.issuer = Some(match issuer {
            Some(ca) => {
                (ca.subject.common_name.clone().unwrap_or_default(), ca.fingerprint().to_string())
            }
            None => Default::default(),
        });
    }
    gauges
}

/// The CA of the certificate that the running kubelet holds or, if none runs, of the one that it
/// would load. `None` if that CA is not in the bundle.
fn issuer_of_loaded<'a>(renewal: &Renewal, snapshot: &'a Snapshot) -> Option<&'a CertInfo> {
    match &renewal.state().loaded {
        Some(loaded) => {
            let issuer = loaded.issuer.as_ref()?;
            snapshot.trust.0.iter().find(|ca| ca.key_fingerprint == *issuer)
        }
        None => snapshot.trust.issuer_of(snapshot.observed.loaded_at_start()?),
    }
}
