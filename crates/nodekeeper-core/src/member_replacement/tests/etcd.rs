//! What etcd's members must look like before the newcomer joins them, or removes one.

use super::*;

#[test]
fn a_healthy_cluster_is_joined_with_no_call_to_ec2() {
    let case = Case::with_third(member(3, Response::Well));
    assert_eq!(case.step_given(&Answer::NotAsked), MemberStep::Join);
}

#[test]
fn without_the_setting_ec2_is_not_asked_and_the_command_is_given() {
    let mut case = Case::new();
    case.newcomer.may_replace = false;
    case.keeps(
        "`kubectl -n kube-system exec etcd-ip-10-0-0-1 -- etcdctl --endpoints https://10.0.0.1:2379 \
         --cacert /etc/kubernetes/pki/etcd/ca.crt --cert /etc/kubernetes/pki/etcd/healthcheck-client.crt \
         --key /etc/kubernetes/pki/etcd/healthcheck-client.key member remove a3`",
    );
    assert_eq!(case.step_given(&Answer::NotAsked), case.step());
}

#[test]
fn the_member_of_an_earlier_attempt_is_left_to_kubeadm() {
    for own in [unstarted_learner(OWN), member(OWN, Response::Silent), member(OWN, Response::Well)]
    {
        let mut case = Case::with_third(own);
        case.newcomer.is_resuming = true;
        assert_eq!(case.step(), MemberStep::Join);
    }
    let mut case = Case::new();
    case.newcomer.is_resuming = true;
    case.removes(3, "10.0.0.3");
}

#[test]
fn an_earlier_attempt_goes_on_without_a_quorum_only_if_it_has_a_vote() {
    let mut case = Case::with_third(member(OWN, Response::Silent));
    case.newcomer.is_resuming = true;
    case.members[1].response = Response::Silent;
    assert_eq!(case.step(), MemberStep::Join);
    case.members[2].member.is_learner = true;
    case.stops(Reason::EtcdNoQuorum, "changes nothing");
}

#[test]
fn a_newcomer_whose_member_was_removed_neither_joins_nor_removes() {
    for third in [Response::Well, Response::Silent] {
        let mut case = Case::with_third(member(3, third));
        case.newcomer.is_resuming = true;
        case.newcomer.has_etcd_data = true;
        case.stops(Reason::FilesInTheWay, "/var/lib/etcd holds the data");
    }
}

#[test]
fn the_learner_in_the_newcomers_own_manifest_is_its_own_at_any_address() {
    let manifest = "spec: {containers: [{command: [etcd, \
                    '--initial-advertise-peer-urls=https://10.0.0.3:2380']}]}";
    let pod = StaticPod::parse("etcd.yaml".as_ref(), manifest.as_bytes()).unwrap();
    let mut case = Case::with_third(member(3, Response::Well));
    case.members[2].member.is_learner = true;
    case.newcomer.peer_urls = peer_urls_in(&pod);
    case.keeps("still joining");
    case.newcomer.is_resuming = true;
    case.newcomer.has_etcd_data = true;
    assert_eq!(case.step(), MemberStep::Join);
}

#[test]
fn nothing_is_removed_without_a_quorum() {
    let mut case = Case::new();
    case.members[1].response = Response::Silent;
    case.stops(Reason::EtcdNoQuorum, "etcdutl snapshot restore");
}

#[test]
fn half_is_no_quorum() {
    let mut case = Case::new();
    case.members.remove(1);
    case.stops(Reason::EtcdNoQuorum, "10.0.0.3:2380) is silent");
}

#[test]
fn a_member_that_only_answers_does_not_count_towards_a_quorum() {
    for response in [Response::Unwell("no leader".into()), Response::Unchecked("TLS".into())] {
        let mut case = Case::new();
        case.members[1].response = response;
        case.stops(Reason::EtcdNoQuorum, "changes nothing");
    }
}

#[test]
fn a_learner_does_not_count_towards_a_quorum() {
    let mut case = Case::new();
    case.members[1].member.is_learner = true;
    case.stops(Reason::EtcdNoQuorum, "a learner");
}

#[test]
fn a_dead_learner_beside_a_lone_voter_is_removed() {
    let mut case = Case::with_third(unstarted_learner(3));
    case.members.remove(1);
    case.removes(3, "10.0.0.3");
}

#[test]
fn the_last_member_is_never_removed() {
    let mut case = Case::new();
    case.members.drain(..2);
    case.stops(Reason::EtcdNoQuorum, "is silent");
}

#[test]
fn a_member_that_answers_is_never_removed_whatever_ec2_says() {
    Case::with_third(member(3, Response::Unwell("it has an alarm".into()))).keeps("an alarm");
}

#[test]
fn a_member_that_cannot_be_checked_is_not_taken_for_silent() {
    let case = Case::with_third(member(3, Response::Unchecked("bad certificate".into())));
    case.stops(Reason::EtcdUnchecked, "bad certificate");
}

#[test]
fn a_live_learner_is_waited_for() {
    let mut case = Case::with_third(member(3, Response::Well));
    case.members[2].member.is_learner = true;
    case.keeps("still joining");
}

#[test]
fn a_member_that_runs_on_this_instance_stops_the_join() {
    Case::with_third(member(OWN, Response::Well)).keeps("already runs on this instance");
}

#[test]
fn of_two_dead_members_one_goes_at_a_time_and_a_stopped_one_saves_no_other() {
    let mut case = Case::on_instance("stopped");
    case.members.extend([member(6, Response::Silent), member(7, Response::Well)]);
    case.removes(6, "10.0.0.6");
    case.members.remove(3);
    case.keeps("stopped");
    case.evidence.instances = vec![old_instance("terminated")];
    case.removes(3, "terminated");
}

#[test]
fn external_etcd_is_left_alone() {
    let external = "etcd:\n  external:\n    endpoints: [https://10.0.0.3:2379]\n";
    assert_eq!(local_etcd(external), None);
    let local = local_etcd("certificatesDir: /pki\netcd: {local: {dataDir: /data}}");
    let expected = LocalEtcd { data_dir: "/data".into(), certificates_dir: "/pki".into() };
    assert_eq!(local, Some(expected));
}
