//! What must hold for a node to be approved, and for nothing else to be. The daemon and `doctor` share it.

use futures_util::future::try_join_all;
use nodekeeper_core::config::approver::ApproverConfig;
use nodekeeper_core::instance_identity::rights::Right;
use nodekeeper_core::instance_identity::ticket;
use nodekeeper_core::{Problem, Reason, Result};
use nodekeeper_net::aws::Aws;
use nodekeeper_net::kube::Client;

const TICKET_GROUPS: [&str; 2] = [ticket::BOOTSTRAPPERS, ticket::GROUP];
pub const APPLY_RBAC: &str = "run `nodekeeper-approver manifests --no-ticket | kubectl apply -f -`; with a kubeconfig, bind \
    the ClusterRole nodekeeper:approver to its user too";

/// In the order in which a cause precedes its effects. The names are interface.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Check {
    Nodes,
    ApiServer,
    Rights,
    Ticket,
    Imds,
    Sts,
    Ec2,
}

impl Check {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Nodes => "nodes",
            Self::ApiServer => "api-server",
            Self::Rights => "rights",
            Self::Ticket => "ticket",
            Self::Imds => "imds",
            Self::Sts => "sts",
            Self::Ec2 => "ec2",
        }
    }
}

pub fn rules(config: &ApproverConfig) -> Result<()> {
    if !config.nodes.is_empty() {
        return Ok(());
    }
    Err(Problem::new(
        Reason::InstanceNotAllowed,
        "there is no [[nodes]], so nobody may become a node",
        "add one with the workers' instance profile and VPC",
    ))
}

pub async fn own_rights(client: &Client) -> Result<()> {
    let answers = try_join_all(Right::OF_APPROVER.map(|right| client.may(right))).await?;
    let lacking = Right::OF_APPROVER.iter().zip(answers).filter(|(_, may)| !may);
    let lacking: Vec<_> = lacking.map(|(right, _)| right.to_string()).collect();
    if lacking.is_empty() {
        return Ok(());
    }
    Err(Problem::new(
        Reason::ApiForbidden,
        format!("the approver may not {}", lacking.join(", ")),
        APPLY_RBAC,
    ))
}

/// Fails if a ticket would get a certificate with no proof.
pub async fn ticket_is_powerless(client: &Client) -> Result<()> {
    match client.may_groups(&TICKET_GROUPS, Right::ANY_NODE).await? {
        true => Err(ticket::too_powerful()),
        false => Ok(()),
    }
}

pub async fn ticket(client: &Client) -> Result<()> {
    ticket_is_powerless(client).await?;
    for right in Right::OF_TICKET {
        if !client.may_groups(&TICKET_GROUPS, right).await? {
            return Err(Problem::new(
                Reason::ApiForbidden,
                format!("a ticket may not {right}"),
                APPLY_RBAC,
            ));
        }
    }
    Ok(())
}

/// STS answers a signed call, and the rules are for the one account in which EC2 can be asked.
pub async fn sts(config: &ApproverConfig, aws: &Aws) -> Result<()> {
    let own = aws.own_account().await?;
    let other = config.nodes.iter().find(|rule| rule.instance_profile.account.number != own);
    other.map_or(Ok(()), |rule| {
        Err(Problem::new(
            Reason::CallerNotAllowed,
            format!(
                "the approver is in the account {own}, so it cannot see an instance of {}",
                rule.instance_profile
            ),
            "correct the account in [[nodes]]",
        ))
    })
}

/// Asks after an instance that does not exist.
pub async fn ec2(aws: &Aws) -> Result<()> {
    aws.instances(&"i-00000000".parse().into_iter().collect()).await.map(drop)
}
