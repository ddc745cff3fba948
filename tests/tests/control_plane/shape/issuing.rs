//! Certificates with the subjects and usages that installers give them, and kubeconfigs.

use base64::prelude::*;
use nodekeeper_sim::{Ca, Pair, Validity};
use rcgen::ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};

/// The API server of the node itself.
pub const LOCAL_SERVER: &str = "https://127.0.0.1:6443";

/// What a certificate says, but for its dates.
pub struct Profile(CertificateParams);

impl Profile {
    fn new(common_name: &str, hosts: &[&str]) -> Self {
        let hosts: Vec<String> = hosts.iter().map(ToString::to_string).collect();
        let mut params = CertificateParams::new(hosts).unwrap();
        params.distinguished_name = DistinguishedName::new();
        params.distinguished_name.push(DnType::CommonName, common_name);
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages.push(KeyUsagePurpose::DigitalSignature);
        Self(params)
    }

    pub fn client(common_name: &str) -> Self {
        Self::new(common_name, &[]).also_client()
    }

    pub fn server(common_name: &str, hosts: &[&str]) -> Self {
        let mut profile = Self::new(common_name, hosts);
        profile.0.extended_key_usages.push(ServerAuth);
        profile
    }

    pub fn ca(common_name: &str) -> Self {
        let mut profile = Self::new(common_name, &[]);
        profile.0.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        profile.0.key_usages.push(KeyUsagePurpose::KeyCertSign);
        profile
    }

    pub fn also_client(mut self) -> Self {
        self.0.extended_key_usages.push(ClientAuth);
        self
    }

    pub fn in_group(mut self, group: &str) -> Self {
        self.0.distinguished_name.push(DnType::OrganizationName, group);
        self
    }

    /// For a new key.
    pub fn signed_by(self, ca: &Ca, validity: Validity) -> Pair {
        let ca_key = KeyPair::from_pem(ca.key_pem()).unwrap();
        let issuer = Issuer::from_ca_cert_pem(ca.cert_pem(), ca_key).unwrap();
        let key = KeyPair::generate().unwrap();
        let certificate = self.dated(validity).signed_by(&key, &issuer).unwrap();
        Pair { cert_pem: certificate.pem(), key_pem: key.serialize_pem() }
    }

    /// The PEM of a certificate for this key.
    pub fn self_signed(self, key_pem: &str, validity: Validity) -> String {
        self.dated(validity).self_signed(&KeyPair::from_pem(key_pem).unwrap()).unwrap().pem()
    }

    fn dated(mut self, validity: Validity) -> CertificateParams {
        self.0.not_before = validity.not_before;
        self.0.not_after = validity.not_after;
        self.0
    }
}

/// A kubeconfig with everything embedded. Each user has a context, and the first one's is current.
pub fn kubeconfig(server: &str, ca_pem: &str, users: &[&Pair]) -> String {
    let encode = |pem: &str| BASE64_STANDARD.encode(pem);
    let (mut contexts, mut logins) = (String::new(), String::new());
    for user in users {
        let name = user.info().common_name;
        let (certificate, key) = (encode(&user.cert_pem), encode(&user.key_pem));
        contexts += &format!(
            "- context:\n    cluster: kubernetes\n    user: {name}\n  name: {name}@kubernetes\n"
        );
        logins += &format!(
            "- name: {name}\n  user:\n    client-certificate-data: {certificate}\n    \
             client-key-data: {key}\n"
        );
    }
    let (ca, current) = (encode(ca_pem), users[0].info().common_name);
    format!(
        "\
apiVersion: v1
clusters:
- cluster:
    certificate-authority-data: {ca}
    server: {server}
  name: kubernetes
contexts:
{contexts}current-context: {current}@kubernetes
kind: Config
users:
{logins}"
    )
}
