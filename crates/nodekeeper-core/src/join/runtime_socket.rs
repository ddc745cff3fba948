//! Where the container runtime of a node that has yet to join may listen.

use crate::Problem;
use crate::node::kubelet::Settings;

/// kubeadm takes whichever of these answers, unless it is given one.
const DETECTED: [&str; 3] = [
    "unix:///var/run/containerd/containerd.sock",
    "unix:///var/run/crio/crio.sock",
    "unix:///var/run/cri-dockerd.sock",
];

/// The likeliest comes first. `cri_socket` is from the operator's file for kubeadm, and `kubelets`
/// is the endpoint in kubelet's own settings so far.
pub fn candidates<'a>(cri_socket: Option<&'a str>, kubelets: &'a str) -> Vec<&'a str> {
    let Some(cri_socket) = cri_socket else { return [&[kubelets][..], &DETECTED].concat() };
    if kubelets == Settings::default().container_runtime_endpoint {
        return vec![cri_socket];
    }
    vec![cri_socket, kubelets]
}

/// Adds what the operator of a join needs to know to the problem of a socket.
pub fn for_join(mut problem: Problem) -> Problem {
    problem.remedy +=
        " (`nodeRegistration.criSocket` in [kubeadm] config); the join is tried again";
    problem
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_socket_that_the_operator_names_takes_the_place_of_those_that_kubeadm_looks_for() {
        let default = &Settings::default().container_runtime_endpoint;
        assert_eq!(candidates(Some("/a"), default), ["/a"]);
        assert_eq!(candidates(Some("/a"), "/b"), ["/a", "/b"]);
        assert_eq!(candidates(None, "/b"), ["/b", DETECTED[0], DETECTED[1], DETECTED[2]]);
    }
}
