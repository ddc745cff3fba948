//! Asks EC2 and the cluster what has become of a silent member's instance, or of a Node's.

use std::collections::BTreeSet;

use nodekeeper_core::identity::InstanceId;
use nodekeeper_core::instance_identity::decision::Answer;
use nodekeeper_core::member_replacement::{Evidence, Member, Newcomer, NodeEvidence, instance_of};
use nodekeeper_core::{Problem, Reason, Result};
use nodekeeper_net::aws::Aws;
use nodekeeper_net::kube::Client;

pub struct Sources<'a> {
    pub aws: &'a Aws,
    pub admin: &'a Client,
    pub newcomer: &'a Newcomer,
}

impl Sources<'_> {
    pub async fn on_members(&self, silent: &[Member]) -> Answer<Evidence> {
        answer(self.try_on_members(silent).await)
    }

    pub async fn on_node(&self, instance: InstanceId) -> Answer<NodeEvidence> {
        answer(self.try_on_node(instance).await)
    }

    async fn try_on_members(&self, silent: &[Member]) -> Result<Evidence> {
        let mut addresses = self.newcomer.addresses.clone();
        addresses.extend(silent.iter().filter_map(Member::addresses).flatten());
        let vpc = self.own_vpc().await?;
        let subnets = self.aws.subnets(&vpc).await?;
        let mut evidence = Evidence { subnets, ..Evidence::default() };
        for subnet in &evidence.subnets {
            if addresses.iter().any(|address| subnet.contains(*address)) {
                evidence.interfaces.extend(self.aws.interfaces(&subnet.id).await?);
            }
        }
        for address in &addresses {
            if !self.newcomer.addresses.contains(address) {
                evidence
                    .instances_at
                    .insert(*address, self.aws.instances_at(&vpc, *address).await?);
            }
        }
        for name in silent.iter().filter_map(Member::node_name) {
            if let Some(node) = self.admin.node(name.as_str()).await? {
                evidence.nodes.insert(name, node);
            }
        }
        let mut ids = BTreeSet::from([self.newcomer.instance.clone()]);
        ids.extend(evidence.nodes.values().filter_map(instance_of));
        for interface in &evidence.interfaces {
            if addresses.iter().any(|address| interface.has(*address)) {
                ids.extend(interface.instance.clone());
            }
        }
        evidence.instances = self.aws.instances(&ids).await?;
        Ok(evidence)
    }

    /// Also shows that the credentials are of this instance's account.
    async fn own_vpc(&self) -> Result<String> {
        let id = &self.newcomer.instance;
        let instances = self.aws.instances(&BTreeSet::from([id.clone()])).await?;
        let own = instances.into_iter().find(|instance| instance.id == *id);
        own.and_then(|instance| instance.vpc).ok_or_else(|| {
            Problem::new(
                Reason::InstanceNotVisible,
                format!("EC2 does not show the VPC of this instance, {id}"),
                "wait; if that lasts, check that the credentials are of this instance's account",
            )
        })
    }

    async fn try_on_node(&self, instance: InstanceId) -> Result<NodeEvidence> {
        let ids = BTreeSet::from([instance, self.newcomer.instance.clone()]);
        Ok(NodeEvidence {
            instances: self.aws.instances(&ids).await?,
            lease: self.admin.lease(self.newcomer.name.as_str()).await?,
        })
    }
}

fn answer<T>(outcome: Result<T>) -> Answer<T> {
    match outcome {
        Ok(evidence) => Answer::Known(evidence),
        Err(mut problem) => {
            // The client's own remedy is for the approver.
            if problem.reason == Reason::Ec2AccessDenied {
                problem.remedy =
                    "give this instance's role what `nodekeeper config requirements` prints".into();
            }
            Answer::Failed(problem)
        }
    }
}
