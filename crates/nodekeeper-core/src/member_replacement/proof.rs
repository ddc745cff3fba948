//! Whether a silent member's instance is gone.
//!
//! An instance keeps its primary address until it is terminated, also while it is stopped. So it is
//! gone if the newcomer has that address, or nothing does. The proof is in the network interfaces,
//! since a subnet's owner is shown those of every account, and only its own instances.

use std::net::IpAddr;

use super::{Evidence, Interface, Member, Newcomer, instance_of, is_terminated};
use crate::identity::InstanceId;
use crate::instance_identity::instance::Instance;
use crate::text;

/// Why the member may yet come back.
pub(super) struct Doubt(pub String);

/// Returns the words for how it is known that the member cannot come back.
pub(super) fn prove_gone(
    member: &Member,
    newcomer: &Newcomer,
    evidence: &Evidence,
) -> Result<String, Doubt> {
    let Some(addresses) = member.addresses() else {
        return Err(Doubt("its peer URL has no IP address by which to ask EC2".into()));
    };
    let own_interface = own_interface(newcomer, evidence)?;
    let mut findings = Vec::new();
    for address in addresses {
        if newcomer.addresses.contains(&address) {
            findings.push(prove_own_address_unused(address, newcomer)?);
        } else {
            check_visible(address, &own_interface.owner, evidence)?;
            findings.push(prove_free(address, evidence)?);
            check_no_instance_at(address, evidence)?;
        }
    }
    check_node(member, newcomer, evidence)?;
    Ok(findings.join(", and "))
}

/// A list that lacks the one interface which is known to exist may lack others.
fn own_interface<'a>(newcomer: &Newcomer, evidence: &'a Evidence) -> Result<&'a Interface, Doubt> {
    for interface in &evidence.interfaces {
        let has_own_address = newcomer.addresses.iter().any(|address| interface.has(*address));
        if has_own_address && interface.instance.as_ref() == Some(&newcomer.instance) {
            return Ok(interface);
        }
    }
    Err(Doubt("EC2's list of network interfaces is incomplete: it lacks this instance's".into()))
}

fn prove_own_address_unused(address: IpAddr, newcomer: &Newcomer) -> Result<String, Doubt> {
    if newcomer.has_etcd_data {
        return Err(Doubt("this instance has its address, and etcd's data on its disk".into()));
    }
    Ok(format!("{address} is the address of this instance, which has no data of etcd's"))
}

/// Fails unless EC2 would show `account` whatever had this address.
fn check_visible(address: IpAddr, account: &str, evidence: &Evidence) -> Result<(), Doubt> {
    let Some(subnet) = evidence.subnets.iter().find(|subnet| subnet.contains(address)) else {
        return Err(Doubt(format!("{address} is in no subnet of this VPC")));
    };
    if subnet.owner != account {
        return Err(Doubt(format!(
            "{address} is in {}, which the account {} shares, so EC2 does not show all that is in it",
            subnet.id, subnet.owner
        )));
    }
    Ok(())
}

fn prove_free(address: IpAddr, evidence: &Evidence) -> Result<String, Doubt> {
    let mut finding = format!("no network interface in this VPC has the address {address}");
    for interface in evidence.interfaces.iter().filter(|interface| interface.has(address)) {
        // It may be kept for another instance, together with the member's disk.
        let Some(id) = &interface.instance else {
            return Err(Doubt(format!("{address} is the address of {}", interface.id)));
        };
        let Some(instance) = find_instance(id, evidence) else {
            return Err(Doubt(format!(
                "{address} is the address of {id}, which EC2 does not list"
            )));
        };
        if !is_terminated(instance) {
            return Err(Doubt(format!("{address} is the address of {}", with_state(instance))));
        }
        finding = format!("{address} was the address of {}", with_state(instance));
    }
    Ok(finding)
}

/// Nothing shows whether the list of another subnet's interfaces is whole, so a second list must agree.
fn check_no_instance_at(address: IpAddr, evidence: &Evidence) -> Result<(), Doubt> {
    let mut found = evidence.instances_at.get(&address).into_iter().flatten();
    match found.find(|instance| !is_terminated(instance)) {
        Some(live) => Err(Doubt(format!("{address} is the address of {}", with_state(live)))),
        None => Ok(()),
    }
}

/// A secondary or IPv6 address can be taken from a live instance, which its Node then still names.
/// A Node proves nothing the other way, since a later instance may have taken it over.
fn check_node(member: &Member, newcomer: &Newcomer, evidence: &Evidence) -> Result<(), Doubt> {
    let node = member.node_name().and_then(|name| evidence.nodes.get(&name));
    let Some(id) = node.and_then(instance_of) else { return Ok(()) };
    if id == newcomer.instance {
        return Err(Doubt(
            "it was this very instance's, which has lost its disk or been reset".into(),
        ));
    }
    match find_instance(&id, evidence) {
        Some(instance) if !is_terminated(instance) => {
            Err(Doubt(format!("its Node is that of {}", with_state(instance))))
        }
        _ => Ok(()),
    }
}

fn find_instance<'a>(id: &InstanceId, evidence: &'a Evidence) -> Option<&'a Instance> {
    evidence.instances.iter().find(|instance| instance.id == *id)
}

pub(super) fn with_state(instance: &Instance) -> String {
    format!("{}, which is {}", instance.id, text::one_line(&instance.state, 40))
}
