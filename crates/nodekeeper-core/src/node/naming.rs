//! Chooses the node's one name from the policy, the pin and the credentials already on the node.

use serde::{Deserialize, Serialize};

use crate::config::NamePolicy;
use crate::identity::Identity;
use crate::name::{NameOwner, NodeName};
use crate::reason::RetryClass;
use crate::{Problem, Reason, Result};

/// The name of this instance, kept for its whole life.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PinnedName {
    pub name: NodeName,
    /// The name came from the node's credentials, not from the policy.
    pub adopted: bool,
    /// The node joined without us, so its provider ID and IP are not ours to set.
    pub joined_first: bool,
    /// The node was running under another hostname, which its pods may depend on.
    pub keep_hostname: bool,
}

pub struct NamingInput<'a> {
    pub identity: &'a Identity,
    pub policy: &'a NamePolicy,
    pub os_hostname: &'a str,
    /// The name that this instance was given earlier.
    pub pin: Option<&'a PinnedName>,
    /// The pin of another instance, which came with the image.
    pub baked: Option<&'a PinnedName>,
    /// The name in the client certificate, expired or not.
    pub certified: Option<&'a NodeName>,
    /// The name of a running kubelet that has a kubeconfig.
    pub running_as: Option<&'a NodeName>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Decision {
    Use {
        pin: PinnedName,
        warning: Option<Problem>,
    },
    /// The credentials for this name are another instance's.
    Foreign(NodeName),
}

/// Chooses the name. One that kubelet already uses outranks the pin, which outranks the policy.
pub fn decide(input: &NamingInput) -> Result<Decision> {
    let by_policy = input.policy.name(input.identity, input.os_hostname);
    let pin = match (input.pin, name_in_use(input)) {
        (Some(pin), None) => pin.clone(),
        (Some(pin), Some(name)) if *name == pin.name => pin.clone(),
        (_, Some(name)) => {
            if input.certified.is_some() && is_foreign(name, input, by_policy.as_ref().ok())? {
                return Ok(Decision::Foreign(name.clone()));
            }
            adopt(name, input)
        }
        (None, None) => PinnedName {
            name: by_policy.clone()?,
            adopted: false,
            joined_first: false,
            keep_hostname: false,
        },
    };
    let warning = policy_warning(&pin, input.policy, by_policy);
    Ok(Decision::Use { pin, warning })
}

/// The name that the node has joined under, if it has joined.
fn name_in_use<'a>(input: &NamingInput<'a>) -> Option<&'a NodeName> {
    if input.certified.is_some() {
        return input.certified;
    }
    // A kubelet that authenticates without a certificate is joined all the same. Its name counts
    // only on a disk where the agent has never pinned one.
    if input.pin.is_none() && input.baked.is_none() {
        return input.running_as;
    }
    None
}

/// Pins a name that kubelet already uses.
fn adopt(name: &NodeName, input: &NamingInput) -> PinnedName {
    let name = name.clone();
    if let Some(earlier) = input.pin {
        let joined_first = earlier.joined_first;
        return PinnedName { name, adopted: true, joined_first, keep_hostname: false };
    }
    let has_other_hostname = !input.os_hostname.eq_ignore_ascii_case(name.as_str());
    let keep_hostname = input.running_as.is_some() && has_other_hostname;
    PinnedName { name, adopted: true, joined_first: true, keep_hostname }
}

/// Whether the certificate that bears `name` was issued to another instance. It is an error if
/// that depends on addresses that are not known yet.
fn is_foreign(name: &NodeName, input: &NamingInput, by_policy: Option<&NodeName>) -> Result<bool> {
    // Whatever the name looks like, the node was working under it before we came.
    if input.baked.is_none() && input.running_as == Some(name) {
        return Ok(false);
    }
    match name.owner(input.identity) {
        NameOwner::AnotherInstance => return Ok(true),
        NameOwner::NotYetKnown => return Err(name.waiting_for_addresses(input.identity)),
        NameOwner::ThisInstance | NameOwner::NoInstance => {}
    }
    let Some(baked) = input.baked else { return Ok(false) };
    // On a baked image, only a name that is plainly this instance's shows a join made here.
    let joined_here = *name != baked.name && names_this_instance(name, input, by_policy);
    Ok(!joined_here)
}

/// Whether `name` comes from this instance's addresses or ID, or from its policy.
fn names_this_instance(name: &NodeName, input: &NamingInput, by_policy: Option<&NodeName>) -> bool {
    // The hostname may have come with the image, so it shows nothing.
    let is_from_policy = by_policy == Some(name) && *input.policy != NamePolicy::OsHostname;
    is_from_policy
        || name.owner(input.identity) == NameOwner::ThisInstance
        || name.as_str().contains(input.identity.instance_id.as_str())
}

/// The warning for a pinned name that is not the one that the policy gives.
fn policy_warning(
    pin: &PinnedName,
    policy: &NamePolicy,
    by_policy: Result<NodeName>,
) -> Option<Problem> {
    // Once the hostname follows the pin, this policy has nothing more to say.
    if *policy == NamePolicy::OsHostname && !pin.adopted {
        return None;
    }
    let wanted = match by_policy {
        Ok(name) if name == pin.name => return None,
        Ok(name) => name.to_string(),
        // The policy may yet give the same name.
        Err(why) if why.reason.retry_class() == RetryClass::Retry => return None,
        Err(_) => "no valid name".to_owned(),
    };
    let (reason, why) = if pin.adopted {
        (Reason::NameAdopted, "which kubelet's credentials already use")
    } else {
        (Reason::NamePinned, "which this instance was given first")
    };
    Some(Problem::new(
        reason,
        format!("keeping the name {}, {why}; [node] name gives {wanted}", pin.name),
        "kubelet works under that name; to rename a node, replace the instance",
    ))
}

/// The warning for a node that recovers by instance identity, if the approver cannot be expected to
/// allow its `name`. The approver goes by a policy, which is meant to be the node's own.
pub fn unprovable(name: &NodeName, policy: &NamePolicy, identity: &Identity) -> Option<Problem> {
    // No approver has this policy, but the hostname may be what one of theirs gives.
    let policies = match policy {
        NamePolicy::OsHostname => {
            vec![NamePolicy::PrivateDns, NamePolicy::InstanceId, NamePolicy::ImdsHostname]
        }
        policy => vec![policy.clone()],
    };
    for policy in policies {
        match policy.name(identity, "") {
            Ok(by_policy) if by_policy == *name => return None,
            // The policy may yet give the same name.
            Err(why) if why.reason.retry_class() == RetryClass::Retry => return None,
            _ => {}
        }
    }
    Some(Problem::new(
        Reason::RecoveryCredentialInvalid,
        format!(
            "instance identity may not recover an expired certificate: the approver allows only a \
             name that its policy derives from EC2, and [node] name does not derive {name}"
        ),
        "give [node] name and the approver's [[nodes]] name a policy that does",
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::identity::sample;

    const OWN: &str = "ip-10-0-0-5.eu-west-1.compute.internal";

    fn pin(name: &str) -> PinnedName {
        PinnedName {
            name: name.parse().unwrap(),
            adopted: false,
            joined_first: false,
            keep_hostname: false,
        }
    }

    fn case(names: [&str; 4]) -> Decision {
        case_on(&sample(), names).unwrap()
    }

    /// The decision for a pin, a baked pin, a certificate and a running kubelet; "" is none.
    fn case_on(identity: &Identity, names: [&str; 4]) -> Result<Decision> {
        let [own, baked, certified, running] = names.map(|n| (!n.is_empty()).then(|| pin(n)));
        decide(&NamingInput {
            identity,
            policy: &NamePolicy::PrivateDns,
            os_hostname: "box",
            pin: own.as_ref(),
            baked: baked.as_ref(),
            certified: certified.as_ref().map(|pin| &pin.name),
            running_as: running.as_ref().map(|pin| &pin.name),
        })
    }

    fn used(names: [&str; 4]) -> (PinnedName, Option<Reason>) {
        match case(names) {
            Decision::Use { pin, warning } => (pin, warning.map(|warning| warning.reason)),
            foreign => panic!("{foreign:?}"),
        }
    }

    #[test]
    fn the_pin_outranks_the_policy_and_a_certificate_outranks_both() {
        assert_eq!(used(["", "", "", ""]), (pin(OWN), None));
        assert_eq!(used(["old", "", "", ""]), (pin("old"), Some(Reason::NamePinned)));
        let adopted = PinnedName { adopted: true, ..pin("chosen") };
        assert_eq!(used([OWN, "", "chosen", "chosen"]), (adopted, Some(Reason::NameAdopted)));
    }

    #[test]
    fn a_name_that_no_policy_derives_from_ec2_is_warned_of() {
        let template = NamePolicy::Template("ip-{ip}".into());
        for (name, policy, is_warned) in [
            (OWN, NamePolicy::PrivateDns, false),
            ("ip-10-0-0-5", NamePolicy::PrivateDns, true),
            ("ip-10-0-0-5", template, false),
            (OWN, NamePolicy::OsHostname, false),
            ("box", NamePolicy::OsHostname, true),
        ] {
            let warning = unprovable(&name.parse().unwrap(), &policy, &sample());
            assert_eq!(warning.is_some(), is_warned, "{name} by {policy:?}");
        }
    }

    #[test]
    fn a_node_that_joined_first_keeps_its_provider_id_and_its_hostname() {
        let (found, _) = used(["", "", "chosen", "chosen"]);
        assert!(found.joined_first && found.keep_hostname);
        let (found, _) = used(["", "", "", "box"]);
        assert_eq!(
            (found.name.as_str(), found.joined_first, found.keep_hostname),
            ("box", true, false)
        );
    }

    #[test]
    fn a_name_from_any_address_is_the_instances_own_and_none_is_judged_before_all_are_known() {
        let (names, mut identity) = (["", "", "ip-10-0-0-142", ""], sample());
        identity.addresses = Some(vec![[10, 0, 0, 142].into()]);
        assert!(matches!(case_on(&identity, names), Ok(Decision::Use { .. })));
        identity.addresses = None;
        assert_eq!(case_on(&identity, names).unwrap_err().reason, Reason::Fetching);
        assert!(case_on(&identity, ["ip-10-0-0-142", "", "ip-10-0-0-142", ""]).is_ok());
    }

    #[test]
    fn what_kubelet_was_running_on_is_kept_whatever_its_name_unless_the_state_is_anothers() {
        let other = "ip-10-0-0-9";
        assert_eq!(used(["", "", other, other]).0.name.as_str(), other);
        for names in [["", other, other, other], ["", "", other, OWN]] {
            assert!(matches!(case(names), Decision::Foreign(_)), "{names:?}");
        }
    }

    #[test]
    fn an_unknown_host_name_delays_only_a_name_that_depends_on_it() {
        let mut identity = sample();
        identity.unknown.hostname = Some(Problem::new(Reason::BadReply, "", ""));
        assert_eq!(case_on(&identity, [""; 4]).unwrap_err().reason, Reason::BadReply);
        let pinned = Decision::Use { pin: pin(OWN), warning: None };
        assert_eq!(case_on(&identity, [OWN, "", "", ""]), Ok(pinned));
    }

    #[test]
    fn credentials_of_another_instance_are_told_by_its_state_or_its_ec2_name() {
        for names in
            [["", "", "ip-10-0-0-9", ""], ["", "builder", "builder", ""], ["", OWN, OWN, ""]]
        {
            assert!(matches!(case(names), Decision::Foreign(_)), "{names:?}");
        }
        assert_eq!(used(["", "builder", "", ""]).0, pin(OWN));
        assert_eq!(used(["", "builder", OWN, ""]).0.name.as_str(), OWN);
    }
}
