//! An agent and an approver of different versions, in a cluster with the last release's RBAC and ticket.

use std::fs;
use std::path::Path;

use nodekeeper_sim::{Described, Validity};
use nodekeeper_tests::Reporter;
use nodekeeper_tests::lab::approver::nodes::{assert_certified, blank, joined};
use nodekeeper_tests::lab::approver::{As, Request, Rig, with_rig_of};
use nodekeeper_tests::lab::{Need, eventually};
use nodekeeper_tests::quick::{Daemon, Process, approver_binary, binary};
use serde_json::json;

use crate::{old_agent, old_approver};

fn with_old_rig(test: impl FnOnce(&Rig)) {
    with_rig_of(old_approver(), &[Need::PreviousRelease], test);
}

/// The agent is told why its instance is not allowed, and enrolls once it is.
fn assert_enrolls(rig: &Rig, agent: &Path, number: u32) {
    let instance = rig.launch(number);
    rig.ec2.put(Described { vpc: "vpc-bad", ..instance.clone().into() });
    let node = blank(rig, &instance, "");
    let enroll = || Process::start(&mut node.command_of(agent, "enroll")).finish();
    enroll().exits(1).says("InstanceNotAllowed").says("vpc-bad");

    rig.ec2.put(instance);
    enroll().exits(0);
    assert_certified(rig, &node);
}

/// With an expired certificate, the agent is told why it is held, and heals once its Node is not Ready.
fn assert_recovers(rig: &Rig, agent: &Path, number: u32) {
    let instance = rig.launch(number);
    let name = instance.private_dns_name();
    rig.put_node(&name, &instance.provider_id(), true);
    let (node, _) = joined(rig, &instance, Validity::expired());
    let daemon = Daemon::start(&mut node.command_of(agent, "run"), node.health());
    daemon.wait_for("certificate", "failed", "csr-held").says("is Ready");

    let not_ready = json!({ "status": { "conditions": [] } });
    rig.call(As::Admin, "PATCH", &format!("/api/v1/nodes/{name}/status"), &[not_ready]);
    daemon.wait_for("certificate", "ok", "certificate-valid");
    assert_certified(rig, &node);
    let doctor = Process::start(&mut node.command_of(agent, "doctor")).finish();
    doctor.exits(0).says("the ticket works");
}

fn assert_approves_a_serving_certificate(rig: &Rig, number: u32) {
    let instance = rig.launch(number);
    let name = instance.private_dns_name();
    rig.put_node(&name, &instance.provider_id(), true);
    rig.file(As::Node(&name), &[Request::new(&name, &[&name]).serving_object("serving")]);
    assert_eq!(rig.answer("serving"), "Approved InstanceVerified");
}

#[track_caller]
fn assert_healthy(approver: &Daemon) {
    let health = approver.get("/healthz");
    assert_eq!(health.code, 200, "{}", health.body);
}

#[test]
fn a_new_agent_enrolls_and_recovers_with_the_old_approver() {
    with_old_rig(|rig| {
        let approver = rig.approver(0, "");
        assert_enrolls(rig, &binary(), 1);
        assert_recovers(rig, &binary(), 2);
        assert_healthy(&approver);
    });
}

#[test]
fn the_new_approver_serves_both_agents_with_the_old_rbac_and_names_what_that_costs() {
    with_old_rig(|rig| {
        rig.install(approver_binary());
        let approver = rig.approver(0, "");
        assert_enrolls(rig, &old_agent(), 1);
        assert_recovers(rig, &old_agent(), 2);
        assert_enrolls(rig, &binary(), 3);
        assert_recovers(rig, &binary(), 4);
        assert_approves_a_serving_certificate(rig, 5);

        approver.wait_for_log("kubelets are judged by the Ready condition alone");
        approver.wait_for_log("holds and denials make no Events");
        assert_healthy(&approver);
        rig.run("doctor").exits(0).says("manifests --no-ticket");
    });
}

#[test]
fn the_new_rbac_keeps_the_old_ticket_and_serves_either_approver() {
    with_old_rig(|rig| {
        rig.install(approver_binary());
        let manifests = rig.run("manifests --no-ticket").exits(0).stdout;
        fs::write(rig.cluster.path("manifests.yaml"), manifests).unwrap();
        rig.cluster.kubectl("apply --filename manifests.yaml");
        let approver = rig.approver(0, "");
        assert_enrolls(rig, &old_agent(), 1);
        eventually("an Event for the denial", || {
            let events = rig.cluster.kubectl("get events");
            if events.contains("CertificateRequestDenied") { Ok(()) } else { Err(events) }
        });
        approver.stop().never_says("api-forbidden");

        rig.install(old_approver());
        let approver = rig.approver(0, "");
        assert_enrolls(rig, &binary(), 2);
        assert_healthy(&approver);
    });
}
