//! etcd's members and their health, over the HTTP that its client port also speaks.

mod membership;

use std::time::Instant;

use http::Method;
use nodekeeper_core::control_plane::turns::Health;
use nodekeeper_core::{Result, Secret, text};
use serde::Deserialize;
use url::Url;

pub use self::membership::{Membership, Removal, https_url};
use crate::transport::{Proxies, Reply, Request, Rules, Tls, Transport};
use crate::{Service, health};

const MAX_REPLY: usize = 256 << 10;

/// Each call makes a new connection, since an open one outlives the certificates that it began with.
#[derive(Clone)]
pub struct Etcd {
    tls: Tls,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Member {
    /// Its ID, if it has never started and so has no name.
    pub name: String,
    /// Those that use TLS. A member that has never started has none.
    pub client_urls: Vec<Url>,
}

#[derive(Deserialize)]
struct MemberList {
    header: Header,
    members: Vec<ListedMember>,
}

#[derive(Deserialize)]
struct Header {
    cluster_id: Option<String>,
    member_id: String,
}

#[derive(Deserialize)]
struct ListedMember {
    #[serde(rename = "ID")]
    id: String,
    name: Option<String>,
    #[serde(rename = "clientURLs", default)]
    client_urls: Vec<String>,
    #[serde(rename = "peerURLs", default)]
    peer_urls: Vec<String>,
    #[serde(rename = "isLearner", default)]
    is_learner: bool,
}

#[derive(Deserialize)]
struct HealthReply {
    health: String,
    #[serde(default)]
    reason: String,
}

impl Etcd {
    /// `identity` is a client certificate and its key, as PEM.
    pub fn new(ca_pem: Vec<u8>, identity: Secret) -> Self {
        let identity = Some(identity);
        Self { tls: Tls { only_ca: ca_pem, rules: Rules::Cluster, identity, ..Tls::default() } }
    }

    /// All but the member at `url`. It answers with or without a quorum.
    pub async fn other_members(&self, url: &Url) -> Result<Vec<Member>> {
        let mut request = request(Method::POST, url, "/v3/cluster/member/list");
        request.body = b"{}".to_vec();
        let reply = self.send(request).await?;
        if !reply.status.is_success() {
            return Err(reply.peer.unexpected(reply.status));
        }
        others_in(&reply.body).ok_or_else(|| reply.peer.bad_reply("sent no list of its members"))
    }

    /// The member at `url` is well only if it can read through a quorum, and has no alarm.
    pub async fn health(&self, url: &Url) -> Health {
        let asked = Instant::now();
        match self.send(request(Method::GET, url, "/health")).await {
            Ok(reply) => health_in(&reply.body)
                .unwrap_or_else(|| Health::Unchecked(reply.peer.unexpected(reply.status).message)),
            Err(why) => health::without_reply(why, asked.elapsed()),
        }
    }

    async fn send(&self, request: Request) -> Result<Reply> {
        Transport::new(self.tls.clone(), Proxies::default()).send(request).await
    }
}

fn request(method: Method, member: &Url, path: &str) -> Request {
    let mut url = member.clone();
    url.set_path(path);
    Request::new(Service::Etcd, method, url, MAX_REPLY)
}

/// `None` unless it is a list that has the member which sent it.
fn others_in(body: &[u8]) -> Option<Vec<Member>> {
    let MemberList { header, mut members } = serde_json::from_slice(body).ok()?;
    members.remove(members.iter().position(|member| member.id == header.member_id)?);
    let mut others = Vec::new();
    for member in members {
        let urls = member.client_urls.iter().filter_map(|url| Url::parse(url).ok());
        others.push(Member {
            name: member.name.filter(|name| !name.is_empty()).unwrap_or(member.id),
            client_urls: urls.filter(|url| url.scheme() == "https").collect(),
        });
    }
    Some(others)
}

fn health_in(body: &[u8]) -> Option<Health> {
    let reply: HealthReply = serde_json::from_slice(body).ok()?;
    if reply.health == "true" {
        return Some(Health::Well);
    }
    let mut why = "it says that it is unhealthy".to_owned();
    if !reply.reason.is_empty() {
        why += &format!(" ({})", text::one_line(&reply.reason, 100));
    }
    Some(Health::Down(why))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_others_include_a_member_that_never_started() {
        let list = br#"{"header": {"member_id": "18446744073709551615"}, "members": [
            {"ID": "1", "name": "b", "clientURLs": ["http://b:2379", "https://b:2379"]},
            {"ID": "18446744073709551615", "name": "a", "clientURLs": ["https://a:2379"]},
            {"ID": "2", "peerURLs": ["https://c:2380"], "isLearner": true}]}"#;
        let b = Member { name: "b".into(), client_urls: vec!["https://b:2379".parse().unwrap()] };
        assert_eq!(
            others_in(list),
            Some(vec![b, Member { name: "2".into(), client_urls: vec![] }])
        );
    }

    #[test]
    fn a_list_without_its_sender_does_not_pass_for_a_lone_member() {
        assert_eq!(others_in(br#"{"header": {"member_id": "1"}, "members": []}"#), None);
        assert_eq!(others_in(b"{}"), None);
    }

    #[test]
    fn only_a_member_that_says_so_is_well() {
        assert_eq!(health_in(br#"{"health": "true"}"#), Some(Health::Well));
        let no_leader = health_in(br#"{"health": "false", "reason": "RAFT NO LEADER"}"#);
        assert!(matches!(no_leader, Some(Health::Down(why)) if why.contains("NO LEADER")));
        assert_eq!(health_in(b"ok"), None);
    }
}
