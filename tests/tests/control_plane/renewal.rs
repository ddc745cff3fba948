//! With `renew = true`, each is signed again by its own CA, and nothing else changes.

use std::process::Command;

use nodekeeper_sim::{Ca, Instance, Login, Validity};
use nodekeeper_tests::Reporter;
use nodekeeper_tests::lab::{Need, require, run};
use nodekeeper_tests::quick::{CONTROL_PLANE_LEAVES, Node, PKI};
use time::Duration;

use crate::clocks::apply_after;
use crate::{
    API_SERVER, RENEW, SCHEDULER, STEP, all_have, control_plane, days_left, with_days_left,
};

#[test]
fn only_the_eleven_files_change_each_keeps_its_key_and_mode_and_the_old_one_is_kept() {
    let node = control_plane(100);
    node.apply();
    let old =
        CONTROL_PLANE_LEAVES.map(|path| (node.read(path), node.mode(path), node.leaf_pem(path)));
    let before = node.snapshot().under("/etc/kubernetes");
    node.configure(RENEW);
    node.run("apply --dry-run").exits(0).says("control-plane certificate (etcd-peer)");
    before.assert_same(&node.snapshot().under("/etc/kubernetes"));

    node.apply();
    let after = node.snapshot().under("/etc/kubernetes");
    let mut expected = CONTROL_PLANE_LEAVES.map(|path| format!("changed {path}"));
    expected.sort();
    assert_eq!(before.changes(&after), expected);
    assert!(all_have(&node, 365));
    for (path, (text, mode, [_, key])) in CONTROL_PLANE_LEAVES.into_iter().zip(old) {
        assert_eq!((node.mode(path), &node.leaf_pem(path)[1]), (mode, &key), "{path}");
        let backup = format!("/var/lib/nodekeeper/backup{path}");
        assert_eq!((node.read(&backup), node.mode(&backup)), (text, 0o600));
    }
    node.apply();
    after.assert_same(&node.snapshot().under("/etc/kubernetes"));
}

#[test]
fn openssl_finds_nothing_changed_but_the_dates_the_serial_and_the_signature() {
    if !require(&[Need::Program("openssl"), Need::Program("faketime")]) {
        return;
    }
    let node = control_plane(300);
    let sh =
        |script: &str| run(Command::new("sh").current_dir(node.path(PKI)).args(["-ec", script]));
    // What no profile of ours could say: repeated attributes, a URI, and version 1.
    sh("echo 'subjectAltName=URI:spiffe://a/b,DNS:api,IP:::1' >../extensions
        for name in apiserver apiserver-kubelet-client; do
            openssl req -new -newkey rsa:2048 -nodes -keyout $name.key -subj /O=a/O=b/OU=c/CN=api |
                openssl x509 -req -CA ca.crt -CAkey ca.key -set_serial 1 -days 1 -out $name.crt \
                    $([ $name = apiserver ] && echo -extfile ../extensions)
        done 2>/dev/null");
    let old = node.leaf(API_SERVER);
    let later = (old.validity.not_after - Duration::hours(1)).unix_timestamp();
    let describe = || {
        sh(&format!(
            "for file in apiserver.crt apiserver-kubelet-client.crt; do
                openssl verify -attime {later} -CAfile ca.crt $file
                openssl x509 -in $file -noout -text -certopt no_validity,no_serial,no_signame,no_sigdump
            done"
        ))
    };
    let before = describe();
    node.configure(RENEW);
    apply_after(&node, Duration::hours(18), || node.leaf(API_SERVER) != old);
    assert_eq!(describe(), before);
}

#[test]
fn nothing_is_renewed_early_and_a_running_daemon_renews_when_the_time_comes() {
    let node = control_plane(200);
    node.configure(RENEW);
    let agent = node.daemon();
    agent.wait_for(STEP, "ok", "certificate-valid");
    agent.wait_healthy();
    assert!(all_have(&node, 200));

    let brief = node.ca.server_with_validity(&["api"], Validity::issued_now(Duration::seconds(8)));
    node.write_pair(API_SERVER, &brief.cert_pem, &brief.key_pem);
    agent.wait_until("a renewal", |_| node.leaf(API_SERVER) != brief.info());
    let Validity { not_before, not_after } = node.leaf(API_SERVER).validity;
    assert_eq!(not_after - not_before, Duration::seconds(308));
}

#[test]
fn expired_ones_heal_with_every_service_down() {
    let node = control_plane(-40);
    node.run("apply").exits(1);
    node.reboot();
    node.configure(RENEW);
    node.api.stop();
    node.imds.stop();
    let agent = node.daemon();
    agent.wait_for(STEP, "ok", "certificate-valid");
    assert!(all_have(&node, 365));
}

#[test]
fn the_last_one_ends_with_the_ca_and_the_lifetime_is_whole_again_once_the_ca_is_extended() {
    if !require(&[Need::Program("faketime")]) {
        return;
    }
    let ca = Ca::with_validity(
        "kubernetes",
        Validity::between(Duration::days(-900), Duration::days(100)),
    );
    let node = Node::with_ca(Instance::default(), ca);
    node.make_control_plane(with_days_left(20));
    node.configure(RENEW);
    node.apply().says("no certificate can outlast the CA");
    assert_eq!(node.leaf(API_SERVER).validity.not_after, node.ca.info().validity.not_after);
    assert_eq!(days_left(&node, &format!("{PKI}/etcd/peer.crt")), 365);

    let cut = node.leaf(API_SERVER);
    apply_after(&node, Duration::days(70), || node.leaf(API_SERVER) == cut);

    node.write(&format!("{PKI}/ca.crt"), node.ca.extended(Duration::days(3000)).cert_pem());
    apply_after(&node, Duration::days(70), || days_left(&node, API_SERVER) == 70 + 365);
}

#[test]
fn one_from_an_older_kubeadm_that_starts_with_its_ca_is_taken_for_one_of_a_year() {
    let node = control_plane(300);
    node.configure(RENEW);
    for (days, expected) in [(300, 300), (100, 365)] {
        let validity = Validity {
            not_before: node.ca.info().validity.not_before,
            not_after: with_days_left(days).not_after + Duration::minutes(20),
        };
        let pair = node.ca.server_with_validity(&["api"], validity);
        node.write_pair(API_SERVER, &pair.cert_pem, &pair.key_pem);
        node.apply();
        assert_eq!(days_left(&node, API_SERVER), expected);
    }
}

#[test]
fn a_kubeconfig_that_names_its_files_is_left_and_a_key_in_the_same_file_stays() {
    let node = control_plane(300);
    let (pair, file) =
        (node.ca.client("scheduler", "a-group", with_days_left(3)), "/etc/scheduler.pem");
    node.write("/srv/scheduler.pem", pair.pem());
    node.link(file, "/srv/scheduler.pem");
    node.write_kubeconfig(SCHEDULER, Login::Files { certificate: file, key: file });
    let kubeconfig = node.read(SCHEDULER);
    node.configure(RENEW);
    node.apply();
    assert_eq!((days_left(&node, file), node.follow(file)), (365, "/srv/scheduler.pem".into()));
    assert_eq!(node.read(SCHEDULER), kubeconfig);
}

#[test]
fn a_kubeconfig_keeps_its_comments_and_line_endings_and_a_link_to_it_is_not_renewed_twice() {
    let (node, admin) = (control_plane(100), "/etc/kubernetes/admin.conf");
    let old = format!("# a note\n{}", node.read(admin)).replace('\n', "\r\n");
    node.write(admin, &old);
    node.link("/etc/kubernetes/super-admin.conf", "admin.conf");
    node.configure(RENEW);
    node.apply();
    assert!(node.read(admin).starts_with("# a note\r\n") && all_have(&node, 365));
    assert_eq!(node.read(&format!("/var/lib/nodekeeper/backup{admin}")), old);
}

#[test]
fn expired_ones_heal_even_if_imds_never_says_which_instance_this_is() {
    let node = control_plane(-1);
    node.configure(RENEW);
    node.imds.stop();
    node.daemon().wait_until("every renewal", |_| all_have(&node, 365));
}
