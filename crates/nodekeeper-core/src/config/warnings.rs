//! Settings that are valid, but are unlikely to do what they were meant to.

use super::{Config, SecretPin, Source};
use crate::{Problem, Reason};

/// The lengths that Secrets Manager allows a `VersionId`.
const VERSION_ID_LENGTHS: std::ops::RangeInclusive<usize> = 32..=64;
/// What the cloud provider compares an override's `Service` with: the IDs in AWS's SDK.
const SERVICE_IDS: [&str; 5] =
    ["EC2", "Elastic Load Balancing", "Elastic Load Balancing v2", "KMS", "Auto Scaling"];

impl Config {
    /// None of these keeps the configuration from being used.
    pub fn warnings(&self) -> Vec<Problem> {
        let mut warnings = Vec::new();
        warnings.extend(unlisted_family(self));
        warnings.extend(misspelled_services(self));
        for (name, asset) in &self.assets {
            for warning in of_secret(&asset.from.source) {
                warnings.push(warning.about(format_args!("asset {name}")));
            }
        }
        for token in self.certificate.fetched_tokens() {
            warnings.extend(of_secret(&token.source));
        }
        warnings
    }
}

fn suspect(message: impl AsRef<str>, remedy: impl AsRef<str>) -> Problem {
    Problem::new(Reason::ConfigSuspect, message, remedy)
}

/// The cloud controller manager initializes a Node only if it lists every address of `--node-ip`.
/// A node that does not write the file, as a worker need not, cannot tell what it lists.
fn unlisted_family(config: &Config) -> Option<Problem> {
    let listed = config.cloud_config.node_ip_families()?;
    let family = config.kubelet.node_ip.iter().find(|family| !listed.contains(family))?;
    Some(suspect(
        format!(
            "[kubelet] node_ip has {family} and NodeIPFamilies does not, so a cloud controller \
             manager with this cloud-config leaves the Node tainted"
        ),
        format!("add \"{family}\" to NodeIPFamilies in [cloud_config.global]"),
    ))
}

/// Older providers want the name in the service's host, such as `ec2`. So that name is left as it
/// is, and is no mistake beside an override that has the ID.
fn misspelled_services(config: &Config) -> Vec<Problem> {
    let overrides = config.cloud_config.service_overrides();
    let mut warnings = Vec::new();
    for found in &overrides {
        let meant = SERVICE_IDS.into_iter().find(|id| letters(id) == letters(found.service));
        let Some(id) = meant else { continue };
        if overrides.iter().any(|other| other.service == id && other.region == found.region) {
            continue;
        }
        warnings.push(suspect(
            format!(
                "a current cloud controller manager ignores the override with Service = \"{}\"",
                found.service
            ),
            format!("write Service = \"{id}\" in [cloud_config.service_override.{}]", found.id),
        ));
    }
    warnings
}

fn letters(name: &str) -> String {
    name.to_ascii_lowercase().replace([' ', '-', '_'], "")
}

fn of_secret(source: &Source) -> Vec<Problem> {
    let mut warnings = Vec::new();
    let Source::Secret { name, pin, .. } = source else { return warnings };
    if name.is_arn() && !has_arn_suffix(name.as_str()) {
        warnings.push(suspect(
            format!("{} lacks the six-character suffix, so it may not be found", name.as_str()),
            "give the whole ARN, as `aws secretsmanager describe-secret` prints it",
        ));
    }
    if let Some(SecretPin::Version(id)) = pin
        && !VERSION_ID_LENGTHS.contains(&id.len())
    {
        warnings.push(suspect(
            format!("{} can have no version {id}: an ID has 32 to 64 characters", name.as_str()),
            "give an ID from `aws secretsmanager list-secret-version-ids`, or a label as ?stage=",
        ));
    }
    warnings
}

/// A name such as `etcd-client` passes too. Only Secrets Manager can tell that one from a suffix.
fn has_arn_suffix(arn: &str) -> bool {
    let Some((_, suffix)) = arn.rsplit_once('-') else { return false };
    suffix.len() == 6 && suffix.bytes().all(|byte| byte.is_ascii_alphanumeric())
}

#[cfg(test)]
mod tests {
    use crate::config::{Layer, parse};

    fn remedies(toml: &str) -> Vec<String> {
        let config = parse(&[Layer { name: "test".into(), bytes: toml.into() }]).unwrap();
        config.warnings().into_iter().map(|warning| warning.remedy).collect()
    }

    #[track_caller]
    fn assert_advises(toml: &str, words: Option<&str>) {
        match (&remedies(toml)[..], words) {
            ([], None) => {}
            ([remedy], Some(words)) if remedy.contains(words) => {}
            (found, _) => panic!("{toml}: {found:?}"),
        }
    }

    #[test]
    fn a_family_of_node_ip_must_be_listed_if_this_node_writes_the_list() {
        for (node_ip, cloud_config, words) in [
            ("'ipv4', 'ipv6'", "global.VPC = 'a'", Some("\"ipv6\"")),
            ("'ipv4'", "global.nodeipfamilies = 'ipv6'", Some("\"ipv4\"")),
            ("'ipv6', 'ipv4'", "global.NodeIPFamilies = ['IPv4', 'ipv6']", None),
            ("'ipv4'", "global.NodeIPFamilies = []", None),
            ("'ipv4'", "global.VPC = 'a'", None),
            ("'ipv6'", "source = '/theirs'", None),
            ("'ipv6'", "", None),
        ] {
            let toml = format!("kubelet.node_ip = [{node_ip}]\n[cloud_config]\n{cloud_config}");
            assert_advises(&toml, words);
        }
    }

    #[test]
    fn a_service_is_named_by_its_id_in_the_sdk() {
        let table = |id: &str, service: &str| {
            format!(
                "[cloud_config.service_override.{id}]\n\
                 Service = '{service}'\nRegion = 'r'\nURL = 'u'\nSigningRegion = 'r'\n"
            )
        };
        assert_advises(&table("a", "ec2"), Some("\"EC2\""));
        assert_advises(&table("a", "elasticloadbalancing"), Some("\"Elastic Load Balancing\""));
        assert_advises(&table("a", "EC2"), None);
        assert_advises(&table("a", "Unheard Of"), None);
        assert_advises(&(table("a", "ec2") + &table("b", "EC2")), None);
    }

    #[test]
    fn a_secret_needs_a_whole_arn_and_a_whole_version_id() {
        const ARN: &str = "arn:aws:secretsmanager:eu-west-1:111122223333:secret:";
        for (secret, words) in [
            (format!("{ARN}keys"), Some("whole ARN")),
            (format!("{ARN}prod-keys"), Some("whole ARN")),
            (format!("{ARN}keys-Ab3dEf"), None),
            ("keys".into(), None),
            ("keys?version=3".into(), Some("?stage=")),
            (format!("keys?version={}", "a".repeat(65)), Some("?stage=")),
            (format!("keys?version={}", "a".repeat(32)), None),
            ("keys?stage=3".into(), None),
        ] {
            let source = format!("source = 'secretsmanager://{secret}'");
            assert_advises(&format!("[assets.a]\npath = '/a'\n{source}"), words);
            assert_advises(&format!("[certificate.bootstrap_token]\n{source}"), words);
        }
    }
}
