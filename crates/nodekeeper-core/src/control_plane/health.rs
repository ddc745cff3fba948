//! How the control plane stands. The daemon, `doctor`, `certs` and the metrics all ask here.

use super::plan::{Kubeadm, Situation};
use super::readers::Unmatched;
use super::verdict::{self, ControlPlaneHealth, Entry, Outdated, Renewer};
use crate::cert::renewal::SET_CLOCK;
use crate::status::condition::{Condition, State};
use crate::{Problem, Reason, text};

/// One entry for each of the leaves, in their order, and then one for each CA.
pub fn entries(situation: &Situation) -> Vec<Entry> {
    let mut entries = Vec::new();
    for leaf in &situation.inventory.leaves {
        let renewer = situation.renewer(leaf);
        entries.push(Entry {
            name: leaf.name.clone(),
            path: leaf.path.clone(),
            is_ca: false,
            dates: leaf
                .certificate
                .as_ref()
                .map(|one| one.info.dates.clone())
                .map_err(Problem::clone),
            distrust: leaf.distrust.clone(),
            obstacle: obstacle(&renewer, situation),
            renewer,
            is_needed: leaf.is_needed(),
        });
    }
    for ca in &situation.inventory.cas {
        let renewer = situation.ca_renewer(ca);
        entries.push(Entry {
            name: ca.name.clone(),
            path: ca.path.clone(),
            dates: ca.dates.clone(),
            distrust: None,
            is_ca: true,
            obstacle: obstacle(&renewer, situation),
            renewer,
            is_needed: true,
        });
    }
    entries
}

/// What keeps the agent from a renewal that is its own to make.
fn obstacle(renewer: &Renewer, situation: &Situation) -> Option<Problem> {
    if renewer.is_agent() { situation.running.kubeadm.as_ref().map(Kubeadm::problem) } else { None }
}

/// Judges the certificates on the disk, and those in `outdated` that running pods still hold.
/// `unmatched` names the pods of which that is unknown.
pub fn health(
    situation: &Situation,
    entries: &[Entry],
    outdated: &[Outdated],
    unmatched: &[Unmatched],
) -> ControlPlaneHealth {
    let wrong_clock = wrong_clock(situation, entries);
    let now = if wrong_clock.is_some() { situation.true_time() } else { situation.clocks.own };
    let mut health = verdict::judge(entries, outdated, now);
    if let Some(why) = wrong_clock {
        health.add(Condition::failed(why));
    }
    for condition in situation.inventory.untrusted.iter().chain(&situation.rotation_condition()) {
        if condition.state == State::Ok {
            health.warnings.push(condition.detail.clone());
        } else {
            health.add(condition.clone());
        }
    }
    let mut unknown = situation.inventory.unchecked.clone();
    unknown.extend(unmatched.iter().map(|one| one.description.clone()));
    health.warnings.extend(unchecked(&unknown));
    // A CA has a reason why it is not renewed only if that is asked for.
    let mut asked_for = entries.to_vec();
    asked_for.retain(|entry| entry.is_ca || situation.wanted.renew);
    health.warnings.extend(verdict::not_renewable(&asked_for, now));
    let at_work = situation.running.kubeadm.as_ref().filter(|kubeadm| !kubeadm.is_forgotten());
    if let Some(kubeadm_running) = at_work.map(Kubeadm::problem) {
        health.allow_for_kubeadm(kubeadm_running);
    }
    health
}

/// The fault, if a certificate is out of date only by this node's clock. The pods go by that clock.
fn wrong_clock(situation: &Situation, entries: &[Entry]) -> Option<Problem> {
    let (own, imds) = (situation.clocks.own, situation.clocks.imds_if_skewed()?);
    let mut all_dates =
        entries.iter().filter(|entry| entry.is_needed).flat_map(|entry| &entry.dates);
    if !all_dates.any(|dates| dates.is_in_date(imds) && !dates.is_in_date(own)) {
        return None;
    }
    let message = format!(
        "this node's clock is {} that of IMDS, so the control plane takes good certificates to be {}",
        if own > imds { "ahead of" } else { "behind" },
        if own > imds { "expired" } else { "not yet valid" },
    );
    Some(Problem::new(Reason::ClockSkew, message, SET_CLOCK))
}

fn unchecked(causes: &[String]) -> Option<Problem> {
    if causes.is_empty() {
        return None;
    }
    Some(Problem::new(
        Reason::ControlPlaneUnchecked,
        format!("cannot check {}", text::one_line(&causes.join("; nor "), 900)),
        "mend what is named; where you cannot, watch those certificates in another way",
    ))
}
