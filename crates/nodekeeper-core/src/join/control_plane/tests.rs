//! Init, join or wait.

use super::*;

fn object() -> S3Object {
    "s3://assets/lock".parse().unwrap()
}

fn instance(digit: char) -> InstanceId {
    format!("i-0123456789abcdef{digit}").parse().unwrap()
}

fn silent() -> Api {
    Api::Silent(Problem::new(Reason::ConnectFailed, "refused", ""))
}

fn not_usable() -> Api {
    Api::NotUsable(Problem::new(Reason::ApiUnauthorized, "no", ""))
}

#[derive(Debug, PartialEq)]
enum Outcome {
    Join,
    Init(Init),
    Wait(Reason),
}

fn outcome(progress: &Progress, api: &Api, lock: Option<Lock>, has_etcd_data: bool) -> Outcome {
    let init_lock = lock.as_ref().map(|_| object());
    let situation = Situation {
        progress,
        api,
        init_lock: init_lock.as_ref(),
        has_etcd_data,
        files_in_the_way: &[],
    };
    match situation.decide() {
        Decision::Join => Outcome::Join,
        Decision::Wait(why) => Outcome::Wait(why.reason),
        Decision::ClaimLock(object) | Decision::ReadLock(object) => {
            match situation.decide_by_lock(&object, &lock.unwrap()) {
                Ok(init) => Outcome::Init(init),
                Err(why) => Outcome::Wait(why.reason),
            }
        }
    }
}

#[test]
fn a_new_node_runs_init_only_with_the_lock_and_no_server() {
    for (api, lock, expected) in [
        (silent(), Some(Lock::Own), Outcome::Init(Init::Whole)),
        (silent(), Some(Lock::Taken(None)), Outcome::Wait(Reason::InitLockTaken)),
        (silent(), None, Outcome::Wait(Reason::WaitingForCluster)),
        (not_usable(), Some(Lock::Own), Outcome::Wait(Reason::ApiUnauthorized)),
        (Api::Serving, Some(Lock::Own), Outcome::Join),
        (Api::Serving, None, Outcome::Join),
    ] {
        assert_eq!(outcome(&Progress::default(), &api, lock, false), expected, "{api:?}");
    }
}

#[test]
fn a_node_that_knows_of_a_cluster_founds_none_even_with_the_lock() {
    for progress in [
        Progress { has_seen_server: true, ..Progress::default() },
        Progress { has_seen_cluster: true, ..Progress::default() },
        Progress { command: Some(Command::Join), ..Progress::default() },
    ] {
        let waits = Outcome::Wait(Reason::WaitingForCluster);
        assert_eq!(outcome(&progress, &silent(), Some(Lock::Own), false), waits);
    }
}

#[test]
fn the_holder_goes_on_with_its_own_cluster_and_never_founds_another() {
    let begun = Progress { command: Some(Command::Init), ..Progress::default() };
    let with_data = Progress { has_had_etcd_data: true, ..begun.clone() };
    let existed = Progress { has_seen_cluster: true, ..with_data.clone() };
    let abandoned = || Outcome::Wait(Reason::InitAbandoned);
    for (progress, api, lock, has_data, expected) in [
        (&begun, silent(), Some(Lock::Own), false, Outcome::Init(Init::Whole)),
        (&with_data, not_usable(), Some(Lock::Own), true, Outcome::Init(Init::Whole)),
        (&existed, Api::Serving, Some(Lock::Own), true, Outcome::Init(Init::LastPhases)),
        (&existed, silent(), Some(Lock::Own), true, Outcome::Wait(Reason::WaitingForCluster)),
        (&with_data, silent(), Some(Lock::Own), false, abandoned()),
        (&begun, Api::Serving, Some(Lock::Taken(None)), false, abandoned()),
        (&begun, silent(), None, false, Outcome::Wait(Reason::ConfigInvalid)),
    ] {
        assert_eq!(outcome(progress, &api, lock, has_data), expected, "{progress:?} {api:?}");
    }
}

#[test]
fn a_lock_is_our_own_only_with_our_instance_and_our_claim() {
    let read = |content: &[u8]| Lock::read(content, &instance('0'), "word");
    let taken_by = |digit| Lock::Taken(Some(Holder { instance: instance(digit), state: None }));
    assert_eq!(read(&lock_content(&instance('0'), Some("word"))), Lock::Own);
    assert_eq!(read(&lock_content(&instance('0'), Some("earlier"))), taken_by('0'));
    assert_eq!(read(&lock_content(&instance('0'), None)), taken_by('0'));
    assert_eq!(read(&lock_content(&instance('1'), Some("word"))), taken_by('1'));
    assert_eq!(read(b""), Lock::Taken(None));
}

#[test]
fn deleting_the_lock_is_never_the_first_advice_and_none_while_its_holder_is_known_to_exist() {
    for (state, first, names_deletion) in [
        (Some("running"), "see `nodekeeper status` on i-0123456789abcdef1", false),
        (Some("stopped"), "run `aws ec2 start-instances --instance-ids i-0123456789abcdef1", false),
        (Some("terminated"), "start any stopped control-plane node", true),
        (None, "see `nodekeeper status` on i-0123456789abcdef1", true),
    ] {
        let holder = Holder { instance: instance('1'), state: state.map(str::to_owned) };
        let remedy = taken_lock_remedy(&object(), Some(&holder));
        assert!(remedy.starts_with(first), "{remedy}");
        assert_eq!(remedy.contains("aws s3 rm"), names_deletion, "{remedy}");
    }
}

#[test]
fn a_server_that_cannot_read_is_put_down_to_the_quorum_and_a_refusal_is_not() {
    for (reason, names_quorum) in [(Reason::RequestTimedOut, true), (Reason::ApiForbidden, false)] {
        let Api::NotUsable(why) = Api::unreadable(Problem::new(reason, "no", "")) else { panic!() };
        assert_eq!(why.remedy.contains("etcd may have no quorum"), names_quorum);
    }
}

#[test]
fn a_founder_that_has_seen_a_server_goes_on_only_with_the_lock_that_it_had() {
    let progress =
        Progress { command: Some(Command::Init), has_seen_server: true, ..Progress::default() };
    let situation = Situation {
        progress: &progress,
        api: &silent(),
        init_lock: Some(&object()),
        has_etcd_data: false,
        files_in_the_way: &[],
    };
    assert_eq!(situation.decide(), Decision::ReadLock(object()));
    assert_eq!(situation.decide_by_lock(&object(), &Lock::Own), Ok(Init::Whole));
    let refusal = situation.decide_by_lock(&object(), &Lock::Absent).unwrap_err();
    assert_eq!(refusal.reason, Reason::InitAbandoned);
}
