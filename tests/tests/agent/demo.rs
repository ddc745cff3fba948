//! The demo in the README.

use std::process::Command;

use nodekeeper_tests::quick::{BINARY_VARIABLE, NAME, Process, binary};

#[test]
fn the_demo_shows_a_boot_its_files_its_health_and_each_kind_of_renewal() {
    let mut demo = Command::new(env!("CARGO_BIN_EXE_demo"));
    let output = Process::start(demo.env(BINARY_VARIABLE, binary())).finish().exits(0);
    output
        .says("0600 /etc/kubernetes/ssl/worker-key.pem")
        .says(&format!("NODEKEEPER_NODE_NAME={NAME}"))
        .says("GET /healthz: 200")
        .says("s3-access-denied")
        .says(&format!("renewed  system:node:{NAME}"))
        .says("sent as system:bootstrap:")
        .says("ssm:///prod/token")
        .says("control-plane-certificate-expired")
        .says("etcd-healthcheck-client")
        .never_says("PRIVATE KEY");
}
