//! No message but the one that was made with a data key opens with it.

#![no_main]

use nodekeeper_core::Secret;
use nodekeeper_crypto::envelope::{Envelope, MAX_DATA_KEYS};

macro_rules! fixture {
    ($name:literal) => {
        (fixture!($name, ".enc"), fixture!($name, ".key"))
    };
    ($name:literal, $kind:literal) => {
        include_bytes!(concat!(
            "../../crates/nodekeeper-crypto/tests/fixtures/envelopes/",
            $name,
            $kind
        ))
    };
}

/// Unsigned, since an altered message that is signed never gets as far as being opened.
const MADE: [(&[u8], &[u8]); 3] =
    [fixture!("unsigned-framed"), fixture!("unsigned-block"), fixture!("whole-frames")];

fn unhex(text: &[u8]) -> Secret {
    let byte = |digits| u8::from_str_radix(str::from_utf8(digits).unwrap(), 16).unwrap();
    Secret::new(text.trim_ascii().chunks(2).map(byte).collect::<Vec<_>>())
}

libfuzzer_sys::fuzz_target!(|message: &[u8]| {
    let Ok(envelope) = Envelope::parse(message.to_vec()) else { return };
    assert!((1..=MAX_DATA_KEYS).contains(&envelope.data_keys().len()));
    for (original, key) in MADE {
        assert_eq!(envelope.open(&unhex(key)).is_ok(), message == original);
    }
});
