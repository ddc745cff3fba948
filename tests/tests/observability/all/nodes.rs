//! The report that the daemon keeps on its Node. A script stands in for kubelet.

use std::fs;
use std::process::Command;

use nodekeeper_sim::{Ca, Fault, KubeApi, Kubeconfig, Listen, Login, Time, Validity};
use nodekeeper_tests::Reporter;
use nodekeeper_tests::lab::booted::{NO_HEALTH_PORT, booted, command, kubelet};
use nodekeeper_tests::lab::{self, API_SERVER, Cluster, Need, eventually};
use nodekeeper_tests::quick::patient::Patient;
use nodekeeper_tests::quick::{CERT_DIR, CURRENT_PAIR, Daemon, KUBECONFIG, NAME, PKI, Process};
use serde_json::{Value, json};
use time::Duration;
use time::format_description::well_known::Rfc3339;

fn daemon(node: &Patient) -> Daemon {
    Daemon::start(&mut command(node, "run"), node.health())
}

fn patches(node: &Patient) -> Vec<Value> {
    let patches = node.api.requests().into_iter().filter(|one| one.method == "PATCH");
    patches.map(|one| serde_json::from_slice(&one.body).unwrap()).collect()
}

/// The first that a newly started daemon sends.
fn first_report(node: &Patient) -> Value {
    node.api.clear_requests();
    let _agent = daemon(node);
    let patch = eventually("a report", || patches(node).into_iter().next().ok_or("none"));
    serde_json::from_str(patch["metadata"]["annotations"]["nodekeeper/report"].as_str().unwrap())
        .unwrap()
}

/// A control-plane node whose own API server is down does not say that it is healthy.
fn own_api_server(node: &Patient) -> KubeApi {
    let server = KubeApi::start(Listen::on("127.0.0.1:6443"), &node.ca);
    server.inject(Fault::reply(200, "ok").on("/readyz"));
    server
}

fn keys(cas: &Value) -> Vec<&Value> {
    cas.as_array().unwrap().iter().map(|ca| &ca["key"]).collect()
}

#[test]
fn a_control_plane_node_reports_cas_by_key_and_what_its_running_kubelet_trusts() {
    lab::isolated(&[], || {
        let (node, _runtime) = booted();
        node.make_control_plane(Validity::issued_now(Duration::days(100)));
        let _own = own_api_server(&node);
        let new = Ca::with_validity("new", Validity::issued_now(Duration::days(999)));
        let again = node.ca.extended(Duration::days(9));
        node.write(&format!("{PKI}/ca.crt"), [again.cert_pem(), new.cert_pem()].concat());
        lab::run(Command::new("cp").arg("-aT").arg(node.path("/etc")).arg("/etc"));
        let serving = node.ca.server(&[NAME]);
        fs::write(format!("{CERT_DIR}/kubelet-server-current.pem"), serving.pem()).unwrap();
        let flags = [NO_HEALTH_PORT, "--rotate-server-certificates"];
        let running = kubelet(&node, &flags);

        let report = first_report(&node);
        let old = &report["client_issuer"];
        assert_eq!(keys(&report["kubelet_cas"]["server"]), [old], "{report:#}");
        assert_eq!(&report["serving_issuer"], old);
        assert_eq!(report["control_plane"]["issuers"], json!([old]));
        let of_api_server = keys(&report["control_plane"]["clients"]);
        assert!(of_api_server.len() == 2 && of_api_server.contains(&old), "{report:#}");
        assert!(!report["next_expiry"]["certificate"].as_str().unwrap().starts_with("kubelet"));

        let kubeconfig = fs::read_to_string(KUBECONFIG).unwrap();
        let embedded = kubeconfig.lines().find(|line| line.contains("authority-data")).unwrap();
        let named = format!("    certificate-authority: {PKI}/ca.crt");
        fs::write(KUBECONFIG, kubeconfig.replace(embedded, &named)).unwrap();
        assert_eq!(first_report(&node)["kubelet_cas"], report["kubelet_cas"]);
        drop(running);
        let _restarted = kubelet(&node, &flags);
        let restarted = first_report(&node);
        assert_eq!(keys(&restarted["kubelet_cas"]["server"]), of_api_server);
        let latest = &restarted["latest_ca"];
        assert!(of_api_server.contains(&latest) && latest != old, "{restarted:#}");
    });
}

#[test]
fn a_ca_for_users_in_the_api_servers_own_bundle_is_not_reported_as_the_clusters() {
    lab::isolated(&[], || {
        let (node, _runtime) = booted();
        node.make_control_plane(Validity::fresh());
        let _own = own_api_server(&node);
        let bundle = format!("{PKI}/clients.crt");
        node.write(&bundle, [Ca::new("staff").cert_pem(), node.ca.cert_pem()].concat());
        node.write_manifest("kube-apiserver", &format!("--client-ca-file={bundle}"));
        lab::run(Command::new("cp").arg("-aT").arg(node.path("/etc")).arg("/etc"));
        let _running = kubelet(&node, &[NO_HEALTH_PORT]);
        let report = first_report(&node);
        assert_eq!(keys(&report["control_plane"]["clients"]), [&report["client_issuer"]]);
    });
}

#[test]
fn a_policy_that_refuses_the_annotation_costs_neither_the_condition_nor_health() {
    lab::isolated(&[], || {
        let (node, _runtime) = booted();
        let _kubelet = kubelet(&node, &[NO_HEALTH_PORT]);
        node.api.inject(
            Fault::reply(422, r#"{"kind": "Status"}"#).on("/status").with_query("fieldManager"),
        );
        let agent = daemon(&node);
        agent.wait_until("a second write", |_| patches(&node).len() == 2);
        let second = &patches(&node)[1];
        assert!(second["metadata"].is_null() && second["status"]["conditions"].is_array());
        assert_eq!(agent.get("/healthz").code, 200);
    });
}

/// Makes or changes a Node and its Lease, as its kubelet would.
fn register(cluster: &Cluster, name: &str, lease_age: Duration) {
    let renewed = (Time::now_utc() - lease_age).replace_microsecond(1).unwrap();
    let lease = json!({
        "apiVersion": "coordination.k8s.io/v1", "kind": "Lease",
        "metadata": {"name": name, "namespace": "kube-node-lease"},
        "spec": {"renewTime": renewed.format(&Rfc3339).unwrap(), "leaseDurationSeconds": 600},
    });
    let metadata = json!({"name": name, "labels": {"kubernetes.io/os": "linux"}});
    let node = json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata});
    fs::write(cluster.path("node.json"), format!("{node}\n{lease}")).unwrap();
    cluster.kubectl("apply --server-side --validate=false --filename node.json");
}

#[test]
fn a_real_api_server_takes_the_report_from_kubelets_credential_and_nodes_reads_it() {
    lab::isolated(&[Need::Kubernetes], || {
        let cluster = Cluster::start();
        let (node, _runtime) = booted();
        let ca = &cluster.ca();
        fs::write(CURRENT_PAIR, ca.node(NAME, Validity::fresh()).pem()).unwrap();
        let login = Login::Files { certificate: CURRENT_PAIR, key: CURRENT_PAIR };
        let kubeconfig = Kubeconfig { server: API_SERVER.into(), ca, login };
        fs::write(KUBECONFIG, kubeconfig.to_string()).unwrap();
        let run = |words: &str| {
            let mut nodes = command(&node, words);
            Process::start(nodes.env("KUBECONFIG", cluster.path("super-admin.conf"))).finish()
        };
        let own = || run("nodes --json").exits(0).json()["nodes"][0].clone();
        run("nodes").exits(0).says("no Nodes");
        run(&format!("nodes --kubeconfig {KUBECONFIG}")).exits(1).says("may list Nodes");

        register(&cluster, NAME, Duration::ZERO);
        let _kubelet = kubelet(&node, &[NO_HEALTH_PORT]);
        let agent = daemon(&node);
        let first = eventually("a report", || {
            let seen = own();
            if seen["healthy"] == true { Ok(seen) } else { Err(seen) }
        });
        assert_eq!(first["report"]["next_expiry"]["certificate"], "kubelet-client");
        run("nodes").exits(0).says("trust both, may begin");

        // A write that changes only the condition's heartbeat must still count as a sign of life.
        drop(agent);
        std::thread::sleep(std::time::Duration::from_secs(1));
        let agent = daemon(&node);
        agent.wait_until("a heartbeat", |_| own()["reported"] != first["reported"]);
        assert_eq!(own()["report"], first["report"]);

        let managers = cluster.kubectl(&format!("get node {NAME} -o jsonpath={{..manager}}"));
        assert!(managers.contains("nodekeeper-report"), "{managers}");
        let cleared = json!({"metadata": {"managedFields": [{}]}});
        cluster.kubectl(&format!("patch node {NAME} --type merge --patch {cleared}"));
        assert_eq!(own()["healthy"], true);

        for (ready, word) in [("False", "not ready"), ("True", "healthy")] {
            let status = json!({"status": {"conditions": [{"type": "Ready", "status": ready, "message": "no-network"}]}});
            cluster.kubectl(&format!("patch node {NAME} --subresource status --patch {status}"));
            let table =
                run("nodes").exits(0).says(&format!("{NAME}  {word}")).never_says("not known");
            assert_eq!(table.stdout.contains("\n  no-network\n"), ready == "False");
            assert_eq!(own()["not_ready"], ready == "False");
        }

        register(&cluster, "no-agent", Duration::ZERO);
        run("nodes").exits(0).says("no agent").says("waits for 1 node");
        register(&cluster, NAME, Duration::HOUR);
        assert_eq!((&own()["state"], &own()["healthy"]), (&json!("stale"), &Value::Null));
    });
}
