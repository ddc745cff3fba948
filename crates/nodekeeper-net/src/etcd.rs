//! etcd's health and its members, over the HTTP that its client port also speaks.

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
    fn only_a_member_that_says_so_is_well() {
        assert_eq!(health_in(br#"{"health": "true"}"#), Some(Health::Well));
        let no_leader = health_in(br#"{"health": "false", "reason": "RAFT NO LEADER"}"#);
        assert!(matches!(no_leader, Some(Health::Down(why)) if why.contains("NO LEADER")));
        assert_eq!(health_in(b"ok"), None);
    }
}
