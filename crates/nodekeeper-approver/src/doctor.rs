//! `doctor`: makes each of the daemon's checks once, and changes nothing.

use nodekeeper_core::Result;
use nodekeeper_core::config::approver::ApproverConfig;
use nodekeeper_net::Counters;
use nodekeeper_service::command::print;
use serde_json::{Value, json};

use crate::checks::{self, Check};
use crate::clients;

type Finding = (Check, Result<&'static str>);

pub async fn doctor(config: &ApproverConfig, json: bool) -> Result<bool> {
    let (cluster, aws) = tokio::join!(cluster(config), aws(config));
    let nodes = (Check::Nodes, checks::rules(config).map(|()| "some instances may become nodes"));
    let findings = [vec![nodes], cluster, aws].concat();
    let cause = findings.iter().find(|(_, outcome)| outcome.is_err());
    if json {
        let checks: Vec<_> = findings.iter().map(to_json).collect();
        print(format_args!(
            "{:#}\n",
            json!({ "healthy": cause.is_none(), "first_cause": cause.map(to_json), "checks": checks })
        ));
        return Ok(cause.is_none());
    }
    for (check, outcome) in &findings {
        match outcome {
            Ok(message) => print(format_args!("ok      {:11} {message}\n", check.as_str())),
            Err(why) => print(format_args!(
                "FAILED  {:11} {} [{}]\n{:20}remedy: {}\n",
                check.as_str(),
                why.message,
                why.reason,
                "",
                why.remedy
            )),
        }
    }
    match cause {
        Some((check, Err(why))) => {
            print(format_args!("\nFIRST CAUSE: {} ({})\n", why.reason, check.as_str()))
        }
        _ => print("\nNo fault found.\n"),
    }
    Ok(cause.is_none())
}

fn to_json((check, outcome): &Finding) -> Value {
    match outcome {
        Ok(message) => json!({ "check": check.as_str(), "state": "ok", "message": message }),
        Err(why) => {
            json!({ "check": check.as_str(), "state": "failed", "reason": why.reason, "message": why.message, "remedy": why.remedy })
        }
    }
}

/// A check whose prerequisite failed is left out.
async fn cluster(config: &ApproverConfig) -> Vec<Finding> {
    let reach = async {
        let client = clients::kubernetes(config, &Counters::default())?;
        client.probe().await.map(|_| client)
    };
    let client = match reach.await {
        Ok(client) => client,
        Err(why) => return vec![(Check::ApiServer, Err(why))],
    };
    let mut findings = vec![(Check::ApiServer, Ok("it answers"))];
    let rights = checks::own_rights(&client).await;
    findings
        .push((Check::Rights, rights.clone().map(|()| "the approver may do all that it needs")));
    if rights.is_ok() {
        findings.push((
            Check::Ticket,
            checks::ticket(&client).await.map(
                |()| "the tickets' groups may file a CSR, and get none approved without a proof",
            ),
        ));
    }
    findings
}

async fn aws(config: &ApproverConfig) -> Vec<Finding> {
    let aws = match clients::aws(config, &Counters::default()).await {
        Ok(aws) => aws,
        Err(why) => return vec![(Check::Imds, Err(why))],
    };
    let (sts, ec2) = tokio::join!(checks::sts(config, &aws), checks::ec2(&aws));
    vec![
        (Check::Sts, sts.map(|()| "it answers a signed call")),
        (Check::Ec2, ec2.map(|()| "instances in the approver's region can be looked up")),
    ]
}
