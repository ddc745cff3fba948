//! What a process holds, according to `/proc`.

use std::fs;

use nodekeeper_tests::quick::Process;

/// A number from `/proc/PID/status`: a count, or KiB.
pub fn status(process: &Process, field: &str) -> u64 {
    let text = fs::read_to_string(format!("/proc/{}/status", process.pid())).unwrap();
    let line = text.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
    line.and_then(|line| line.split_whitespace().next()?.parse().ok()).unwrap()
}

pub fn descriptors(process: &Process) -> usize {
    fs::read_dir(format!("/proc/{}/fd", process.pid())).unwrap().count()
}

pub fn watches(process: &Process) -> usize {
    let entries = fs::read_dir(format!("/proc/{}/fdinfo", process.pid())).unwrap().flatten();
    let texts = entries.filter_map(|entry| fs::read_to_string(entry.path()).ok());
    texts.map(|text| text.matches("inotify wd:").count()).sum()
}
