//! Asking things of systemd, through `systemctl`, and never waiting long for it.

use std::io::Read;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use nodekeeper_core::config::UnitName;
use nodekeeper_core::{Problem, Reason, Result, text};

use super::Host;

const RESTART_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_OUTPUT: u64 = 8 << 20;

impl Host {
    /// False under a root, and on a host where systemd is not running.
    pub fn has_systemd(&self) -> bool {
        self.is_live() && sd_notify::booted().unwrap_or(false)
    }

    /// Restarts `unit` if it is running, without waiting for it. Does nothing without systemd.
    pub fn try_restart(&self, unit: &UnitName) -> Result<()> {
        match &self.plan {
            _ if !self.has_systemd() => Ok(()),
            Some(plan) => {
                plan.note(format!("restart {unit}"));
                Ok(())
            }
            None => self
                .run("systemctl", &["try-restart", "--no-block", unit], RESTART_TIMEOUT)
                .map(drop),
        }
    }

    /// One property of a unit, as `systemctl show` prints it.
    pub fn unit_property(&self, unit: &str, property: &str, timeout: Duration) -> Result<String> {
        let value =
            self.run("systemctl", &["show", "--value", "--property", property, unit], timeout)?;
        Ok(value.trim().to_owned())
    }

    /// Runs one of systemd's programs and returns what it printed.
    pub fn run(&self, program: &str, args: &[&str], timeout: Duration) -> Result<String> {
        let failed = |why: String| {
            let message = format!("`{program} {}` failed: {why}", args.join(" "));
            Problem::new(
                Reason::SystemctlFailed,
                message,
                "check the unit's name and `systemctl status`",
            )
        };
        let (reader, writer) = std::io::pipe().map_err(|error| failed(error.to_string()))?;
        let mut child = Command::new(program)
            .args(args)
            // systemctl would otherwise send its own exit status to our notification socket.
            .env_remove("NOTIFY_SOCKET")
            .stdin(Stdio::null())
            .stderr(writer.try_clone().map_err(|error| failed(error.to_string()))?)
            .stdout(writer)
            .spawn()
            .map_err(|error| failed(error.to_string()))?;
        let (sender, receiver) = mpsc::channel();
        std::thread::spawn(move || {
            let mut output = Vec::new();
            let _ = reader.take(MAX_OUTPUT).read_to_end(&mut output);
            let _ = sender.send(String::from_utf8_lossy(&output).into_owned());
        });
        let output = receiver.recv_timeout(timeout);
        if output.is_err() {
            let _ = child.kill();
        }
        match (child.wait(), output) {
            (Ok(status), Ok(output)) if status.success() => Ok(output),
            (_, Ok(output)) => Err(failed(text::one_line(&output, 300))),
            (_, Err(_)) => Err(failed(format!("no answer in {}", text::span(timeout)))),
        }
    }
}
