//! What a configuration needs from AWS: the least IAM policy, and the VPC endpoints.

mod endpoints;
mod fetch;
mod policy;

use std::collections::BTreeMap;

use serde_json::Value;

pub use self::fetch::{Fetch, listing};
pub(crate) use self::policy::{allow, document};
use crate::config::{Config, CredentialSource, S3Object};
use crate::identity::Region;

/// What the configuration and the environment together say about reaching AWS.
#[derive(Default)]
pub struct Setting {
    pub region: Option<Region>,
    pub fips: bool,
    /// The configured endpoints, by their keys in `[aws.endpoints]`.
    pub urls: BTreeMap<&'static str, String>,
}

pub struct Requirements {
    pub policy: Value,
    /// A line for each VPC endpoint.
    pub endpoints: Vec<String>,
    /// What the policy had to guess or leave out.
    pub notes: Vec<&'static str>,
}

pub fn of(config: &Config, setting: &Setting) -> Requirements {
    let usage = AwsUsage::of(config);
    let region = setting.region.as_ref();
    Requirements {
        policy: policy::for_agent(&usage, region),
        endpoints: endpoints::for_agent(&usage, setting),
        notes: notes(config, &usage, region),
    }
}

/// The fetches of a configuration, by the service that they call. One may call KMS and another service.
struct AwsUsage<'a> {
    s3: Vec<Fetch<'a>>,
    /// Parameter Store and Secrets Manager.
    stores: Vec<Fetch<'a>>,
    kms: Vec<Fetch<'a>>,
    init_lock: Option<&'a S3Object>,
    /// For `replace_etcd_member`. No role is assumed for that.
    calls_ec2: bool,
    has_role_to_assume: bool,
}

impl<'a> AwsUsage<'a> {
    fn of(config: &'a Config) -> Self {
        Self {
            s3: Fetch::all(config).filter(|fetch| fetch.bucket().is_some()).collect(),
            stores: Fetch::all(config).filter(|fetch| fetch.store().is_some()).collect(),
            kms: Fetch::all(config).filter(|fetch| fetch.may_decrypt()).collect(),
            init_lock: config.kubeadm.init_lock.as_ref(),
            calls_ec2: config.kubeadm.replace_etcd_member,
            has_role_to_assume: config.aws.assume_role.is_some(),
        }
    }

    fn calls_s3(&self) -> bool {
        !self.s3.is_empty() || self.init_lock.is_some()
    }

    fn fetches(&self) -> bool {
        self.calls_s3() || !self.stores.is_empty() || !self.kms.is_empty()
    }

    /// The role is assumed only when there is something to fetch with it.
    fn calls_sts(&self) -> bool {
        self.has_role_to_assume && self.fetches()
    }

    /// The partition of `region`. Without a region it is that of a key's ARN, or else the standard one.
    fn partition(&self, region: Option<&Region>) -> &'a str {
        match region {
            Some(region) => region.partition(),
            None => self.kms.iter().find_map(|fetch| fetch.key().partition).unwrap_or("aws"),
        }
    }
}

fn notes(config: &Config, usage: &AwsUsage, region: Option<&Region>) -> Vec<&'static str> {
    let mut notes = control_plane_notes(config, usage);
    if !usage.fetches() && !usage.calls_ec2 {
        notes.push("This configuration reads nothing from AWS: it needs no policy.");
        return notes;
    }
    if usage.calls_sts() {
        notes.push("The policy is for the role in aws.assume_role. The instance's role needs only sts:AssumeRole on that role, which must trust it.");
    }
    if config.aws.credentials == CredentialSource::DefaultChain {
        notes.push("A profile or web identity that assumes a role needs an STS endpoint too.");
    }
    if region.is_none() {
        notes.push("The region is not known, so the partition is assumed. Give --region, or set aws.region.");
    }
    if usage.kms.iter().any(|fetch| fetch.from.key_id.is_none()) {
        notes.push("Without key_id, any key is allowed. Set key_id to narrow that.");
    }
    if !usage.s3.is_empty() {
        notes.push("An object stored with SSE-KMS also needs kms:Decrypt on the bucket's key.");
    }
    if !usage.stores.is_empty() {
        notes.push(
            "A parameter or secret under a key of your own also needs kms:Decrypt on that key.",
        );
    }
    if !matches!(usage.partition(region), "aws" | "aws-us-gov") {
        notes.push("Service names may have another prefix here: see `aws ec2 describe-vpc-endpoint-services`.");
    }
    notes
}

fn control_plane_notes(config: &Config, usage: &AwsUsage) -> Vec<&'static str> {
    let mut notes = Vec::new();
    if config.kubeadm.joins_control_plane() {
        notes.push("Control-plane nodes must reach one another on TCP ports 2379 and 2380, unless etcd is external.");
    }
    if usage.init_lock.is_some() {
        notes.push("In a bucket that uses SSE-KMS, init_lock also needs kms:GenerateDataKey and kms:Decrypt on the bucket's key.");
    }
    if usage.calls_ec2 && usage.calls_sts() {
        notes.push("EC2 is called without aws.assume_role. Give the instance's own role ec2:DescribeInstances, ec2:DescribeNetworkInterfaces and ec2:DescribeSubnets.");
    }
    notes
}
