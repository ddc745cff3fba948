//! The daemon's own loop: signals, and keeping systemd informed.

use std::sync::Arc;
use std::time::Duration;

use nodekeeper_core::config::Config;
use nodekeeper_core::{Problem, Result};
use sd_notify::NotifyState;
use tokio::net::UnixListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::time::{MissedTickBehavior, interval, sleep};

use super::{Agent, Notice, POLL, control, logging, no_threads};
use crate::health;

/// Returns when told to stop.
pub async fn run(
    agent: &Agent,
    config: &Config,
    reload: impl Fn() -> Result<Config>,
) -> Result<()> {
    let listen = |kind| signal(kind).map_err(no_threads);
    let mut hangup = listen(SignalKind::hangup())?;
    let (mut terminate, mut interrupt) =
        (listen(SignalKind::terminate())?, listen(SignalKind::interrupt())?);
    let (board, mut changes) = (&agent.board, agent.board.changes());
    tracing::info!("nodekeeper {} is starting", env!("CARGO_PKG_VERSION"));
    agent.start(true)?;

    let address = watch::Sender::new(config.health.listen);
    tokio::spawn(health::serve(Arc::clone(board), address.subscribe()));
    match agent.host.listen().and_then(|socket| UnixListener::from_std(socket).map_err(no_threads))
    {
        Ok(listener) => drop(tokio::spawn(control::serve(listener, Arc::clone(board)))),
        Err(problem) => board.notice(Notice::Control, Some(problem)),
    }

    let watchdog = sd_notify::watchdog_enabled();
    let mut tick =
        interval(watchdog.map_or(POLL, |limit| (limit / 4).max(Duration::from_millis(10))));
    tick.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let hold = sleep(*config.boot.hold);
    tokio::pin!(hold);
    let start_limit = u32::try_from((*config.boot.hold + POLL).as_micros()).unwrap_or(u32::MAX);
    notify(&[NotifyState::ExtendTimeoutUsec(start_limit)]);
    let (mut announced, mut was_ready, mut summary) = (false, false, String::new());
    loop {
        let mut hold_is_over = false;
        tokio::select! {
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
            _ = changes.changed() => {}
            () = &mut hold, if !announced => hold_is_over = true,
            _ = tick.tick() => match board.wedged() {
                Some(step) => tracing::error!(step = step.as_str(), "the {step} step is stuck, so the watchdog is not fed"),
                None if watchdog.is_some() => notify(&[NotifyState::Watchdog]),
                None => {}
            },
            _ = hangup.recv() => {
                if announced && let Ok(moment) = NotifyState::monotonic_usec_now() {
                    notify(&[NotifyState::Reloading, moment]);
                }
                apply(agent, reload(), &address);
                if announced {
                    notify(&[NotifyState::Ready]);
                }
            }
        }
        let status = board.status();
        let _context = logging::span(None, &board.facts()).entered();
        if summary != status.summary() {
            summary = status.summary();
            notify(&[NotifyState::Status(&summary)]);
        }
        if !announced && (status.ready || hold_is_over) {
            announced = true;
            notify(&[NotifyState::Ready]);
            if !status.ready {
                tracing::warn!("boot goes on after {}, with the node {summary}", config.boot.hold);
            }
        }
        if !was_ready && let Some(took) = board.ready_after() {
            was_ready = true;
            tracing::info!("the node is ready for kubelet after {} ms", took.as_millis());
        }
    }
    notify(&[NotifyState::Stopping]);
    tracing::info!("nodekeeper is stopping; kubelet and its files are left as they are");
    Ok(())
}

fn apply(agent: &Agent, config: Result<Config>, address: &watch::Sender<std::net::SocketAddr>) {
    let config =
        config.map_err(|problem: Problem| problem.about("keeping the previous configuration"));
    agent.board.notice(Notice::Reload, config.as_ref().err().cloned());
    if let Ok(config) = config {
        logging::set_level(config.log.level);
        tracing::info!("reloaded the configuration");
        address.send_replace(config.health.listen);
        agent.board.reload(config);
    }
}

/// Without systemd there is nobody to tell.
fn notify(states: &[NotifyState]) {
    let _ = sd_notify::notify(states);
}
