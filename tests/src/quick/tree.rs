//! A scratch root. Paths are written as the node sees them: `/etc/hosts`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, Permissions};
use std::io::ErrorKind;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use tempfile::{NamedTempFile, TempDir};

/// Removed when dropped.
pub struct Tree(TempDir);

impl Tree {
    pub(super) fn empty() -> Self {
        Self(TempDir::with_prefix("nodekeeper-").expect("a scratch directory"))
    }

    pub fn root(&self) -> &Path {
        self.0.path()
    }

    /// Where `path` really is.
    pub fn path(&self, path: &str) -> PathBuf {
        self.root().join(path.trim_start_matches('/'))
    }

    /// Makes the directories above it, and replaces the file in one step, with mode 0644.
    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        let staged = NamedTempFile::new_in(self.root()).expect("a file to stage in");
        fs::write(&staged, content).expect("room for a file");
        fs::set_permissions(&staged, Permissions::from_mode(0o644)).expect("a file of our own");
        staged.persist(self.make_room(path)).unwrap_or_else(|error| panic!("{path}: {error}"));
    }

    /// Makes `path` a symbolic link, in one step. `target` is stored as given.
    pub fn link(&self, path: &str, target: &str) {
        let staged = tempfile::Builder::new().make_in(self.root(), |at| symlink(target, at));
        let made = staged.expect("a link").persist(self.make_room(path));
        made.unwrap_or_else(|error| panic!("{path}: {error}"));
    }

    fn make_room(&self, path: &str) -> PathBuf {
        let real = self.path(path);
        fs::create_dir_all(real.parent().expect("a file's path")).expect("its directory");
        real
    }

    /// The file that a link leads to, inside the root; or `path` itself if it is no link.
    pub fn follow(&self, path: &str) -> String {
        match fs::read_link(self.path(path)) {
            Ok(target) => self.follow(&Path::new(path).with_file_name(target).to_string_lossy()),
            Err(_) => path.to_owned(),
        }
    }

    pub fn try_read(&self, path: &str) -> Option<String> {
        let content = fs::read(self.path(&self.follow(path))).ok()?;
        Some(String::from_utf8_lossy(&content).into_owned())
    }

    #[track_caller]
    pub fn read(&self, path: &str) -> String {
        match self.try_read(path) {
            Some(content) => content,
            None => panic!("cannot read {path} among {:#?}", self.snapshot().paths()),
        }
    }

    /// True of a dangling link too.
    pub fn exists(&self, path: &str) -> bool {
        self.path(path).symlink_metadata().is_ok()
    }

    /// A file, a link or a whole directory.
    #[track_caller]
    pub fn remove(&self, path: &str) {
        let real = self.path(path);
        // A running agent may put a file back before its directory is gone.
        let removed =
            super::eventually(&format!("{path} to be empty"), || {
                match fs::remove_file(&real).or_else(|_| fs::remove_dir_all(&real)) {
                    Err(error) if error.kind() == ErrorKind::DirectoryNotEmpty => Err(error),
                    outcome => Ok(outcome),
                }
            });
        removed.unwrap_or_else(|error| panic!("cannot remove {path}: {error}"));
    }

    #[track_caller]
    pub fn mode(&self, path: &str) -> u32 {
        let metadata = self.path(&self.follow(path)).metadata();
        metadata.unwrap_or_else(|error| panic!("{path}: {error}")).mode() & 0o7777
    }

    pub fn set_mode(&self, path: &str, mode: u32) {
        fs::set_permissions(self.path(path), Permissions::from_mode(mode)).expect("a file");
    }

    /// The names in a directory, sorted; none if it is absent.
    pub fn list(&self, dir: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(dir)).into_iter().flatten().flatten();
        let mut names: Vec<_> = entries.map(|e| e.file_name().to_string_lossy().into()).collect();
        names.sort();
        names
    }

    pub fn snapshot(&self) -> Snapshot {
        let (mut entries, mut dirs) = (BTreeMap::new(), vec![String::new()]);
        while let Some(dir) = dirs.pop() {
            for path in self.list(&dir).iter().map(|name| format!("{dir}/{name}")) {
                let real = self.path(&path);
                // A running agent's staged files come and go.
                let Ok(meta) = real.symlink_metadata() else { continue };
                let mut entry = Entry { mode: meta.mode(), written: None, content: vec![] };
                if meta.is_dir() {
                    dirs.push(path.clone());
                } else {
                    entry.written = Some((meta.ino(), meta.mtime(), meta.mtime_nsec()));
                }
                if meta.is_file() {
                    entry.content = fs::read(real).unwrap_or_default();
                }
                entries.insert(path, entry);
            }
        }
        Snapshot(entries)
    }
}

/// Everything in a tree at one moment.
#[derive(Clone)]
pub struct Snapshot(BTreeMap<String, Entry>);

#[derive(Clone, PartialEq, Eq)]
struct Entry {
    mode: u32,
    /// Inode and time, which give away a rewrite with the same content.
    written: Option<(u64, i64, i64)>,
    content: Vec<u8>,
}

impl Snapshot {
    /// Files, links and sockets; not directories.
    pub fn paths(&self) -> Vec<&str> {
        self.0.iter().filter(|(_, e)| e.written.is_some()).map(|(path, _)| path.as_str()).collect()
    }

    /// The files that hold this text.
    pub fn holding(&self, text: &str) -> Vec<&str> {
        let holds = |path: &&str| String::from_utf8_lossy(&self.0[*path].content).contains(text);
        self.paths().into_iter().filter(holds).collect()
    }

    /// Only `dir` and what is below it.
    #[must_use]
    pub fn under(mut self, dir: &str) -> Self {
        self.0.retain(|path, _| Path::new(path).starts_with(dir));
        self
    }

    /// All but `dir` and what is below it.
    #[must_use]
    pub fn without(mut self, dir: &str) -> Self {
        self.0.retain(|path, _| !Path::new(path).starts_with(dir));
        self
    }

    /// A line for each path that was added, removed or written to on the way to `later`.
    pub fn changes(&self, later: &Self) -> Vec<String> {
        let paths: BTreeSet<_> = self.0.keys().chain(later.0.keys()).collect();
        let change = |path: &String| match (self.0.get(path), later.0.get(path)) {
            (None, _) => Some(format!("added {path}")),
            (_, None) => Some(format!("removed {path}")),
            (before, after) => (before != after).then(|| format!("changed {path}")),
        };
        paths.into_iter().filter_map(change).collect()
    }

    #[track_caller]
    pub fn assert_same(&self, later: &Self) {
        let changes = self.changes(later);
        assert!(changes.is_empty(), "expected no change, but: {changes:#?}");
    }
}
