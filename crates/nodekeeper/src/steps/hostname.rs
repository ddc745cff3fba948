//! Pins the node's one name, and keeps the kernel, `/etc/hostname` and `/etc/hosts` to it.

use std::net::{IpAddr, Ipv4Addr};
use std::path::Path;
use std::time::Duration;

use nodekeeper_core::condition::{Condition, StepName};
use nodekeeper_core::config::Config;
use nodekeeper_core::identity::Identity;
use nodekeeper_core::name::NodeName;
use nodekeeper_core::naming::{self, Decision, Pin, Seen};
use nodekeeper_core::{Problem, Reason, Result, hosts, text};

use super::mender::Mender;
use crate::agent::{Cycle, Report, Step};
use crate::host::credentials::Credentials;
use crate::host::{FileSpec, Host, Record};

pub const HOSTNAME: &str = "/etc/hostname";
pub const HOSTS: &str = "/etc/hosts";
/// Room for the longest block lists that people keep there.
pub const MAX_HOSTS_BYTES: usize = 16 << 20;
/// While this file is there, the gate keeps kubelet from starting again.
pub const FOREIGN_MARK: &str = "/run/nodekeeper/foreign-credentials";

impl Record for Pin {
    const FILE: &'static str = "name.json";
}

/// The pin on disk, by whose it is.
#[derive(Default)]
pub struct Pins {
    own: Option<Pin>,
    baked: Option<Pin>,
    unreadable: Option<Problem>,
}

impl Pins {
    pub fn load(host: &Host, identity: &Identity) -> Self {
        match host.load::<Pin>() {
            Ok(Some(stored)) if stored.instance_id == identity.instance_id => {
                Self { own: Some(stored.data), ..Self::default() }
            }
            Ok(stored) => Self { baked: stored.map(|stored| stored.data), ..Self::default() },
            Err(problem) => Self { unreadable: Some(problem), ..Self::default() },
        }
    }

    /// The name that this node has or should get. Reads only.
    pub fn decide(
        &self,
        host: &Host,
        config: &Config,
        identity: &Identity,
        credentials: Option<&Credentials>,
    ) -> Result<Decision> {
        let os_hostname = host.hostname();
        let certified = credentials.and_then(|credentials| match self.own {
            // An earlier pair in the store may be from before a change of name.
            Some(_) => credentials.current_name(),
            None => credentials.certified_name(host),
        });
        let joined =
            credentials.filter(|credentials| credentials.is_joined() && self.own.is_none());
        let running_as = joined.and_then(|_| host.kubelet()?.args.node_name(&os_hostname));
        if let Some(Err(problem)) = joined.map(|credentials| &credentials.kubeconfig)
            && certified.is_none()
            && running_as.is_none()
        {
            // It may hold a certificate, and guessing wrong would rename a joined node.
            return Err(problem.clone().about("cannot tell whether the node has a name already"));
        }
        naming::decide(&Seen {
            identity,
            policy: &config.node.name,
            os_hostname: &os_hostname,
            pin: self.own.as_ref(),
            baked: self.baked.as_ref(),
            certified: certified.as_ref(),
            running_as: running_as.as_ref(),
        })
    }
}

pub fn foreign(name: &NodeName, remedy: &str) -> Problem {
    let message = format!("kubelet's credentials are for {name}, which is another instance");
    Problem::new(Reason::ForeignCredentials, message, remedy)
}

/// For a hostname that is not the node's name, and is not ours to change.
pub fn left(hostname: &str, name: &NodeName) -> Problem {
    let message = format!(
        "the hostname {} is left as it is, and differs from the node's name {name}",
        text::quoted(hostname)
    );
    let remedy = format!(
        "none is needed if kubelet has --hostname-override; else `hostnamectl set-hostname {name}`"
    );
    Problem::new(Reason::NameMismatch, message, remedy)
}

#[derive(Default)]
pub struct Hostname {
    pins: Option<Pins>,
    kernel: Mender,
    file: Mender,
    hosts: Mender,
    /// The kernel has had the name.
    is_set: bool,
    /// Says why the node is no longer joined, until it joins again.
    set_aside: Option<Problem>,
}

impl Step for Hostname {
    fn cycle(&mut self, cx: &Cycle) -> Report {
        let Some(identity) = &cx.facts.identity else {
            return Report::waiting_for(StepName::Identity);
        };
        let mut credentials = Credentials::read(cx.host, &cx.config.kubelet);
        if self.pins.get_or_insert_with(|| Pins::load(cx.host, identity)).own.is_none() {
            // Missing a joined node's credentials now would rename it for good.
            let args = cx.host.kubelet().map(|kubelet| kubelet.args).unwrap_or_default();
            credentials = credentials.or_kubelets_own(cx.host, &args);
        }
        let mut report = self.name(cx, identity, &credentials).unwrap_or_else(|problem| {
            if cx.facts.name.is_some() {
                cx.publish(|facts| facts.name = None);
            }
            Report {
                again: Duration::from_secs(1),
                ..Report::new(Condition::failed(problem), false)
            }
        });
        report.watch = credentials.watched();
        for file in [HOSTNAME, HOSTS] {
            report.watch.extend([file.into(), cx.host.follow(file.as_ref())]);
        }
        report
    }
}

impl Hostname {
    fn name(
        &mut self,
        cx: &Cycle,
        identity: &Identity,
        credentials: &Credentials,
    ) -> Result<Report> {
        let pins = self.pins.get_or_insert_with(|| Pins::load(cx.host, identity));
        let mut decision = pins.decide(cx.host, &cx.config, identity, Some(credentials))?;
        if let Decision::Foreign(name) = &decision {
            self.set_aside = set_aside(cx, name, credentials)?;
            decision = pins.decide(cx.host, &cx.config, identity, None)?;
        } else if credentials.is_joined() {
            self.set_aside = None;
        }
        let (pin, warning) = match decision {
            Decision::Use { pin, warning } => (pin, warning),
            Decision::Foreign(name) => return Err(foreign(&name, "remove them")),
        };
        let _ = cx.host.remove(FOREIGN_MARK.as_ref());
        let mut warnings: Vec<_> = warning.into_iter().chain(pins.unreadable.clone()).collect();
        warnings.extend(self.set_aside.clone());
        let mut trouble = cx.host.save(&identity.instance_id, &pin).err();
        (pins.own, pins.baked) = (Some(pin.clone()), None);

        let (name, before) = (&pin.name, cx.host.hostname());
        if cx.facts.name.as_ref().is_some_and(|old| old.name != *name) {
            // A new name is no repair.
            (self.kernel, self.file, self.hosts) = Default::default();
        }
        if cx.config.node.set_hostname && !pin.keep_hostname {
            // Under a root, the file alone stands for the hostname.
            let is_right = before == name.as_str() || !cx.host.is_live();
            let kernel =
                self.kernel.mend(cx, "the hostname", is_right, || cx.host.set_hostname(name));
            self.is_set |= kernel.is_ok();
            // Kubelet of a joined node is told its name by flag, and need not wait for this.
            if !self.is_set && !pin.adopted {
                kernel.clone()?;
            }
            let file = self.keep_hostname_file(cx, name);
            trouble = kernel.and(file).and(self.keep_hosts(cx, identity, name)).err().or(trouble);
        } else if !before.eq_ignore_ascii_case(name.as_str()) {
            warnings.push(left(&before, name));
        }
        if cx.facts.name.as_ref() != Some(&pin) {
            cx.publish(|facts| facts.name = Some(pin.clone()));
        }
        let condition = trouble.map_or(
            Condition::ok(Reason::NameSet, format!("the node is {name}")),
            Condition::degraded,
        );
        let again = self.kernel.wait().min(self.file.wait()).min(self.hosts.wait());
        Ok(Report { warnings, again, ..Report::new(condition, true) })
    }

    /// A file that gives the name in any way, say among comments, is left alone.
    fn keep_hostname_file(&mut self, cx: &Cycle, name: &NodeName) -> Result<()> {
        let path = Path::new(HOSTNAME);
        match cx.host.read_line(path).is_some_and(|line| line == name.as_str()) {
            true => self.file.mend(cx, HOSTNAME, true, || Ok(())),
            false => self.file.keep_file(cx, path, format!("{name}\n").as_bytes()),
        }
    }

    fn keep_hosts(&mut self, cx: &Cycle, identity: &Identity, name: &NodeName) -> Result<()> {
        let address = identity.ipv4.map(IpAddr::from).or(identity.ipv6.map(IpAddr::from));
        let address = address.unwrap_or(Ipv4Addr::new(127, 0, 1, 1).into());
        let old = cx.host.read(HOSTS.as_ref(), MAX_HOSTS_BYTES)?;
        // Not at the first cycle, which must leave the name resolving.
        if cx.facts.name.is_some() && is_being_rewritten(cx.host, HOSTS.as_ref()) {
            return Ok(());
        }
        let old =
            old.as_ref().map_or(&b"127.0.0.1 localhost\n::1 localhost\n"[..], |old| old.expose());
        self.hosts.keep_file(cx, HOSTS.as_ref(), &hosts::with_name(old, address, name))
    }
}

/// As by `command >FILE`. Replacing the file now would lose all that is yet to be written to it.
fn is_being_rewritten(host: &Host, path: &Path) -> bool {
    let empty = host.metadata(&host.follow(path)).filter(|file| file.len() == 0);
    let age = empty.and_then(|file| file.modified().ok()?.elapsed().ok());
    age.is_some_and(|age| age < Duration::from_secs(10))
}

/// Returns the warning to give, unless this is a dry run.
fn set_aside(cx: &Cycle, name: &NodeName, credentials: &Credentials) -> Result<Option<Problem>> {
    let mut files = credentials.files(cx.host);
    // An asset that only names the store is the same on every node, and would come back.
    if credentials.outside.is_none() && cx.config.asset_at(&credentials.path).is_some() {
        files.retain(|file| *file != credentials.path);
    }
    if let Some(asset) = files.iter().find_map(|file| cx.config.asset_at(file)) {
        return Err(foreign(
            name,
            &format!("give asset {asset} a source that is meant for this node"),
        ));
    }
    // Before kubelet is looked for, so that none starts in between.
    let _ = cx.host.write(FOREIGN_MARK.as_ref(), b"", &FileSpec::PUBLIC);
    if cx.host.kubelet().is_some() {
        let remedy = format!(
            "run `systemctl restart {}`: they are set aside as soon as it stops",
            cx.config.kubelet.unit
        );
        return Err(foreign(name, &remedy));
    }
    files.iter().try_for_each(|file| cx.host.set_aside(file, cx.now))?;
    let remedy = "run `nodekeeper prepare-image` before baking an image";
    let warning = foreign(name, remedy).about("moved to /var/lib/nodekeeper/set-aside");
    Ok(cx.host.plan().is_none().then_some(warning))
}
