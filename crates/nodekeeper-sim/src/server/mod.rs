//! What every stand-in shares: a listener that can stop and come back, a record of requests, faults
//! and a clock.

mod connection;
mod fault;
mod listen;
mod message;
mod relay;

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::runtime::Runtime;
use tokio::sync::oneshot;
use tokio::task::{JoinHandle, JoinSet};

pub use fault::{Fault, Rule};
pub use listen::{Listen, ReservedPort};
pub use message::Request;
pub(crate) use message::{Answer, Reply};

use crate::lock;

/// The protocol of one service. Faults and recording happen before it is asked.
pub(crate) trait Service: Send + 'static {
    fn answer(&mut self, request: &Request) -> Answer;
}

struct Shared {
    service: Arc<Mutex<dyn Service>>,
    tls: Option<tokio_rustls::TlsAcceptor>,
    controls: Mutex<Controls>,
}

#[derive(Default)]
struct Controls {
    requests: Vec<Request>,
    rules: Vec<Rule>,
    latency: Duration,
    skew: time::Duration,
}

/// The controls common to all stand-ins, each of which dereferences to this.
pub struct Server {
    shared: Arc<Shared>,
    running: Mutex<Option<(oneshot::Sender<()>, JoinHandle<()>)>>,
    port: ReservedPort,
    runtime: Option<Runtime>,
}

impl Server {
    /// The service's thread is spawned here and opens all later sockets, so the service stays in
    /// the network namespace of the thread that started it.
    pub(crate) fn start(listen: Listen, service: Arc<Mutex<dyn Service>>) -> Self {
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .thread_name("stand-in")
            .enable_all()
            .build()
            .expect("a runtime for the stand-in");
        let server = Self {
            port: ReservedPort::on(listen.addr),
            shared: Arc::new(Shared { service, tls: listen.tls, controls: Mutex::default() }),
            running: Mutex::default(),
            runtime: Some(runtime),
        };
        server.restart();
        server
    }

    pub fn addr(&self) -> SocketAddr {
        self.port.addr()
    }

    /// For example `http://127.0.0.1:40123`.
    pub fn url(&self) -> String {
        let scheme = if self.shared.tls.is_some() { "https" } else { "http" };
        format!("{scheme}://{}", self.addr())
    }

    /// Closes every connection and refuses new ones. The port stays reserved and the data is kept.
    pub fn stop(&self) {
        if let Some((stop, task)) = lock(&self.running).take() {
            drop(stop);
            self.run(task).expect("the listener ends cleanly");
        }
    }

    /// Listens again on the same port, stopping first if need be.
    pub fn restart(&self) {
        self.stop();
        let listener = self.run(listen::open(self.addr()));
        let (stop, mut stopped) = oneshot::channel();
        let shared = self.shared.clone();
        let task = self.runtime().spawn(async move {
            let mut connections = JoinSet::new();
            loop {
                tokio::select! {
                    _ = &mut stopped => break,
                    Some(_) = connections.join_next() => {}
                    accepted = listener.accept() => if let Ok((stream, _)) = accepted {
                        connections.spawn(connection::serve(shared.clone(), stream));
                    },
                }
            }
            connections.shutdown().await;
        });
        *lock(&self.running) = Some((stop, task));
    }

    /// Every request so far, oldest first, including those that met a fault.
    pub fn requests(&self) -> Vec<Request> {
        lock(&self.shared.controls).requests.clone()
    }

    pub fn clear_requests(&self) {
        lock(&self.shared.controls).requests.clear();
    }

    /// Adds a fault. A request meets the oldest one that matches it and is not used up.
    pub fn inject(&self, rule: impl Into<Rule>) {
        lock(&self.shared.controls).rules.push(rule.into());
    }

    /// Removes all faults and the skew. Requests that already hang stay so; `restart` cuts them.
    pub fn heal(&self) {
        let mut controls = lock(&self.shared.controls);
        controls.rules.clear();
        controls.skew = time::Duration::ZERO;
    }

    /// Delays every request, on top of any fault.
    pub fn set_latency(&self, latency: Duration) {
        lock(&self.shared.controls).latency = latency;
    }

    /// Puts the service's clock ahead of this machine's, or behind it if negative.
    pub fn set_skew(&self, skew: time::Duration) {
        lock(&self.shared.controls).skew = skew;
    }

    fn runtime(&self) -> &Runtime {
        self.runtime.as_ref().expect("present until dropped")
    }

    /// Waits on a channel, not with `block_on`, so that async tests may call in too.
    fn run<T: Send + 'static>(&self, work: impl Future<Output = T> + Send + 'static) -> T {
        let (done, result) = std::sync::mpsc::channel();
        self.runtime().spawn(async move { done.send(work.await).is_ok() });
        result.recv().expect("the stand-in's task panicked")
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stop();
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

/// Declares a public service: a [`Server`] and the state that answers its requests.
macro_rules! stand_in {
    ($(#[$doc:meta])* $name:ident($state:ty)) => {
        $(#[$doc])*
        pub struct $name {
            server: $crate::Server,
            state: std::sync::Arc<std::sync::Mutex<$state>>,
        }

        impl $name {
            fn serve(listen: $crate::Listen, state: $state) -> Self {
                let state = std::sync::Arc::new(std::sync::Mutex::new(state));
                Self { server: $crate::Server::start(listen, state.clone()), state }
            }

            fn state(&self) -> std::sync::MutexGuard<'_, $state> {
                $crate::lock(&self.state)
            }
        }

        impl std::ops::Deref for $name {
            type Target = $crate::Server;

            fn deref(&self) -> &$crate::Server {
                &self.server
            }
        }
    };
}
pub(crate) use stand_in;
