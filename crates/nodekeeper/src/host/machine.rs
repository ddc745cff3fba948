//! The machine itself: its hostname, its firmware's ID, its accounts, and the one-writer lock.

use std::fs::{File, TryLockError};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use nix::unistd::{Group, User};
use nodekeeper_core::config::Account;
use nodekeeper_core::name::NodeName;
use nodekeeper_core::node::machine::Machine;
use nodekeeper_core::{Problem, Reason, Result, text};

use super::{Host, RUN_DIR, unwritable};

impl Host {
    /// The kernel's hostname; under a root, the one in its `/etc/hostname`.
    pub fn hostname(&self) -> String {
        let name = match self.is_live() {
            true => nix::unistd::gethostname().ok().map(|name| name.to_string_lossy().into_owned()),
            false => self.read_line(Path::new("/etc/hostname")),
        };
        name.unwrap_or_default()
    }

    /// Does nothing under a root.
    pub fn set_hostname(&self, name: &NodeName) -> Result<()> {
        match &self.plan {
            _ if !self.is_live() => Ok(()),
            Some(plan) => {
                plan.note(format!("set the kernel hostname to {name}"));
                Ok(())
            }
            None => nix::unistd::sethostname(name.as_str()).map_err(|error| {
                let message = format!("cannot set the kernel hostname to {name}: {error}");
                let remedy = "run as root with CAP_SYS_ADMIN and without ProtectHostname=, or set \
                              [node] set_hostname = false";
                Problem::new(Reason::HostnameNotSet, message, remedy)
            }),
        }
    }

    /// The DMI product UUID, which tells one instance from another without a network.
    pub fn product_uuid(&self) -> Option<String> {
        self.read_line(Path::new("/sys/class/dmi/id/product_uuid"))
            .map(|id| id.to_ascii_lowercase())
    }

    pub fn machine(&self) -> Machine {
        let tag = self.read_line(Path::new("/sys/class/dmi/id/board_asset_tag"));
        Machine {
            instance_id: tag.and_then(|tag| tag.parse().ok()),
            product_uuid: self.product_uuid(),
        }
    }

    pub fn uid(&self, user: &Account) -> Result<u32> {
        self.account(user, "user", "/etc/passwd", |name| {
            Some(User::from_name(name).ok()??.uid.as_raw())
        })
    }

    pub fn gid(&self, group: &Account) -> Result<u32> {
        self.account(group, "group", "/etc/group", |name| {
            Some(Group::from_name(name).ok()??.gid.as_raw())
        })
    }

    /// A root's own accounts come before those of the machine that builds it.
    fn account(
        &self,
        account: &Account,
        kind: &str,
        table: &str,
        nss: fn(&str) -> Option<u32>,
    ) -> Result<u32> {
        let name = match account {
            Account::Id(id) => return Ok(*id),
            Account::Name(name) => name.trim(),
        };
        let in_root = || {
            let table = self.read(Path::new(table), 16 << 20).ok()??;
            let table = String::from_utf8_lossy(table.expose());
            let line = table.lines().find(|line| line.split(':').next() == Some(name))?;
            line.split(':').nth(2)?.parse().ok()
        };
        let id = name.parse().ok().or_else(|| (!self.is_live()).then(in_root).flatten());
        id.or_else(|| nss(name)).ok_or_else(|| {
            let message = format!("there is no {kind} {} on this node", text::quoted(name));
            Problem::new(
                Reason::UnknownOwner,
                message,
                format!("create the {kind}, or give its number"),
            )
        })
    }

    /// Makes this process the only writer, for as long as the file stays open.
    pub fn lock(&self) -> Result<File> {
        self.make_dir(Path::new(RUN_DIR))?;
        let path = Path::new(RUN_DIR).join("lock");
        let file = File::options().append(true).create(true).mode(0o600).open(self.real(&path));
        let file = file.map_err(|error| unwritable(&path, &error))?;
        match file.try_lock() {
            Ok(()) => Ok(file),
            Err(TryLockError::Error(error)) => Err(unwritable(&path, &error)),
            Err(TryLockError::WouldBlock) => Err(Problem::new(
                Reason::AgentRunning,
                format!("another nodekeeper is running and holds {}", path.display()),
                "stop it first, or have it apply everything again with `systemctl reload nodekeeper`",
            )),
        }
    }
}
