//! `status`: prints what the daemon reports.

use std::time::Duration;

use nodekeeper_core::{Result, Time};
use serde_json::json;

use super::render::{self, Palette};
use super::{Globals, Outcome, print_json, print_report};
use crate::report::client::Client;

const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);

pub fn status(globals: &Globals, json: bool) -> Result<Outcome> {
    let status = match Client::status(&globals.host(), ANSWER_TIMEOUT) {
        Ok(status) => status,
        Err(problem) => {
            if json {
                // A script that parses the output gets a document even without a daemon.
                print_json(&json!({ "ready": false, "healthy": false, "error": problem }));
            }
            return Err(problem);
        }
    };
    if json {
        print_json(&status);
    } else {
        print_report(render::status(&status, Time::now_utc(), Palette::for_stdout()));
    }
    Ok(Outcome::success_if(status.healthy))
}
