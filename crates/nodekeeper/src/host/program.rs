//! Runs one of the system's programs, and never waits long for it.

use std::io::{self, PipeReader, Read};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use nodekeeper_core::{Problem, Reason, Result, text};

const MAX_OUTPUT_BYTES: u64 = 8 << 20;

/// Returns what the program printed, on either stream. It is killed after `timeout`.
pub(super) fn run(program: &str, args: &[&str], timeout: Duration) -> Result<String> {
    let (mut child, pipe) =
        start(program, args).map_err(|error| failed(program, args, &error.to_string()))?;
    let Some(output) = read_within(pipe, timeout) else {
        let _ = child.kill();
        let _ = child.wait();
        return Err(failed(program, args, &format!("no answer in {}", text::span(timeout))));
    };
    match child.wait() {
        Ok(status) if status.success() => Ok(output),
        _ => Err(failed(program, args, &text::one_line(&output, 300))),
    }
}

fn start(program: &str, args: &[&str]) -> io::Result<(Child, PipeReader)> {
    let (reader, writer) = io::pipe()?;
    let child = Command::new(program)
        .args(args)
        // systemctl would otherwise send its own exit status to our notification socket.
        .env_remove("NOTIFY_SOCKET")
        .stdin(Stdio::null())
        .stderr(writer.try_clone()?)
        .stdout(writer)
        .spawn()?;
    Ok((child, reader))
}

/// `None` if the pipe is still open after `timeout`.
fn read_within(pipe: PipeReader, timeout: Duration) -> Option<String> {
    let (sender, receiver) = mpsc::channel();
    std::thread::spawn(move || {
        let mut output = Vec::new();
        let _ = pipe.take(MAX_OUTPUT_BYTES).read_to_end(&mut output);
        let _ = sender.send(String::from_utf8_lossy(&output).into_owned());
    });
    receiver.recv_timeout(timeout).ok()
}

fn failed(program: &str, args: &[&str], why: &str) -> Problem {
    let message = format!("`{program} {}` failed: {why}", args.join(" "));
    Problem::new(Reason::SystemctlFailed, message, "check the unit's name and `systemctl status`")
}
