//! Decides the node's one name, pins it, and keeps the hostname to it.

mod foreign;
mod keeper;

use std::time::{Duration, Instant};

use nodekeeper_core::assets::status::troubled_file;
use nodekeeper_core::identity::Identity;
use nodekeeper_core::node::naming::{Decision, PinnedName};
use nodekeeper_core::status::condition::{Condition, StepName};
use nodekeeper_core::{Problem, Reason, Result};

use self::keeper::HostnameKeeper;
use crate::node::credentials::KubeletCredentials;
use crate::node::gate::FOREIGN_MARK;
use crate::node::name::{HOSTNAME, HOSTS, PinnedNames, foreign_credentials, hostname_differs};
use crate::runtime::{Context, Report, Request, Step};

const RETRY_WITHOUT_NAME: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Hostname {
    /// Loaded at the first run.
    pins: Option<PinnedNames>,
    keeper: HostnameKeeper,
    /// When the identity step was last asked to read the instance's addresses again.
    addresses_asked_at: Option<Instant>,
    /// The warning that another instance's credentials were set aside, until the node joins again.
    set_aside: Option<Problem>,
}

/// The name that the node is to have.
struct ChosenName {
    pin: PinnedName,
    warnings: Vec<Problem>,
}

impl Step for Hostname {
    fn reconcile(&mut self, cx: &Context) -> Report {
        let Some(identity) = self.identity(cx) else {
            return Report::waiting_for(StepName::Identity);
        };
        let credentials = match self.read_credentials(cx, &identity) {
            Ok(credentials) => credentials,
            Err(problem) => return super::kubelet_files_hang(cx, problem),
        };
        let outcome = self
            .choose_name(cx, &identity, &credentials)
            .and_then(|chosen| self.apply_name(cx, &identity, chosen));
        let mut report = match outcome {
            Ok(report) => report,
            Err(problem) => withdraw_name(cx, &identity, problem),
        };
        let unreadable = &mut self.pins(cx, &identity).unreadable;
        report.warnings.extend(unreadable.warning::<PinnedName>(&cx.host.state));
        report.watch = credentials.watched();
        for file in [HOSTNAME, HOSTS] {
            report.watch.extend(cx.host.files.paths_to_watch(file.as_ref()));
        }
        report
    }
}

impl Hostname {
    /// The published identity, without its addresses while a newer reading of them is awaited.
    fn identity(&self, cx: &Context) -> Option<Identity> {
        let mut identity = cx.facts.identity.clone()?;
        if let Some(asked_at) = self.addresses_asked_at
            && cx.facts.addresses_read_after != Some(asked_at)
        {
            identity.addresses = None;
        }
        Some(identity)
    }

    fn pins(&mut self, cx: &Context, identity: &Identity) -> &mut PinnedNames {
        self.pins.get_or_insert_with(|| PinnedNames::load(cx.host, identity))
    }

    /// Fails only if their mount hangs.
    fn read_credentials(
        &mut self,
        cx: &Context,
        identity: &Identity,
    ) -> Result<KubeletCredentials> {
        let credentials = KubeletCredentials::read(cx.host, &cx.config.kubelet)?;
        if self.pins(cx, identity).own.is_some() {
            return Ok(credentials);
        }
        // To overlook a joined node's credentials before a name is pinned would rename it for good.
        let args = cx.host.processes.kubelet().map(|kubelet| kubelet.args).unwrap_or_default();
        credentials.or_kubelets_own(cx.host, &args)
    }

    /// If kubelet's credentials are another instance's, they are set aside first.
    fn choose_name(
        &mut self,
        cx: &Context,
        identity: &Identity,
        credentials: &KubeletCredentials,
    ) -> Result<ChosenName> {
        let mut decision =
            self.pins(cx, identity).decide(cx.host, &cx.config, identity, Some(credentials))?;
        if let Decision::Foreign(name) = &decision {
            // On a node that has been running, the list of addresses may be minutes old, and `name`
            // that of an interface attached since. The error withdraws the node's name, so the run
            // that has the new list goes on past this.
            let is_name_published = cx.facts.name.is_some();
            if is_name_published && name.address().is_some() {
                self.ask_for_addresses(cx);
                return Err(name.waiting_for_addresses(identity));
            }
            self.set_aside = foreign::set_aside(cx, name, credentials)?;
            decision = self.pins(cx, identity).decide(cx.host, &cx.config, identity, None)?;
        } else if credentials.is_joined() {
            self.set_aside = None;
        }
        match decision {
            Decision::Foreign(name) => Err(foreign_credentials(&name, "remove them")),
            Decision::Use { pin, warning } => {
                let mut warnings = Vec::new();
                warnings.extend(warning);
                warnings.extend(self.set_aside.clone());
                Ok(ChosenName { pin, warnings })
            }
        }
    }

    fn ask_for_addresses(&mut self, cx: &Context) {
        let asked_at = Instant::now();
        self.addresses_asked_at = Some(asked_at);
        cx.send(Request::ReadAddresses { asked_at });
    }

    /// Pins the name, sets the hostname if that is ours to do, and tells the other steps.
    fn apply_name(
        &mut self,
        cx: &Context,
        identity: &Identity,
        chosen: ChosenName,
    ) -> Result<Report> {
        let ChosenName { pin, mut warnings } = chosen;
        // No foreign credentials are left, so the gate may let kubelet start again.
        let _ = cx.host.files.remove(FOREIGN_MARK.as_ref());
        let saved = cx.host.state.save(&identity.instance_id, &pin);
        let pins = self.pins(cx, identity);
        pins.own = Some(pin.clone());
        pins.baked = None;

        if cx.facts.name.as_ref().is_some_and(|old| old.name != pin.name) {
            self.keeper.forget_repairs();
        }
        let mut problems = Vec::new();
        if cx.config.node.set_hostname && !pin.keep_hostname {
            problems = self.keeper.keep(cx, identity, &pin)?;
        } else {
            let hostname = cx.host.os.hostname();
            if !hostname.eq_ignore_ascii_case(pin.name.as_str()) {
                warnings.push(hostname_differs(&hostname, &pin.name));
            }
        }
        problems.extend(saved.err());

        // The node has its name, so it works and kubelet may start, whatever is wrong with a file.
        let has_name = true;
        let condition = match problem_to_report(&problems) {
            Some(problem) => troubled_file(problem.clone(), has_name),
            None => Condition::ok(Reason::NameSet, format!("the node is {}", pin.name)),
        };
        cx.publish_name(Some(pin));
        Ok(Report { warnings, again: self.keeper.wait(), ..Report::new(condition, has_name) })
    }
}

/// The first problem. Waiting for another writer raises no alarm, so it must not hide one that does.
fn problem_to_report(problems: &[Problem]) -> Option<&Problem> {
    let fault = problems.iter().find(|problem| problem.reason != Reason::FileBeingWritten);
    fault.or(problems.first())
}

/// Tells the other steps that the node has no name, and reports why.
fn withdraw_name(cx: &Context, identity: &Identity, problem: Problem) -> Report {
    cx.publish_name(None);
    // If IMDS has yet to give a value, that is the identity step's fault to report.
    let waits_for_imds =
        problem.reason == Reason::Fetching || identity.unknown.hostname.as_ref() == Some(&problem);
    let condition =
        if waits_for_imds { Condition::waiting(problem) } else { Condition::failed(problem) };
    Report { again: RETRY_WITHOUT_NAME, ..Report::new(condition, false) }
}
