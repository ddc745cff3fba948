//! Keeps out of the way of kubelet, kubeadm and the other steps while they are at the same files.

use std::time::{Duration, Instant};

use nodekeeper_core::Result;
use nodekeeper_core::identity::Identity;
use nodekeeper_core::name::NodeName;
use nodekeeper_core::status::condition::{Condition, StepName};

use crate::host::unreadable_as_absent;
use crate::node::credentials::{KubeletCredentials, filled, node_of};
use crate::node::join;
use crate::node::kubelet_bootstrap::{self, Bootstrap};
use crate::runtime::{Context, Report};

/// When kubelet rotates its certificate, it removes the link to the current pair for a moment.
const ROTATION_GRACE: Duration = Duration::from_secs(1);
/// `kubeadm reset` empties kubelet's whole directory before it removes the kubeconfig.
const RESET_GRACE: Duration = Duration::from_secs(30);

/// The step's condition if someone else has to act first, or `None` if renewal may go ahead. It
/// fails only on a mount that hangs.
pub fn reason_to_wait(
    cx: &Context,
    credentials: &KubeletCredentials,
    identity: &Identity,
    name: &NodeName,
) -> Result<Option<Condition>> {
    match &credentials.kubeconfig {
        Err(problem) => return Ok(Some(Condition::failed(problem.clone()))),
        Ok(None) if !cx.config.cluster.join => return Ok(None),
        Ok(_) => {}
    }
    if credentials.has_other_auth() {
        return Ok(None);
    }
    if let Some(pair) = filled(credentials.named()) {
        // The hostname step adopts the name in such a certificate, or sets the certificate aside.
        if node_of(pair).is_some_and(|certified| certified != *name) {
            return Ok(Some(Condition::waiting_for(StepName::Hostname)));
        }
        return Ok(None);
    }

    let waiting_for_kubelet = Condition::waiting(kubelet_bootstrap::awaited());
    let bootstrap = Bootstrap::observe(cx.host, &cx.config, credentials, identity, name)?;
    if bootstrap == Bootstrap::AboutToLink {
        return Ok(Some(waiting_for_kubelet));
    }
    if bootstrap == Bootstrap::NotUnderWay
        && let Err(problem) =
            join::check_may_recover(cx.host, &cx.config, &identity.instance_id, credentials)
    {
        return Ok(Some(Condition::failed(problem)));
    }
    if credentials.is_joined() || credentials.certified_name().is_some() {
        return Ok(None);
    }
    // This is a first join, and the certificate, the CA or the token may be among the assets.
    if cx.facts.assets_ready != Some(true) {
        return Ok(Some(Condition::waiting_for(StepName::Assets)));
    }
    if bootstrap == Bootstrap::AwaitingCertificate {
        return Ok(Some(waiting_for_kubelet));
    }
    Ok(None)
}

/// Gives a program that has just removed the certificate time to finish its work. Until then the
/// step repeats its last report, and repairs nothing.
#[derive(Default)]
pub struct RemovalGrace {
    /// The last report, if the certificate was in place when it was made.
    last_report: Option<Report>,
    missing_since: Option<Instant>,
}

impl RemovalGrace {
    pub fn remember(&mut self, credentials: &KubeletCredentials, report: &Report) {
        *self = Self::default();
        if filled(credentials.named()).is_some() {
            self.last_report = Some(report.clone());
        }
    }

    /// The report to repeat, if the certificate is missing and has not been for long. It fails only
    /// on a mount that hangs.
    pub fn report_to_repeat(
        &mut self,
        cx: &Context,
        credentials: &KubeletCredentials,
        now: Instant,
    ) -> Result<Option<Report>> {
        let Some(last_report) = &self.last_report else { return Ok(None) };
        if filled(credentials.named()).is_some() || credentials.kubeconfig == Ok(None) {
            return Ok(None);
        }
        let has_store = unreadable_as_absent(cx.host.files.exists(credentials.store.dir()))?;
        let may_be_reset = !has_store && credentials.own_pair.is_none();
        let grace = if may_be_reset { RESET_GRACE } else { ROTATION_GRACE };
        let missing_since = *self.missing_since.get_or_insert(now);
        let Some(time_left) = grace.checked_sub(now - missing_since) else { return Ok(None) };
        Ok(Some(Report { again: time_left, working: true, ..last_report.clone() }))
    }
}
