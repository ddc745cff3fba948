//! What requests are signed with: keys from the environment, else the instance's role, unless the
//! configuration asks for aws-config's providers.

use std::borrow::Borrow;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use aws_credential_types::Credentials;
use nodekeeper_core::config::CredentialSource;
use nodekeeper_core::{Problem, Reason, Result, Time};
use serde::Deserialize;

use super::Imds;
use super::providers::{Providers, Sts};
use crate::Variables;

const PATH: &str = "meta-data/iam/security-credentials/";
/// EC2 has new credentials ready five minutes before the old ones expire.
pub(super) const REFRESH_AHEAD: Duration = Duration::from_secs(4 * 60);
/// So that a replaced instance profile is noticed long before its credentials expire.
pub(super) const MAX_AGE: Duration = Duration::from_secs(5 * 60);
/// So that a wrong clock, or an IMDS that is down, does not cost a fetch for every request.
pub(super) const MIN_AGE: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub(super) enum Source {
    Environment(Result<Credentials>),
    Role(Imds),
    Providers(Arc<Providers>),
}

impl Source {
    /// Chooses the keys in the environment if any are set, and otherwise the instance's role.
    pub fn new(imds: Imds, env: Variables) -> Self {
        let token = env("AWS_SESSION_TOKEN");
        let keys = match (env("AWS_ACCESS_KEY_ID"), env("AWS_SECRET_ACCESS_KEY")) {
            (None, None) => return Self::Role(imds),
            (Some(id), Some(secret)) => well_formed_keys(id, secret, token, None),
            _ => None,
        };
        Self::Environment(keys.ok_or_else(|| {
            Problem::new(
                Reason::ConfigInvalid,
                "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY are not both set, or they or \
                 AWS_SESSION_TOKEN hold more than one word of ASCII",
                "unset those variables, to use the instance's role",
            )
        }))
    }

    /// Puts aws-config's providers in place of this source, or on top of it, if the configuration
    /// asks for the default chain or a role to assume.
    pub fn with_providers(self, imds: Imds, sts: Sts) -> Self {
        // Keys in the environment come first in the default chain too.
        let uses_chain = sts.options.credentials == CredentialSource::DefaultChain
            && matches!(self, Self::Role(_));
        if uses_chain {
            Self::Providers(Arc::new(Providers::new(None, imds, sts)))
        } else if sts.options.assume_role.is_some() {
            Self::Providers(Arc::new(Providers::new(Some(self), imds, sts)))
        } else {
            self
        }
    }

    pub async fn current(&self) -> Result<Credentials> {
        self.cached_unless(None).await
    }

    /// Makes a request, and once more if AWS rejects credentials that can be replaced.
    pub async fn authorize<T, E, F>(&self, request: impl Fn(Credentials) -> F) -> Result<T, E>
    where
        E: From<Problem> + Borrow<Problem>,
        F: Future<Output = Result<T, E>>,
    {
        let keys = self.current().await?;
        let rejection = match request(keys.clone()).await {
            Err(error) if error.borrow().reason == Reason::CredentialsRejected => error,
            outcome => return outcome,
        };
        match self.reload(&keys).await {
            Some(new_keys) => request(new_keys).await,
            None => Err(rejection),
        }
    }

    /// Loads the credentials again after AWS refused `rejected`. They may turn out to be the same.
    /// `None` if they are fixed, or cannot be loaded.
    async fn reload(&self, rejected: &Credentials) -> Option<Credentials> {
        match self {
            Self::Environment(_) => None,
            Self::Role(_) | Self::Providers(_) => self.cached_unless(Some(rejected)).await.ok(),
        }
    }

    /// Returns the cached keys, or loads new ones if those are old or are the `rejected` ones.
    async fn cached_unless(&self, rejected: Option<&Credentials>) -> Result<Credentials> {
        match self {
            Self::Environment(keys) => keys.clone(),
            Self::Providers(providers) => providers.cached_unless(rejected).await,
            Self::Role(imds) => role_keys(imds, rejected).await,
        }
    }

    /// Says whose credentials these are, for a message.
    pub fn describe(&self) -> &'static str {
        match self {
            Self::Environment(_) => "the identity in AWS_ACCESS_KEY_ID",
            Self::Role(_) => "the instance's role",
            Self::Providers(providers) => providers.describe(),
        }
    }
}

async fn role_keys(imds: &Imds, rejected: Option<&Credentials>) -> Result<Credentials> {
    let is_accepted = |cached: &RoleCredentials| Some(&cached.keys) != rejected;
    let is_fresh =
        |cached: &RoleCredentials| is_accepted(cached) && cached.is_fresh(SystemTime::now());
    let refresh = |cached: Option<_>| RoleCredentials::refresh(imds, cached.filter(is_accepted));
    Ok(imds.role_cache().get(is_fresh, refresh).await?.keys)
}

/// The credentials of the role in the instance's profile.
#[derive(Clone)]
pub(super) struct RoleCredentials {
    pub role: String,
    keys: Credentials,
    /// When IMDS was last asked. The wall clock runs on while an instance hibernates.
    checked: SystemTime,
}

impl RoleCredentials {
    pub async fn fetch(imds: &Imds) -> Result<Self> {
        let Some(role) = imds.get(PATH, parse_role).await?.flatten() else {
            return Err(no_profile());
        };
        let Some(keys_if_assumed) = imds.get(&format!("{PATH}{role}"), parse_keys).await? else {
            return Err(no_profile());
        };
        let Some(keys) = keys_if_assumed else {
            return Err(Problem::new(
                Reason::NoInstanceProfile,
                format!("IMDS has no credentials for the instance profile's role {role}"),
                "check that the role exists and that its trust policy lets ec2.amazonaws.com \
                 assume it",
            ));
        };
        Ok(Self { role, keys, checked: SystemTime::now() })
    }

    /// Fetches the credentials again. If that fails, `previous` ones that are still in date are
    /// used on, so that they outlast an outage of IMDS.
    async fn refresh(imds: &Imds, previous: Option<Self>) -> Result<Self> {
        let problem = match Self::fetch(imds).await {
            Ok(credentials) => return Ok(credentials),
            Err(problem) => problem,
        };
        let now = SystemTime::now();
        match previous {
            Some(previous) if previous.valid_at(now) => Ok(Self { checked: now, ..previous }),
            _ => Err(problem),
        }
    }

    fn valid_at(&self, moment: SystemTime) -> bool {
        self.keys.expiry().is_none_or(|expiry| moment < expiry)
    }

    /// Whether the credentials can be used without asking IMDS again.
    pub fn is_fresh(&self, now: SystemTime) -> bool {
        let Ok(age) = now.duration_since(self.checked) else {
            // The clock went back.
            return false;
        };
        age < MIN_AGE || (age < MAX_AGE && self.valid_at(now + REFRESH_AHEAD))
    }
}

/// Fetches the credentials of the role that EC2 gives every instance, with or without a profile.
pub(super) async fn of_instance(imds: &Imds) -> Result<Credentials> {
    const PATH: &str = "meta-data/identity-credentials/ec2/security-credentials/ec2-instance";
    imds.get(PATH, parse_keys).await?.flatten().ok_or_else(|| {
        Problem::new(
            Reason::RecoveryCredentialInvalid,
            "IMDS has no credentials for the instance identity role",
            "set [certificate.instance_identity] sign_as = \"instance-profile\", and `role` in \
             the approver's [[nodes]]",
        )
    })
}

fn no_profile() -> Problem {
    Problem::new(
        Reason::NoInstanceProfile,
        "IMDS has no role credentials: the instance has no IAM instance profile, or it is not \
         ready yet",
        "attach one with `aws ec2 associate-iam-instance-profile`, and add it to the launch template",
    )
}

fn well_formed_keys(
    id: String,
    secret: String,
    token: Option<String>,
    expiry: Option<SystemTime>,
) -> Option<Credentials> {
    Some(Credentials::new(id, secret, token, expiry, "nodekeeper")).filter(is_well_formed)
}

/// Whether each part of `keys` is one word of ASCII, and so is safe in a header.
pub(super) fn is_well_formed(keys: &Credentials) -> bool {
    is_word(keys.access_key_id())
        && is_word(keys.secret_access_key())
        && keys.session_token().is_none_or(is_word)
}

fn is_word(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic())
}

/// Reads the first name in IMDS's list of roles, or returns `None` if the list is empty.
fn parse_role(text: &str) -> Result<Option<String>, &'static str> {
    let Some(role) = text.lines().next() else {
        return Ok(None);
    };
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"+=,.@_-".contains(&byte);
    if role.len() > 128 || !role.bytes().all(is_allowed) {
        return Err("is not a role name");
    }
    Ok(Some(role.to_owned()))
}

/// Reads IMDS's credentials document. Returns `None` if EC2 says that it could not assume the role.
fn parse_keys(text: &str) -> Result<Option<Credentials>, &'static str> {
    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "PascalCase")]
    struct Document {
        code: Option<String>,
        access_key_id: String,
        secret_access_key: String,
        token: String,
        expiration: String,
    }
    const BAD: &str = "is not a set of credentials";
    let document: Document = serde_json::from_str(text).map_err(|_| BAD)?;
    if document.code.is_some_and(|code| code != "Success") {
        return Ok(None);
    }
    let expiry = Time::parse(&document.expiration, &time::format_description::well_known::Rfc3339);
    let expiry = Some(expiry.map_err(|_| BAD)?.into());
    let Document { access_key_id, secret_access_key, token, .. } = document;
    let keys =
        well_formed_keys(access_key_id, secret_access_key, Some(token), expiry).ok_or(BAD)?;
    Ok(Some(keys))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_refreshed_by_the_wall_clock() {
        let at = |seconds| SystemTime::UNIX_EPOCH + Duration::from_secs(seconds);
        let fresh = |expiry, now| {
            let keys = Credentials::new("id", "secret", None, Some(at(expiry)), "test");
            RoleCredentials { role: "node".into(), keys, checked: at(1000) }.is_fresh(at(now))
        };
        assert!(fresh(9000, 1200));
        assert!(!fresh(9000, 1400), "old enough for the profile to have changed");
        assert!(!fresh(1300, 1100), "about to expire");
        assert!(!fresh(9000, 900), "the clock went back");
        assert!(fresh(500, 1005), "just fetched, although the clock says expired");
    }

    #[test]
    fn a_role_that_cannot_be_assumed_is_told_from_nonsense() {
        assert_eq!(parse_keys(r#"{"Code": "AssumeRoleUnauthorizedAccess"}"#), Ok(None));
        assert!(parse_keys(r#"{"Code": "Success"}"#).is_err());
        assert!(parse_role("../../user-data").is_err());
        assert_eq!(parse_role(""), Ok(None));
    }
}
