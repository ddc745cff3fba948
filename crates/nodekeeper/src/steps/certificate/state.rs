//! What the certificate step must still know after a crash.

use std::ops::{Deref, DerefMut};

use nodekeeper_core::cert::renewal::{Cooldown, IssuerKind};
use nodekeeper_core::cert::restart::LoadedCert;
use nodekeeper_core::identity::InstanceId;
use nodekeeper_core::name::NodeName;
use nodekeeper_core::{Problem, Result, Time};
use nodekeeper_crypto::pki::PrivateKey;
use serde::{Deserialize, Serialize};

use crate::host::{Host, Record};

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RenewalState {
    pub pending: Option<Pending>,
    #[serde(rename = "hold")]
    pub cooldown: Option<Cooldown>,
    #[serde(rename = "held")]
    pub loaded: Option<LoadedCert>,
    /// The fingerprint of the last certificate that we, not kubelet, made current.
    pub installed: Option<String>,
    /// The fingerprint of the last one signed with the CA key.
    pub stopgap: Option<String>,
}

impl Record for RenewalState {
    const FILE: &'static str = "certificate.json";
}

/// The one outstanding CSR.
#[derive(Clone, Serialize, Deserialize)]
pub struct Pending {
    pub name: String,
    pub node: NodeName,
    #[serde(with = "pem")]
    pub key: PrivateKey,
    pub requester: IssuerKind,
    /// The fingerprint of the certificate that was in use when it was made.
    pub replaces: Option<String>,
    #[serde(with = "time::serde::rfc3339")]
    pub created: Time,
}

impl Pending {
    pub fn new(
        node: &NodeName,
        requester: IssuerKind,
        replaces: Option<String>,
        created: Time,
    ) -> Self {
        let key = PrivateKey::generate();
        // The name follows from the key, so that sending it twice makes one CSR.
        let name = format!("nodekeeper-{:.200}-{:.16}", node.as_str(), key.fingerprint());
        Self { name, node: node.clone(), key, requester, replaces, created }
    }
}

pub struct StateFile {
    data: RenewalState,
    instance: InstanceId,
    pub unreadable: Option<Problem>,
}

impl StateFile {
    pub fn load(host: &Host, instance: &InstanceId) -> Self {
        let stored = host.load::<RenewalState>();
        let unreadable = stored.as_ref().err().cloned();
        let data = stored.ok().flatten().and_then(|stored| stored.of(instance)).unwrap_or_default();
        Self { data, instance: instance.clone(), unreadable }
    }

    pub fn save(&self, host: &Host) -> Result<()> {
        host.save(&self.instance, &self.data)
    }
}

impl Deref for StateFile {
    type Target = RenewalState;

    fn deref(&self) -> &RenewalState {
        &self.data
    }
}

impl DerefMut for StateFile {
    fn deref_mut(&mut self) -> &mut RenewalState {
        &mut self.data
    }
}

mod pem {
    use nodekeeper_core::Secret;
    use serde::{Deserialize, Deserializer, Serializer};

    use super::PrivateKey;

    pub fn serialize<S: Serializer>(key: &PrivateKey, output: S) -> Result<S::Ok, S::Error> {
        output.serialize_str(&String::from_utf8_lossy(key.to_pem().expose()))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(input: D) -> Result<PrivateKey, D::Error> {
        PrivateKey::from_pem(Secret::new(String::deserialize(input)?).expose())
            .map_err(serde::de::Error::custom)
    }
}
