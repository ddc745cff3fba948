//! Whether a node may follow what is published.
//!
//! To trust one more CA is always safe. To sign with another CA, or to drop one, could cut a node
//! off, so the cluster is asked first.

use std::time::Duration;

use super::{CaRoles, Keys, OwnCa, Publication, SignsFrom};
use crate::control_plane::plan::Situation;
use crate::control_plane::readers;
use crate::fleet::bundles::ClusterBundles;
use crate::fleet::member::Member;
use crate::fleet::report::Issuer;
use crate::fleet::rotation::{CaChange, Wait, WaitReason, readiness};
use crate::status::condition::{Condition, State};
use crate::{Problem, Reason, Result};

/// The files of a publication arrive one by one, and do not fit each other meanwhile.
const ARRIVES_WITHIN: Duration = Duration::from_secs(10);
const MOST_NODES_NAMED: usize = 3;
const SEE_NODES: &str =
    "`nodekeeper nodes` lists them; mend each, or delete its Node if it has left";

/// What the cluster has answered.
#[derive(Clone, Debug, Default)]
pub struct ClusterTrust {
    pub members: Vec<Member>,
    pub bundles: ClusterBundles,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Admission {
    /// The node has what is published, or follows no publication.
    UpToDate,
    /// The node may move to these roles. They fall short of the publication if it has missed some.
    Begin(CaRoles),
    /// It depends on the cluster, which has not been asked.
    AskTheCluster(Question),
    /// The publication is followed once this is over. Nothing is wrong with the node meanwhile.
    Wait(Problem),
    Refuse(Problem),
}

/// Whether a node may move between these roles.
#[derive(Clone, Debug, PartialEq)]
pub struct Question {
    from: CaRoles,
    to: CaRoles,
}

/// A move from the node's roles to the published ones.
struct Move<'a> {
    own: &'a OwnCa,
    to: &'a CaRoles,
}

impl Situation<'_> {
    pub fn admission(&self) -> Admission {
        let Some(shared) = &self.inventory.shared_ca else { return Admission::UpToDate };
        let (own, to) = match (&shared.own, &shared.published) {
            (Err(why), _) | (_, Publication::Unsound(why)) => {
                return Admission::Refuse(why.clone());
            }
            (_, Publication::Missing(why)) => return Admission::Wait(why.clone()),
            (Ok(own), Publication::Sound(to)) => (own, to),
        };
        if own.roles == *to {
            return Admission::UpToDate;
        }
        if let Some(why) = self.obstacle_to_a_change(own) {
            return Admission::Refuse(why);
        }
        let step = Move { own, to };
        if let Some(why) = step.skipped_stage() {
            return self.catch_up(&step, why);
        }
        if !step.changes_signer() && step.dropped().is_empty() {
            return Admission::Begin(to.clone());
        }
        self.admit_if_nobody_is_cut_off(&step)
    }

    /// What the cluster must be asked before the admission can be decided, if anything.
    pub fn question_for_the_cluster(&self) -> Option<Question> {
        match self.admission() {
            Admission::AskTheCluster(question) => Some(question),
            _ => None,
        }
    }

    /// What to report of a publication that the node does not follow. It is only a warning if `ok`.
    pub fn rotation_condition(&self) -> Option<Condition> {
        let published_at = self.inventory.shared_ca.as_ref()?.published_at;
        let now = self.clocks.own;
        let is_arriving = published_at.is_some_and(|at| at <= now && now < at + ARRIVES_WITHIN);
        match self.admission() {
            Admission::UpToDate | Admission::Begin(_) | Admission::AskTheCluster(_) => None,
            Admission::Wait(why) => Some(Condition { state: State::Ok, detail: why }),
            Admission::Refuse(why) if is_arriving => Some(Condition::waiting(why)),
            Admission::Refuse(why) => Some(Condition::degraded(why)),
        }
    }

    fn obstacle_to_a_change(&self, own: &OwnCa) -> Option<Problem> {
        let mut files = vec![&own.ca_file.file, &own.key_file, &own.signing_file.path];
        if let SignsFrom::CaFile { pod } | SignsFrom::SigningFile { pod } =
            own.signing_file.signs_from
        {
            files.push(&self.inventory.pods[pod].manifest);
        }
        let Some(why) = files.into_iter().find_map(|file| self.wanted.off_limits.get(file)) else {
            return own.obstacle.clone();
        };
        Some(refused(&why.message, "leave kubeadm's own files to `shared_pki`"))
    }

    /// A node that was off has missed stages that the others went through. It follows them in
    /// order: it trusts all the CAs, then signs with the new one, and then drops the old as usual.
    fn catch_up(&self, step: &Move, skipped: Problem) -> Admission {
        let Some(cluster) = self.running.cluster.as_deref() else {
            return Admission::AskTheCluster(step.question());
        };
        let members = match cluster {
            Ok(cluster) => &cluster.members,
            Err(why) => {
                let message = format!(
                    "{}, unless this node has missed it. The cluster cannot be asked: {}",
                    skipped.message, why.message
                );
                return Admission::Refuse(Problem::new(skipped.reason, message, &why.remedy));
            }
        };
        if !has_the_control_plane_taken(step.to, members) {
            return Admission::Refuse(skipped);
        }
        let from = &step.own.roles;
        let trusted = &from.trusted | &step.to.trusted;
        if trusted != from.trusted {
            return Admission::Begin(CaRoles { signer: from.signer.clone(), trusted });
        }
        let change = CaChange { signer: Some(step.to.signer.clone()), dropped: Keys::new() };
        let mut waits = readiness(&change, members).waits_for;
        // This node's own pods cannot take their turn to restart before the others accept it.
        waits.retain(|wait| wait.reason == WaitReason::KubeletLacksCa);
        if !waits.is_empty() {
            return Admission::Wait(step.waits(&name_nodes(&waits), SEE_NODES));
        }
        Admission::Begin(CaRoles { signer: step.to.signer.clone(), trusted })
    }

    fn admit_if_nobody_is_cut_off(&self, step: &Move) -> Admission {
        let is_undo = self.state.followed.as_ref().is_some_and(|followed| {
            followed.last == step.own.roles && followed.before.as_ref() == Some(step.to)
        });
        if let Some(why) = self.wait_for_this_node(step, is_undo) {
            return Admission::Wait(why);
        }
        let Some(cluster) = self.running.cluster.as_deref() else {
            return Admission::AskTheCluster(step.question());
        };
        match step.wait_for_the_cluster(cluster, is_undo) {
            Some(why) => Admission::Wait(why),
            None => Admission::Begin(step.to.clone()),
        }
    }

    fn wait_for_this_node(&self, step: &Move, is_undo: bool) -> Option<Problem> {
        if step.changes_signer()
            && !is_undo
            && let Some(reader) = self.reader_without_all_cas()
        {
            let cause = format!("{reader} has yet to take up both CAs");
            return Some(step.waits(
                &cause,
                "if this lasts, give it the new CA: a file needs the certificate, and a pod a \
                     restart",
            ));
        }
        let dropped = step.dropped();
        for bundle in &step.own.other_bundles {
            if self.wanted.off_limits.contains_key(&bundle.file)
                && !bundle.keys.is_disjoint(&dropped)
            {
                let cause = format!("{} holds it, and has another writer", bundle.file.display());
                return Some(step.waits(&cause, "take the CA out of that file at its source"));
            }
        }
        for leaf in self.inventory.leaves.iter().filter(|leaf| leaf.is_needed()) {
            let issuer = leaf.certificate.as_ref().ok().and_then(|one| one.cluster_ca.as_ref());
            if issuer.is_some_and(|issuer| dropped.contains(issuer)) {
                let cause = format!("{} is from the CA that is to be dropped", leaf.name);
                return Some(step.waits(&cause, "if this lasts, sign it with the new CA"));
            }
        }
        None
    }

    /// A file or a running pod of this node that may lack one of the CAs in `ca.crt`.
    pub fn reader_without_all_cas(&self) -> Option<String> {
        let own = self.inventory.shared_ca.as_ref()?.own.as_ref().ok()?;
        match own.bundles().find(|bundle| !bundle.keys.is_superset(&own.roles.trusted)) {
            Some(bundle) => Some(bundle.file.display().to_string()),
            None => readers::pod_with_other_cas(self),
        }
    }
}

impl Move<'_> {
    fn question(&self) -> Question {
        Question { from: self.own.roles.clone(), to: self.to.clone() }
    }

    fn changes_signer(&self) -> bool {
        self.to.signer != self.own.roles.signer
    }

    fn dropped(&self) -> Keys {
        &self.own.roles.trusted - &self.to.trusted
    }

    fn skipped_stage(&self) -> Option<Problem> {
        let from = &self.own.roles;
        if !from.trusted.contains(&self.to.signer) {
            return Some(refused(
                "it skips a stage: it signs with a CA that this node does not trust yet",
                "first publish ca.crt with the present CA and then that one, and the present ca.key",
            ));
        }
        if !self.to.trusted.contains(&from.signer) {
            return Some(refused(
                "it skips a stage: it drops the CA that this node still signs with",
                "first publish ca.crt with that one after the CA that is to sign",
            ));
        }
        None
    }

    /// An undo leads back to where the cluster has just been, so only a known harm holds it up.
    fn wait_for_the_cluster(
        &self,
        cluster: &Result<ClusterTrust>,
        is_undo: bool,
    ) -> Option<Problem> {
        let cluster = match cluster {
            Ok(cluster) => cluster,
            // The stage that is undone may be the very reason why the cluster does not answer.
            Err(_) if is_undo && self.dropped().is_empty() => return None,
            Err(why) => {
                let cause = format!("the cluster cannot be asked: {}", why.message);
                return Some(self.waits(&cause, &why.remedy));
            }
        };
        let change = CaChange { signer: Some(self.to.signer.clone()), dropped: self.dropped() };
        let mut waits = readiness(&change, &cluster.members).waits_for;
        if is_undo {
            waits.retain(|wait| self.is_known_harm(wait.reason));
        }
        if !waits.is_empty() {
            return Some(self.waits(&name_nodes(&waits), SEE_NODES));
        }
        if is_undo {
            return None;
        }
        if cluster.members.is_empty() {
            return Some(self.waits("the cluster lists no Node", "see why kubelet has not joined"));
        }
        let config_map = *cluster.bundles.lacking(&self.to.signer).first()?;
        let cause = format!("the ConfigMap {config_map} lacks the CA that is to sign");
        Some(self.waits(&cause, "if this lasts, see each control-plane node's status"))
    }

    fn is_known_harm(&self, reason: WaitReason) -> bool {
        match reason {
            WaitReason::KubeletLacksCa
            | WaitReason::ApiServerLacksCa
            | WaitReason::OldClientCertificate
            | WaitReason::OldServingCertificate
            | WaitReason::OldControlPlaneCertificate => true,
            WaitReason::PodsRestarting => self.changes_signer(),
            WaitReason::NoAgent
            | WaitReason::ReportUnreadable
            | WaitReason::AgentSilent
            | WaitReason::LeaseLapsed
            | WaitReason::TrustUnknown
            | WaitReason::IssuerUnknown => false,
        }
    }

    fn waits(&self, cause: &str, remedy: &str) -> Problem {
        let what = if self.changes_signer() { "sign with another CA" } else { "drop a CA" };
        let message = format!("this node is to {what}, and waits: {cause}");
        Problem::new(Reason::CaRotationWaiting, message, remedy)
    }
}

/// The problem of a publication that is not followed, for this `cause`.
pub fn refused(cause: &str, remedy: &str) -> Problem {
    Problem::new(Reason::SharedPkiRefused, format!("shared_pki is not followed: {cause}"), remedy)
}

/// Whether at least half of the control-plane nodes that report have these `roles`. Only the label
/// vouches for such a node: a kubelet cannot give it to its own Node.
fn has_the_control_plane_taken(roles: &CaRoles, members: &[Member]) -> bool {
    let (mut reporting, mut taken) = (0, 0);
    for member in members.iter().filter(|member| member.node.has_control_plane_label) {
        let Some(cas) = member.current_report().and_then(|one| one.control_plane.as_ref()) else {
            continue;
        };
        reporting += 1;
        let trusted: Keys = cas.clients.iter().map(|ca| ca.key.clone()).collect();
        if trusted == roles.trusted && cas.issuers == [Issuer::Key(roles.signer.clone())].into() {
            taken += 1;
        }
    }
    taken > 0 && 2 * taken >= reporting
}

fn name_nodes(waits: &[Wait]) -> String {
    let mut named = Vec::new();
    for wait in waits.iter().take(MOST_NODES_NAMED) {
        named.push(format!("on {}, {}", wait.node, wait.reason));
    }
    if waits.len() > MOST_NODES_NAMED {
        named.push("and there are more".to_owned());
    }
    named.join("; ")
}
