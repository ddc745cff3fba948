//! The services that nodekeeper calls, and what a probe of one finds.

use nodekeeper_core::config::Store;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Service {
    Imds,
    S3,
    Kms,
    Ssm,
    SecretsManager,
    Sts,
    Ec2,
    Kubernetes,
    Etcd,
}

impl Service {
    /// All that the configuration gives an address for, which etcd is not.
    pub const ALL: [Self; 8] = [
        Self::Imds,
        Self::S3,
        Self::Kms,
        Self::Ssm,
        Self::SecretsManager,
        Self::Sts,
        Self::Ec2,
        Self::Kubernetes,
    ];

    /// The name in metric labels and configuration keys.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Imds => "imds",
            Self::S3 => "s3",
            Self::Kms => "kms",
            Self::Ssm => "ssm",
            Self::SecretsManager => "secretsmanager",
            Self::Sts => "sts",
            Self::Ec2 => "ec2",
            Self::Kubernetes => "kubernetes",
            Self::Etcd => "etcd",
        }
    }

    /// Where the operator says which host to call.
    pub(crate) fn setting(self) -> String {
        match self {
            Self::Kubernetes => "the kubeconfig's server (or cluster.server)".into(),
            Self::Etcd => "etcd's client URLs".into(),
            _ => format!("aws.endpoints.{}", self.as_str()),
        }
    }
}

impl From<Store> for Service {
    fn from(store: Store) -> Self {
        match store {
            Store::Parameters => Self::Ssm,
            Store::Secrets => Self::SecretsManager,
        }
    }
}

/// The name in a sentence.
impl std::fmt::Display for Service {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Imds => "IMDS",
            Self::S3 => "S3",
            Self::Kms => "KMS",
            Self::Ssm => "Parameter Store",
            Self::SecretsManager => "Secrets Manager",
            Self::Sts => "STS",
            Self::Ec2 => "EC2",
            Self::Kubernetes => "the API server",
            Self::Etcd => "etcd",
        })
    }
}

/// Proof that DNS, TCP and TLS work for one host.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Probe {
    pub host: String,
    /// This node's clock minus the server's `Date` header: positive when the node is ahead.
    pub clock_skew: Option<time::Duration>,
}
