//! Where an asset, the bootstrap token or the ticket comes from.

use super::AbsPath;
use crate::identity::Region;
use crate::text::text_value;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Source {
    /// A file, or for a set a glob or directory.
    Local(AbsPath),
    /// An object, or for a set a prefix.
    S3 { bucket: String, key: String },
    /// In Parameter Store, where a path is a set. The selector is a version or a label.
    Parameter { name: StoreName, selector: Option<String> },
    /// In Secrets Manager.
    Secret { name: StoreName, pin: Option<SecretPin> },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SecretPin {
    Version(String),
    Stage(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Store {
    Parameters,
    Secrets,
}

impl Store {
    /// In source URLs, ARNs, IAM actions and host names.
    pub fn prefix(self) -> &'static str {
        match self {
            Self::Parameters => "ssm",
            Self::Secrets => "secretsmanager",
        }
    }
}

/// The name or the ARN of a parameter or a secret.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoreName {
    text: String,
    /// That of an ARN.
    region: Option<Region>,
}

impl StoreName {
    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// `None` unless it is an ARN.
    pub fn region(&self) -> Option<&Region> {
        self.region.as_ref()
    }

    /// Also returns what follows the name, from its first character that no name has.
    fn parse(text: &str, store: Store) -> Result<(Self, &str), &'static str> {
        let (kind, marks) = match store {
            Store::Parameters => ("parameter/", "/_.-"),
            Store::Secrets => ("secret:", "/_.-+=@!"),
        };
        let (region, own) = match text.splitn(6, ':').collect::<Vec<_>>()[..] {
            ["arn", partition, service, region, account, resource] => {
                let region = region.parse::<Region>().ok().filter(|region| {
                    (region.partition(), store.prefix(), 12) == (partition, service, account.len())
                        && account.bytes().all(|b| b.is_ascii_digit())
                });
                let parts = region.zip(resource.strip_prefix(kind));
                let (region, own) = parts.ok_or("that is not the whole ARN of a parameter (ssm://) or a secret (secretsmanager://)")?;
                (Some(region), own)
            }
            _ => (None, text),
        };
        let rest = own.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || marks.contains(c));
        let name = &text[..text.len() - rest.len()];
        if own.len() == rest.len() || name.len() > 2048 {
            return Err("give a name or an ARN of at most 2048 characters");
        }
        // A parameter's name with a slash starts with one, which is easily taken for part of `://`.
        let lacks_slash = store == Store::Parameters
            && region.is_none()
            && name.contains('/')
            && !name.starts_with('/');
        Ok((Self { text: format!("{}{name}", if lacks_slash { "/" } else { "" }), region }, rest))
    }
}

impl Source {
    /// Whether this can only name several files.
    pub fn is_set(&self) -> bool {
        match self {
            Self::Local(path) => path.to_string_lossy().contains(['*', '?', '[']),
            Self::S3 { key, .. } => key.is_empty() || key.ends_with('/'),
            Self::Parameter { name, .. } => name.text.ends_with('/'),
            Self::Secret { .. } => false,
        }
    }

    pub fn may_be_set(&self) -> bool {
        match self {
            Self::Local(_) | Self::S3 { .. } => true,
            Self::Parameter { name, selector } => name.text.starts_with('/') && selector.is_none(),
            Self::Secret { .. } => false,
        }
    }

    pub fn in_store(&self) -> Option<(Store, &StoreName)> {
        match self {
            Self::Local(_) | Self::S3 { .. } => None,
            Self::Parameter { name, .. } => Some((Store::Parameters, name)),
            Self::Secret { name, .. } => Some((Store::Secrets, name)),
        }
    }
}

fn is_word(text: &str) -> bool {
    (1..=256).contains(&text.len())
        && text.bytes().all(|b| b.is_ascii_alphanumeric() || b"_.-".contains(&b))
}

fn object(text: &str) -> Result<Source, &'static str> {
    let (bucket, key) = text.split_once('/').unwrap_or((text, ""));
    let allowed = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
    if !(3..=255).contains(&bucket.len()) || !bucket.chars().all(allowed) {
        return Err("what follows s3:// is not a bucket name");
    }
    if key.len() > 1024 || key.chars().any(char::is_control) {
        return Err("an S3 key may hold at most 1024 bytes and no control characters");
    }
    Ok(Source::S3 { bucket: bucket.to_owned(), key: key.to_owned() })
}

fn parameter(text: &str) -> Result<Source, &'static str> {
    let (name, rest) = StoreName::parse(text, Store::Parameters)?;
    if name.region.is_some() && name.text.ends_with('/') {
        return Err("a set cannot be named by an ARN: give its path, in this region and account");
    }
    let selector = match rest.strip_prefix(':') {
        None if rest.is_empty() => None,
        Some(word) if is_word(word) && !name.text.ends_with('/') => Some(word.to_owned()),
        _ => {
            return Err(
                "use ssm:///PATH/ for a set, or ssm:///NAME with an optional :VERSION or :LABEL",
            );
        }
    };
    Ok(Source::Parameter { name, selector })
}

fn secret(text: &str) -> Result<Source, &'static str> {
    let (name, rest) = StoreName::parse(text, Store::Secrets)?;
    let pin = match rest
        .to_ascii_lowercase()
        .split_once('=')
        .map(|(key, _)| key)
        .zip(rest.split_once('='))
    {
        None if rest.is_empty() => None,
        Some(("?version", (_, id))) if is_word(id) => Some(SecretPin::Version(id.into())),
        Some(("?stage", (_, stage))) if is_word(stage) => Some(SecretPin::Stage(stage.into())),
        _ => return Err("use secretsmanager://NAME with an optional ?version=ID or ?stage=STAGE"),
    };
    Ok(Source::Secret { name, pin })
}

impl std::str::FromStr for Source {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, &'static str> {
        let (scheme, rest) = match text.split_once("://") {
            None if text.starts_with('/') => ("file", text),
            parts => parts.unwrap_or_default(),
        };
        match scheme.to_ascii_lowercase().as_str() {
            "file" => rest.parse().map(Self::Local),
            "s3" => object(rest),
            "ssm" => parameter(rest),
            "secretsmanager" => secret(rest),
            _ => Err("use s3://BUCKET/KEY, ssm:///NAME, secretsmanager://NAME or an absolute path"),
        }
    }
}

impl std::fmt::Display for Source {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Local(path) => path.fmt(f),
            Self::S3 { bucket, key } => write!(f, "s3://{bucket}/{key}"),
            Self::Parameter { name, selector } => {
                write!(f, "ssm://{}", name.text)?;
                selector.iter().try_for_each(|selector| write!(f, ":{selector}"))
            }
            Self::Secret { name, pin } => {
                write!(f, "secretsmanager://{}", name.text)?;
                match pin {
                    Some(SecretPin::Version(id)) => write!(f, "?version={id}"),
                    Some(SecretPin::Stage(stage)) => write!(f, "?stage={stage}"),
                    None => Ok(()),
                }
            }
        }
    }
}

text_value!(Source);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_in_a_store_keeps_its_pin_and_an_arn_gives_the_region() {
        for (text, name, region) in [
            ("ssm://token", "token", None),
            ("secretsmanager://rds!db-1", "rds!db-1", None),
            ("ssm:///prod/key:3", "/prod/key", None),
            (
                "ssm://arn:aws:ssm:us-east-2:111122223333:parameter/a/b:live",
                "arn:aws:ssm:us-east-2:111122223333:parameter/a/b",
                Some("us-east-2"),
            ),
            ("secretsmanager://prod/a=b?stage=AWSPREVIOUS", "prod/a=b", None),
            (
                "secretsmanager://arn:aws-cn:secretsmanager:cn-north-1:111122223333:secret:a-AbCdEf?version=1-2",
                "arn:aws-cn:secretsmanager:cn-north-1:111122223333:secret:a-AbCdEf",
                Some("cn-north-1"),
            ),
        ] {
            let source: Source = text.parse().unwrap();
            let (_, own) = source.in_store().unwrap();
            assert_eq!((own.as_str(), own.region().map(Region::as_str)), (name, region));
            assert_eq!(source.to_string(), text);
        }
        assert_eq!("SSM://prod/key".parse::<Source>().unwrap().to_string(), "ssm:///prod/key");
    }

    #[test]
    fn what_no_store_could_hold_is_refused() {
        for text in [
            "ssm://",
            "ssm:///a/*",
            "ssm:///a b",
            "ssm:///a/:3",
            "ssm:///a:",
            "ssm://arn:aws:ssm:us-east-2:111122223333:parameter/a/",
            "ssm://arn:aws:secretsmanager:us-east-2:111122223333:secret:a",
            "ssm://arn:aws:ssm:cn-north-1:111122223333:parameter/a",
            "secretsmanager://a:3",
            "secretsmanager://a?stage=",
            "secretsmanager://a?stage=A&version=b",
        ] {
            assert!(text.parse::<Source>().is_err(), "{text}");
        }
    }
}
