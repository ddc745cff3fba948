//! Kubelet's command line and configuration file: a flag that is removed is gone, and the rest
//! goes into an env file as one line.

#![no_main]

use nodekeeper_core::node::kubelet::{Args, Layers, env_line};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut parts = input.splitn(2, |byte| *byte == 0);
    let mut args = Args::split(&String::from_utf8_lossy(parts.next().unwrap_or_default()));
    let (mut layers, file) = (Layers::default(), parts.next().unwrap_or_default());
    layers.add_file("/config.yaml".as_ref(), file);
    layers.add_drop_in("/a.conf".as_ref(), file);
    layers.with_args(&args);

    args.remove("hostname-override");
    assert_eq!(args.value("hostname-override"), None);
    let line = env_line("ARGS", &args.0.join(" "));
    assert_eq!(line.find(char::is_control), Some(line.len() - 1));
});
