//! Without `--root`, in namespaces of its own, where scripts stand in for kubelet and for
//! systemd's programs.

use std::fs;
use std::time::Duration;

use nodekeeper_sim::{Ca, Denial, Fault, KubeApi, Listen, Login, Proxy, Signer, Validity};
use nodekeeper_tests::Reporter;
use nodekeeper_tests::lab;
use nodekeeper_tests::lab::booted::{NO_HEALTH_PORT, booted, command, kubelet, script};
use nodekeeper_tests::lab::runtime::Behaviour;
use nodekeeper_tests::quick::{
    BUCKET, CERT_DIR, CURRENT_PAIR, Daemon, KUBECONFIG, NAME, Output, Process, eventually,
    holds_for,
};

use crate::bundle::member;
use crate::{Patient, assert_first_cause, checks};

fn run(node: &Patient, words: &str) -> Output {
    Process::start(&mut command(node, words)).finish()
}

#[test]
fn the_running_kubelets_own_command_line_is_what_counts() {
    lab::isolated(&[], || {
        let (node, _runtime) = booted();
        assert_first_cause(run(&node, "doctor --json"), "kubelet kubelet-not-running", "kubelet");
        let _kubelet = kubelet(&node, &["--hostname-override=worker", NO_HEALTH_PORT]);
        assert_first_cause(run(&node, "doctor --json"), "name name-mismatch", "worker");
    });
}

#[test]
fn under_systemd_a_stopped_daemon_is_a_fault_and_nothing_is_left_behind() {
    lab::isolated(&[], || {
        let (node, _runtime) = booted();
        let _kubelet = kubelet(&node, &[NO_HEALTH_PORT]);
        assert_first_cause(run(&node, "doctor --json"), "daemon agent-not-running", "start");
        for dir in ["/run/nodekeeper", "/var/lib/nodekeeper"] {
            assert!(!fs::exists(dir).unwrap(), "{dir}");
        }
    });
}

#[test]
fn the_checks_take_the_services_proxy_and_never_show_its_password() {
    lab::isolated(&[], || {
        let ((node, _runtime), proxy) = (booted(), Proxy::start(Listen::default()));
        proxy.require_auth("node", "planted-password");
        let url = format!("http://node:planted-password@{}", proxy.addr());
        let daemon = Process::start(command(&node, "run").env("HTTP_PROXY", &url));
        eventually("the daemon", || proxy.requests().pop().ok_or("it has asked for nothing"));
        let pid = daemon.pid();
        let is_seen = |shown: String| {
            script(&node, "systemctl", &format!("echo '{shown}'"));
            proxy.clear_requests();
            let output = run(&node, "doctor --json").says("HTTP_PROXY").never_says("planted");
            assert!(checks(&output.json(), &["ok"]).contains(&"assets"), "{output}");
            assert!(proxy.requests().iter().any(|request| request.method == "HEAD"));
        };
        is_seen(format!("MainPID={pid}\nEnvironment="));
        drop(daemon);
        is_seen(format!("MainPID=0\nEnvironment=\"A=b c\" HTTP_PROXY={url}"));
    });
}

#[test]
fn the_bundle_has_only_the_agents_journal_lines_and_no_password() {
    lab::isolated(&[], || {
        let (node, _runtime) = booted();
        script(
            &node,
            "journalctl",
            "echo 'nodekeeper[7]: via http://node:planted@proxy:3128'
             case $* in *--identifier=nodekeeper*) ;; *) echo 'kubelet[8]: planted';; esac",
        );
        run(&node, "doctor --bundle out.tar.gz").says("wrote");
        let journal = member(&node.path("/out.tar.gz"), "journal.txt");
        assert_eq!(journal, "nodekeeper[7]: via http://proxy:3128");
    });
}

#[test]
fn doctor_and_the_daemon_name_the_same_first_broken_link() {
    lab::isolated(&[], || {
        let (node, runtime) = booted();
        let assert_named = |check: &str, reason: &str, words: &str| {
            let agent = Daemon::start(&mut command(&node, "run"), node.health());
            agent.wait_for("node", "waiting", reason).says(words);
            assert_first_cause(run(&node, "doctor --json"), &format!("{check} {reason}"), words);
            assert_eq!(agent.get("/healthz").code, 200, "it has not lasted yet");
        };
        let running = kubelet(&node, &[NO_HEALTH_PORT]);
        node.api.set_lease_age(time::Duration::minutes(1));
        assert_named("lease", "lease-stale", "last renewed");
        drop(running);
        let running = kubelet(&node, &[]);
        assert_named("kubelet", "kubelet-unhealthy", "127.0.0.1:10248");
        drop(running);
        assert_named("kubelet", "kubelet-not-running", "not running");
        drop(runtime);
        assert_named("runtime", "runtime-unreachable", "takes no connection");
        fs::remove_file(KUBECONFIG).unwrap();
        assert_named("kubeconfig", "kubeconfig-invalid", "is gone");
    });
}

#[test]
fn a_stale_lease_is_put_down_to_kubelets_own_server_if_that_is_down() {
    lab::isolated(&[], || {
        let (node, _runtime) = booted();
        let _kubelet = kubelet(&node, &[NO_HEALTH_PORT]);
        node.api.set_lease_age(time::Duration::minutes(1));
        let kubeconfig = fs::read_to_string(KUBECONFIG).unwrap();
        fs::write(KUBECONFIG, kubeconfig.replace(&node.api.url(), "https://127.0.0.1:9")).unwrap();
        fs::create_dir_all("/etc/nodekeeper/config.d").unwrap();
        let server = format!("cluster.server = '{}'", node.api.url());
        fs::write("/etc/nodekeeper/config.d/99-server.toml", server).unwrap();

        let words = "the URL is from kubelet's kubeconfig";
        let agent = Daemon::start(&mut command(&node, "run"), node.health());
        agent.wait_for_reason("node", "connect-failed").says(words);
        assert_first_cause(run(&node, "doctor --json"), "lease connect-failed", words);
    });
}

#[test]
fn a_bundle_that_is_not_the_clusters_is_named_and_the_cluster_is_still_told() {
    lab::isolated(&[], || {
        let (node, _runtime) = booted();
        let _kubelet = kubelet(&node, &[NO_HEALTH_PORT]);
        fs::write("/etc/bundle.crt", Ca::new("other").cert_pem()).unwrap();
        fs::create_dir_all("/etc/nodekeeper/config.d").unwrap();
        let settings = "cluster = { ca = '/etc/bundle.crt', sync_ca = true }";
        fs::write("/etc/nodekeeper/config.d/99-ca.toml", settings).unwrap();

        let words = "/etc/bundle.crt does not verify the API server";
        let agent = Daemon::start(&mut command(&node, "run"), node.health());
        agent.wait_for_reason("node", "tls-failed").says(words);
        assert_first_cause(run(&node, "doctor --json"), "ca tls-failed", words);
        drop(agent);

        // An alarm from before spares the test the two minutes.
        let alarm = r#"{"reason": "tls-failed", "message": "", "remedy": ""}"#;
        fs::write("/run/nodekeeper/node-alarm.json", alarm).unwrap();
        let _agent = Daemon::start(&mut command(&node, "run"), node.health());
        eventually("the Node to be told that it is unhealthy", || {
            let is_alarm = |body: &[u8]| String::from_utf8_lossy(body).contains(r#""False""#);
            if node.api.requests().iter().any(|one| is_alarm(&one.body)) {
                Ok(())
            } else {
                Err("no")
            }
        });
    });
}

#[test]
fn a_node_whose_own_api_server_is_down_is_not_well_though_its_kubelet_is_heard() {
    lab::isolated(&[], || {
        let (node, _runtime) = booted();
        let _kubelet = kubelet(&node, &[NO_HEALTH_PORT]);
        let own = KubeApi::start(Listen::default(), &node.ca);
        own.inject(Fault::reply(500, "[+]ping ok\n[-]etcd failed: reason withheld").on("/readyz"));
        let port = own.addr().port();
        let pod = format!(
            "kind: Pod\nmetadata: {{name: kube-apiserver}}\nspec: {{hostNetwork: true, containers: \
             [{{name: kube-apiserver, command: [kube-apiserver, --secure-port={port}]}}]}}"
        );
        fs::create_dir_all("/etc/kubernetes/manifests").unwrap();
        fs::write("/etc/kubernetes/manifests/kube-apiserver.yaml", &pod).unwrap();

        let agent = Daemon::start(&mut command(&node, "run"), node.health());
        agent.wait_for("node", "waiting", "api-server-down").says("etcd");
        assert_first_cause(run(&node, "doctor --json"), "own-servers api-server-down", "etcd");
        own.heal();
        own.inject(Fault::reply(200, "ok").on("/readyz"));
        let service = r#"{"kind": "Service", "metadata": {"uid": "1", "creationTimestamp": "2026-01-01T00:00:00Z"}}"#;
        own.inject(Fault::reply(200, service).on("/services/kubernetes"));
        agent.wait_for("node", "ok", "kubelet-heard");

        // What is left of its control plane shows that it has not become a worker.
        fs::write("/etc/kubernetes/manifests/etcd.yaml", pod.replace("kube-apiserver", "etcd"))
            .unwrap();
        fs::remove_file("/etc/kubernetes/manifests/kube-apiserver.yaml").unwrap();
        assert_first_cause(
            run(&node, "doctor --json"),
            "own-servers static-pod-missing",
            "kube-apiserver",
        );
    });
}

#[test]
fn doctor_and_the_daemon_give_the_same_reason_for_a_token_that_cannot_be_fetched() {
    lab::isolated(&[], || {
        let (node, _runtime) = booted();
        let _kubelet = kubelet(&node, &[NO_HEALTH_PORT]);
        node.s3.deny(BUCKET, "token", Denial::GetObject);
        let agent = Daemon::start(&mut command(&node, "run"), node.health());
        agent.wait_for_warning("recovery-credential-invalid").says("s3:GetObject");
        let output = run(&node, "doctor --json");
        assert_first_cause(output, "recovery recovery-credential-invalid", "s3:GetObject");
    });
}

#[test]
fn the_lease_of_a_kubelet_with_a_token_is_read_and_that_of_one_with_a_plugin_is_said_not_to_be() {
    lab::isolated(&[], || {
        let ((node, _runtime), token) = (booted(), format!("system:node:{NAME}"));
        let _kubelet = kubelet(&node, &[NO_HEALTH_PORT]);
        let start = || Daemon::start(&mut command(&node, "run"), node.health());
        let with_token = node.kubeconfig(Login::Token("T"));
        fs::remove_dir_all(CERT_DIR).unwrap();
        fs::write(KUBECONFIG, with_token.replace("token: T", &format!("token: {token}"))).unwrap();
        node.api.accept_tokens(&[&token]);
        start().wait_for("node", "ok", "kubelet-heard").says("renews its Lease");
        node.api.set_lease_age(time::Duration::minutes(1));
        start().wait_for("node", "waiting", "lease-stale");
        assert_first_cause(run(&node, "doctor --json"), "lease lease-stale", "last renewed");

        let plugin = "exec: {apiVersion: client.authentication.k8s.io/v1, command: authenticator}";
        fs::write(KUBECONFIG, with_token.replace("token: T", plugin)).unwrap();
        start().wait_for("node", "ok", "kubelet-heard").says("its Lease is not read");
    });
}

#[test]
fn a_cluster_that_takes_no_report_leaves_the_node_healthy_and_report_false_sends_none() {
    lab::isolated(&[], || {
        let (node, _runtime) = booted();
        let _kubelet = kubelet(&node, &[NO_HEALTH_PORT]);
        let patches = || node.api.requests().iter().filter(|one| one.method == "PATCH").count();
        let heard = || {
            let agent = Daemon::start(&mut command(&node, "run"), node.health());
            agent.wait_for("node", "ok", "kubelet-heard");
            agent
        };
        // The stand-in knows no such request.
        let agent = heard();
        agent.wait_until("a report", |_| patches() == 1);
        (0..5).for_each(|_| agent.reload());
        holds_for(Duration::from_secs(2), "no second try", || patches() == 1);
        let leases = node.api.requests().into_iter().filter(|one| one.path.contains("leases"));
        assert_eq!((leases.count(), agent.get("/healthz").code), (1, 200));
        drop(agent);

        fs::create_dir_all("/etc/nodekeeper/config.d").unwrap();
        fs::write("/etc/nodekeeper/config.d/quiet.toml", "cluster.report = false").unwrap();
        let _agent = heard();
        holds_for(Duration::from_secs(2), "no report", || patches() == 1);
    });
}

#[test]
fn doctor_and_the_daemon_quote_the_denial_of_a_serving_certificate() {
    lab::isolated(&[], || {
        let (node, _runtime) = booted();
        let _kubelet = kubelet(&node, &[NO_HEALTH_PORT, "--rotate-server-certificates"]);
        node.api.deny_serving_csr(NAME, "no such address");
        let agent = Daemon::start(&mut command(&node, "run"), node.health());
        agent.wait_for("node", "waiting", "serving-certificate-pending").says("no such address");
        let output = run(&node, "doctor --json").never_says("certificate approve");
        assert_first_cause(output, "serving serving-certificate-pending", "no such address");
    });
}

#[test]
fn doctor_and_the_daemon_say_when_nothing_is_running_the_join() {
    lab::isolated(&[], || {
        let (node, _runtime) = booted();
        fs::remove_file(KUBECONFIG).unwrap();
        fs::write("/etc/ca.crt", node.ca.cert_pem()).unwrap();
        let cluster = format!("cluster = {{ server = '{}', ca = '/etc/ca.crt' }}", node.api.url());
        let config = format!("{cluster}\nkubeadm = {{ join = 'worker', wait_for_service = true }}");
        fs::write("/etc/nodekeeper/config.d/join.toml", config).unwrap();
        node.imds
            .update(|instance| instance.target_lifecycle_state = Some("Warmed:Running".into()));
        let agent = Daemon::start(&mut command(&node, "run"), node.health());
        agent.wait_for("node", "waiting", "join-not-running");
        agent.wait_ready();
        let output = run(&node, "doctor --json");
        assert_first_cause(output, "join join-not-running", "nodekeeper-join");

        let _join = Process::start(&mut command(&node, "join"));
        agent.wait_for("node", "waiting", "waiting-for-service");
        agent.wait_for("certificate", "waiting", "waiting-for-service");
        run(&node, "doctor").exits(0).says("waiting-for-service");
    });
}

#[test]
fn a_first_certificate_is_a_normal_event_and_a_recovered_one_a_warning() {
    lab::isolated(&[], || {
        let (node, _runtime) = booted();
        let _kubelet = kubelet(&node, &[NO_HEALTH_PORT]);
        // The stand-in takes no condition, which would put the Event off.
        node.api.inject(Fault::reply(200, r#"{"kind": "Node"}"#).on("/status").method("PATCH"));
        let next_event = || {
            node.api.clear_requests();
            fs::remove_dir_all(CERT_DIR).unwrap();
            let _agent = Daemon::start(&mut command(&node, "run"), node.health());
            let request = eventually("an Event", || {
                let mut requests = node.api.requests().into_iter();
                requests.find(|request| request.path.ends_with("/events")).ok_or("none")
            });
            let event: serde_json::Value = serde_json::from_slice(&request.body).unwrap();
            format!("{} {}", event["type"], event["reason"])
        };
        fs::remove_file(KUBECONFIG).unwrap();
        fs::write("/etc/ca.crt", node.ca.cert_pem()).unwrap();
        let server = node.api.url();
        let config =
            format!("cluster = {{ join = true, server = '{server}', ca = '/etc/ca.crt' }}");
        fs::write("/etc/nodekeeper/config.d/join.toml", config).unwrap();
        assert_eq!(next_event(), r#""Normal" "CertificateIssued""#);
        assert_eq!(next_event(), r#""Warning" "CertificateRecovered""#);
    });
}

#[test]
fn a_runtime_that_takes_connections_and_answers_no_call_is_a_fault() {
    lab::isolated(&[], || {
        let (node, runtime) = booted();
        let _kubelet = kubelet(&node, &[NO_HEALTH_PORT]);
        runtime.set(Behaviour::Frozen);
        let agent = Daemon::start(&mut command(&node, "run"), node.health());
        agent.wait_for("node", "waiting", "runtime-unreachable").says("hangs");
        runtime.set(Behaviour::Deadlocked);
        assert_first_cause(run(&node, "doctor --json"), "runtime runtime-unreachable", "hangs");
        runtime.set(Behaviour::Answers);
        agent.reload();
        agent.wait_for("node", "ok", "kubelet-heard");
    });
}

#[test]
fn the_node_step_is_not_ok_while_kubelets_certificate_has_expired() {
    lab::isolated(&[], || {
        let (node, _runtime) = booted();
        let _kubelet = kubelet(&node, &[NO_HEALTH_PORT]);
        fs::write(CURRENT_PAIR, node.ca.node(NAME, Validity::expired()).pem()).unwrap();
        node.api.set_signer(Signer::Pending);
        let agent = Daemon::start(&mut command(&node, "run"), node.health());
        agent.wait_until("the node step to wait for the certificate", |status| {
            status.step("node").message == "waiting for the certificate step"
        });
        node.api.set_signer(Signer::Working);
        agent.wait_for("node", "ok", "kubelet-heard").says("renews its Lease");
    });
}

#[test]
fn kubelet_is_logged_as_not_running_only_once_it_has_been_well() {
    lab::isolated(&[], || {
        let (node, _runtime) = booted();
        let agent = Daemon::start(&mut command(&node, "run"), node.health());
        agent.wait_for("node", "waiting", "kubelet-not-running");
        let running = kubelet(&node, &[NO_HEALTH_PORT]);
        agent.reload();
        agent.wait_for_log("[kubelet-heard]");
        assert!(!agent.log().contains("kubelet-not-running"), "{}", agent.log());
        drop(running);
        agent.reload();
        agent.wait_for_log("is not running");
    });
}

#[test]
fn the_hostname_file_is_written_before_the_kernel_is_told() {
    lab::isolated(&[], || {
        let (node, _runtime) = booted();
        nix::unistd::sethostname("old").unwrap();
        fs::write("/etc/hostname", "old\n").unwrap();
        let plan = run(&node, "apply --dry-run").stdout;
        let place = |words| plan.find(words).expect(&plan);
        assert!(place("/etc/hostname") < place("the kernel hostname"), "{plan}");
    });
}
