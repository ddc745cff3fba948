//! Where AWS is, according to the configuration and then the standard environment variables.

use std::path::PathBuf;

use nodekeeper_core::config::CredentialSource;
use nodekeeper_core::identity::Region;
use nodekeeper_core::instance_identity::arn::IamArn;
use nodekeeper_core::{Problem, Reason, Result};
use url::Url;

use crate::{Service, Variables};

pub(super) const IMDS_IPV4: &str = "http://169.254.169.254";
pub(super) const IMDS_IPV6: &str = "http://[fd00:ec2::254]";

const CHAIN_VARIABLES: [&str; 5] = [
    "AWS_PROFILE",
    "AWS_CONFIG_FILE",
    "AWS_SHARED_CREDENTIALS_FILE",
    "AWS_ROLE_ARN",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Options {
    /// In place of the instance's own.
    pub region: Option<Region>,
    pub credentials: CredentialSource,
    pub assume_role: Option<IamArn>,
    /// Roots to trust beside the system's.
    pub ca_bundle: Option<PathBuf>,
    pub dualstack: Option<bool>,
    pub fips: Option<bool>,
    pub imds: Option<Url>,
    pub s3: Option<Url>,
    pub kms: Option<Url>,
    pub ssm: Option<Url>,
    pub secretsmanager: Option<Url>,
    pub sts: Option<Url>,
    pub ec2: Option<Url>,
}

impl Options {
    /// Fills what is unset from the environment. A variable that is not needed is not checked.
    pub fn with_env(self) -> Result<Self> {
        self.with_variables(&crate::env)
    }

    pub fn endpoint(&self, service: Service) -> Option<&Url> {
        match service {
            Service::Imds => self.imds.as_ref(),
            Service::S3 => self.s3.as_ref(),
            Service::Kms => self.kms.as_ref(),
            Service::Ssm => self.ssm.as_ref(),
            Service::SecretsManager => self.secretsmanager.as_ref(),
            Service::Sts => self.sts.as_ref(),
            Service::Ec2 => self.ec2.as_ref(),
            Service::Kubernetes | Service::Etcd => None,
        }
    }

    /// Whether to call the FIPS host of `service`. A configured endpoint already says where to go,
    /// and the SDK refuses to have both.
    pub(super) fn uses_fips(&self, service: Service) -> bool {
        self.fips == Some(true) && self.endpoint(service).is_none()
    }

    /// Like [`uses_fips`](Self::uses_fips), for the dual-stack host.
    pub(super) fn uses_dualstack(&self, service: Service) -> bool {
        self.dualstack == Some(true) && self.endpoint(service).is_none()
    }

    /// Returns a warning if the environment has variables that only the default chain reads, and
    /// the default chain is not in use.
    pub fn unused_variables(&self) -> Option<Problem> {
        let remedy = if crate::env("AWS_ACCESS_KEY_ID").is_some() {
            "unset that, since the keys in the environment come first"
        } else if self.credentials == CredentialSource::Instance {
            "set [aws] credentials = \"default-chain\""
        } else {
            return None;
        };
        let unused: Vec<_> =
            CHAIN_VARIABLES.into_iter().filter(|name| crate::env(name).is_some()).collect();
        if unused.is_empty() {
            return None;
        }
        let message =
            format!("the environment has {}, which the agent does not use", unused.join(" and "));
        Some(Problem::new(Reason::AwsVariablesUnused, message, remedy))
    }

    fn with_variables(mut self, env: Variables) -> Result<Self> {
        fill(&mut self.region, env, &["AWS_REGION", "AWS_DEFAULT_REGION"], str::parse)?;
        fill(&mut self.ca_bundle, env, &["AWS_CA_BUNDLE"], |path| Ok(path.into()))?;
        fill(&mut self.dualstack, env, &["AWS_USE_DUALSTACK_ENDPOINT"], parse_flag)?;
        fill(&mut self.fips, env, &["AWS_USE_FIPS_ENDPOINT"], parse_flag)?;
        fill(&mut self.s3, env, &["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"], parse_endpoint)?;
        fill(&mut self.kms, env, &["AWS_ENDPOINT_URL_KMS", "AWS_ENDPOINT_URL"], parse_endpoint)?;
        fill(&mut self.ssm, env, &["AWS_ENDPOINT_URL_SSM", "AWS_ENDPOINT_URL"], parse_endpoint)?;
        let names = ["AWS_ENDPOINT_URL_SECRETS_MANAGER", "AWS_ENDPOINT_URL"];
        fill(&mut self.secretsmanager, env, &names, parse_endpoint)?;
        fill(&mut self.sts, env, &["AWS_ENDPOINT_URL_STS", "AWS_ENDPOINT_URL"], parse_endpoint)?;
        fill(&mut self.ec2, env, &["AWS_ENDPOINT_URL_EC2", "AWS_ENDPOINT_URL"], parse_endpoint)?;
        fill(&mut self.imds, env, &["AWS_EC2_METADATA_SERVICE_ENDPOINT"], parse_endpoint)?;
        fill(&mut self.imds, env, &["AWS_EC2_METADATA_SERVICE_ENDPOINT_MODE"], parse_imds_mode)?;
        Ok(self)
    }
}

/// Gives an unset `option` the value of the first variable in `names` that is set.
fn fill<T>(
    option: &mut Option<T>,
    env: Variables,
    names: &[&str],
    parse: fn(&str) -> Result<T, String>,
) -> Result<()> {
    if option.is_some() {
        return Ok(());
    }
    for name in names {
        if let Some(value) = env(name) {
            *option = Some(parse(&value).map_err(|why| bad_variable(name, &why))?);
            break;
        }
    }
    Ok(())
}

fn bad_variable(name: &str, why: &str) -> Problem {
    Problem::new(
        Reason::ConfigInvalid,
        format!("environment variable {name}: {why}"),
        format!("correct or unset {name}; `systemctl cat nodekeeper` shows the unit's own"),
    )
}

fn parse_flag(value: &str) -> Result<bool, String> {
    value.to_ascii_lowercase().parse().map_err(|_| "it must be true or false".into())
}

fn parse_imds_mode(value: &str) -> Result<Url, String> {
    match value.to_ascii_lowercase().as_str() {
        "ipv4" => parse_endpoint(IMDS_IPV4),
        "ipv6" => parse_endpoint(IMDS_IPV6),
        _ => Err("it must be IPv4 or IPv6".into()),
    }
}

/// Parses an endpoint's URL. The error does not repeat it, since a URL can hold a password.
pub(super) fn parse_endpoint(value: &str) -> Result<Url, String> {
    Url::parse(value)
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https"))
        .filter(|url| !url.as_str().contains(['@', '?', '#']))
        .ok_or_else(|| "it must be an http:// or https:// URL with no user or query".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(options: Options, variables: &[(&str, &str)]) -> Result<Options> {
        options
            .with_variables(&|name| variables.iter().find(|v| v.0 == name).map(|v| v.1.to_owned()))
    }

    #[test]
    fn the_file_outranks_the_environment_and_a_specific_variable_a_general_one() {
        let variables = [
            ("AWS_DEFAULT_REGION", "us-east-1"),
            ("AWS_REGION", "eu-west-1"),
            ("AWS_ENDPOINT_URL", "https://all.test"),
            ("AWS_ENDPOINT_URL_S3", "https://s3.test"),
            ("AWS_USE_FIPS_ENDPOINT", "nonsense"),
            ("AWS_USE_DUALSTACK_ENDPOINT", "TRUE"),
            ("AWS_EC2_METADATA_SERVICE_ENDPOINT_MODE", "IPv6"),
            ("AWS_CA_BUNDLE", "/ca.pem"),
        ];
        let expected = Options {
            sts: "https://all.test".parse().ok(),
            ec2: "https://all.test".parse().ok(),
            region: "eu-west-1".parse().ok(),
            ca_bundle: Some("/ca.pem".into()),
            dualstack: Some(true),
            fips: Some(false),
            imds: IMDS_IPV6.parse().ok(),
            s3: "https://s3.test".parse().ok(),
            kms: "https://all.test".parse().ok(),
            ssm: "https://all.test".parse().ok(),
            secretsmanager: "https://all.test".parse().ok(),
            ..Options::default()
        };
        let file = Options { fips: Some(false), ..Options::default() };
        assert_eq!(read(file, &variables), Ok(expected));
    }

    #[test]
    fn a_bad_variable_is_named_and_its_password_is_not() {
        for variable in [
            ("AWS_REGION", "europe"),
            ("AWS_USE_FIPS_ENDPOINT", "yes"),
            ("AWS_ENDPOINT_URL_KMS", "kms.test:443"),
            ("AWS_ENDPOINT_URL", "https://u:hunter2@s3.test"),
            ("AWS_EC2_METADATA_SERVICE_ENDPOINT_MODE", "both"),
        ] {
            let problem = read(Options::default(), &[variable]).unwrap_err();
            assert_eq!(problem.reason, Reason::ConfigInvalid);
            assert!(problem.message.contains(variable.0) && !problem.message.contains("hunter2"));
        }
    }
}
