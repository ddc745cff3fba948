//! What a configuration needs from AWS: the least IAM policy, and the VPC endpoints.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value, json};

use crate::config::{Config, CredentialSource, Encrypted, Source, Store, Target};
use crate::identity::Region;

/// One thing that the agent fetches: an asset, the bootstrap token or the ticket.
#[derive(Clone, Copy)]
pub struct Fetch<'a> {
    pub from: &'a Encrypted,
    pub is_set: bool,
}

impl<'a> Fetch<'a> {
    pub fn all(config: &'a Config) -> impl Iterator<Item = Self> {
        let assets = config.assets.values().map(|asset| Self::of(&asset.from, &asset.target));
        let token = config.certificate.fetched_tokens();
        assets.chain(token.map(|from| Self { from, is_set: false }))
    }

    pub fn of(from: &'a Encrypted, target: &Target) -> Self {
        Self { from, is_set: matches!(target, Target::Dir(_)) }
    }

    pub fn bucket(self) -> Option<&'a str> {
        match &self.from.source {
            Source::S3 { bucket, .. } => Some(bucket),
            _ => None,
        }
    }

    /// With the region that an ARN sends the request to.
    pub fn store(self) -> Option<(Store, Option<&'a Region>)> {
        self.from.source.in_store().map(|(store, name)| (store, name.region()))
    }

    /// A set's names are not known offline, so it may unless its pattern rules out `.enc`.
    pub fn may_decrypt(self) -> bool {
        let (when, source) = (self.from.when(!self.is_set), &self.from.source);
        let source = source.in_store().map_or(source.to_string(), |(_, name)| name.as_str().into());
        let open_ended = match source.rsplit_once(['*', '?', ']']) {
            Some((_, ending)) => ".enc".ends_with(&ending.to_ascii_lowercase()),
            None => true,
        };
        when.applies_to(&source) || (self.is_set && open_ended && when.applies_to(".enc"))
    }

    /// The region that a key's ARN sends the request to. `None` is the node's own.
    pub fn key_region(self) -> Option<Region> {
        let key = self.key();
        key.region.filter(|_| !key.is_replicated())?.parse().ok()
    }

    fn key(self) -> Key<'a> {
        let id = self.from.key_id.as_deref().unwrap_or("*");
        match id.splitn(6, ':').collect::<Vec<_>>()[..] {
            ["arn", partition, "kms", region, account, name] => {
                Key { partition: Some(partition), region: Some(region), account, name }
            }
            _ => Key { partition: None, region: None, account: "*", name: id },
        }
    }
}

/// A `key_id` in any of its forms; `*` where it does not say.
struct Key<'a> {
    partition: Option<&'a str>,
    region: Option<&'a str>,
    account: &'a str,
    name: &'a str,
}

impl Key<'_> {
    fn is_replicated(&self) -> bool {
        self.name.starts_with("key/mrk-")
    }
}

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
    /// A line for each.
    pub endpoints: Vec<String>,
    /// What the policy had to guess or leave out.
    pub notes: Vec<&'static str>,
}

pub fn of(config: &Config, setting: &Setting) -> Requirements {
    let fetches: Vec<_> = Fetch::all(config).collect();
    let decrypted: Vec<_> = fetches.iter().copied().filter(|fetch| fetch.may_decrypt()).collect();
    let region = setting.region.as_ref().map(Region::as_str);
    let named = || decrypted.iter().find_map(|fetch| fetch.key().partition);
    let partition = setting.region.as_ref().map(Region::partition).or_else(named).unwrap_or("aws");
    let statements = [
        s3_statements(&fetches, partition),
        store_statements(&fetches, partition, region),
        kms_statements(&decrypted, partition, region),
    ];
    let [uses_s3, uses_store, uses_kms] = statements.each_ref().map(|all| !all.is_empty());
    let uses_any = uses_s3 || uses_store || uses_kms;
    let assumes_role = uses_any && config.aws.assume_role.is_some();

    let notes = [
        (!uses_any, "This configuration reads nothing from AWS: it needs no policy."),
        (
            assumes_role,
            "The policy is for the role in aws.assume_role. The instance's role needs only sts:AssumeRole on that role, which must trust it.",
        ),
        (
            uses_any && config.aws.credentials == CredentialSource::DefaultChain,
            "A profile or web identity that assumes a role needs an STS endpoint too.",
        ),
        (
            uses_any && region.is_none(),
            "The region is not known, so the partition is assumed. Give --region, or set aws.region.",
        ),
        (
            decrypted.iter().any(|fetch| fetch.from.key_id.is_none()),
            "Without key_id, any key is allowed. Set key_id to narrow that.",
        ),
        (uses_s3, "An object stored with SSE-KMS also needs kms:Decrypt on the bucket's key."),
        (
            uses_store,
            "A parameter or secret under a key of your own also needs kms:Decrypt on that key.",
        ),
        (
            uses_any && !matches!(partition, "aws" | "aws-us-gov"),
            "Service names may have another prefix here: see `aws ec2 describe-vpc-endpoint-services`.",
        ),
    ];
    let stores = fetches.iter().filter_map(|fetch| fetch.store());
    let called = stores.map(|(store, region)| (store.prefix(), region.cloned()));
    let called = called.chain(decrypted.iter().map(|fetch| ("kms", fetch.key_region())));
    Requirements {
        policy: json!({ "Version": "2012-10-17", "Statement": statements.concat() }),
        endpoints: endpoints(uses_s3, called.chain(assumes_role.then_some(("sts", None))), setting),
        notes: notes.into_iter().filter_map(|(applies, note)| applies.then_some(note)).collect(),
    }
}

/// Text that IAM takes neither for a wildcard nor for a variable.
fn literal(text: &str) -> String {
    text.replace('$', "${$}").replace('*', "${*}").replace('?', "${?}")
}

pub(crate) fn allow(
    action: &str,
    resources: impl IntoIterator<Item = String>,
    equals: Value,
) -> Value {
    let resources: Vec<_> = resources.into_iter().collect();
    let mut statement = json!({ "Effect": "Allow", "Action": action, "Resource": resources });
    if equals.as_object().is_some_and(|pairs| !pairs.is_empty()) {
        statement["Condition"] = json!({ "StringEquals": equals });
    }
    statement
}

fn s3_statements(fetches: &[Fetch], partition: &str) -> Vec<Value> {
    let (mut objects, mut listings) = (BTreeSet::new(), BTreeMap::<_, BTreeSet<_>>::new());
    for fetch in fetches {
        let Source::S3 { bucket, key } = &fetch.from.source else { continue };
        let bucket = format!("arn:{partition}:s3:::{bucket}");
        if !fetch.is_set {
            objects.insert(format!("{bucket}/{}", literal(key)));
            continue;
        }
        let (prefix, pattern) = listing(key);
        // IAM has no character classes, and its `*` crosses slashes.
        let pattern = pattern.filter(|pattern| !pattern.contains('['));
        let pattern = pattern.unwrap_or("*").replace("**/", "*").replace('$', "${$}");
        objects.insert(format!("{bucket}/{}{pattern}", literal(&prefix)));
        listings.entry(bucket).or_default().insert(literal(&prefix));
    }
    let get = (!objects.is_empty()).then(|| allow("s3:GetObject", objects, Value::Null));
    let list = listings
        .into_iter()
        .map(|(bucket, all)| allow("s3:ListBucket", [bucket], json!({ "s3:prefix": all })));
    get.into_iter().chain(list).collect()
}

/// The prefix that is listed for a set's key, and the pattern that follows it.
pub fn listing(key: &str) -> (String, Option<&str>) {
    match key.find('*') {
        Some(first) => {
            let (base, pattern) = key.split_at(key[..first].rfind('/').map_or(0, |at| at + 1));
            (base.into(), Some(pattern))
        }
        None if key.is_empty() || key.ends_with('/') => (key.into(), None),
        None => (format!("{key}/"), None),
    }
}

fn store_statements(fetches: &[Fetch], partition: &str, local: Option<&str>) -> Vec<Value> {
    let mut resources = BTreeMap::<_, BTreeSet<_>>::new();
    for fetch in fetches {
        let Some((store, name)) = fetch.from.source.in_store() else { continue };
        let (text, is_arn) = (name.as_str(), name.region().is_some());
        let start = format!("arn:{partition}:{}:{}:*", store.prefix(), local.unwrap_or("*"));
        let parameter = || format!("{start}:parameter/{}", text.trim_matches('/'));
        // Secrets Manager ends each ARN with six characters of its own, which a request may omit.
        let (action, arns) = match store {
            Store::Parameters if is_arn => ("ssm:GetParameters", vec![text.into()]),
            Store::Parameters if fetch.is_set => (
                "ssm:GetParametersByPath",
                vec![parameter(), parameter().trim_end_matches('/').to_owned() + "/*"],
            ),
            Store::Parameters => ("ssm:GetParameters", vec![parameter()]),
            Store::Secrets if is_arn => {
                ("secretsmanager:GetSecretValue", vec![text.into(), format!("{text}-??????")])
            }
            Store::Secrets => {
                ("secretsmanager:GetSecretValue", vec![format!("{start}:secret:{text}-??????")])
            }
        };
        resources.entry(action).or_default().extend(arns);
    }
    resources.into_iter().map(|(action, arns)| allow(action, arns, Value::Null)).collect()
}

/// One statement for each set of conditions.
fn kms_statements(fetches: &[Fetch], partition: &str, local: Option<&str>) -> Vec<Value> {
    let mut keys_by_condition = BTreeMap::<Vec<(String, String)>, BTreeSet<String>>::new();
    for fetch in fetches {
        let (key, local) = (fetch.key(), local.unwrap_or("*"));
        let context = fetch.from.context.iter();
        let mut equals: Vec<_> =
            context.map(|(k, v)| (format!("kms:EncryptionContext:{k}"), literal(v))).collect();
        // A policy cannot name a key by its alias, only require that the request does.
        let id = if key.name.starts_with("alias/") {
            equals.push(("kms:RequestAlias".into(), key.name.into()));
            "*"
        } else {
            key.name.trim_start_matches("key/")
        };
        let (partition, account) = (key.partition.unwrap_or(partition), key.account);
        let regions = [Some(key.region.unwrap_or(local)), key.is_replicated().then_some(local)];
        let arn = |region| format!("arn:{partition}:kms:{region}:{account}:key/{id}");
        keys_by_condition.entry(equals).or_default().extend(regions.into_iter().flatten().map(arn));
    }
    let statements = keys_by_condition.into_iter().map(|(equals, keys)| {
        let equals: Map<_, _> = equals.into_iter().map(|(k, v)| (k, v.into())).collect();
        allow("kms:Decrypt", keys, equals.into())
    });
    statements.collect()
}

/// `called` has the other services, each with its region unless that is the node's.
fn endpoints(
    uses_s3: bool,
    called: impl Iterator<Item = (&'static str, Option<Region>)>,
    setting: &Setting,
) -> Vec<String> {
    const INTERFACE: &str = "interface, with private DNS";
    let local = setting.region.as_ref().map_or("REGION", Region::as_str);
    let (fips, s3_kind) = match setting.fips {
        true => ("-fips", INTERFACE),
        false => ("", "gateway, or interface with private DNS"),
    };
    let s3 = uses_s3.then(|| match setting.urls.get("s3") {
        Some(url) => format!("S3 at {url}, as configured"),
        None => format!("com.amazonaws.{local}.s3{fips} ({s3_kind})"),
    });
    let others = called.map(|(service, region)| match (setting.urls.get(service), region) {
        (Some(url), _) => format!("{} at {url}, as configured", service.to_uppercase()),
        (None, Some(region)) if region.as_str() != local => {
            format!("com.amazonaws.{region}.{service}{fips} ({INTERFACE}, reachable from the node)")
        }
        (None, _) => format!("com.amazonaws.{local}.{service}{fips} ({INTERFACE})"),
    });
    s3.into_iter().chain(others.collect::<BTreeSet<_>>()).collect()
}
