//! Whole clusters rotate their CA as `docs/ca-rotation.md` says: by publishing, and nothing else.

use std::time::Duration;

use nodekeeper_sim::Ca;
use nodekeeper_tests::Reporter;
use nodekeeper_tests::lab::eventually;
use nodekeeper_tests::lab::kubeadm::joining::{Cluster, await_joined, with_cluster};
use nodekeeper_tests::lab::kubeadm::rotation::Publication::{
    NewAlone, OldAlone, SignWithNew, TrustBoth,
};
use nodekeeper_tests::lab::kubeadm::rotation::{Rotation, SHARED_PKI};
use nodekeeper_tests::lab::kubeadm::{Component, Launch, Member, Witness};
use nodekeeper_tests::quick::CURRENT_PAIR;

const REFRESH_OFTEN: &str = "assets.cluster-ca.refresh = '5s'";
/// Without the second, an API server takes so long to stop that its own kubelet's Lease lapses.
const API_SERVER_FLAGS: &str = "
- { op: add, path: /spec/containers/0/command/-, value: --kubelet-certificate-authority=/etc/kubernetes/pki/ca.crt }
- { op: add, path: /spec/containers/0/command/-, value: --shutdown-watch-termination-grace-period=5s }
";
const POD: &str = "
apiVersion: v1
kind: Pod
metadata: { name: hello, namespace: kube-system }
spec:
  hostNetwork: true
  containers: [{ name: hello, image: 'IMAGE', command: [sh, -c, 'echo hello; sleep 9000'] }]
";
/// The balancer has no health checks, so it sends clients to an API server that is still starting.
const LONGEST_FOR_CLIENT: Duration = Duration::from_secs(30);
const LONGEST_RESTART: Duration = Duration::from_secs(120);

/// It has the old one's name, as one from kubeadm would.
fn make_new_ca(node: &Member) -> Ca {
    node.sh("cd /root
         openssl req -x509 -newkey rsa:2048 -nodes -days 3650 -subj /CN=kubernetes \
             -addext keyUsage=critical,digitalSignature,keyCertSign -keyout new.key -out new.crt 2>&1");
    Ca::from_pem(&node.read("/root/new.crt"), &node.read("/root/new.key"))
}

fn follow_the_store(control_plane: &Member) {
    control_plane.configure(SHARED_PKI);
    control_plane.sh("systemctl reload nodekeeper");
}

fn verifying_control_plane() -> Launch {
    Launch::control_plane()
        .with_file("/etc/lab/patches/kube-apiserver+json.yaml", API_SERVER_FLAGS)
        .with_file("/etc/lab/patches/kubeletconfiguration2.yaml", "serverTLSBootstrap: true")
}

fn join_worker(cluster: &Cluster) -> Member {
    let launch = cluster.worker.clone().configured(REFRESH_OFTEN);
    let worker = cluster.vpc.launch(&cluster.control_plane, launch);
    await_joined(&worker);
    worker
}

/// It gets its serving certificate from the cluster, and runs the pod `hello`.
fn join_serving_worker(cluster: &Cluster) -> Member {
    let worker = join_worker(cluster);
    worker.sh("grep -q 'serverTLSBootstrap: true' /var/lib/kubelet/config.yaml ||
             echo 'serverTLSBootstrap: true' >>/var/lib/kubelet/config.yaml
         systemctl restart kubelet");
    let image = "sed -n 's/^ *image: //p' /etc/kubernetes/manifests/etcd.yaml";
    let pod = POD.replace("IMAGE", &cluster.control_plane.sh(image));
    worker.write("/etc/kubernetes/manifests/hello.yaml", pod);
    worker
}

/// Each API server reads a log from each kubelet, for the `admin.conf` of its node.
#[track_caller]
fn await_logs(control_planes: &[&Member], pods: &[String]) {
    for node in control_planes {
        for pod in pods {
            let server = format!("https://{}:6443", node.address());
            let logs = format!("kubectl --server {server} -n kube-system logs --tail 1 {pod}");
            eventually(&format!("{logs} works"), || node.try_sh(&logs));
        }
    }
}

/// `/root/old.conf` is a copy of `admin.conf` from before the rotation.
#[track_caller]
fn await_refusal_of_old_ca(control_planes: &[&Member]) {
    for node in control_planes {
        let server = format!("https://{}:6443", node.address());
        let ask = format!(
            "kubectl --kubeconfig /root/old.conf --server {server} --insecure-skip-tls-verify \
             get --raw /api"
        );
        eventually("the old CA is refused", || match control_planes[0].try_sh(&ask) {
            Err(why) if why.contains("logged in") => Ok(()),
            other => Err(format!("{other:?}")),
        });
    }
}

/// The API servers only ever add to this ConfigMap's CAs.
#[track_caller]
fn await_only_new_ca_for_extension_servers(rotation: &Rotation, node: &Member) {
    let path = "/api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication";
    eventually("extension API servers trust only the new CA", || {
        let cas = node.api.get(path)?["data"]["client-ca-file"].clone();
        if cas == rotation.new.cert_pem() { Ok(()) } else { Err(cas.to_string()) }
    });
}

/// The manual's commands for users and for pods. The Deployment has no replicas.
fn log_in_with_certificate_of_new_ca_and_restart_pods(node: &Member) {
    let said = node.sh("cd /root; cp /etc/kubernetes/admin.conf own.conf; export KUBECONFIG=own.conf
         kubectl config set-cluster kubernetes --certificate-authority new.crt --embed-certs
         openssl req -x509 -newkey rsa:2048 -nodes -days 365 -subj /O=kubeadm:cluster-admins/CN=kubernetes-admin \
             -CA new.crt -CAkey new.key -addext basicConstraints=CA:false -addext extendedKeyUsage=clientAuth \
             -keyout admin.key -out admin.crt 2>&1
         kubectl config set-credentials kubernetes-admin --client-certificate admin.crt --client-key admin.key --embed-certs
         kubectl -n kube-system create deployment idle --image none --replicas 0
         kubectl -n kube-system rollout restart daemonset,deployment,statefulset");
    assert!(said.contains("idle restarted"), "{said}");
}

#[test]
fn three_control_plane_nodes_and_a_worker_rotate_with_an_undo_and_nobody_notices() {
    with_cluster(verifying_control_plane(), |cluster| {
        let [mut second, mut third] =
            [(); 2].map(|()| cluster.join_control_plane(verifying_control_plane()));
        let mut worker = join_serving_worker(cluster);
        for node in [&mut cluster.control_plane, &mut second, &mut third, &mut worker] {
            node.ask_through_balancer();
        }
        let first = &cluster.control_plane;
        let (control_planes, nodes) = ([first, &second, &third], [first, &second, &third, &worker]);
        let rotation = Rotation::prepare(cluster.vpc, first, make_new_ca(first));
        control_planes.into_iter().for_each(follow_the_store);
        first.sh("cp /etc/kubernetes/admin.conf /root/old.conf");
        let mut pods = control_planes.map(|node| format!("etcd-{}", node.name)).to_vec();
        pods.push(format!("hello-{}", worker.name));
        await_logs(&control_planes, &pods);
        rotation.await_go_ahead_after(OldAlone, first);

        let etcds = || control_planes.map(|node| node.container_id(Component::Etcd));
        let etcds_before = etcds();
        let leases = nodes.map(Member::watch_lease);
        let client = Witness::client(first, &rotation.bundle(TrustBoth));
        let quorum = control_planes.map(Witness::etcd);
        let approvers = control_planes.map(Witness::approver);
        let log_readers = control_planes.map(|node| Witness::log_reader(node, &pods[3]));

        for (step, publication) in
            [TrustBoth, SignWithNew, TrustBoth, SignWithNew, NewAlone].into_iter().enumerate()
        {
            rotation.publish(publication);
            if step == 2 {
                rotation.await_only_issuer(&rotation.old, first);
            }
            rotation.await_go_ahead_after(publication, first);
            await_logs(&control_planes, &pods);
        }
        await_refusal_of_old_ca(&control_planes);
        await_only_new_ca_for_extension_servers(&rotation, first);
        for node in nodes {
            assert_eq!(node.read("/etc/kubernetes/pki/ca.crt"), rotation.new.cert_pem());
            node.wait_all_ok();
        }
        await_logs(&control_planes, &pods);

        client.assert_saw_only_restarts(LONGEST_FOR_CLIENT);
        for witness in approvers.into_iter().chain(log_readers) {
            witness.assert_saw_only_restarts(LONGEST_RESTART);
        }
        leases.into_iter().for_each(|lease| lease.never_expired().unwrap());
        quorum.into_iter().for_each(Witness::assert_never_failed);
        assert_eq!(etcds(), etcds_before);
    });
}

#[test]
fn a_worker_joins_as_each_stage_is_published_and_the_first_and_the_last_can_be_undone() {
    with_cluster(Launch::control_plane(), |cluster| {
        let control_plane = &cluster.control_plane;
        let rotation = Rotation::prepare(cluster.vpc, control_plane, make_new_ca(control_plane));
        follow_the_store(control_plane);
        rotation.await_go_ahead_after(OldAlone, control_plane);
        eventually("the approver is healthy", || {
            control_plane.try_sh("nodekeeper-approver doctor")
        });
        let approver = Witness::approver(control_plane);
        let go_through = |publication| {
            rotation.publish(publication);
            rotation.await_go_ahead_after(publication, control_plane);
        };
        go_through(TrustBoth);
        go_through(OldAlone);

        let mut workers = Vec::new();
        for publication in [TrustBoth, SignWithNew, NewAlone] {
            rotation.publish(publication);
            workers.push(join_worker(cluster));
            rotation.await_go_ahead_after(publication, control_plane);
        }
        log_in_with_certificate_of_new_ca_and_restart_pods(control_plane);
        go_through(SignWithNew);

        for worker in &workers {
            worker.await_heartbeat();
            assert!(rotation.new.issued(&worker.certificate(CURRENT_PAIR)));
        }
        approver.assert_never_failed();
    });
}
