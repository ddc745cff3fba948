//! The least IAM policy that allows a configuration's calls.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value, json};

use super::fetch::KmsKey;
use super::{AwsUsage, Fetch, listing};
use crate::config::{S3Object, Source, Store, StoreName};
use crate::identity::Region;

/// Where the node runs, as an ARN says it.
#[derive(Clone, Copy)]
struct Location<'a> {
    partition: &'a str,
    /// `*` if it is not known.
    region: &'a str,
}

pub(super) fn for_agent(usage: &AwsUsage, region: Option<&Region>) -> Value {
    let node =
        Location { partition: usage.partition(region), region: region.map_or("*", Region::as_str) };
    let mut statements = s3_statements(&usage.s3, node.partition);
    statements.extend(store_statements(&usage.stores, node));
    statements.extend(kms_statements(&usage.kms, node));
    if let Some(lock) = usage.init_lock {
        statements.extend(lock_statements(lock, node.partition));
    }
    // With a role to assume, the policy is that role's.
    if usage.calls_ec2 && !usage.calls_sts() {
        statements.extend(ec2_statements());
    }
    document(statements)
}

/// The lock is read only once it exists, which needs no right to list.
fn lock_statements(lock: &S3Object, partition: &str) -> [Value; 2] {
    let arn = format!("arn:{partition}:s3:::{}/{}", lock.bucket, escape(&lock.key));
    ["s3:PutObject", "s3:GetObject"].map(|action| allow(action, [arn.clone()], Value::Null))
}

/// These calls cannot be limited to a resource.
fn ec2_statements() -> [Value; 3] {
    let actions = ["ec2:DescribeInstances", "ec2:DescribeNetworkInterfaces", "ec2:DescribeSubnets"];
    actions.map(|action| allow(action, ["*".to_owned()], Value::Null))
}

pub(crate) fn document(statements: Vec<Value>) -> Value {
    json!({ "Version": "2012-10-17", "Statement": statements })
}

/// One statement. `string_equals` is an object with its conditions, or null if it has none.
pub(crate) fn allow(
    action: &str,
    resources: impl IntoIterator<Item = String>,
    string_equals: Value,
) -> Value {
    let resources: Vec<_> = resources.into_iter().collect();
    let mut statement = json!({ "Effect": "Allow", "Action": action, "Resource": resources });
    if string_equals.as_object().is_some_and(|conditions| !conditions.is_empty()) {
        statement["Condition"] = json!({ "StringEquals": string_equals });
    }
    statement
}

/// Escapes `text`, so that IAM takes none of it for a wildcard or a variable.
fn escape(text: &str) -> String {
    text.replace('$', "${$}").replace('*', "${*}").replace('?', "${?}")
}

fn s3_statements(fetches: &[Fetch], partition: &str) -> Vec<Value> {
    let mut objects = BTreeSet::new();
    let mut prefixes_by_bucket = BTreeMap::<String, BTreeSet<String>>::new();
    for fetch in fetches {
        let Source::S3 { bucket, key } = &fetch.from.source else { continue };
        let bucket = format!("arn:{partition}:s3:::{bucket}");
        if fetch.is_set {
            let (prefix, pattern) = listing(key);
            let prefix = escape(&prefix);
            objects.insert(format!("{bucket}/{prefix}{}", iam_pattern(pattern)));
            prefixes_by_bucket.entry(bucket).or_default().insert(prefix);
        } else {
            objects.insert(format!("{bucket}/{}", escape(key)));
        }
    }
    let mut statements = Vec::new();
    if !objects.is_empty() {
        statements.push(allow("s3:GetObject", objects, Value::Null));
    }
    for (bucket, prefixes) in prefixes_by_bucket {
        statements.push(allow("s3:ListBucket", [bucket], json!({ "s3:prefix": prefixes })));
    }
    statements
}

/// A pattern for IAM that matches at least what a set's does. IAM has no character classes, and its
/// `*` crosses slashes.
fn iam_pattern(pattern: Option<&str>) -> String {
    match pattern {
        Some(pattern) if !pattern.contains('[') => pattern.replace("**/", "*").replace('$', "${$}"),
        _ => "*".to_owned(),
    }
}

/// One action, and the resources that it is needed on.
struct Permission {
    action: &'static str,
    arns: Vec<String>,
}

fn store_statements(fetches: &[Fetch], node: Location) -> Vec<Value> {
    let mut arns_by_action = BTreeMap::<&str, BTreeSet<String>>::new();
    for fetch in fetches {
        let Some((store, name)) = fetch.from.source.in_store() else { continue };
        let permission = match store {
            Store::Parameters => parameter_permission(fetch, name, node),
            Store::Secrets => secret_permission(name, node),
        };
        arns_by_action.entry(permission.action).or_default().extend(permission.arns);
    }
    arns_by_action.into_iter().map(|(action, arns)| allow(action, arns, Value::Null)).collect()
}

fn parameter_permission(fetch: &Fetch, name: &StoreName, node: Location) -> Permission {
    let is_arn = name.region().is_some();
    if is_arn {
        return Permission { action: "ssm:GetParameters", arns: vec![name.as_str().into()] };
    }
    let Location { partition, region } = node;
    let path = name.as_str().trim_matches('/');
    let arn = format!("arn:{partition}:ssm:{region}:*:parameter/{path}");
    if fetch.is_set {
        let all_below = format!("{}/*", arn.trim_end_matches('/'));
        Permission { action: "ssm:GetParametersByPath", arns: vec![arn, all_below] }
    } else {
        Permission { action: "ssm:GetParameters", arns: vec![arn] }
    }
}

/// Secrets Manager ends each ARN with six characters of its own, which a request may omit.
fn secret_permission(name: &StoreName, node: Location) -> Permission {
    let Location { partition, region } = node;
    let is_arn = name.region().is_some();
    let name = name.as_str();
    let arns = if is_arn {
        vec![name.into(), format!("{name}-??????")]
    } else {
        vec![format!("arn:{partition}:secretsmanager:{region}:*:secret:{name}-??????")]
    };
    Permission { action: "secretsmanager:GetSecretValue", arns }
}

/// A condition key of IAM, and the value that it must have.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Condition {
    key: String,
    value: String,
}

/// One statement for each set of conditions.
fn kms_statements(fetches: &[Fetch], node: Location) -> Vec<Value> {
    let mut arns_by_conditions = BTreeMap::<Vec<Condition>, BTreeSet<String>>::new();
    for fetch in fetches {
        let arns = key_arns(&fetch.key(), node);
        arns_by_conditions.entry(kms_conditions(fetch)).or_default().extend(arns);
    }
    let mut statements = Vec::new();
    for (conditions, arns) in arns_by_conditions {
        let string_equals: Map<_, _> =
            conditions.into_iter().map(|Condition { key, value }| (key, value.into())).collect();
        statements.push(allow("kms:Decrypt", arns, string_equals.into()));
    }
    statements
}

fn kms_conditions(fetch: &Fetch) -> Vec<Condition> {
    let mut conditions = Vec::new();
    for (name, value) in &fetch.from.context {
        let key = format!("kms:EncryptionContext:{name}");
        conditions.push(Condition { key, value: escape(value) });
    }
    let key = fetch.key();
    if key.is_alias() {
        conditions.push(Condition { key: "kms:RequestAlias".into(), value: key.name.into() });
    }
    conditions
}

/// The key's own ARN, and for a multi-Region key also that of its replica in the node's region.
fn key_arns(key: &KmsKey, node: Location) -> Vec<String> {
    // A policy cannot name a key by its alias. It allows any key, on condition that the request does.
    let id = if key.is_alias() { "*" } else { key.name.trim_start_matches("key/") };
    let partition = key.partition.unwrap_or(node.partition);
    let mut regions = vec![key.region.unwrap_or(node.region)];
    if key.is_multi_region() {
        regions.push(node.region);
    }
    let account = key.account;
    regions
        .iter()
        .map(|region| format!("arn:{partition}:kms:{region}:{account}:key/{id}"))
        .collect()
}
