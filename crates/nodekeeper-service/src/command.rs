//! How a command prints, and how it ends.

use std::io::Write;
use std::process::ExitCode;

use nodekeeper_core::requirements::Requirements;
use nodekeeper_core::{Problem, Reason, Result};

/// `run` returns whether the command succeeded.
pub fn main(program: &str, run: impl FnOnce() -> Result<bool>) -> ExitCode {
    // No half-dead daemon looks alive, whichever profile built it.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort()
    }));
    match run() {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(problem) => {
            note(program, &problem);
            ExitCode::from(exit_status(&problem))
        }
    }
}

pub fn exit_status(problem: &Problem) -> u8 {
    if problem.reason == Reason::ConfigInvalid { 2 } else { 1 }
}

/// Unlike `print!`, this survives a reader that has gone, such as `head`.
pub fn print(text: impl std::fmt::Display) {
    let mut out = std::io::stdout().lock();
    let _ = write!(out, "{text}").and_then(|()| out.flush());
}

/// A line on stderr.
pub fn note(program: &str, text: impl std::fmt::Display) {
    let _ = std::io::stderr().write_all(format!("{program}: {text}\n").as_bytes());
}

/// The policy goes to stdout alone, so that it can be piped.
pub fn print_requirements(program: &str, needs: &Requirements) {
    print(format_args!("{:#}\n", needs.policy));
    needs
        .endpoints
        .iter()
        .for_each(|endpoint| note(program, format_args!("VPC endpoint: {endpoint}")));
    needs.notes.iter().for_each(|text| note(program, text));
}
