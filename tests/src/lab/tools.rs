//! Finds the tools that `tests/tools/install` put in place, and skips a test that lacks one.

use std::env;
use std::ffi::OsString;
use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use super::package::Release;

/// Something without which a test cannot run.
#[derive(Clone, Copy, Debug)]
pub enum Need {
    Root,
    Program(&'static str),
    /// The Kubernetes binaries and etcd.
    Kubernetes,
    /// The binaries of the minor version before, which only `tests/run --long` installs.
    PreviousKubernetes,
    /// The programs of nodekeeper's last release, which only `tests/run --long` builds.
    PreviousRelease,
    /// The root file system of the booted node, and the program that boots it.
    NodeRoot,
    /// OpenTofu, and the providers of the Terraform example.
    OpenTofu,
    /// A deb of the binary under test, which is built for the occasion.
    Package(Release),
}

impl Need {
    /// The option of `tests/run` that installs it.
    fn tier(self) -> &'static str {
        match self {
            Need::PreviousKubernetes | Need::PreviousRelease => "--long",
            _ => "--all",
        }
    }

    fn unmet(self) -> Option<String> {
        let absent =
            |path: PathBuf| (!path.exists()).then(|| format!("{} is missing", path.display()));
        match self {
            Need::Root => (!nix::unistd::geteuid().is_root()).then(|| "it needs root".into()),
            Need::Program(name) => find(name).is_none().then(|| format!("{name} is not on PATH")),
            Need::Kubernetes => {
                absent(kubernetes_dir().join("kube-scheduler")).or(Need::Program("etcd").unmet())
            }
            Need::PreviousKubernetes => {
                absent(programs_of(&previous_kubernetes_version()).join("kube-scheduler"))
            }
            Need::PreviousRelease => absent(previous_release("nodekeeper"))
                .map(|why| why + "; it is built from git's history, which a shallow clone lacks"),
            Need::NodeRoot => {
                absent(node_root().join(".recipe")).or(Need::Program("systemd-nspawn").unmet())
            }
            Need::OpenTofu => absent(cache().join("opentofu/.recipe")),
            Need::Package(release) => Need::Program("dpkg-deb").unmet().or_else(|| {
                release.build();
                None
            }),
        }
    }
}

/// Whether the test can go on. If not it has been [`skip`]ped: `if !require(&[…]) { return }`.
#[must_use]
pub fn require(needs: &[Need]) -> bool {
    for need in needs {
        if let Some(why) = need.unmet() {
            skip(&format!("{why} (run `tests/run {}` as root)", need.tier()));
            return false;
        }
    }
    true
}

/// Says why the current test does not run. Under `CI=true` that is a failure.
pub fn skip(why: &str) {
    let test = test_name();
    assert!(env::var("CI").as_deref() != Ok("true"), "{test} cannot run: {why}");
    // Not `eprintln!`: the harness would hide it, since the test goes on to pass.
    let _ = writeln!(std::io::stderr(), "SKIPPED {test}: {why}");
}

/// The harness names each test's thread after the test.
pub(super) fn test_name() -> String {
    std::thread::current().name().expect("called from a test's own thread").to_owned()
}

/// Where tools are kept between runs, outside the checkout.
pub fn cache() -> PathBuf {
    env::var_os("XDG_CACHE_HOME")
        .filter(|dir| !dir.is_empty())
        .map_or_else(|| env::home_dir().expect("a home directory").join(".cache"), PathBuf::from)
        .join("nodekeeper-tests")
}

/// Waits for one of `count` locks of this name. It holds against other processes too, until the
/// file is dropped.
pub(super) fn lock_one_of(name: &str, count: usize) -> File {
    loop {
        for number in 1..=count {
            let path = cache().join(format!("{name}-{number}.lock"));
            let file = File::create(path).expect("a lock file");
            if file.try_lock().is_ok() {
                return file;
            }
        }
        std::thread::sleep(Duration::from_millis(250));
    }
}

/// PATH with the cache on it, so that `cargo test --features all` finds the installed tools.
pub(super) fn search_path() -> OsString {
    let mut path = cache().join("bin").into_os_string();
    path.push(":");
    path.push(env::var_os("PATH").unwrap_or_default());
    path.push(":/usr/sbin:/sbin");
    path
}

fn find(name: &str) -> Option<PathBuf> {
    env::split_paths(&search_path()).map(|dir| dir.join(name)).find(|path| path.is_file())
}

/// The path of a program that the test has [`require`]d.
pub fn program(name: &str) -> PathBuf {
    find(name).unwrap_or_else(|| panic!("{name} is not on PATH: run `tests/run --all`"))
}

/// The Kubernetes under test: `NODEKEEPER_TEST_KUBERNETES`, or the pinned one.
pub fn kubernetes_version() -> String {
    env::var("NODEKEEPER_TEST_KUBERNETES").unwrap_or_else(|_| pinned("default_kubernetes"))
}

/// The Kubernetes that an upgrade starts from.
pub fn previous_kubernetes_version() -> String {
    pinned("previous_kubernetes")
}

/// The path of `nodekeeper` or `nodekeeper-approver`, as it was in the last release.
pub fn previous_release(program: &str) -> PathBuf {
    cache().join(format!("nodekeeper-{}", pinned("previous_release"))).join(program)
}

fn pinned(setting: &str) -> String {
    let mut settings = include_str!("../../tools/settings").lines();
    let version = settings.find_map(|line| line.strip_prefix(setting)?.strip_prefix('='));
    version.expect("a version in tests/tools/settings").to_owned()
}

pub fn kubernetes_dir() -> PathBuf {
    programs_of(&kubernetes_version())
}

/// The directory with the programs of this version of Kubernetes.
pub(super) fn programs_of(version: &str) -> PathBuf {
    cache().join(format!("kubernetes-{version}"))
}

/// The nodes' root file system: the Debian release in `NODEKEEPER_TEST_DEBIAN`, or this machine's.
pub(super) fn node_root() -> PathBuf {
    match env::var("NODEKEEPER_TEST_DEBIAN") {
        Ok(release) if !release.is_empty() => cache().join(format!("node-root-{release}")),
        _ => cache().join("node-root"),
    }
}
