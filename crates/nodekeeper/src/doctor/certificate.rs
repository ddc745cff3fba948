//! Kubelet's kubeconfig, the certificate that it really uses, and the CA. Needs no network.

use nodekeeper_core::identity::Identity;
use nodekeeper_core::renewal::{Policy, node_jitter};
use nodekeeper_core::{Problem, Reason, Result, text};
use nodekeeper_crypto::pki::Pair;

use super::{Case, Check, Finding, Verdict};
use crate::host::credentials::{dates, filled, node_of};
use crate::steps::certificate::access::{self, Cluster, RECOVERY_REMEDY};

pub fn on_disk(
    case: &Case,
    cluster: Option<&Result<Cluster>>,
    identity: Option<&Identity>,
) -> Vec<Finding> {
    let mut findings = vec![kubeconfig(case)];
    findings.extend(cluster.and_then(|cluster| ca(case, cluster)));
    match &case.credentials.kubeconfig {
        Err(_) => findings.push(Check::Certificate.skipped_for(Check::Kubeconfig)),
        Ok(None) => {}
        Ok(Some(_)) => {
            findings.push(certificate(case).needs([Check::Clock, Check::Ca]));
            findings.extend(own_pair(case).map(|pair| renewal(case, pair, identity)));
        }
    }
    findings
}

fn kubeconfig(case: &Case) -> Finding {
    let (host, path) = (case.host, &case.credentials.path);
    let configured = &case.config.kubelet.kubeconfig;
    match &case.credentials.kubeconfig {
        Err(problem) => Check::Kubeconfig.finds(Verdict::Failed, problem.clone()),
        _ if host.follow(path) != host.follow(configured) => {
            let path = path.display();
            let message = format!("kubelet uses {path}, but nodekeeper looks after {configured}");
            let remedy = format!("set [kubelet] kubeconfig = \"{path}\"");
            let problem = Problem::new(Reason::ConfigInvalid, message, remedy);
            Check::Kubeconfig.finds(Verdict::Degraded, problem)
        }
        Ok(None) => {
            let mut problem = access::not_joined(&case.credentials);
            if case.config.cluster.join {
                problem.remedy = "a running nodekeeper joins it: see `nodekeeper status`".into();
            }
            Check::Kubeconfig.finds(Verdict::Waiting, problem)
        }
        Ok(Some(_)) => Check::Kubeconfig.ok(path.to_string_lossy()),
    }
}

fn ca(case: &Case, cluster: &Result<Cluster>) -> Option<Finding> {
    let end = match cluster {
        Ok(cluster) => cluster.ca_end(filled(case.credentials.named()), case.now)?,
        Err(problem) => {
            let finding = Check::Ca.finds(Verdict::Failed, problem.clone());
            return Some(finding.needs([Check::Kubeconfig, Check::Assets]));
        }
    };
    let Some(problem) = access::ca_trouble(end, case.now) else {
        return Some(Check::Ca.ok(format!("expires {}", text::relative(end, case.now))));
    };
    let state = if end <= case.now { Verdict::Failed } else { Verdict::Warning };
    Some(Check::Ca.finds(state, problem).needs([Check::Clock]))
}

fn rotates(case: &Case) -> bool {
    case.host.kubelet_settings(&case.args).rotates()
}

/// The node's certificate that kubelet loads, if that is in date.
pub fn own_pair<'a>(case: &'a Case) -> Option<&'a Pair> {
    let credentials = &case.credentials;
    let pair = credentials.loaded_by(rotates(case))?;
    let is_used = credentials.kubeconfig().is_some() && !credentials.has_other_auth();
    (is_used && case.now < pair.not_after() && node_of(pair).is_some()).then_some(pair)
}

fn certificate(case: &Case) -> Finding {
    let (credentials, now) = (&case.credentials, case.now);
    if credentials.has_other_auth() {
        return Check::Certificate.ok("kubelet authenticates without a client certificate");
    }
    let current = credentials.store.current_path();
    let place = |is_outside| if is_outside { &credentials.path } else { &current }.display();
    // Kubelet checks the kubeconfig's pair at start; a rotating one then goes on to its store.
    let store =
        Some(&credentials.current).filter(|slot| rotates(case) && !matches!(slot, Ok(None)));
    let slots = [(Some(credentials.named()), credentials.outside.is_some()), (store, false)];
    let mut message = String::new();
    for (slot, is_outside) in slots {
        let Some(slot) = slot else { continue };
        let Some(pair) = filled(slot).filter(|pair| now < pair.not_after()) else {
            let (reason, message) = access::lack(credentials, slot);
            let mut problem = Problem::new(reason, message, remedy(case));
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
fn remedy(case: &Case) -> String {
    let (host, credentials) = (case.host, &case.credentials);
    if filled(credentials.named()).is_some_and(|pair| node_of(pair).is_none()) {
        return "replace it where it came from: it is not a node's own".into();
    }
    let stored = credentials.store.pairs(host);
    let mut spare = stored.iter().map(|(_, pair)| pair).chain(filled(&credentials.current));
    let run = "`systemctl reload-or-restart nodekeeper`";
    if spare.any(|pair| case.now < pair.not_after()) {
        format!("run {run}: it points kubelet at the valid certificate in its store")
    } else if access::recovery(host, case.config).is_empty() {
        format!("{RECOVERY_REMEDY}; then run {run}, which lets kubelet start and gets a new one")
    } else {
        format!("run {run}: it lets kubelet start and gets a new one with the recovery credential")
    }
}

fn renewal(case: &Case, pair: &Pair, identity: Option<&Identity>) -> Finding {
    let jitter = identity.map_or(1.0, |identity| node_jitter(&identity.instance_id));
    let policy = Policy { renew_at: case.config.certificate.renew_at, jitter };
    let due = policy.renewal_time(&dates(pair));
    let when = text::relative(due, case.now);
    if case.now < due {
        return Check::Renewal.ok(format!("due {when}"));
    }
    let end = text::relative(pair.not_after(), case.now);
    let problem = Problem::new(
        Reason::CertificateOverdue,
        format!("the client certificate was due for renewal {when}, and expires {end}"),
        "run `nodekeeper renew`, and keep the daemon running",
    );
    Check::Renewal.finds(Verdict::Degraded, problem).needs([Check::Clock, Check::Certificate])
}
