//! Whether the control plane's clients and servers can verify one another, by Go's rules.

use std::net::IpAddr;

use url::{Host, Url};

use super::component::Component;
use super::usage::Usages;
use crate::cert::info::CertInfo;
use crate::cert::verification::{Refusal, Verification};
use crate::status::condition::{Condition, State};
use crate::{Problem, Reason};

const ADD_CA: &str = "give it the CA that signed that certificate, then restart what reads it";
const ADD_NAME: &str = "make that certificate anew with the name";

/// One peer's check of another's certificate.
pub struct Check {
    /// The file whose CAs are trusted, as in `scheduler.conf`.
    pub verifier: String,
    /// The name of the certificate that is shown to it.
    pub certificate: String,
    /// The name that a client dials, if the certificate must have it.
    pub host: Option<String>,
    /// The control plane stops if the check fails.
    pub is_needed: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    Trusted,
    /// What is wrong, worded to follow "cannot verify X:".
    Refused {
        why: String,
        remedy: &'static str,
    },
    Unknown(String),
}

impl Check {
    pub fn outcome(&self, verification: Verification, certificate: &CertInfo) -> Outcome {
        match (verification, &self.host) {
            (Verification::Unknown(why), _) => {
                Outcome::Unknown(format!("the signature of {}: {why}", self.certificate))
            }
            (Verification::Refused(Refusal::UnknownAuthority), _) => {
                Outcome::Refused { why: "none of the trusted CAs signed it".into(), remedy: ADD_CA }
            }
            (Verification::Refused(refusal), _) => {
                Outcome::Refused { why: refusal.to_string(), remedy: "make that certificate anew" }
            }
            (Verification::Trusted(_), Some(host)) if !certificate.is_valid_for(host) => {
                Outcome::Refused { why: format!("it is not valid for {host}"), remedy: ADD_NAME }
            }
            (Verification::Trusted(_), _) => Outcome::Trusted,
        }
    }
}

/// One condition for each certificate and cause, which names all that refuse it. Where the control
/// plane works on regardless, the condition is `ok`.
pub fn refusals(outcomes: &[(Check, Outcome)]) -> Vec<Condition> {
    let mut conditions = Vec::new();
    for (check, outcome) in outcomes {
        let Outcome::Refused { why, remedy } = outcome else { continue };
        let mut alike = Vec::new();
        for (other, its_outcome) in outcomes {
            if other.certificate == check.certificate && its_outcome == outcome {
                alike.push(other);
            }
        }
        let verifiers: Vec<&str> = alike.iter().map(|one| one.verifier.as_str()).collect();
        let message =
            format!("{} cannot verify {}: {why}", verifiers.join(", "), check.certificate);
        let state = if alike.iter().any(|one| one.is_needed) { State::Degraded } else { State::Ok };
        let condition = Condition {
            state,
            detail: Problem::new(Reason::ControlPlaneUntrusted, message, remedy),
        };
        if !conditions.contains(&condition) {
            conditions.push(condition);
        }
    }
    conditions
}

/// The name that this node's API server must have for a client of `server`. `None` for another port
/// of the loopback address: a proxy there may lead anywhere.
pub fn api_server_name(server: &Url, usages: &Usages) -> Option<String> {
    let api_server = usages.settings_of(Component::ApiServer)?;
    let own_port = api_server.secure_address(Component::ApiServer)?.port();
    if is_loopback(server) && server.port_or_known_default() != Some(own_port) {
        return None;
    }
    server.host_str().map(str::to_owned)
}

/// Whether the API server serves an SNI certificate with these `names` to a client that asks for
/// `host`. Without names, those in the certificate count. A client of an address asks for none.
pub fn is_served_for(host: &str, names: &[String], certificate: &CertInfo) -> bool {
    if names.is_empty() {
        let is_address = host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
        return !is_address && certificate.is_valid_for(host);
    }
    let wildcard = host.split_once('.').map(|(_, domain)| format!("*.{domain}"));
    names.iter().any(|name| name.eq_ignore_ascii_case(host) || Some(name) == wildcard.as_ref())
}

/// The name by which the API server dials this node's etcd. `None` if it uses only other members.
pub fn local_etcd_name(usages: &Usages) -> Option<String> {
    let etcd = usages.settings_of(Component::Etcd)?;
    let mut own = urls(etcd.value("listen-client-urls"));
    own.extend(urls(etcd.value("advertise-client-urls")));
    let is_own = |url: &&Url| {
        own.iter()
            .any(|own| own.port() == url.port() && (is_loopback(url) || own.host() == url.host()))
    };
    let dialled = urls(usages.settings_of(Component::ApiServer)?.value("etcd-servers"));
    dialled.iter().find(is_own)?.host_str().map(str::to_owned)
}

/// Whether the API server lets a front proxy with this `certificate` speak for users.
pub fn is_allowed_as_front_proxy(certificate: &CertInfo, usages: &Usages) -> bool {
    let Some(api_server) = usages.settings_of(Component::ApiServer) else { return true };
    let lists = api_server.values("requestheader-allowed-names");
    let allowed: Vec<&str> =
        lists.flat_map(|list| list.split(',')).filter(|name| !name.is_empty()).collect();
    allowed.is_empty()
        || certificate.subject.common_name.as_deref().is_some_and(|name| allowed.contains(&name))
}

/// The TLS URLs in a list.
fn urls(list: Option<&str>) -> Vec<Url> {
    let all = list.unwrap_or_default().split(',').filter_map(|url| Url::parse(url).ok());
    all.filter(|url| url.scheme() == "https").collect()
}

fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cert::info::San;
    use crate::cert::samples::{T, issued};
    use crate::control_plane::samples::usages;

    fn serving(name: &str) -> CertInfo {
        CertInfo { sans: vec![San::Dns(name.into())], ..issued(T, 60) }
    }

    fn checked(verifier: &str, host: &str, verification: Verification) -> (Check, Outcome) {
        let check = Check {
            verifier: verifier.into(),
            certificate: "apiserver".into(),
            host: Some(host.into()),
            is_needed: verifier != "admin.conf",
        };
        let outcome = check.outcome(verification, &serving("api"));
        (check, outcome)
    }

    #[test]
    fn each_cause_is_told_once_and_is_an_alarm_only_if_a_pod_is_affected() {
        let trusted = || Verification::Trusted(vec!["ca".into()]);
        let refused = || Verification::Refused(Refusal::UnknownAuthority);
        let conditions = refusals(&[
            checked("a.conf", "api", refused()),
            checked("b.conf", "api", refused()),
            checked("c.conf", "api", trusted()),
            checked("d.conf", "api", Verification::Unknown("an odd curve".into())),
            checked("admin.conf", "lb", trusted()),
        ]);
        let told: Vec<_> = conditions.iter().map(|one| (one.state, &*one.detail.message)).collect();
        assert_eq!(
            told,
            [
                (
                    State::Degraded,
                    "a.conf, b.conf cannot verify apiserver: none of the trusted CAs signed it"
                ),
                (State::Ok, "admin.conf cannot verify apiserver: it is not valid for lb"),
            ]
        );
    }

    #[test]
    fn a_name_is_checked_unless_a_local_proxy_is_in_between() {
        let usages = usages(&["command: [kube-apiserver]"]);
        let name = |url: &str| api_server_name(&url.parse().unwrap(), &usages);
        assert_eq!(name("https://lb.example:443"), Some("lb.example".into()));
        assert_eq!(name("https://127.0.0.1:6443"), Some("127.0.0.1".into()));
        assert_eq!(name("https://localhost:8443"), None);
    }

    #[test]
    fn an_sni_certificate_is_served_by_its_given_names_or_else_its_own() {
        let certificate = serving("a.example");
        assert!(is_served_for("a.example", &[], &certificate));
        assert!(is_served_for("b.example", &["*.example".into()], &certificate));
        assert!(!is_served_for("a.example", &["b.example".into()], &certificate));
    }

    #[test]
    fn a_front_proxy_needs_one_of_the_allowed_names_if_there_are_any() {
        let is_allowed = |names: &str| {
            let api_server =
                format!("command: [kube-apiserver, '--requestheader-allowed-names={names}']");
            is_allowed_as_front_proxy(&issued(T, 60), &usages(&[&api_server]))
        };
        assert_eq!(["", "b,system:node:a", "b"].map(is_allowed), [true, true, false]);
    }

    #[test]
    fn only_a_member_that_the_api_server_dials_is_checked() {
        let name = |servers: &str| {
            let api_server = format!("command: [kube-apiserver, '--etcd-servers={servers}']");
            let etcd = "command: [etcd, '--advertise-client-urls=https://10.0.0.1:2379']";
            local_etcd_name(&usages(&[&api_server, etcd]))
        };
        assert_eq!(name("https://127.0.0.1:2379"), Some("127.0.0.1".into()));
        assert_eq!(name("https://10.0.0.2:2379,https://10.0.0.1:2379"), Some("10.0.0.1".into()));
        assert_eq!(name("https://10.0.0.2:2379,https://127.0.0.1:4001"), None);
    }
}
