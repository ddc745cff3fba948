//! Kubeconfigs, written the way kubeadm writes them.

use base64::prelude::*;

use crate::{Ca, Pair};

/// How a kubeconfig's user authenticates.
#[derive(Clone, Copy, Debug)]
pub enum Login<'a> {
    Files { certificate: &'a str, key: &'a str },
    Embedded(&'a Pair),
    Token(&'a str),
}

/// `to_string` gives the YAML.
#[derive(Clone, Debug)]
pub struct Kubeconfig<'a> {
    pub server: String,
    pub ca: &'a Ca,
    pub login: Login<'a>,
}

impl std::fmt::Display for Kubeconfig<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let encode = |text: &str| BASE64_STANDARD.encode(text);
        let (server, ca) = (&self.server, encode(self.ca.cert_pem()));
        let user = match self.login {
            Login::Files { certificate, key } => {
                format!("client-certificate: {certificate}\n    client-key: {key}")
            }
            Login::Embedded(pair) => {
                let (certificate, key) = (encode(&pair.cert_pem), encode(&pair.key_pem));
                format!("client-certificate-data: {certificate}\n    client-key-data: {key}")
            }
            Login::Token(token) => format!("token: {token}"),
        };
        write!(
            f,
            "\
apiVersion: v1
clusters:
- cluster:
    certificate-authority-data: {ca}
    server: {server}
  name: default-cluster
contexts:
- context:
    cluster: default-cluster
    namespace: default
    user: default-auth
  name: default-context
current-context: default-context
kind: Config
preferences: {{}}
users:
- name: default-auth
  user:
    {user}
"
        )
    }
}
