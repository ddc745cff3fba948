//! What a dry run would have changed.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Mutex;

use nodekeeper_core::text;

use super::{FileSpec, Host, STATE_DIR};

#[derive(Default)]
pub struct Plan(Mutex<BTreeSet<String>>);

impl Plan {
    /// Notes a change, worded to follow "would".
    pub fn note(&self, change: impl Into<String>) {
        crate::lock(&self.0).insert(change.into());
    }

    pub fn changes(&self) -> Vec<String> {
        crate::lock(&self.0).iter().cloned().collect()
    }

    pub(super) fn note_write(&self, host: &Host, path: &Path, content: &[u8], spec: &FileSpec) {
        if path.starts_with(STATE_DIR) {
            return;
        }
        let (name, old) = (text::one_line(&path.to_string_lossy(), 1000), host.metadata(path));
        let verb = if old.is_some() { "replace" } else { "create" };
        // A file that its owner hid from other users may hold a secret that we know nothing of.
        if spec.secret || old.is_some_and(|old| old.mode() & 0o004 == 0) {
            return self
                .note(format!("{verb} {name} ({} bytes, content not shown)", content.len()));
        }
        let old = host.read(path, 16 << 20).ok().flatten().unwrap_or_default();
        let (old, new) = (String::from_utf8_lossy(old.expose()), String::from_utf8_lossy(content));
        let mut options = diffy::DiffOptions::new();
        options.set_original_filename(name.clone()).set_modified_filename(name.clone());
        let diff = options.create_patch(&old, &new).to_string();
        let diff = diff.replace(|c: char| c.is_control() && !matches!(c, '\n' | '\t'), "");
        self.note(format!("{verb} {name}\n{}", diff.trim_end()));
    }
}
