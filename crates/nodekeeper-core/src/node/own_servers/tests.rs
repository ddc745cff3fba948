//! The cause that is named for each state of a control-plane node's servers.

use std::time::{Duration, Instant};

use super::*;
use crate::member_replacement::Response::{Silent, Well};
use crate::member_replacement::{Member, MemberId, Probed, Response};

const MINUTE: Duration = Duration::from_secs(60);

fn member(number: u8, response: Response) -> Probed {
    let member = Member {
        id: MemberId(number.into()),
        name: Some(format!("node-{number}")),
        peer_urls: vec![format!("https://10.0.0.{number}:2380")],
        client_urls: Vec::new(),
        is_learner: false,
    };
    Probed { member, response }
}

fn unwell() -> Response {
    Response::Unwell("it reports alarm:NOSPACE".into())
}

fn cluster(uid: &str, day: u32) -> Option<ClusterIdentity> {
    Some(ClusterIdentity { uid: uid.into(), founded: Time::UNIX_EPOCH + day * 24 * 60 * MINUTE })
}

fn both_clusters() -> Vec<ClusterIdentity> {
    [cluster("a", 1), cluster("b", 2)].into_iter().flatten().collect()
}

/// Those of node 1.
fn well(members: &[Probed]) -> OwnServers {
    let own = member(1, Well).member;
    let etcd = OwnEtcd {
        health: Health::Well,
        name: own.name,
        peer_urls: own.peer_urls,
        list: Ok(MemberList { cluster: ListedCluster::Own, members: members.into() }),
    };
    OwnServers {
        components: [Component::Etcd, Component::ApiServer].into(),
        missing: None,
        pods: Pods::Running,
        api_server: Health::Well,
        etcd: Some(etcd),
        own_cluster: cluster("a", 1),
        shared_clusters: Vec::from_iter(cluster("a", 1)),
    }
}

fn down(members: &[Probed]) -> OwnServers {
    let mut servers = well(members);
    servers.api_server = Health::Down("it is not ready".into());
    servers.etcd.as_mut().unwrap().health = Health::Down("it is silent".into());
    servers
}

fn reason(servers: &OwnServers) -> Reason {
    servers.check().unwrap_err().reason
}

#[test]
fn etcd_is_named_ahead_of_the_api_server_that_needs_it() {
    let mut servers = down(&[member(1, Silent), member(2, Well), member(3, Well)]);
    assert_eq!(reason(&servers), Reason::EtcdMemberDown);
    servers.etcd = None;
    assert_eq!(reason(&servers), Reason::ApiServerDown);
}

#[test]
fn a_member_is_called_removed_only_by_a_quorum_that_has_neither_its_name_nor_its_url() {
    assert_eq!(reason(&down(&[member(2, Well), member(3, Well)])), Reason::EtcdMemberRemoved);
    assert_eq!(reason(&down(&[member(2, unwell()), member(3, unwell())])), Reason::EtcdMemberDown);

    let [mut renamed, mut moved] = [member(1, Silent), member(1, Silent)];
    renamed.member.name = None;
    moved.member.peer_urls = vec!["https://etcd-1:2380".into()];
    for own in [renamed, moved] {
        assert_eq!(reason(&down(&[own, member(2, Well), member(3, Well)])), Reason::EtcdMemberDown);
    }

    let mut with_unread_manifest = down(&[member(2, Well), member(3, Well)]);
    with_unread_manifest.etcd.as_mut().unwrap().peer_urls.clear();
    assert_eq!(reason(&with_unread_manifest), Reason::EtcdMemberDown);
}

#[test]
fn no_member_is_called_removed_by_a_cluster_that_may_not_be_its_own() {
    let unlisted = |change: fn(&mut OwnEtcd)| {
        let mut servers = down(&[member(2, Well), member(3, Well)]);
        change(servers.etcd.as_mut().unwrap());
        reason(&servers)
    };
    let other = |etcd: &mut OwnEtcd| etcd.list.as_mut().unwrap().cluster = ListedCluster::Other;
    let unknown = |etcd: &mut OwnEtcd| etcd.list.as_mut().unwrap().cluster = ListedCluster::Unknown;
    assert_eq!(unlisted(other), Reason::TwoClusters);
    assert_eq!(unlisted(unknown), Reason::EtcdMemberDown);
    let refused =
        |etcd: &mut OwnEtcd| etcd.list = Err(Problem::new(Reason::ApiUnauthorized, "", ""));
    assert_eq!(unlisted(refused), Reason::EtcdMemberDown);
}

#[test]
fn only_the_cluster_of_a_member_that_is_well_is_saved_as_its_own() {
    let seen = well(&[]).seen_well();
    let listed = |uid, seen: Option<&SeenWell>| ListedCluster::of(&cluster(uid, 1).unwrap(), seen);
    assert_eq!(listed("a", seen.as_ref()), ListedCluster::Own);
    assert_eq!(listed("b", seen.as_ref()), ListedCluster::Other);
    assert_eq!(listed("a", None), ListedCluster::Unknown);
    assert_eq!(OwnServers { api_server: Health::Well, ..down(&[]) }.seen_well(), None);
    assert_eq!(OwnServers { etcd: None, ..down(&[]) }.seen_well(), None);
}

#[test]
fn the_quorum_is_blamed_only_without_a_leader_or_with_half_of_several_members_silent() {
    for (members, expected) in [
        (vec![member(1, unwell()), member(2, Silent), member(3, Silent)], Reason::EtcdNoQuorum),
        (vec![member(1, unwell()), member(2, Silent)], Reason::EtcdNoQuorum),
        (vec![member(1, unwell()), member(2, unwell()), member(3, Silent)], Reason::EtcdMemberDown),
        (
            vec![member(1, Response::Leaderless), member(2, Well), member(3, Well)],
            Reason::EtcdNoQuorum,
        ),
        (vec![member(1, Silent)], Reason::EtcdMemberDown),
    ] {
        assert_eq!(reason(&down(&members)), expected, "{members:?}");
    }
}

#[test]
fn a_members_alarm_is_quoted() {
    let full = down(&[member(1, unwell())]).check().unwrap_err();
    assert!(full.message.contains("NOSPACE") && full.remedy.contains("alarm disarm"), "{full}");
    let corrupt = down(&[member(1, Response::Unwell("alarm:CORRUPT".into()))]).check().unwrap_err();
    assert!(corrupt.message.contains("CORRUPT") && corrupt.remedy.contains("log"), "{corrupt}");
}

#[test]
fn a_component_is_missing_only_from_a_node_that_has_run_it_or_joins_the_control_plane() {
    let seen = well(&[]).seen_well();
    let api_server = &[Component::ApiServer].into();
    assert_eq!(missing_component(api_server, seen.as_ref(), false), Some(Component::Etcd));
    assert_eq!(missing_component(api_server, None, true), None);
    assert_eq!(missing_component(&[].into(), None, false), None);
    assert_eq!(missing_component(&[].into(), None, true), Some(Component::ApiServer));
}

#[test]
fn a_missing_scheduler_hides_no_worse_fault_and_is_not_forgotten() {
    let missing = Some(Component::Scheduler);
    assert_eq!(reason(&OwnServers { missing, ..down(&[]) }), Reason::EtcdMemberDown);
    let servers = OwnServers { missing, ..well(&[]) };
    assert_eq!((reason(&servers), servers.seen_well()), (Reason::StaticPodMissing, None));
}

#[test]
fn a_scheduler_with_no_process_is_a_fault_after_two_minutes_in_a_row_with_an_api_server() {
    let pods = Pods::Down(Component::Scheduler);
    let crashed = || OwnServers { pods, ..well(&[]) };
    let (mut watch, start) = (ServerWatch::default(), Instant::now());
    for (minute, servers, expected) in [
        (0, crashed(), None),
        (1, OwnServers { pods, etcd: None, ..down(&[]) }, Some(Reason::ApiServerDown)),
        (2, crashed(), None),
        (3, crashed(), None),
        (4, crashed(), Some(Reason::StaticPodDown)),
        (5, well(&[]), None),
        (6, crashed(), None),
    ] {
        watch.record(Ok(Some(servers)), start + minute * MINUTE);
        assert_eq!(watch.fault().map(|fault| fault.reason), expected, "{minute}");
    }

    let mut restarted = ServerWatch::resuming(&pods.check().unwrap_err(), start);
    restarted.record(Ok(Some(crashed())), start);
    assert_eq!(restarted.fault().unwrap().reason, Reason::StaticPodDown);
}

#[test]
fn a_server_that_cannot_be_asked_is_neither_down_nor_passed_over() {
    let mut servers = well(&[]);
    servers.api_server = Health::Unchecked("its certificate is refused".into());
    servers.etcd.as_mut().unwrap().health = servers.api_server.clone();
    assert_eq!(servers.check(), Ok(()));
    let reasons: Vec<_> = servers.warnings().iter().map(|warning| warning.reason).collect();
    assert_eq!(reasons, [Reason::ControlPlaneUnchecked; 2]);
}

#[test]
fn two_clusters_are_named_with_their_dates_and_silence_shows_none() {
    let fault = OwnServers { shared_clusters: both_clusters(), ..well(&[]) }.check().unwrap_err();
    assert_eq!(fault.reason, Reason::TwoClusters);
    assert!(fault.message.contains("serves one that was founded at 1970-01-02"), "{fault}");
    assert_eq!(OwnServers { shared_clusters: Vec::new(), ..well(&[]) }.check(), Ok(()));
}

#[test]
fn two_clusters_stand_while_the_load_balancer_picks_the_right_one() {
    let start = Instant::now();
    let mut watch = ServerWatch::default();
    watch.record(Ok(Some(OwnServers { shared_clusters: both_clusters(), ..well(&[]) })), start);
    watch.record(Ok(Some(well(&[]))), start + 9 * MINUTE);
    assert_eq!(watch.fault().unwrap().reason, Reason::TwoClusters);
    watch.record(Ok(Some(well(&[]))), start + 10 * MINUTE);
    assert_eq!(watch.fault(), None);
}

#[test]
fn any_other_fault_ends_with_the_next_look_which_comes_sooner() {
    let start = Instant::now();
    let soon = start + Duration::from_secs(10);
    let mut watch = ServerWatch::default();
    watch.record(Ok(Some(down(&[]))), start);
    assert!(watch.fault().is_some() && watch.is_due(soon));
    watch.record(Ok(Some(well(&[]))), start);
    assert!(watch.fault().is_none() && !watch.is_due(soon) && watch.is_due(start + MINUTE));
}

#[test]
fn another_silent_member_is_a_warning_once_it_has_outlasted_a_replacement() {
    let start = Instant::now();
    let two_of_three = well(&[member(1, Well), member(2, Well), member(3, Silent)]);
    let mut watch = ServerWatch::default();
    for (minutes, count) in [(0, 0), (9, 0), (10, 1)] {
        let now = start + minutes * MINUTE;
        watch.record(Ok(Some(two_of_three.clone())), now);
        assert_eq!((watch.fault(), watch.warnings(now).len()), (None, count));
    }
    let later = start + 11 * MINUTE;
    assert!(watch.warnings(later)[0].message.contains("node-3"));
    watch.record(Ok(Some(well(&[member(1, Well)]))), later);
    assert_eq!(watch.warnings(later), []);
}
