//! Makes certificates old by signing them again with other dates, so that no clock has to change.

use std::fs;
use std::net::IpAddr;

use base64::prelude::*;
use nodekeeper_sim::{Ca, CertInfo, Validity};
use rcgen::{
    CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, SerialNumber, SubjectPublicKeyInfo,
};
use time::Duration;
use x509_parser::pem::parse_x509_pem;
use x509_parser::prelude::{GeneralName, X509Certificate};

use super::member::Member;
use crate::quick::CURRENT_PAIR;

const LIFETIME: Duration = Duration::days(365);
const END: &str = "-----END CERTIFICATE-----\n";

const ISSUED_SERVING: &str = "/var/lib/kubelet/pki/kubelet-server-current.pem";
const SELF_SIGNED_SERVING: &str = "/var/lib/kubelet/pki/kubelet.crt";
/// Each with its CA, under `/etc/kubernetes/pki`.
const CONTROL_PLANE_FILES: [(&str, &str); 7] = [
    ("apiserver", "ca"),
    ("apiserver-kubelet-client", "ca"),
    ("front-proxy-client", "front-proxy-ca"),
    ("apiserver-etcd-client", "etcd/ca"),
    ("etcd/server", "etcd/ca"),
    ("etcd/peer", "etcd/ca"),
    ("etcd/healthcheck-client", "etcd/ca"),
];
const KUBECONFIGS: [&str; 4] = ["admin", "super-admin", "controller-manager", "scheduler"];

#[derive(Clone, Copy, Debug)]
pub enum Certificates {
    /// The current pair, and the earlier ones in the store, which would outlast it otherwise.
    KubeletClient,
    /// The one from `serverTLSBootstrap` if there is one, or else the self-signed one.
    KubeletServing,
    /// kubeadm's seven files and its kubeconfigs, but not the CAs.
    ControlPlane,
}

impl Member {
    /// Makes these into certificates of a year that have `left` to go, which is negative for expired
    /// ones. Keys, names and usages stay. The node may be on or off, and nothing is restarted.
    pub fn age(&self, certificates: Certificates, left: Duration) {
        let validity = Validity::between(left - LIFETIME, left);
        match certificates {
            Certificates::KubeletClient => {
                let pairs = self.sh(&format!("ls {}", CURRENT_PAIR.replace("current", "2*")));
                pairs.lines().for_each(|path| self.age_file(path, "ca", validity));
            }
            Certificates::KubeletServing => self.age_serving(validity),
            Certificates::ControlPlane => {
                for (name, ca) in CONTROL_PLANE_FILES {
                    self.age_file(&format!("/etc/kubernetes/pki/{name}.crt"), ca, validity);
                }
                let paths = KUBECONFIGS.map(|name| format!("/etc/kubernetes/{name}.conf"));
                // Only the first node has super-admin.conf.
                for path in paths.iter().filter(|path| self.path(path).exists()) {
                    self.age_kubeconfig(path, validity);
                }
            }
        }
    }

    /// The cluster's CA of this name: the first certificate in its file, and the key beside it.
    fn ca(&self, name: &str) -> Ca {
        let read = |file| fs::read_to_string(self.pki.join(file)).expect("the CA's files");
        Ca::from_pem(&read(format!("{name}.crt")), &read(format!("{name}.key")))
    }

    fn age_file(&self, path: &str, ca: &str, validity: Validity) {
        let text = self.read(path);
        let (_, rest) = text.split_once(END).expect("the certificate comes first");
        self.replace(path, sign_again(text.as_bytes(), &self.ca(ca), validity) + rest);
    }

    fn age_serving(&self, validity: Validity) {
        if let Ok(target) = fs::read_link(self.path(ISSUED_SERVING)) {
            return self.age_file(&target.to_string_lossy(), "ca", validity);
        }
        let old = CertInfo::from_pem(self.read(SELF_SIGNED_SERVING)).expect("a certificate");
        let name = old.common_name.replace('@', "-ca@");
        // Kubelet threw away the key of the CA that it made for this one.
        let ca = Ca::with_validity(&name, validity);
        let leaf = sign_again(self.read(SELF_SIGNED_SERVING).as_bytes(), &ca, validity);
        self.replace(SELF_SIGNED_SERVING, leaf + ca.cert_pem());
    }

    fn age_kubeconfig(&self, path: &str, validity: Validity) {
        let text = self.read(path);
        let old = text.lines().find_map(|l| l.trim().strip_prefix("client-certificate-data: "));
        let old = old.expect("an embedded certificate");
        let pem = BASE64_STANDARD.decode(old).expect("base64");
        let new = BASE64_STANDARD.encode(sign_again(&pem, &self.ca("ca"), validity));
        self.replace(path, text.replace(old, &new));
    }
}

fn sign_again(pem: &[u8], ca: &Ca, validity: Validity) -> String {
    let (_, block) = parse_x509_pem(pem).expect("PEM");
    let old = block.parse_x509().expect("a certificate");
    let mut params = names_and_usages(&old);
    (params.not_before, params.not_after) = (validity.not_before, validity.not_after);
    params.serial_number = Some(SerialNumber::from(fastrand::u64(1..)));
    params.is_ca = IsCa::ExplicitNoCa;
    params.use_authority_key_identifier_extension = true;

    let key = SubjectPublicKeyInfo::from_der(old.public_key().raw).expect("a public key");
    let ca_key = KeyPair::from_pem(ca.key_pem()).expect("the CA's key");
    let issuer = Issuer::from_ca_cert_pem(ca.cert_pem(), ca_key).expect("the CA's certificate");
    params.signed_by(&key, &issuer).expect("a signature").pem()
}

fn names_and_usages(old: &X509Certificate) -> CertificateParams {
    let alternative = old.subject_alternative_name().expect("readable names");
    let names = alternative.iter().flat_map(|names| &names.value.general_names);
    let names: Vec<String> = names.map(host_or_address).collect();
    let mut params = CertificateParams::new(names).expect("valid names");

    params.distinguished_name = DistinguishedName::new();
    for attribute in old.subject().iter_attributes() {
        let oid: Vec<u64> = attribute.attr_type().iter().expect("a short OID").collect();
        params.distinguished_name.push(DnType::from_oid(&oid), attribute.as_str().expect("text"));
    }

    let usage = old.key_usage().expect("readable usages").expect("key usages").value;
    params.key_usages.push(KeyUsagePurpose::DigitalSignature);
    params.key_usages.extend(usage.key_encipherment().then_some(KeyUsagePurpose::KeyEncipherment));
    let usage = old.extended_key_usage().expect("readable usages").expect("extended usages").value;
    let extended = &mut params.extended_key_usages;
    extended.extend(usage.server_auth.then_some(ExtendedKeyUsagePurpose::ServerAuth));
    extended.extend(usage.client_auth.then_some(ExtendedKeyUsagePurpose::ClientAuth));
    params
}

fn host_or_address(name: &GeneralName) -> String {
    match *name {
        GeneralName::DNSName(host) => host.to_owned(),
        GeneralName::IPAddress(&[a, b, c, d]) => IpAddr::from([a, b, c, d]).to_string(),
        GeneralName::IPAddress(octets) => {
            IpAddr::from(<[u8; 16]>::try_from(octets).expect("an IPv6 address")).to_string()
        }
        _ => panic!("neither kubeadm nor kubelet writes a name such as {name}"),
    }
}
