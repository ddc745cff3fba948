//! Keeps the node's name in the kernel, in `/etc/hostname` and in `/etc/hosts`.

use std::net::{IpAddr, Ipv4Addr};
use std::path::Path;
use std::time::Duration;

use nodekeeper_core::identity::Identity;
use nodekeeper_core::name::NodeName;
use nodekeeper_core::node::hosts;
use nodekeeper_core::node::naming::PinnedName;
use nodekeeper_core::{Problem, Result};

use crate::host::{Host, unreadable_as_absent};
use crate::node::name::{HOSTNAME, HOSTS, MAX_HOSTS_BYTES};
use crate::runtime::Context;
use crate::steps::reconciler::{FileReconciler, Reconciler};

/// What a missing `/etc/hosts` starts from.
const DEFAULT_HOSTS: &[u8] = b"127.0.0.1 localhost\n::1 localhost\n";
/// Debian's address for the hostname of a machine that has none.
const FALLBACK_ADDRESS: Ipv4Addr = Ipv4Addr::new(127, 0, 1, 1);
/// For this long after `/etc/hosts` is emptied, whoever emptied it is expected to fill it.
const TIME_TO_REFILL: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct HostnameKeeper {
    kernel: Reconciler,
    hostname_file: FileReconciler,
    hosts_file: FileReconciler,
    /// The kernel has had the node's name at some time since the start.
    has_set_kernel: bool,
}

impl HostnameKeeper {
    /// Returns what is wrong and does not keep kubelet from starting. It fails if a new node's
    /// kernel has never had the name.
    pub fn keep(
        &mut self,
        cx: &Context,
        identity: &Identity,
        pin: &PinnedName,
    ) -> Result<Vec<Problem>> {
        // The file comes first: when the kernel's name changes, NetworkManager puts back the file's.
        let hostname_file = self.keep_hostname_file(cx, &pin.name);
        let mut problems = Vec::new();
        match self.keep_kernel(cx, &pin.name) {
            Ok(()) => self.has_set_kernel = true,
            // A node that had joined already gives kubelet its name by a flag, and need not wait.
            Err(problem) if self.has_set_kernel || pin.adopted => problems.push(problem),
            Err(problem) => return Err(problem),
        }
        if let Err(problem) = hostname_file {
            problems.push(problem);
        }
        if let Err(problem) = self.keep_hosts_file(cx, identity, &pin.name) {
            problems.push(problem);
        }
        Ok(problems)
    }

    /// For a new name, whose first writes are not repairs and so are no sign of flapping.
    pub fn forget_repairs(&mut self) {
        *self = Self { has_set_kernel: self.has_set_kernel, ..Self::default() };
    }

    /// How long until it should be run again.
    pub fn wait(&self) -> Duration {
        self.kernel.wait().min(self.hostname_file.wait()).min(self.hosts_file.wait())
    }

    fn keep_kernel(&mut self, cx: &Context, name: &NodeName) -> Result<()> {
        // Under `--root` there is no kernel to tell: `/etc/hostname` stands for it.
        let is_right = !cx.host.is_live() || cx.host.os.hostname() == name.as_str();
        self.kernel.ensure(cx, "the hostname", is_right, || cx.host.os.set_hostname(name))
    }

    /// A file that gives the name in any way, say among comments, is left alone.
    fn keep_hostname_file(&mut self, cx: &Context, name: &NodeName) -> Result<()> {
        let path = Path::new(HOSTNAME);
        let line = unreadable_as_absent(cx.host.files.read_line(path))?;
        if line.as_deref() == Some(name.as_str()) {
            return self.hostname_file.accept(cx, path);
        }
        self.hostname_file.ensure_content(cx, path, format!("{name}\n").as_bytes())
    }

    fn keep_hosts_file(
        &mut self,
        cx: &Context,
        identity: &Identity,
        name: &NodeName,
    ) -> Result<()> {
        let path = Path::new(HOSTS);
        let address = address_for_name(identity);
        // The first run must leave the name resolving, so it waits for nobody.
        let is_first_run = cx.facts.name.is_none();
        self.hosts_file.ensure_edited(cx, path, MAX_HOSTS_BYTES, |old| match old {
            Some([]) if !is_first_run && was_just_modified(cx.host, path) => Vec::new(),
            Some(old) => hosts::with_name(old, address, name),
            None => hosts::with_name(DEFAULT_HOSTS, address, name),
        })
    }
}

fn address_for_name(identity: &Identity) -> IpAddr {
    match (identity.ipv4, identity.ipv6) {
        (Some(ipv4), _) => ipv4.into(),
        (None, Some(ipv6)) => ipv6.into(),
        (None, None) => FALLBACK_ADDRESS.into(),
    }
}

fn was_just_modified(host: &Host, path: &Path) -> bool {
    let Ok(Some(file)) = host.files.target(path) else { return false };
    let Ok(modified) = file.modified() else { return false };
    modified.elapsed().is_ok_and(|age| age < TIME_TO_REFILL)
}
