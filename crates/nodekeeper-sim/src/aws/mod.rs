//! The AWS stand-ins, and the part of Signature Version 4 that they check: the access key, the
//! credential scope and the date. Only STS recomputes the signature itself.

pub mod ec2;
pub mod imds;
pub mod kms;
mod listing;
pub mod s3;
pub mod store;
pub mod sts;

use time::macros::format_description;

use crate::{Request, Time};

pub const ACCOUNT: &str = "111122223333";
/// The role credentials that IMDS hands out, and that S3 and KMS accept.
pub const ACCESS_KEY_ID: &str = "ASIASTANDINEXAMPLE01";
pub const SECRET_ACCESS_KEY: &str = "standInSecretAccessKey0123456789EXAMPLE0";
pub const SESSION_TOKEN: &str = "standInSessionToken0123456789EXAMPLE";

const CALLER: &str = "arn:aws:sts::111122223333:assumed-role/node/instance";

struct Signature<'a> {
    access_key: &'a str,
    region: &'a str,
    service: &'a str,
    time: Time,
}

impl<'a> Signature<'a> {
    fn of(request: &'a Request) -> Option<Self> {
        let credential = request.header("authorization")?.split_once("Credential=")?.1;
        let parts: Vec<_> = credential.split(',').next()?.split('/').collect();
        let [access_key, _day, region, service, "aws4_request"] = parts[..] else { return None };
        let time = time::PrimitiveDateTime::parse(request.header("x-amz-date")?, AMZ_DATE).ok()?;
        Some(Self { access_key, region, service, time: time.assume_utc() })
    }
}

const AMZ_DATE: &[time::format_description::BorrowedFormatItem<'_>] =
    format_description!("[year][month][day]T[hour][minute][second]Z");

fn amz_date(time: Time) -> String {
    time.format(AMZ_DATE).expect("a four-digit year")
}

/// The region in a host name such as `assets.s3.dualstack.eu-west-1.amazonaws.com`.
fn region_of_host<'a>(host: &'a str, service: &str) -> Option<&'a str> {
    let labels: Vec<_> = host.split('.').filter(|label| *label != "dualstack").collect();
    let pair = labels.windows(2).rfind(|pair| pair[0].trim_end_matches("-fips") == service)?;
    Some(pair[1]).filter(|label| label.matches('-').count() >= 2)
}

fn partition(region: &str) -> (&'static str, &'static str) {
    match region {
        _ if region.starts_with("cn-") => ("aws-cn", "amazonaws.com.cn"),
        _ if region.starts_with("us-gov-") => ("aws-us-gov", "amazonaws.com"),
        _ if region.starts_with("us-iso-") => ("aws-iso", "c2s.ic.gov"),
        _ if region.starts_with("us-isob-") => ("aws-iso-b", "sc2s.sgov.gov"),
        _ => ("aws", "amazonaws.com"),
    }
}

fn uuid() -> String {
    let hex = hex::encode(crate::random::<16>());
    [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
}
