//! `doctor`: makes each of the daemon's checks once, and changes nothing.

mod report;
mod requests;

use nodekeeper_core::config::approver::ApproverConfig;
use nodekeeper_core::instance_identity::health::HealthCheck;
use nodekeeper_core::instance_identity::rights::Right;
use nodekeeper_core::{Problem, Reason, Result};
use nodekeeper_net::Counters;
use nodekeeper_net::aws::Aws;
use nodekeeper_net::kube::Client;

use self::report::{Finding, Report};
use crate::{checks, clients};

pub async fn examine(config: &ApproverConfig) -> Report {
    let mut findings =
        vec![Finding::of(checks::has_node_rules(config), "some instances may become nodes")];
    let counters = Counters::default();
    let (cluster, aws) =
        tokio::join!(examine_cluster(config, &counters), examine_aws(config, &counters));
    findings.extend(cluster);
    findings.extend(aws);
    findings.extend(examine_clock(&counters));
    Report::new(findings)
}

/// Finds nothing if no server has given its time.
fn examine_clock(counters: &Counters) -> Option<Finding> {
    let clocks = counters.clocks();
    let servers = match (clocks.sts, clocks.api_server) {
        (Some(_), Some(_)) => "STS and the API server",
        (Some(_), None) => "STS",
        (None, Some(_)) => "the API server",
        (None, None) => return None,
    };
    Some(Finding::of(checks::clock(counters), format!("it agrees with {servers}")))
}

async fn examine_cluster(config: &ApproverConfig, counters: &Counters) -> Vec<Finding> {
    let client = match reach_api_server(config, counters).await {
        Ok(client) => client,
        Err(why) => return vec![Finding::failed(HealthCheck::ApiServer, why)],
    };
    let mut findings = vec![Finding::ok(HealthCheck::ApiServer, "it answers")];

    if let Err(why) = checks::approver_rights(config, &client).await {
        findings.push(Finding::failed(HealthCheck::Rights, why));
        return findings;
    }
    findings.push(examine_optional_rights(config, &client).await);
    findings.push(Finding::of(
        checks::ticket_rights(&client).await,
        "the tickets' groups may file a CSR, and get none approved without a proof; whether the \
         cluster has a ticket is not checked, since the approver may not read Secrets",
    ));
    findings.extend(requests::examine(config, &client).await);
    findings
}

/// The RBAC of an earlier version lacks these rights, and nodes still join with it.
async fn examine_optional_rights(config: &ApproverConfig, client: &Client) -> Finding {
    match checks::has_rights(client, &Right::wanted_by_approver(Some(config))).await {
        Ok(()) => Finding::ok(HealthCheck::Rights, "the approver may do all that it needs"),
        Err(why) => {
            Finding::warning(HealthCheck::Rights, why.about("nodes can join, but a feature is off"))
        }
    }
}

async fn reach_api_server(config: &ApproverConfig, counters: &Counters) -> Result<Client> {
    let client = clients::kubernetes(config, counters)?;
    client.probe().await?;
    Ok(client)
}

async fn examine_aws(config: &ApproverConfig, counters: &Counters) -> Vec<Finding> {
    let aws = match clients::aws(config, counters).await {
        Ok(aws) => aws,
        Err(why) => return vec![Finding::failed(HealthCheck::Imds, why)],
    };
    let (region, sts, ec2) = tokio::join!(
        examine_region(&aws),
        checks::sts_account(config, &aws),
        checks::ec2_access(&aws)
    );
    vec![
        region,
        Finding::of(sts, "it answers a signed call"),
        Finding::of(ec2, format!("instances in {} can be looked up", aws.instance_region())),
    ]
}

/// A control plane may run outside its nodes' region, or outside EC2, so this never fails.
async fn examine_region(aws: &Aws) -> Finding {
    let region = aws.instance_region();
    let own = match aws.imds().primary_identity().await {
        Ok(identity) => identity.region,
        Err(why) => {
            let subject = format!("aws.region is {region}, and this machine's region is unknown");
            return Finding::warning(HealthCheck::Region, why.about(subject));
        }
    };
    if own == *region {
        return Finding::ok(
            HealthCheck::Region,
            format!("the nodes must be in {region}, as this instance is"),
        );
    }
    let why = Problem::new(
        Reason::RegionDiffers,
        format!("aws.region is {region}, but this instance is in {own}; no node in {own} can join"),
        format!("remove aws.region, unless the nodes are in {region}"),
    );
    Finding::warning(HealthCheck::Region, why)
}
