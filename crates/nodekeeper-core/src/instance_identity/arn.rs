//! The ARNs of instance profiles, roles, and callers of STS.

use crate::identity::InstanceId;
use crate::text::text_value;

/// The role that EC2 gives every instance. Nobody can assume it, so its session name can be believed.
pub const IDENTITY_ROLE: &str = "aws:ec2-instance";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Account {
    pub partition: String,
    pub number: String,
}

/// The account, and the resource.
fn split<'a>(arn: &'a str, service: &str) -> Option<(Account, &'a str)> {
    let ["arn", partition, own_service, "", number, resource] =
        arn.splitn(6, ':').collect::<Vec<_>>()[..]
    else {
        return None;
    };
    let is_number = number.len() == 12 && number.bytes().all(|b| b.is_ascii_digit());
    let is_arn = own_service == service
        && is_number
        && partition.starts_with("aws")
        && arn.bytes().all(|b| b.is_ascii_graphic());
    is_arn.then(|| (Account { partition: partition.into(), number: number.into() }, resource))
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct IamArn {
    pub account: Account,
    pub kind: String,
    /// With its path.
    resource: String,
}

impl IamArn {
    pub fn name(&self) -> &str {
        self.resource.rsplit('/').next().unwrap_or_default()
    }

    /// IAM's names are unique in an account, whatever their path and letter case.
    pub fn is(&self, other: &Self) -> bool {
        (&self.account, &self.kind) == (&other.account, &other.kind)
            && self.name().eq_ignore_ascii_case(other.name())
    }
}

impl std::str::FromStr for IamArn {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, &'static str> {
        let parse = || {
            let (account, resource) = split(text, "iam")?;
            let (kind, resource) = resource.split_once('/')?;
            Some(Self { account, kind: kind.into(), resource: resource.into() })
        };
        let is_one = |arn: &Self| !arn.name().is_empty() && !arn.name().contains(['*', '?']);
        parse()
            .filter(is_one)
            .ok_or("use one whole ARN: arn:aws:iam::ACCOUNT:role/NAME, or :instance-profile/NAME")
    }
}

impl std::fmt::Display for IamArn {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { account: Account { partition, number }, kind, resource } = self;
        write!(f, "arn:{partition}:iam::{number}:{kind}/{resource}")
    }
}

text_value!(IamArn);

/// A role's session that is named after an instance.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Caller {
    pub account: Account,
    pub role: String,
    pub instance: InstanceId,
}

impl Caller {
    pub fn parse(arn: &str) -> Option<Self> {
        let (account, resource) = split(arn, "sts")?;
        let ["assumed-role", role, session] = resource.split('/').collect::<Vec<_>>()[..] else {
            return None;
        };
        let instance = session.parse::<InstanceId>().ok().filter(|id| id.as_str() == session)?;
        Some(Self { account, role: role.into(), instance })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_session_with_exactly_an_instances_name_is_a_caller() {
        let arn = "arn:aws:sts::111122223333:assumed-role/aws:ec2-instance/i-0123456789abcdef0";
        assert_eq!(Caller::parse(arn).unwrap().role, IDENTITY_ROLE);
        for (old, new) in [
            ("sts", "iam"),
            ("assumed-role", "federated-user"),
            ("/aws:", "/x/aws:"),
            ("i-0", "I-0"),
            ("f0", "f0 "),
            ("f0", "f0/x"),
            ("3333", "333"),
        ] {
            assert_eq!(Caller::parse(&arn.replace(old, new)), None, "{new}");
        }
    }
}
