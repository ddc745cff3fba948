//! The files that every control-plane node must share, by kubeadm's names for them.

/// A private key, and the file with its certificates or its public key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SharedPair {
    /// What messages call it.
    pub name: &'static str,
    pub public: &'static str,
    pub key: &'static str,
}

pub const CLUSTER_CA: SharedPair =
    SharedPair { name: "the cluster's CA", public: "ca.crt", key: "ca.key" };
pub const FRONT_PROXY_CA: SharedPair = SharedPair {
    name: "the front proxy's CA",
    public: "front-proxy-ca.crt",
    key: "front-proxy-ca.key",
};
pub const ETCD_CA: SharedPair =
    SharedPair { name: "etcd's CA", public: "etcd/ca.crt", key: "etcd/ca.key" };
pub const SERVICE_ACCOUNT: SharedPair =
    SharedPair { name: "the service-account key", public: "sa.pub", key: "sa.key" };

pub const PAIRS: [SharedPair; 4] = [CLUSTER_CA, FRONT_PROXY_CA, ETCD_CA, SERVICE_ACCOUNT];
