//! Tracks which certificate the running kubelet holds, and whether it must be restarted.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use time::serde::rfc3339;

use crate::Time;
use crate::cert::renewal::Dates;

/// client-go re-reads certificate files every five minutes.
const REREAD: Duration = Duration::from_secs(330);

/// How a kubelet process comes by a new certificate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ReloadMode {
    /// `rotateCertificates: true`: it takes only those that it obtains itself.
    Rotates,
    /// It re-reads the store.
    Rereads,
    /// Its kubeconfig, read once, embeds a certificate or names files that we do not write.
    Never,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LoadedCert {
    /// Tells this kubelet process from every other.
    pub process: String,
    #[serde(rename = "uptake")]
    pub reload_mode: ReloadMode,
    /// `None` if there was nothing to load, or what was loaded has turned out to be useless.
    pub certificate: Option<Dates>,
    /// When a different one was first seen on disk.
    #[serde(with = "rfc3339::option")]
    pub replaced: Option<Time>,
    /// A restart of this process has been asked for.
    pub restarted: bool,
}

impl LoadedCert {
    pub fn at_start(process: String, reload_mode: ReloadMode, certificate: Option<Dates>) -> Self {
        Self { process, reload_mode, certificate, replaced: None, restarted: false }
    }

    /// `disk` is what kubelet would load now, and `ours` whether we put it there.
    pub fn observe(&mut self, disk: Option<&Dates>, ours: bool, now: Time) {
        let Some(disk) = disk.filter(|disk| Some(*disk) != self.certificate.as_ref()) else {
            return;
        };
        let replaced = *self.replaced.get_or_insert(now);
        let taken = match self.reload_mode {
            ReloadMode::Rotates => !ours,
            ReloadMode::Rereads => now >= replaced + REREAD,
            ReloadMode::Never => false,
        };
        if taken {
            (self.certificate, self.replaced) = (Some(disk.clone()), None);
        }
    }

    /// When kubelet must be restarted, if it would otherwise hold an expired certificate while a
    /// better one is on disk. Late enough for kubelet's own rotation, at 70-90%, to come first.
    pub fn restart_time(&self, disk: Option<&Dates>, jitter: f64, now: Time) -> Option<Time> {
        let disk = disk.filter(|disk| !disk.is_expired(now))?;
        let replaced = self.replaced?.min(now);
        let soonest = replaced + Duration::from_secs(3).mul_f64(jitter);
        let Some(loaded) = &self.certificate else { return Some(soonest) };
        let in_time =
            self.reload_mode == ReloadMode::Rereads && replaced + REREAD <= loaded.not_after;
        if in_time || disk.not_after <= loaded.not_after {
            return None;
        }
        let margin = (loaded.life() / 25).max(Duration::from_secs(8)).mul_f64(1.0 + jitter);
        Some(soonest.max(loaded.not_after - margin))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cert::renewal::issued;

    const YEAR: u64 = 365 * 86400;

    fn at(seconds: u64) -> Time {
        Time::UNIX_EPOCH + Duration::from_secs(seconds)
    }

    /// Kubelet loads a certificate of `life` at 0, and we replace it at `swap`.
    fn after_swap(reload_mode: ReloadMode, life: u64, swap: u64) -> (LoadedCert, Option<Time>) {
        let mut loaded = LoadedCert::at_start("p".into(), reload_mode, Some(issued(at(0), life)));
        let new = issued(at(swap), life);
        loaded.observe(Some(&new), true, at(swap));
        let time = loaded.restart_time(Some(&new), 0.0, at(swap));
        (loaded, time)
    }

    #[test]
    fn a_kubelet_that_rereads_in_time_is_left_alone() {
        assert_eq!(after_swap(ReloadMode::Rereads, YEAR, YEAR / 2).1, None);
        assert_eq!(after_swap(ReloadMode::Rereads, 90, 45).1, Some(at(82)));
    }

    #[test]
    fn a_rotating_kubelet_gets_its_own_chance_first() {
        let (mut loaded, time) = after_swap(ReloadMode::Rotates, YEAR, YEAR / 2);
        assert!((at(YEAR / 10 * 9)..at(YEAR)).contains(&time.unwrap()));
        let its_own = issued(at(YEAR / 10 * 8), YEAR);
        loaded.observe(Some(&its_own), false, at(YEAR / 10 * 8));
        assert_eq!(loaded.restart_time(Some(&its_own), 0.0, at(YEAR)), None);
    }

    #[test]
    fn an_expired_certificate_calls_for_a_restart_at_once_but_only_for_a_better_one() {
        for reload_mode in [ReloadMode::Rotates, ReloadMode::Rereads, ReloadMode::Never] {
            let (loaded, time) = after_swap(reload_mode, 90, 500);
            assert_eq!(time, Some(at(500)));
            assert_eq!(loaded.restart_time(Some(&issued(at(10), 90)), 0.0, at(500)), None);
        }
    }
}
