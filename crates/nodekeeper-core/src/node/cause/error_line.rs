//! Finds the error in the log of a Kubernetes component, etcd or a container runtime.

use serde_json::Value;

/// How the last words of a program begin, where it has no log format for them.
const FATAL_PREFIXES: [&str; 5] =
    ["Error: ", "containerd: ", "flag provided but not defined: ", "panic: ", "fatal error: "];
/// The messages of the errors that Kubernetes' programs exit for. All but the first are kubelet's.
const FATAL_MESSAGES: [&str; 5] = [
    "command failed",
    "Failed to initialize internal modules",
    "Failed to listen and serve",
    "Failed to start cAdvisor",
    "Failed to start ContainerManager",
];

/// A line that reports an error, without its time and its place in the source.
#[derive(Debug, PartialEq)]
pub struct ErrorLine<'a> {
    /// The program exits for it.
    pub is_fatal: bool,
    pub text: String,
    /// The whole line, with fields that `text` lacks.
    pub line: &'a str,
}

/// The errors among `lines`, the latest first.
pub fn latest_first<'a>(lines: &[&'a str]) -> impl Iterator<Item = ErrorLine<'a>> {
    (0..lines.len()).rev().filter_map(|place| {
        let line = lines[place];
        let next = lines.get(place + 1).copied().unwrap_or_default();
        let (is_fatal, text) = klog(line, next)
            .or_else(|| json(line))
            .or_else(|| logrus(line))
            .or_else(|| plain(line))?;
        Some(ErrorLine { is_fatal, text, line })
    })
}

/// The error for which the program last exited.
pub fn last_fatal(lines: &[&str]) -> Option<String> {
    latest_first(lines).find(|error| error.is_fatal).map(|error| error.text)
}

/// `E1231 08:34:33.925639  830 run.go:72] "command failed" err="…"`. An error of several lines starts
/// on the `next`, and only that one is taken: the others are usually a file's content.
fn klog(line: &str, next: &str) -> Option<(bool, String)> {
    let (header, body) = line.split_once("] ")?;
    let date = header.strip_prefix(['E', 'F'])?.get(..4)?;
    if !date.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let message = leading_string(body).unwrap_or_default();
    let is_fatal = header.starts_with('F') || FATAL_MESSAGES.contains(&message.as_str());
    if body.ends_with(" err=<") {
        return Some((is_fatal, next.to_owned()));
    }
    Some((is_fatal, field(body, "err").unwrap_or_else(|| body.to_owned())))
}

/// etcd's format, and that of Kubernetes with `--logging-format=json`.
fn json(line: &str) -> Option<(bool, String)> {
    let entry: Value = serde_json::from_str(line).ok()?;
    let message = entry["msg"].as_str()?;
    if let Some(error) = entry["err"].as_str() {
        return Some((FATAL_MESSAGES.contains(&message), error.to_owned()));
    }
    // etcd exits for a bad flag after a mere warning.
    let is_fatal = matches!(entry["level"].as_str()?, "fatal" | "panic")
        || message == "failed to verify flags";
    if is_fatal { Some((true, joined(message, entry["error"].as_str()))) } else { None }
}

/// `time="…" level=warning msg="failed to load plugin" error="…"`, from containerd and CRI-O.
fn logrus(line: &str) -> Option<(bool, String)> {
    let level = line.strip_prefix("time=")?.split_once(" level=")?.1.split(' ').next()?;
    if !matches!(level, "warning" | "error" | "fatal") {
        return None;
    }
    Some((level == "fatal", joined(&field(line, "msg")?, field(line, "error").as_deref())))
}

fn plain(line: &str) -> Option<(bool, String)> {
    if FATAL_PREFIXES.iter().any(|prefix| line.starts_with(prefix)) {
        return Some((true, line.strip_prefix("Error: ").unwrap_or(line).to_owned()));
    }
    // etcd up to 3.4 marks a critical line so.
    let (_time, text) = line.split_once(" C | ")?;
    Some((true, text.to_owned()))
}

fn joined(message: &str, error: Option<&str>) -> String {
    match error {
        Some(error) => format!("{message}: {error}"),
        None => message.to_owned(),
    }
}

/// The value in ` name="value"`.
fn field(line: &str, name: &str) -> Option<String> {
    leading_string(line.split_once(&format!(" {name}="))?.1)
}

/// The quoted string that `text` starts with. Go's usual escapes are those of JSON.
fn leading_string(text: &str) -> Option<String> {
    serde_json::Deserializer::from_str(text).into_iter().next()?.ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fatal(log: &str) -> Option<String> {
        last_fatal(&Vec::from_iter(log.lines()))
    }

    #[test]
    fn the_last_words_of_each_program_are_found_among_its_other_lines() {
        for (log, words) in [
            (
                r#"E1231 08:35:30.875950  1 run.go:72] "command failed" err="mode \"X\" is bad""#,
                r#"mode "X" is bad"#,
            ),
            ("F1231 08:36:24.088733  1 instance.go:232] no storage", "no storage"),
            ("Usage:\n  kube-scheduler [flags]\nError: unknown flag: --x", "unknown flag: --x"),
            ("flag provided but not defined: -x\nUsage:", "flag provided but not defined: -x"),
            ("2026-12-31 08:36:15.749779 C | etcdmain: no key", "etcdmain: no key"),
            (
                r#"{"level":"fatal","msg":"discovery failed","error":"no key"}"#,
                "discovery failed: no key",
            ),
            (
                r#"{"level":"warn","msg":"failed to verify flags","error":"bad"}"#,
                "failed to verify flags: bad",
            ),
            (r#"{"ts":1.5,"msg":"command failed","err":"no file"}"#, "no file"),
            (r#"time="2026" level=fatal msg="no storage""#, "no storage"),
            ("containerd: failed to load TOML", "containerd: failed to load TOML"),
        ] {
            let log = format!("Error: an earlier one\n{log}\nI1231 08:00:00.0 1 a.go:1] bye");
            assert_eq!(fatal(&log).as_deref(), Some(words));
        }
    }

    #[test]
    fn an_error_that_the_program_outlives_is_not_its_last_words() {
        let log = [
            r#"E1231 08:35:37.676326  990 controller.go:145] "Failed to ensure lease" err="refused""#,
            r#"time="2026" level=warning msg="failed to load plugin" error="no snapshotter""#,
            r#"time="2026" level=info msg="serving""#,
            r#"{"level":"warn","msg":"slow"}"#,
            "Flag [x] has been deprecated",
        ];
        let texts: Vec<_> = latest_first(&log).map(|error| error.text).collect();
        assert_eq!(texts, ["failed to load plugin: no snapshotter", "refused"]);
        assert_eq!(last_fatal(&log), None);
    }

    #[test]
    fn of_an_error_with_several_lines_only_the_first_is_taken() {
        let log = "E1231 08:34:29.834090  792 run.go:72] \"command failed\" err=<\n\tbad file\n\tkey: x\n >";
        assert_eq!(fatal(log).as_deref(), Some("\tbad file"));
    }
}
