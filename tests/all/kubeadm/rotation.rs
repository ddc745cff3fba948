//! The CA rotation of `docs/ca-rotation.md`, from start to finish, by publishing alone.

use nodekeeper_sim::{Ca, CertInfo};
use nodekeeper_tests::Reporter;
use nodekeeper_tests::lab::eventually;
use nodekeeper_tests::lab::kubeadm::rotation::Publication::{NewAlone, SignWithNew, TrustBoth};
use nodekeeper_tests::lab::kubeadm::rotation::{Rotation, SHARED_PKI};
use nodekeeper_tests::lab::kubeadm::{Launch, Member, with_vpc};
use nodekeeper_tests::quick::CURRENT_PAIR;

const PKI: &str = "/etc/kubernetes/pki";
const FOLLOW: &str = r#"
cluster = { ca = "/etc/kubernetes/cluster-ca.crt", sync_ca = true }
[assets.cluster-ca]
source = "s3://prod-assets/pki/ca.crt"
path = "/etc/kubernetes/cluster-ca.crt"
refresh = "5s"
"#;

/// Waits until `metric` has this many series, one of them with `label`.
fn await_series(node: &Member, metric: &str, count: usize, label: &str) {
    eventually(&format!("{count} of {metric} on {}", node.name), || {
        let metrics = node.get("/metrics").body;
        let series: Vec<_> = metrics.lines().filter(|line| line.starts_with(metric)).collect();
        let holds = series.len() == count && series.iter().any(|one| one.contains(label));
        if holds { Ok(()) } else { Err(format!("{series:?}")) }
    });
}

/// Issues the CA again by hand and publishes it in `cluster-info`. Returns the new issue.
fn publish_newer_issue(control_plane: &Member) -> String {
    control_plane.sh(&format!(
        "cd /root; export KUBECONFIG=/etc/kubernetes/admin.conf
         openssl x509 -in {PKI}/ca.crt -signkey {PKI}/ca.key -days 7000 -out newer.crt
         kubectl --namespace kube-public get configmap cluster-info --output yaml |
             sed \"s|$(base64 -w0 {PKI}/ca.crt)|$(base64 -w0 newer.crt)|\" | kubectl replace -f -"
    ));
    control_plane.read("/root/newer.crt")
}

/// Approves requests for serving certificates until `node` serves one from `ca`.
fn await_serving_from(ca: &Ca, node: &Member, control_plane: &Member) {
    let list =
        "get csr --field-selector spec.signerName=kubernetes.io/kubelet-serving --output name";
    eventually("kubelet serves a certificate from the CA", || {
        for request in control_plane.api.kubectl(list).lines() {
            control_plane.api.kubectl(&format!("certificate approve {request}"));
        }
        let connect =
            format!("openssl s_client -connect {}:10250 </dev/null || true", node.address());
        let served = CertInfo::from_pem(node.try_sh(&connect)?).ok_or("it serves none")?;
        if ca.issued(&served) { Ok(()) } else { Err(format!("{served:?}")) }
    });
}

#[test]
fn a_worker_follows_untouched_with_its_lease_unbroken_and_one_that_was_off_heals() {
    with_vpc(|vpc| {
        let control_plane = vpc.init(Launch::control_plane());
        let rotation = Rotation::prepare(vpc, &control_plane, Ca::new("second"));
        let (old, new) = (&rotation.old, &rotation.new);
        control_plane.configure(SHARED_PKI);
        control_plane.sh("systemctl reload nodekeeper");
        let [worker, mut off] =
            [(); 2].map(|()| vpc.join(&control_plane, Launch::worker().configured(FOLLOW)));
        off.power_off();
        // Or it would be waited for until it has been down for five minutes.
        control_plane.api.kubectl(&format!("delete node {}", off.name));
        let newer = publish_newer_issue(&control_plane);
        worker.sh("systemctl reload nodekeeper");
        eventually("the worker takes the newer issue", || {
            if worker.read(&format!("{PKI}/ca.crt")) == newer { Ok(()) } else { Err("not yet") }
        });
        worker.sh("echo 'serverTLSBootstrap: true' >>/var/lib/kubelet/config.yaml; systemctl restart kubelet");
        await_serving_from(old, &worker, &control_plane);
        let lease = worker.watch_lease();
        let await_all = |metric, count, label| {
            [&control_plane, &worker]
                .iter()
                .for_each(|node| await_series(node, metric, count, label))
        };

        rotation.publish(TrustBoth);
        rotation.await_go_ahead_after(TrustBoth, &control_plane);
        await_all("nodekeeper_kubelet_trusted_ca_info", 2, "");

        rotation.publish(SignWithNew);
        await_all("nodekeeper_certificate_issuer_info", 1, r#"issuer="second""#);
        await_serving_from(new, &worker, &control_plane);
        rotation.await_go_ahead_after(SignWithNew, &control_plane);

        rotation.publish(NewAlone);
        await_all("nodekeeper_kubelet_trusted_ca_info", 1, "");
        assert!(new.issued(&control_plane.served_certificate(6443)));
        worker.await_heartbeat();
        lease.never_expired().unwrap();
        assert_eq!(worker.read(&format!("{PKI}/ca.crt")), new.cert_pem());

        eventually("kubelet's restarts are Events", || {
            let events = worker.api.get("/api/v1/namespaces/default/events")?.to_string();
            events.contains("UnitRestarted").then_some(()).ok_or("not yet".to_owned())
        });

        off.boot();
        await_series(&off, "nodekeeper_certificate_issuer_info", 1, r#"issuer="second""#);
        for node in [&off, &worker, &control_plane] {
            node.await_heartbeat();
            assert!(new.issued(&node.certificate(CURRENT_PAIR)));
            assert_eq!(node.wait_all_ok().warning("kubelet-trust-differs"), None);
        }
    });
}
