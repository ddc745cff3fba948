//! What must hold for a node to be approved, and for nothing else to be. The daemon and `doctor` share it.

use std::time::Instant;

use futures_util::future::try_join_all;
use nodekeeper_core::cert::renewal::Now;
use nodekeeper_core::config::approver::ApproverConfig;
use nodekeeper_core::instance_identity::health::passed;
use nodekeeper_core::instance_identity::rights::Right;
use nodekeeper_core::instance_identity::ticket;
use nodekeeper_core::{Problem, Reason, Result, Time};
use nodekeeper_net::Counters;
use nodekeeper_net::aws::Aws;
use nodekeeper_net::kube::Client;

const TICKET_GROUPS: [&str; 2] = [ticket::BOOTSTRAPPERS, ticket::GROUP];
/// The remedy for any right that is missing.
const APPLY_RBAC: &str = "run `nodekeeper-approver manifests --no-ticket | kubectl apply -f -`";

/// Fails if the configuration lets no instance become a node.
pub fn has_node_rules(config: &ApproverConfig) -> Result<passed::Nodes> {
    if config.nodes.is_empty() {
        return Err(Problem::new(
            Reason::InstanceNotAllowed,
            "there is no [[nodes]], so nobody may become a node",
            "add one with the workers' instance profile and VPC",
        ));
    }
    Ok(passed::Nodes)
}

/// Fails if the approver lacks a right that it needs in the cluster, and names each one.
pub async fn approver_rights(config: &ApproverConfig, client: &Client) -> Result<passed::Rights> {
    has_rights(client, &Right::needed_by_approver(Some(config))).await?;
    Ok(passed::Rights)
}

pub async fn has_rights(client: &Client, rights: &[Right]) -> Result<()> {
    let answers = try_join_all(rights.iter().map(|right| client.may(*right))).await?;
    let mut missing = Vec::new();
    for (right, is_allowed) in rights.iter().zip(answers) {
        if !is_allowed {
            missing.push(right.to_string());
        }
    }
    if !missing.is_empty() {
        let message = format!("the approver may not {}", missing.join(", "));
        return Err(Problem::new(Reason::ApiForbidden, message, APPLY_RBAC));
    }
    Ok(())
}

/// Fails if a ticket would get a certificate with no proof.
pub async fn ticket_is_powerless(client: &Client) -> Result<()> {
    if client.may_groups(&TICKET_GROUPS, Right::ANY_NODE).await? {
        return Err(ticket::too_powerful());
    }
    Ok(())
}

/// Fails if a ticket may do too much, or may not file and read a CSR.
pub async fn ticket_rights(client: &Client) -> Result<passed::Ticket> {
    ticket_is_powerless(client).await?;
    for right in Right::OF_TICKET {
        if !client.may_groups(&TICKET_GROUPS, right).await? {
            let message = format!("a ticket may not {right}");
            return Err(Problem::new(Reason::ApiForbidden, message, APPLY_RBAC));
        }
    }
    Ok(passed::Ticket)
}

/// Fails if STS does not answer a signed call, or if a rule is for another account than the
/// approver's, whose instances EC2 would not show.
pub async fn sts_account(config: &ApproverConfig, aws: &Aws) -> Result<passed::Sts> {
    let account = aws.own_account().await?;
    for rule in &config.nodes {
        let profile = &rule.instance_profile;
        if profile.account.number != account {
            return Err(Problem::new(
                Reason::CallerNotAllowed,
                format!(
                    "the approver is in the account {account}, so it cannot see an instance of {profile}"
                ),
                "correct the account in [[nodes]]",
            ));
        }
    }
    Ok(passed::Sts)
}

/// Fails if EC2 does not let the approver describe instances.
pub async fn ec2_access(aws: &Aws) -> Result<passed::Ec2> {
    aws.check_ec2_access().await?;
    Ok(passed::Ec2)
}

/// Fails if this machine's clock disagrees with the dates of the replies that `counters` has seen.
pub fn clock(counters: &Counters) -> Result<passed::Clock> {
    counters.clocks().check(Now { wall: Time::now_utc(), monotonic: Instant::now() })?;
    Ok(passed::Clock)
}

/// Replaces the remedy of a 403, which the client words for a node.
pub fn with_approvers_remedy(mut problem: Problem) -> Problem {
    if problem.reason == Reason::ApiForbidden {
        problem.remedy = APPLY_RBAC.into();
    }
    problem
}
