//! Tells the issues of one CA, and puts a new certificate in an old one's place in a PEM text.

use nodekeeper_core::{Result, Secret};

use super::certificate::{LABEL, parse};
use super::{Certificate, pem};

impl Certificate {
    /// Whether it is a root: a CA that has signed itself.
    pub fn is_root(&self) -> bool {
        self.is_signed_by(self)
    }

    /// Whether it is `root`, or another issue of that CA.
    pub fn is_an_issue_of(&self, root: &Certificate) -> bool {
        let (Some(this), Some(other)) = (parse(self.der()), parse(root.der())) else {
            return false;
        };
        self.key_fingerprint() == root.key_fingerprint()
            && this.subject().as_raw() == other.subject().as_raw()
            && self.is_root()
    }
}

/// The same PEM text with `new` in place of the first issue of that CA, and without any further
/// one. The controller manager refuses a signing file that holds two certificates.
pub fn with_issue(text: &[u8], new: &Certificate) -> Result<Secret> {
    replace(text, new, |old| old.is_an_issue_of(new))
}

/// The same PEM text with `new` in place of `old`. Its key, its chain and any prose stay.
pub fn with_successor(text: &[u8], old: &Certificate, new: &Certificate) -> Result<Secret> {
    replace(text, new, |found| found == old)
}

fn replace(
    text: &[u8],
    new: &Certificate,
    is_old: impl Fn(&Certificate) -> bool,
) -> Result<Secret> {
    let old_text = pem::text_of(text);
    let mut new_text = Vec::new();
    let mut copied_to = 0;
    for block in pem::blocks(text)?.iter().filter(|block| block.label == LABEL) {
        if !is_old(&Certificate::from_der(block.der()?.expose())?) {
            continue;
        }
        new_text.push(&old_text[copied_to..block.span.start]);
        copied_to = block.span.end;
    }
    let Some((before, between)) = new_text.split_first() else {
        return Err(pem::invalid("it no longer holds that certificate"));
    };
    let new = new.to_pem();
    let parts = [&[*before, new.trim_end()], between, &[&old_text[copied_to..]]];
    Ok(Secret::new(parts.concat().concat()))
}
