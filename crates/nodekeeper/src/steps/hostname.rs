//! Pins the node's one name, and keeps the kernel, `/etc/hostname` and `/etc/hosts` to it.

use std::net::{IpAddr, Ipv4Addr};
use std::path::Path;
use std::time::Duration;

use nodekeeper_core::assets::status::troubled_file;
use nodekeeper_core::identity::Identity;
use nodekeeper_core::name::NodeName;
use nodekeeper_core::node::hosts;
use nodekeeper_core::node::naming::Decision;
use nodekeeper_core::status::condition::{Condition, StepName};
use nodekeeper_core::{Problem, Reason, Result};

use super::reconciler::FileReconciler;
use crate::host::{FileSpec, Host};
use crate::node::credentials::KubeletCredentials;
use crate::node::gate::FOREIGN_MARK;
use crate::node::name::{HOSTNAME, HOSTS, MAX_HOSTS_BYTES, PinnedNames, foreign, left};
use crate::runtime::{Context, Report, Step};

#[derive(Default)]
pub struct Hostname {
    pins: Option<PinnedNames>,
    kernel: FileReconciler,
    file: FileReconciler,
    hosts: FileReconciler,
    /// The kernel has had the name.
    is_set: bool,
    /// Says why the node is no longer joined, until it joins again.
    set_aside: Option<Problem>,
}

impl Step for Hostname {
    fn reconcile(&mut self, cx: &Context) -> Report {
        let Some(identity) = &cx.facts.identity else {
            return Report::waiting_for(StepName::Identity);
        };
        if let Some(report) = super::without_kubelets_disk(cx) {
            return report;
        }
        let mut credentials = KubeletCredentials::read(cx.host, &cx.config.kubelet);
        if self.pins.get_or_insert_with(|| PinnedNames::load(cx.host, identity)).own.is_none() {
            // Missing a joined node's credentials now would rename it for good.
            let args = cx.host.kubelet().map(|kubelet| kubelet.args).unwrap_or_default();
            credentials = credentials.or_kubelets_own(cx.host, &args);
        }
        let mut report = self.name(cx, identity, &credentials).unwrap_or_else(|problem| {
            if cx.facts.name.is_some() {
                cx.publish(|facts| facts.name = None);
            }
            // What IMDS has yet to say is the identity step's to report.
            let condition = match problem.reason == Reason::Fetching
                || identity.unknown.hostname.as_ref() == Some(&problem)
            {
                true => Condition::waiting(problem),
                false => Condition::failed(problem),
            };
            Report { again: Duration::from_secs(1), ..Report::new(condition, false) }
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
        cx: &Context,
        identity: &Identity,
        credentials: &KubeletCredentials,
    ) -> Result<Report> {
        let pins = self.pins.get_or_insert_with(|| PinnedNames::load(cx.host, identity));
        let mut decision = pins.decide(cx.host, &cx.config, identity, Some(credentials))?;
        if let Decision::Foreign(name) = &decision {
            // The list of addresses may be minutes old, and an interface attached since.
            if cx.facts.name.is_some() && name.address().is_some() {
                let unsure = Identity { addresses: None, ..identity.clone() };
                name.is_anothers(&unsure)
                    .inspect_err(|_| cx.publish(|facts| facts.identity = Some(unsure.clone())))?;
            }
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
                self.kernel.ensure(cx, "the hostname", is_right, || cx.host.set_hostname(name));
            self.is_set |= kernel.is_ok();
            // Kubelet of a joined node is told its name by flag, and need not wait for this.
            if !self.is_set && !pin.adopted {
                kernel.clone()?;
            }
            let file = self.keep_hostname_file(cx, name);
            let hosts = self.keep_hosts(cx, identity, name);
            // Waiting for a writer is no alarm, so it must hide none.
            let problems = [kernel.err(), file.err(), hosts.err(), trouble].into_iter().flatten();
            trouble = problems.min_by_key(|problem| problem.reason == Reason::FileBeingWritten);
        } else if !before.eq_ignore_ascii_case(name.as_str()) {
            warnings.push(left(&before, name));
        }
        if cx.facts.name.as_ref() != Some(&pin) {
            cx.publish(|facts| facts.name = Some(pin.clone()));
        }
        let condition = trouble
            .map_or(Condition::ok(Reason::NameSet, format!("the node is {name}")), |problem| {
                troubled_file(problem, true)
            });
        let again = self.kernel.wait().min(self.file.wait()).min(self.hosts.wait());
        Ok(Report { warnings, again, ..Report::new(condition, true) })
    }

    /// A file that gives the name in any way, say among comments, is left alone.
    fn keep_hostname_file(&mut self, cx: &Context, name: &NodeName) -> Result<()> {
        let path = Path::new(HOSTNAME);
        match cx.host.read_line(path).is_some_and(|line| line == name.as_str()) {
            true => self.file.accept_file(cx, path),
            false => self.file.ensure_file(cx, path, format!("{name}\n").as_bytes(), false),
        }
    }

    fn keep_hosts(&mut self, cx: &Context, identity: &Identity, name: &NodeName) -> Result<()> {
        let address = identity.ipv4.map(IpAddr::from).or(identity.ipv6.map(IpAddr::from));
        let address = address.unwrap_or(Ipv4Addr::new(127, 0, 1, 1).into());
        self.hosts.ensure_edited(cx, HOSTS.as_ref(), MAX_HOSTS_BYTES, |old| match old {
            // Not at the first run, which must leave the name resolving.
            Some([]) if cx.facts.name.is_some() && is_fresh(cx.host, HOSTS.as_ref()) => Vec::new(),
            _ => hosts::with_name(
                old.unwrap_or(b"127.0.0.1 localhost\n::1 localhost\n"),
                address,
                name,
            ),
        })
    }
}

/// A file that has just been emptied is about to be filled, also if no writer can be seen.
fn is_fresh(host: &Host, path: &Path) -> bool {
    let file = host.metadata(&host.follow(path));
    let age = file.and_then(|file| file.modified().ok()?.elapsed().ok());
    age.is_some_and(|age| age < Duration::from_secs(10))
}

/// Returns the warning to give, unless this is a dry run.
fn set_aside(
    cx: &Context,
    name: &NodeName,
    credentials: &KubeletCredentials,
) -> Result<Option<Problem>> {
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
