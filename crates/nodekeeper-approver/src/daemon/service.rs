//! `run`: the process around the daemon. It serves the routes, talks to systemd, and handles signals.
//!
//! A reload replaces the whole daemon. The new one lists every CSR, so it looks at held requests
//! again, and nothing that was found under the old configuration is written under the new one.

use std::net::SocketAddr;
use std::path::Path;
use std::time::Instant;

use nodekeeper_core::config::approver::ApproverConfig;
use nodekeeper_core::{Problem, Reason, Result, Time};
use nodekeeper_service::{http, journal};
use sd_notify::NotifyState;
use tokio::net::TcpListener;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::task::JoinHandle;
use tokio::time::sleep;

use super::Daemon;
use crate::health::Health;
use crate::{files, no_resources};

/// Runs with the configuration at `path` until SIGTERM.
pub async fn run(path: &Path) -> Result<()> {
    let hangup = signal(SignalKind::hangup()).map_err(no_resources)?;
    let mut terminate = signal(SignalKind::terminate()).map_err(no_resources)?;
    let mut config = files::config(path)?;
    journal::init(config.log.level, true);
    let health = Health::at_start(Instant::now());
    let routes = Routes::serve(config.health.listen, &health).await?;
    tracing::info!(
        "nodekeeper-approver {} is starting, for the cluster {}",
        env!("CARGO_PKG_VERSION"),
        config.cluster
    );
    tokio::spawn(feed_watchdog());
    let _ = sd_notify::notify(&[NotifyState::Ready]);

    let mut reloads = Reloads { path, hangup, routes, health: health.clone() };
    let mut is_changed = false;
    loop {
        let daemon = Daemon::new(config, health.clone());
        if is_changed {
            daemon.queue.borrow_mut().record_reconfiguration(Time::now_utc());
        }
        config = tokio::select! {
            reloaded = reloads.next_config() => reloaded,
            () = daemon.work() => return Ok(()),
            _ = terminate.recv() => return Ok(()),
        };
        is_changed = config != daemon.config;
    }
}

struct Reloads<'a> {
    path: &'a Path,
    hangup: Signal,
    routes: Routes,
    health: Health,
}

impl Reloads<'_> {
    /// Waits for a SIGHUP at which the file is good.
    async fn next_config(&mut self) -> ApproverConfig {
        loop {
            self.hangup.recv().await;
            match self.load().await {
                Ok(config) => {
                    journal::set_level(config.log.level);
                    tracing::info!("reloaded {}", self.path.display());
                    self.health.record_reload();
                    return config;
                }
                Err(why) => {
                    journal::warn(&why.about("the earlier configuration stays in use"));
                    self.health.record_refused_reload();
                }
            }
        }
    }

    /// Reads the file, and moves the routes if it names another address.
    async fn load(&mut self) -> Result<ApproverConfig> {
        let config = files::config(self.path)?;
        if config.health.listen != self.routes.address || self.routes.task.is_none() {
            self.move_routes(config.health.listen).await?;
        }
        Ok(config)
    }

    /// The old port is closed first, since `0.0.0.0:10281` cannot be bound beside `127.0.0.1:10281`.
    async fn move_routes(&mut self, address: SocketAddr) -> Result<()> {
        self.routes.close().await;
        match Routes::serve(address, &self.health).await {
            Ok(routes) => {
                self.routes = routes;
                Ok(())
            }
            Err(why) => {
                self.routes = Routes::serve(self.routes.address, &self.health).await?;
                Err(why)
            }
        }
    }
}

/// The task that answers on the health port.
struct Routes {
    address: SocketAddr,
    task: Option<JoinHandle<()>>,
}

impl Routes {
    async fn serve(address: SocketAddr, health: &Health) -> Result<Self> {
        let listener = TcpListener::bind(address).await.map_err(|error| {
            Problem::new(
                Reason::HealthBindFailed,
                format!("cannot serve health on {address}: {error}"),
                "set [health] listen to a free port",
            )
        })?;
        let health = health.clone();
        let task = tokio::spawn(http::accept(listener, move |path| health.answer(path)));
        Ok(Self { address, task: Some(task) })
    }

    async fn close(&mut self) {
        let Some(task) = self.task.take() else { return };
        task.abort();
        // The port is free only once the task has ended.
        let _ = task.await;
    }
}

/// Pings systemd's watchdog. Everything shares one thread, so the pings stop if anything blocks it.
async fn feed_watchdog() {
    while let Some(limit) = sd_notify::watchdog_enabled() {
        let _ = sd_notify::notify(&[NotifyState::Watchdog]);
        sleep(limit / 4).await;
    }
}
