//! Who etcd's members are, which of them answer, and the removal of one.

use std::time::Instant;

use http::{Method, StatusCode};
use nodekeeper_core::control_plane::turns::Health;
use nodekeeper_core::member_replacement::{Member, MemberId, Response};
use nodekeeper_core::{Problem, Reason, Result, text};
use serde::Deserialize;
use serde_json::{Value, json};
use url::Url;

use super::{Etcd, request};
use crate::health;
use crate::transport::Reply;

/// One member's view, which is stale if that member is cut off from the others.
#[derive(Clone, Debug)]
pub struct Membership {
    pub cluster_id: String,
    /// The member whose view it is.
    pub sender: MemberId,
    pub members: Vec<Member>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Removal {
    Done,
    AlreadyGone,
    /// etcd refuses for some seconds after each change, and while it doubts its quorum.
    Refused(Problem),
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
struct Status {
    header: Header,
    /// Such as its alarms.
    #[serde(default)]
    errors: Vec<String>,
}

impl Etcd {
    /// The member at `url` answers with or without a quorum.
    pub async fn membership(&self, url: &Url) -> Result<Membership> {
        let reply = self.post(url, "/v3/cluster/member/list", &json!({})).await?;
        if !reply.status.is_success() {
            return Err(reply.peer.unexpected(reply.status));
        }
        membership_in(&reply.body)
            .ok_or_else(|| reply.peer.bad_reply("sent no list of its members"))
    }

    /// A member is silent only if it is so at each of its client URLs.
    pub async fn probe(&self, member: &Member) -> Response {
        let mut response = Response::Silent;
        for url in &member.client_urls {
            match self.probe_at(url, member.id).await {
                Response::Silent => {}
                unchecked @ Response::Unchecked(_) => response = unchecked,
                answer => return answer,
            }
        }
        response
    }

    async fn probe_at(&self, url: &str, id: MemberId) -> Response {
        let Some(url) = https_url(url) else {
            return Response::Unchecked(format!("{} is no https URL", text::quoted(url)));
        };
        let asked = Instant::now();
        let reply = match self.post(&url, "/v3/maintenance/status", &json!({})).await {
            Ok(reply) => reply,
            Err(why) => {
                return match health::without_reply(why, asked.elapsed()) {
                    Health::Unchecked(why) => Response::Unchecked(why),
                    _ => Response::Silent,
                };
            }
        };
        let Ok(Status { header, errors }) = serde_json::from_slice(&reply.body) else {
            return Response::Unchecked(reply.peer.bad_reply("sent no status").message);
        };
        if header.member_id.parse() != Ok(id.0) {
            return Response::Unchecked(format!("another member answers at {url}"));
        }
        match self.health(&url).await {
            Health::Well => Response::Well,
            _ if errors.iter().any(|error| error.contains("no leader")) => Response::Leaderless,
            _ if !errors.is_empty() => {
                Response::Unwell(format!("it reports {}", text::one_line(&errors.join(", "), 200)))
            }
            Health::Down(why) | Health::Unchecked(why) => Response::Unwell(why),
        }
    }

    /// Asks the member `through`. After an error the removal may or may not have happened.
    pub async fn remove(&self, id: MemberId, through: &Member) -> Result<Removal> {
        let Some(url) = through.client_urls.iter().find_map(|url| https_url(url)) else {
            let message = format!("the etcd member {through} has no https URL");
            return Err(Problem::new(Reason::EtcdUnchecked, message, "see its manifest"));
        };
        let body = json!({ "ID": id.0.to_string() });
        let reply = self.post(&url, "/v3/cluster/member/remove", &body).await?;
        removal_in(reply.status, &reply.body).ok_or_else(|| reply.peer.unexpected(reply.status))
    }

    async fn post(&self, url: &Url, path: &str, body: &Value) -> Result<Reply> {
        let mut request = request(Method::POST, url, path);
        request.body = body.to_string().into_bytes();
        self.send(request).await
    }
}

/// Without TLS, anything could answer in a member's name.
pub fn https_url(text: &str) -> Option<Url> {
    Url::parse(text).ok().filter(|url| url.scheme() == "https")
}

/// `None` unless it is a list that has the member which sent it.
fn membership_in(body: &[u8]) -> Option<Membership> {
    let MemberList { header, members: listed } = serde_json::from_slice(body).ok()?;
    if !listed.iter().any(|member| member.id == header.member_id) {
        return None;
    }
    let mut members = Vec::new();
    for member in listed {
        members.push(Member {
            id: MemberId(member.id.parse().ok()?),
            name: member.name.filter(|name| !name.is_empty()),
            peer_urls: member.peer_urls,
            client_urls: member.client_urls,
            is_learner: member.is_learner,
        });
    }
    let sender = MemberId(header.member_id.parse().ok()?);
    Some(Membership { cluster_id: header.cluster_id?, sender, members })
}

fn removal_in(status: StatusCode, body: &[u8]) -> Option<Removal> {
    let body: Value = serde_json::from_slice(body).ok()?;
    if status == StatusCode::OK && body["header"].is_object() {
        return Some(Removal::Done);
    }
    let words = body["message"].as_str().or(body["error"].as_str())?;
    // An unknown path has the same status and code.
    if status == StatusCode::NOT_FOUND && words.contains("member not found") {
        return Some(Removal::AlreadyGone);
    }
    Some(Removal::Refused(Problem::new(
        Reason::EtcdMemberInTheWay,
        format!("etcd refused the removal: {}", text::one_line(words, 200)),
        "it is tried again; if this lasts, see etcd's log",
    )))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_keeps_the_largest_id_and_a_learner_that_never_started() {
        let list =
            br#"{"header": {"cluster_id": "7", "member_id": "18446744073709551615"}, "members": [
            {"ID": "18446744073709551615", "name": "a", "peerURLs": ["https://a:2380"]},
            {"ID": "2", "peerURLs": ["https://c:2380"], "isLearner": true}]}"#;
        let members = membership_in(list).unwrap().members;
        assert_eq!(members[0].id.to_string(), "ffffffffffffffff");
        assert_eq!(members[1].to_string(), "2 (never started, a learner, at https://c:2380)");
        let stranger = br#"{"header": {"cluster_id": "7", "member_id": "1"}, "members": []}"#;
        assert!(membership_in(stranger).is_none());
    }

    #[test]
    fn only_etcds_own_404_means_that_the_member_is_gone() {
        let removal = |status, body: &str| removal_in(status, body.as_bytes());
        assert_eq!(removal(StatusCode::OK, r#"{"header": {}}"#), Some(Removal::Done));
        assert_eq!(removal(StatusCode::OK, "{}"), None);
        let gone = r#"{"message": "etcdserver: member not found", "code": 5}"#;
        assert_eq!(removal(StatusCode::NOT_FOUND, gone), Some(Removal::AlreadyGone));
        for (status, body) in [
            (StatusCode::NOT_FOUND, r#"{"message": "Not Found", "code": 5}"#),
            (StatusCode::SERVICE_UNAVAILABLE, r#"{"error": "etcdserver: unhealthy cluster"}"#),
        ] {
            assert!(matches!(removal(status, body), Some(Removal::Refused(_))), "{body}");
        }
    }
}
