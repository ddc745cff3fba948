//! The joins that an approver holds or has denied.

use std::collections::BTreeMap;

use serde::Serialize;
use time::serde::rfc3339;

use crate::Time;

/// A request for a kubelet's client certificate that was answered, and that no node sent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Join {
    /// The name that it asks for. `None` if the request is malformed.
    pub node: Option<String>,
    pub csr: String,
    #[serde(with = "rfc3339")]
    pub created: Time,
    pub state: JoinState,
    /// The approver's words.
    pub reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum JoinState {
    Held,
    Denied,
    Approved,
}

/// Newest first. A node tries again and again, so only its newest request counts.
pub fn held_or_denied(mut joins: Vec<Join>) -> Vec<Join> {
    joins.sort_by_key(|join| (join.created, join.state == JoinState::Approved));
    let mut newest = BTreeMap::new();
    for join in joins {
        newest.insert(join.node.clone(), join);
    }
    let mut joins: Vec<Join> = newest.into_values().collect();
    joins.retain(|join| join.state != JoinState::Approved);
    joins.sort_by_key(|join| std::cmp::Reverse(join.created));
    joins
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::JoinState::*;
    use super::*;
    use crate::fleet::samples::NOW;

    fn join(node: &str, second: u64, state: JoinState) -> Join {
        let created = NOW + Duration::from_secs(second);
        Join { node: Some(node.into()), csr: String::new(), created, state, reason: String::new() }
    }

    #[test]
    fn a_node_is_listed_once_and_not_after_it_was_let_in() {
        let joins = vec![
            join("a", 2, Held),
            join("a", 1, Denied),
            join("b", 3, Approved),
            join("b", 3, Denied),
            join("c", 1, Approved),
            join("c", 4, Denied),
        ];
        assert_eq!(held_or_denied(joins), [join("c", 4, Denied), join("a", 2, Held)]);
    }
}
