//! Changes kubelet's certificate directory in kubelet's own way, so that either side can take over.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use nodekeeper_core::{Problem, Reason, Result, Secret, Time};
use nodekeeper_crypto::pki::Pair;

use crate::host::{Expected, FileSpec, Host, unreadable_as_absent};
use crate::node::store::CertDir;

/// The name that a new link has until it is renamed to be the current one.
const UPDATED: &str = "kubelet-client-updated.pem";
/// How many earlier pairs are kept beside the current one, to fall back on.
const SPARES_KEPT: usize = 2;

/// Writes a serving `pair` beside the link at `current`, and points that at it, provided that it
/// still is as `expected`.
pub fn install_serving_pair(
    host: &Host,
    current: &Path,
    pair: &Pair,
    expected: Expected,
    now: Time,
) -> Result<()> {
    let file = current.with_file_name(dated_name("kubelet-server", now));
    host.files.write(&file, pair.to_pem().expose(), &FileSpec::PRIVATE, Expected::Nothing)?;
    let updated = current.with_file_name("kubelet-server-updated.pem");
    host.files.link(&updated, &file)?;
    host.files.rename(&updated, current, expected)
}

fn dated_name(prefix: &str, time: Time) -> String {
    let (year, month, day) = time.to_calendar_date();
    let (hour, minute, second) = time.to_hms();
    let month = u8::from(month);
    format!("{prefix}-{year:04}-{month:02}-{day:02}-{hour:02}-{minute:02}-{second:02}.pem")
}

impl CertDir {
    /// Writes `pair` under a dated name, makes it current, and removes the oldest pairs.
    /// `expected` is the current link that the renewal was decided on.
    pub fn install(&self, host: &Host, pair: &Pair, expected: Expected, now: Time) -> Result<()> {
        let pem = pair.to_pem();
        // A run that was killed before it moved the link has written the pair already.
        let file = match self.recent_file_with(host, &pem)? {
            Some(file) => file,
            None => self.write_dated(host, &pem, now)?,
        };
        self.make_current(host, &file, expected)?;
        // The renewal has happened, and a pair that cannot be removed does no harm.
        let _ = self.prune(host, &file);
        Ok(())
    }

    /// Points the current link at `file`, provided that it still is as `expected`.
    ///
    /// Kubelet removes the old link first; a rename alone leaves no moment without one. If the
    /// rename does not happen, the old link stands, and either side's next renewal removes the new.
    pub fn make_current(&self, host: &Host, file: &Path, expected: Expected) -> Result<()> {
        let current = self.current_path();
        if unreadable_as_absent(host.files.entry(&current))?.is_some_and(|entry| entry.is_file()) {
            host.backups.keep_first(&current)?;
        }
        let updated = self.dir().join(UPDATED);
        host.files.link(&updated, file)?;
        host.files.rename(&updated, &current, expected)
    }

    /// Moves the current pair away, unless it has been replaced since it was found damaged.
    pub fn set_aside(&self, host: &Host, expected: Expected, now: Time) -> Result<()> {
        let current = self.current_path();
        if host.files.expect(&current)? != expected {
            let message = format!("{} changed while it was being repaired", current.display());
            let remedy = "none is needed unless this lasts";
            return Err(Problem::new(Reason::FileBeingWritten, message, remedy));
        }
        host.backups.set_aside(&current, now)
    }

    fn recent_file_with(&self, host: &Host, pem: &Secret) -> Result<Option<PathBuf>> {
        for file in self.dated(host)?.into_iter().take(SPARES_KEPT + 1) {
            if host.files.holds(&file, pem.expose(), &FileSpec::PRIVATE)? {
                return Ok(Some(file));
            }
        }
        Ok(None)
    }

    /// Writes `pem` to a new file that is named for `time`, or for the next second that is free.
    fn write_dated(&self, host: &Host, pem: &Secret, mut time: Time) -> Result<PathBuf> {
        while unreadable_as_absent(host.files.exists(&self.dated_path(time)))? {
            time += Duration::from_secs(1);
        }
        let file = self.dated_path(time);
        host.files.write(&file, pem.expose(), &FileSpec::PRIVATE, Expected::Nothing)?;
        Ok(file)
    }

    /// Kubelet's name for a pair of that time: `kubelet-client-2026-01-02-15-04-05.pem`.
    fn dated_path(&self, time: Time) -> PathBuf {
        self.dir().join(dated_name("kubelet-client", time))
    }

    /// Removes the dated files other than `current` and the newest spares.
    fn prune(&self, host: &Host, current: &Path) -> Result<()> {
        let installed = modified(host, current)?.unwrap_or_else(SystemTime::now);
        let mut spares = Vec::new();
        let mut from_the_future = Vec::new();
        for file in self.dated(host)? {
            if file == current {
                continue;
            }
            if modified(host, &file)?.is_some_and(|time| time > installed) {
                from_the_future.push(file);
            } else {
                spares.push(file);
            }
        }
        // What was written while the clock ran ahead would otherwise stay the newest for ever.
        spares.extend(from_the_future);
        for file in spares.iter().skip(SPARES_KEPT) {
            let _ = host.files.remove(file);
        }
        Ok(())
    }
}

fn modified(host: &Host, file: &Path) -> Result<Option<SystemTime>> {
    let entry = unreadable_as_absent(host.files.entry(file))?;
    Ok(entry.and_then(|entry| entry.modified().ok()))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::host::scratch;
    use crate::node::credentials::KubeletCredentials;

    #[test]
    fn a_pair_that_kubelet_installed_after_the_store_was_read_is_neither_replaced_nor_set_aside() {
        let (root, host) = scratch();
        let read = |name| fs::read(format!("../nodekeeper-crypto/tests/fixtures/pki/{name}"));
        let ours = Pair::from_pem(&read("ca.crt").unwrap(), &read("pkcs1.key").unwrap()).unwrap();
        let current = root.path().join("kubelet-client-current.pem");
        fs::write(&current, "damaged").unwrap();
        let KubeletCredentials { store, current_version, .. } =
            KubeletCredentials::at(&host, "/kubelet.conf".as_ref(), "/".as_ref()).unwrap();
        fs::write(&current, "kubelet's own").unwrap();

        let installed = store.install(&host, &ours, current_version, Time::UNIX_EPOCH);
        let set_aside = store.set_aside(&host, current_version, Time::UNIX_EPOCH);
        assert_eq!(installed.unwrap_err().reason, Reason::FileBeingWritten);
        assert_eq!(set_aside.unwrap_err().reason, Reason::FileBeingWritten);
        assert_eq!(fs::read(&current).unwrap(), b"kubelet's own");
    }
}
