//! What the API server says: of the Node, of the right to renew, and of each recovery credential.
//! Access reviews stand in for CSRs, so nothing is created.

use futures_util::future::join_all;
use nodekeeper_core::cert::assess::Assessment;
use nodekeeper_core::cert::issuer::IssuerKind;
use nodekeeper_core::config::NamePolicy;
use nodekeeper_core::identity::Identity;
use nodekeeper_core::name::NodeName;
use nodekeeper_core::node::liveness::check_lease;
use nodekeeper_core::node::naming::PinnedName;
use nodekeeper_core::requirements::Fetch;
use nodekeeper_core::{Problem, Reason, Result, Time, text};
use nodekeeper_net::aws::Aws;
use nodekeeper_net::kube::{Auth, Node};
use nodekeeper_net::{Counters, Probe};

use super::{Check, CheckContext, Finding, Verdict, aws};
use crate::node::access;
use crate::node::kubelet_trust::{SYNC_REMEDY, TrustFiles, check_reach, fingerprints};
use crate::node::login::kubelet_auth;
use crate::node::trust::Cluster;
use crate::node::{liveness, recovery, static_pods};
use crate::sources;

/// `None` for a node that has no cluster yet.
pub fn find(cx: &CheckContext) -> Option<Result<Cluster>> {
    match &cx.credentials.kubeconfig {
        Err(problem) => Some(Err(problem.clone())),
        Ok(None) if !cx.config.cluster.join => None,
        Ok(kubeconfig) => Some(Cluster::find(cx.host, cx.config, kubeconfig.as_ref())),
    }
}

fn peer(cluster: &Cluster) -> String {
    format!("the API server at {}", cluster.server.url.host_str().unwrap_or_default())
}

pub async fn reach(
    cx: &CheckContext<'_>,
    cluster: Option<&Result<Cluster>>,
) -> (Option<Finding>, Option<Probe>) {
    let Some(Ok(cluster)) = cluster else {
        return (cluster.map(|_| Check::ApiServer.skipped_for(Check::Ca)), None);
    };
    let probe = async { cluster.client(Auth::Anonymous, &Counters::default())?.probe().await };
    let probe = cx.ask(&peer(cluster), probe).await;
    let mut finding = aws::reached(Check::ApiServer, Verdict::Failed, &probe).needs([Check::Ca]);
    if static_pods::has_api_server(cx.host) {
        finding = finding.needs([
            Check::CloudConfig,
            Check::ControlPlane,
            Check::Certificate,
            Check::Kubelet,
        ]);
    }
    (Some(finding), probe.ok())
}

/// Presents kubelet's token or certificate, unless it has expired or may be another instance's.
pub async fn registration(
    cx: &CheckContext<'_>,
    cluster: Option<&Result<Cluster>>,
    verdict: &Assessment,
    node: Option<(&Identity, &PinnedName)>,
) -> Vec<Finding> {
    let auth = kubelet_auth(cx.host, &cx.credentials, verdict);
    let is_token = matches!(auth, Some(Auth::Token(_)));
    if !cx.credentials.is_joined() || (cx.credentials.has_other_auth() && !is_token) {
        return Vec::new();
    }
    let skipped = |cause| [Check::Node, Check::RightToRenew].map(|c| c.skipped_for(cause)).into();
    let (cluster, auth, (identity, pin)) = match (cluster, auth, node) {
        (Some(Ok(cluster)), Some(auth), Some(node)) => (cluster, auth, node),
        (Some(Ok(_)), _, None) => return skipped(Check::Name),
        // A certificate that is not a node's own is not renewed.
        _ if !verdict.is_renewable && verdict.certificate().is_some() => {
            return Vec::new();
        }
        (Some(Ok(_)), None, _) => return skipped(Check::Certificate),
        _ => return skipped(Check::Ca),
    };
    let client = match cluster.client(auth, &Counters::default()) {
        Ok(client) => client,
        Err(_) => return skipped(Check::ApiServer),
    };
    let peer = peer(cluster);
    let lease = async {
        liveness::has_kubelet(cx.host, &cx.config.kubelet).then_some(())?;
        let lease = cx.ask(&peer, client.lease(pin.name.as_str())).await;
        // Kubelet makes its Lease a few seconds after its Node, whose absence has a check of its own.
        let state = if lease == Ok(None) { Verdict::Waiting } else { Verdict::Degraded };
        let outcome = lease.and_then(|lease| {
            check_lease(lease, &pin.name, &cx.config.kubelet.unit, Time::now_utc())
        });
        Some(Check::Lease.judge(state, outcome.map(|()| "the cluster hears kubelet".into())))
    };
    let (lease, found, right) = tokio::join!(
        lease,
        cx.ask(&peer, client.node(pin.name.as_str())),
        cx.ask(&peer, access::right_to_renew(&client)),
    );
    let common = [Check::Clock, Check::Certificate, Check::ApiServer];
    let mut right = Check::RightToRenew
        .judge(Verdict::Degraded, right.map(|()| "the next CSR would be approved".into()))
        .needs(common);
    let node = match found {
        Ok(found) => registered(cx, found, &pin.name, identity).needs([Check::Name]),
        Err(problem) => {
            right = right.needs([Check::Node]);
            Check::Node.finds(Verdict::Failed, problem.about("with kubelet's credential"))
        }
    };
    let lease =
        lease.map(|lease| lease.needs(common).needs([Check::Runtime, Check::Kubelet, Check::Node]));
    [node.needs(common)].into_iter().chain((!is_token).then_some(right)).chain(lease).collect()
}

fn registered(
    cx: &CheckContext,
    node: Option<Node>,
    name: &NodeName,
    identity: &Identity,
) -> Finding {
    let unit = &cx.config.kubelet.unit;
    let Some(node) = node else {
        let problem = Problem::new(
            Reason::NodeNotRegistered,
            format!("the cluster has no Node {name}"),
            format!("kubelet registers only at start: `systemctl restart {unit}`; see its journal"),
        );
        return Check::Node.finds(Verdict::Degraded, problem).needs([Check::Kubelet]);
    };
    if let Some(problem) = access::other_instance(&node, name, identity) {
        return Check::Node.finds(Verdict::Degraded, problem);
    }
    let is_found_by_name = name.first_label() == identity.instance_id.as_str()
        || NamePolicy::PrivateDns.name(identity, "").is_ok_and(|private| private == *name);
    match node.provider_id {
        Some(id) => Check::Node.ok(format!("registered as {}", text::one_line(&id, 200))),
        None if !is_found_by_name && cx.args.value("cloud-provider") == Some("external") => {
            let problem = Problem::new(
                Reason::KubeletFlagsMissing,
                format!("the Node has no provider ID, and EC2 knows no instance named {name}"),
                format!("give kubelet --provider-id={}, and restart it", identity.provider_id()),
            );
            Check::Node.finds(Verdict::Degraded, problem)
        }
        None => Check::Node.ok("registered, without a provider ID"),
    }
}

pub async fn recovery(
    cx: &CheckContext<'_>,
    cluster: Option<&Result<Cluster>>,
    verdict: &Assessment,
    aws: Option<&Aws>,
) -> Vec<Finding> {
    let cluster = match cluster.filter(|_| !cx.credentials.has_other_auth()) {
        None => return Vec::new(),
        Some(Err(_)) => return vec![Check::Recovery.skipped_for(Check::Ca)],
        Some(Ok(cluster)) => cluster,
    };
    let is_needed = !verdict.health.is_usable();
    let on_hand = recovery::on_hand(cx.host, cx.config);
    if on_hand.is_empty() {
        let mut problem = recovery::no_recovery();
        if is_needed {
            problem.message = "there is no credential to get a certificate with".into();
        }
        let is_first = cx.credentials.kubeconfig().is_none();
        let state = if is_first { Verdict::Failed } else { Verdict::Warning };
        return vec![Check::Recovery.finds(state, problem).needs([Check::Certificate])];
    }
    let trials = on_hand.iter().map(|&credential| try_out(cx, cluster, aws, credential));
    let mut findings = join_all(trials).await;
    // One that works is enough.
    let gravity = match findings.iter().any(|finding| finding.state == Verdict::Ok) {
        true => Verdict::Warning,
        false if is_needed => Verdict::Failed,
        false => Verdict::Degraded,
    };
    findings.iter_mut().filter(|f| f.state.is_fault()).for_each(|f| f.state = gravity);
    findings
}

async fn try_out(
    cx: &CheckContext<'_>,
    cluster: &Cluster,
    aws: Option<&Aws>,
    credential: IssuerKind,
) -> Finding {
    let (host, config, what) = (cx.host, cx.config, credential);
    let finding = |outcome: Result<&str>| {
        let outcome = outcome.map(|verdict| format!("{what} {verdict}"));
        Check::Recovery.judge(Verdict::Degraded, outcome.map_err(|p| p.about(what))).of(what)
    };
    let (auth, needs) = match (credential, &config.certificate) {
        (IssuerKind::CaKey, settings) => {
            let signer = settings.ca_key.as_ref().map(|path| cluster.signer(host, path));
            let signer = signer.unwrap_or_else(|| Err(recovery::no_recovery()));
            return finding(signer.map(|_| "belongs to the cluster's CA"));
        }
        (IssuerKind::BootstrapToken, _) if aws.is_none() => {
            return Check::Recovery.skipped_for(Check::Imds).of(what);
        }
        (IssuerKind::BootstrapToken, settings) => {
            let from = settings.bootstrap_token.iter();
            let needs = from.flat_map(|from| aws::prerequisites(Fetch { from, is_set: false }));
            (cx.ask("S3 or KMS", sources::token_auth(host, config, aws)).await, needs.collect())
        }
        _ => (recovery::bootstrap_auth(host, config), Vec::new()),
    };
    match auth {
        Ok(auth) => finding(cx.ask(&peer(cluster), may_bootstrap(cluster, auth)).await)
            .needs([Check::Clock, Check::ApiServer]),
        Err(problem) => finding(Err(problem)).needs(needs),
    }
}

async fn may_bootstrap(cluster: &Cluster, auth: Auth) -> Result<&'static str> {
    access::right_to_bootstrap(&cluster.client(auth, &Counters::default())?).await?;
    Ok("would get a certificate")
}

/// Kubelet goes by the CAs in its own files, whatever `[cluster] ca` says.
pub async fn trust(cx: &CheckContext<'_>, cluster: Option<&Result<Cluster>>) -> Option<Finding> {
    let cluster = cluster?.as_ref().ok().filter(|_| cx.config.cluster.ca.is_some())?;
    let files = TrustFiles::read(cx.host, &cx.credentials, &cx.settings)?;
    let file = *files.trust.outdated(&fingerprints(&cluster.roots)).last()?;
    Some(match cx.ask(&peer(cluster), check_reach(&files, cluster, &Counters::default())).await {
        Err(problem) if problem.reason == Reason::KubeletTrustDiffers => {
            Check::Ca.finds(Verdict::Failed, problem)
        }
        _ => Check::Ca.finds(Verdict::Warning, files.differs(file, SYNC_REMEDY)),
    })
}
