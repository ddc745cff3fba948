//! One fault at a time: `doctor` must name it, name nothing else, and change nothing.

use std::fs;

use nodekeeper_sim::{
    Binding, Ca, Denial, Fault, KeyState, Listen, Login, ReservedPort, S3, Validity,
};
use nodekeeper_tests::quick::{BOOTSTRAP_KUBECONFIG, BUCKET, CURRENT_PAIR, KUBECONFIG, NAME};
use time::Duration;

use crate::{CLOUD_CONFIG, Patient, SECRET_FILE, UNITS, assert_first_cause, checks};

const API_SERVER_POD: &str = "/etc/kubernetes/manifests/kube-apiserver.yaml";
const KUBEADM_FLAGS: &str = "/var/lib/kubelet/kubeadm-flags.env";

/// `inject` may return something that has to stay alive.
#[track_caller]
pub fn diagnose<T>(expected: &str, words: &str, inject: impl FnOnce(&mut Patient) -> T) {
    let mut patient = Patient::new();
    let _kept = inject(&mut patient);
    let before = patient.snapshot();
    let report = assert_first_cause(patient.run("doctor --json"), expected, words);
    assert_eq!(checks(&report, &["degraded", "failed"]).len(), 1, "an echo in {report:#}");
    before.assert_same(&patient.snapshot());
    assert_eq!(patient.api.csrs().len(), 0);
}

/// A row is a test: its name, the check and reason expected, words expected, and the fault.
macro_rules! faults {
    ($($name:ident: $expected:literal, $words:expr, $inject:expr;)*) => {
        $(#[test]
        fn $name() {
            diagnose($expected, $words, $inject);
        })*
    };
}

fn skew_every_server(node: &Patient, skew: Duration) {
    for server in [&*node.imds, &node.s3, &node.kms, &node.api] {
        server.set_skew(skew);
    }
}

// Faults that have cost people days, because the message named a symptom.
faults! {
    the_certificate_has_the_short_name_and_kubelet_the_long_one:
        "name name-mismatch", "--hostname-override=ip-10-0-0-5 ", |node| {
        node.join_as("ip-10-0-0-5", Validity::fresh())
    };
    the_in_tree_provider_overrules_a_short_hostname: "name name-mismatch", NAME, |node| {
        node.join_as("ip-10-0-0-5", Validity::fresh());
        node.write("/etc/hostname", "ip-10-0-0-5\n");
        node.write(KUBEADM_FLAGS, "KUBELET_KUBEADM_ARGS=\"--cloud-provider=aws\"\n");
    };
    the_api_server_died_on_a_deleted_cloud_config:
        "cloud-config cloud-config-missing", API_SERVER_POD, |node| {
        node.remove(CLOUD_CONFIG);
        node.write(API_SERVER_POD, format!("    - --cloud-config={CLOUD_CONFIG}\n"));
        node.api.stop();
    };
    there_is_no_instance_profile: "instance-profile no-instance-profile", "associate-iam", |node| {
        node.imds.update(|instance| instance.role = None)
    };
    a_lone_control_plane_slept_through_its_certificates_end:
        "certificate certificate-expired", "ca_key", |node| {
        node.without_token();
        node.unjoin();
        node.join(Validity::expired());
        node.write(API_SERVER_POD, "kind: Pod\n");
        node.api.stop();
    };
}

faults! {
    a_key_is_misspelt: "config config-invalid", "also.toml:1", |node| node.also("nod.name = 1");
    imds_is_down: "imds imds-unreachable", "EC2 instance", |node| node.imds.stop();
    imds_is_turned_off: "imds imds-disabled", "--http-endpoint", |node| {
        node.imds.inject(Fault::reply(403, ""))
    };
    the_hop_limit_is_too_low: "imds imds-hop-limit", "hop-limit 2", |node| {
        node.imds.lose_token_replies()
    };
    imds_answers_nonsense: "imds bad-reply", "IMDS", |node| node.imds.inject(Fault::Nonsense);
    the_clock_is_behind: "clock clock-skew", "behind", |node| {
        skew_every_server(node, Duration::minutes(20))
    };
    the_clock_is_so_far_ahead_that_nothing_is_accepted: "clock clock-skew", "ahead of", |node| {
        skew_every_server(node, Duration::days(-3))
    };

    s3_refuses_connections: "s3 connect-failed", "VPC endpoint", |node| node.s3.stop();
    kms_refuses_connections: "kms connect-failed", "VPC endpoint", |node| node.kms.stop();
    s3_has_a_private_ca: "s3 tls-failed", "aws.ca_bundle", |node| {
        let s3 = S3::start(Listen::default().tls(&Ca::new("private"), &[]), "eu-west-1");
        node.also(format!("aws.endpoints.s3 = '{}'", s3.url()));
        s3
    };
    the_proxy_is_down: "s3 proxy-failed", "NO_PROXY", |node| {
        let closed = ReservedPort::loopback();
        node.variables.push(("HTTP_PROXY", closed.addr().to_string()));
        node.variables.push(("NO_PROXY", node.kms.addr().to_string()));
        closed
    };

    the_role_may_not_read_the_object: "assets s3-access-denied", "s3:GetObject", |node| {
        node.s3.deny(BUCKET, "secret", Denial::GetObject)
    };
    the_role_may_not_list_a_set: "assets s3-access-denied", "s3:ListBucket", |node| {
        node.also("assets.set = { source = 's3://assets/ssl/', dir = '/etc/ssl/set' }");
        node.s3.deny_listing(BUCKET);
    };
    the_object_is_gone: "assets s3-no-such-object", "secret.enc", |node| {
        node.s3.delete(BUCKET, "secret.enc")
    };
    the_bucket_is_misspelt: "assets s3-no-such-bucket", "asets", |node| {
        node.also("assets.secret.source = 's3://asets/secret.enc'")
    };
    the_role_may_not_decrypt: "assets kms-access-denied", "kms:Decrypt", |node| {
        node.kms.set_key_state(&node.kms.key_arn(), KeyState::Denied)
    };
    the_key_is_disabled: "assets kms-key-unusable", "enable the key", |node| {
        node.kms.set_key_state(&node.kms.key_arn(), KeyState::Disabled)
    };
    the_context_is_wrong: "assets kms-invalid-ciphertext", "context", |node| {
        node.also("assets.secret.context.cluster = 'prod'")
    };
    another_key_is_pinned: "assets kms-wrong-key", "key_id", |node| {
        node.also(format!("assets.secret.key_id = '{}'", node.kms.create_key("eu-west-1", "other")))
    };
    the_roles_keys_are_rejected: "assets credentials-rejected", "role", |node| {
        node.s3.accept_keys(&[])
    };
    kms_has_an_outage: "assets service-unavailable", "KMS", |node| {
        node.kms.inject(Fault::reply(503, "busy"))
    };
    the_checksum_is_stale: "assets checksum-mismatch", "sha256", |node| {
        node.also(format!("assets.secret.sha256 = '{}'", "0".repeat(64)))
    };
    a_glob_matches_nothing: "assets set-empty", "/etc/ssl/*.enc", |node| {
        node.also("assets.set = { source = '/etc/ssl/*.enc', dir = '/etc/ssl' }")
    };
    a_certificate_and_key_do_not_match: "assets key-mismatch", "/etc/ssl/etcd.key", |node| {
        let [one, other] = [(); 2].map(|()| node.ca.server(&["etcd"]));
        let certificate = node.asset("crt", "/etc/ssl/etcd.crt", one.cert_pem);
        node.also(certificate + &node.asset("key", "/etc/ssl/etcd.key", other.key_pem));
    };
    an_asset_has_expired: "assets asset-expired", "/etc/ssl/old.crt", |node| {
        let pem = node.ca.node("old", Validity::expired()).cert_pem;
        node.write("/etc/ssl/old.crt", &pem);
        node.also(node.asset("old", "/etc/ssl/old.crt", pem));
    };
    a_key_was_published_as_the_certificate: "assets pem-invalid", "holds no certificate", |node| {
        let pair = node.ca.server(&["etcd"]);
        node.write("/etc/ssl/etcd.crt", pair.cert_pem);
        node.also(node.asset("crt", "/etc/ssl/etcd.crt", pair.key_pem));
    };
    the_token_is_not_text: "recovery recovery-credential-invalid", "UTF-8", |node| {
        node.upload("token.enc", b"caf\xe9.b")
    };
    an_asset_was_never_installed: "files asset-not-installed", SECRET_FILE, |node| {
        node.remove(SECRET_FILE)
    };
    a_directory_stands_where_the_cloud_config_should:
        "cloud-config cloud-config-missing", "directory", |node| {
        node.remove(CLOUD_CONFIG);
        fs::create_dir(node.path(CLOUD_CONFIG)).unwrap();
    };

    the_operator_overrides_kubelets_name: "name name-mismatch", "is worker (from --host", |node| {
        node.write("/etc/default/kubelet", "# ours\nKUBELET_EXTRA_ARGS=--hostname-override worker")
    };
    the_hostname_is_wrong_before_a_join: "name hostname-not-set", NAME, |node| {
        node.unjoin();
        node.write("/etc/hostname", "ip-10-0-0-5\n");
    };
    the_name_would_be_too_long: "name name-too-long", "instance-id", |node| {
        node.unjoin();
        node.also(format!("node.name.template = '{}-{{instance_id}}'", "n".repeat(50)));
    };
    the_image_holds_the_builders_keys: "name foreign-credentials", "sets them aside", |node| {
        node.join_as("ip-10-9-9-9.eu-west-1.compute.internal", Validity::fresh())
    };
    an_earlier_instance_left_its_node: "node provider-id-mismatch", "kubectl delete node", |node| {
        node.api.put_node(NAME, Some("aws:///eu-west-1a/i-0fedcba9876543210"))
    };
    the_node_never_registered: "node node-not-registered", "worker", |node| {
        node.install_pair(&node.ca.node("worker", Validity::fresh()));
        node.write("/etc/hostname", "worker\n");
    };
    the_cloud_provider_cannot_find_a_custom_name:
        "node kubelet-flags-missing", "--provider-id=aws:///", |node| {
        node.join_as("worker", Validity::fresh());
        node.api.put_node("worker", None);
        let flags = "--cloud-provider=external \\\n  --hostname-override=worker";
        node.write(KUBEADM_FLAGS, format!("KUBELET_KUBEADM_ARGS=\"{flags}\"\n"));
    };

    the_kubeconfig_is_mangled: "kubeconfig kubeconfig-invalid", KUBECONFIG, |node| {
        node.write(KUBECONFIG, "clusters: [")
    };
    kubelet_uses_another_kubeconfig: "kubeconfig config-invalid", "[kubelet] kubeconfig", |node| {
        node.write("/etc/other.conf", node.read(KUBECONFIG));
        node.write(KUBEADM_FLAGS, "KUBELET_KUBEADM_ARGS='--kubeconfig=/etc/other.conf'");
    };
    the_certificate_is_corrupt: "certificate certificate-unusable", CURRENT_PAIR, |node| {
        node.write(&node.follow(CURRENT_PAIR), "")
    };
    the_kubeconfig_embeds_an_expired_certificate_beside_a_good_store:
        "certificate certificate-expired", "in its store", |node| {
        node.write_kubeconfig(KUBECONFIG, Login::Embedded(&node.ca.node(NAME, Validity::expired())))
    };
    a_rotating_kubelet_prefers_its_expired_store:
        "certificate certificate-expired", CURRENT_PAIR, |node| {
        node.join(Validity::expired());
        node.write_kubeconfig(KUBECONFIG, Login::Embedded(&node.ca.node(NAME, Validity::fresh())));
        node.write("/var/lib/kubelet/config.yaml", "rotateCertificates: true\n");
    };
    the_only_spare_pair_is_another_nodes: "certificate certificate-expired", "gets a new one", |node| {
        node.unjoin();
        node.install_pair(&node.ca.node("another", Validity::fresh()));
        node.join(Validity::expired());
    };
    the_certificate_is_overdue: "renewal certificate-overdue", "nodekeeper renew", |node| {
        node.join(Validity::due())
    };
    the_ca_has_expired: "ca ca-expired", "renew_ca", |node| {
        *node = Patient::with_ca(Ca::with_validity("kubernetes", Validity::expired()));
        node.join(Validity::expired());
    };
    the_api_server_is_down: "api-server connect-failed", "kube-apiserver", |node| node.api.stop();
    the_certificate_is_from_another_cluster: "node api-unauthorized", "this cluster", |node| {
        node.install_pair(&Ca::new("other").node(NAME, Validity::fresh()))
    };
    the_renewal_binding_is_missing:
        "right-to-renew renewal-not-permitted", "selfnodeclient", |node| {
        node.api.revoke(Binding::SelfNodeClient)
    };

    the_token_has_expired: "recovery recovery-credential-invalid", "--ttl", |node| {
        node.api.accept_tokens(&[])
    };
    the_token_cannot_be_fetched: "recovery recovery-credential-invalid", "token.enc", |node| {
        node.s3.deny(BUCKET, "token", Denial::GetObject)
    };
    bootstrap_requests_would_not_be_approved:
        "recovery recovery-credential-invalid", ":nodeclient", |node| {
        node.api.revoke(Binding::NodeClient)
    };
    bootstrap_requests_may_not_be_made:
        "recovery recovery-credential-invalid", "node-bootstrapper", |node| {
        node.api.revoke(Binding::NodeBootstrapper)
    };
    the_bootstrap_kubeconfig_is_stale:
        "recovery recovery-credential-invalid", "bootstrap kubeconfig", |node| {
        node.without_token();
        node.write_kubeconfig(BOOTSTRAP_KUBECONFIG, Login::Token("stale0.0123456789abcdef"));
    };
    the_ca_key_is_another_cas: "recovery recovery-credential-invalid", "ca_key", |node| {
        node.without_token();
        node.write("/etc/ca.key", Ca::new("other").key_pem());
        node.also("certificate.ca_key = '/etc/ca.key'");
    };
    there_is_nothing_to_join_with: "recovery no-recovery-credential", "bootstrap_token", |node| {
        node.without_token();
        node.unjoin();
        node.write("/etc/ca.crt", node.ca.cert_pem());
        let server = node.api.url();
        node.also(format!("cluster = {{ join = true, server = '{server}', ca = '/etc/ca.crt' }}"));
    };

    the_drop_in_is_missing: "units unit-not-installed", "20-nodekeeper.conf", |node| {
        node.install_units();
        node.remove(&format!("{UNITS}/kubelet.service.d"));
    };
    the_unit_is_not_enabled: "units unit-not-installed", "systemctl enable", |node| {
        node.install_units();
        node.remove(&format!("{UNITS}/multi-user.target.wants"));
    };
    the_unit_is_masked: "units unit-not-installed", "unmask", |node| {
        node.install_units();
        node.link(&format!("{UNITS}/nodekeeper.service"), "/dev/null");
    };
}
