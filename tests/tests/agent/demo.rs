//! The demo in the README.

use std::process::Command;

use nodekeeper_tests::quick::{BINARY_VARIABLE, NAME, Process, binary};

#[test]
fn the_demo_shows_a_join_a_fault_each_recovery_and_a_rotation() {
    let mut demo = Command::new(env!("CARGO_BIN_EXE_demo"));
    let output = Process::start(demo.env(BINARY_VARIABLE, binary())).finish().exits(0);
    let output = output
        .says("a script plays kubeadm")
        .says("the node has joined")
        .says("0600 /etc/kubernetes/ssl/worker-key.pem")
        .says(&format!("NODEKEEPER_NODE_NAME={NAME}"))
        .says("GET /healthz: 200")
        .says("s3-access-denied")
        .says(&format!("renewed  system:node:{NAME}"))
        .says("sent as system:bootstrap:")
        .says("ssm:///prod/token")
        .says("ca-expired")
        .says("etcd-healthcheck-client")
        .says("stage 2, sign with the new CA (B), waits for 1 node")
        .says("The node trusts the new CA, and apiserver.crt is from the new one")
        .never_says("PRIVATE KEY");

    let lines = || output.stdout.lines();
    let keys: Vec<_> = lines().filter_map(|line| Some(line.split_once(", key ")?.1)).collect();
    assert!(keys.len() == 2 && keys[0] == keys[1], "{output}");
    assert!(lines().all(|line| line.len() <= 100), "{output}");
}
