//! What the approver reads from a stranger: a proof has one spelling, and nothing in it can leave its
//! header. The same bytes are tried as a certificate request and as a caller's ARN.

#![no_main]

use nodekeeper_core::instance_identity::arn::Caller;
use nodekeeper_core::instance_identity::proof::Proof;
use nodekeeper_crypto::pki::read_request;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _ = read_request(bytes);
    let Ok(text) = std::str::from_utf8(bytes) else { return };
    assert!(Caller::parse(text).is_none_or(|caller| text.ends_with(caller.instance.as_str())));
    let Some(proof) = Proof::parse(text) else { return };
    assert_eq!(proof.annotation(), text);
    let in_authorization = [proof.access_key_id(), proof.signature(), &proof.amz_date()].concat();
    assert!(in_authorization.bytes().all(|byte| byte.is_ascii_alphanumeric()));
    assert!(proof.token().bytes().all(|byte| byte.is_ascii_graphic()));
});
