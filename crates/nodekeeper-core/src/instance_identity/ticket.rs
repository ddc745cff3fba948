//! The ticket: a bootstrap token that may file a CSR, and by itself obtains nothing.

use crate::{Problem, Reason, text};

pub const GROUP: &str = "system:bootstrappers:nodekeeper";
/// Every bootstrap token is in this one too.
pub const BOOTSTRAPPERS: &str = "system:bootstrappers";
pub const ID_LENGTH: usize = 6;
pub const SECRET_LENGTH: usize = 16;

/// Whether `text` has the form of a bootstrap token: an ID, a dot and a secret.
pub fn is_well_formed(text: &str) -> bool {
    let Some((id, secret)) = text.split_once('.') else { return false };
    is_token_part(id, ID_LENGTH) && is_token_part(secret, SECRET_LENGTH)
}

/// The ticket in a file's content, or what is wrong with that content, without repeating any of it.
/// The case is folded as the agent folds it in its configuration.
pub fn from_file(content: &[u8]) -> Result<String, &'static str> {
    let ticket = text::decode(content)?.trim().to_ascii_lowercase();
    if ticket.is_empty() {
        return Err("it is empty");
    }
    if !is_well_formed(&ticket) {
        return Err(
            "it does not hold one ticket alone, which is 6 letters or digits, a dot and 16 more",
        );
    }
    Ok(ticket)
}

fn is_token_part(part: &str, length: usize) -> bool {
    part.len() == length && part.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit())
}

/// The problem of a cluster that approves a ticket's CSRs by itself.
pub fn too_powerful() -> Problem {
    Problem::new(
        Reason::TicketTooPowerful,
        "the ticket can become any node with no proof: Kubernetes itself approves its CSRs, because it has the nodeclient permission",
        "narrow the binding that `kubectl get clusterrolebindings -o wide | grep :nodeclient` \
         shows to a group that the ticket is not in",
    )
}
