//! Kubelet's command line and configuration file: a flag that is removed is gone, and the rest
//! goes into an env file as one line.

#![no_main]

use nodekeeper_core::node::kubelet::{Args, Settings, env_line};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut parts = input.splitn(2, |byte| *byte == 0);
    let mut args = Args::split(&String::from_utf8_lossy(parts.next().unwrap_or_default()));
    Settings::default().with_file(parts.next().unwrap_or_default()).with_args(&args);

    args.remove("hostname-override");
    assert_eq!(args.node_name("os").unwrap().as_str(), "os");
    let line = env_line("ARGS", &args.0.join(" "));
    assert_eq!(line.find(char::is_control), Some(line.len() - 1));
});
