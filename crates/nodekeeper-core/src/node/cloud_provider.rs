//! Whether the cloud controller manager has taken up a Node whose kubelet asked it to.

use std::net::Ipv6Addr;
use std::time::Duration;

use crate::{Problem, Reason, Time, text};

pub const UNINITIALIZED_TAINT: &str = "node.cloudprovider.kubernetes.io/uninitialized";
/// Long enough to install the controller after `kubeadm init`.
const STUCK_AFTER: Duration = Duration::from_secs(300);

/// Returns the problem of a Node that has had the taint since it `registered`, once that is too
/// long ago. `node_ip` is the value of kubelet's `--node-ip`.
pub fn stuck(registered: Time, node_ip: Option<&str>, now: Time) -> Option<Problem> {
    if now < registered + STUCK_AFTER {
        return None;
    }
    let when = text::relative(registered, now);
    let remedy = if node_ip.is_some_and(has_ipv6) {
        "run the AWS cloud controller manager with \"ipv6\" among the NodeIPFamilies of the \
         control plane's cloud-config, since --node-ip has such an address"
    } else {
        "run the AWS cloud controller manager, with its IAM policy and the cluster's tag on this \
         instance"
    };
    Some(Problem::new(
        Reason::NodeUninitialized,
        format!(
            "the Node registered {when} and still has the taint {UNINITIALIZED_TAINT}, so \
             ordinary pods stay off it"
        ),
        remedy,
    ))
}

/// `::` only says which family kubelet prefers, and is not passed on to the controller.
fn has_ipv6(node_ip: &str) -> bool {
    let mut addresses = node_ip.split(',').filter_map(|address| address.parse::<Ipv6Addr>().ok());
    addresses.any(|address| !address.is_unspecified())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_node_is_not_stuck_yet() {
        let after = |seconds| {
            stuck(Time::UNIX_EPOCH, None, Time::UNIX_EPOCH + Duration::from_secs(seconds))
        };
        assert_eq!(after(299), None);
        assert_eq!(after(300).unwrap().reason, Reason::NodeUninitialized);
    }

    #[test]
    fn with_an_ipv6_node_ip_the_remedy_names_the_key_that_lists_it() {
        for (node_ip, names_key) in [("10.0.0.5,fd00::5", true), ("10.0.0.5", false), ("::", false)]
        {
            let problem = stuck(Time::UNIX_EPOCH, Some(node_ip), Time::UNIX_EPOCH + STUCK_AFTER);
            assert_eq!(problem.unwrap().remedy.contains("NodeIPFamilies"), names_key, "{node_ip}");
        }
    }
}
