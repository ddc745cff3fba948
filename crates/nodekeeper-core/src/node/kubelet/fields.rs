//! The fields of a KubeletConfiguration that we read: their keys, flags, types and defaults.

use serde_json::Value;

use super::Args;
use crate::node::yaml;

pub struct Field {
    /// With a dot between the levels.
    pub key: &'static str,
    flag: Option<&'static str>,
    pub kind: Kind,
}

/// A type, with its default where that is not empty.
#[derive(Clone, Copy)]
pub enum Kind {
    Switch,
    Text(&'static str),
    Path,
    Port(u16),
    /// Zero turns it off, and does not stand for the default.
    OptionalPort(u16),
    Seconds(u32),
}

const fn field(key: &'static str, flag: &'static str, kind: Kind) -> Field {
    Field { key, flag: Some(flag), kind }
}

pub const ROTATE_CERTIFICATES: Field =
    field("rotateCertificates", "rotate-certificates", Kind::Switch);
pub const PROVIDER_ID: Field = field("providerID", "provider-id", Kind::Text(""));
pub const HEALTHZ_PORT: Field = field("healthzPort", "healthz-port", Kind::OptionalPort(10248));
pub const HEALTHZ_BIND_ADDRESS: Field =
    field("healthzBindAddress", "healthz-bind-address", Kind::Text("127.0.0.1"));
pub const RUNTIME_ENDPOINT: Field = field(
    "containerRuntimeEndpoint",
    "container-runtime-endpoint",
    Kind::Text("unix:///run/containerd/containerd.sock"),
);
pub const TLS_CERT_FILE: Field = field("tlsCertFile", "tls-cert-file", Kind::Path);
pub const TLS_PRIVATE_KEY_FILE: Field =
    field("tlsPrivateKeyFile", "tls-private-key-file", Kind::Path);
pub const SERVER_TLS_BOOTSTRAP: Field =
    field("serverTLSBootstrap", "rotate-server-certificates", Kind::Switch);
pub const CLIENT_CA_FILE: Field =
    field("authentication.x509.clientCAFile", "client-ca-file", Kind::Path);
pub const STATIC_POD_PATH: Field = field("staticPodPath", "pod-manifest-path", Kind::Path);
pub const PORT: Field = field("port", "port", Kind::Port(10250));
pub const ADDRESS: Field = field("address", "address", Kind::Text("0.0.0.0"));
pub const NODE_LEASE_DURATION: Field =
    Field { key: "nodeLeaseDurationSeconds", flag: None, kind: Kind::Seconds(40) };

pub const ALL: &[Field] = &[
    ROTATE_CERTIFICATES,
    PROVIDER_ID,
    HEALTHZ_PORT,
    HEALTHZ_BIND_ADDRESS,
    RUNTIME_ENDPOINT,
    TLS_CERT_FILE,
    TLS_PRIVATE_KEY_FILE,
    SERVER_TLS_BOOTSTRAP,
    CLIENT_CA_FILE,
    STATIC_POD_PATH,
    PORT,
    ADDRESS,
    NODE_LEASE_DURATION,
];

impl Field {
    /// Null if it is empty.
    pub fn default(&self) -> Value {
        match self.kind {
            Kind::Switch | Kind::Path | Kind::Text("") => Value::Null,
            Kind::Text(text) => text.into(),
            Kind::Port(port) | Kind::OptionalPort(port) => port.into(),
            Kind::Seconds(seconds) => seconds.into(),
        }
    }

    /// Go cannot tell a zero value in a file from none at all.
    pub fn or_default(&self, value: Value) -> Value {
        let is_zero = value == 0 && !matches!(self.kind, Kind::OptionalPort(_));
        if is_zero || value.is_null() || value == "" || value == false {
            self.default()
        } else {
            value
        }
    }

    /// A flag counts even when it is empty.
    pub fn flag_value(&self, args: &Args) -> Option<Value> {
        let (_, words, text) = args.find(self.flag?)?;
        match self.kind {
            // A switch never takes the next word as its value.
            Kind::Switch => Some((words == 2 || !text.starts_with(['f', 'F', '0'])).into()),
            Kind::Text(_) | Kind::Path => Some(text.into()),
            _ => yaml::integer(text).map(Value::from),
        }
    }
}

impl Kind {
    pub fn admits(self, value: &Value) -> bool {
        let is_at_most = |most: u64| value.as_u64().is_some_and(|number| number <= most);
        value.is_null()
            || match self {
                Kind::Switch => value.is_boolean(),
                Kind::Text(_) | Kind::Path => value.is_string(),
                Kind::Port(_) | Kind::OptionalPort(_) => is_at_most(u16::MAX.into()),
                Kind::Seconds(_) => is_at_most(i32::MAX.unsigned_abs().into()),
            }
    }

    pub fn describe(self) -> &'static str {
        match self {
            Kind::Switch => "true or false, without quotes",
            Kind::Text(_) | Kind::Path => "text",
            Kind::Port(_) | Kind::OptionalPort(_) => "a port number, without quotes",
            Kind::Seconds(_) => "a number of seconds, without quotes",
        }
    }
}

pub type SameKey = fn(&str, &str) -> bool;

/// The values at a dotted key, each with the way that the key is spelt there.
pub fn find(document: &Value, key: &str, same: SameKey) -> Vec<(String, Value)> {
    let (first, below) =
        key.split_once('.').map_or((key, None), |(first, below)| (first, Some(below)));
    let entries = document.as_object().into_iter().flatten().filter(|(name, _)| same(name, first));
    let at = |(name, value): (&String, &Value)| match below {
        None => vec![(name.clone(), value.clone())],
        // A level that is null takes all below it along.
        Some(below) if value.is_null() => vec![(format!("{name}.{below}"), Value::Null)],
        Some(below) => {
            let found = find(value, below, same).into_iter();
            found.map(|(spelling, value)| (format!("{name}.{spelling}"), value)).collect()
        }
    };
    entries.flat_map(at).collect()
}
