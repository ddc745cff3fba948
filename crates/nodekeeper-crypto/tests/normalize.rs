//! Which PEM is rewritten, and to what. The `readers` suite holds the same rules to Go and OpenSSL.

use nodekeeper_crypto::pki::{certificates, normalize};
use proptest::collection::vec;
use proptest::prelude::any;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed};

const CA: &str = include_str!("fixtures/pki/ca.crt");
const SEC1: &str = include_str!("fixtures/pki/sec1.key");
const PKCS1: &str = include_str!("fixtures/pki/pkcs1.key");
const ENCRYPTED: &str = include_str!("fixtures/pki/encrypted-legacy.key");

fn cleaned(saved: impl AsRef<[u8]>) -> Option<String> {
    let cleaned = normalize(saved.as_ref()).unwrap()?;
    assert_eq!(normalize(cleaned.expose()).unwrap(), None, "cleaning twice changes nothing");
    Some(String::from_utf8(cleaned.expose().to_vec()).unwrap())
}

#[test]
fn what_both_readers_load_is_left_alone() {
    let whole = [CA, SEC1, ENCRYPTED].concat();
    for saved in [
        whole.clone(),
        whole.replace('\n', "\r\n"),
        whole.replace('\n', " \t\n"),
        whole.trim_end().to_owned(),
        format!("\u{feff}# the cluster's CA\n{whole}\n\nthe end"),
        "no PEM here".to_owned(),
        "-----BEGIN PGP MESSAGE-----\n\nYWJj\nYWJj\n-----END PGP MESSAGE-----\n".to_owned(),
    ] {
        assert_eq!(cleaned(&saved), None, "{saved}");
    }
    assert_eq!(cleaned([b"caf\xe9\n", CA.as_bytes()].concat()), None);
}

#[test]
fn forgiven_forms_come_out_clean_with_their_comments() {
    let whole = format!("{CA}# next\n{SEC1}{ENCRYPTED}");
    for saved in [
        format!("\u{feff}{whole}"),
        whole.replace("-----BEGIN", "\u{feff}-----BEGIN"),
        whole.replace('\n', "\n  "),
        whole.replace('\n', "\r"),
        whole.replace("-----\n-----", "----------"),
        whole.replace("-----\n#", "----- #"),
    ] {
        assert_eq!(cleaned(&saved).as_ref(), Some(&whole), "{saved}");
    }
    let utf16: Vec<_> =
        format!("\u{feff}{whole}").encode_utf16().flat_map(u16::to_be_bytes).collect();
    assert_eq!(cleaned(utf16), Some(whole));
    for saved in [CA.replace('\n', " "), CA.replace('\n', "\n\n")] {
        assert_eq!(cleaned(saved).as_deref(), Some(CA));
    }
}

#[test]
fn a_key_gets_the_label_of_its_encoding() {
    assert_eq!(cleaned(PKCS1.replace("RSA PRIVATE", "PRIVATE")).as_deref(), Some(PKCS1));
    assert_eq!(cleaned(SEC1.replace("EC PRIVATE", "RSA PRIVATE")).as_deref(), Some(SEC1));
}

proptest::proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::with_cases(400) })]

    #[test]
    fn cleaning_keeps_the_certificates_whatever_blanks_and_prose_get_in(
        edits in vec((any::<Index>(), "[ \t\r\n\u{feff}\u{a0}]{1,3}|\n# a\n"), 0..6),
    ) {
        let mut lines: Vec<String> = [CA, ENCRYPTED, CA].concat().split_inclusive('\n').map(Into::into).collect();
        edits.into_iter().for_each(|(at, text)| lines.insert(at.index(lines.len()), text));
        let saved = lines.concat();
        match certificates(saved.as_bytes()) {
            Ok(before) => assert_eq!(certificates(cleaned(&saved).unwrap_or(saved).as_bytes()), Ok(before)),
            Err(_) => assert!(normalize(saved.as_bytes()).is_err()),
        }
    }
}

#[test]
fn damage_is_an_error_and_not_a_form() {
    for saved in [&CA[..200], &CA.replacen("MII", "M!I", 1)] {
        assert!(normalize(saved.as_bytes()).is_err(), "{saved}");
    }
}
