//! Samples, what `/proc` says of a process, and the table of results.

use std::fs;
use std::time::Duration;

pub struct Table {
    missed: usize,
}

impl Table {
    pub fn start() -> Self {
        if !nodekeeper_tests::lab::is_inside() {
            println!("| What | Measured | Target | Met |\n|---|---|---|---|");
        }
        Self { missed: 0 }
    }

    pub fn note(&self, what: &str, measured: String) {
        println!("| {what} | {measured} | | |");
    }

    pub fn check(&mut self, what: &str, measured: String, target: &str, met: bool) {
        println!("| {what} | {measured} | {target} | {} |", if met { "yes" } else { "NO" });
        self.count(met);
    }

    /// For a part that has printed its own rows, in another process.
    pub fn count(&mut self, met: bool) {
        self.missed += usize::from(!met);
    }

    pub fn all_met(&self) -> bool {
        self.missed == 0
    }
}

/// Times in milliseconds, sorted.
pub struct Samples(Vec<f64>);

impl FromIterator<Duration> for Samples {
    fn from_iter<I: IntoIterator<Item = Duration>>(times: I) -> Self {
        let mut times: Vec<_> = times.into_iter().map(|time| time.as_secs_f64() * 1e3).collect();
        times.sort_by(f64::total_cmp);
        Self(times)
    }
}

impl Samples {
    pub fn quantile(&self, share: f64) -> f64 {
        self.0[((self.0.len() - 1) as f64 * share).round() as usize]
    }

    pub fn median(&self) -> f64 {
        self.quantile(0.5)
    }
}

impl std::fmt::Display for Samples {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let digits = usize::from(self.median() < 1000.0);
        let [least, median, most] = [0.0, 0.5, 1.0].map(|share| self.quantile(share));
        write!(f, "{median:.digits$} ms ({least:.digits$}-{most:.digits$}, {} runs)", self.0.len())
    }
}

/// The number after `key` in one of the process's files.
pub fn counter(pid: u32, file: &str, key: &str) -> u64 {
    let text = fs::read_to_string(format!("/proc/{pid}/{file}")).expect("a live process");
    let value = text.lines().find_map(|line| line.strip_prefix(key)?.split_whitespace().next());
    value.and_then(|value| value.parse().ok()).unwrap_or_else(|| panic!("no {key} in {file}"))
}

/// In units of 10^6 bytes.
pub fn megabytes(pid: u32, key: &str) -> f64 {
    counter(pid, "status", key) as f64 * 1024.0 / 1e6
}

/// Of all its threads, ended ones included, to the nanosecond.
pub fn cpu_time(pid: u32) -> Duration {
    let clock = nix::time::clock_getcpuclockid(nix::unistd::Pid::from_raw(pid.cast_signed()));
    clock.and_then(|clock| clock.now()).expect("the process's CPU clock").into()
}
