//! One file: the forms that ciphertext is saved in, plain files, digests, modes and owners.

use base64::prelude::*;
use nodekeeper_sim::Denial;
use nodekeeper_tests::quick::{BUCKET, Node};

use crate::{FILE, file, gzip, refused};

#[test]
fn every_saved_form_is_decrypted_from_s3_and_from_the_disk() {
    let node = Node::new();
    let raw = node.kms.encrypt("secret\n", &[]);
    let (text, arn) = (BASE64_STANDARD.encode(&raw), node.kms.key_arn());
    let lines: Vec<_> = text.as_bytes().chunks(40).collect();
    let json = format!("{{\n    \"CiphertextBlob\": \"{text}\",\n    \"KeyId\": \"{arn}\"\n}}\n");
    let utf16 = format!("\u{feff}{text}\r\n").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let forms: [(_, Vec<u8>); _] = [
        ("base64", format!("{text}\n").into()),
        ("wrapped", lines.join(&b"\n"[..])),
        ("crlf", lines.join(&b"\r\n"[..])),
        ("bom", format!("\u{feff}  {text} ").into()),
        ("utf16", utf16),
        ("quoted", format!("\"{text}\"\n").into()),
        ("json", json.into()),
        ("yaml", format!("CiphertextBlob: {text}\nKeyId: {arn}\n").into()),
        ("columns", format!("{text}\tSYMMETRIC_DEFAULT\t{arn}\n").into()),
        ("gzip", gzip(&raw)),
        ("gzip-base64", BASE64_STANDARD.encode(gzip(&raw)).into()),
        ("raw", raw),
    ];
    let mut config = String::new();
    for (name, saved) in &forms {
        node.s3.put(BUCKET, &format!("{name}.enc"), saved);
        node.write(&format!("/srv/{name}.enc"), saved);
        for (side, base) in [("remote", "s3://assets"), ("local", "/srv")] {
            let (source, path) = (format!("{base}/{name}.enc"), format!("/{side}/{name}"));
            config += &file(&format!("{side}-{name}"), &source, &path);
        }
    }
    node.configure(config);

    node.apply();
    for (name, _) in forms {
        for path in [format!("/remote/{name}"), format!("/local/{name}")] {
            assert_eq!(
                (node.read(&path).as_str(), node.mode(&path)),
                ("secret\n", 0o600),
                "{path}"
            );
        }
    }
    assert_eq!(node.snapshot().under("/var").holding("secret\n"), [""; 0]);
}

#[test]
fn the_name_decides_what_is_decrypted_unless_decrypt_does() {
    let node = Node::new();
    node.s3.put(BUCKET, "plain", "cGxhaW4=");
    node.s3.put(BUCKET, "plain.enc", "as it is");
    node.configure(
        [
            file("plain", "s3://assets/plain", "/plain"),
            file("kept", "s3://assets/plain.enc", "/kept") + "decrypt = false\n",
            file("forced", &node.upload("blob", "forced"), "/forced") + "decrypt = true\n",
        ]
        .concat(),
    );
    node.apply();
    let installed = ["/plain", "/kept", "/forced"].map(|path| node.read(path));
    assert_eq!(installed, ["cGxhaW4=", "as it is", "forced"]);
    assert_eq!(node.kms.requests().len(), 1);
}

#[test]
fn what_is_not_ciphertext_is_named_unquoted_and_replaces_nothing() {
    let node = Node::new();
    node.configure(node.asset("a", FILE, "good"));
    node.apply();
    let blob = node.kms.encrypt("hunter2", &[]);
    let cases: [(&[u8], _, _); _] = [
        (b"", "ciphertext-malformed", "it is empty"),
        (b"-----BEGIN PRIVATE KEY-----\nhunter2\n", "ciphertext-malformed", "plain PEM"),
        (b"password: hunter2!", "ciphertext-malformed", "decrypt = false"),
        (b"data: ENC[AES256_GCM,data:hunter2]", "ciphertext-malformed", "SOPS"),
        (&gzip(&blob)[..30], "ciphertext-malformed", "cut short"),
        (&[0x81; 7000], "ciphertext-malformed", "aws-encryption-cli"),
        (&blob[..blob.len() - 1], "kms-invalid-ciphertext", "damaged"),
    ];
    for (saved, reason, words) in cases {
        node.s3.put(BUCKET, "a.enc", saved);
        refused(&node, reason).says("s3://assets/a.enc").says(words).never_says("hunter2");
    }
}

#[test]
fn an_sse_kms_object_is_read_as_plain_and_its_403_names_three_causes() {
    let node = Node::new();
    node.s3.put(BUCKET, "sse", "decrypted by S3");
    node.s3.deny(BUCKET, "sse", Denial::SseKms);
    node.configure(file("a", "s3://assets/sse", FILE));
    let output = refused(&node, "s3-access-denied").says("s3://assets/sse");
    output.says("s3:GetObject").says("SSE-KMS").says("kms:Decrypt").says("does not exist");

    node.s3.allow(BUCKET);
    node.apply();
    assert_eq!(node.read(FILE), "decrypted by S3");
    assert!(node.kms.requests().is_empty());
}

#[test]
fn sha256_pins_the_decrypted_content() {
    const OF_HELLO: &str = "5891b5b522d5df086d0ff0b110fbd9d21bb4fc7163af34d08286a2e846f6be03";
    let node = Node::new();
    let asset = node.asset("a", FILE, "hello\n");
    node.configure(format!("{asset}sha256 = \"{}\"", OF_HELLO.to_uppercase()));
    node.apply();
    assert_eq!(node.read(FILE), "hello\n");

    node.configure(format!("{asset}sha256 = \"{}\"", "0".repeat(64)));
    refused(&node, "checksum-mismatch").never_says(OF_HELLO);
    node.configure(format!("{asset}sha256 = \"{OF_HELLO}\""));
    node.upload("a.enc", "goodbye\n");
    refused(&node, "checksum-mismatch");
}

#[test]
fn a_missing_source_is_named() {
    let node = Node::new();
    node.s3.put(BUCKET, "other", "");
    for (source, reason) in [
        ("s3://assets/absent", "s3-no-such-object"),
        ("s3://absent/key", "s3-no-such-bucket"),
        ("/srv/absent", "source-missing"),
    ] {
        node.configure(file("a", source, FILE));
        refused(&node, reason).says(source);
    }
}

#[test]
fn a_new_mode_needs_no_kms_call_and_an_unknown_owner_is_named() {
    let node = Node::new();
    let asset = node.asset("a", FILE, "secret");
    node.configure(&asset);
    node.apply();
    node.configure(format!("{asset}mode = \"0640\""));
    node.apply();
    assert_eq!((node.mode(FILE), node.kms.requests().len()), (0o640, 1));

    node.configure(format!("{asset}owner = \"nobody-here\""));
    refused(&node, "unknown-owner").says("nobody-here");
}

#[test]
fn a_file_that_was_there_first_is_backed_up_once() {
    let node = Node::new();
    node.write(FILE, "the operator's");
    for version in ["first version", "second version"] {
        node.configure(node.asset("a", FILE, version));
        node.apply();
        assert_eq!(node.read(FILE), version);
    }
    let backup = format!("/var/lib/nodekeeper/backup{FILE}");
    assert_eq!((node.read(&backup).as_str(), node.mode(&backup)), ("the operator's", 0o600));
    assert_eq!(node.snapshot().holding("first version"), [""; 0]);
}

#[test]
fn a_dry_run_names_the_file_and_neither_writes_nor_shows_it() {
    let node = Node::new();
    node.configure(node.asset("a", FILE, "hunter2"));
    let before = node.snapshot().without("/run");
    node.run("apply --dry-run --timeout 50s").exits(0).says(FILE).never_says("hunter2");
    before.assert_same(&node.snapshot().without("/run"));
}
