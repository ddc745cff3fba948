//! SIGKILL at a chosen system call in each stage of a CA's rotation, and the run that follows.

use nodekeeper_sim::Ca;
use nodekeeper_tests::lab::{Need, require};
use nodekeeper_tests::quick::{Node, PKI};

use super::crashes::{Context, KILL};
use super::rng;
use super::trace::{self, Point};
use crate::size;

/// The CAs of a publication, the signing one first. The stand-in serves with `Own` throughout.
#[derive(Clone, Copy)]
enum Which {
    Own,
    Other,
}

/// A node that has followed all of the `stages` but the last, which has just been published.
struct Stage {
    node: Node,
    other: Ca,
}

impl Stage {
    fn new(stages: &[&[Which]]) -> Self {
        let stage = Self { node: Node::with_shared_pki(), other: Ca::new("kubernetes") };
        stage.node.list_worker("a-worker", &[&stage.node.ca, &stage.other], None);
        for publication in stages {
            stage.node.apply();
            stage.node.publish(&stage.cas(publication));
        }
        stage
    }

    fn cas(&self, publication: &[Which]) -> Vec<&Ca> {
        let ca = |which: &Which| match which {
            Which::Own => &self.node.ca,
            Which::Other => &self.other,
        };
        publication.iter().map(ca).collect()
    }

    /// Each reader could start from the files as they are, and would accept each other's certificate.
    fn assert_unharmed(&self) {
        let node = &self.node;
        assert_eq!(node.read(&node.signing_file()).matches("BEGIN").count(), 1);
        let (trusted, key) =
            (node.read(&format!("{PKI}/ca.crt")), node.read(&format!("{PKI}/ca.key")));
        let mut cas = vec![&node.ca, &self.other];
        cas.retain(|ca| trusted.contains(ca.cert_pem()));
        assert!(cas.iter().any(|ca| ca.info().matches_key(&key)));
        for path in Node::leaves_of_the_cluster_ca() {
            let issuer = cas.iter().find(|ca| ca.issued(&node.leaf(path))).expect(path);
            for kubeconfig in Node::leaves_of_the_cluster_ca().filter(|one| one.ends_with(".conf"))
            {
                assert!(node.embedded_cas(kubeconfig).contains(issuer.cert_pem()), "{kubeconfig}");
            }
        }
    }
}

/// After half of the kills the operator goes back to the stage before.
fn kill_in_the_last_of(stages: &[&[Which]]) {
    if !require(&[Need::Program("strace")]) {
        return;
    }
    let mut points = Point::all_in(&trace::record(&Stage::new(stages).node));
    points.retain(|point| point.path.as_ref().is_some_and(|path| path.starts_with("/etc/kube")));
    rng().shuffle(&mut points);
    let times = size(6, 60);
    let mut struck = 0;
    for point in points.iter().cycle().take(2 * times) {
        let (stage, _context) = (Stage::new(stages), Context(point));
        struck += usize::from(point.strike(&stage.node, KILL));
        stage.assert_unharmed();
        let mut wanted = stages[stages.len() - 1];
        if struck % 2 == 0 {
            wanted = stages.iter().rev().nth(1).copied().unwrap_or(&[Which::Own]);
            stage.node.publish(&stage.cas(wanted));
        }
        stage.node.apply();
        stage.node.assert_follows(&stage.cas(wanted));
        assert!(!stage.node.snapshot().paths().iter().any(|path| path.ends_with("nodekeeper-tmp")));
        if struck == times {
            return;
        }
    }
    panic!("most runs end before they reach their point");
}

#[test]
fn trusting_both_cas_survives_a_kill() {
    kill_in_the_last_of(&[&[Which::Own, Which::Other]]);
}

#[test]
fn signing_with_the_new_ca_survives_a_kill() {
    kill_in_the_last_of(&[&[Which::Own, Which::Other], &[Which::Other, Which::Own]]);
}

#[test]
fn dropping_a_ca_that_has_signed_survives_a_kill() {
    use Which::{Other, Own};
    kill_in_the_last_of(&[&[Own, Other], &[Other, Own], &[Own, Other], &[Own]]);
}
