//! One test for each guard. Each starts from a case that ends in a removal, and changes one thing.

mod etcd;
mod nodes;
mod proof;

use std::time::Duration;

use super::*;
use crate::instance_identity::decision::Answer;
use crate::instance_identity::samples::{self, NOW};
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
        not_ready: None,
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
