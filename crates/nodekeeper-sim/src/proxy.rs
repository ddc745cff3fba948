//! A forward proxy. It resolves no names and reaches only loopback or the routes it was given.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};

use base64::prelude::*;

use crate::server::{Answer, Reply, Service, stand_in};
use crate::{Listen, Request};

stand_in! {
    /// An HTTP proxy for CONNECT and absolute-form requests.
    Proxy(State)
}

#[derive(Default)]
struct State {
    authorization: Option<String>,
    routes: HashMap<String, SocketAddr>,
}

impl Proxy {
    pub fn start(listen: Listen) -> Self {
        Self::serve(listen, State::default())
    }

    /// From now on, answers 407 to anyone without these basic credentials.
    pub fn require_auth(&self, user: &str, password: &str) {
        let encoded = BASE64_STANDARD.encode(format!("{user}:{password}"));
        self.state().authorization = Some(format!("Basic {encoded}"));
    }

    /// Sends requests for `host`, on any port, to `addr`.
    pub fn route(&self, host: &str, addr: SocketAddr) {
        self.state().routes.insert(host.to_owned(), addr);
    }

    /// The `host[:port]` that each request asked for, oldest first.
    pub fn targets(&self) -> Vec<String> {
        let requests = self.requests();
        requests.iter().filter_map(|r| r.uri.authority().map(ToString::to_string)).collect()
    }
}

impl Service for State {
    fn answer(&mut self, request: &Request) -> Answer {
        let wanted = self.authorization.as_deref();
        if wanted.is_some() && wanted != request.header("proxy-authorization") {
            let refusal = Reply::text(407, "Proxy Authentication Required");
            return refusal.header("proxy-authenticate", "Basic realm=\"proxy\"").into();
        }
        if request.uri.authority().is_none() {
            return Reply::text(400, "this is a proxy: name a target").into();
        }
        let loopback = || {
            let ip: IpAddr = request.host.trim_matches(['[', ']']).parse().ok()?;
            ip.is_loopback().then(|| SocketAddr::new(ip, request.uri.port_u16().unwrap_or(80)))
        };
        match self.routes.get(&request.host).copied().or_else(loopback) {
            Some(target) => Answer::Relay(target),
            None => Reply::text(502, format!("no route to {}", request.host)).into(),
        }
    }
}
