//! One test for each guard. Each starts from a case that ends in a removal, and changes one thing.

use std::time::Duration;

use super::*;
use crate::instance_identity::decision::Answer;
use crate::instance_identity::samples::{self, NOW};
use crate::node::lease::Lease;
use crate::{Problem, Reason};

const ACCOUNT: &str = "111122223333";
const OLD: &str = "i-0000000000000dead";
/// The last byte of the newcomer's address.
const OWN: u8 = 5;

fn member(number: u8, response: Response) -> Probed {
    let member = Member {
        id: MemberId(0xa0 + u64::from(number)),
        name: Some(format!("ip-10-0-0-{number}")),
        peer_urls: vec![format!("https://10.0.0.{number}:2380")],
        client_urls: vec![format!("https://10.0.0.{number}:2379")],
        is_learner: false,
    };
    Probed { member, response }
}

fn unstarted_learner(number: u8) -> Probed {
    let mut probed = member(number, Response::Silent);
    probed.member = Member { name: None, client_urls: vec![], is_learner: true, ..probed.member };
    probed
}

fn newcomer() -> Newcomer {
    Newcomer {
        name: "ip-10-0-0-5".parse().unwrap(),
        instance: samples::instance().id,
        addresses: vec!["10.0.0.5".parse().unwrap()],
        peer_urls: Vec::new(),
        is_resuming: false,
        has_etcd_data: false,
        may_replace: true,
    }
}

fn interface(address: &str, instance: Option<&str>) -> Interface {
    Interface {
        id: "eni-1".into(),
        owner: ACCOUNT.into(),
        instance: instance.map(|id| id.parse().unwrap()),
        addresses: vec![Cidr::parse(address).unwrap()],
    }
}

fn old_instance(state: &str) -> Instance {
    Instance { id: OLD.parse().unwrap(), state: state.into(), ..samples::instance() }
}

fn node_of(instance: &str) -> Node {
    Node {
        uid: Some("uid-1".into()),
        created: Some(NOW - Duration::from_secs(600)),
        is_being_deleted: false,
        addresses: vec!["10.0.0.5".parse().unwrap()],
        provider_id: Some(format!("aws:///{}/{instance}", samples::instance().zone)),
        is_ready: false,
        uninitialized_since: None,
    }
}

fn local_etcd(cluster_configuration: &str) -> Option<LocalEtcd> {
    LocalEtcd::of(&ClusterSettings::parse(cluster_configuration).unwrap())
}

fn ec2_error() -> Problem {
    Problem::new(Reason::Throttled, "EC2 is busy", "wait")
}

struct Case {
    members: Vec<Probed>,
    newcomer: Newcomer,
    evidence: Evidence,
}

impl Case {
    /// Two members are well, and nothing has the address of the silent 10.0.0.3.
    fn new() -> Self {
        Self::with_third(member(3, Response::Silent))
    }

    fn with_third(third: Probed) -> Self {
        let blocks = ["10.0.0.0/24", "2001:db8::/64"].map(|text| Cidr::parse(text).unwrap());
        let subnet = Subnet { id: "subnet-1".into(), owner: ACCOUNT.into(), blocks: blocks.into() };
        let newcomer = newcomer();
        Self {
            members: vec![member(1, Response::Well), member(2, Response::Well), third],
            evidence: Evidence {
                subnets: vec![subnet],
                interfaces: vec![interface("10.0.0.5", Some(newcomer.instance.as_str()))],
                ..Evidence::default()
            },
            newcomer,
        }
    }

    fn at(peer_urls: &[&str]) -> Self {
        let mut case = Self::new();
        case.members[2].member.peer_urls = peer_urls.iter().map(ToString::to_string).collect();
        case
    }

    /// The silent member's address is on an instance in this state.
    fn on_instance(state: &str) -> Self {
        let mut case = Self::new();
        case.evidence.interfaces.push(interface("10.0.0.3", Some(OLD)));
        case.evidence.instances.push(old_instance(state));
        case
    }

    fn step_given(&self, evidence: &Answer<Evidence>) -> MemberStep {
        let etcd = local_etcd("etcd: {local: {}}").unwrap();
        next_member_step(&self.members, &etcd, &self.newcomer, evidence)
    }

    fn step(&self) -> MemberStep {
        self.step_given(&Answer::Known(self.evidence.clone()))
    }

    #[track_caller]
    fn removes(&self, number: u8, words: &str) {
        let step = self.step();
        let MemberStep::Remove { member: removed, through, proof } = step else {
            panic!("{step:?}")
        };
        assert_eq!(removed.id, member(number, Response::Silent).member.id);
        assert_eq!(through, self.members[0].member);
        assert!(proof.contains(words), "{proof}");
    }

    #[track_caller]
    fn stops(&self, reason: Reason, words: &str) {
        let step = self.step();
        let MemberStep::Stop(problem) = step else { panic!("{step:?}") };
        assert_eq!(problem.reason, reason, "{problem}");
        assert!(problem.to_string().contains(words), "{problem}");
    }

    #[track_caller]
    fn keeps(&self, words: &str) {
        self.stops(Reason::EtcdMemberInTheWay, words);
    }
}

#[test]
fn a_healthy_cluster_is_joined_with_no_call_to_ec2() {
    let case = Case::with_third(member(3, Response::Well));
    assert_eq!(case.step_given(&Answer::NotAsked), MemberStep::Join);
}

#[test]
fn a_silent_member_is_looked_up_and_removed_once_its_address_is_free() {
    let case = Case::new();
    let silent = vec![case.members[2].member.clone()];
    assert_eq!(case.step_given(&Answer::NotAsked), MemberStep::LookUp(silent));
    case.removes(3, "no network interface");
    Case::on_instance("terminated").removes(3, "i-0000000000000dead, which is terminated");
    Case::at(&["https://[2001:db8::3]:2380"]).removes(3, "2001:db8::3");
    Case::with_third(unstarted_learner(3)).removes(3, "10.0.0.3");
    Case::with_third(unstarted_learner(OWN)).removes(OWN, "this instance");
}

#[test]
fn the_member_with_the_newcomers_very_name_and_address_is_removed() {
    let mut case = Case::with_third(member(OWN, Response::Silent));
    case.evidence.nodes.insert(case.newcomer.name.clone(), node_of(OLD));
    case.removes(OWN, "address of this instance");
    case.evidence.instances.push(old_instance("terminated"));
    case.removes(OWN, "address of this instance");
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
fn an_instance_keeps_its_address_though_its_interface_is_not_listed() {
    let mut case = Case::new();
    let address = "10.0.0.3".parse().unwrap();
    case.evidence.instances_at.insert(address, vec![old_instance("terminated")]);
    case.removes(3, "no network interface");
    let found = vec![old_instance("terminated"), old_instance("stopped")];
    case.evidence.instances_at.insert(address, found);
    case.keeps("which is stopped");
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
fn only_a_terminated_instance_is_gone() {
    for state in ["stopped", "stopping", "pending", "running", "shutting-down", "partly described"]
    {
        Case::on_instance(state).keeps(&format!("{OLD}, which is {state}"));
    }
}

#[test]
fn an_error_from_ec2_removes_nothing() {
    let step = Case::new().step_given(&Answer::Failed(ec2_error()));
    assert!(matches!(&step, MemberStep::Stop(why) if why.reason == Reason::Throttled), "{step:?}");
}

#[test]
fn a_list_that_lacks_the_newcomer_proves_nothing() {
    let mut case = Case::new();
    case.evidence.interfaces = vec![interface("10.0.0.5", Some(OLD))];
    case.keeps("incomplete");
}

#[test]
fn an_instance_that_ec2_does_not_list_keeps_its_address() {
    let mut case = Case::on_instance("terminated");
    case.evidence.instances.clear();
    case.keeps("which EC2 does not list");
}

#[test]
fn a_detached_interface_keeps_its_address() {
    for addresses in ["10.0.0.3", "10.0.0.0/30"] {
        let mut case = Case::new();
        case.evidence.interfaces.push(interface(addresses, None));
        case.keeps("the address of eni-1");
    }
}

#[test]
fn an_address_outside_this_vpc_is_not_judged() {
    for url in ["https://10.0.1.3:2380", "https://[2001:db8:1::3]:2380", "https://[::a00:3]:2380"] {
        Case::at(&[url]).keeps("no subnet of this VPC");
    }
}

#[test]
fn an_address_in_another_accounts_subnet_is_not_judged() {
    let mut case = Case::new();
    case.evidence.subnets[0].owner = "444455556666".into();
    case.keeps("444455556666 shares");
    case.members[2] = member(OWN, Response::Silent);
    case.removes(OWN, "this instance");
}

#[test]
fn a_host_name_is_not_judged() {
    Case::at(&["https://10.0.0.3:2380", "https://etcd-3.internal:2380"]).keeps("no IP address");
}

#[test]
fn a_member_with_no_peer_url_is_not_judged() {
    Case::at(&[]).keeps("no IP address");
}

#[test]
fn every_address_of_a_member_must_be_free() {
    Case::at(&["https://10.0.0.3:2380", "https://192.168.0.3:2380"]).keeps("192.168.0.3 is in no");
}

#[test]
fn a_member_is_kept_while_its_nodes_instance_exists() {
    let mut case = Case::new();
    case.evidence.nodes.insert("ip-10-0-0-3".parse().unwrap(), node_of(OLD));
    case.evidence.instances.push(old_instance("stopped"));
    case.keeps("its Node is that of i-0000000000000dead, which is stopped");
}

#[test]
fn a_member_whose_data_is_on_this_disk_is_kept() {
    let mut case = Case::with_third(member(OWN, Response::Silent));
    case.newcomer.has_etcd_data = true;
    case.keeps("data on its disk");
}

#[test]
fn the_member_of_an_instance_that_has_lost_its_disk_is_kept() {
    let mut case = Case::with_third(member(OWN, Response::Silent));
    let node = node_of(case.newcomer.instance.as_str());
    case.evidence.nodes.insert(case.newcomer.name.clone(), node);
    case.keeps("lost its disk");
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

#[test]
fn a_block_holds_exactly_its_addresses() {
    let holds =
        |block, address: &str| Cidr::parse(block).unwrap().contains(address.parse().unwrap());
    assert!(holds("10.0.0.0/23", "10.0.1.255") && !holds("10.0.0.0/23", "10.0.2.0"));
    assert!(holds("10.0.0.3", "10.0.0.3") && !holds("10.0.0.3", "10.0.0.2"));
    assert!(holds("::/0", "2001:db8::1") && !holds("::/0", "10.0.0.3"));
    assert_eq!(Cidr::parse("10.0.0.0/33"), None);
}

struct NodeCase {
    node: Node,
    newcomer: Newcomer,
    evidence: NodeEvidence,
}

impl NodeCase {
    /// The Node is that of a terminated instance.
    fn new() -> Self {
        let instances = vec![samples::instance(), old_instance("terminated")];
        let evidence = NodeEvidence { instances, lease: Some(lease(41)) };
        Self { node: node_of(OLD), newcomer: newcomer(), evidence }
    }

    fn step(&self) -> NodeStep {
        next_node_step(&self.node, &self.newcomer, &Answer::Known(self.evidence.clone()), NOW)
    }

    #[track_caller]
    fn deletes(&self) {
        let step = self.step();
        assert!(matches!(&step, NodeStep::Delete(deletion) if deletion.uid == "uid-1"), "{step:?}");
    }

    #[track_caller]
    fn keeps(&self, words: &str) {
        let step = self.step();
        assert!(
            matches!(&step, NodeStep::Stop(why) if why.to_string().contains(words)),
            "{step:?}"
        );
    }
}

fn lease(age: u64) -> Lease {
    Lease { renewed: NOW - Duration::from_secs(age), duration: Duration::from_secs(40) }
}

#[test]
fn the_node_of_a_terminated_instance_is_looked_up_and_deleted() {
    let case = NodeCase::new();
    let first = next_node_step(&case.node, &case.newcomer, &Answer::NotAsked, NOW);
    assert_eq!(first, NodeStep::LookUp(OLD.parse().unwrap()));
    case.deletes();
}

#[test]
fn the_newcomers_own_node_and_one_with_no_provider_id_are_left_to_kubeadm() {
    let mut case = NodeCase::new();
    case.node = node_of(case.newcomer.instance.as_str());
    assert_eq!(case.step(), NodeStep::Join);
    case.node.provider_id = None;
    assert_eq!(case.step(), NodeStep::Join);
}

#[test]
fn no_node_is_deleted_without_the_setting() {
    let mut case = NodeCase::new();
    case.newcomer.may_replace = false;
    case.keeps("`kubectl delete node ip-10-0-0-5`");
}

#[test]
fn the_node_of_a_stopped_instance_is_kept() {
    let mut case = NodeCase::new();
    case.evidence.instances[1].state = "stopped".into();
    case.keeps("which is stopped");
}

#[test]
fn a_forgotten_instances_node_goes_only_if_it_is_old_and_had_this_address() {
    let mut case = NodeCase::new();
    case.evidence.instances.pop();
    case.keeps("does not list");
    case.node.created = Some(NOW - Duration::from_secs(7200));
    case.deletes();
    case.node.addresses = vec!["10.0.0.6".parse().unwrap()];
    case.keeps("does not list");
}

#[test]
fn another_providers_node_is_kept() {
    let mut case = NodeCase::new();
    case.node.provider_id = Some(format!("other:///{OLD}"));
    case.keeps("not EC2's");
}

#[test]
fn a_ready_node_is_kept() {
    let mut case = NodeCase::new();
    case.node.is_ready = true;
    case.keeps("is Ready");
}

#[test]
fn a_node_with_a_fresh_lease_is_kept() {
    let mut case = NodeCase::new();
    case.evidence.lease = Some(lease(40));
    case.keeps("fresh Lease");
}

#[test]
fn a_node_with_no_uid_is_kept() {
    let mut case = NodeCase::new();
    case.node.uid = None;
    case.keeps("no UID");
}

#[test]
fn a_node_that_is_being_deleted_is_waited_for() {
    let mut case = NodeCase::new();
    case.node.is_being_deleted = true;
    case.keeps("finalizers");
}

#[test]
fn an_error_from_ec2_deletes_no_node() {
    let case = NodeCase::new();
    let step = next_node_step(&case.node, &case.newcomer, &Answer::Failed(ec2_error()), NOW);
    assert!(matches!(&step, NodeStep::Stop(why) if why.reason == Reason::Throttled), "{step:?}");
}
