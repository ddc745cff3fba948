//! Whatever a static pod is told to read is watched, however it is told.

use nodekeeper_sim::{Ca, Pair, Time, Validity};
use nodekeeper_tests::quick::{NAME, PKI};

use crate::shape::{Plane, Pod, Profile, kubeadm_profile, kubeconfig, pods, scheduler_config};
use crate::with_days_left;

/// On the node. Each pod here has that directory at `/tls`.
const DIR: &str = "/srv/tls";
const EXTRA_PAIR: &str = "/srv/tls/extra.crt";
const EXTRA_KUBECONFIG: &str = "/srv/tls/extra.conf";
const EXTRA_FLAGS: &str = "--tls-cert-file=/tls/extra.crt --tls-private-key-file=/tls/extra.key";

/// The cluster's CA has signed it, so the agent could sign it again.
fn expired_extra(plane: &Plane) -> Pair {
    let profile = Profile::server("extra", &["extra.example.test"]).also_client();
    profile.signed_by(&plane.ca, Validity::expired())
}

/// A sound node, and a pod that reads [`EXTRA_PAIR`].
fn with_pair(pod: Pod) -> Plane {
    let mut plane = Plane::kubeadm(300);
    plane.put_pair(EXTRA_PAIR, &expired_extra(&plane));
    plane.put(pod.mount_dir(DIR, "/tls"));
    plane
}

/// A sound node, and a pod that reads [`EXTRA_KUBECONFIG`].
fn with_kubeconfig(pod: Pod) -> Plane {
    let mut plane = Plane::kubeadm(300);
    plane.put_kubeconfig(EXTRA_KUBECONFIG, &[&expired_extra(&plane)]);
    plane.put(pod.mount_dir(DIR, "/tls"));
    plane
}

/// The expired certificate that the file at `path` holds or names is listed and reported, and is not signed again.
#[track_caller]
fn assert_watched(plane: &Plane, path: &str) {
    plane.assert_changes_only(&[]).exits(1);
    let certs = plane.certs();
    assert!(certs.end(path, "extra") < Time::now_utc());
    assert_eq!(certs.row(path, "extra")["renewed_by"], "operator");
    plane.assert_reports("failed", "control-plane-certificate-expired", certs.name(path, "extra"));
}

#[test]
fn a_certificate_for_sni() {
    let flag = "--tls-sni-cert-key=/tls/extra.crt,/tls/extra.key:extra.example.test,*.example.test";
    assert_watched(&with_pair(pods::api_server().command(flag)), EXTRA_PAIR);
}

#[test]
fn the_controller_managers_serving_certificate() {
    assert_watched(&with_pair(pods::controller_manager().command(EXTRA_FLAGS)), EXTRA_PAIR);
}

#[test]
fn a_certificate_of_a_sidecar() {
    let pod = pods::api_server().container("proxy").command("proxy").command(EXTRA_FLAGS);
    assert_watched(&with_pair(pod), EXTRA_PAIR);
}

#[test]
fn a_certificate_in_the_arguments_of_an_images_entry_point() {
    let pod = Pod::new("konnectivity-server")
        .arg("--cluster-cert")
        .arg("/tls/extra.crt")
        .arg("--cluster-key")
        .arg("/tls/extra.key");
    assert_watched(&with_pair(pod), EXTRA_PAIR);
}

#[test]
fn a_certificate_inside_a_shell_command() {
    let script = "mkdir -p /tmp/run && exec /usr/bin/proxy \\\n  --tls-cert-file \"/tls/extra.crt\" \
                  --tls-private-key-file='/tls/extra.key' >>/var/log/proxy.log 2>&1";
    assert_watched(&with_pair(Pod::new("proxy").command("/bin/sh -c").arg(script)), EXTRA_PAIR);
}

#[test]
fn a_kubeconfig_in_the_environment() {
    let pod = Pod::new("operator").command("operator").env("KUBECONFIG", "/tls/extra.conf");
    assert_watched(&with_kubeconfig(pod), EXTRA_KUBECONFIG);
}

#[test]
fn a_kubeconfig_in_an_argument_that_refers_to_a_variable() {
    let pod = Pod::new("operator").env("DIR", "/tls").arg("--kubeconfig=$(DIR)/extra.conf");
    assert_watched(&with_kubeconfig(pod), EXTRA_KUBECONFIG);
}

#[test]
fn a_kubeconfig_behind_a_sub_path() {
    let pod = Pod::new("operator")
        .command("operator --kubeconfig=/config/kubeconfig")
        .mount_dir("/srv", "/config/kubeconfig")
        .sub_path("tls/extra.conf");
    assert_watched(&with_kubeconfig(pod), EXTRA_KUBECONFIG);
}

#[test]
fn the_kubeconfig_in_the_schedulers_configuration_is_renewed() {
    let (mut plane, path) = (Plane::kubeadm(300), "/srv/tls/scheduler.conf");
    plane.reissue(path, Validity::expired());
    plane.write("/srv/tls/scheduler.yaml", scheduler_config("/tls/scheduler.conf"));
    plane.put(pods::scheduler().command("--config=/tls/scheduler.yaml").mount_dir(DIR, "/tls"));
    let certs = plane.certs();
    let name = certs.name(path, "system:kube-scheduler");
    plane.assert_reports("failed", "control-plane-certificate-expired", name);
    plane.assert_renews_only(&[path]).exits(0);
}

#[test]
fn a_certificate_that_a_webhooks_kubeconfig_names_by_a_relative_path() {
    let flag = "--authentication-token-webhook-config-file=/tls/webhook.yaml";
    let plane = with_pair(pods::api_server().command(flag));
    let webhook = "apiVersion: v1\nkind: Config\ncurrent-context: webhook\n\
        clusters: [{name: hook, cluster: {server: 'https://hook.example.test/authenticate'}}]\n\
        users: [{name: api, user: {client-certificate: extra.crt, client-key: extra.key}}]\n\
        contexts: [{name: webhook, context: {cluster: hook, user: api}}]\n";
    plane.write("/srv/tls/webhook.yaml", webhook);
    assert_watched(&plane, "/srv/tls/webhook.yaml");
}

#[test]
fn a_webhooks_kubeconfig_in_the_authorization_configuration() {
    let plane =
        with_kubeconfig(pods::api_server().command("--authorization-config=/tls/authz.yaml"));
    let config = "apiVersion: apiserver.config.k8s.io/v1\nkind: AuthorizationConfiguration\n\
        authorizers:\n- type: Webhook\n  name: hook\n  webhook:\n    connectionInfo:\n      \
        type: KubeConfigFile\n      kubeConfigFile: /tls/extra.conf\n";
    plane.write("/srv/tls/authz.yaml", config);
    assert_watched(&plane, EXTRA_KUBECONFIG);
}

#[test]
fn a_ca_that_a_flag_names() {
    let mut plane = Plane::kubeadm(300);
    let path = format!("{PKI}/oidc-ca.crt");
    plane.write(&path, Ca::with_validity("oidc-ca", with_days_left(5)).cert_pem());
    plane.put(pods::api_server().command(&format!("--oidc-ca-file={path}")));
    plane.assert_reports("degraded", "ca-expiring", plane.certs().name(&path, "oidc-ca"));
}

#[test]
fn a_webhook_with_a_ca_of_its_own_and_files_that_hold_no_certificate_raise_no_alarm() {
    let mut plane = Plane::kubeadm(300);
    let ca = Ca::new("audit-ca");
    let user = Profile::client("extra").signed_by(&ca, Validity::fresh());
    plane
        .write(EXTRA_KUBECONFIG, kubeconfig("https://audit.example.test", ca.cert_pem(), &[&user]));
    plane.write("/srv/tls/policy.yaml", "apiVersion: audit.k8s.io/v1\nkind: Policy\nrules: []\n");
    let flags = "--audit-webhook-config-file=/tls/extra.conf --audit-policy-file=/tls/policy.yaml \
                 --audit-log-path=/tls/audit.log";
    plane.put(pods::api_server().command(flags).mount_dir(DIR, "/tls"));
    plane.assert_quiet();
    assert_eq!(plane.certs().end(EXTRA_KUBECONFIG, "extra"), user.info().validity.not_after);
}

/// etcd's serving pair is in [`DIR`], where `pod` must tell it to look, and has five days left.
#[track_caller]
fn assert_etcds_is_renewed(mut plane: Plane, pod: Pod) {
    let (path, dir) = ("/srv/tls/server.crt", format!("{PKI}/etcd"));
    plane.remove(&format!("{dir}/server.crt"));
    plane.remove(&format!("{dir}/server.key"));
    plane.put_pair(path, &kubeadm_profile(path).signed_by(&plane.etcd_ca, with_days_left(5)));
    plane.put(pod.mount_dir(DIR, "/tls").mount_dir(&dir, "/pki"));

    assert_eq!(plane.certs().name(path, NAME), "etcd-server");
    plane.assert_renews_only(&[path]).exits(0);
    plane.assert_quiet();
}

#[test]
fn etcds_certificate_in_its_environment_is_renewed() {
    let pod = Pod::new("etcd")
        .command("etcd")
        .env("ETCD_CERT_FILE", "/tls/server.crt")
        .env("ETCD_KEY_FILE", "/tls/server.key")
        .env("ETCD_TRUSTED_CA_FILE", "/pki/ca.crt");
    assert_etcds_is_renewed(Plane::kubeadm(300), pod);
}

#[test]
fn etcds_certificate_in_arguments_that_refer_to_a_variable_is_renewed() {
    let pod = Pod::new("etcd")
        .command("etcd")
        .env("DIR", "/tls")
        .env("PAIR", "$(DIR)/server")
        .arg("--cert-file=$(PAIR).crt")
        .arg("--key-file=$(PAIR).key")
        .arg("--trusted-ca-file=/pki/ca.crt");
    assert_etcds_is_renewed(Plane::kubeadm(300), pod);
}

#[test]
fn etcds_certificate_inside_a_shell_command_is_renewed() {
    let script = "exec /usr/local/bin/etcd --cert-file /tls/server.crt --key-file /tls/server.key \
                  --trusted-ca-file /pki/ca.crt 1>>/var/log/etcd.log 2>&1";
    assert_etcds_is_renewed(Plane::kubeadm(300), Pod::new("etcd").command("sh -c").arg(script));
}

#[test]
fn etcds_certificate_in_its_configuration_file_is_renewed() {
    let plane = Plane::kubeadm(300);
    let config = "name: one\nclient-transport-security:\n  cert-file: /tls/server.crt\n  \
        key-file: /tls/server.key\n  trusted-ca-file: /pki/ca.crt\n  client-cert-auth: true\n";
    plane.write("/srv/tls/etcd.yaml", config);
    assert_etcds_is_renewed(plane, Pod::new("etcd").command("etcd --config-file=/tls/etcd.yaml"));
}
