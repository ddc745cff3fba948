use super::*;
use crate::cert::samples::{T, issued};
use crate::status::condition::State;

const DAY: Duration = Duration::from_secs(86400);

fn entry(name: &'static str, days: u64, renewer: Renewer) -> Entry {
    Entry {
        name: name.into(),
        path: name.into(),
        dates: Ok(issued(T, days * 86400).dates),
        distrust: None,
        is_ca: renewer == Renewer::CaOwner,
        renewer,
        obstacle: None,
        is_needed: true,
    }
}

fn held_by(pod: &str, end: Option<Time>) -> Outdated {
    Outdated { name: "a".into(), pod: pod.into(), end, uptake: Uptake::ByOperatorsRestart }
}

fn kubeadm_running() -> Problem {
    Problem::new(Reason::KubeadmRunning, "", "")
}

fn brief(verdict: ControlPlaneHealth) -> (State, Vec<&'static str>) {
    let alarm = Some(verdict.condition.detail).filter(|_| verdict.condition.state != State::Ok);
    (
        verdict.condition.state,
        alarm.iter().chain(&verdict.warnings).map(|p| p.reason.as_str()).collect(),
    )
}

#[test]
fn it_warns_at_sixty_days_degrades_at_fourteen_and_fails_at_the_end() {
    let left = |days: u32| {
        brief(judge(&[entry("a", 365, Renewer::Operator)], &[], T + (365 - days) * DAY))
    };
    let expiring = vec!["control-plane-certificate-expiring"];
    assert_eq!(left(61), (State::Ok, vec![]));
    assert_eq!(left(60), (State::Ok, expiring.clone()));
    assert_eq!(left(15), (State::Ok, expiring.clone()));
    assert_eq!(left(14), (State::Degraded, expiring));
    assert_eq!(left(0), (State::Failed, vec!["control-plane-certificate-expired"]));
}

#[test]
fn a_short_certificate_is_no_news_until_its_renewal_is_late() {
    let short = [entry("a", 7, Renewer::Agent { due: T + 4 * DAY })];
    assert_eq!(brief(judge(&short, &[], T + 3 * DAY)), (State::Ok, vec![]));
    assert_eq!(judge(&short, &[], T + 4 * DAY).condition.state, State::Degraded);
}

#[test]
fn an_expired_ca_comes_first_and_every_leaf_is_named_with_the_remedy_of_the_first() {
    let external = Renewer::Other(Problem::new(Reason::SourceMissing, "no key", "ask the CA"));
    let entries = [
        entry("a", 1, Renewer::Operator),
        entry("b", 2, external),
        entry("ca", 3, Renewer::CaOwner),
    ];
    let verdict = judge(&entries, &[], T + 9 * DAY);
    assert_eq!(verdict.condition.detail.reason, Reason::CaExpired);
    let leaves = &verdict.warnings[0];
    assert!(leaves.message.ends_with("a, b"), "{leaves}");
    assert!(leaves.remedy.ends_with("renew all`"), "{leaves}");
    let once_a_is_renewed = judge(&entries[1..], &[], T + 9 * DAY);
    assert_eq!(once_a_is_renewed.warnings[0].remedy, "no key, so ask the CA");
    assert!(not_renewable(&entries, T).unwrap().message.contains("plane's b will"));
}

#[test]
fn a_running_kubeadm_explains_an_unusable_file_and_no_expiry() {
    let unusable = Entry {
        dates: Err(Problem::new(Reason::PemInvalid, "half written", "")),
        ..entry("a", 365, Renewer::Operator)
    };
    let after = |days: u32, is_running: bool| {
        let entries = [unusable.clone(), entry("b", 365, Renewer::Operator)];
        let mut health = judge(&entries, &[], T + days * DAY);
        if is_running {
            health.allow_for_kubeadm(kubeadm_running());
        }
        brief(health)
    };
    assert_eq!(after(0, false), (State::Degraded, vec!["control-plane-certificate-unusable"]));
    assert_eq!(after(0, true), (State::Waiting, vec!["kubeadm-running"]));
    assert_eq!(after(365, true), (State::Failed, vec!["control-plane-certificate-expired"]));
}

#[test]
fn kubeadm_hides_no_alarm_that_it_does_not_explain() {
    let gone = Problem::new(Reason::SourceMissing, "it is gone", "");
    let unusable = Entry { dates: Err(gone), ..entry("a", 365, Renewer::Operator) };
    let old = held_by("kube-scheduler", Some(T + DAY));
    let mut health = judge(&[unusable], &[old], T);
    health.allow_for_kubeadm(kubeadm_running());
    assert_eq!(brief(health), (State::Degraded, vec!["control-plane-restart-needed"]));
}

#[test]
fn the_remedy_restarts_every_component_that_needs_it() {
    let outdated = ["kube-scheduler", "kube-controller-manager"].map(|pod| held_by(pod, Some(T)));
    let health = judge(&[entry("a", 365, Renewer::Operator)], &outdated, T);
    let remedy = health.condition.detail.remedy;
    assert!(remedy.contains("--name kube-scheduler"), "{remedy}");
    assert!(remedy.contains("--name kube-controller-manager"), "{remedy}");
}

#[test]
fn a_good_file_does_not_excuse_what_a_component_still_holds() {
    let holds = |days: Option<u32>| {
        let old = held_by("kube-scheduler", days.map(|days| T + days * DAY));
        brief(judge(&[entry("a", 365, Renewer::Operator)], &[old], T))
    };
    let needed = vec!["control-plane-restart-needed"];
    assert_eq!(holds(None), (State::Ok, needed.clone()));
    assert_eq!(holds(Some(10)), (State::Degraded, needed.clone()));
    assert_eq!(holds(Some(0)), (State::Failed, needed));
}

#[test]
fn what_a_pod_may_or_may_not_hold_is_a_warning_and_no_expiry() {
    let unknown = [Outdated { uptake: Uptake::Unknown, ..held_by("exporter", Some(T)) }];
    let entries = [entry("a", 365, Renewer::Operator)];
    assert_eq!(
        brief(judge(&entries, &unknown, T)),
        (State::Ok, vec!["control-plane-restart-needed"])
    );
    assert_eq!(entries[0].expiry(&unknown), Some(T + 365 * DAY));
    assert_eq!(entries[0].expiry(&[held_by("kube-scheduler", Some(T))]), Some(T));
}

#[test]
fn the_end_of_a_guest_that_nothing_needs_is_only_a_warning() {
    let guest = Entry { is_needed: false, ..entry("guest", 7, Renewer::Owner) };
    let health = judge(&[entry("a", 365, Renewer::Operator), guest], &[], T + 9 * DAY);
    assert_eq!(brief(health), (State::Ok, vec!["control-plane-certificate-expired"]));
}

#[test]
fn one_that_cannot_be_renewed_is_no_news_until_its_last_two_years() {
    let why = Problem::new(Reason::ControlPlaneNotRenewable, "it ends with its CA", "");
    let century = [entry("a", 36500, Renewer::Other(why))];
    assert_eq!(not_renewable(&century, T + (36500 - 731) * DAY), None);
    let warning = not_renewable(&century, T + (36500 - 730) * DAY).unwrap();
    assert!(warning.message.ends_with("a will not be renewed: it ends with its CA"));
}

#[test]
fn anothers_short_certificate_is_no_news_until_its_last_fifth() {
    let month = [entry("sni", 30, Renewer::Owner)];
    assert_eq!(brief(judge(&month, &[], T + 23 * DAY)), (State::Ok, vec![]));
    assert_eq!(judge(&month, &[], T + 24 * DAY).condition.state, State::Degraded);
}
