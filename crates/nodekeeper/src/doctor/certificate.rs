//! Kubelet's kubeconfig, the certificate that it really uses, and the CA. Needs no network.

use nodekeeper_core::cert::renewal::{Policy, node_jitter};
use nodekeeper_core::identity::Identity;
use nodekeeper_core::{Problem, Reason, Result, text};
use nodekeeper_crypto::pki::Pair;

use super::{Check, CheckContext, Finding, Verdict};
use crate::node::credentials::{dates, filled, node_of};
use crate::node::recovery::RECOVERY_REMEDY;
use crate::node::trust::{self, Cluster};
use crate::node::{credentials, recovery};

pub fn on_disk(
    cx: &CheckContext,
    cluster: Option<&Result<Cluster>>,
    identity: Option<&Identity>,
) -> Vec<Finding> {
    let mut findings = vec![kubeconfig(cx)];
    findings.extend(cluster.and_then(|cluster| ca(cx, cluster)));
    match &cx.credentials.kubeconfig {
        Err(_) => findings.push(Check::Certificate.skipped_for(Check::Kubeconfig)),
        Ok(None) => {}
        Ok(Some(_)) => {
            findings.push(certificate(cx).needs([Check::Clock, Check::Ca]));
            findings.extend(own_pair(cx).map(|pair| renewal(cx, pair, identity)));
        }
    }
    findings
}

fn kubeconfig(cx: &CheckContext) -> Finding {
    let (host, path) = (cx.host, &cx.credentials.path);
    let configured = &cx.config.kubelet.kubeconfig;
    match &cx.credentials.kubeconfig {
        Err(problem) => Check::Kubeconfig.finds(Verdict::Failed, problem.clone()),
        _ if host.follow(path) != host.follow(configured) => {
            let path = path.display();
            let message = format!("kubelet uses {path}, but nodekeeper looks after {configured}");
            let remedy = format!("set [kubelet] kubeconfig = \"{path}\"");
            let problem = Problem::new(Reason::ConfigInvalid, message, remedy);
            Check::Kubeconfig.finds(Verdict::Degraded, problem)
        }
        Ok(None) => {
            let mut problem = credentials::not_joined(&cx.credentials);
            if cx.config.cluster.join {
                problem.remedy = "a running nodekeeper joins it: see `nodekeeper status`".into();
            }
            Check::Kubeconfig.finds(Verdict::Waiting, problem)
        }
        Ok(Some(_)) => Check::Kubeconfig.ok(path.to_string_lossy()),
    }
}

fn ca(cx: &CheckContext, cluster: &Result<Cluster>) -> Option<Finding> {
    let end = match cluster {
        Ok(cluster) => cluster.ca_end(filled(cx.credentials.named()), cx.now)?,
        Err(problem) => {
            let finding = Check::Ca.finds(Verdict::Failed, problem.clone());
            return Some(finding.needs([Check::Kubeconfig, Check::Assets]));
        }
    };
    let Some(problem) = trust::ca_trouble(end, cx.now) else {
        return Some(Check::Ca.ok(format!("expires {}", text::relative(end, cx.now))));
    };
    let state = if end <= cx.now { Verdict::Failed } else { Verdict::Warning };
    Some(Check::Ca.finds(state, problem).needs([Check::Clock]))
}

fn rotates(cx: &CheckContext) -> bool {
    cx.host.kubelet_settings(&cx.args).rotates()
}

/// The node's certificate that kubelet loads, if that is in date.
pub fn own_pair<'a>(cx: &'a CheckContext) -> Option<&'a Pair> {
    let credentials = &cx.credentials;
    let pair = credentials.loaded_by(rotates(cx))?;
    let is_used = credentials.kubeconfig().is_some() && !credentials.has_other_auth();
    (is_used && cx.now < pair.not_after() && node_of(pair).is_some()).then_some(pair)
}

fn certificate(cx: &CheckContext) -> Finding {
    let (credentials, now) = (&cx.credentials, cx.now);
    if credentials.has_other_auth() {
        return Check::Certificate.ok("kubelet authenticates without a client certificate");
    }
    let current = credentials.store.current_path();
    let place = |is_outside| if is_outside { &credentials.path } else { &current }.display();
    // Kubelet checks the kubeconfig's pair at start; a rotating one then goes on to its store.
    let store = Some(&credentials.current).filter(|slot| rotates(cx) && !matches!(slot, Ok(None)));
    let slots = [(Some(credentials.named()), credentials.outside.is_some()), (store, false)];
    let mut message = String::new();
    for (slot, is_outside) in slots {
        let Some(slot) = slot else { continue };
        let Some(pair) = filled(slot).filter(|pair| now < pair.not_after()) else {
            let (reason, message) = credentials::lack(credentials, slot);
            let mut problem = Problem::new(reason, message, remedy(cx));
            if let Some(pair) = filled(slot) {
                problem.message += &format!(", {}", text::relative(pair.not_after(), now));
                problem = problem.about(place(is_outside));
            }
            return Check::Certificate.finds(Verdict::Failed, problem);
        };
        if now < pair.leaf().not_before() {
            let from = text::timestamp(pair.leaf().not_before());
            let message = format!("by this node's clock, it is not valid until {from}");
            let problem = Problem::new(Reason::ClockSkew, message, nodekeeper_net::SET_CLOCK);
            return Check::Certificate.finds(Verdict::Degraded, problem.about(place(is_outside)));
        }
        let end = text::relative(pair.not_after(), now);
        message = format!("expires {end}, from {}", place(is_outside));
    }
    Check::Certificate.ok(message)
}

/// What gets the node a usable certificate.
fn remedy(cx: &CheckContext) -> String {
    let (host, credentials) = (cx.host, &cx.credentials);
    if filled(credentials.named()).is_some_and(|pair| node_of(pair).is_none()) {
        return "replace it where it came from: it is not a node's own".into();
    }
    let stored = credentials.store.pairs(host);
    let mut spare = stored.iter().map(|(_, pair)| pair).chain(filled(&credentials.current));
    let run = "`systemctl reload-or-restart nodekeeper`";
    if spare.any(|pair| cx.now < pair.not_after()) {
        format!("run {run}: it points kubelet at the valid certificate in its store")
    } else if recovery::on_hand(host, cx.config).is_empty() {
        format!("{RECOVERY_REMEDY}; then run {run}, which lets kubelet start and gets a new one")
    } else {
        format!("run {run}: it lets kubelet start and gets a new one with the recovery credential")
    }
}

fn renewal(cx: &CheckContext, pair: &Pair, identity: Option<&Identity>) -> Finding {
    let jitter = identity.map_or(1.0, |identity| node_jitter(&identity.instance_id));
    let policy = Policy { renew_at: cx.config.certificate.renew_at, jitter };
    let due = policy.renewal_time(&dates(pair));
    let when = text::relative(due, cx.now);
    if cx.now < due {
        return Check::Renewal.ok(format!("due {when}"));
    }
    let end = text::relative(pair.not_after(), cx.now);
    let problem = Problem::new(
        Reason::CertificateOverdue,
        format!("the client certificate was due for renewal {when}, and expires {end}"),
        "run `nodekeeper renew`, and keep the daemon running",
    );
    Check::Renewal.finds(Verdict::Degraded, problem).needs([Check::Clock, Check::Certificate])
}
