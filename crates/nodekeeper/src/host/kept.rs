//! Copies of what a repair overwrites.

use std::path::Path;

use nodekeeper_core::Result;

use super::{FileSpec, Host, STATE_DIR};

const MAX_BYTES: usize = 64 << 20;

impl Host {
    /// Copies `path` to `overwritten/` in the state directory, in place of its last copy there.
    /// An empty file is not kept, and nor is one that `backup/` holds already.
    pub fn keep_overwritten(&self, path: &Path) -> Result<()> {
        let copy_in =
            |area| Path::new(STATE_DIR).join(area).join(path.strip_prefix("/").unwrap_or(path));
        if !self.entry(path)?.is_some_and(|old| old.is_file() && old.len() > 0) {
            return Ok(());
        }
        let content = self.read(path, MAX_BYTES)?.unwrap_or_default();
        if !self.holds(&copy_in("backup"), content.expose(), &FileSpec::PRIVATE) {
            self.write(&copy_in("overwritten"), content.expose(), &FileSpec::PRIVATE)?;
        }
        Ok(())
    }
}
