use super::*;
use crate::status::condition::State;

fn down() -> Health {
    Health::Down("no answer".into())
}

fn unchecked() -> Health {
    Health::Unchecked("it refuses our certificate".into())
}

fn failure<T>(reason: Reason) -> Result<T> {
    Err(Problem::new(reason, "it failed", "mend it"))
}

fn peers(healths: &[Health]) -> Result<Vec<Peer>> {
    let peer = |(name, health): (&str, &Health)| Peer { name: name.into(), health: health.clone() };
    Ok(["b", "c"].into_iter().zip(healths).map(peer).collect())
}

fn etcd(own: Health, others: &[Health]) -> Option<EtcdSurvey> {
    Some(EtcdSurvey { own, others: peers(others) })
}

/// Three nodes that are well, as node `a` sees them.
fn well() -> Survey {
    Survey {
        lease: Ok(None),
        etcd: etcd(Health::Well, &[Health::Well, Health::Well]),
        own_api_server: Health::Well,
        other_api_servers: peers(&[Health::Well, Health::Well]),
    }
}

fn held(holder: Option<&str>, version: &str) -> Survey {
    let holder = holder.map(str::to_owned);
    let lease = TurnLease { version: version.into(), holder, duration: LEASE_DURATION };
    Survey { lease: Ok(Some(lease)), ..well() }
}

fn without_api(etcd: Option<EtcdSurvey>) -> Survey {
    Survey {
        lease: failure(Reason::ConnectFailed),
        etcd,
        own_api_server: down(),
        other_api_servers: failure(Reason::ConnectFailed),
    }
}

/// What `a` decides on the last of these surveys, each of which it makes at the given second.
fn decided(surveys: &[(u64, &Survey)]) -> Decision {
    let start = Instant::now();
    let mut wait = TurnWait::new(start);
    let mut last = None;
    for (second, survey) in surveys {
        last = Some(wait.decide("a", survey, start + Duration::from_secs(*second)));
    }
    last.unwrap()
}

fn take(version: &str) -> Decision {
    Decision::Take { version: Some(version.into()) }
}

fn waits_for_ever(survey: &Survey) -> bool {
    matches!(decided(&[(0, survey), (86400, survey)]), Decision::Wait(_))
}

#[test]
fn a_lease_that_is_missing_free_or_our_own_is_taken_at_the_version_that_was_read() {
    assert_eq!(decided(&[(0, &well())]), Decision::Take { version: None });
    assert_eq!(decided(&[(0, &held(None, "7"))]), take("7"));
    assert_eq!(decided(&[(0, &held(Some("a"), "8"))]), take("8"));
}

#[test]
fn another_nodes_lease_lapses_only_once_we_have_seen_it_unchanged_for_its_duration() {
    let (first, renewed) = (held(Some("b"), "1"), held(Some("b"), "2"));
    let for_b = Decision::Wait(Obstacle::Holder("b".into()));
    assert_eq!(decided(&[(9000, &first)]), for_b);
    assert_eq!(decided(&[(0, &first), (299, &first)]), for_b);
    assert_eq!(decided(&[(0, &first), (300, &first)]), take("1"));
    assert_eq!(decided(&[(0, &first), (200, &renewed), (499, &renewed)]), for_b);
    assert_eq!(decided(&[(0, &first), (200, &renewed), (500, &renewed)]), take("2"));
}

#[test]
fn a_lease_cannot_ask_for_more_than_an_hour() {
    let lease =
        TurnLease { version: "1".into(), holder: Some("b".into()), duration: Duration::MAX };
    let survey = Survey { lease: Ok(Some(lease)), ..well() };
    assert_eq!(decided(&[(0, &survey), (3600, &survey)]), take("1"));
}

#[test]
fn whoever_has_the_lease_nobody_goes_unless_every_other_server_is_seen_to_be_well() {
    for holder in [None, Some("a"), Some("b")] {
        let base = || held(holder, "1");
        for health in [down(), unchecked()] {
            let others = [Health::Well, health];
            assert!(waits_for_ever(&Survey { etcd: etcd(Health::Well, &others), ..base() }));
            assert!(waits_for_ever(&Survey { other_api_servers: peers(&others), ..base() }));
        }
        let unlisted = EtcdSurvey { own: Health::Well, others: failure(Reason::BadReply) };
        assert!(waits_for_ever(&Survey { etcd: Some(unlisted), ..base() }));
        assert!(waits_for_ever(&Survey { other_api_servers: failure(Reason::BadReply), ..base() }));
    }
}

#[test]
fn a_node_that_is_itself_unwell_may_take_a_turn() {
    let etcd = etcd(down(), &[Health::Well, Health::Well]);
    assert_eq!(
        decided(&[(0, &Survey { etcd, own_api_server: down(), ..held(None, "1") })]),
        take("1")
    );
}

#[test]
fn the_only_member_of_etcd_goes_on_unless_another_node_has_the_turn_or_an_api_server() {
    let alone = || etcd(Health::Well, &[]);
    assert_eq!(decided(&[(0, &without_api(alone()))]), Decision::GoAlone);
    let lone = Survey { etcd: alone(), other_api_servers: peers(&[]), ..held(Some("gone"), "1") };
    assert_eq!(decided(&[(0, &lone)]), Decision::Wait(Obstacle::Holder("gone".into())));
    assert_eq!(decided(&[(0, &lone), (300, &lone)]), Decision::GoAlone);
    assert_eq!(decided(&[(0, &Survey { lease: Ok(None), ..lone })]), Decision::GoAlone);
    assert_eq!(decided(&[(0, &Survey { etcd: alone(), ..held(None, "1") })]), take("1"));
}

#[test]
fn with_an_external_etcd_only_the_api_servers_count() {
    assert_eq!(decided(&[(0, &Survey { etcd: None, ..held(None, "1") })]), take("1"));
    assert!(waits_for_ever(&Survey { etcd: None, other_api_servers: peers(&[down()]), ..well() }));
}

#[test]
fn a_cluster_with_no_api_and_no_quorum_is_dead_once_that_has_lasted() {
    let silent = Some(EtcdSurvey { own: down(), others: failure(Reason::ConnectFailed) });
    for etcd in [etcd(down(), &[down(), unchecked()]), silent, None] {
        let (dead, busy) = (without_api(etcd), held(Some("b"), "1"));
        assert_eq!(decided(&[(0, &dead), (30, &dead)]), Decision::GoInOutage);
        assert!(matches!(decided(&[(0, &dead), (29, &dead)]), Decision::Wait(_)));
        assert!(matches!(decided(&[(0, &dead), (20, &busy), (40, &dead)]), Decision::Wait(_)));
    }
}

#[test]
fn silence_from_the_api_is_no_proof_of_death() {
    assert!(waits_for_ever(&without_api(well().etcd)));
    assert!(waits_for_ever(&without_api(etcd(down(), &[Health::Well, Health::Well]))));
    let refusing = EtcdSurvey { own: unchecked(), others: failure(Reason::TlsFailed) };
    assert!(waits_for_ever(&without_api(Some(refusing))));
    assert!(waits_for_ever(&Survey { own_api_server: Health::Well, ..without_api(None) }));
    assert!(waits_for_ever(&Survey { own_api_server: unchecked(), ..without_api(None) }));
    assert!(waits_for_ever(&Survey { lease: failure(Reason::ApiForbidden), ..without_api(None) }));
}

#[test]
fn a_wait_names_its_cause_and_becomes_a_warning_or_with_little_time_left_an_alarm() {
    let survey = Survey { etcd: etcd(Health::Well, &[Health::Well, down()]), ..well() };
    let Decision::Wait(obstacle) = decided(&[(0, &survey)]) else { panic!("it does not wait") };
    assert_eq!(
        obstacle.problem("etcd").message,
        "etcd needs a restart, which waits until the etcd member c is seen to be well: no answer"
    );

    let start = Instant::now();
    let state = |minutes: u64, is_urgent| {
        let now = start + Duration::from_secs(minutes * 60);
        match TurnWait::new(start).report("etcd", &obstacle, is_urgent, now) {
            WaitReport::Condition(condition) => condition.state,
            WaitReport::Warning(_) => State::Ok,
        }
    };
    assert_eq!([state(9, false), state(9, true)], [State::Waiting; 2]);
    assert_eq!([state(10, false), state(10, true)], [State::Ok, State::Degraded]);
}
