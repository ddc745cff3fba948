//! Follows links, and maps the node's paths to real ones.
//!
//! A *real* path is one that this process can give to the kernel. It differs from the node's own
//! path under `--root`.

use std::fs;
use std::io;
use std::path::{Component, Path, PathBuf};

use nodekeeper_core::Result;

use super::FileSystem;
use super::deadline::LOOKUP_TIMEOUT;
use super::mounts::MountTable;
use crate::host::errors::unreadable;

/// The kernel's own limit for one path.
const MAX_LINKS: usize = 40;

impl FileSystem {
    /// `path` with every link followed as the node would follow it, so never out of `--root`.
    /// The file need not exist. It fails only on a mount that hangs.
    pub fn follow(&self, path: &Path) -> Result<PathBuf> {
        self.follow_links(path).map_err(|error| unreadable(path, &error))
    }

    /// Whether both paths lead to one place, once links are followed.
    pub fn is_same_file(&self, one: &Path, other: &Path) -> bool {
        one == other || matches!((self.follow(one), self.follow(other)), (Ok(a), Ok(b)) if a == b)
    }

    /// The real path of the entry at `path`. A link in its last component is not followed.
    pub fn real(&self, path: &Path) -> Result<PathBuf> {
        self.real_entry(path).map_err(|error| unreadable(path, &error))
    }

    /// The real path of the file or directory that `path` leads to.
    pub fn real_target(&self, path: &Path) -> Result<PathBuf> {
        Ok(self.under_root(&self.follow(path)?))
    }

    /// What to watch for a change to the file at `path`: that path, and where it leads. On a mount
    /// that hangs only the first is known.
    pub fn paths_to_watch(&self, path: &Path) -> Vec<PathBuf> {
        match self.follow(path) {
            Ok(target) => vec![path.to_owned(), target],
            Err(_) => vec![path.to_owned()],
        }
    }

    /// Names the directory `dir`, which need not exist, by its file system and its place in that.
    /// Links and bind mounts give one directory many paths, and only one such location.
    pub fn locate_dir(&self, dir: &Path) -> Result<PathBuf> {
        let real = self.real_target(dir)?;
        match MountTable::current().holding(&real) {
            Some(mount) => Ok(mount.location_of(&real)),
            None => Ok(real),
        }
    }

    /// The same for a file. A link at `path` itself is not followed.
    pub fn locate(&self, path: &Path) -> Result<PathBuf> {
        let dir = self.locate_dir(path.parent().unwrap_or(path))?;
        Ok(dir.join(path.file_name().unwrap_or_default()))
    }

    /// [`Self::real`], for a caller that words the error itself.
    pub(super) fn real_entry(&self, path: &Path) -> io::Result<PathBuf> {
        let followed = match (path.parent(), path.file_name()) {
            (Some(parent), Some(name)) => self.follow_links(parent)?.join(name),
            _ => self.follow_links(path)?,
        };
        Ok(self.under_root(&followed))
    }

    /// The real path of a `path` that has no link on its way.
    pub(super) fn under_root(&self, path: &Path) -> PathBuf {
        match &self.root {
            Some(root) => root.join(path.strip_prefix("/").unwrap_or(path)),
            None => path.to_owned(),
        }
    }

    /// Walks `path` one component at a time. A link's target takes the place of its name.
    pub(super) fn follow_links(&self, path: &Path) -> io::Result<PathBuf> {
        let mut walked = PathBuf::from("/");
        let mut remaining = path.to_owned();
        let mut links_followed = 0;
        loop {
            let mut components = remaining.components();
            let Some(component) = components.next() else { return Ok(walked) };
            let mut rest = components.as_path().to_owned();
            match component {
                Component::Normal(name) => match self.link_target(&walked.join(name))? {
                    Some(target) if links_followed < MAX_LINKS => {
                        links_followed += 1;
                        rest = target.join(rest);
                    }
                    _ => walked.push(name),
                },
                Component::ParentDir => {
                    walked.pop();
                }
                Component::RootDir => walked = PathBuf::from("/"),
                Component::CurDir | Component::Prefix(_) => {}
            }
            remaining = rest;
        }
    }

    /// What the link at `path` says; `None` if no link can be read there.
    fn link_target(&self, path: &Path) -> io::Result<Option<PathBuf>> {
        let real = self.under_root(path);
        let target = match self.with_deadline(real, LOOKUP_TIMEOUT, |real| fs::read_link(real)) {
            Ok(target) => target,
            Err(error) if error.kind() == io::ErrorKind::TimedOut => return Err(error),
            Err(_) => return Ok(None),
        };
        // A link that was made from outside the tree starts with the path of `--root`.
        if let Some(root) = &self.root
            && let Ok(inside) = target.strip_prefix(root)
        {
            return Ok(Some(Path::new("/").join(inside)));
        }
        Ok(Some(target))
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;
    use crate::host::scratch;

    #[test]
    fn links_never_lead_out_of_the_root() {
        let (root, host) = scratch();
        symlink("/etc", root.path().join("absolute")).unwrap();
        symlink("../../../etc", root.path().join("relative")).unwrap();
        for path in ["/absolute/hosts", "/relative/hosts", "/../etc/hosts"] {
            assert_eq!(host.files.real(Path::new(path)), Ok(root.path().join("etc/hosts")));
        }
    }
}
