//! Whatever is read from a PEM file can be written out and read back as the same, and cleaning
//! it keeps its certificates.

#![no_main]

use nodekeeper_core::cert::verification::Purpose;
use nodekeeper_crypto::pki::{
    Contents, Pair, PrivateKey, certificates, issuer_in, normalize, verify,
};

libfuzzer_sys::fuzz_target!(|pem: &[u8]| {
    if let Ok(pair) = Pair::from_pem(pem, pem) {
        assert!(pair.key().matches(pair.leaf()));
    }
    if let Ok(Some(cleaned)) = normalize(pem) {
        assert_eq!(normalize(cleaned.expose()), Ok(None));
        assert_eq!(certificates(cleaned.expose()).ok(), certificates(pem).ok());
    }
    let Ok(Some(contents)) = Contents::read(pem) else { return };
    for certificate in &contents.certificates {
        let again = certificates(certificate.to_pem().as_bytes()).unwrap();
        assert_eq!(again, std::slice::from_ref(certificate));
    }
    issuer_in(&contents.certificates, &contents.certificates);
    verify(&contents.certificates, &contents.certificates, Purpose::Server);
    if let Some(key) = contents.key {
        let again = PrivateKey::from_pem(key.to_pem().expose()).unwrap();
        assert_eq!(again.fingerprint(), key.fingerprint());
    }
});
