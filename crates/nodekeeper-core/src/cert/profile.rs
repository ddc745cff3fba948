//! What a certificate must be. One profile makes the request, and checks the answer.

use std::time::Duration;

use super::info::{CertInfo, San, Subject, Usages};
use crate::name::NodeName;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CertProfile {
    pub subject: Subject,
    pub sans: Vec<San>,
    pub usages: Usages,
    /// What to ask for; `None` leaves it to the signer.
    pub lifetime: Option<Duration>,
}

impl CertProfile {
    /// The profile of kubelet's client certificate: exactly what Kubernetes approves by itself.
    pub fn kubelet_client(name: &NodeName, lifetime: Option<Duration>) -> Self {
        let subject = Subject {
            common_name: Some(format!("system:node:{name}")),
            organizations: vec!["system:nodes".into()],
        };
        Self { subject, sans: Vec::new(), usages: Usages { client: true, server: false }, lifetime }
    }

    /// For a node that has the CA's key, and asks the cluster before it joins.
    pub fn joining_administrator() -> Self {
        let subject = Subject {
            common_name: Some("nodekeeper-join".into()),
            organizations: vec!["system:masters".into()],
        };
        let usages = Usages { client: true, server: false };
        Self { subject, sans: Vec::new(), usages, lifetime: None }
    }

    /// The profile of a certificate that differs from `certificate` only in its key and its dates.
    pub fn like(certificate: &CertInfo) -> Self {
        Self {
            subject: certificate.subject.clone(),
            sans: certificate.sans.clone(),
            usages: certificate.usages,
            lifetime: Some(certificate.dates.life()),
        }
    }

    /// Whose certificate this is: the node's name, or else the whole common name.
    pub fn holder(&self) -> &str {
        let name = self.subject.common_name.as_deref().unwrap_or_default();
        name.strip_prefix("system:node:").unwrap_or(name)
    }

    /// Whether `certificate` is this holder's, whatever else it says.
    pub fn is_holder_of(&self, certificate: &CertInfo) -> bool {
        match (&self.subject.common_name, &certificate.subject.common_name) {
            (Some(wanted), Some(given)) => wanted.eq_ignore_ascii_case(given),
            (None, None) => true,
            _ => false,
        }
    }

    /// Checks a newly issued certificate. The error says how it falls short of the profile.
    pub fn check(&self, certificate: &CertInfo) -> Result<(), String> {
        if !self.is_holder_of(certificate) {
            return Err(format!("it does not name {}", self.holder()));
        }
        let organizations = &self.subject.organizations;
        if certificate.subject.organizations != *organizations {
            return Err(format!("its organization is not {}", organizations.join(", ")));
        }
        if self.usages.client && !certificate.usages.client {
            return Err("it is not for client authentication".into());
        }
        if self.usages.server && !certificate.usages.server {
            return Err("it is not for server authentication".into());
        }
        if !self.sans.iter().all(|name| certificate.sans.contains(name)) {
            return Err("it lacks a name or an address that was asked for".into());
        }
        if certificate.is_ca {
            return Err("it is a CA's certificate".into());
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cert::samples::{T, issued, profile};

    #[test]
    fn an_answer_must_have_the_subject_and_usage_that_were_asked_for() {
        type Flaw = fn(&mut CertInfo);
        let flaws: [(Flaw, &str); 4] = [
            (|one| one.subject.common_name = Some("system:node:b".into()), "does not name a"),
            (|one| one.subject.organizations.push("system:masters".into()), "organization"),
            (|one| one.usages.client = false, "client authentication"),
            (|one| one.is_ca = true, "a CA's"),
        ];
        assert_eq!(profile().check(&issued(T, 100)), Ok(()));
        for (flaw, words) in flaws {
            let mut certificate = issued(T, 100);
            flaw(&mut certificate);
            assert!(profile().check(&certificate).unwrap_err().contains(words), "{words}");
        }
    }

    #[test]
    fn a_profile_like_a_certificate_insists_on_its_names_and_usages() {
        let mut server = issued(T, 1000);
        server.usages.server = true;
        server.sans = vec![San::Dns("kubernetes".into()), San::Ip([10, 96, 0, 1].into())];
        let like = CertProfile::like(&server);
        assert_eq!((like.check(&server), like.lifetime), (Ok(()), Some(Duration::from_secs(1000))));
        assert!(like.check(&CertInfo { sans: server.sans[..1].into(), ..server.clone() }).is_err());
        server.usages.server = false;
        assert!(like.check(&server).is_err());
    }
}
