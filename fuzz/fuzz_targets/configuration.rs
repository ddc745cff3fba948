//! A configuration is refused on one line, or `config show` prints one that means the same.

#![no_main]

use nodekeeper_core::config::{self, Layer};

fn layer(bytes: &[u8]) -> Layer {
    Layer { name: "fuzz.toml".into(), bytes: bytes.to_vec() }
}

libfuzzer_sys::fuzz_target!(|files: &[u8]| {
    let layers: Vec<_> = files.split(|byte| *byte == 0).take(4).map(layer).collect();
    match config::parse(&layers) {
        Ok(config) => {
            assert!(config.cloud_config.text().starts_with("[Global]\n"));
            assert_eq!(config::parse(&[layer(config.to_toml().as_bytes())]), Ok(config));
        }
        Err(problem) => assert!(!problem.message.contains(char::is_control)),
    }
});
