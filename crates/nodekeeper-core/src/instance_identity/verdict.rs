//! The approver's verdict on one CSR, from what it has found out so far. The cheapest checks come first.

use super::arn::{Caller, IDENTITY_ROLE};
use super::csr::{CLIENT_SIGNER, Csr, Node, Request, SERVING_SIGNER};
use super::instance::Instance;
use super::proof::{self, Proof};
use super::ticket;
use crate::cert::info::San;
use crate::config::approver::{ApproverConfig, NodeRule};
use crate::identity::InstanceId;
use crate::name::NodeName;
use crate::{Problem, Reason, Result, Time, text};

const NODES: &str = "system:nodes";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Client,
    Serving,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Question {
    /// Who signed the proof? With what its binding is the hash of.
    Caller(Proof, Vec<u8>),
    Instance(InstanceId),
    Node(NodeName),
}

/// The answers so far. An error says that there was none.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Evidence {
    pub caller: Option<Result<StsAnswer>>,
    pub instance: Option<Result<Option<Instance>>>,
    pub node: Option<Result<Option<Node>>>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum StsAnswer {
    Arn(String),
    /// With STS's code.
    Rejected(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Decision {
    Approve,
    Hold,
    Deny,
    Delete,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    /// It is none of our business.
    Ignore,
    Ask(Question),
    Decide(Decision, Problem),
}

impl Kind {
    pub fn of(csr: &Csr, config: &ApproverConfig) -> Option<Self> {
        let is_in = |group| csr.groups.iter().any(|own| own == group);
        let is_node = is_in(NODES) && csr.requester.starts_with("system:node:");
        match csr.signer.as_str() {
            _ if csr.is_decided => None,
            CLIENT_SIGNER if is_in(ticket::GROUP) => Some(Self::Client),
            SERVING_SIGNER if config.serving && (is_node || is_in(ticket::GROUP)) => {
                Some(Self::Serving)
            }
            _ => None,
        }
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Client => "client",
            Self::Serving => "serving",
        }
    }
}

impl Decision {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Approve => "approved",
            Self::Hold => "held",
            Self::Deny => "denied",
            Self::Delete => "deleted",
        }
    }
}

pub fn decide(csr: &Csr, evidence: &Evidence, config: &ApproverConfig, now: Time) -> Verdict {
    let approval = match Kind::of(csr, config) {
        None => return Verdict::Ignore,
        Some(Kind::Client) => client(csr, evidence, config, now),
        Some(Kind::Serving) => serving(csr, evidence, config),
    };
    let approve = |(name, instance): (NodeName, &Instance)| {
        let message = format!("{} may be the node {name}", instance.id);
        Verdict::Decide(Decision::Approve, Problem::new(Reason::InstanceVerified, message, ""))
    };
    approval.map_or_else(|verdict| *verdict, approve)
}

/// The error is the verdict, and ends the checks.
type Check<T> = Result<T, Box<Verdict>>;

fn stop<T>(decision: Decision, reason: Reason, message: impl AsRef<str>, remedy: &str) -> Check<T> {
    Err(Box::new(Verdict::Decide(decision, Problem::new(reason, message, remedy))))
}

fn deny<T>(reason: Reason, message: impl AsRef<str>, remedy: &str) -> Check<T> {
    stop(Decision::Deny, reason, message, remedy)
}

fn hold<T>(reason: Reason, message: impl AsRef<str>, remedy: &str) -> Check<T> {
    stop(Decision::Hold, reason, message, remedy)
}

/// An outage holds, and never denies.
fn answer<T>(known: &Option<Result<T>>, question: impl FnOnce() -> Question) -> Check<&T> {
    match known {
        None => Err(Box::new(Verdict::Ask(question()))),
        Some(answer) => {
            answer.as_ref().map_err(|why| Box::new(Verdict::Decide(Decision::Hold, why.clone())))
        }
    }
}

fn client<'a>(
    csr: &Csr,
    evidence: &'a Evidence,
    config: &ApproverConfig,
    now: Time,
) -> Check<(NodeName, &'a Instance)> {
    let (request, name) = shape(csr, "client auth")?;
    if !request.sans.is_empty() {
        return malformed("a client certificate has no alternative names");
    }
    let proof = fresh_proof(csr, now)?;
    let question = || Question::Caller(proof, proof::binding_input(&config.cluster, &request.der));
    let (caller, rules) = caller(answer(&evidence.caller, question)?, config)?;
    let instance = instance(&caller.instance, evidence, &rules, &name)?;

    let Some(node) = answer(&evidence.node, || Question::Node(name.clone()))? else {
        return Ok((name, instance));
    };
    if node
        .provider_id
        .as_deref()
        .is_some_and(|id| InstanceId::in_provider_id(id).as_ref() != Some(&instance.id))
    {
        let message = format!("the Node {name} is another instance's");
        return hold(
            Reason::ProviderIdMismatch,
            message,
            &format!("if that one is gone, run `kubectl delete node {name}`"),
        );
    }
    if node.is_ready {
        let remedy = "none is needed if its kubelet has just stopped; otherwise find what else on that instance reaches IMDS";
        return hold(
            Reason::NodeReady,
            format!("the Node {name} is Ready, so its kubelet has a certificate"),
            remedy,
        );
    }
    Ok((name, instance))
}

/// A node writes its own provider ID and addresses, so the former is only a hint, and the latter unused.
fn serving<'a>(
    csr: &Csr,
    evidence: &'a Evidence,
    config: &ApproverConfig,
) -> Check<(NodeName, &'a Instance)> {
    // A machine outside EC2 may have another approver, with other rules.
    if let Some(requester) = NodeName::from_common_name(&csr.requester) {
        let node = answer(&evidence.node, || Question::Node(requester))?.as_ref();
        let provider_id = node.and_then(|node| node.provider_id.as_deref());
        if provider_id.is_some_and(|id| InstanceId::in_provider_id(id).is_none()) {
            return Err(Box::new(Verdict::Ignore));
        }
    }
    let (request, name) = shape(csr, "server auth")?;
    if csr.requester != request.common_name {
        return deny(
            Reason::NameNotAllowed,
            "a serving certificate is only for the node that asks",
            NOT_FROM_US,
        );
    }
    if request.sans.is_empty() {
        return malformed("it has no name or address to serve");
    }
    let node = answer(&evidence.node, || Question::Node(name.clone()))?;
    let provider_id = node.as_ref().and_then(|node| node.provider_id.as_deref());
    let Some(id) = provider_id.and_then(InstanceId::in_provider_id) else {
        let message = format!("there is no Node {name} with a provider ID");
        return hold(
            Reason::NodeNotRegistered,
            message,
            "give kubelet --provider-id, as nodekeeper does",
        );
    };
    let instance = instance(&id, evidence, &Vec::from_iter(&config.nodes), &name)?;
    let is_own =
        |san: &&San| instance.has(san) || matches!(san, San::Dns(own) if own == name.as_str());
    let Some(other) = request.sans.iter().find(|san| !is_own(san)) else {
        return Ok((name, instance));
    };
    let message = format!("EC2 does not list {} for {id}", text::quoted(&other.to_string()));
    deny(Reason::NameNotAllowed, message, "check kubelet's --node-ip, and the Node's addresses")
}

const NOT_FROM_US: &str = "neither kubelet nor nodekeeper sends that: find out who did";

fn malformed<T>(why: &str) -> Check<T> {
    deny(Reason::RequestMalformed, format!("the request is not a kubelet's: {why}"), NOT_FROM_US)
}

fn shape<'a>(csr: &'a Csr, purpose: &str) -> Check<(&'a Request, NodeName)> {
    let request = csr.request.as_ref().or_else(|why| malformed(why))?;
    let name = NodeName::from_common_name(&request.common_name);
    let name = name.filter(|name| request.common_name == format!("system:node:{name}"));
    let Some(name) = name.filter(|_| request.organization == NODES) else {
        return malformed("its subject is not O=system:nodes, CN=system:node:NAME");
    };
    let is_allowed = |usage: &String| {
        [purpose, "digital signature", "key encipherment"].contains(&usage.as_str())
    };
    if !csr.usages.iter().all(is_allowed) || !csr.usages.iter().any(|usage| usage == purpose) {
        return malformed(&format!("its usages are not those of {purpose}"));
    }
    Ok((request, name))
}

fn fresh_proof(csr: &Csr, now: Time) -> Check<Proof> {
    let Some(proof) = csr.proof.as_deref().and_then(Proof::parse) else {
        let remedy =
            "use the ticket only in [certificate.instance_identity], not as a bootstrap token";
        return deny(Reason::ProofMalformed, "it carries no well-formed proof of identity", remedy);
    };
    let is_old = proof.date() < now - proof::MAX_AGE;
    if is_old && (csr.hold.is_some() || csr.created < now - proof::MAX_AGE) {
        return stop(
            Decision::Delete,
            Reason::RequestAbandoned,
            "its proof ran out before it could be approved",
            "",
        );
    }
    if is_old || proof.date() > now + proof::MAX_AHEAD {
        let message = format!("its proof is dated {}", text::relative(proof.date(), now));
        return deny(
            Reason::ProofStale,
            message,
            "set the clocks of the node and of the control plane",
        );
    }
    Ok(proof)
}

/// Also returns the rules that let this role sign.
fn caller<'a>(
    answer: &StsAnswer,
    config: &'a ApproverConfig,
) -> Check<(Caller, Vec<&'a NodeRule>)> {
    let arn = match answer {
        StsAnswer::Arn(arn) => arn,
        StsAnswer::Rejected(code) => {
            let remedy =
                "give the node and the approver the same cluster name, region and STS endpoint";
            return deny(
                Reason::ProofRejected,
                format!("STS does not accept its proof ({code})"),
                remedy,
            );
        }
    };
    let with_rules = |caller: Caller| {
        let may_sign = |rule: &&NodeRule| {
            rule.instance_profile.account == caller.account
                && (caller.role == IDENTITY_ROLE
                    || rule
                        .role
                        .as_ref()
                        .is_some_and(|role| role.name().eq_ignore_ascii_case(&caller.role)))
        };
        let rules: Vec<_> = config.nodes.iter().filter(may_sign).collect();
        (!rules.is_empty()).then_some((caller, rules))
    };
    Caller::parse(arn).and_then(with_rules).map_or_else(
        || {
            let message = format!("its proof is signed by {}, which no [[nodes]] allows", text::quoted(arn));
            deny(Reason::CallerNotAllowed, message, "check the account in [[nodes]]; a node that signs as its profile needs `role` there")
        },
        Ok,
    )
}

fn instance<'a>(
    id: &InstanceId,
    evidence: &'a Evidence,
    rules: &[&NodeRule],
    name: &NodeName,
) -> Check<&'a Instance> {
    let instance = answer(&evidence.instance, || Question::Instance(id.clone()))?;
    let is_known =
        |state| ["running", "stopping", "stopped", "shutting-down", "terminated"].contains(&state);
    let Some(instance) =
        instance.as_ref().filter(|one| one.id == *id && is_known(one.state.as_str()))
    else {
        let remedy =
            "none is needed for a new instance; otherwise check the approver's account and region";
        return hold(
            Reason::InstanceNotVisible,
            format!("EC2 does not show {id} as running yet"),
            remedy,
        );
    };
    if instance.state != "running" {
        return deny(
            Reason::InstanceNotAllowed,
            format!("{id} is {}", text::one_line(&instance.state, 40)),
            "find out who has its credentials",
        );
    }
    let rules: Vec<_> = rules.iter().filter(|rule| instance.fits(rule)).collect();
    if rules.is_empty() {
        let profile =
            instance.profile.as_ref().map_or("no instance profile".into(), ToString::to_string);
        let message = format!(
            "no [[nodes]] allows {id}, in {} with {profile} and its tags",
            instance.vpc.as_deref().unwrap_or("no VPC")
        );
        return deny(
            Reason::InstanceNotAllowed,
            message,
            "if it is meant to be a node, add that to the approver's configuration",
        );
    }
    let names: Vec<_> =
        rules.iter().filter_map(|rule| instance.name(&rule.name, rule.domain.as_ref())).collect();
    if !names.contains(name) {
        let own = names.first().map_or("no node", NodeName::as_str);
        let remedy =
            "give the node's [node] name and the approver's [[nodes]] name the same policy";
        return deny(Reason::NameNotAllowed, format!("{id} may be {own}, and not {name}"), remedy);
    }
    Ok(instance)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::instance_identity::samples::{self, NOW, config, csr};

    /// The verdict once every question has been answered, as far as `evidence` says.
    fn outcome(
        csr: &Csr,
        config: &ApproverConfig,
        change: impl FnOnce(&mut Instance),
    ) -> Option<(Decision, Reason)> {
        let mut instance = samples::instance();
        change(&mut instance);
        let evidence = Evidence {
            caller: Some(Ok(samples::caller())),
            instance: Some(Ok(Some(instance))),
            node: Some(Ok(None)),
        };
        match decide(csr, &evidence, config, NOW) {
            Verdict::Decide(decision, why) => Some((decision, why.reason)),
            _ => None,
        }
    }

    const APPROVED: Option<(Decision, Reason)> =
        Some((Decision::Approve, Reason::InstanceVerified));

    #[test]
    fn nothing_is_approved_until_sts_ec2_and_the_cluster_have_each_answered() {
        let (mut evidence, csr) = (Evidence::default(), csr("a"));
        let verdict = |evidence: &Evidence| decide(&csr, evidence, &config(""), NOW);
        let down = Problem::new(Reason::Throttled, "", "");
        let held = Verdict::Decide(Decision::Hold, down.clone());
        assert!(matches!(verdict(&evidence), Verdict::Ask(Question::Caller(..))));
        evidence.caller = Some(Ok(samples::caller()));
        assert!(matches!(verdict(&evidence), Verdict::Ask(Question::Instance(_))));
        evidence.instance = Some(Err(down.clone()));
        assert_eq!(verdict(&evidence), held);
        evidence.instance = Some(Ok(Some(samples::instance())));
        assert!(matches!(verdict(&evidence), Verdict::Ask(Question::Node(_))));
        evidence.node = Some(Err(down));
        assert_eq!(verdict(&evidence), held);
        assert_eq!(outcome(&csr, &config(""), |_| {}), APPROVED);
    }

    #[test]
    fn the_name_follows_the_agents_policies() {
        let named = |name: &str, rule, by_id| {
            let mut csr = csr("a");
            csr.request.as_mut().unwrap().common_name = format!("system:node:{name}");
            outcome(&csr, &config(rule), |instance| instance.is_resource_named = by_id) == APPROVED
        };
        assert!(named("i-0123456789abcdef0.eu-west-1.compute.internal", "", true));
        assert!(!named("i-0123456789abcdef0.eu-west-1.compute.internal", "", false));
        assert!(!named("IP-10-0-0-5.eu-west-1.compute.internal", "", false));
        assert!(named("i-0123456789abcdef0", "name = 'instance-id'", false));
        assert!(named("ip-10-0-0-5.corp", "name = 'imds-hostname'\ndomain = 'corp'", false));
        assert!(named("w-10-0-0-5.eu-west-1a", "name.template = 'w-{ip}.{zone}'", false));
    }

    #[test]
    fn tags_only_narrow_and_with_no_rule_nobody_is_a_node() {
        let tag = |instance: &mut Instance| drop(instance.tags.insert("team".into(), "a".into()));
        let denied = |reason| Some((Decision::Deny, reason));
        assert_eq!(outcome(&csr("a"), &config("tags.team = 'a'"), tag), APPROVED);
        assert_eq!(
            outcome(&csr("a"), &config("tags.team = 'b'"), tag),
            denied(Reason::InstanceNotAllowed)
        );
        let nobody = ApproverConfig { nodes: Vec::new(), ..config("") };
        assert_eq!(outcome(&csr("a"), &nobody, tag), denied(Reason::CallerNotAllowed));
    }

    #[test]
    fn a_proof_that_runs_out_while_it_waits_is_deleted_and_one_that_came_stale_is_denied() {
        let dated = |seconds: u64, waited: u64| {
            let proof = Some(samples::proof(NOW - Duration::from_secs(seconds)).annotation());
            let csr = Csr { proof, created: NOW - Duration::from_secs(waited), ..csr("a") };
            outcome(&csr, &config(""), |_| {}).map(|(decision, _)| decision)
        };
        assert_eq!(
            [dated(600, 0), dated(601, 0), dated(601, 601)],
            [Decision::Approve, Decision::Deny, Decision::Delete].map(Some)
        );
    }
}
