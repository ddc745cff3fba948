//! Name lookup through the host's resolver (`getaddrinfo`) and nothing else.
//!
//! The lookup comes before the request, with a time limit of its own, so a silent name server is
//! never mistaken for a silent service. reqwest then only reads the answer.

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use nodekeeper_core::node::hosts;
use nodekeeper_core::text;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};

use crate::single_flight::SingleFlight;
use crate::{limits, lock};

/// A burst of requests shares one answer: EC2 allows 1,024 packets a second for DNS, IMDS and NTP.
const BURST: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Resolver {
    /// The latest lookup of each name.
    lookups: Mutex<BTreeMap<String, Arc<Lookup>>>,
    /// The addresses that reqwest is given when it asks for a name.
    answers: Mutex<BTreeMap<String, Vec<SocketAddr>>>,
}

type Lookup = SingleFlight<Answer, LookupFailed>;

/// Why a name has no address. The caller knows what the name was needed for, and makes the problem.
#[derive(Clone)]
pub(super) struct LookupFailed {
    pub cause: String,
}

#[derive(Clone)]
struct Answer {
    addresses: Vec<SocketAddr>,
    received: Instant,
}

impl Resolver {
    /// Returns the addresses of `name`.
    pub async fn look_up(&self, name: &str) -> Result<Vec<SocketAddr>, LookupFailed> {
        let lookup = lock(&self.lookups).entry(name.to_owned()).or_default().clone();
        let is_fresh = |answer: &Answer| answer.received.elapsed() < BURST;
        let answer = lookup.get(is_fresh, |_| ask_host(name)).await?;
        Ok(answer.addresses)
    }

    /// Has reqwest connect to `addresses` for URLs that hold `name`.
    pub fn offer(&self, name: &str, addresses: &[SocketAddr]) {
        lock(&self.answers).insert(name.to_owned(), addresses.to_vec());
    }

    /// Drops the cached lookup of `name`, so that the next request asks again however soon it comes.
    pub fn forget(&self, name: &str) {
        lock(&self.lookups).remove(name);
    }
}

impl Resolve for Resolver {
    fn resolve(&self, name: Name) -> Resolving {
        let answer = match lock(&self.answers).get(name.as_str()) {
            Some(addresses) => Ok(Box::new(addresses.clone().into_iter()) as Addrs),
            None => Err("the name was not looked up".into()),
        };
        Box::pin(std::future::ready(answer))
    }
}

/// Asks the host's resolver. A failure names the name servers that are in use.
async fn ask_host(name: &str) -> Result<Answer, LookupFailed> {
    let cause = match tokio::time::timeout(limits::DNS_TIMEOUT, getaddrinfo(name.into())).await {
        Ok(Ok(addresses)) => return Ok(Answer { addresses, received: Instant::now() }),
        Ok(Err(error)) => error.to_string().replace("failed to lookup address information: ", ""),
        Err(_) => format!("no answer within {}", text::span(limits::DNS_TIMEOUT)),
    };
    let conf = std::fs::read("/etc/resolv.conf").unwrap_or_default();
    let servers = name_servers(&String::from_utf8_lossy(&conf));
    Err(LookupFailed { cause: format!("{cause}; {servers}") })
}

/// Calls `getaddrinfo` on a thread of its own. The call cannot be cancelled, and a runtime that is
/// shutting down would wait for it if it ran on one of tokio's threads.
async fn getaddrinfo(name: String) -> io::Result<Vec<SocketAddr>> {
    let (sender, answer) = tokio::sync::oneshot::channel();
    std::thread::Builder::new().name("dns".into()).spawn(move || {
        let _ = sender.send((name, 0).to_socket_addrs().map(Iterator::collect));
    })?;
    answer.await.map_err(io::Error::other)?
}

/// Whether `/etc/hosts` gives `name` one of these `addresses`.
pub(super) fn is_pinned(name: &str, addresses: &[IpAddr]) -> bool {
    let hosts = std::fs::read("/etc/hosts").unwrap_or_default();
    hosts::addresses_of(&hosts, name).iter().any(|pinned| addresses.contains(pinned))
}

/// Lists the name servers in `conf`, the text of `/etc/resolv.conf`, for a message.
fn name_servers(conf: &str) -> String {
    let servers: Vec<&str> = conf
        .lines()
        .filter_map(|line| line.strip_prefix("nameserver")?.split_whitespace().next())
        // The C library reads no more than three.
        .take(3)
        .collect();
    if servers.is_empty() {
        "/etc/resolv.conf has no name server".into()
    } else {
        format!("name servers in /etc/resolv.conf: {}", servers.join(", "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_name_servers_in_use_are_listed_and_their_absence_is_said() {
        let conf = "# nameserver 192.0.2.1\nsearch a\nnameserver\t10.0.0.2 # vpc\r\nnameserver ::1";
        assert_eq!(name_servers(conf), "name servers in /etc/resolv.conf: 10.0.0.2, ::1");
        assert_eq!(name_servers("search a\nnameserver\n"), "/etc/resolv.conf has no name server");
    }
}
