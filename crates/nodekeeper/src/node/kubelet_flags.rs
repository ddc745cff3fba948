//! Compares the running kubelet with the flags that the agent wants it to have.

use nodekeeper_core::identity::Identity;
use nodekeeper_core::node::kubelet::NodeFlags;
use nodekeeper_core::{Problem, Reason};

use super::kubelet_settings;
use super::name::kubelet_name;
use crate::host::Host;
use crate::host::processes::Process;

/// The problem, if `process` registers under another name than the node's.
pub fn other_name(
    host: &Host,
    process: &Process,
    flags: &NodeFlags,
    identity: &Identity,
) -> Option<Problem> {
    let running_as = kubelet_name(host, &process.args, None, Some(identity))?.name;
    let wanted = &flags.name;
    if running_as == *wanted {
        return None;
    }
    Some(Problem::new(
        Reason::NameMismatch,
        format!("kubelet runs as {running_as}, but the node's name is {wanted}"),
        format!("give kubelet --hostname-override={wanted} or none of your own, then restart it"),
    ))
}

/// The problem, if `process` was started without some of `flags`.
pub fn missing_flags(host: &Host, process: &Process, flags: &NodeFlags) -> Option<Problem> {
    let args = &process.args;
    let mut missing = Vec::new();
    if args.value("hostname-override").is_none() {
        missing.push("--hostname-override");
    }
    if flags.provider_id.is_some()
        && kubelet_settings::of_process(host, process).surely_lacks_provider_id()
    {
        missing.push("--provider-id");
    }
    if !flags.node_ip.is_empty() && args.value("node-ip").is_none() {
        missing.push("--node-ip");
    }
    if flags.cloud_provider.is_some() && args.value("cloud-provider").is_none() {
        missing.push("--cloud-provider");
    }
    if missing.is_empty() {
        return None;
    }
    Some(Problem::new(
        Reason::KubeletFlagsMissing,
        format!("the running kubelet was started without {}", missing.join(" and ")),
        "restart it; a unit that is not kubeadm's or kubespray's also needs $NODEKEEPER_KUBELET_ARGS in its ExecStart",
    ))
}
