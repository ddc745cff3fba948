//! Whatever the wrapping, what comes out is within the limits and needs no more unwrapping.

#![no_main]

use nodekeeper_crypto::ciphertext::{Ciphertext, MAX_KMS_BLOB};

const LIMIT: usize = 1 << 16;

libfuzzer_sys::fuzz_target!(|saved: &[u8]| {
    if let Ok(Ciphertext::Kms(blob)) = Ciphertext::read(saved, LIMIT) {
        assert!((1..=MAX_KMS_BLOB).contains(&blob.len()));
        let again = Ciphertext::read(&blob, LIMIT);
        assert!(matches!(again, Ok(Ciphertext::Kms(same)) if same == blob));
    }
});
