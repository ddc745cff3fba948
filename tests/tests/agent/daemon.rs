//! The daemon as a process: signals, what it tells systemd, and being the only writer.

use std::os::unix::net::UnixDatagram;
use std::time::Duration;

use nodekeeper_sim::Fault;
use nodekeeper_tests::Reporter;
use nodekeeper_tests::quick::{Daemon, NAME, Node, Signal, eventually, holds_for};

use crate::{CLOUD_CONFIG, with_secret};

/// The other end of `NOTIFY_SOCKET`.
struct Manager(UnixDatagram);

impl Manager {
    fn start(node: &Node, more: &[(&str, &str)]) -> (Self, Daemon) {
        let path = node.path("/notify");
        let socket = UnixDatagram::bind(&path).unwrap();
        socket.set_nonblocking(true).unwrap();
        let variables = [&[("NOTIFY_SOCKET", path.to_str().unwrap())], more].concat();
        (Self(socket), node.daemon_with(&variables))
    }

    /// The assignments up to and including the next message that holds `text`.
    #[track_caller]
    fn until(&self, text: &str) -> Vec<String> {
        let (mut seen, mut buffer) = (Vec::new(), [0; 4096]);
        eventually(text, || {
            while let Ok(length) = self.0.recv(&mut buffer) {
                let message = String::from_utf8_lossy(&buffer[..length]);
                seen.extend(message.lines().map(str::to_owned));
                if message.contains(text) {
                    return Ok(());
                }
            }
            Err(format!("got {seen:#?}"))
        });
        seen
    }
}

#[test]
fn no_thread_has_a_name_that_would_make_its_child_pass_for_kubelet() {
    let node = Node::new();
    let agent = node.daemon();
    agent.wait_ready();
    let threads = std::fs::read_dir(format!("/proc/{}/task", agent.pid())).unwrap().flatten();
    let names: Vec<String> =
        threads.flat_map(|thread| std::fs::read_to_string(thread.path().join("comm"))).collect();
    assert!(names.iter().any(|name| name.contains("kubelet")), "{names:?}");
    assert!(!names.contains(&"kubelet\n".to_owned()), "{names:?}");
}

#[test]
fn systemd_hears_of_trouble_readiness_a_reload_and_the_stop_in_that_order() {
    let node = with_secret();
    node.s3.stop();
    let (systemd, agent) = Manager::start(&node, &[]);
    let early = systemd.until("connect-failed");
    assert!(!early.contains(&"READY=1".into()), "{early:?}");
    node.s3.restart();
    systemd.until("READY=1");
    assert!(agent.status().is_ready());

    agent.reload();
    let reloading = systemd.until("RELOADING=1");
    assert!(reloading.iter().any(|line| line.starts_with("MONOTONIC_USEC=")), "{reloading:?}");
    systemd.until("READY=1");
    agent.signal(Signal::SIGTERM);
    systemd.until("STOPPING=1");
}

#[test]
fn the_status_line_names_the_node() {
    let node = Node::new();
    let (systemd, _agent) = Manager::start(&node, &[]);
    systemd.until(&format!("STATUS=ready as {NAME}"));
}

#[test]
fn boot_is_held_only_for_the_configured_time() {
    let node = Node::new();
    node.configure("boot.hold = '1s'");
    node.imds.stop();
    let (systemd, agent) = Manager::start(&node, &[]);
    systemd.until("READY=1");
    assert_eq!(agent.get("/readyz").code, 503);
}

#[test]
fn an_invalid_reload_does_not_leave_systemd_waiting() {
    let node = Node::new();
    let (systemd, agent) = Manager::start(&node, &[]);
    systemd.until("READY=1");
    node.configure("nonsense");
    agent.reload();
    systemd.until("RELOADING=1");
    systemd.until("READY=1");
}

#[test]
fn the_watchdog_is_fed_while_a_request_hangs() {
    let node = with_secret();
    node.s3.inject(Fault::Hang);
    let (systemd, _agent) = Manager::start(&node, &[("WATCHDOG_USEC", "400000")]);
    eventually("the request", || node.s3.requests().pop().ok_or("none"));
    // Pings from before the request prove nothing.
    while systemd.0.recv(&mut [0]).is_ok() {}
    for _ in 0..4 {
        systemd.until("WATCHDOG=1");
    }
}

#[test]
fn sigterm_and_sigint_end_it_with_0_while_a_request_hangs_and_leave_every_file() {
    for signal in [Signal::SIGTERM, Signal::SIGINT] {
        let node = with_secret();
        node.s3.inject(Fault::Hang);
        let agent = node.spawn("run");
        eventually("the request", || node.s3.requests().pop().ok_or("none"));
        eventually("the file", || node.try_read(CLOUD_CONFIG).ok_or("absent"));
        agent.signal(signal);
        agent.finish().exits(0);
        assert!(node.exists(CLOUD_CONFIG));
    }
}

#[test]
fn a_second_writer_is_turned_away_and_the_first_carries_on() {
    let node = Node::new();
    let agent = node.daemon();
    agent.wait_healthy();
    node.run("run").exits(1).says("agent-running");
    node.run("apply").exits(1).says("agent-running");
    node.run("status").exits(0);

    // The lock ends with the process, however that ends.
    agent.kill();
    node.daemon().wait_healthy();
    node.apply();
}

#[test]
fn the_control_socket_is_for_its_owner_alone() {
    use std::os::unix::fs::FileTypeExt;

    let node = Node::new();
    let agent = node.daemon();
    agent.wait_healthy();
    let run = node.snapshot().under("/run");
    let is_socket = |path: &&str| node.path(path).metadata().unwrap().file_type().is_socket();
    let modes: Vec<_> = run.paths().into_iter().filter(is_socket).map(|p| node.mode(p)).collect();
    assert_eq!(modes, [0o600]);
}

#[test]
fn a_settled_daemon_writes_nothing_and_asks_nothing() {
    let node = with_secret();
    let agent = node.daemon();
    agent.wait_healthy();
    agent.wait_for_log("not-joined");
    let (before, asked) = (node.snapshot(), node.imds.requests().len() + node.s3.requests().len());
    holds_for(Duration::from_secs(1), "nothing happens", || {
        before.changes(&node.snapshot()).is_empty()
            && node.imds.requests().len() + node.s3.requests().len() == asked
    });
}
