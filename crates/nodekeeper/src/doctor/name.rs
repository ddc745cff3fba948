//! The check of the node's name: the hostname, kubelet's name and its certificate's must agree.

use nodekeeper_core::identity::Identity;
use nodekeeper_core::name::NodeName;
use nodekeeper_core::node::kubelet_name::KubeletName;
use nodekeeper_core::node::naming::{Decision, PinnedName};
use nodekeeper_core::{Problem, Reason, text};

use super::service::START_AGENT;
use super::{Check, CheckContext, CheckState, Finding};
use crate::node::name::{PinnedNames, foreign_credentials, hostname_differs, kubelet_name};

/// Adds the findings. Returns the node's name, but only if kubelet's credentials are known not to
/// be another instance's.
pub fn check(
    cx: &CheckContext,
    identity: Option<&Identity>,
    findings: &mut Vec<Finding>,
) -> Option<PinnedName> {
    let mismatch = kubelet_against_certificate(cx, identity);
    let Some(identity) = identity else {
        findings.push(mismatch.unwrap_or_else(|| Check::Name.skipped_for(Check::Imds)));
        return None;
    };
    let pins = PinnedNames::load(cx.host, identity);
    match pins.decide(cx.host, cx.config, identity, Some(&cx.credentials)) {
        Ok(Decision::Use { pin, warning }) => {
            findings.push(mismatch.unwrap_or_else(|| hostname_against(cx, &pin.name)));
            if let Some(warning) = warning {
                findings.push(Check::Name.finds(CheckState::Warning, warning));
            }
            Some(pin)
        }
        Ok(Decision::Foreign(name)) => {
            let remedy = format!("stop kubelet and {START_AGENT}, which sets them aside");
            findings
                .push(Check::Name.finds(CheckState::Failed, foreign_credentials(&name, &remedy)));
            None
        }
        Err(problem) => {
            findings
                .push(Check::Name.finds(CheckState::Failed, problem).needs([Check::Kubeconfig]));
            None
        }
    }
}

/// The failure, if kubelet registers under another name than its certificate is for.
fn kubelet_against_certificate(cx: &CheckContext, identity: Option<&Identity>) -> Option<Finding> {
    let certified = cx.credentials.certified_name()?;
    let from_agent = name_for_next_start(cx, identity, &certified);
    let KubeletName { name, origin } =
        kubelet_name(cx.host, &cx.args, from_agent.as_ref(), identity)?;
    if name == certified {
        return None;
    }
    let message = format!(
        "kubelet's name is {name} ({origin}), but its certificate is for {certified}, so the API \
         server forbids it to act as that Node"
    );
    let remedy = format!(
        "have kubelet run with --hostname-override={certified} and no other name, then `systemctl \
         restart {}`",
        cx.config.kubelet.unit
    );
    Some(Check::Name.finds(CheckState::Failed, Problem::new(Reason::NameMismatch, message, remedy)))
}

/// The `--hostname-override` that the agent will add when kubelet starts. `None` while kubelet
/// runs, since its command line is then complete.
fn name_for_next_start(
    cx: &CheckContext,
    identity: Option<&Identity>,
    certified: &NodeName,
) -> Option<NodeName> {
    if cx.process.is_some() {
        return None;
    }
    let record = cx.gate_record(identity?)?;
    Some(record.flags_for(Some(certified))?.name.clone())
}

/// Compares the hostname with the node's `name`.
fn hostname_against(cx: &CheckContext, name: &NodeName) -> Finding {
    let hostname = cx.host.os.hostname();
    if hostname.eq_ignore_ascii_case(name.as_str()) {
        return match cx.credentials.certified_name() {
            Some(_) => {
                Check::Name.ok(format!("{name} for the hostname, kubelet and the certificate"))
            }
            None => Check::Name.ok(format!("{name} for the hostname")),
        };
    }
    if cx.credentials.is_joined() || !cx.config.node.set_hostname {
        return Check::Name.finds(CheckState::Warning, hostname_differs(&hostname, name));
    }
    let message = format!(
        "the hostname is {}, not {name}, so the node would join under the wrong name",
        text::quoted(&hostname)
    );
    let remedy = format!("{START_AGENT} before joining");
    Check::Name.finds(CheckState::Degraded, Problem::new(Reason::HostnameNotSet, message, remedy))
}
