//! Gives a file the SELinux label that the policy has for its path.

use std::path::Path;
use std::time::Duration;

use super::{Host, program};

const SELINUX_CONFIG: &str = "/etc/selinux/config";
const TIMEOUT: Duration = Duration::from_secs(5);

/// A new file gets its label by the name that it is created under, and ours are created under a
/// temporary one. Only libselinux knows all of the policy's rules, so `restorecon` applies them; it
/// does nothing where SELinux is off. The content is right either way, so a failure is only logged.
pub fn restore_label(host: &Host, file: &Path) {
    if !host.is_live() || host.is_dry_run() {
        return;
    }
    if host.files.is_file(Path::new(SELINUX_CONFIG)) != Ok(true) {
        return;
    }
    let file = file.to_string_lossy();
    if let Err(problem) = program::run("restorecon", &[&file], TIMEOUT) {
        tracing::warn!("{file} may have the wrong SELinux label: {}", problem.message);
    }
}
