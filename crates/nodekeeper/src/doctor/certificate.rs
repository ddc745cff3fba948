//! The checks of kubelet's kubeconfig, the certificate that it really uses, and the CA.

use nodekeeper_core::cert::assess::{Assessment, CertHealth, Stored};
use nodekeeper_core::cert::issuer::RECOVERY_REMEDY;
use nodekeeper_core::cert::renewal::Progress;
use nodekeeper_core::cert::trust::ca_trouble;
use nodekeeper_core::{Problem, Reason, Result, text};
use nodekeeper_crypto::pki;

use super::{Check, CheckContext, CheckState, Finding, NamedNode};
use crate::node::client_cert::{self, ClientCert};
use crate::node::join::check_may_recover;
use crate::node::kubelet_bootstrap::{self, Bootstrap};
use crate::node::liveness::{has_kubelet, lost_kubeconfig};
use crate::node::recovery;
use crate::node::trust::{self, Cluster};

/// How kubelet's certificate stands, by the daemon's own rules.
pub fn assess(
    cx: &CheckContext,
    cluster: Option<&Result<Cluster>>,
    node: Option<NamedNode>,
) -> Assessment {
    let roots = &cluster.map(trust::issuers).unwrap_or_default();
    let certificate = ClientCert {
        host: cx.host,
        config: cx.config,
        credentials: &cx.credentials,
        roots,
        now: cx.now,
    };
    let policy = client_cert::policy(cx.config, node.map(|node| node.identity));
    certificate.assess(cx.settings.rotates(), node.map(NamedNode::name), &policy)
}

/// `progress` is that of the agent's attempt to get a new certificate.
pub fn check(
    cx: &CheckContext,
    cluster: Option<&Result<Cluster>>,
    assessment: &Assessment,
    node: Option<NamedNode>,
    progress: Progress,
) -> Vec<Finding> {
    let mut findings = vec![kubeconfig(cx)];
    if let Some(cluster) = cluster {
        findings.extend(ca(cx, cluster, assessment));
    }
    let certificate = if cx.credentials.kubeconfig.is_err() {
        Some(Check::Certificate.skipped_for(Check::Kubeconfig))
    } else if assessment.health.is_usable() {
        findings.extend(renewal(cx, assessment, node, progress));
        Some(certificate_on_disk(cx, assessment))
    } else {
        unusable_certificate(cx, assessment, node, progress)
    };
    findings.extend(certificate.map(|finding| finding.needs([Check::Clock, Check::Ca])));
    findings
}

fn kubeconfig(cx: &CheckContext) -> Finding {
    let check = Check::Kubeconfig;
    if let Err(problem) = &cx.credentials.kubeconfig {
        return check.finds(CheckState::Failed, problem.clone());
    }
    if let Err(problem) = check_is_configured_kubeconfig(cx) {
        return check.finds(CheckState::Degraded, problem);
    }
    if cx.credentials.kubeconfig().is_some() {
        return check.ok(cx.credentials.path.to_string_lossy());
    }
    if let Some(problem) = lost_kubeconfig(cx.host, &cx.credentials)
        && has_kubelet(cx.host, &cx.config.kubelet)
    {
        return check.finds(CheckState::Failed, problem);
    }
    let mut problem = client_cert::not_joined(&cx.credentials);
    if cx.config.cluster.join {
        problem.remedy = "a running nodekeeper joins it: see `nodekeeper status`".into();
    }
    check.finds(CheckState::Waiting, problem)
}

/// Fails if kubelet uses another kubeconfig than the one that the agent looks after.
fn check_is_configured_kubeconfig(cx: &CheckContext) -> Result<()> {
    let used = &cx.credentials.path;
    let configured = &cx.config.kubelet.kubeconfig;
    if cx.host.files.follow(used)? == cx.host.files.follow(configured)? {
        return Ok(());
    }
    let used = used.display();
    let message = format!("kubelet uses {used}, but nodekeeper looks after {configured}");
    let remedy = format!("set [kubelet] kubeconfig = \"{used}\"");
    Err(Problem::new(Reason::ConfigInvalid, message, remedy))
}

/// `None` if the node names no CA.
fn ca(cx: &CheckContext, cluster: &Result<Cluster>, assessment: &Assessment) -> Option<Finding> {
    let cluster = match cluster {
        Ok(cluster) => cluster,
        Err(problem) => {
            let finding = Check::Ca.finds(CheckState::Failed, problem.clone());
            return Some(finding.needs([Check::Kubeconfig, Check::Assets]));
        }
    };
    let end = pki::bundle(&cluster.roots).end(assessment.certificate(), cx.now)?;
    let Some(mut problem) = ca_trouble(end, cx.now) else {
        return Some(Check::Ca.ok(format!("expires {}", text::relative(end, cx.now))));
    };
    cluster.advise(&mut problem, cx.now);
    let state = if end <= cx.now { CheckState::Failed } else { CheckState::Warning };
    Some(Check::Ca.finds(state, problem).needs([Check::Clock]))
}

/// Says how it stands with whoever is getting a new certificate or, if nobody is, what is on the
/// disk. `None` for a node that has not joined and has not begun to.
fn unusable_certificate(
    cx: &CheckContext,
    assessment: &Assessment,
    node: Option<NamedNode>,
    progress: Progress,
) -> Option<Finding> {
    let check = Check::Certificate;
    if let Some(node) = node {
        match Bootstrap::observe(cx.host, cx.config, &cx.credentials, node.identity, node.name()) {
            Ok(Bootstrap::NotUnderWay) => {}
            Ok(_) => return Some(check.finds(CheckState::Waiting, kubelet_bootstrap::awaited())),
            Err(problem) => return Some(check.finds(CheckState::Failed, problem)),
        }
        let instance = &node.identity.instance_id;
        if let Err(problem) = check_may_recover(cx.host, cx.config, instance, &cx.credentials) {
            return Some(check.finds(CheckState::Failed, problem));
        }
    }
    if let Some(fault) = assessment.fault(client_cert::TITLE)
        && let Some(condition) = progress.condition_when_unusable(&fault, assessment)
    {
        return Some(check.reports(condition));
    }
    cx.credentials.kubeconfig()?;
    Some(certificate_on_disk(cx, assessment))
}

fn certificate_on_disk(cx: &CheckContext, assessment: &Assessment) -> Finding {
    let check = Check::Certificate;
    let place = &assessment.place;
    let end =
        assessment.certificate().map(|current| text::relative(current.dates.not_after, cx.now));
    let Some(mut fault) = assessment.fault(client_cert::TITLE) else {
        return match &place.stored {
            Stored::Unmanaged(how) => check.ok(how),
            _ => check.ok(format!("expires {}, from {}", end.unwrap_or_default(), place.name)),
        };
    };
    if assessment.health == CertHealth::NotYetValid {
        fault.remedy = nodekeeper_net::SET_CLOCK.into();
        return check.finds(CheckState::Degraded, fault.about(&place.name));
    }
    fault.remedy = remedy_for_unusable(cx, assessment);
    if let Some(end) = end {
        fault.message += &format!(", {end}");
        fault = fault.about(&place.name);
    }
    check.finds(CheckState::Failed, fault)
}

/// What gets the node a usable certificate.
fn remedy_for_unusable(cx: &CheckContext, assessment: &Assessment) -> String {
    let run = "`systemctl reload-or-restart nodekeeper`";
    if !assessment.is_renewable {
        "replace it where it came from: it is not a node's own".into()
    } else if assessment.fallback.as_ref().is_some_and(|spare| spare.dates.is_in_date(cx.now)) {
        format!("run {run}: it points kubelet at the valid certificate in its store")
    } else if recovery::on_hand(cx.host, cx.config).is_empty() {
        format!("{RECOVERY_REMEDY}; then run {run}")
    } else {
        format!(
            "run {run}: it gets a new one with the recovery credential, if the recovery check \
             passes"
        )
    }
}

/// How the renewal of a usable certificate stands. `None` if that is not valid yet.
fn renewal(
    cx: &CheckContext,
    assessment: &Assessment,
    node: Option<NamedNode>,
    progress: Progress,
) -> Option<Finding> {
    if assessment.health == CertHealth::NotYetValid {
        return None;
    }
    let dates = &assessment.certificate()?.dates;
    let policy = client_cert::policy(cx.config, node.map(|node| node.identity));
    let renewal_time = policy.renewal_time(dates);
    let due = text::relative(renewal_time, cx.now);
    let finding = if let Some(condition) = progress.condition_when_usable() {
        Check::Renewal.reports(condition)
    } else if assessment.health != CertHealth::Due {
        Check::Renewal.ok(format!("due {due}"))
    } else if cx.now < renewal_time {
        // It is due ahead of its time because the cluster has moved on to another CA.
        overdue(CheckState::Warning, "is not from the first CA of the bundle")
    } else {
        let end = text::relative(dates.not_after, cx.now);
        overdue(CheckState::Degraded, &format!("was due for renewal {due}, and expires {end}"))
    };
    Some(finding.needs([Check::Clock, Check::Certificate]))
}

fn overdue(state: CheckState, how: &str) -> Finding {
    let message = format!("the client certificate {how}");
    let remedy = "run `nodekeeper renew`, and keep the daemon running";
    Check::Renewal.finds(state, Problem::new(Reason::CertificateOverdue, message, remedy))
}
