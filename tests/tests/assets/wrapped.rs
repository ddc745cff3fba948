//! A key or certificate inside JSON, base64 or the like is refused, and the wrapping is named.

use base64::prelude::*;
use nodekeeper_sim::{Listen, Store, Validity};
use nodekeeper_tests::Reporter;
use nodekeeper_tests::quick::{BUCKET, Node};
use serde_json::json;

use crate::{DIR, KEY, LEDGER, file, gzip, in_dir, pair, refused, set};

/// The base64 between the BEGIN and END lines.
fn body(pem: &str) -> String {
    pem.lines().filter(|line| !line.starts_with("-----")).collect()
}

#[test]
fn a_wrapped_key_or_certificate_is_refused_at_the_first_install() {
    let node = Node::new();
    let good = pair(&node, Validity::fresh());
    let (key, certificate) = (&good.key_pem, &good.cert_pem);
    let public_key = certificate.replace("CERTIFICATE", "PUBLIC KEY");
    for (name, content, wrapping, remedy) in [
        ("sa.key", json!({ "key": key.replace('\n', " ") }).to_string(), "JSON", "by itself"),
        ("sa.key", json!(key).to_string(), "a JSON string", "jq -r"),
        ("sa.key", BASE64_STANDARD.encode(key), "base64", "not base64"),
        ("sa.key", body(key), "base64", "BEGIN and END lines"),
        ("sa.key", format!("'{key}'"), "quotes", "without the quotes"),
        ("sa.key", BASE64_STANDARD.encode(gzip(key)), "gzip inside base64", "not base64"),
        ("no-extension", key.replace('\n', r"\n"), "a string with escaped", "real line breaks"),
        ("ca.crt", body(certificate), "base64", "BEGIN and END lines"),
        ("ca.pem", format!("\"{certificate}{certificate}\""), "quotes", "without the quotes"),
        ("sa.pub", BASE64_STANDARD.encode(public_key), "base64", "not base64"),
    ] {
        node.configure(node.asset("a", &in_dir(name), &content));
        refused(&node, "pem-invalid")
            .says(&format!("wrapped in {wrapping}"))
            .says(remedy)
            .never_says("?field=")
            .never_says(&body(key)[40..60])
            .never_says(&content[60..80]);
    }
}

#[test]
fn a_wrapped_key_replaces_no_good_one_and_doctor_and_a_dry_run_say_why() {
    let node = Node::new();
    let key = pair(&node, Validity::fresh()).key_pem;
    node.configure(node.asset("a", KEY, &key));
    node.apply();
    node.upload("a.enc", BASE64_STANDARD.encode(&key));
    refused(&node, "wrapped in base64");
    for command in ["doctor", "apply --dry-run"] {
        node.run(command).exits(1).says("pem-invalid").says("wrapped in base64");
    }
}

#[test]
fn symmetric_keys_and_files_that_are_meant_to_embed_pem_are_installed_as_they_are() {
    let node = Node::new();
    let key = pair(&node, Validity::fresh()).key_pem;
    let raw: Vec<u8> = (200..232).collect();
    let files: [(&str, Vec<u8>); 7] = [
        ("raw.key", raw.clone()),
        ("base64.key", BASE64_STANDARD.encode(&raw).into()),
        ("der.key", BASE64_STANDARD.decode(body(&key)).unwrap()),
        ("jwk.key", json!({ "kty": "oct", "k": "c2VjcmV0" }).to_string().into()),
        ("ssh.pub", "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5 root@node\n".into()),
        ("account.json", json!({ "private_key": key }).to_string().into()),
        ("key.b64", BASE64_STANDARD.encode(&key).into()),
    ];
    for (name, content) in &files {
        node.s3.put(BUCKET, &format!("ssl/{name}"), content);
    }
    node.configure(set("s3://assets/ssl/"));
    node.apply();
    for (name, content) in &files {
        assert_eq!(std::fs::read(node.path(DIR).join(name)).unwrap(), *content, "{name}");
    }
}

#[test]
fn a_wrapped_key_that_an_older_version_installed_is_reported_and_left_in_place() {
    let node = Node::new();
    let key = pair(&node, Validity::fresh()).key_pem;
    let wrapped = BASE64_STANDARD.encode(&key);
    node.s3.put(BUCKET, "a", &wrapped);
    // Installed under a name that is not checked, and then renamed along with its record.
    node.configure(file("a", "s3://assets/a", "/etc/sa.b64"));
    node.apply();
    node.write(LEDGER, node.read(LEDGER).replace("/etc/sa.b64", "/etc/sa.key"));
    std::fs::rename(node.path("/etc/sa.b64"), node.path("/etc/sa.key")).unwrap();
    node.configure(file("a", "s3://assets/a", "/etc/sa.key"));

    let agent = node.daemon();
    agent.wait_until("the warning", |status| status.warning("pem-invalid").is_some());
    agent.wait_healthy();
    assert_eq!(node.read("/etc/sa.key"), wrapped);
    node.s3.put(BUCKET, "a", &key);
    agent.reload();
    agent.wait_until("the warning to end", |status| status.warning("pem-invalid").is_none());
    assert_eq!(node.read("/etc/sa.key"), key);
}

#[test]
fn a_wrapped_member_that_is_in_place_lets_its_set_rotate_until_it_changes() {
    let node = Node::new();
    let account = || json!({ "private_key": pair(&node, Validity::fresh()).key_pem }).to_string();
    let installed = account();
    node.write(&in_dir("gcp.key"), &installed);
    node.s3.put(BUCKET, "ssl/gcp.key", &installed);
    node.configure(set("s3://assets/ssl/"));
    for content in ["old", "new"] {
        node.s3.put(BUCKET, "ssl/other", content);
        node.apply().says("wrapped in JSON");
        assert_eq!(node.read(&in_dir("other")), content);
    }
    node.s3.put(BUCKET, "ssl/gcp.key", account());
    refused(&node, "pem-invalid").says("is not installed as");
}

#[test]
fn a_field_is_suggested_for_a_secret() {
    let node = Node::new();
    let store = Store::start(Listen::default());
    store.put("keys", json!({ "key": pair(&node, Validity::fresh()).key_pem }).to_string());
    node.configure(store.endpoints() + &file("a", "secretsmanager://keys", KEY));
    refused(&node, "pem-invalid").says("?field=");
}

#[test]
fn a_wrapped_key_beside_a_plain_certificate_is_refused_and_other_text_is_not() {
    let node = Node::new();
    let good = pair(&node, Validity::fresh());
    let (key, certificate) = (&good.key_pem, &good.cert_pem);
    let encoded = BASE64_STANDARD.encode(key);
    let bare_lines: Vec<_> = key.lines().filter(|line| !line.starts_with("-----")).collect();
    for content in [
        format!("{certificate}{encoded}\n"),
        format!("Key\n{encoded}\nCertificate\n{certificate}"),
        format!("{certificate}{}\n", bare_lines.join("\n")),
    ] {
        node.configure(node.asset("a", &in_dir("tls.pem"), content));
        refused(&node, "pem-invalid").says("wrapped in base64");
    }
    let (rule, digest) = ("=".repeat(60), "0f".repeat(32));
    let commented = format!("Leaf\n{rule}\n{certificate}# was {encoded}\n{digest}\n{key}");
    node.configure(node.asset("a", &in_dir("tls.pem"), &commented));
    node.apply();
    assert_eq!(node.read(&in_dir("tls.pem")), commented);
}
