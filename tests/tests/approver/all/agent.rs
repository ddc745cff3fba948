//! The agent under a scratch root, with only the ticket.

use nodekeeper_sim::{ACCOUNT, Ca, Described, Instance, Keys, Validity};
use nodekeeper_tests::Reporter;
use nodekeeper_tests::lab::approver::nodes::{assert_certified, blank, joined, write_kubeconfig};
use nodekeeper_tests::lab::approver::{As, with_rig};
use nodekeeper_tests::lab::eventually;
use nodekeeper_tests::quick::{CURRENT_PAIR, KUBECONFIG};
use serde_json::Value;

const DISCOVERY: &str = "/run/nodekeeper/discovery.conf";

#[test]
fn a_blank_node_enrolls_with_or_without_the_daemon_or_joins_and_a_denial_says_why() {
    with_rig(|rig| {
        let approver = rig.approver(0, "");
        for (number, has_daemon) in [(1, true), (2, false)] {
            let instance = rig.launch(number);
            rig.ec2.put(Described { vpc: "vpc-bad", ..instance.clone().into() });
            let node = blank(rig, &instance, "");
            let agent = has_daemon.then(|| node.daemon());
            agent
                .iter()
                .for_each(|agent| drop(agent.wait_for("certificate", "waiting", "not-joined")));
            node.run("enroll").exits(1).says("InstanceNotAllowed").says("vpc-bad");
            node.run("doctor").exits(1).says("vpc-bad");
            assert!(!node.exists(DISCOVERY));

            rig.launch(number);
            node.run("enroll").exits(0).says(DISCOVERY);
            assert_certified(rig, &node);
            assert!(node.read(DISCOVERY).contains(CURRENT_PAIR) && !node.exists(KUBECONFIG));
            let first = node.certificate();
            node.run("enroll").exits(0);
            assert_eq!(node.certificate(), first);

            write_kubeconfig(rig, &node);
            rig.put_node(&instance.private_dns_name(), &instance.provider_id(), true);
            node.run("enroll").exits(1).says("already-joined");
            let agent = agent.unwrap_or_else(|| node.daemon());
            agent.wait_until("the discovery file to go", |_| !node.exists(DISCOVERY));
            agent.wait_healthy();
            node.run("doctor").exits(0).says("the ticket works");
            let shown = node.run("config show").exits(0).text()
                + &agent.get("/status").body
                + &agent.stop().text();
            assert!(!shown.contains(&rig.ticket[7..]));
            // The fall-back configuration has to hold it.
            assert_eq!(
                node.snapshot().without("/etc").holding(&rig.ticket),
                ["/var/lib/nodekeeper/config.json"]
            );
            assert_eq!([node.s3.requests().len(), node.kms.requests().len()], [0, 0]);
        }

        let node = blank(rig, &rig.launch(3), "cluster.join = true");
        let ticket = node.upload("ticket.enc", format!("{}\r\n", rig.ticket));
        node.write(
            "/etc/nodekeeper/config.d/ticket.toml",
            format!("certificate.instance_identity.ticket.source = '{ticket}'"),
        );
        node.run("config requirements").says("assets/ticket.enc");
        node.apply();
        assert_certified(rig, &node);
        assert!(node.exists(KUBECONFIG));

        // The profile's role signs only where both sides say so.
        let (instance, keys) = (rig.launch(4), Keys::of("the profile's"));
        rig.sts.issue(&keys, &format!("arn:aws:sts::{ACCOUNT}:assumed-role/node/{}", instance.id));
        let node = blank(
            rig,
            &Instance { role_keys: Some(keys), ..instance },
            "certificate.instance_identity.sign_as = 'instance-profile'",
        );
        node.run("enroll").exits(1).says("CallerNotAllowed");
        approver.stop();
        let _approver = rig.approver(0, &format!("role = 'arn:aws:iam::{ACCOUNT}:role/node'"));
        node.run("enroll").exits(0);
    });
}

#[test]
fn an_expired_node_is_told_why_it_is_held_and_heals_and_a_routine_renewal_needs_neither_aws_nor_the_approver()
 {
    with_rig(|rig| {
        let (approver, instance) = (rig.approver(0, ""), rig.launch(1));
        let name = instance.private_dns_name();
        rig.put_node(&name, &instance.provider_id(), true);
        let (node, _) = joined(rig, &instance, Validity::expired());
        let agent = node.daemon();
        agent.wait_for("certificate", "failed", "csr-held").says("is Ready");
        assert_eq!(agent.get("/healthz").body.matches("Remedy").count(), 1);
        node.run("status").exits(1).says("is Ready");
        agent.stop();
        node.run("doctor").exits(1).says("csr-held").says("is Ready");

        let not_ready: Value = r#"{"status": {"conditions": []}}"#.parse().unwrap();
        rig.call(As::Admin, "PATCH", &format!("/api/v1/nodes/{name}/status"), &[not_ready]);
        let agent = node.daemon();
        agent.wait_for("certificate", "ok", "certificate-valid");
        assert_certified(rig, &node);
        assert_eq!(rig.answers().len(), 1);

        approver.stop();
        [&*rig.sts, &*rig.ec2, &*node.imds].iter().for_each(|service| service.stop());
        node.run("renew").exits(0);
        assert_eq!(rig.cluster.requesters().last(), Some(&format!("system:node:{name}")));
    });
}

#[test]
fn both_programs_detect_a_ticket_that_could_become_any_node() {
    with_rig(|rig| {
        let (approver, (node, _)) =
            (rig.approver(0, ""), joined(rig, &rig.launch(1), Validity::fresh()));
        let await_health = |code| {
            eventually("its health", || {
                Some(approver.get("/healthz")).filter(|reply| reply.code == code).ok_or("another")
            })
        };
        await_health(200);
        let role = "system:certificates.k8s.io:certificatesigningrequests:nodeclient";
        rig.cluster.kubectl(&format!(
            "create clusterrolebinding trap --clusterrole {role} --group system:bootstrappers"
        ));

        assert!(await_health(503).body.contains("ticket-too-powerful"));
        approver.wait_for_log("ticket-too-powerful");
        rig.run("doctor").exits(1).says("FIRST CAUSE: ticket-too-powerful");
        assert_eq!(rig.run("manifests").exits(1).says("no ticket is made").stdout, "");
        node.apply();
        node.run("doctor").says("ticket-too-powerful");

        rig.cluster.kubectl("delete clusterrolebinding trap");
        await_health(200);
        approver.wait_for_log("no longer the case");
    });
}

#[test]
fn a_node_whose_renewal_another_approver_has_approved_is_no_longer_degraded() {
    with_rig(|rig| {
        rig.cluster
            .kubectl("delete clusterrolebinding kubeadm:node-autoapprove-certificate-rotation");
        let [(node, old), (told, _)] = [1, 2].map(|number| {
            let instance = rig.launch(number);
            rig.put_node(&instance.private_dns_name(), &instance.provider_id(), true);
            joined(rig, &instance, Validity::fresh())
        });
        told.write("/etc/nodekeeper/config.d/more.toml", "certificate.other_approver = true");
        told.apply().never_says("renewal-not-permitted");

        let agent = node.daemon();
        agent.wait_for("certificate", "degraded", "renewal-not-permitted").says("other_approver");
        let renewal = node.spawn("renew");
        let csr = eventually("a CSR", || rig.answers().into_keys().next().ok_or("none"));
        rig.cluster.kubectl(&format!("certificate approve {csr}"));
        renewal.finish().exits(0);
        assert_ne!(node.certificate(), old);
        agent.stop();
        node.apply().never_says("renewal-not-permitted");
        node.run("doctor").exits(0).says("another approver");
    });
}

#[test]
fn enroll_takes_neither_an_earlier_clusters_certificate_nor_an_earlier_discovery_file() {
    with_rig(|rig| {
        let (_approver, instance) = (rig.approver(0, ""), rig.launch(1));
        let node = blank(rig, &instance, "");
        node.install_pair(
            &Ca::new("kubernetes").node(&instance.private_dns_name(), Validity::fresh()),
        );
        node.run("enroll").exits(0);
        assert_certified(rig, &node);

        let (first, before) = (node.certificate(), node.read(DISCOVERY));
        node.write(
            "/etc/cluster-ca.crt",
            rig.cluster.ca().cert_pem().to_string() + Ca::new("next").cert_pem(),
        );
        node.run("enroll").exits(0);
        assert!(node.read(DISCOVERY).len() > before.len());
        assert_eq!(node.certificate(), first);
    });
}
