//! Clients that hold a connection and do little or nothing with it.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::os::unix::net::UnixStream;

use nodekeeper_sim::Validity;
use nodekeeper_tests::Reporter;
use nodekeeper_tests::quick::{Daemon, Node, WAIT_TIMEOUT, eventually, request};

use crate::{size, usage};

const MAX_CONNECTIONS: usize = 128;
const MAX_CONTROL_CONNECTIONS: usize = 64;

fn healthy() -> (Node, Daemon) {
    let node = Node::new();
    node.join(Validity::fresh());
    let agent = node.daemon();
    agent.wait_healthy();
    (node, agent)
}

/// Connects, and sends as much of `bytes` as the server takes without waiting.
fn send(node: &Node, bytes: &[u8]) -> TcpStream {
    let mut stream = TcpStream::connect(node.health()).unwrap();
    stream.set_nonblocking(true).unwrap();
    let _ = stream.write_all(bytes);
    stream
}

fn is_closed(mut stream: &TcpStream) -> bool {
    let rest = stream.read_to_end(&mut Vec::new());
    !rest.is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
}

#[test]
fn hundreds_of_bad_clients_starve_neither_healthz_nor_the_steps() {
    let (node, agent) = healthy();
    let (idle, mut open) = (usage::descriptors(&agent), Vec::new());
    let never_read = "GET /metrics HTTP/1.1\r\n\r\n".repeat(40);
    let habits = [
        "",
        "GET /healthz HTTP/1.1\r\nX-Slow: ",
        "GET /healthz HTTP/1.1\r\n\r\n",
        "POST /healthz HTTP/1.1\r\nContent-Length: 1000000\r\n\r\n",
        &never_read,
    ];
    let (mut probes, mut most) = (0, 0);
    for (count, habit) in habits.iter().cycle().take(size(500, 10_000)).enumerate() {
        open.push(send(&node, habit.as_bytes()));
        if count % 20 == 19 {
            // The unfinished heads go on, a byte at a time.
            open.iter().skip(1).step_by(habits.len()).for_each(|mut slow| drop(slow.write(b"a")));
            // Asked once: a second try would hide a refusal.
            assert_eq!(request(node.health(), "GET", "/healthz").unwrap().code, 200);
            (probes, most) = (probes + 1, most.max(usage::descriptors(&agent)));
        }
        if open.len() == 600 {
            open.drain(..100);
        }
    }
    println!("{probes} probes answered; at most {most} descriptors, {idle} when idle");
    assert!(most <= idle + MAX_CONNECTIONS + 8, "{most} descriptors");
    node.run("renew").exits(0);
}

#[test]
fn a_client_that_is_idle_or_never_finishes_its_request_is_dropped() {
    let (node, _agent) = healthy();
    let (idle, mut slow) = (send(&node, b""), send(&node, b"GET /healthz HTTP/1.1\r\nX-Slow: "));
    let kept_alive = send(&node, b"GET /healthz HTTP/1.1\r\n\r\n");
    eventually("the server to hang up", || {
        let _ = slow.write(b"a");
        let closed = [&idle, &slow, &kept_alive].map(is_closed);
        (closed == [true; 3]).then_some(()).ok_or(format!("{closed:?}"))
    });
}

#[test]
fn a_request_head_over_16_kib_is_refused() {
    let (node, _agent) = healthy();
    for (bytes, code) in [(15 << 10, "200"), (40 << 10, "431")] {
        let mut stream = TcpStream::connect(node.health()).unwrap();
        stream.set_read_timeout(Some(WAIT_TIMEOUT)).unwrap();
        let head = format!("GET /healthz HTTP/1.1\r\nX: {}\r\n\r\n", "a".repeat(bytes));
        stream.write_all(head.as_bytes()).unwrap();
        let mut start = [0; 12];
        stream.read_exact(&mut start).unwrap();
        assert_eq!(String::from_utf8_lossy(&start), format!("HTTP/1.1 {code}"));
    }
}

#[test]
fn leaked_clients_of_the_control_socket_are_capped_and_shut_no_command_out() {
    let (node, agent) = healthy();
    let idle = usage::descriptors(&agent);
    let mut leaked = Vec::new();
    for request in ["watch\n", "", "wat"].iter().cycle().take(300) {
        let mut stream = UnixStream::connect(node.path("/run/nodekeeper/control.sock")).unwrap();
        let _ = stream.write_all(request.as_bytes());
        leaked.push(stream);
    }
    // Connections are accepted in order, so this one comes after all the others.
    node.run("status").exits(0);
    let held = usage::descriptors(&agent);
    assert!(held <= idle + MAX_CONTROL_CONNECTIONS + 8, "{held} descriptors, {idle} when idle");
    assert_eq!(agent.get("/livez").code, 200);
}
