//! One GET through curl, which is light enough to poll with and can run in a node's network.

use std::process::Command;

use crate::lab::try_run;

#[derive(Clone, Debug)]
pub struct Reply {
    pub code: u16,
    pub body: String,
}

impl Reply {
    /// The body, if the status is 200.
    pub(super) fn success(self) -> Result<String, String> {
        if self.code == 200 { Ok(self.body) } else { Err(format!("{}: {}", self.code, self.body)) }
    }
}

/// `curl` is that program with any options of the caller's.
pub(super) fn get(curl: &mut Command, url: &str) -> Result<Reply, String> {
    curl.args(["--silent", "--show-error", "--max-time", "30", "--write-out", "\n%{http_code}"]);
    let output = try_run(curl.arg(url))?;
    let (body, code) = output.rsplit_once('\n').unwrap_or(("", &output));
    Ok(Reply { code: code.parse().expect("curl ends with the status"), body: body.to_owned() })
}
