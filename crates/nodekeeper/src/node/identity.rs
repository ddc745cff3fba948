//! Which instance this disk last ran on, and how the node reaches AWS.

use nodekeeper_core::Result;
use nodekeeper_core::config::Config;
use nodekeeper_core::identity::Identity;
use nodekeeper_net::aws::Options;
use serde::{Deserialize, Serialize};

use crate::host::{Host, Record};

#[derive(Serialize, Deserialize)]
pub struct IdentityRecord {
    pub identity: Identity,
    pub product_uuid: Option<String>,
}

impl Record for IdentityRecord {
    const FILE: &'static str = "identity.json";
    const VERSION: u32 = 1;
}

/// The configuration's AWS settings, with the environment's where it has none.
pub fn aws_options(host: &Host, config: &Config) -> Result<Options> {
    let aws = &config.aws;
    let endpoints = &aws.endpoints;
    let ca_bundle = match &aws.ca_bundle {
        Some(path) => Some(host.files.real_target(path)?),
        None => None,
    };
    let options = Options {
        region: aws.region.clone(),
        credentials: aws.credentials,
        assume_role: aws.assume_role.clone(),
        ca_bundle,
        // `None` leaves these two to the environment.
        dualstack: aws.dualstack.then_some(true),
        fips: aws.fips.then_some(true),
        imds: endpoints.imds.as_deref().cloned(),
        s3: endpoints.s3.as_deref().cloned(),
        kms: endpoints.kms.as_deref().cloned(),
        ssm: endpoints.ssm.as_deref().cloned(),
        secretsmanager: endpoints.secretsmanager.as_deref().cloned(),
        sts: endpoints.sts.as_deref().cloned(),
        ec2: endpoints.ec2.as_deref().cloned(),
    };
    options.with_env()
}

/// The identity of the last run, if this is provably the same machine.
pub fn stored_identity(host: &Host) -> Option<Identity> {
    let IdentityRecord { identity, product_uuid } = host.state.load_readable()?.data;
    match host.os.machine().is(&identity.instance_id, product_uuid.as_deref()) {
        Some(true) => Some(identity),
        Some(false) | None => None,
    }
}
