//! Makes kubeadm's CAs old by issuing them again with other dates, and finds the copies of one.

use std::fs;

use base64::prelude::*;
use nodekeeper_sim::{CertInfo, Validity};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, DnValue, IsCa, KeyIdMethod,
    KeyPair, KeyUsagePurpose, SerialNumber,
};
use time::{Duration, OffsetDateTime};
use x509_parser::extensions::ParsedExtension;
use x509_parser::pem::parse_x509_pem;

use super::member::Member;
use crate::lab::eventually;

/// Under `/etc/kubernetes/pki`. The cluster's own comes first.
const NAMES: [&str; 3] = ["ca", "front-proxy-ca", "etcd/ca"];
const KUBECONFIGS: [&str; 5] =
    ["admin", "super-admin", "controller-manager", "scheduler", "kubelet"];
const LIFETIME: Duration = Duration::days(3650);

/// An issue of ten years of each of the three CAs, with its own name and key.
pub struct OldIssues {
    pub end: OffsetDateTime,
    /// In the order of [`NAMES`].
    pems: [String; 3],
}

impl OldIssues {
    /// `left` is negative for issues that have expired.
    pub fn of(member: &Member, left: Duration) -> OldIssues {
        let validity = Validity::between(left - LIFETIME, left);
        let read = |file| fs::read_to_string(member.pki.join(file)).expect("the CA's files");
        let pems = NAMES.map(|name| {
            issue_again(&read(format!("{name}.crt")), &read(format!("{name}.key")), validity)
        });
        OldIssues { end: validity.not_after, pems }
    }

    /// Puts them in every file of the node that has a copy. Nothing is restarted.
    pub fn install(&self, member: &Member) {
        for (name, pem) in NAMES.iter().zip(&self.pems) {
            if member.path(&file_of(name)).exists() {
                member.replace(&file_of(name), pem);
            }
        }
        for kubeconfig in kubeconfigs(member) {
            member.embed_ca(&kubeconfig, &self.pems[0]);
        }
    }

    /// Puts the cluster's CA in `cluster-info`.
    pub fn publish(&self, control_plane: &Member) {
        let data = BASE64_STANDARD.encode(&self.pems[0]);
        let script = format!(
            "kubectl --namespace kube-public get configmap cluster-info --output yaml |
             sed 's|\\(certificate-authority-data:\\) .*|\\1 {data}|' | kubectl replace --filename -"
        );
        eventually("cluster-info is replaced", || control_plane.try_sh(&script));
    }
}

impl Member {
    /// Waits until each copy of a CA in the node's files has years left.
    #[track_caller]
    pub fn await_new_issues_on_disk(&self) {
        for path in NAMES.map(file_of).iter().filter(|path| self.path(path).exists()) {
            eventually(&format!("{path} is new"), || has_years_left(&self.read(path)));
        }
        for path in kubeconfigs(self) {
            eventually(&format!("the CA in {path} is new"), || {
                has_years_left(&embedded_ca(&self.read(&path)))
            });
        }
    }

    /// The same for the copies that pods and joining nodes take from the cluster.
    #[track_caller]
    pub fn await_new_issues_in_cluster(&self) {
        let data = |namespace: &str, name: &str, key: &str| {
            let map = self.api.get(&format!("/api/v1/namespaces/{namespace}/configmaps/{name}"))?;
            Ok::<_, String>(map["data"][key].as_str().expect(key).to_owned())
        };
        eventually("cluster-info is new", || {
            has_years_left(&embedded_ca(&data("kube-public", "cluster-info", "kubeconfig")?))
        });
        eventually("kube-root-ca.crt is new", || {
            has_years_left(&data("default", "kube-root-ca.crt", "ca.crt")?)
        });
    }
}

fn file_of(name: &str) -> String {
    format!("/etc/kubernetes/pki/{name}.crt")
}

fn kubeconfigs(member: &Member) -> Vec<String> {
    let paths = KUBECONFIGS.map(|name| format!("/etc/kubernetes/{name}.conf"));
    paths.into_iter().filter(|path| member.path(path).exists()).collect()
}

fn embedded_ca(kubeconfig: &str) -> String {
    let mut lines = kubeconfig.lines();
    let data = lines.find_map(|line| line.trim().strip_prefix("certificate-authority-data: "));
    let pem = BASE64_STANDARD.decode(data.expect("an embedded CA")).expect("base64");
    String::from_utf8(pem).expect("PEM")
}

fn has_years_left(pem: &str) -> Result<(), String> {
    let end = CertInfo::from_pem(pem).expect("a certificate").validity.not_after;
    let is_far = end > OffsetDateTime::now_utc() + LIFETIME / 2;
    if is_far { Ok(()) } else { Err(format!("it ends at {end}")) }
}

/// One of kubeadm's CAs, with other dates.
pub fn issue_again(pem: &str, key: &str, validity: Validity) -> String {
    let (_, block) = parse_x509_pem(pem.as_bytes()).expect("PEM");
    let old = block.parse_x509().expect("a certificate");
    let mut params = CertificateParams::default();
    (params.not_before, params.not_after) = (validity.not_before, validity.not_after);
    params.serial_number = Some(SerialNumber::from(fastrand::u64(1..)));
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature, KeyUsagePurpose::KeyCertSign];

    // Go finds an issuer by the bytes of its name, so the kind of string must stay too.
    let name = CertInfo::from_pem(pem).expect("a certificate").common_name;
    let name = DnValue::PrintableString(name.try_into().expect("one of kubeadm's names"));
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    for extension in old.extensions() {
        if let ParsedExtension::SubjectKeyIdentifier(id) = extension.parsed_extension() {
            params.key_identifier_method = KeyIdMethod::PreSpecified(id.0.to_vec());
        }
    }
    params.self_signed(&KeyPair::from_pem(key).expect("the CA's key")).expect("a signature").pem()
}
