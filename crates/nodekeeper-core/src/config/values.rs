//! The scalar types of the configuration. Their errors never repeat the value, which may be a
//! secret pasted in the wrong place.

use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use url::Url;

use crate::text::text_value;

/// A newtype that derefs to what it wraps, with its parser and its text form.
macro_rules! checked {
    ($(#[$doc:meta])* $name:ident($inner:ty) as $target:ty, $parse:expr, $show:expr) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub struct $name(pub(super) $inner);

        impl std::ops::Deref for $name {
            type Target = $target;

            fn deref(&self) -> &$target {
                &self.0
            }
        }

        impl std::str::FromStr for $name {
            type Err = &'static str;

            fn from_str(text: &str) -> Result<Self, &'static str> {
                let parse: fn(&str) -> Result<$inner, &'static str> = $parse;
                parse(text).map(Self)
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                let show: fn(&$target) -> String = $show;
                f.write_str(&show(&self.0))
            }
        }

        text_value!($name);
    };
}

/// An enum written as one of a few words, in any letter case.
macro_rules! keywords {
    ($(#[$attr:meta])* $name:ident { $($(#[$mark:meta])* $variant:ident = $word:literal),* }) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        $(#[$attr])*
        pub enum $name { $($(#[$mark])* $variant),* }

        impl std::str::FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                match text.to_ascii_lowercase().as_str() {
                    $($word => Ok(Self::$variant),)*
                    _ => Err(format!("use one of {}", [$($word),*].join(", "))),
                }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str(match self { $(Self::$variant => $word),* })
            }
        }

        text_value!($name);
    };
}

keywords!(CloudProvider { External = "external" });
keywords!(#[derive(Default)] CredentialSource { #[default] Instance = "instance", DefaultChain = "default-chain" });
keywords!(Restart { WhenNeeded = "when-needed", Never = "never" });
keywords!(
    /// Whose credentials sign a proof of identity.
    #[derive(Default)]
    SigningRole { #[default] InstanceIdentity = "instance-identity", InstanceProfile = "instance-profile" }
);
keywords!(IpFamily { V4 = "ipv4", V6 = "ipv6" });
keywords!(
    #[derive(Default)]
    LogLevel { Error = "error", Warn = "warn", #[default] Info = "info", Debug = "debug", Trace = "trace" }
);

checked!(
    /// An absolute path with no `..` in it.
    AbsPath(PathBuf) as Path,
    |text| {
        let path = Path::new(text);
        if !path.is_absolute() || path.parent().is_none() {
            Err("use an absolute path, such as /etc/kubernetes/ca.crt")
        } else if path.components().any(|part| part == Component::ParentDir) {
            Err("a path may not contain `..`")
        } else if text.len() > 1024 || text.chars().any(char::is_control) {
            Err("a path may hold at most 1024 bytes and no control characters")
        } else {
            Ok(path.components().collect())
        }
    },
    |path| path.display().to_string()
);

impl AbsPath {
    pub(crate) fn fixed(path: &'static str) -> Self {
        Self(path.into())
    }
}

checked!(
    /// An HTTP or HTTPS URL with no credentials in it.
    Endpoint(Url) as Url,
    |text| {
        let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or("use a URL such as https://host.example:443")?;
        if !url.username().is_empty() || url.password().is_some() || url.query().is_some() {
            return Err("the URL may not hold a user name, password or query");
        }
        // The console shows an S3 interface endpoint's name as `*.vpce-...`.
        if url.domain().is_some_and(|host| host.contains('*')) {
            return Err("a host name has no `*`; for an S3 interface endpoint, write `bucket` there");
        }
        Ok(url)
    },
    |url| url.as_str().trim_end_matches('/').to_owned()
);

checked!(
    /// A systemd unit. A bare name means a service.
    UnitName(String) as str,
    |text| {
        let allowed = |c: char| c.is_ascii_alphanumeric() || ":-_.@\\".contains(c);
        if text.len() > 240 || !text.chars().all(allowed) || !text.starts_with(char::is_alphanumeric) {
            return Err("use a systemd unit name, such as kubelet.service");
        }
        Ok(if text.contains('.') { text.to_owned() } else { format!("{text}.service") })
    },
    str::to_owned
);

impl UnitName {
    pub(crate) fn kubelet() -> Self {
        Self("kubelet.service".into())
    }
}

checked!(
    /// In lower case, so that both sides of a proof agree however they spell it.
    ClusterName(String) as str,
    |text| match (1..=100).contains(&text.len()) && text.bytes().all(|b| b.is_ascii_alphanumeric() || b"-._".contains(&b)) {
        true => Ok(text.to_ascii_lowercase()),
        false => Err("use up to 100 letters, digits, dots, hyphens and underscores"),
    },
    str::to_owned
);

checked!(
    VpcId(String) as str,
    |text| {
        let id = text.to_ascii_lowercase();
        let digits = id
            .strip_prefix("vpc-")
            .filter(|hex| !hex.is_empty() && hex.bytes().all(|b| b.is_ascii_hexdigit()));
        digits.map(|_| id.clone()).ok_or("use a VPC's ID, such as vpc-0123456789abcdef0")
    },
    str::to_owned
);

checked!(
    /// A KMS key: its ID, an alias or an ARN.
    KeyId(String) as str,
    |text| match !text.is_empty() && text.bytes().all(|b| b.is_ascii_graphic()) {
        true => Ok(text.to_owned()),
        false => Err("use a key's ID, alias/NAME or an ARN"),
    },
    str::to_owned
);

checked!(
    /// The path of one file. With a slash at its end, a directory was meant.
    FilePath(AbsPath) as AbsPath,
    |text| match text.ends_with('/') {
        true => Err("end `path` with the file's name; `dir` is for a set"),
        false => text.parse(),
    },
    AbsPath::to_string
);

checked!(
    /// A SHA-256 digest in lower-case hex.
    Sha256(String) as str,
    |text| match text.len() == 64 && text.bytes().all(|b| b.is_ascii_hexdigit()) {
        true => Ok(text.to_ascii_lowercase()),
        false => Err("use the 64 hex digits that sha256sum prints"),
    },
    str::to_owned
);

checked!(
    /// A duration such as `90s` or `1h 30m`.
    Span(Duration) as Duration,
    |text| {
        let span = humantime::parse_duration(&text.to_ascii_lowercase()).ok();
        span.filter(|span| span.as_secs() <= 100 * 365 * 86400)
            .ok_or("use a duration such as \"90s\", \"15m\" or \"12h\"")
    },
    |span| humantime::format_duration(*span).to_string()
);

impl Span {
    pub const fn seconds(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }
}

/// A user or a group.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged, expecting = "use a string or a number that is not negative")]
pub enum Account {
    Id(u32),
    Name(String),
}

/// Permission bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "toml::Value", into = "String")]
pub struct Mode(pub u32);

impl TryFrom<toml::Value> for Mode {
    type Error = &'static str;

    fn try_from(value: toml::Value) -> Result<Self, &'static str> {
        let bits = match value {
            toml::Value::String(text) => {
                u32::from_str_radix(text.trim().trim_start_matches("0o"), 8).ok()
            }
            // `0o640` and a decimal slip such as `400` both arrive as numbers, so only the
            // usual modes pass in that form.
            toml::Value::Integer(bits) => u32::try_from(bits).ok().filter(|bits| {
                [
                    0o400, 0o440, 0o444, 0o500, 0o550, 0o555, 0o600, 0o640, 0o644, 0o660, 0o700,
                    0o750, 0o755,
                ]
                .contains(bits)
            }),
            _ => None,
        };
        bits.filter(|bits| *bits <= 0o777)
            .map(Mode)
            .ok_or("use octal digits in quotes, such as \"0640\"")
    }
}

impl From<Mode> for String {
    fn from(mode: Mode) -> Self {
        format!("{:04o}", mode.0)
    }
}

/// The share of a certificate's lifetime after which it is renewed.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "f64")]
pub struct RenewAt(f64);

impl RenewAt {
    pub fn get(self) -> f64 {
        self.0
    }
}

impl Default for RenewAt {
    fn default() -> Self {
        Self(0.5)
    }
}

impl TryFrom<f64> for RenewAt {
    type Error = &'static str;

    fn try_from(share: f64) -> Result<Self, &'static str> {
        // Jitter adds up to 0.1, and some time must be left to renew in.
        match share > 0.0 && share <= 0.85 {
            true => Ok(Self(share)),
            false => Err("use a share of the lifetime above 0 and at most 0.85, such as 0.5"),
        }
    }
}

/// The word in `valid` that `word` was most likely meant to be.
pub(crate) fn nearest<'a>(word: &str, valid: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word: String = word.chars().take(80).collect::<String>().to_lowercase();
    let likeness = |other: &str| strsim::jaro_winkler(&word, &other.to_lowercase());
    valid.into_iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
}
