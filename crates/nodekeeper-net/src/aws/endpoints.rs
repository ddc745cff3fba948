//! Which host serves a request: the configured one, or the regional one by the SDK's rules.

use aws_sdk_kms::config::endpoint as kms;
use aws_sdk_s3::config::endpoint as s3;
use aws_smithy_runtime_api::box_error::BoxError;
use nodekeeper_core::config::Store;
use nodekeeper_core::identity::Region;
use nodekeeper_core::{Problem, Reason, Result};
use url::Url;

use super::Options;
use crate::Service;

/// The services that take signed requests. Each match on this is exhaustive, so a new one cannot
/// be taken for another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum AwsService {
    S3,
    Kms,
    Store(Store),
}

impl AwsService {
    pub fn service(self) -> Service {
        match self {
            Self::S3 => Service::S3,
            Self::Kms => Service::Kms,
            Self::Store(store) => store.into(),
        }
    }
}

/// Which of a service's four regional hosts to call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct HostVariant {
    pub fips: bool,
    pub dualstack: bool,
}

impl HostVariant {
    pub const PLAIN: Self = Self { fips: false, dualstack: false };
    /// Every variant but the plain one.
    pub const OTHERS: [Self; 3] = [
        Self { fips: true, dualstack: false },
        Self { fips: false, dualstack: true },
        Self { fips: true, dualstack: true },
    ];

    /// The host by the rule that STS, EC2 and Parameter Store share.
    pub fn host(self, service: &str, region: &Region) -> String {
        let is_plain_host_fips = region.partition() == "aws-us-gov" && !self.dualstack;
        let fips = if self.fips && !is_plain_host_fips { "-fips" } else { "" };
        let domain = if self.dualstack { region.dualstack_domain() } else { region.domain() };
        format!("{service}{fips}.{region}.{domain}")
    }
}

/// One service in one region.
#[derive(Clone)]
pub(super) struct ServiceEndpoint {
    pub service: AwsService,
    pub region: Region,
    /// The configured endpoint, with a slash at its end.
    pub custom: Option<String>,
    pub fips: bool,
    pub dualstack: bool,
    /// Whether a bucket goes in the URL's path, rather than in front of the host.
    pub path_style: bool,
}

fn is_s3_fips_host(url: &Url) -> bool {
    url.domain().is_some_and(|host| host.starts_with("s3-fips."))
}

impl ServiceEndpoint {
    pub fn new(options: &Options, service: AwsService, region: &Region) -> Self {
        let custom = options.endpoint(service.service());
        Self {
            service,
            region: region.clone(),
            custom: custom.map(|url| format!("{}/", url.as_str().trim_end_matches('/'))),
            fips: options.uses_fips(service.service()),
            dualstack: options.uses_dualstack(service.service()),
            // A configured host is called as it is named, without a bucket in front. Only the
            // FIPS hosts cannot be.
            path_style: custom.is_some_and(|url| !is_s3_fips_host(url)),
        }
    }

    /// Returns the URL of the service, or for S3 that of `bucket`.
    pub async fn url(&self, bucket: Option<&str>) -> Result<Url> {
        self.resolve(bucket).await.map_err(|error| {
            Problem::new(
                Reason::ConfigInvalid,
                format!(
                    "there is no endpoint for {} in {}: {error}",
                    self.service.service(),
                    self.region
                ),
                format!(
                    "set {} to its URL: not every region has one for aws.fips or aws.dualstack",
                    self.service.service().setting()
                ),
            )
        })
    }

    async fn resolve(&self, bucket: Option<&str>) -> Result<Url, BoxError> {
        let endpoint = match self.service {
            AwsService::Store(store) => return Ok(self.store_url(store).parse()?),
            AwsService::S3 => {
                let params = s3::Params::builder()
                    .region(self.region.as_str())
                    .use_fips(self.fips)
                    .use_dual_stack(self.dualstack)
                    .set_endpoint(self.custom.clone())
                    .set_bucket(bucket.map(str::to_owned))
                    .force_path_style(self.path_style)
                    .disable_s3_express_session_auth(true)
                    .build()?;
                s3::ResolveEndpoint::resolve_endpoint(&s3::DefaultResolver::new(), &params).await?
            }
            AwsService::Kms => {
                let params = kms::Params::builder()
                    .region(self.region.as_str())
                    .use_fips(self.fips)
                    .use_dual_stack(self.dualstack)
                    .set_endpoint(self.custom.clone())
                    .build()?;
                kms::ResolveEndpoint::resolve_endpoint(&kms::DefaultResolver::new(), &params)
                    .await?
            }
        };
        Ok(endpoint.url().parse()?)
    }

    /// Applies the endpoint rules of the two stores' SDK crates, which are too large to link for this.
    fn store_url(&self, store: Store) -> String {
        if let Some(custom) = &self.custom {
            return custom.clone();
        }
        let region = &self.region;
        let variant = HostVariant { fips: self.fips, dualstack: self.dualstack };
        if store == Store::Parameters {
            return format!("https://{}/", variant.host(store.prefix(), region));
        }
        // Secrets Manager's usual hosts have IPv6 addresses, but for China's FIPS hosts.
        let has_own_domain = self.fips && self.dualstack && region.partition() == "aws-cn";
        let domain = if has_own_domain { region.dualstack_domain() } else { region.domain() };
        let fips = if self.fips { "-fips" } else { "" };
        format!("https://{}{fips}.{region}.{domain}/", store.prefix())
    }

    /// The problem for a request that the SDK would not build, although the endpoint is fine.
    pub fn unsendable(&self) -> Problem {
        Problem::new(
            Reason::ConfigInvalid,
            format!(
                "no request to {} in {} can be made for this name",
                self.service.service(),
                self.region
            ),
            "check the asset's source and key_id",
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn url(options: &Options, service: AwsService, region: &str, bucket: &str) -> String {
        let target = ServiceEndpoint::new(options, service, &region.parse().unwrap());
        target.url(Some(bucket).filter(|b| !b.is_empty())).await.unwrap().into()
    }

    #[tokio::test]
    async fn every_partition_gets_its_own_regional_hosts() {
        for (region, suffix) in [
            ("us-east-1", "amazonaws.com"),
            ("eu-central-1", "amazonaws.com"),
            ("ap-southeast-99", "amazonaws.com"),
            ("us-gov-west-1", "amazonaws.com"),
            ("cn-northwest-1", "amazonaws.com.cn"),
            ("us-iso-east-1", "c2s.ic.gov"),
            ("us-isob-east-1", "sc2s.sgov.gov"),
            ("us-isof-south-1", "csp.hci.ic.gov"),
            ("eu-isoe-west-1", "cloud.adc-e.uk"),
            ("eusc-de-east-1", "amazonaws.eu"),
        ] {
            for service in [AwsService::S3, AwsService::Kms] {
                let expected = format!("https://{}.{region}.{suffix}/", service.service().as_str());
                assert_eq!(url(&Options::default(), service, region, "").await, expected);
            }
        }
    }

    #[tokio::test]
    async fn fips_and_dual_stack_are_opt_in_and_yield_to_a_configured_endpoint() {
        for (fips, dualstack, s3, kms) in [
            (true, false, "s3-fips.us-east-2.amazonaws.com", "kms-fips.us-east-2.amazonaws.com"),
            (false, true, "s3.dualstack.us-east-2.amazonaws.com", "kms.us-east-2.api.aws"),
            (true, true, "s3-fips.dualstack.us-east-2.amazonaws.com", "kms-fips.us-east-2.api.aws"),
        ] {
            let mut options =
                Options { fips: Some(fips), dualstack: Some(dualstack), ..Options::default() };
            assert_eq!(
                url(&options, AwsService::S3, "us-east-2", "").await,
                format!("https://{s3}/")
            );
            let regional = url(&options, AwsService::Kms, "us-east-2", "").await;
            assert_eq!(regional, format!("https://{kms}/"));
            options.kms = "https://kms.test".parse().ok();
            assert_eq!(url(&options, AwsService::Kms, "us-east-2", "").await, "https://kms.test/");
        }
    }

    #[test]
    fn each_variant_of_a_host_is_the_one_that_botocore_gives() {
        for (region, hosts) in [
            ("us-east-2", "sts-fips.R.amazonaws.com sts.R.api.aws sts-fips.R.api.aws"),
            ("us-gov-west-1", "sts.R.amazonaws.com sts.R.api.aws sts-fips.R.api.aws"),
            (
                "us-iso-east-1",
                "sts-fips.R.c2s.ic.gov sts.R.api.aws.ic.gov sts-fips.R.api.aws.ic.gov",
            ),
        ] {
            let parsed = region.parse().unwrap();
            let found = HostVariant::OTHERS.map(|variant| variant.host("sts", &parsed));
            assert_eq!(found.join(" "), hosts.replace('R', region));
        }
    }

    #[tokio::test]
    async fn dotted_buckets_and_configured_endpoints_are_addressed_by_path() {
        const VPCE: &str = "https://bucket.vpce-0abc.s3.us-east-1.vpce.amazonaws.com";
        const FIPS: &str = "https://s3-fips.us-east-1.amazonaws.com";
        for (endpoint, bucket, expected) in [
            ("", "assets", "https://assets.s3.us-east-1.amazonaws.com/"),
            ("", "assets.example", "https://s3.us-east-1.amazonaws.com/assets.example"),
            ("http://localhost:9000", "assets", "http://localhost:9000/assets"),
            ("http://[::1]:9000/s3/", "assets", "http://[::1]:9000/s3/assets"),
            (VPCE, "assets", &format!("{VPCE}/assets")),
            (FIPS, "assets", "https://assets.s3-fips.us-east-1.amazonaws.com/"),
        ] {
            let options = Options { s3: endpoint.parse().ok(), ..Options::default() };
            assert_eq!(url(&options, AwsService::S3, "us-east-1", bucket).await, expected);
        }
    }

    #[tokio::test]
    async fn a_variant_that_the_partition_lacks_is_a_configuration_error() {
        let options = Options { fips: Some(true), ..Options::default() };
        let target = ServiceEndpoint::new(&options, AwsService::S3, &"cn-north-1".parse().unwrap());
        let problem = target.url(None).await.unwrap_err();
        assert_eq!(problem.reason, Reason::ConfigInvalid);
        assert!(problem.message.contains("FIPS"), "{problem}");
    }
}
