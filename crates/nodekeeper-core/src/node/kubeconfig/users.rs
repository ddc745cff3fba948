//! Lists all the users of a kubeconfig, and not only the one that its current context has.

use std::path::Path;

use super::mapping::{EntryKind, Mapping};
use super::{Context, User, read_document, read_user};
use crate::Result;
use crate::node::yaml;

#[derive(Clone, Debug, PartialEq)]
pub struct NamedUser {
    pub name: String,
    /// Whoever reads the file logs in as this user.
    pub is_in_use: bool,
    /// Only a certificate is looked for: a token counts as [`User::Other`].
    pub login: Result<User>,
}

/// In the file's order. An admission webhook's kubeconfig has no context, since the API server
/// picks a user by each webhook's address. All the users of such a file are in use.
pub fn users(path: &Path, bytes: &[u8]) -> Result<Vec<NamedUser>> {
    let document = read_document(path, bytes)?;
    let root = Mapping::new(path, &document);
    let context = Context::current(root).ok();
    let mut users = Vec::new();
    for (name, entry) in root.entries(EntryKind::User)? {
        let is_in_use = match &context {
            Some(context) => context.user.is_some_and(|user| user.index == entry.index),
            None => true,
        };
        users.push(NamedUser {
            name: name.to_owned(),
            is_in_use,
            login: read_user(entry.fields, None),
        });
    }
    Ok(users)
}

/// Whether a file of unknown purpose is a kubeconfig.
pub fn is_kubeconfig(bytes: &[u8]) -> bool {
    let Ok(document) = yaml::read(bytes) else { return false };
    let root = &document.value;
    root["kind"] == "Config" || (root["clusters"].is_array() && root["users"].is_array())
}

#[cfg(test)]
mod tests {
    use super::*;

    const USERS: &str =
        "users: [{name: a, user: {token: t}}, {name: b, user: {client-certificate: c}}]";

    fn in_use(text: &str) -> Vec<bool> {
        users("/k".as_ref(), text.as_bytes()).unwrap().iter().map(|user| user.is_in_use).collect()
    }

    #[test]
    fn the_current_user_is_in_use_and_without_a_context_all_are() {
        let context = "current-context: x\nclusters: [{name: c}]\n\
            contexts: [{name: x, context: {cluster: c, user: b}}]";
        assert_eq!(in_use(&format!("{USERS}\n{context}")), [false, true]);
        assert_eq!(in_use(USERS), [true, true]);
    }

    #[test]
    fn one_damaged_user_does_not_hide_the_others() {
        let users = users("/k".as_ref(), USERS.as_bytes()).unwrap();
        assert_eq!(users[0].login, Ok(User::Other));
        assert!(users[1].login.is_err());
    }
}
