//! A worker that has only the ticket, the approver's package, and moto checking every signature.

use std::process::Command;

use nodekeeper_sim::{ACCOUNT, Instance, VPC};
use nodekeeper_tests::Reporter;
use nodekeeper_tests::lab::kubeadm::{
    Certificates, Component, GATEWAY, Launch, Member, with_vpc_and,
};
use nodekeeper_tests::lab::{Moto, Need, Release, eventually, run};
use nodekeeper_tests::quick::{CURRENT_PAIR, approver_binary};
use time::Duration;

const POD: &str = "
apiVersion: v1
kind: Pod
metadata: { name: hello }
spec:
  hostNetwork: true
  containers: [{ name: hello, image: 'IMAGE', command: [sh, -c, 'echo hello from the worker; sleep 900'] }]
";

/// Gives the control plane's role the policy that the approver prints, and no other.
fn create_roles(moto: &Moto) {
    let example = concat!(env!("CARGO_MANIFEST_DIR"), "/../packaging/examples/approver.toml");
    let policy =
        run(Command::new(approver_binary()).args(["--config", example, "config", "requirements"]));
    let policy: String = policy.split_whitespace().collect();
    for role in ["control-plane", "aws:ec2-instance"] {
        moto.aws(&format!("iam create-role --role-name {role} --assume-role-policy-document {{}}"));
    }
    moto.aws(&format!("iam put-role-policy --role-name control-plane --policy-name approver --policy-document {policy}"));
    moto.aws("iam create-instance-profile --instance-profile-name node");
}

fn reloads_only_a_valid_file(node: &Member) {
    let (unit, path) = ("nodekeeper-approver", "/etc/nodekeeper/approver.toml");
    let (valid, process) = (node.read(path), node.unit(unit, "MainPID"));
    node.replace(path, "nonsense = 1");
    node.try_sh("systemctl reload nodekeeper-approver").unwrap_err();
    node.await_journal(unit, "the earlier configuration stays in use");
    node.replace(path, valid);
    node.sh("systemctl reload nodekeeper-approver");
    node.await_journal(unit, &format!("reloaded {path}"));
    assert_eq!(node.unit(unit, "MainPID"), process);
}

#[test]
fn a_blank_worker_joins_with_only_the_ticket_serves_a_certificate_that_verifies_and_heals_after_expiry()
 {
    with_vpc_and(&[&Moto::NEEDS[..], &[Need::Package(Release::Approver)]].concat(), |vpc| {
        let (moto, url) = (Moto::start(), format!("http://{GATEWAY}:5000"));
        create_roles(&moto);
        let vpc_id = moto.aws("ec2 create-vpc --cidr-block 10.0.0.0/16 --query Vpc.VpcId");
        let subnet = moto.aws(&format!(
            "ec2 create-subnet --vpc-id {vpc_id} --cidr-block 10.0.0.0/24 --query Subnet.SubnetId"
        ));
        let id = moto.aws(&format!(
            "ec2 run-instances --image-id ami-12c6146b --subnet-id {subnet} --private-ip-address 10.0.0.11 \
             --iam-instance-profile Name=node --query Instances[0].InstanceId"
        ));
        let own = Instance {
            role_keys: Some(moto.assume_role("control-plane", "approver")),
            ..Instance::default()
        };
        let instance = Instance {
            identity_keys: Some(moto.assume_role("aws:ec2-instance", &id)),
            id,
            ..Instance::default()
        };
        moto.check_signatures();

        let launch =
            Launch::control_plane().replacing(ACCOUNT, Moto::ACCOUNT).replacing(VPC, &vpc_id);
        let control_plane = vpc.init(launch.with_approver(&url).on(own));
        let ticket = control_plane.sh(
            "(umask 077; nodekeeper-approver manifests >ticket.yaml) && kubectl apply -f ticket.yaml >/dev/null
             sed -n 's/^# The ticket: //p' ticket.yaml",
        );
        control_plane.sh("kubeadm token list -o jsonpath='{.token} {.groups}{\"\\n\"}' | awk '/default-node-token/ {print $1}' | xargs kubeadm token delete");
        control_plane.sh("kubectl -n kube-system get configmap kubelet-config -o yaml |
            sed 's/^\\( *\\)kind: KubeletConfiguration/&\\n\\1serverTLSBootstrap: true/' | kubectl replace -f -");
        eventually("the approver finds no fault", || {
            control_plane.try_sh("nodekeeper-approver doctor")
        });
        control_plane.sh("systemd-analyze security --threshold=20 nodekeeper-approver");
        reloads_only_a_valid_file(&control_plane);

        let launch = Launch::enrolling_worker()
            .replacing("abcdef.0123456789abcdef", &ticket)
            .replacing("s3://prod-assets/pki/ca.crt", "/etc/ca.crt")
            .with_file("/etc/ca.crt", &control_plane.read("/etc/kubernetes/pki/ca.crt"))
            .configured(&format!("aws.endpoints.sts = '{url}'"));
        let mut worker = vpc.launch(&control_plane, launch.on(instance));
        worker.await_heartbeat();
        worker.wait_all_ok();
        assert_eq!(worker.logged_warnings(), [""; 0]);
        let by_ticket = format!("system:bootstrap:{ticket:.6}");
        let tickets_used =
            || control_plane.api.requesters().iter().filter(|user| **user == by_ticket).count();
        assert_eq!(tickets_used(), 1);

        let image =
            control_plane.sh("sed -n 's/^ *image: //p' /etc/kubernetes/manifests/etcd.yaml");
        worker.write("/etc/kubernetes/manifests/hello.yaml", POD.replace("IMAGE", &image));
        let verify =
            "- --kubelet-certificate-authority=/etc/kubernetes/pki/ca.crt\n    - --secure-port";
        control_plane.edit_manifest(Component::ApiServer, "- --secure-port", verify);
        let logs = |pod: &str| control_plane.try_sh(&format!("kubectl logs {pod}"));
        assert_eq!(
            eventually("the pod's log", || logs(&format!("hello-{}", worker.name))),
            "hello from the worker"
        );
        // The control plane's own kubelet has signed its certificate itself.
        assert!(
            logs(&format!("-n kube-system etcd-{}", control_plane.name))
                .unwrap_err()
                .contains("x509")
        );

        worker.power_off();
        worker.age(Certificates::KubeletClient, -Duration::DAY);
        let expired = worker.certificate(CURRENT_PAIR);
        worker.boot();
        worker.await_heartbeat();
        worker.wait_all_ok();
        assert_ne!(worker.certificate(CURRENT_PAIR), expired);
        assert_eq!(tickets_used(), 2);
        assert_eq!([vpc.s3.requests().len(), vpc.kms.requests().len()], [0, 0]);

        // moto does check: a proof for another cluster's name is refused.
        worker.power_off();
        worker.age(Certificates::KubeletClient, -Duration::DAY);
        worker.configure(&format!("aws.endpoints.sts = '{url}'\ncluster.name = 'staging'"));
        worker.boot();
        worker.wait_for("certificate", "failed", "csr-denied").says("SignatureDoesNotMatch");
        let journal = control_plane.sh("journalctl --output cat DECISION=approved");
        assert_eq!(journal.matches("approved client CSR").count(), 2, "{journal}");
    });
}
