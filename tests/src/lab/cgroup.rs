//! A control group for one container, so that several can boot side by side.

use std::fs;
use std::path::{Path, PathBuf};

/// The same group in each hierarchy that systemd manages. Dropping it removes it.
pub(super) struct Cgroup(Vec<PathBuf>);

impl Cgroup {
    pub fn create() -> Cgroup {
        let name = format!("nodekeeper-lab-{:016x}", fastrand::u64(..));
        let own = fs::read_to_string("/proc/self/cgroup").expect("/proc is mounted");
        let hierarchies =
            [("0::", ""), ("0::", "/unified"), (":name=systemd:", "/systemd")].into_iter();
        let dirs = hierarchies.filter_map(|(label, mount)| {
            let (_, parent) = own.lines().find_map(|line| line.split_once(label))?;
            let parent = PathBuf::from(format!("/sys/fs/cgroup{mount}{parent}"));
            parent.join("cgroup.procs").exists().then(|| parent.join(&name))
        });
        let cgroup = Cgroup(dirs.collect());
        for dir in &cgroup.0 {
            fs::create_dir(dir).unwrap_or_else(|error| panic!("{}: {error}", dir.display()));
        }
        cgroup
    }

    /// Shell commands that move the shell into the group.
    pub fn enter_script(&self) -> String {
        self.0.iter().map(|dir| format!("echo 0 >'{}/cgroup.procs'; ", dir.display())).collect()
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        self.0.iter().for_each(|dir| remove(dir));
    }
}

/// A group's files go with it, but its subgroups must go first.
fn remove(dir: &Path) {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path());
    entries.filter(|path| path.is_dir()).for_each(|subgroup| remove(&subgroup));
    let _ = fs::remove_dir(dir);
}
