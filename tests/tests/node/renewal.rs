//! Renewals under a live kubelet, which must notice nothing.

use std::collections::BTreeSet;

use nodekeeper_sim::Validity;
use nodekeeper_tests::lab::{Controllers, Server, eventually};
use nodekeeper_tests::quick::NAME;
use time::format_description::well_known::Rfc3339;
use time::{Duration, OffsetDateTime};

use crate::rig::{Rig, SHORT_NAME, with_rig};

#[test]
fn renewals_go_unnoticed_by_a_kubelet_that_does_not_rotate() {
    with_rig(&[], |rig| renewals_go_unnoticed(rig, false));
}

#[test]
fn renewals_go_unnoticed_by_a_kubelet_that_rotates_too() {
    with_rig(&[], |rig| renewals_go_unnoticed(rig, true));
}

fn renewals_go_unnoticed(rig: &mut Rig, rotate: bool) {
    rig.node.install_agent();
    rig.boot_and_join(SHORT_NAME, "");
    rig.node.sh(&format!(
        "sed -i 's/^rotateCertificates:.*/rotateCertificates: {rotate}/' /var/lib/kubelet/config.yaml
         sed -i /^nodeLeaseDurationSeconds/d /var/lib/kubelet/config.yaml
         grep -x 'rotateCertificates: {rotate}' /var/lib/kubelet/config.yaml
         systemctl restart kubelet"
    ));
    rig.await_heartbeat(NAME);
    rig.node.await_all_ok();
    let leases = Server::start(&mut rig.cluster.kubectl_command(&format!(
        "get lease {NAME} -n kube-node-lease --watch \
         -o jsonpath={{.spec.renewTime}},{{.spec.leaseDurationSeconds}};"
    )));

    ordinary_certificates_need_no_restart(rig);
    short_certificates_are_replaced_in_time(rig);

    assert_never_lapsed(&leases.log());
    assert_eq!(rig.cluster.unauthorized_requests(), 0);
    assert!(!rig.node.journal("kubelet").contains("Unauthorized"));
    // The count above would have seen an expired certificate.
    let expired = rig.cluster.ca().node(NAME, Validity::expired());
    assert!(rig.cluster.whoami(&expired.pem()).is_err());
    assert!(rig.cluster.unauthorized_requests() > 0);
}

fn ordinary_certificates_need_no_restart(rig: &Rig) {
    let kubelet = rig.kubelet_pid();
    let mut serials = BTreeSet::from([rig.certificate().serial]);
    for _ in 0..3 {
        rig.node.sh("nodekeeper renew");
        assert!(serials.insert(rig.certificate().serial), "the certificate was not replaced");
    }
    rig.await_heartbeat(NAME);
    rig.node.await_all_ok();
    assert_eq!(rig.kubelet_pid(), kubelet);
}

/// Kubelet starts on a one-minute certificate, and from then on nobody steps in.
fn short_certificates_are_replaced_in_time(rig: &mut Rig) {
    rig.cluster.set_controllers(Controllers::Signing("60s"));
    rig.node.sh("nodekeeper renew");
    let first = rig.certificate();
    assert!(first.validity.not_after < OffsetDateTime::now_utc() + Duration::minutes(2));
    rig.node.sh("systemctl restart kubelet");

    let mut serials = BTreeSet::from([first.serial]);
    for _ in 0..3 {
        eventually("the next renewal", || {
            serials.insert(rig.certificate().serial).then_some(()).ok_or("the same certificate")
        });
    }
    eventually("the certificate that kubelet started on has expired", || {
        let left = first.validity.not_after - OffsetDateTime::now_utc();
        left.is_negative().then_some(()).ok_or(left)
    });
    rig.await_heartbeat(NAME);
}

/// `watched` holds `TIME,SECONDS;` for each renewal of the lease.
fn assert_never_lapsed(watched: &str) {
    let renewals: Vec<_> = watched
        .split_terminator(';')
        .map(|entry| {
            let (time, seconds) = entry.split_once(',').unwrap_or_else(|| panic!("{watched}"));
            let time = OffsetDateTime::parse(time, &Rfc3339).unwrap();
            (time, time + Duration::seconds(seconds.parse().unwrap()))
        })
        .collect();
    assert!(renewals.len() > 5, "{watched}");
    let next = renewals.iter().skip(1).map(|(time, _)| *time).chain([OffsetDateTime::now_utc()]);
    for ((_, lapse), next) in renewals.iter().zip(next) {
        assert!(next < *lapse, "the lease lapsed at {lapse}: {watched}");
    }
}
