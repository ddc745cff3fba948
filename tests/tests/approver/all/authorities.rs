//! The approver follows the files of the cluster's CA, with no restart and no fault.

use std::fs;
use std::time::Duration;

use nodekeeper_sim::{Ca, Time, Validity};
use nodekeeper_tests::lab::approver::{As, Rig, approvals, with_rig};
use nodekeeper_tests::lab::eventually;
use nodekeeper_tests::lab::kubeadm::authorities::issue_again;
use nodekeeper_tests::quick::{Daemon, holds_for};

fn replace(rig: &Rig, name: &str, content: &str) {
    fs::write(rig.cluster.path("staged"), content).unwrap();
    fs::rename(rig.cluster.path("staged"), rig.cluster.path(name)).unwrap();
}

/// The approver's files and the API server's client CAs. The first CA signs.
fn publish(rig: &Rig, cas: &[&Ca]) {
    let bundle: String = cas.iter().map(|ca| ca.cert_pem()).collect();
    replace(rig, "client-ca.crt", &bundle);
    let probe = cas[0].client("probe", "probes", Validity::fresh()).pem();
    eventually("the API server has read its client CAs", || rig.cluster.whoami(&probe));
    // The API server's own certificate stays the old CA's, so that one stays trusted here.
    let serving = fs::read_to_string(rig.cluster.path("serving-ca.crt")).unwrap();
    replace(rig, "pki/ca.crt", &(bundle + &serving));
    replace(rig, "pki/ca.key", cas[0].key_pem());
}

fn healthy_approver(rig: &Rig) -> Daemon {
    let approver = rig.approver(0, "");
    eventually("health", || if is_healthy(&approver) { Ok(()) } else { Err("not yet") });
    approver
}

fn is_healthy(approver: &Daemon) -> bool {
    approver.get("/healthz").code == 200
}

#[track_caller]
fn approves_one_more(rig: &Rig, approver: &Daemon) {
    let before = approvals(approver);
    let instance = rig.launch(before as u32 + 1);
    rig.file(As::Ticket, &[rig.genuine(&format!("n{before}"), &instance)]);
    eventually("an approval", || {
        assert!(is_healthy(approver), "{}", approver.get("/healthz").body);
        if approvals(approver) > before { Ok(()) } else { Err(approver.log()) }
    });
}

#[test]
fn its_credential_follows_each_stage_of_a_rotation_at_once() {
    with_rig(|rig| {
        let (old, new) = (rig.cluster.ca(), Ca::new("second"));
        replace(rig, "serving-ca.crt", old.cert_pem());
        let approver = healthy_approver(rig);
        for stage in [&[&old, &new][..], &[&new, &old]] {
            publish(rig, stage);
            approves_one_more(rig, &approver);
        }
        publish(rig, &[&new]);
        let of_old_ca = old.client("probe", "probes", Validity::fresh()).pem();
        eventually("the old CA is refused", || rig.cluster.whoami(&of_old_ca).err().ok_or("no"));
        approves_one_more(rig, &approver);
    });
}

#[test]
fn it_takes_a_new_issue_of_the_ca_before_the_one_that_it_started_with_ends() {
    with_rig(|rig| {
        let lasting = rig.cluster.ca();
        let short = Validity::between(-time::Duration::DAY, time::Duration::seconds(10));
        replace(rig, "pki/ca.crt", &issue_again(lasting.cert_pem(), lasting.key_pem(), short));
        let approver = healthy_approver(rig);

        replace(rig, "pki/ca.crt", lasting.cert_pem());
        let left = Duration::try_from(short.not_after - Time::now_utc()).unwrap_or_default();
        holds_for(left + Duration::from_secs(2), "it is healthy", || is_healthy(&approver));
        approves_one_more(rig, &approver);
    });
}
