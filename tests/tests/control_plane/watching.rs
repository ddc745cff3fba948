//! By default the certificates are only watched.

use nodekeeper_sim::{Ca, Kubeconfig, Login, Validity};
use nodekeeper_tests::Reporter;
use nodekeeper_tests::quick::{CONTROL_PLANE_LEAVES, CURRENT_PAIR, MANIFESTS, NAME, Node, PKI};

use crate::{API_SERVER, RENEW, STEP, control_plane, days_left, with_days_left};

const NAMES: &str = "etcd-peer, etcd-server, apiserver-etcd-client, apiserver, controller-manager.conf, \
    scheduler.conf, apiserver-kubelet-client, front-proxy-client, etcd-healthcheck-client, admin.conf, \
    super-admin.conf";

/// As kubeadm calls it.
fn name_of(path: &str) -> String {
    let file = path.trim_start_matches("/etc/kubernetes/").trim_start_matches("pki/");
    file.trim_end_matches(".crt").replace('/', "-")
}

#[test]
fn the_end_is_a_warning_then_an_alarm_then_a_failure_and_never_holds_kubelet_or_changes_a_file() {
    let node = control_plane(61);
    let agent = node.daemon();
    agent.wait_for(STEP, "ok", "certificate-valid");
    assert_eq!(agent.status().warning("control-plane-certificate-expiring"), None);
    assert_eq!(agent.get("/metrics").body.matches("\nnodekeeper_control_plane_expiry").count(), 14);

    for (days, state, reason, health) in [
        (25, "ok", "certificate-valid", 200),
        (13, "degraded", "control-plane-certificate-expiring", 503),
        (-1, "failed", "control-plane-certificate-expired", 503),
    ] {
        node.make_control_plane(with_days_left(days));
        let before = node.snapshot().under(PKI);
        // A run may have read the files while they were being replaced.
        for path in CONTROL_PLANE_LEAVES {
            let end = node.leaf(path).validity.not_after.unix_timestamp() as f64;
            let series = ["control_plane_expiry", &format!("\"{}\"", name_of(path)), path];
            agent.wait_until(&format!("the new end of {path}"), |_| {
                agent.metric(&series) == Some(end)
            });
        }
        let told = agent.wait_until("all to be named", |status| {
            let mut told = status.warnings().into_iter().chain([status.step(STEP)]);
            status.step(STEP).reason == reason && told.any(|one| one.message.ends_with(NAMES))
        });
        assert_eq!(told.step(STEP).state, state);
        agent.wait_ready();
        assert_eq!([agent.get("/healthz").code, agent.get("/readyz").code], [health, 200]);
        before.assert_same(&node.snapshot().under(PKI));
    }
    node.run("prestart").exits(0);
}

#[test]
fn doctor_names_them_all_as_the_first_cause_ahead_of_kubelets_own_and_the_network() {
    let node = control_plane(-30);
    node.join(Validity::expired());
    node.write("/etc/hostname", NAME);
    node.api.stop();
    let report = node.run("doctor --json").exits(1).json();
    let cause = &report["first_cause"];
    assert_eq!(cause["reason"], "control-plane-certificate-expired");
    assert!(cause["message"].as_str().unwrap().ends_with(NAMES), "{cause}");
    node.run("doctor")
        .says("kubeadm certs renew all")
        .says("renew = true")
        .never_says("security group");
}

#[test]
fn a_worker_is_quiet_even_with_renewal_on_and_an_old_admin_kubeconfig() {
    let node = control_plane(-1);
    node.remove(PKI);
    node.remove(MANIFESTS);
    node.configure(RENEW);
    let agent = node.daemon();
    agent.wait_for(STEP, "ok", "no-control-plane");
    assert_eq!(agent.metric(&["control_plane_expiry"]), None);
    agent.wait_healthy();
    agent.stop().never_says("no-control-plane").never_says("control-plane-certificate");
    let report = node.run("doctor --json").exits(0).json();
    assert!(report["checks"].as_array().unwrap().iter().all(|one| one["check"] != "control-plane"));
    assert!(!node.exists("/var/lib/nodekeeper/control-plane.json"));
}

#[test]
fn files_are_found_where_a_manifest_mounts_them_and_one_that_is_missing_is_named() {
    let node = control_plane(300);
    let moved = node.ca.server_with_validity(&["api"], with_days_left(5));
    node.write_pair("/srv/tls/api.crt", &moved.cert_pem, &moved.key_pem);
    let manifest = "\u{feff}spec:\r\n  containers:\r\n  - command: [kube-apiserver, --tls-cert-file, /tls/api.crt]\r\n    \
        volumeMounts: [{name: tls, mountPath: /tls}]\r\n  volumes: [{name: tls, hostPath: {path: /srv/tls}}]\r\n";
    node.write(&format!("{MANIFESTS}/kube-apiserver.yaml"), manifest);
    node.run("apply")
        .exits(1)
        .says("control plane's apiserver [control-plane-certificate-expiring]");

    node.configure(RENEW);
    node.apply();
    assert_eq!([days_left(&node, "/srv/tls/api.crt"), days_left(&node, API_SERVER)], [365, 300]);
    node.remove("/srv/tls/api.crt");
    node.run("apply").exits(1).says("control-plane-certificate-unusable").says("/srv/tls/api.crt");
}

#[test]
fn a_ca_is_watched_too() {
    let node = Node::new();
    node.make_control_plane(with_days_left(300));
    let ca = Ca::with_validity("front-proxy-ca", with_days_left(10));
    node.write_pair(&format!("{PKI}/front-proxy-ca.crt"), ca.cert_pem(), ca.key_pem());
    node.run("apply").exits(1).says("control plane's front-proxy-ca [ca-expiring]");
}

#[test]
fn certs_lists_every_certificate_with_its_reader_issuer_end_and_renewer_and_needs_no_network() {
    let node = control_plane(300);
    node.remove(&format!("{PKI}/etcd/ca.key"));
    let asset = node.asset("extra", "/etc/extra.crt", Ca::new("extra\u{1b}[2J").cert_pem());
    node.configure(format!("{RENEW}{asset}"));
    node.apply();
    let (requests, before) = (node.imds.requests().len(), node.snapshot());

    let rows = node.run("certs --json").exits(0).json();
    let row = |name: &str, keys: &[&str]| {
        let row = rows.as_array().unwrap().iter().find(|row| row["name"] == name).expect(name);
        keys.iter().map(|key| row[key].as_str().unwrap().to_owned()).collect::<Vec<_>>()
    };
    let keys = ["path", "reader", "issuer", "renewed_by"];
    assert_eq!(row("apiserver", &keys), [API_SERVER, "kube-apiserver", "kubernetes", "nodekeeper"]);
    assert_eq!(row("kubelet-client", &keys), [CURRENT_PAIR, "kubelet", "kubernetes", "nodekeeper"]);
    assert_eq!(row("etcd-peer", &keys[1..]), ["etcd", "etcd-ca", "operator"]);
    assert_eq!(row("asset extra", &["path", "renewed_by"]), ["/etc/extra.crt", "asset-source"]);
    let end = node.leaf(API_SERVER).validity.not_after.date().to_string();
    assert!(row("apiserver", &["not_after"])[0].starts_with(&end));
    assert_eq!(rows.as_array().unwrap().len(), 11 + 3 + 2 + 1);

    node.run("certs").exits(0).says(&end).says("the CA is external").never_says("\u{1b}");
    assert_eq!(node.imds.requests().len(), requests);
    before.assert_same(&node.snapshot());
    Node::new().run("certs").exits(0).says("no certificates");
}

#[test]
fn what_go_or_the_server_would_refuse_is_an_alarm_whatever_its_dates() {
    type Case = (&'static str, fn(&Node));
    let cases: [Case; 3] = [
        ("byte-order mark", |node| {
            node.write(API_SERVER, format!("\u{feff}{}", node.read(API_SERVER)))
        }),
        ("admin.conf, super-admin.conf cannot be used: no CA", |node| {
            node.write(&format!("{PKI}/ca.crt"), Ca::new("kubernetes").cert_pem())
        }),
        ("ca-in-admin.conf [ca-expired]", |node| {
            let (ca, pair) = (
                &Ca::with_validity("old", Validity::expired()),
                node.ca.client("a", "b", Validity::fresh()),
            );
            let text = Kubeconfig { server: node.api.url(), ca, login: Login::Embedded(&pair) };
            node.write("/etc/kubernetes/admin.conf", text.to_string());
        }),
    ];
    for (words, bring_about) in cases {
        let node = control_plane(300);
        bring_about(&node);
        node.run("apply").exits(1).says(words);
    }
}

#[test]
fn certs_is_soonest_first_within_100_columns_and_leaves_out_an_asset_that_was_dropped() {
    let node = control_plane(300);
    node.remove(&format!("{PKI}/etcd/ca.key"));
    let name = "a-name-that-is-too-long-for-its-column";
    let path = format!("/etc/{}/soon.crt", "deep/".repeat(30));
    let soon = node.asset(name, &path, node.ca.node("any", with_days_left(100)).cert_pem);
    node.configure(format!("{RENEW}{soon}"));
    node.apply();

    let text = node.run("certs").exits(0).stdout;
    assert!(text.lines().all(|line| line.len() <= 100), "{text}");
    let lines: Vec<_> = text.lines().collect();
    assert!(lines[1].ends_with(name) && lines[2].ends_with("/deep/soon.crt"), "{text}");
    let is_date = |word: &&str| word.len() == 10 && word.starts_with("20");
    let dates: Vec<_> = text.split_whitespace().filter(is_date).collect();
    assert!(dates.len() == 17 && dates.is_sorted(), "{text}");

    node.configure(RENEW);
    node.run("certs").exits(0).never_says(name);
    node.run("certs --json").exits(0).never_says(name);
}
