//! The VPC endpoints that a node needs if it has no other route to AWS.

use std::collections::BTreeSet;

use super::{AwsUsage, Setting};
use crate::identity::Region;

const INTERFACE: &str = "interface, with private DNS";

/// A line for each endpoint: that of S3 first, and the others sorted.
pub(super) fn for_agent(usage: &AwsUsage, setting: &Setting) -> Vec<String> {
    let mut interfaces = BTreeSet::new();
    for (store, region) in usage.stores.iter().filter_map(|fetch| fetch.store()) {
        interfaces.insert(interface_endpoint(store.prefix(), region, setting));
    }
    for fetch in &usage.kms {
        interfaces.insert(interface_endpoint("kms", fetch.key_region().as_ref(), setting));
    }
    if usage.calls_ec2 {
        interfaces.insert(interface_endpoint("ec2", None, setting));
    }
    if usage.calls_sts() {
        interfaces.insert(interface_endpoint("sts", None, setting));
    }

    let mut lines = Vec::new();
    if usage.calls_s3() {
        lines.push(s3_endpoint(setting));
    }
    lines.extend(interfaces);
    lines
}

fn s3_endpoint(setting: &Setting) -> String {
    if let Some(url) = setting.urls.get("s3") {
        return format!("S3 at {url}, as configured");
    }
    let region = node_region(setting);
    if setting.fips {
        format!("com.amazonaws.{region}.s3-fips ({INTERFACE})")
    } else {
        format!("com.amazonaws.{region}.s3 (gateway, or interface with private DNS)")
    }
}

/// `arn_region` is where an ARN sends the call, if one does.
fn interface_endpoint(service: &str, arn_region: Option<&Region>, setting: &Setting) -> String {
    if let Some(url) = setting.urls.get(service) {
        return format!("{} at {url}, as configured", service.to_uppercase());
    }
    let fips = if setting.fips { "-fips" } else { "" };
    let node_region = node_region(setting);
    match arn_region {
        Some(region) if region.as_str() != node_region => {
            format!("com.amazonaws.{region}.{service}{fips} ({INTERFACE}, reachable from the node)")
        }
        _ => format!("com.amazonaws.{node_region}.{service}{fips} ({INTERFACE})"),
    }
}

/// The node's region, or a placeholder for the reader to fill in.
fn node_region(setting: &Setting) -> &str {
    setting.region.as_ref().map_or("REGION", Region::as_str)
}
