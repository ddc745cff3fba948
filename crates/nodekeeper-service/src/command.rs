//! How a command prints, and how it ends.

use std::io::Write;
use std::process::ExitCode;

use nodekeeper_core::requirements::Requirements;
use nodekeeper_core::{Problem, Reason, Result};

use crate::terminal;

/// That of the longest state, such as `degraded`, and a space.
const LABEL_WIDTH: usize = 9;

/// Runs a program's command, prints its error if it has one, and gives the exit status. `run` returns
/// whether the command succeeded.
pub fn main(program: &str, run: impl FnOnce() -> Result<bool>) -> ExitCode {
    abort_on_panic();
    match run() {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(problem) => {
            note(program, &problem);
            ExitCode::from(exit_status(&problem))
        }
    }
}

/// Makes a panic on any thread end the process, whichever profile built it, so that no half-dead
/// daemon looks alive.
fn abort_on_panic() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort()
    }));
}

/// 2 for an error in the configuration, and 1 for any other.
pub fn exit_status(problem: &Problem) -> u8 {
    if problem.reason == Reason::ConfigInvalid { 2 } else { 1 }
}

/// Prints on stdout. Unlike `print!`, this survives a reader that has gone, such as `head`.
pub fn print(text: impl std::fmt::Display) {
    let mut out = std::io::stdout().lock();
    let _ = write!(out, "{text}").and_then(|()| out.flush());
}

/// Prints on stdout a report for people, whose lines start with a label.
pub fn print_report(report: impl std::fmt::Display) {
    print(terminal::fit(&report.to_string(), std::io::stdout(), LABEL_WIDTH));
}

/// Prints a line on stderr, after the program's name.
pub fn note(program: &str, text: impl std::fmt::Display) {
    let line = terminal::fit(&format!("{program}: {text}\n"), std::io::stderr(), 2);
    let _ = std::io::stderr().write_all(line.as_bytes());
}

/// The policy goes to stdout alone, so that it can be piped.
pub fn print_requirements(program: &str, needs: &Requirements) {
    print(format_args!("{:#}\n", needs.policy));
    for endpoint in &needs.endpoints {
        note(program, format_args!("VPC endpoint: {endpoint}"));
    }
    for text in &needs.notes {
        note(program, text);
    }
}
