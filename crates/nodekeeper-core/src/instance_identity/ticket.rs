//! The ticket: a bootstrap token that may file a CSR, and by itself obtains nothing.

use crate::{Problem, Reason};

pub const GROUP: &str = "system:bootstrappers:nodekeeper";
/// Every bootstrap token is in this one too.
pub const BOOTSTRAPPERS: &str = "system:bootstrappers";
pub const ID_LENGTH: usize = 6;
pub const SECRET_LENGTH: usize = 16;

/// The ID and the secret, if `text` has a bootstrap token's form.
pub fn parts(text: &str) -> Option<(&str, &str)> {
    let fits = |part: &str, length| {
        part.len() == length && part.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit())
    };
    text.split_once('.').filter(|(id, secret)| fits(id, ID_LENGTH) && fits(secret, SECRET_LENGTH))
}

pub fn too_powerful() -> Problem {
    Problem::new(
        Reason::TicketTooPowerful,
        "the ticket can become any node with no proof: Kubernetes itself approves its CSRs, because it has the nodeclient permission",
        "find the binding with `kubectl get clusterrolebindings -o wide | grep :nodeclient`, and have it name a narrower group than system:bootstrappers; the ticket must be in no group but system:bootstrappers:nodekeeper",
    )
}
