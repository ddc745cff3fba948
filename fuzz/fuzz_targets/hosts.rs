//! An edit keeps every other line, and a second edit changes nothing.

#![no_main]

use nodekeeper_core::node::hosts::{with_name, without_name};

libfuzzer_sys::fuzz_target!(|hosts: &[u8]| {
    let name = "node.example".parse().unwrap();
    let edit = |hosts: &[u8]| with_name(hosts, [10, 0, 0, 5].into(), &name);
    let (once, others) = (edit(hosts), without_name(hosts));
    assert_eq!(edit(&once), once);
    let kept = without_name(&once);
    assert!(matches!(kept.strip_prefix(&others[..]), Some(b"" | b"\n")));
});
