//! Tracks which certificate a running reader, such as kubelet, has loaded, and whether it must be
//! restarted.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use time::serde::rfc3339;

use super::info::Dates;
use crate::{KeyFingerprint, Time};

/// client-go re-reads certificate files every five minutes.
const REREAD: Duration = Duration::from_secs(330);
/// A restart that is due at once is put off by up to this long, so that nodes do not restart together.
const RESTART_SPREAD: Duration = Duration::from_secs(3);
/// The least time that is left for a restart before the loaded certificate ends.
const MIN_RESTART_MARGIN: Duration = Duration::from_secs(8);

/// How a running reader comes by a new certificate.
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

/// The running process that reads a certificate.
#[derive(Clone, Debug, PartialEq)]
pub struct Consumer {
    /// Tells this process from every other.
    pub process: String,
    /// The mode that the files on the disk would give a process that started now.
    pub reload_mode: ReloadMode,
    /// It has a bootstrap kubeconfig to turn to.
    pub can_bootstrap: bool,
    /// It re-reads files of the operator's, which we never write.
    pub reads_own_files: bool,
}

/// What a reader would load if it started now.
#[derive(Clone, Copy)]
pub struct OnDisk<'a> {
    pub dates: &'a Dates,
    /// The fingerprint of the key that signed it, if that is known.
    pub issuer: Option<&'a KeyFingerprint>,
    /// We put it there.
    pub is_ours: bool,
}

/// The certificate that a running reader has in memory.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LoadedCert {
    pub process: String,
    #[serde(rename = "uptake")]
    pub reload_mode: ReloadMode,
    /// `None` if there was nothing to load, or what was loaded has turned out to be useless.
    pub certificate: Option<Dates>,
    /// When a different certificate was first seen on disk.
    #[serde(with = "rfc3339::option")]
    pub replaced: Option<Time>,
    /// A restart of this process has been asked for.
    pub restarted: bool,
    /// The fingerprint of the key that signed the loaded certificate, if that is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub issuer: Option<KeyFingerprint>,
}

impl LoadedCert {
    /// Brings `before` up to date. Call it ahead of every change to the store, or the certificate
    /// that the process started with is forgotten.
    pub fn track(
        before: Option<Self>,
        consumer: &Consumer,
        disk: Option<OnDisk>,
        now: Time,
    ) -> Self {
        let mut loaded = match before {
            Some(before) if before.still_describes(consumer, disk, now) => before,
            _ => Self::at_first_sight(consumer, disk),
        };
        if let Some(disk) = disk {
            loaded.follow_disk(disk, now);
        }
        loaded
    }

    /// A process of which nothing is known has loaded what is on the disk.
    fn at_first_sight(consumer: &Consumer, disk: Option<OnDisk>) -> Self {
        Self {
            process: consumer.process.clone(),
            reload_mode: consumer.reload_mode,
            certificate: disk.map(|disk| disk.dates.clone()),
            replaced: None,
            restarted: false,
            issuer: None,
        }
    }

    /// Whether this record is about `consumer`'s process, and that process has not got another
    /// certificate without our help: by its own bootstrap, or from files that it re-reads.
    fn still_describes(&self, consumer: &Consumer, disk: Option<OnDisk>, now: Time) -> bool {
        if self.process != consumer.process {
            return false;
        }
        let is_written_by_another = disk.is_some_and(|disk| !disk.is_ours);
        if !is_written_by_another {
            return true;
        }
        let has_bootstrapped = match &self.certificate {
            Some(loaded) => loaded.is_expired(now) && consumer.can_bootstrap,
            None => true,
        };
        !has_bootstrapped && !consumer.reads_own_files
    }

    /// Records the certificate on the disk as loaded if the process has taken it up, and otherwise
    /// notes since when it has been waiting there.
    fn follow_disk(&mut self, disk: OnDisk, now: Time) {
        if self.certificate.as_ref() != Some(disk.dates) {
            let replaced = *self.replaced.get_or_insert(now);
            let is_taken_up = match self.reload_mode {
                ReloadMode::Rotates => !disk.is_ours,
                ReloadMode::Rereads => now >= replaced + REREAD,
                ReloadMode::Never => false,
            };
            if !is_taken_up {
                return;
            }
        }
        self.certificate = Some(disk.dates.clone());
        self.issuer = disk.issuer.cloned();
        self.replaced = None;
    }

    /// Whether the loaded certificate's CA is known, and `disk_issuer` is not that CA.
    pub(super) fn has_other_issuer_than(&self, disk_issuer: Option<&KeyFingerprint>) -> bool {
        self.issuer.is_some() && self.issuer.as_ref() != disk_issuer
    }

    /// When the process must be restarted, if it would otherwise keep a certificate that ends, or
    /// whose CA is on its way out, while a better one is on the disk.
    pub fn restart_time(&self, disk: Option<OnDisk>, jitter: f64, now: Time) -> Option<Time> {
        let disk = disk?;
        if !disk.dates.is_in_date(now) {
            return None;
        }
        let replaced = self.replaced?.min(now);
        let soonest = replaced + RESTART_SPREAD.mul_f64(jitter);
        let Some(loaded) = &self.certificate else { return Some(soonest) };
        // A reader that the server refuses has no work that a restart could disturb.
        if loaded.is_expired(replaced) {
            return Some(replaced);
        }

        let rereads_in_time =
            self.reload_mode == ReloadMode::Rereads && replaced + REREAD <= loaded.not_after;
        if rereads_in_time {
            return None;
        }
        if disk.is_ours && self.has_other_issuer_than(disk.issuer) {
            return Some(soonest);
        }
        if disk.dates.not_after <= loaded.not_after {
            return None;
        }
        // In the last 4-8% of its life, so that kubelet's own rotation, at 70-90%, comes first.
        let margin = (loaded.life() / 25).max(MIN_RESTART_MARGIN).mul_f64(1.0 + jitter);
        Some(soonest.max(loaded.not_after - margin))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::LazyLock;

    use super::*;
    use crate::cert::samples::{at, issued};

    const YEAR: u64 = 365 * 86400;

    fn kubelet(reload_mode: ReloadMode) -> Consumer {
        Consumer { process: "p".into(), reload_mode, can_bootstrap: false, reads_own_files: false }
    }

    static CA: LazyLock<KeyFingerprint> = LazyLock::new(|| "ca".into());

    fn ours(dates: &Dates) -> OnDisk<'_> {
        OnDisk { dates, issuer: Some(&CA), is_ours: true }
    }

    fn started(consumer: &Consumer, life: u64) -> Option<LoadedCert> {
        Some(LoadedCert::track(None, consumer, Some(ours(&issued(at(0), life).dates)), at(0)))
    }

    /// Kubelet loads a certificate of `life` at 0, and we replace it at `swap`.
    fn after_swap(mode: ReloadMode, life: u64, swap: u64) -> (LoadedCert, Option<Time>) {
        let (kubelet, new) = (kubelet(mode), issued(at(swap), life).dates);
        let loaded =
            LoadedCert::track(started(&kubelet, life), &kubelet, Some(ours(&new)), at(swap));
        let time = loaded.restart_time(Some(ours(&new)), 0.0, at(swap));
        (loaded, time)
    }

    #[test]
    fn a_kubelet_that_rereads_in_time_is_left_alone() {
        assert_eq!(after_swap(ReloadMode::Rereads, YEAR, YEAR / 2).1, None);
        assert_eq!(after_swap(ReloadMode::Rereads, 90, 45).1, Some(at(82)));
    }

    #[test]
    fn a_rotating_kubelet_is_left_time_to_rotate_by_itself() {
        let (loaded, time) = after_swap(ReloadMode::Rotates, YEAR, YEAR / 2);
        assert!((at(YEAR / 10 * 9)..at(YEAR)).contains(&time.unwrap()));
        let (then, kubelet) = (at(YEAR / 10 * 8), kubelet(ReloadMode::Rotates));
        let its_own = issued(then, YEAR).dates;
        let disk = Some(OnDisk { is_ours: false, ..ours(&its_own) });
        let loaded = LoadedCert::track(Some(loaded), &kubelet, disk, then);
        assert_eq!(loaded.restart_time(disk, 0.0, at(YEAR)), None);
    }

    #[test]
    fn an_expired_certificate_calls_for_a_restart_at_once_but_only_for_a_better_one() {
        for mode in [ReloadMode::Rotates, ReloadMode::Rereads, ReloadMode::Never] {
            let (loaded, time) = after_swap(mode, 90, 500);
            assert_eq!(time, Some(at(500)));
            let new = issued(at(500), 90).dates;
            assert_eq!(loaded.restart_time(Some(ours(&new)), 1.0, at(500)), time);
            for useless in [issued(at(10), 90), issued(at(5000), 90)] {
                assert_eq!(loaded.restart_time(Some(ours(&useless.dates)), 0.0, at(500)), None);
            }
        }
    }

    #[test]
    fn a_new_issuer_calls_for_a_restart_at_once_unless_the_files_are_reread() {
        let new = issued(at(60), YEAR).dates;
        let next = KeyFingerprint::from("next");
        let disk = Some(OnDisk { issuer: Some(&next), ..ours(&new) });
        let time = |mode| {
            let kubelet = kubelet(mode);
            let loaded = LoadedCert::track(started(&kubelet, YEAR), &kubelet, disk, at(60));
            loaded.restart_time(disk, 0.0, at(60))
        };
        assert_eq!(time(ReloadMode::Rotates), Some(at(60)));
        assert_eq!(time(ReloadMode::Never), Some(at(60)));
        assert_eq!(time(ReloadMode::Rereads), None);
    }

    #[test]
    fn what_kubelet_got_by_its_own_bootstrap_it_has_loaded() {
        let kubelet = Consumer { can_bootstrap: true, ..kubelet(ReloadMode::Rereads) };
        let new = issued(at(500), YEAR).dates;
        let disk = Some(OnDisk { is_ours: false, ..ours(&new) });
        let loaded = LoadedCert::track(started(&kubelet, 90), &kubelet, disk, at(500));
        assert_eq!(loaded.certificate, Some(new));
    }
}
