//! Which mount a path lies on, learnt from the kernel's table and so without touching the mount.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs::File;
use std::io::{Read, Seek};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::Host;
use crate::lock;

/// File systems with no disk or server behind them.
const IN_MEMORY: [&str; 5] = ["tmpfs", "ramfs", "devtmpfs", "proc", "sysfs"];

pub(super) struct Mount {
    id: u64,
    /// `major:minor`, which every mount of one file system shares.
    pub device: String,
    /// The directory of that file system which is mounted.
    root: PathBuf,
    pub point: PathBuf,
    pub in_memory: bool,
}

/// By the mount that each lies on, if any, and where.
#[derive(Default)]
pub(super) struct MountTable(BTreeMap<Option<u64>, BTreeMap<OsString, Mount>>);

impl MountTable {
    /// As it is now, to the millisecond: one run of a step asks a thousand times. Empty without `/proc`.
    pub fn current() -> Arc<Self> {
        static LAST: Mutex<Option<(File, Arc<MountTable>, Instant)>> = Mutex::new(None);
        let mut last = lock(&LAST);
        if let Some((file, table, checked)) = &mut *last {
            if checked.elapsed() < Duration::from_millis(1) {
                return Arc::clone(table);
            }
            *checked = Instant::now();
            let mut changes = [PollFd::new(file.as_fd(), PollFlags::POLLPRI)];
            if poll(&mut changes, PollTimeout::ZERO) == Ok(0) {
                return Arc::clone(table);
            }
        }
        let file = last.take().map(|(file, ..)| file);
        *last = file.or_else(|| File::open("/proc/self/mountinfo").ok()).and_then(|mut file| {
            let mut text = Vec::new();
            file.rewind().and_then(|()| file.read_to_end(&mut text)).ok()?;
            Some((file, Arc::new(Self::parse(&text)), Instant::now()))
        });
        last.as_ref().map(|(_, table, _)| Arc::clone(table)).unwrap_or_default()
    }

    fn parse(mountinfo: &[u8]) -> Self {
        let mounts: Vec<_> =
            mountinfo.split(|byte| *byte == b'\n').filter_map(parse_line).collect();
        let ids: BTreeSet<_> = mounts.iter().map(|(_, mount)| mount.id).collect();
        let mut table = Self::default();
        for (parent, mount) in mounts {
            let parent = Some(parent).filter(|parent| *parent != mount.id && ids.contains(parent));
            table.0.entry(parent).or_default().insert(mount.point.clone().into(), mount);
        }
        table
    }

    /// `path` must have no link on its way. A mount that another one covers is never found.
    pub fn holding(&self, path: &Path) -> Option<&Mount> {
        let (mut found, mut way) = (None::<&Mount>, PathBuf::with_capacity(path.as_os_str().len()));
        for part in path.components() {
            way.push(part);
            while let Some(mount) =
                self.0.get(&found.map(|mount| mount.id)).and_then(|on| on.get(way.as_os_str()))
            {
                found = Some(mount);
            }
        }
        found
    }
}

fn parse_line(line: &[u8]) -> Option<(u64, Mount)> {
    let fields: Vec<_> = line.split(|byte| *byte == b' ').collect();
    let text = |field: usize| str::from_utf8(fields.get(field)?).ok();
    let kind = text(fields.iter().position(|field| *field == b"-")? + 1)?;
    let mount = Mount {
        id: text(0)?.parse().ok()?,
        device: text(2)?.to_owned(),
        root: unescape(fields.get(3)?),
        point: unescape(fields.get(4)?),
        in_memory: IN_MEMORY.contains(&kind),
    };
    Some((text(1)?.parse().ok()?, mount))
}

/// The kernel writes white space and backslashes as three octal digits.
fn unescape(field: &[u8]) -> PathBuf {
    let mut parts = field.split(|byte| *byte == b'\\');
    let mut bytes = parts.next().unwrap_or_default().to_vec();
    for part in parts {
        let (digits, rest) = part.split_at(part.len().min(3));
        bytes.extend(u8::from_str_radix(&String::from_utf8_lossy(digits), 8));
        bytes.extend(rest);
    }
    OsString::from_vec(bytes).into()
}

impl Host {
    /// Names the directory `dir`, which need not exist, by its file system and its place in that.
    /// Links and bind mounts give one directory many paths, and only one location.
    pub fn locate_dir(&self, dir: &Path) -> PathBuf {
        let real = self.under_root(&self.follow(dir));
        match MountTable::current().holding(&real) {
            Some(Mount { device, root, point, .. }) => Path::new(device)
                .join(root.strip_prefix("/").unwrap_or(root))
                .join(real.strip_prefix(point).unwrap_or(&real)),
            None => real,
        }
    }

    /// The same for a file. A link at `path` itself is not followed.
    pub fn locate(&self, path: &Path) -> PathBuf {
        self.locate_dir(path.parent().unwrap_or(path)).join(path.file_name().unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_lies_on_the_mount_that_the_kernel_would_reach() {
        let table = MountTable::parse(
            b"31 20 0:40 / /mnt/covered rw - nfs4 server:/ rw\n\
              20 1 259:1 / / rw shared:1 - xfs /dev/root rw\n\
              32 20 0:41 / /mnt rw - tmpfs tmpfs rw\n\
              33 20 0:42 / /srv/a\\040b rw - autofs systemd-1 rw\n\
              34 33 0:43 /export /srv/a\\040b rw - nfs4 server:/ rw\n",
        );
        let device = |path: &str| table.holding(path.as_ref()).unwrap().device.as_str();
        assert_eq!(device("/etc/hosts"), "259:1");
        assert_eq!(device("/mnt/covered/file"), "0:41");
        assert_eq!(device("/srv/a b/file"), "0:43");
        assert_eq!(device("/srv/a bc"), "259:1");
    }
}
