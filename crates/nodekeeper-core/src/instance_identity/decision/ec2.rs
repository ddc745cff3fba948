//! The checks on what EC2 says of an instance, for both kinds of CSR.
//!
//! EC2's answers lag. What is absent, or may yet change, holds a request; only what is present and
//! wrong denies it.

use std::ops::ControlFlow::{self, Continue};

use super::{Evidence, Lookup, NextStep, deny, hold};
use crate::config::approver::NodeRule;
use crate::identity::InstanceId;
use crate::instance_identity::instance::{Instance, RuleMatch};
use crate::name::NodeName;
use crate::{Reason, text};

/// Continues with the instance if EC2 shows it running.
pub(super) fn running_instance<'a>(
    id: &InstanceId,
    evidence: &'a Evidence,
) -> ControlFlow<NextStep, &'a Instance> {
    let listed = evidence.instance.or_look_up(Lookup::Instance(id.clone()))?;
    let Some(instance) = listed.as_ref().filter(|instance| instance.id == *id) else {
        return hold(
            Reason::InstanceNotVisible,
            format!("EC2 does not show {id} as running yet"),
            "none is needed for a new instance; otherwise check the approver's account and region",
        );
    };
    match instance.state.as_str() {
        "running" => Continue(instance),
        // No instance comes back from these.
        state @ ("shutting-down" | "terminated") => deny(
            Reason::InstanceNotAllowed,
            format!("{id} is {state}"),
            "find out who has its credentials",
        ),
        state => hold(
            Reason::InstanceNotVisible,
            format!("EC2 shows {id} as {}, and not as running yet", text::one_line(state, 40)),
            "none is needed if it has just started; otherwise find out who has its credentials",
        ),
    }
}

/// Checks that one of `rules` allows the instance, and gives it the node name `wanted`. With no such
/// name, it continues with the first that a rule gives.
pub(super) fn allowed_name(
    instance: &Instance,
    rules: &[&NodeRule],
    wanted: Option<&NodeName>,
) -> ControlFlow<NextStep, NodeName> {
    let mut is_allowed = false;
    let mut other_name = None;
    let mut missing = None;
    for rule in rules {
        match instance.compare(rule) {
            RuleMatch::Differs => continue,
            RuleMatch::Lacks(what) => {
                missing.get_or_insert(what);
                continue;
            }
            RuleMatch::Matches => is_allowed = true,
        }
        match instance.node_name(&rule.name, rule.domain.as_ref()) {
            Some(name) if wanted.is_none_or(|wanted| *wanted == name) => return Continue(name),
            name => other_name = other_name.or(name),
        }
    }
    if let Some(what) = missing {
        return hold_as_incomplete(instance, &what);
    }
    if !is_allowed {
        return deny_as_unmatched(instance);
    }
    if instance.lacks_address() {
        return hold_as_incomplete(instance, "private address");
    }
    let allowed = other_name.as_ref().map_or("no node", NodeName::as_str);
    let instead = wanted.map(|name| format!(", and not {name}")).unwrap_or_default();
    deny(
        Reason::NameNotAllowed,
        format!("{} may be {allowed}{instead}", instance.id),
        "give the node's [node] name and the approver's [[nodes]] name the same policy",
    )
}

pub(super) fn hold_as_incomplete<T>(instance: &Instance, what: &str) -> ControlFlow<NextStep, T> {
    hold(
        Reason::InstanceIncomplete,
        format!("EC2 shows no {what} for {} yet", instance.id),
        "none is needed for a new instance; otherwise compare it with the approver's [[nodes]]",
    )
}

fn deny_as_unmatched<T>(instance: &Instance) -> ControlFlow<NextStep, T> {
    let vpc = instance.vpc.as_deref().unwrap_or("no VPC");
    let profile = match &instance.profile {
        Some(profile) => profile.to_string(),
        None => "no instance profile".to_owned(),
    };
    deny(
        Reason::InstanceNotAllowed,
        format!("no [[nodes]] allows {}, in {vpc} with {profile} and its tags", instance.id),
        "if it is meant to be a node, add that to each approver's configuration, and run \
         `systemctl reload nodekeeper-approver`",
    )
}
