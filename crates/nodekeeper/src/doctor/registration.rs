//! The checks that present kubelet's own credential to the API server: the Node, its Lease, and the
//! right to renew the certificate.

use nodekeeper_core::cert::assess::Assessment;
use nodekeeper_core::cert::state::RenewalState;
use nodekeeper_core::config::NamePolicy;
use nodekeeper_core::node::cloud_provider;
use nodekeeper_core::node::lease::{awaiting_first_lease, check_lease};
use nodekeeper_core::node::readiness::Unreadiness;
use nodekeeper_core::{Problem, Reason, Result, Time, text};
use nodekeeper_net::Counters;
use nodekeeper_net::kube::{Auth, Client, Node};

use super::{Check, CheckContext, CheckState, Finding, NamedNode, cluster};
use crate::node::access::{self, Registration, RenewalApprover};
use crate::node::liveness::{check_kubelets_server, has_kubelet};
use crate::node::login::kubelet_auth;
use crate::node::trust::Cluster;

/// No request with kubelet's credential can work without these.
const PREREQUISITES: [Check; 4] =
    [Check::Clock, Check::Certificate, Check::OwnServers, Check::ApiServer];

/// A credential that has expired, or may be another instance's, is never presented.
pub async fn check(
    cx: &CheckContext<'_>,
    cluster: Option<&Result<Cluster>>,
    assessment: &Assessment,
    node: Option<NamedNode<'_>>,
) -> Vec<Finding> {
    let auth = match kubelet_auth(cx.host, &cx.credentials, assessment) {
        Ok(auth) => auth,
        Err(problem) => return vec![Check::Kubeconfig.finds(CheckState::Failed, problem)],
    };
    let has_token = matches!(auth, Some(Auth::Token(_)));
    let has_plugin = cx.credentials.has_other_auth() && !has_token;
    if !cx.credentials.is_joined() || has_plugin {
        return Vec::new();
    }
    // A certificate that is not a node's own is not renewed, so no check is missed for want of it.
    let is_unmanaged = !assessment.is_renewable && assessment.certificate().is_some();
    let Some(Ok(cluster)) = cluster else {
        return if is_unmanaged { Vec::new() } else { skipped_for(Check::Ca) };
    };
    let Some(node) = node else { return skipped_for(Check::Name) };
    let Some(auth) = auth else {
        return if is_unmanaged { Vec::new() } else { skipped_for(Check::Certificate) };
    };
    let Ok(client) = cluster.client(auth, &Counters::default()) else {
        return skipped_for(Check::ApiServer);
    };

    let server = AsKubelet { cx, cluster, client, peer: cluster::peer(cluster), node };
    let (lease, node, right_to_renew) =
        tokio::join!(server.lease(), server.node(), server.right_to_renew(assessment));
    let mut findings = node;
    if !has_token {
        findings.push(right_to_renew);
    }
    findings.extend(lease);
    findings
}

fn skipped_for(cause: Check) -> Vec<Finding> {
    vec![Check::Node.skipped_for(cause), Check::RightToRenew.skipped_for(cause)]
}

/// A connection to the API server with kubelet's credential.
struct AsKubelet<'a> {
    cx: &'a CheckContext<'a>,
    cluster: &'a Cluster,
    client: Client,
    peer: String,
    node: NamedNode<'a>,
}

impl AsKubelet<'_> {
    /// `None` where kubelet is not meant to run.
    async fn lease(&self) -> Option<Finding> {
        let config = &self.cx.config.kubelet;
        if !has_kubelet(self.cx.host, config) {
            return None;
        }
        let name = self.node.name();
        let lease = self.cx.ask(&self.peer, self.client.lease(name.as_str())).await;
        // Kubelet makes its Lease a few seconds after its Node, whose absence has a check of its own.
        let finding = if lease == Ok(None) {
            Check::Lease.finds(CheckState::Waiting, awaiting_first_lease())
        } else {
            let mut outcome =
                lease.and_then(|lease| check_lease(lease, name, &config.unit, Time::now_utc()));
            if outcome.as_ref().is_err_and(|why| why.reason == Reason::LeaseStale)
                && let Err(cause) = self.kubelets_server().await
            {
                outcome = Err(cause);
            }
            Check::Lease.judge(CheckState::Degraded, outcome.map(|()| "kubelet renews its Lease"))
        };
        Some(finding.needs(PREREQUISITES).needs([Check::Runtime, Check::Kubelet, Check::Node]))
    }

    async fn kubelets_server(&self) -> Result<()> {
        let Some(kubeconfig) = self.cx.credentials.kubeconfig() else { return Ok(()) };
        let counters = Counters::default();
        let check =
            check_kubelets_server(self.cx.host, self.cluster, &kubeconfig.server, &counters);
        self.cx.ask("kubelet's own server", check).await
    }

    async fn node(&self) -> Vec<Finding> {
        let unit = &self.cx.config.kubelet.unit;
        let request =
            access::registration(&self.client, self.node.name(), self.node.identity, unit);
        let mut findings = Vec::new();
        let finding = match self.cx.ask(&self.peer, request).await {
            Ok(Registration::Own(node)) => {
                findings.extend(self.readiness(&node));
                self.provider_id(&node)
            }
            Ok(Registration::Missing(problem)) => {
                Check::Node.finds(CheckState::Degraded, problem).needs([Check::Kubelet])
            }
            Ok(Registration::OtherInstance(problem)) => {
                Check::Node.finds(CheckState::Degraded, problem)
            }
            Err(problem) => {
                let problem = problem.about("with kubelet's credential");
                return vec![Check::Node.finds(CheckState::Failed, problem).needs(PREREQUISITES)];
            }
        };
        findings.push(finding.needs(PREREQUISITES).needs([Check::Name]));
        findings
    }

    /// `None` unless kubelet, where it is meant to run, calls `node` NotReady.
    fn readiness(&self, node: &Node) -> Option<Finding> {
        if !has_kubelet(self.cx.host, &self.cx.config.kubelet) {
            return None;
        }
        let (state, problem) = match node.not_ready.as_ref()?.judge(node.created) {
            Unreadiness::KubeletStarting(problem) => (CheckState::Waiting, problem),
            Unreadiness::NeverReady(problem) => (CheckState::Warning, problem),
            Unreadiness::NoLongerReady(problem) => (CheckState::Degraded, problem),
        };
        Some(Check::Node.finds(state, problem).needs([Check::Runtime, Check::Kubelet]))
    }

    /// Whether the cloud controller manager has found the instance behind `node`, or could.
    fn provider_id(&self, node: &Node) -> Finding {
        let has_external_provider = self.cx.args.value("cloud-provider") == Some("external");
        if node.provider_id.is_none() && has_external_provider && !self.is_name_known_to_ec2() {
            let name = self.node.name();
            let provider_id = self.node.identity.provider_id();
            let problem = Problem::new(
                Reason::KubeletFlagsMissing,
                format!("the Node has no provider ID, and EC2 knows no instance named {name}"),
                format!("give kubelet --provider-id={provider_id}, and restart it"),
            );
            return Check::Node.finds(CheckState::Degraded, problem);
        }
        if let Some(since) = node.uninitialized_since
            && let Some(problem) =
                cloud_provider::stuck(since, self.cx.args.value("node-ip"), self.cx.now)
        {
            return Check::Node.finds(CheckState::Warning, problem);
        }
        match &node.provider_id {
            Some(id) => Check::Node.ok(format!("registered as {}", text::one_line(id, 200))),
            None => Check::Node.ok("registered, without a provider ID"),
        }
    }

    /// Without a provider ID, the cloud controller manager looks an instance up by the Node's name.
    fn is_name_known_to_ec2(&self) -> bool {
        let name = self.node.name();
        let identity = self.node.identity;
        name.first_label() == identity.instance_id.as_str()
            || NamePolicy::PrivateDns.name(identity, "").is_ok_and(|private| private == *name)
    }

    async fn right_to_renew(&self, assessment: &Assessment) -> Finding {
        let cx = self.cx;
        let state: RenewalState =
            cx.host.state.load_own(&self.node.identity.instance_id).unwrap_or_default();
        let has_other = access::has_other_approver(cx.config, &state, assessment.fingerprint());
        let check = Check::RightToRenew;
        match cx.ask(&self.peer, access::renewal_approver(&self.client, has_other)).await {
            Ok(RenewalApprover::Kubernetes) => check.ok("the next CSR would be approved"),
            Ok(RenewalApprover::Other) => check.ok("another approver approves renewals"),
            // The node check fails if the server refuses kubelet's credential altogether.
            Err(problem) => {
                check.finds(CheckState::Degraded, problem).needs(PREREQUISITES).needs([Check::Node])
            }
        }
    }
}
