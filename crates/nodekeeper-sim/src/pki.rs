//! Certificate authorities and certificates, with whatever dates a scenario needs.

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose, PublicKeyData,
};
use rustls::pki_types::{PrivateKeyDer, pem::PemObject};
use time::Duration;
use x509_parser::prelude::{FromDer, X509Certificate};

use crate::Time;

/// How far the Kubernetes signer puts `notBefore` in the past.
pub(crate) const BACKDATE: Duration = Duration::minutes(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Validity {
    pub not_before: Time,
    pub not_after: Time,
}

impl Validity {
    /// Between two offsets from now; a negative one is in the past.
    pub fn between(start: Duration, end: Duration) -> Self {
        let now = Time::now_utc();
        Self { not_before: now + start, not_after: now + end }
    }

    /// As the Kubernetes signer would issue it now: backdated by five minutes.
    pub fn issued_now(lifetime: Duration) -> Self {
        Self::between(-BACKDATE, lifetime)
    }

    /// A year's certificate on its second day.
    pub fn fresh() -> Self {
        Self::between(Duration::days(-1), Duration::days(364))
    }

    /// A year's certificate with two thirds gone.
    pub fn due() -> Self {
        Self::between(Duration::days(-243), Duration::days(122))
    }

    /// A year's certificate that ran out yesterday.
    pub fn expired() -> Self {
        Self::between(Duration::days(-366), Duration::days(-1))
    }

    pub fn contains(&self, time: Time) -> bool {
        (self.not_before..=self.not_after).contains(&time)
    }
}

/// A certificate and its P-256 key, in PKCS#8.
#[derive(Clone, Debug)]
pub struct Pair {
    pub cert_pem: String,
    pub key_pem: String,
}

impl Pair {
    /// Both in one file, as kubelet stores them.
    pub fn pem(&self) -> String {
        format!("{}{}", self.cert_pem, self.key_pem)
    }

    pub fn info(&self) -> CertInfo {
        CertInfo::from_pem(&self.cert_pem).expect("a certificate")
    }
}

#[derive(Clone, Debug)]
pub struct Ca(Pair);

impl Ca {
    /// Valid from two years ago until eight years from now.
    pub fn new(name: &str) -> Self {
        Self::with_validity(name, Validity::between(Duration::days(-730), Duration::days(2920)))
    }

    pub fn with_validity(name: &str, validity: Validity) -> Self {
        let params = ca_params(name, validity);
        let key = new_key();
        let cert_pem = params.self_signed(&key).expect("a CA certificate").pem();
        Self(Pair { cert_pem, key_pem: key.serialize_pem() })
    }

    /// The same name and key, in a certificate that ends later.
    pub fn extended(&self, by: Duration) -> Self {
        let CertInfo { common_name, mut validity, .. } = self.info();
        validity.not_after += by;
        let key = KeyPair::from_pem(self.key_pem()).expect("the CA's key");
        let certificate =
            ca_params(&common_name, validity).self_signed(&key).expect("a CA certificate");
        Self::from_pem(&certificate.pem(), self.key_pem())
    }

    /// A CA that this one has signed.
    pub fn intermediate(&self, name: &str) -> Self {
        Self(self.pair(&ca_params(name, self.info().validity)))
    }

    /// A CA made elsewhere, for example by kubeadm.
    pub fn from_pem(cert_pem: &str, key_pem: &str) -> Self {
        Self(Pair { cert_pem: cert_pem.to_owned(), key_pem: key_pem.to_owned() })
    }

    pub fn cert_pem(&self) -> &str {
        &self.0.cert_pem
    }

    pub fn key_pem(&self) -> &str {
        &self.0.key_pem
    }

    pub fn info(&self) -> CertInfo {
        self.0.info()
    }

    /// The SHA-256 of its public key, by which `nodes` and kubeadm's join command name it.
    pub fn key_hash(&self) -> String {
        let der = self.info().der;
        let (_, certificate) = X509Certificate::from_der(&der).expect("a certificate");
        hex::encode(crate::sha256(certificate.public_key().raw))
    }

    /// A kubelet's client certificate.
    pub fn node(&self, name: &str, validity: Validity) -> Pair {
        self.client(&format!("system:node:{name}"), "system:nodes", validity)
    }

    /// The same for a key made elsewhere, which keeps its encoding.
    pub fn node_with_key(&self, name: &str, validity: Validity, key_pem: &str) -> Pair {
        let params = client_params(&format!("system:node:{name}"), "system:nodes", validity);
        let key = first_key(key_pem.as_bytes()).expect("a private key");
        Pair { cert_pem: self.sign(&params, &key), key_pem: key_pem.to_owned() }
    }

    pub fn client(&self, common_name: &str, organization: &str, validity: Validity) -> Pair {
        self.pair(&client_params(common_name, organization, validity))
    }

    /// A serving certificate for host names, wildcards and addresses.
    pub fn server(&self, names: &[&str]) -> Pair {
        self.server_with_validity(names, Validity::fresh())
    }

    pub fn server_with_validity(&self, names: &[&str], validity: Validity) -> Pair {
        let names: Vec<String> = names.iter().map(ToString::to_string).collect();
        let mut params = params("stand-in", None, validity);
        params.subject_alt_names = CertificateParams::new(names).expect("names").subject_alt_names;
        params.extended_key_usages.push(ExtendedKeyUsagePurpose::ServerAuth);
        self.pair(&params)
    }

    /// etcd's JSON gateway calls its own server, and presents this certificate to it.
    pub fn etcd_server(&self, address: &str) -> Pair {
        let mut params = client_params("etcd", "etcd", Validity::fresh());
        params.subject_alt_names =
            CertificateParams::new([address.to_owned()]).expect("an address").subject_alt_names;
        params.extended_key_usages.push(ExtendedKeyUsagePurpose::ServerAuth);
        self.pair(&params)
    }

    /// The serving certificate that the cluster gives a kubelet.
    pub fn node_server(&self, name: &str) -> Pair {
        let subject = format!("system:node:{name}");
        let mut params = params(&subject, Some("system:nodes"), Validity::fresh());
        params.subject_alt_names =
            CertificateParams::new([name.to_owned()]).expect("a name").subject_alt_names;
        params.extended_key_usages.push(ExtendedKeyUsagePurpose::ServerAuth);
        self.pair(&params)
    }

    /// Whether this CA signed `certificate`, whatever its dates.
    pub fn issued(&self, certificate: &CertInfo) -> bool {
        let own = self.info();
        match (X509Certificate::from_der(&own.der), X509Certificate::from_der(&certificate.der)) {
            (Ok((_, ca)), Ok((_, leaf))) => {
                leaf.issuer() == ca.subject()
                    && leaf.verify_signature(Some(ca.public_key())).is_ok()
            }
            _ => false,
        }
    }

    fn pair(&self, params: &CertificateParams) -> Pair {
        let key = new_key();
        Pair { cert_pem: self.sign(params, &key), key_pem: key.serialize_pem() }
    }

    pub(crate) fn sign(&self, params: &CertificateParams, key: &impl PublicKeyData) -> String {
        let own_key = KeyPair::from_pem(self.key_pem()).expect("the CA's key");
        let issuer = Issuer::from_ca_cert_pem(self.cert_pem(), own_key).expect("a CA certificate");
        params.signed_by(key, &issuer).expect("a signature").pem()
    }
}

pub(crate) fn params(name: &str, group: Option<&str>, validity: Validity) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    if let Some(group) = group {
        params.distinguished_name.push(DnType::OrganizationName, group);
    }
    params.distinguished_name.push(DnType::CommonName, name);
    (params.not_before, params.not_after) = (validity.not_before, validity.not_after);
    params.is_ca = IsCa::ExplicitNoCa;
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    params
}

fn ca_params(name: &str, validity: Validity) -> CertificateParams {
    let mut params = params(name, None, validity);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.key_usages.push(KeyUsagePurpose::KeyCertSign);
    params
}

fn client_params(name: &str, group: &str, validity: Validity) -> CertificateParams {
    let mut params = params(name, Some(group), validity);
    params.extended_key_usages.push(ExtendedKeyUsagePurpose::ClientAuth);
    params
}

fn first_key(pem: &[u8]) -> Option<KeyPair> {
    KeyPair::try_from(&PrivateKeyDer::from_pem_slice(pem).ok()?).ok()
}

/// What a certificate says. Two are equal only if they are the same certificate.
#[derive(Clone, PartialEq, Eq)]
pub struct CertInfo {
    pub common_name: String,
    pub organization: Option<String>,
    pub validity: Validity,
    pub serial: String,
    pub client_auth: bool,
    public_key: Vec<u8>,
    der: Vec<u8>,
}

impl CertInfo {
    /// The first certificate in the text.
    pub fn from_pem(pem: impl AsRef<[u8]>) -> Option<Self> {
        let mut blocks =
            x509_parser::pem::Pem::iter_from_buffer(pem.as_ref()).map_while(Result::ok);
        Self::from_der(&blocks.find(|block| block.label == "CERTIFICATE")?.contents)
    }

    pub fn from_der(der: &[u8]) -> Option<Self> {
        let (_, parsed) = X509Certificate::from_der(der).ok()?;
        let (subject, dates) = (parsed.subject(), parsed.validity());
        let organization = subject.iter_organization().next().and_then(|o| o.as_str().ok());
        Some(Self {
            common_name: subject.iter_common_name().next()?.as_str().ok()?.to_owned(),
            organization: organization.map(str::to_owned),
            validity: Validity {
                not_before: dates.not_before.to_datetime(),
                not_after: dates.not_after.to_datetime(),
            },
            serial: hex::encode(parsed.raw_serial()),
            client_auth: parsed.extended_key_usage().ok()?.is_none_or(|u| u.value.client_auth),
            public_key: parsed.public_key().subject_public_key.data.to_vec(),
            der: der.to_vec(),
        })
    }

    /// Whether the first private key in the text belongs to this certificate.
    pub fn matches_key(&self, pem: impl AsRef<[u8]>) -> bool {
        first_key(pem.as_ref()).is_some_and(|key| key.public_key_raw() == self.public_key)
    }
}

impl std::fmt::Debug for CertInfo {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Validity { not_before, not_after } = self.validity;
        write!(f, "{} (serial {}, {not_before} to {not_after})", self.common_name, self.serial)
    }
}

/// Of the kind that kubelet makes.
pub(crate) fn new_key() -> KeyPair {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).expect("a key")
}
