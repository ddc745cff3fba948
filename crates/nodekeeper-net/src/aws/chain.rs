//! The default chain after the keys in the environment: a profile, web identity, the instance's role.
//!
//! Unlike the SDK's, it reads no home directory, so a shell and the service take the same way, and a
//! mistake in a variable is an error rather than a step down to the instance's role.

use std::error::Error;

use aws_config::profile::ProfileFileCredentialsProvider;
use aws_config::provider_config::ProviderConfig;
use aws_config::web_identity_token::WebIdentityTokenCredentialsProvider;
use aws_credential_types::Credentials;
use aws_credential_types::provider::error::CredentialsError;
use aws_credential_types::provider::{ProvideCredentials, future};
use aws_runtime::env_config::file::{EnvConfigFileKind, EnvConfigFiles};
use aws_types::os_shim_internal::{Env, Fs};
use nodekeeper_core::{Problem, Reason, text};

use super::Imds;
use super::credentials::Source;

const FILES: [(&str, EnvConfigFileKind); 2] = [
    ("AWS_CONFIG_FILE", EnvConfigFileKind::Config),
    ("AWS_SHARED_CREDENTIALS_FILE", EnvConfigFileKind::Credentials),
];
const TOKEN_FILE: &str = "AWS_WEB_IDENTITY_TOKEN_FILE";
const CHECK_PROFILE: &str =
    "check AWS_PROFILE, and the files in AWS_CONFIG_FILE and AWS_SHARED_CREDENTIALS_FILE";
const CHECK_WEB_IDENTITY: &str = "check AWS_ROLE_ARN and AWS_WEB_IDENTITY_TOKEN_FILE";

type Found = Result<Option<Credentials>, CredentialsError>;

/// The keys, and whose they are.
pub(super) async fn resolve(
    config: &ProviderConfig,
    imds: &Imds,
) -> Result<(Credentials, &'static str), CredentialsError> {
    let role = InstanceRole(imds.clone());
    if let Some(keys) = profile(config, &role).await? {
        return Ok((keys, "the identity in the AWS profile"));
    }
    if let Some(keys) = web_identity(config).await? {
        return Ok((keys, "the role in AWS_ROLE_ARN"));
    }
    Ok((role.provide_credentials().await?, "the instance's role"))
}

async fn profile(config: &ProviderConfig, role: &InstanceRole) -> Found {
    let named = FILES.iter().filter_map(|(variable, kind)| Some((*kind, crate::env(variable)?)));
    // The builder panics if it is given no file.
    let empty = EnvConfigFiles::builder().with_contents(EnvConfigFileKind::Config, "");
    let files = named.fold(empty, |files, (kind, path)| files.with_file(kind, path)).build();
    // The provider would drop the file's name and the line from this error.
    if let Err(error) = aws_config::profile::load(&Fs::real(), &Env::real(), &files, None).await {
        let why = error.source().map(ToString::to_string).unwrap_or_default();
        return Err(refuse(&format!("{error}: {why}"), CHECK_PROFILE));
    }
    let provider = ProfileFileCredentialsProvider::builder()
        .configure(config)
        .profile_files(files)
        .with_custom_provider("Ec2InstanceMetadata", role.clone())
        .build();
    match (provider.provide_credentials().await, crate::env("AWS_PROFILE")) {
        (Err(CredentialsError::CredentialsNotLoaded(_)), Some(name)) => {
            let why = format!("no file gives the profile {} any", text::quoted(&name));
            Err(refuse(&why, CHECK_PROFILE))
        }
        (Err(CredentialsError::CredentialsNotLoaded(_)), None) => Ok(None),
        (outcome, _) => outcome.map(Some),
    }
}

async fn web_identity(config: &ProviderConfig) -> Found {
    match (crate::env(TOKEN_FILE), crate::env("AWS_ROLE_ARN")) {
        (None, None) => Ok(None),
        (Some(path), Some(_)) => {
            let provider = WebIdentityTokenCredentialsProvider::builder().configure(config).build();
            provider.provide_credentials().await.map(Some).map_err(|error| {
                refuse(&format!("web identity from {path}: {}", cause(&error)), CHECK_WEB_IDENTITY)
            })
        }
        _ => Err(refuse("web identity has only one of its two variables", CHECK_WEB_IDENTITY)),
    }
}

#[derive(Clone)]
struct InstanceRole(Imds);

impl std::fmt::Debug for InstanceRole {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("InstanceRole")
    }
}

impl ProvideCredentials for InstanceRole {
    fn provide_credentials<'a>(&'a self) -> future::ProvideCredentials<'a>
    where
        Self: 'a,
    {
        future::ProvideCredentials::new(async {
            Source::Role(self.0.clone()).current().await.map_err(CredentialsError::provider_error)
        })
    }
}

fn causes(error: &CredentialsError) -> impl Iterator<Item = &(dyn Error + 'static)> {
    std::iter::successors(error.source(), |cause| (*cause).source())
}

fn cause(error: &CredentialsError) -> String {
    let words = causes(error).last().map(ToString::to_string).unwrap_or_default();
    if words.contains("cargo feature") {
        return "the profile signs in by SSO or the console, which is not supported".into();
    }
    // What a credential_process has printed may be a secret.
    words.split(". Stderr:").next().unwrap_or_default().into()
}

/// For a failure that no reply from STS explains.
pub(super) fn explain(error: &CredentialsError) -> Problem {
    let own = causes(error).find_map(|cause| cause.downcast_ref::<Problem>());
    own.cloned().unwrap_or_else(|| unavailable(&cause(error), CHECK_PROFILE))
}

fn refuse(why: &str, remedy: &str) -> CredentialsError {
    CredentialsError::invalid_configuration(unavailable(why, remedy))
}

pub(super) fn unavailable(why: &str, remedy: &str) -> Problem {
    let message = format!("the default chain has no credentials: {}", text::one_line(why, 300));
    Problem::new(Reason::CredentialsUnavailable, message, remedy)
}
