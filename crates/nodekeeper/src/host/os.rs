//! What the operating system knows: the hostname, the firmware's IDs, and the accounts.

use std::path::Path;

use nix::unistd::{Group, User, getegid, geteuid};
use nodekeeper_core::config::{Account, Asset};
use nodekeeper_core::name::NodeName;
use nodekeeper_core::node::machine::Machine;
use nodekeeper_core::{Problem, Reason, Result, text};

use super::{FileSpec, FileSystem};

const MAX_ACCOUNT_TABLE_BYTES: usize = 16 << 20;

#[derive(Clone)]
pub struct Os {
    /// Only files in `/etc` and `/sys` are read, which are always waited for.
    files: FileSystem,
}

impl Os {
    pub(super) fn new(files: &FileSystem) -> Self {
        Self { files: files.without_deadlines() }
    }

    /// The kernel's hostname; under a root, the one in its `/etc/hostname`.
    pub fn hostname(&self) -> String {
        if !self.files.is_live() {
            return self.first_line("/etc/hostname").unwrap_or_default();
        }
        nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned()
    }

    /// Does nothing under a root.
    pub fn set_hostname(&self, name: &NodeName) -> Result<()> {
        if !self.files.is_live() {
            return Ok(());
        }
        if let Some(plan) = self.files.plan() {
            plan.note(format!("set the kernel hostname to {name}"));
            return Ok(());
        }
        nix::unistd::sethostname(name.as_str()).map_err(|error| {
            let message = format!("cannot set the kernel hostname to {name}: {error}");
            let remedy = "run as root with CAP_SYS_ADMIN and without ProtectHostname=";
            Problem::new(Reason::HostnameNotSet, message, remedy)
        })
    }

    /// The DMI product UUID, which tells one instance from another without a network.
    pub fn product_uuid(&self) -> Option<String> {
        let uuid = self.first_line("/sys/class/dmi/id/product_uuid")?;
        Some(uuid.to_ascii_lowercase())
    }

    /// What the firmware says about which instance this is.
    pub fn machine(&self) -> Machine {
        let asset_tag = self.first_line("/sys/class/dmi/id/board_asset_tag");
        Machine {
            instance_id: asset_tag.and_then(|tag| tag.parse().ok()),
            product_uuid: self.product_uuid(),
        }
    }

    /// The asset's mode, owner and group. By default a file belongs to the agent's own user.
    pub fn spec_of(&self, asset: &Asset) -> Result<FileSpec> {
        let uid = match &asset.owner {
            Some(owner) => self.id_of(owner, AccountKind::User)?,
            None => geteuid().as_raw(),
        };
        let gid = match &asset.group {
            Some(group) => self.id_of(group, AccountKind::Group)?,
            None => getegid().as_raw(),
        };
        Ok(FileSpec { mode: Some(asset.mode.0), uid: Some(uid), gid: Some(gid), secret: true })
    }

    fn id_of(&self, account: &Account, kind: AccountKind) -> Result<u32> {
        let name = match account {
            Account::Id(id) => return Ok(*id),
            Account::Name(name) => name.trim(),
        };
        if let Ok(id) = name.parse() {
            return Ok(id);
        }
        // A root's own accounts come before those of the machine that builds it.
        if !self.files.is_live()
            && let Some(id) = self.id_in_table(name, kind)
        {
            return Ok(id);
        }
        kind.id_from_nss(name).ok_or_else(|| {
            let word = kind.word();
            let message = format!("there is no {word} {} on this node", text::quoted(name));
            let remedy = format!("create the {word}");
            Problem::new(Reason::UnknownOwner, message, remedy)
        })
    }

    /// Both tables have lines that start `name:password:id`.
    fn id_in_table(&self, name: &str, kind: AccountKind) -> Option<u32> {
        let Ok(Some(table)) = self.files.read(kind.table(), MAX_ACCOUNT_TABLE_BYTES) else {
            return None;
        };
        let table = String::from_utf8_lossy(table.expose());
        let line = table.lines().find(|line| line.split(':').next() == Some(name))?;
        line.split(':').nth(2)?.parse().ok()
    }

    /// `None` also if the file cannot be read.
    fn first_line(&self, path: &str) -> Option<String> {
        self.files.read_line(Path::new(path)).unwrap_or(None)
    }
}

#[derive(Clone, Copy)]
enum AccountKind {
    User,
    Group,
}

impl AccountKind {
    fn word(self) -> &'static str {
        match self {
            Self::User => "user",
            Self::Group => "group",
        }
    }

    fn table(self) -> &'static Path {
        match self {
            Self::User => Path::new("/etc/passwd"),
            Self::Group => Path::new("/etc/group"),
        }
    }

    fn id_from_nss(self, name: &str) -> Option<u32> {
        match self {
            Self::User => User::from_name(name).unwrap_or(None).map(|user| user.uid.as_raw()),
            Self::Group => Group::from_name(name).unwrap_or(None).map(|group| group.gid.as_raw()),
        }
    }
}
