//! The forms that ciphertext is saved in, and messages that the official `aws-encryption-cli`
//! made (see `fixtures/make-envelopes`).

use std::{collections::BTreeMap, io::Write};

use base64::{Engine, engine::general_purpose::STANDARD};
use nodekeeper_core::{Problem, Reason, Result, Secret};
use nodekeeper_crypto::{ciphertext::Ciphertext, envelope::Envelope, pki::Contents};
use proptest::{collection::vec, prelude::*, sample::Index, test_runner::RngSeed};

const LIMIT: usize = 1 << 16;
const MESSAGES: [(&str, usize); 8] = [
    ("default", 300),
    ("signed-framed", 300),
    ("signed-block", 300),
    ("unsigned-framed", 300),
    ("unsigned-block", 300),
    ("whole-frames", 256),
    ("empty", 0),
    ("two-regions", 300),
];

fn fixture(name: &str) -> (Vec<u8>, Secret) {
    let read = |kind| std::fs::read(format!("tests/fixtures/envelopes/{name}.{kind}")).unwrap();
    (read("enc"), Secret::new(hex::decode(read("key").trim_ascii()).unwrap()))
}

fn open(message: &[u8], key: &Secret) -> Result<Secret> {
    Envelope::parse(message.to_vec())?.open(key)
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn forms(raw: &[u8]) -> Vec<Vec<u8>> {
    let line = STANDARD.encode(raw);
    let wrapped: Vec<_> = raw.chunks(57).map(|chunk| STANDARD.encode(chunk)).collect();
    let arn = "arn:aws:kms:us-east-1:1:key/k";
    let json = format!("{{\r\n  \"CiphertextBlob\": \"{line}\",\r\n  \"KeyId\": \"{arn}\"\r\n}}");
    let texts = [
        line.trim_end_matches('=').to_owned(),
        format!("\u{feff}{}\r\n", wrapped.join("\r\n")),
        format!(" \"{line}\"\n"),
        format!("CiphertextBlob: {line}\nKeyId: {arn}\n"),
        format!("{line}\tSYMMETRIC_DEFAULT\t{arn}\n"),
        STANDARD.encode(gzip(raw)),
        STANDARD.encode(gzip(json.as_bytes())),
    ];
    let utf16 = format!("\u{feff}{json}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let others = [raw.to_vec(), gzip(raw), json.into_bytes(), utf16];
    texts.map(String::into_bytes).into_iter().chain(others).collect()
}

fn refusal(saved: &[u8]) -> Problem {
    Ciphertext::read(saved, LIMIT).unwrap_err()
}

#[test]
fn every_form_of_a_kms_blob_gives_the_blob() {
    let blob: Vec<u8> = [1, 2, 2, 0, 0x78].into_iter().chain(0..=200).collect();
    for form in forms(&blob) {
        assert!(matches!(Ciphertext::read(&form, LIMIT), Ok(Ciphertext::Kms(b)) if b == blob));
    }
}

#[test]
fn every_form_of_every_official_message_opens() {
    for (name, length) in MESSAGES {
        let (message, key) = fixture(name);
        let plaintext: Vec<u8> = (0..251).cycle().take(length).collect();
        for form in forms(&message) {
            let Ciphertext::Envelope(envelope) = Ciphertext::read(&form, LIMIT).unwrap() else {
                panic!("{name} was taken for a KMS blob");
            };
            assert_eq!(envelope.open(&key).unwrap().expose(), plaintext, "{name}");
        }
    }
}

#[test]
fn what_is_not_ciphertext_is_named_and_never_quoted() {
    let nested = (0..6).fold(vec![1, 2, 0xff], |bytes, _| gzip(&bytes));
    for (saved, expected) in [
        (&b" \r\n"[..], "empty"),
        (b"-----BEGIN PRIVATE KEY-----\nhunter2\n", "plain PEM"),
        (b"password: hunter2!", "neither base64"),
        (b"data: ENC[AES256_GCM,data:hunter2,iv:x,tag:y,type:str]\nsops:\n", "SOPS"),
        (&gzip(b"hunter2")[..14], "gzip"),
        (&[0xf0; 6145], "too long for a KMS ciphertext"),
        (&nested, "layers"),
        (&fixture("version-1").0, "version 1"),
    ] {
        let problem = refusal(saved);
        assert!(problem.message.contains(expected), "{problem}");
        assert!(!problem.remedy.is_empty() && !problem.to_string().contains("hunter2"));
    }
}

#[test]
fn gzip_stops_expanding_at_the_limit() {
    assert_eq!(refusal(&gzip(&[0; LIMIT + 1])).reason, Reason::LimitExceeded);
    assert_eq!(refusal(&gzip(&[0; LIMIT])).reason, Reason::CiphertextMalformed);
}

#[test]
fn a_change_to_any_byte_is_refused() {
    for (name, _) in MESSAGES {
        let (message, key) = fixture(name);
        for at in 0..message.len() {
            let mut altered = message.clone();
            altered[at] ^= 1 << (at % 8);
            assert!(open(&altered, &key).is_err(), "{name}, byte {at}");
        }
    }
}

#[test]
fn a_message_of_any_other_length_is_refused_before_kms_is_needed() {
    for (name, _) in MESSAGES {
        let (message, _) = fixture(name);
        for length in 0..message.len() {
            assert!(Envelope::parse(message[..length].to_vec()).is_err(), "{name}, {length} bytes");
        }
        assert!(Envelope::parse([&message[..], &[0]].concat()).is_err(), "{name}");
    }
}

#[test]
fn frames_cannot_be_swapped_even_with_their_numbers_corrected() {
    const FRAME: usize = 4 + 12 + 128 + 16;
    const LAST_FRAME: usize = 4 + 4 + 12 + 4 + 44 + 16;
    let (mut message, key) = fixture("unsigned-framed");
    let body = message.len() - LAST_FRAME - 2 * FRAME;
    message[body..body + 2 * FRAME].rotate_left(FRAME);
    assert!(open(&message, &key).unwrap_err().message.contains("frame 1 is out of order"));
    message.swap(body + 3, body + FRAME + 3);
    assert!(open(&message, &key).unwrap_err().message.contains("frame 1 does not verify"));
}

#[test]
fn another_data_key_fails_the_commitment() {
    let problem = open(&fixture("default").0, &fixture("empty").1).unwrap_err();
    assert!(problem.message.contains("committed"), "{problem}");
}

#[test]
fn the_required_context_must_be_part_of_the_message() {
    let envelope = Envelope::parse(fixture("signed-framed").0).unwrap();
    let require = |key: &str, value: &str| {
        envelope.require_context(&BTreeMap::from([(key.into(), value.into())]))
    };
    require("cluster", "prod").unwrap();
    assert!(require("cluster", "dev").unwrap_err().message.contains("but has \"prod\""));
    assert!(require("team", "a").unwrap_err().message.contains("no such entry"));
}

#[test]
fn data_keys_are_listed_up_to_a_limit() {
    let (mut message, _) = fixture("two-regions");
    let envelope = Envelope::parse(message.clone()).unwrap();
    let mut regions: Vec<_> =
        envelope.data_keys().iter().map(|key| key.key_arn.split(':').nth(3).unwrap()).collect();
    regions.sort_unstable();
    assert_eq!(regions, ["eu-west-1", "us-east-1"]);
    message[3 + 32 + 2] = 0xff;
    assert_eq!(refusal(&message).reason, Reason::LimitExceeded);
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_spliced_message_never_opens_and_no_reader_panics(
        which: Index, at: Index, removed in 0..40usize, inserted in vec(any::<u8>(), 0..40),
    ) {
        let (original, key) = fixture(which.get(&MESSAGES).0);
        let mut message = original.clone();
        let at = at.index(message.len());
        message.splice(at..(at + removed).min(original.len()), inserted);
        prop_assert_eq!(open(&message, &key).is_ok(), message == original);
        let _ = (Ciphertext::read(&message, LIMIT), Contents::read(&message));
    }
}
