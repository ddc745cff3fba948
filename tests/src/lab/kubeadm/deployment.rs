//! A cluster that boots from what the Terraform example made in moto. moto checks each node's
//! signatures and policy. The test does the Auto Scaling groups' work, and no more.

use std::fs;
use std::net::Ipv4Addr;
use std::process::Command;

use base64::prelude::*;
use nodekeeper_sim::{Imds, Instance, Keys, Listen};
use tempfile::TempDir;

use super::{Api, GATEWAY, Member, Vpc, disk, network, with_vpc_and};
use crate::lab::terraform::{Example, Group, add_host};
use crate::lab::{Need, Node, Release, eventually, kubernetes_dir, kubernetes_version, try_run};
use crate::quick::CONFIG;

pub struct Deployment<'a> {
    vpc: &'a Vpc,
    example: Example,
    /// The lab's own. The instances that moto's groups launch are in another, and never boot.
    subnet: String,
    pub(super) balancer_name: String,
    control_plane: Launcher,
    worker: Launcher,
    dir: TempDir,
}

/// What the instances of one group are given.
struct Launcher {
    user_data: String,
    instance_profile: String,
    role_keys: Keys,
}

/// Runs `test` as [`with_vpc`](super::with_vpc) does, once the example has been applied.
pub fn with_deployment(test: impl FnOnce(&Deployment)) {
    let needs = [&Example::NEEDS[..], &[Need::Package(Release::Approver)]].concat();
    with_vpc_and(&needs, |vpc| {
        let mut example = Example::apply();
        let launcher = |group: Group| {
            let template = example.template(group);
            Launcher {
                user_data: template.user_data(),
                instance_profile: template.instance_profile().to_owned(),
                role_keys: example.moto.assume_role(&group.name(), "instance"),
            }
        };
        let (control_plane, worker) = (launcher(Group::ControlPlane), launcher(Group::Worker));
        // moto takes every KMS resource for `*`, so to it a grant on one key is none.
        example.moto.allow(&Group::ControlPlane.name(), "kms:Decrypt");
        example.remove_bucket_policy();
        example.moto.check_signatures_and_stay_administrator();

        let dir = TempDir::new().expect("a directory");
        fs::write(dir.path().join("kubeconfig"), example.tofu("output -raw kubeconfig"))
            .expect("a file");
        let balancer_name = example.balancer_name();
        add_host(&format!("{GATEWAY} {balancer_name}"));
        let subnet = example.create_subnet("10.0.0.0/24");
        test(&Deployment { vpc, example, subnet, balancer_name, control_plane, worker, dir });
    });
}

impl Deployment<'_> {
    /// An instance that EC2 and the load balancer know, and that has yet to be powered on. Its
    /// [`Member::api`] has no rights until it is given [`Deployment::await_api`].
    pub fn launch(&self, group: Group, address: Ipv4Addr) -> Member {
        let launcher = match group {
            Group::ControlPlane => &self.control_plane,
            Group::Worker => &self.worker,
        };
        // moto does not take the profile from the template, nor free an address unless it is told.
        let id = self.example.moto.aws(&format!(
            "ec2 run-instances --launch-template LaunchTemplateName={} --network-interfaces \
             DeviceIndex=0,SubnetId={},PrivateIpAddress={address},DeleteOnTermination=true \
             --iam-instance-profile Arn={} --query Instances[0].InstanceId",
            group.name(),
            self.subnet,
            launcher.instance_profile,
        ));
        let instance = Instance {
            ipv4: Some(address),
            role: Some(group.name()),
            role_keys: Some(launcher.role_keys.clone()),
            identity_keys: Some(self.example.moto.assume_role("aws:ec2-instance", &id)),
            target_lifecycle_state: Some("InService".into()),
            id,
            ..Instance::default()
        };
        let imds = Imds::start(Listen::on(&format!("{GATEWAY}:0")), instance.clone());
        let node = self.new_disk(address, &imds);
        node.launch_as(&instance.id, "from-dhcp", &launcher.user_data);
        if group == Group::ControlPlane {
            self.vpc.balancer.register(address);
        }
        let pki = node.path("/etc/kubernetes/pki");
        Member::new(node, instance.private_dns_name(), imds, Api::new(GATEWAY, ""), pki)
    }

    /// The one image of both groups, on which the names of AWS and the load balancer lead to the lab.
    fn new_disk(&self, address: Ipv4Addr, imds: &Imds) -> Node {
        let node = disk::prepare(network::attach(address), &kubernetes_version());
        node.write("/usr/local/sbin/kubeadm", include_str!("../files/kubeadm-with-patches"));
        node.sh(&format!(
            "chmod 755 /usr/local/sbin/kubeadm; echo {GATEWAY} {} >>/etc/hosts",
            self.balancer_name
        ));
        let (imds, moto) = (imds.url(), format!("http://{GATEWAY}:5000"));
        let variables = format!("AWS_ENDPOINT_URL={moto} AWS_EC2_METADATA_SERVICE_ENDPOINT={imds}");
        node.write(
            "/etc/systemd/system.conf.d/lab.conf",
            format!("[Manager]\nDefaultEnvironment={variables}\n"),
        );
        // For the commands that a test runs, which are in no unit.
        let endpoints =
            ["s3", "kms", "sts", "ec2"].map(|service| format!("{service} = '{moto}'\n"));
        node.write(CONFIG, format!("[aws.endpoints]\nimds = '{imds}'\n{}", endpoints.concat()));
        // As on a volume of its own.
        node.sh("mkdir -p /var/lib/etcd/lost+found");
        node.install_agent();
        node.install(Release::Approver);
        node
    }

    /// The power is cut and the disk goes. Returns the address, which is free again.
    pub fn terminate(&self, member: Member) -> Ipv4Addr {
        let id = member.imds.instance().id;
        let address = self.vpc.terminate(member);
        self.example.moto.aws(&format!("ec2 terminate-instances --instance-ids {id}"));
        address
    }

    pub fn stop(&self, member: &mut Member) {
        member.power_off();
        let id = member.imds.instance().id;
        self.example.moto.aws(&format!("ec2 stop-instances --instance-ids {id}"));
    }

    pub fn start(&self, member: &mut Member) {
        let id = member.imds.instance().id;
        self.example.moto.aws(&format!("ec2 start-instances --instance-ids {id}"));
        member.power_on();
    }

    /// With the command that the agent gives for a new cluster.
    pub fn delete_init_lock(&self) {
        self.example.moto.aws(&format!("s3 rm {}", self.init_lock()));
    }

    pub fn read_init_lock(&self) -> String {
        self.example.moto.aws(&format!("s3 cp {} -", self.init_lock()))
    }

    fn init_lock(&self) -> String {
        format!("s3://{}/init-lock", self.example.bucket)
    }

    /// The bundle in the example's kubeconfig.
    pub(super) fn trusted_cas(&self) -> Vec<u8> {
        let field = "config view --raw --output jsonpath={..certificate-authority-data}";
        BASE64_STANDARD.decode(self.kubectl(field).expect("a kubeconfig")).expect("base64")
    }

    /// With the example's kubeconfig. `words` is split at white space.
    pub fn kubectl(&self, words: &str) -> Result<String, String> {
        try_run(
            Command::new(kubernetes_dir().join("kubectl"))
                .env("KUBECONFIG", self.dir.path().join("kubeconfig"))
                .env("HOME", self.dir.path())
                .args(words.split_whitespace()),
        )
    }

    /// Access through the load balancer, once the cluster accepts the example's kubeconfig.
    pub fn await_api(&self) -> Api {
        let create = |words: &str| {
            eventually(words, || match self.kubectl(&format!("-n kube-system create {words}")) {
                Err(why) if why.contains("already exists") => Ok(String::new()),
                outcome => outcome,
            })
        };
        create("serviceaccount lab");
        create(
            "clusterrolebinding lab --clusterrole cluster-admin --serviceaccount kube-system:lab",
        );
        Api::new(GATEWAY, &create("token lab --duration 24h"))
    }
}
