//! The faults. Each is injected into a node in good order, before its daemon starts.

use std::fs::{self, File};
use std::io::Write;

use nodekeeper_sim::{
    Binding, Ca, Denial, Fault, KeyState, Listen, Login, S3, Signer, Store, Time, Validity,
};
use nodekeeper_tests::Reporter;
use nodekeeper_tests::quick::patient::{CLOUD_CONFIG, Patient, SECRET_FILE};
use nodekeeper_tests::quick::{
    BOOTSTRAP_KUBECONFIG, BUCKET, CERT_DIR, CURRENT_PAIR, KUBECONFIG, NAME, PKI,
};
use serde_json::{Value, json};
use time::Duration;
use time::format_description::well_known::Rfc3339;

use crate::{Case, Verdict};

const ENROLL_MARK: &str = "/run/nodekeeper/enroll";
const KUBELET_CONFIG: &str = "/var/lib/kubelet/config.yaml";
const KUBELET_CONFIG_HEAD: &str =
    "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n";
const CYCLE: &str = "assets.a = { source = '/srv/1', path = '/srv/2' }\n\
                     assets.b = { source = '/srv/2', path = '/srv/1' }";

pub fn all() -> Vec<Case> {
    let groups = [
        identity(),
        name(),
        aws_services(),
        assets(),
        cloud_config(),
        certificate(),
        renewal(),
        recovery(),
        joining(),
        joining_by_unit(),
        joining_by_user_data(),
        kubelet(),
        node(),
        control_plane(),
    ];
    groups.into_iter().flatten().collect()
}

fn fault<T: 'static>(
    reason: &'static str,
    name: &'static str,
    inject: fn(&mut Patient) -> T,
) -> Case {
    Case::new(Verdict::Fault, reason, name, inject)
}

fn warning<T: 'static>(
    reason: &'static str,
    name: &'static str,
    inject: fn(&mut Patient) -> T,
) -> Case {
    Case::new(Verdict::Warning, reason, name, inject)
}

fn wait<T: 'static>(
    reason: &'static str,
    name: &'static str,
    inject: fn(&mut Patient) -> T,
) -> Case {
    Case::new(Verdict::Wait, reason, name, inject)
}

fn identity() -> Vec<Case> {
    vec![
        fault("imds-unreachable", "IMDS is down", |node| node.imds.stop()),
        fault("imds-disabled", "IMDS is off", |node| node.imds.inject(Fault::reply(403, ""))),
        fault("bad-reply", "IMDS answers nonsense", |node| node.imds.inject(Fault::Nonsense)),
        fault("no-instance-profile", "there is no role for the assets", |node| {
            node.imds.update(|instance| instance.role = None)
        }),
        warning("no-instance-profile", "there is no role, and no use for one", |node| {
            node.configure("");
            node.imds.update(|instance| instance.role = None);
        }),
        fault("clock-skew", "the clock is behind", |node| {
            for server in [&*node.imds, &node.s3, &node.kms, &node.api] {
                server.set_skew(Duration::minutes(20));
            }
        }),
    ]
}

fn name() -> Vec<Case> {
    vec![
        fault("name-too-long", "the name would be too long", |node| {
            node.unjoin();
            node.also(format!("node.name.template = '{}-{{instance_id}}'", "n".repeat(50)));
        }),
        warning("name-adopted", "the node joined under another name", |node| {
            node.join_as("worker", Validity::fresh());
            node.write("/etc/hostname", "worker\n");
        }),
        warning("name-mismatch", "the hostname differs, and is not ours to set", |node| {
            node.also("node.set_hostname = false");
            node.write("/etc/hostname", "other\n");
        }),
        fault("foreign-credentials", "an asset holds another instance's login", |node| {
            let pair = node.ca.node("ip-10-9-9-9.eu-west-1.compute.internal", Validity::fresh());
            let kubeconfig = node.kubeconfig(Login::Embedded(&pair));
            node.unjoin();
            node.write(KUBECONFIG, &kubeconfig);
            node.also(node.asset("login", KUBECONFIG, kubeconfig));
        }),
    ]
}

fn aws_services() -> Vec<Case> {
    vec![
        fault("connect-failed", "S3 is down", |node| node.s3.stop()),
        fault("connect-failed", "KMS is down", |node| node.kms.stop()),
        fault("tls-failed", "S3 has a private CA", |node| {
            let s3 = S3::start(Listen::default().tls(&Ca::new("private"), &[]), "eu-west-1");
            node.also(format!("aws.endpoints.s3 = '{}'", s3.url()));
            s3
        }),
        fault("service-unavailable", "KMS has an outage", |node| {
            node.kms.inject(Fault::reply(503, "busy"))
        }),
        fault("credentials-rejected", "S3 rejects the keys", |node| node.s3.accept_keys(&[])),
        fault("s3-access-denied", "the object may not be read", |node| {
            node.s3.deny(BUCKET, "secret", Denial::GetObject)
        }),
        fault("s3-no-such-object", "the object is gone", |node| {
            node.s3.delete(BUCKET, "secret.enc")
        }),
        fault("s3-no-such-bucket", "the bucket is misspelt", |node| {
            node.also("assets.secret.source = 's3://asets/secret.enc'")
        }),
        fault("kms-access-denied", "the key may not be used", |node| {
            node.kms.set_key_state(&node.kms.key_arn(), KeyState::Denied)
        }),
        fault("kms-key-unusable", "the key is disabled", |node| {
            node.kms.set_key_state(&node.kms.key_arn(), KeyState::Disabled)
        }),
        fault("kms-invalid-ciphertext", "the encryption context is wrong", |node| {
            node.also("assets.secret.context.cluster = 'prod'")
        }),
        fault("parameter-not-found", "a parameter is missing", |node| {
            asset_from_store(node, "ssm:///missing")
        }),
        fault("throttled", "the second page of a listing is throttled", |node| {
            for number in 0..3 {
                node.s3.put(BUCKET, &format!("set/{number}"), "content");
            }
            node.s3.set_page_size(2);
            let slow_down = Fault::reply(503, "<Error><Code>SlowDown</Code></Error>");
            node.s3.inject(slow_down.times(usize::MAX).with_query("continuation-token"));
            node.also("assets.set = { source = 's3://assets/set/', dir = '/etc/set' }");
        }),
        fault("secret-access-denied", "a secret may not be read", |node| {
            let store = asset_from_store(node, "secretsmanager://denied");
            store.deny("denied");
            store
        }),
    ]
}

fn asset_from_store(node: &Patient, source: &str) -> Store {
    let store = Store::start(Listen::default());
    node.configure(format!("{}[assets.a]\nsource = '{source}'\npath = '/a'", store.endpoints()));
    store
}

fn assets() -> Vec<Case> {
    vec![
        fault("checksum-mismatch", "the checksum is stale", |node| {
            node.also(format!("assets.secret.sha256 = '{}'", "0".repeat(64)))
        }),
        fault("set-empty", "a glob matches nothing", |node| {
            node.also("assets.set = { source = '/etc/ssl/*.enc', dir = '/etc/ssl' }")
        }),
        fault("s3-no-such-object", "the first asset of a chain is missing", |node| {
            node.also(
                "assets.root = { source = 's3://assets/none', path = '/srv/1' }\n\
                 assets.copy = { source = '/srv/1', path = '/srv/2' }",
            )
        }),
        fault("path-conflict", "assets form a cycle", |node| node.also(CYCLE)),
        fault("path-conflict", "assets whose files exist form a cycle", |node| {
            node.write("/srv/1", "content");
            node.write("/srv/2", "content");
            node.also(CYCLE);
        }),
        fault("key-mismatch", "a certificate and its key do not match", |node| {
            let [one, other] = [(); 2].map(|()| node.ca.server(&["etcd"]));
            let certificate = node.asset("crt", "/etc/ssl/etcd.crt", one.cert_pem);
            node.also(certificate + &node.asset("key", "/etc/ssl/etcd.key", other.key_pem));
        }),
        fault("pem-invalid", "a key was published as the certificate", |node| {
            let pair = node.ca.server(&["etcd"]);
            node.write("/etc/ssl/etcd.crt", pair.cert_pem);
            node.also(node.asset("crt", "/etc/ssl/etcd.crt", pair.key_pem));
        }),
        warning("pem-invalid", "a wrapped key is installed already", |node| {
            let account =
                serde_json::json!({ "key": node.ca.server(&["etcd"]).key_pem }).to_string();
            node.write("/etc/ssl/gcp.key", &account);
            node.also(node.asset("gcp", "/etc/ssl/gcp.key", account));
        }),
        fault("asset-expired", "an asset has expired", |node| {
            certificate_asset(node, Validity::expired())
        }),
        warning("asset-expiring", "an asset is about to expire", |node| {
            certificate_asset(node, year_with_days_left(5))
        }),
        fault("file-unwritable", "a directory stands in an asset's place", |node| {
            node.remove(SECRET_FILE);
            node.write(&format!("{SECRET_FILE}/kept"), "");
        })
        .known_only_to_the_daemon(),
        wait("file-being-written", "an asset's source is being written", |node| {
            node.also("assets.local = { source = '/srv/source', path = '/srv/target' }");
            fs::create_dir(node.path("/srv")).unwrap();
            let mut source = File::create(node.path("/srv/source")).unwrap();
            source.write_all(b"the first half").unwrap();
            source
        })
        .known_only_to_the_daemon(),
    ]
}

fn certificate_asset(node: &Patient, validity: Validity) {
    let pem = node.ca.node("any", validity).cert_pem;
    node.write("/etc/ssl/any.crt", &pem);
    node.also(node.asset("any", "/etc/ssl/any.crt", pem));
}

fn year_with_days_left(days: i64) -> Validity {
    Validity::between(Duration::days(days - 365), Duration::days(days))
}

fn cloud_config() -> Vec<Case> {
    vec![
        fault("source-missing", "the cloud-config's source is missing", |node| {
            node.also("cloud_config.source = '/srv/cloud.conf'")
        }),
        fault("file-unreadable", "the cloud-config's source is not text", |node| {
            node.write("/srv/cloud.conf", b"caf\xe9");
            node.also("cloud_config.source = '/srv/cloud.conf'");
        }),
        warning("config-suspect", "the cloud-config leaves out the family of node_ip", |node| {
            node.also("kubelet.node_ip = ['ipv4']\ncloud_config.global.NodeIPFamilies = ['ipv6']")
        }),
        warning("cloud-config-unusable", "the cloud-config holds an AWS profile", |node| {
            node.write(CLOUD_CONFIG, "[default]\naws_secret_access_key = any\n")
        }),
    ]
}

fn certificate() -> Vec<Case> {
    vec![
        fault("kubeconfig-invalid", "the kubeconfig is mangled", |node| {
            node.write(KUBECONFIG, "clusters: [")
        }),
        fault("certificate-expired", "the certificate has expired for good", |node| {
            node.without_token();
            expire_certificate(node);
        }),
        fault("certificate-unusable", "the certificate is corrupt for good", |node| {
            node.without_token();
            node.write(&node.follow(CURRENT_PAIR), "");
        }),
        fault("api-unauthorized", "the certificate is from another cluster", |node| {
            node.unjoin();
            node.install_pair(&Ca::new("other").node(NAME, Validity::fresh()));
            name_the_store(node);
        }),
        fault("ca-expired", "the CA has expired", |node| {
            *node = Patient::with_ca(Ca::with_validity("kubernetes", Validity::expired()));
            expire_certificate(node);
        }),
        warning("ca-expiring", "the CA is about to expire", |node| {
            let validity = Validity::between(Duration::days(-3000), Duration::days(60));
            *node = Patient::with_ca(Ca::with_validity("kubernetes", validity));
            node.join(Validity::issued_now(Duration::days(7)));
        }),
        fault("connect-failed", "the API server is down", |node| node.api.stop())
            .with_only_a_warning_from_the_daemon(),
    ]
}

/// Leaves no earlier pair to fall back on.
fn expire_certificate(node: &Patient) {
    node.unjoin();
    node.join(Validity::expired());
}

fn name_the_store(node: &Patient) {
    node.write_kubeconfig(
        KUBECONFIG,
        Login::Files { certificate: CURRENT_PAIR, key: CURRENT_PAIR },
    );
}

fn renewal() -> Vec<Case> {
    vec![
        fault("renewal-not-permitted", "the renewal binding is missing", |node| {
            node.api.revoke(Binding::SelfNodeClient)
        }),
        fault("connect-failed", "renewal is due, and the API server is down", |node| {
            node.join(Validity::due());
            node.api.stop();
        }),
        wait("csr-pending", "a young CSR awaits approval", |node| make_due(node, Signer::Pending)),
        wait("csr-unsigned", "a young CSR awaits signing", |node| make_due(node, Signer::Unsigned)),
        fault("csr-not-approved", "an old CSR awaits approval", |node| {
            make_due(node, Signer::Pending);
            leave_old_csr(node, "csr-pending");
        }),
        fault("csr-unsigned", "an old CSR awaits signing", |node| {
            make_due(node, Signer::Unsigned);
            leave_old_csr(node, "csr-unsigned");
        }),
        fault("csr-denied", "the CSR is denied", |node| make_due(node, Signer::Denied)),
        fault("csr-failed", "the signer fails the CSR", |node| make_due(node, Signer::Failed)),
        fault("csr-deleted", "the CSR is deleted", |node| make_due(node, Signer::Deleted)),
    ]
}

fn make_due(node: &Patient, signer: Signer) {
    node.join(Validity::due());
    node.api.set_signer(signer);
}

/// Has a daemon send a CSR and report `reason`, and then dates that CSR five minutes back.
fn leave_old_csr(node: &Patient, reason: &str) {
    let agent = node.daemon();
    agent.wait_for_reason("certificate", reason);
    agent.stop();
    let path = "/var/lib/nodekeeper/certificate.json";
    let mut state: Value = serde_json::from_str(&node.read(path)).unwrap();
    let created = (Time::now_utc() - Duration::minutes(5)).format(&Rfc3339).unwrap();
    *state.pointer_mut("/data/pending/created").unwrap() = created.into();
    node.write(path, state.to_string());
}

fn recovery() -> Vec<Case> {
    vec![
        warning("no-recovery-credential", "there is nothing to recover with", |node| {
            node.without_token()
        }),
        fault("recovery-credential-invalid", "the CA key is another CA's", |node| {
            node.without_token();
            node.write("/etc/ca.key", Ca::new("other").key_pem());
            node.also("certificate.ca_key = '/etc/ca.key'");
        })
        .with_only_a_warning_from_the_daemon(),
        warning("recovery-credential-invalid", "the approver would not give that name", |node| {
            node.join_as("worker", Validity::fresh());
            node.also(format!(
                "cluster.name = 'prod'\ncertificate.instance_identity.ticket = '{}'",
                nodekeeper_sim::BOOTSTRAP_TOKEN
            ));
        }),
        fault("csr-pending", "an expired node's CSR awaits approval", |node| {
            expire_certificate(node);
            node.api.set_signer(Signer::Pending);
        }),
        fault("csr-denied", "an expired node's CSR is denied", |node| {
            expire_certificate(node);
            node.api.set_signer(Signer::Denied);
        }),
        fault("api-unauthorized", "an expired node's token is refused", |node| {
            expire_certificate(node);
            node.api.accept_tokens(&[]);
        })
        .known_only_to_the_daemon(),
        fault("connect-failed", "an expired node's API server is down", |node| {
            expire_certificate(node);
            node.api.stop();
        })
        .known_only_to_the_daemon(),
    ]
}

fn joining() -> Vec<Case> {
    vec![
        wait("not-joined", "the node has not joined", |node| node.unjoin()),
        wait("not-joined", "kubelet is getting its first certificate for kubeadm", |node| {
            node.unjoin();
            name_the_store(node);
            node.write_kubeconfig(
                BOOTSTRAP_KUBECONFIG,
                Login::Token(nodekeeper_sim::BOOTSTRAP_TOKEN),
            );
            let flags = "KUBELET_KUBEADM_ARGS=--hostname-override=worker\n";
            node.write("/var/lib/kubelet/kubeadm-flags.env", flags);
        }),
        wait("csr-pending", "the first CSR awaits approval", |node| {
            join_by_agent(node);
            node.api.set_signer(Signer::Pending);
        }),
        fault("csr-denied", "the first CSR is denied", |node| {
            join_by_agent(node);
            node.api.set_signer(Signer::Denied);
        }),
        fault("api-unauthorized", "the token to join with is refused", |node| {
            join_by_agent(node);
            node.api.accept_tokens(&[]);
        })
        .known_only_to_the_daemon(),
        fault("no-recovery-credential", "there is nothing to join with", |node| {
            node.without_token();
            join_by_agent(node);
        }),
    ]
}

fn join_by_agent(node: &Patient) {
    node.unjoin();
    node.write("/etc/ca.crt", node.ca.cert_pem());
    let server = node.api.url();
    node.also(format!("cluster = {{ join = true, server = '{server}', ca = '/etc/ca.crt' }}"));
}

fn joining_by_unit() -> Vec<Case> {
    vec![
        wait("not-joined", "the join has yet to begin", |node| set_up_join(node)),
        fault("config-invalid", "the join lacks the server's address", |node| {
            node.unjoin();
            node.also("kubeadm.join = 'worker'");
        })
        .within_the_daemons_grace_period(),
        wait("waiting-for-service", "the instance has been in a warm pool for long", |node| {
            set_up_join(node);
            record_join(node, "waiting-for-service", Duration::days(9), None);
        }),
        fault("csr-denied", "the join's CSR is denied", |node| {
            set_up_join(node);
            record_join(node, "waiting-for-credential", Duration::ZERO, None);
            node.write(ENROLL_MARK, "");
            node.api.set_signer(Signer::Denied);
        }),
        wait("kubeadm-running", "kubeadm has written the kubeconfig, and goes on", |node| {
            set_up_join(node);
            node.join(Validity::fresh());
            record_join(node, "kubeadm-running", Duration::ZERO, None);
        }),
        fault("kubeadm-failed", "kubeadm failed at once", |node| {
            set_up_join(node);
            record_join(node, "failed", Duration::ZERO, Some("kubeadm-failed"));
        }),
        fault("kubeadm-failed", "kubeadm failed after it wrote the kubeconfig", |node| {
            set_up_join(node);
            node.join_as("unregistered", Validity::fresh());
            node.write("/etc/hostname", "unregistered\n");
            record_join(node, "failed", Duration::ZERO, Some("kubeadm-failed"));
        }),
        fault("kubeconfig-invalid", "the image has left a kubeconfig in the join's way", |node| {
            set_up_join(node);
            name_the_store(node);
        }),
        fault("node-reset", "the node was reset", |node| {
            set_up_join(node);
            record_join(node, "joined", Duration::days(9), None);
        }),
    ]
}

fn set_up_join(node: &Patient) {
    node.unjoin();
    node.also(format!("kubeadm.join = 'worker'\n{}", cluster_table(node)));
}

fn cluster_table(node: &Patient) -> String {
    node.write("/etc/ca.crt", node.ca.cert_pem());
    format!("cluster = {{ server = '{}', ca = '/etc/ca.crt' }}", node.api.url())
}

/// Writes what `nodekeeper join` would, once it has been in `stage` for `age`.
fn record_join(node: &Patient, stage: &str, age: Duration, failure: Option<&str>) {
    let since = (Time::now_utc() - age).format(&Rfc3339).unwrap();
    let failure =
        failure.map(|reason| json!({ "reason": reason, "message": "why", "remedy": "mend it" }));
    let data = json!({ "stage": stage, "since": since, "failures": 0, "last_failure": failure });
    let record = json!({ "version": 1, "instance_id": node.imds.instance().id, "data": data });
    node.write("/var/lib/nodekeeper/join.json", record.to_string());
}

fn joining_by_user_data() -> Vec<Case> {
    vec![
        wait("not-joined", "the node has just enrolled", |node| enroll(node)),
        fault("not-joined", "the node enrolled, and kubeadm never joined it", |node| {
            enroll(node);
            date_back(node, "/run/nodekeeper/discovery.conf");
        }),
        fault("not-joined", "kubeadm gave up on kubelet's first certificate", |node| {
            node.unjoin();
            name_the_store(node);
            date_back(node, KUBECONFIG);
            node.write_kubeconfig(
                BOOTSTRAP_KUBECONFIG,
                Login::Token(nodekeeper_sim::BOOTSTRAP_TOKEN),
            );
            let flags = "KUBELET_KUBEADM_ARGS=--hostname-override=worker\n";
            node.write("/var/lib/kubelet/kubeadm-flags.env", flags);
        }),
    ]
}

/// As when `enroll` has timed out, and the agent has then got the certificate.
fn enroll(node: &Patient) {
    node.unjoin();
    node.also(cluster_table(node));
    node.write(ENROLL_MARK, "");
    node.apply();
}

fn date_back(node: &Patient, path: &str) {
    let then = Time::now_utc() - Duration::minutes(3);
    File::open(node.path(path)).unwrap().set_modified(then.into()).unwrap();
}

/// Those that need a running kubelet are in the `doctor` suite, in `all/live.rs`.
fn kubelet() -> Vec<Case> {
    vec![
        fault("node-ip-missing", "kubelet is to use an address that is not there", |node| {
            node.unjoin();
            node.imds.update(|instance| instance.ipv6 = None);
            node.also("kubelet.node_ip = ['ipv6']");
        }),
        warning("kubelet-config-unreadable", "kubelet's configuration is mangled", |node| {
            node.write(KUBELET_CONFIG, format!("{KUBELET_CONFIG_HEAD}providerID: [\n"))
        }),
        warning("serving-certificate-expired", "kubelet serves an expired certificate", |node| {
            let pair = node.ca.node("any", Validity::expired());
            node.write(&format!("{CERT_DIR}/kubelet.crt"), pair.cert_pem);
        }),
        warning("kubelet-trust-differs", "kubelet lacks the cluster's next CA", |node| {
            node.write("/etc/ca.crt", [node.ca.cert_pem(), Ca::new("next").cert_pem()].concat());
            node.also("cluster.ca = '/etc/ca.crt'");
        }),
    ]
}

fn node() -> Vec<Case> {
    vec![fault("provider-id-mismatch", "an earlier instance left its Node", |node| {
        node.api.put_node(NAME, Some("aws:///eu-west-1a/i-0fedcba9876543210"))
    })]
}

fn control_plane() -> Vec<Case> {
    vec![
        warning("control-plane-certificate-expiring", "the control plane has 25 days", |node| {
            node.make_control_plane(year_with_days_left(25))
        }),
        fault("control-plane-certificate-expiring", "the control plane has 5 days", |node| {
            node.make_control_plane(year_with_days_left(5))
        }),
        fault("control-plane-certificate-expired", "the control plane has expired", |node| {
            node.make_control_plane(year_with_days_left(-1))
        }),
        fault("control-plane-certificate-unusable", "the API server has the wrong key", |node| {
            node.make_control_plane(year_with_days_left(300));
            node.write(&format!("{PKI}/apiserver.key"), Ca::new("other").key_pem());
        }),
        warning("control-plane-not-renewable", "a CA's key is elsewhere", |node| {
            node.make_control_plane(year_with_days_left(300));
            node.remove(&format!("{PKI}/front-proxy-ca.key"));
            node.also("control_plane.renew = true");
        }),
    ]
}
