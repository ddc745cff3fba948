//! The network and AWS services of a whole cluster, and the launching of its nodes.

use std::cell::Cell;
use std::net::Ipv4Addr;

use nodekeeper_sim::{Ec2, Imds, Instance, Kms, Listen, S3, Sts};

use super::api::Api;
use super::balancer::Balancer;
use super::disk;
use super::launch::Launch;
use super::member::Member;
use super::network::{self, GATEWAY};
use super::static_pods::Component;
use crate::lab::tools::lock_one_of;
use crate::lab::{Need, Node, Release, isolated};
use crate::quick::CONFIG;

/// The bootstrap token that nodes join with, and that the worker's user-data recovers with.
pub const TOKEN: &str = "worker.9876543210fedcba";
/// Where that user-data looks for it.
pub const BUCKET: &str = "prod-assets";
pub const TOKEN_OBJECT: &str = "token.enc";

/// An instance's number ends its ID and, unless it is given another, its address.
const FIRST_NUMBER: u8 = 10;

pub struct Vpc {
    pub s3: S3,
    pub kms: Kms,
    pub sts: Sts,
    pub ec2: Ec2,
    pub(super) balancer: Balancer,
    next_number: Cell<u8>,
}

/// Runs `test` [`isolated`], once at most one other whole cluster is running on this machine.
pub fn with_vpc(test: impl FnOnce(&Vpc)) {
    with_vpc_and(&[], test);
}

/// The same, for a test with further needs.
pub fn with_vpc_and(more: &[Need], test: impl FnOnce(&Vpc)) {
    let needs = [Need::Program("curl"), Need::Program("sysctl")];
    isolated(&[Node::NEEDS.as_slice(), &needs, more].concat(), || {
        let _turn = lock_one_of("kubeadm", 2);
        network::create_subnet();
        let region = Instance::default().region;
        test(&Vpc {
            s3: S3::start(on_gateway(), &region),
            kms: Kms::start(on_gateway(), &region),
            sts: Sts::start(on_gateway(), &region),
            ec2: Ec2::start(on_gateway()),
            balancer: Balancer::start(),
            next_number: Cell::new(FIRST_NUMBER),
        });
    });
}

fn on_gateway() -> Listen {
    Listen::on(&format!("{GATEWAY}:0"))
}

impl Vpc {
    /// Boots the first control-plane node, and returns once its static pods are all healthy.
    pub fn init(&self, launch: Launch) -> Member {
        // Two control planes starting at once on two cores miss their own deadlines.
        let _starting = lock_one_of("kubeadm-init", 1);
        let instance = self.new_instance(&launch);
        let address = address_of(&instance);
        self.balancer.register(address);
        self.ec2.put(instance.clone());
        let imds = Imds::start(on_gateway(), instance);
        let mut node = self.new_disk(&launch, &imds);
        node.boot();
        node.sh(&format!("kubeadm token create {TOKEN}"));
        self.s3.put(BUCKET, TOKEN_OBJECT, self.kms.encrypt(TOKEN, &[]));

        let (api, pki) = (Api::admit(&node, address), node.path("/etc/kubernetes/pki"));
        let name = node.sh("hostname");
        let member = Member::new(node, name, imds, api, pki);
        member.await_static_pods(&Component::ALL);
        member
    }

    /// Boots a worker, with the token and hash filled in, and returns once it has joined.
    pub fn join(&self, control_plane: &Member, launch: Launch) -> Member {
        self.launch(control_plane, launch.with_token(control_plane))
    }

    /// Boots a node whose user-data is complete, and returns once that has run. With
    /// `[kubeadm] join`, the node may have yet to join.
    pub fn launch(&self, control_plane: &Member, launch: Launch) -> Member {
        let mut member = self.create(control_plane, launch);
        self.start(&mut member);
        member.await_user_data();
        member.name = member.sh("hostname");
        member
    }

    /// Boots a further control-plane node, from [`Launch::control_plane`] changed as that file
    /// says. Its [`Member::api`] is its own API server.
    pub fn join_control_plane(&self, first: &Member, launch: Launch) -> Member {
        let command = first.sh("key=$(kubeadm certs certificate-key)
             kubeadm init phase upload-certs --upload-certs --certificate-key $key >/dev/null
             kubeadm token create --print-join-command --certificate-key $key");
        let mut member = self.launch(first, launch.instead_of_init(&command));
        member.api = first.api.at(member.address());
        member.await_static_pods(&Component::ALL);
        self.balancer.register(member.address());
        member
    }

    /// A node that is off and has never booted. The control plane may be off too.
    pub fn create(&self, control_plane: &Member, launch: Launch) -> Member {
        let instance = self.new_instance(&launch);
        let name = if launch.agent { instance.private_dns_name() } else { dhcp_name(&instance) };
        let imds = Imds::start(on_gateway(), instance);
        let node = self.new_disk(&launch, &imds);
        Member::new(node, name, imds, control_plane.api.clone(), control_plane.pki.clone())
    }

    /// Each has an ID of its own, whose keys STS accepts.
    fn new_instance(&self, launch: &Launch) -> Instance {
        let number = self.next_number.get();
        self.next_number.set(number + 1);
        let usual = || Instance { id: format!("i-{number:017x}"), ..Instance::default() };
        let mut instance = launch.instance.clone().unwrap_or_else(usual);
        instance.ipv4 = Some(launch.address.unwrap_or(Ipv4Addr::new(10, 0, 0, number)));
        self.sts.issue_to_instance(&instance.id);
        instance
    }

    fn new_disk(&self, launch: &Launch, imds: &Imds) -> Node {
        let instance = imds.instance();
        let node = disk::prepare(network::attach(address_of(&instance)), &launch.kubernetes);
        node.sh(&format!("echo {GATEWAY} api.prod.internal >>/etc/hosts"));
        let endpoints = [
            ("imds", imds.url()),
            ("s3", self.s3.url()),
            ("kms", self.kms.url()),
            ("sts", self.sts.url()),
            ("ec2", self.ec2.url()),
        ];
        let endpoints = endpoints.map(|(service, url)| format!("{service} = \"{url}\"\n"));
        node.write(CONFIG, format!("[aws.endpoints]\n{}", endpoints.concat()));
        node.write(Member::EXTRA_CONFIG, &launch.config);
        if launch.agent {
            node.install_agent();
        }
        if launch.approver {
            node.install(Release::Approver);
        }
        let user_data = launch.user_data.replace("@IMDS@", &imds.url());
        node.launch_as(&instance.id, &dhcp_name(&instance), &user_data);
        node
    }
}

fn address_of(instance: &Instance) -> Ipv4Addr {
    instance.ipv4.expect("an IPv4 address")
}

fn dhcp_name(instance: &Instance) -> String {
    format!("ip-10-0-0-{}", address_of(instance).octets()[3])
}
