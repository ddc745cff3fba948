//! Kubeconfigs, PEM and tokens as people really save them.

use base64::prelude::*;
use nodekeeper_sim::{BOOTSTRAP_TOKEN, Ca, Login, Validity};
use nodekeeper_tests::Reporter;
use nodekeeper_tests::quick::{BOOTSTRAP_KUBECONFIG, BUCKET, CURRENT_PAIR, KUBECONFIG, NAME, Node};
use serde_json::json;

use crate::{AS_BOOTSTRAPPER, AS_NODE, assert_renewed, joined, requesters, token_in_s3};

/// A byte-order mark, CRLF, and no final newline.
fn as_notepad(text: &str) -> String {
    format!("\u{feff}{}", text.trim_end().replace('\n', "\r\n"))
}

#[track_caller]
fn assert_renews(node: &Node, requester: &str) {
    node.apply();
    assert_renewed(node);
    assert_eq!(requesters(node), [requester]);
}

#[test]
fn a_kubeconfig_saved_on_windows_or_with_comments_is_read_and_can_be_repointed() {
    let forms: [fn(&str) -> String; 3] = [
        as_notepad,
        |text| format!("---\n# by hand\n{}", text.replace('\n', "  \n\n")),
        |text| text.replace("preferences: {}", "preferences:\nextensions: null"),
    ];
    for form in forms {
        let node = Node::new();
        let pair = node.ca.node(NAME, Validity::due());
        node.write(KUBECONFIG, form(&node.kubeconfig(Login::Embedded(&pair))));
        assert_renews(&node, AS_NODE);
        node.run("renew").exits(0);
    }
}

#[test]
fn a_json_kubeconfig_with_several_contexts_and_relative_paths_is_read() {
    let node = Node::new();
    let pair = node.ca.node(NAME, Validity::due());
    node.write("/etc/kubernetes/pki/ca.crt", node.ca.cert_pem());
    node.write("/etc/ssl/node.crt", pair.cert_pem);
    node.write("/etc/kubernetes/node.key", pair.key_pem);
    let nowhere = nodekeeper_sim::ReservedPort::loopback();
    let kubeconfig = json!({
        "current-context": "node",
        "contexts": [
            { "name": "admin", "context": { "cluster": "other", "user": "admin" } },
            { "name": "node", "context": { "cluster": "main", "user": "node" } },
        ],
        "clusters": [
            { "name": "other", "cluster": { "server": format!("https://{}", nowhere.addr()) } },
            { "name": "main", "cluster": {
                "server": node.api.url() + "/", "certificate-authority": "pki/ca.crt",
            } },
        ],
        "users": [
            { "name": "admin", "user": { "token": "the-admins" } },
            { "name": "node", "user": {
                "client-certificate": "../ssl/node.crt", "client-key": "./node.key",
            } },
        ],
    });
    node.write(KUBECONFIG, format!("{kubeconfig:#}").replace("  ", "\t"));
    assert_renews(&node, AS_NODE);
    assert!(node.read(KUBECONFIG).contains("the-admins"));
    assert!(node.api.requests().iter().all(|request| request.bearer_token().is_none()));
}

#[test]
fn tls_server_name_is_what_the_servers_certificate_must_hold() {
    let with_name = |name: &str| {
        let (node, _) = joined(Validity::due());
        let line = format!("    tls-server-name: {name}\n    server:");
        node.write(KUBECONFIG, node.read(KUBECONFIG).replace("    server:", &line));
        node
    };
    assert_renews(&with_name("kubernetes"), AS_NODE);
    with_name("elsewhere").daemon().wait_for_reason(crate::STEP, "tls-failed");
}

#[test]
fn pem_with_windows_line_ends_text_around_it_or_the_key_first_is_read() {
    let forms: [fn(&str, &str) -> String; 4] = [
        |certificate, key| as_notepad(&format!("{certificate}{key}")),
        |certificate, key| format!("Bag Attributes\n  name: a\n{certificate}\nkey:\n{key}\n# end"),
        |certificate, key| format!("{key}{certificate}"),
        |certificate, key| format!("{certificate}{key}").replace('\n', " \n"),
    ];
    for form in forms {
        let node = Node::new();
        let pair = node.join(Validity::due());
        node.write(&node.follow(CURRENT_PAIR), form(&pair.cert_pem, &pair.key_pem));
        assert_renews(&node, AS_NODE);
    }
}

#[test]
fn rsa_and_sec1_keys_as_kubeadm_and_kubelet_write_them_are_used() {
    for key in [
        include_str!("../../../crates/nodekeeper-crypto/tests/fixtures/pki/pkcs1.key"),
        include_str!("../../../crates/nodekeeper-crypto/tests/fixtures/pki/sec1.key"),
    ] {
        let (node, _) = joined(Validity::due());
        node.install_pair(&node.ca.node_with_key(NAME, Validity::due(), key));
        assert_renews(&node, AS_NODE);
    }
}

#[test]
fn a_ca_bundle_is_searched_whole_as_during_a_rotation_of_the_ca() {
    let (node, _) = joined(Validity::due());
    let next = Ca::new("kubernetes");
    node.api.rotate_ca(&next);
    node.write(
        "/etc/ca.crt",
        as_notepad(&format!("next:\n{}{}", next.cert_pem(), node.ca.cert_pem())),
    );
    node.configure("cluster.ca = '/etc/ca.crt'");
    assert_renews(&node, AS_NODE);
    assert!(next.issued(&node.certificate()));
}

#[test]
fn a_token_with_a_newline_spaces_or_a_byte_order_mark_works() {
    let line = format!("{BOOTSTRAP_TOKEN}\n");
    for token in [line.clone(), format!("  {line}\n"), as_notepad(&line) + "\r\n"] {
        let (node, _) = joined(Validity::expired());
        node.configure(token_in_s3(&node, &token));
        assert_renews(&node, AS_BOOTSTRAPPER);

        let (node, _) = joined(Validity::expired());
        let kubeconfig = node.kubeconfig(Login::Token("T")).replace("token: T", "tokenFile: token");
        node.write(BOOTSTRAP_KUBECONFIG, kubeconfig);
        node.write("/etc/kubernetes/token", &token);
        assert_renews(&node, AS_BOOTSTRAPPER);
    }
}

#[test]
fn a_token_may_be_base64_ciphertext_with_a_context_or_a_local_file() {
    let (node, _) = joined(Validity::expired());
    let blob = node.kms.encrypt(BOOTSTRAP_TOKEN, &[("cluster", "prod")]);
    node.s3.put(BUCKET, "token.enc", BASE64_STANDARD.encode(blob) + "\n");
    node.configure(
        "[certificate.bootstrap_token]\nsource = 's3://assets/token.enc'\ncontext.cluster = 'prod'",
    );
    assert_renews(&node, AS_BOOTSTRAPPER);

    let (node, _) = joined(Validity::expired());
    node.write("/etc/token", BOOTSTRAP_TOKEN);
    node.configure("certificate.bootstrap_token.source = '/etc/token'");
    assert_renews(&node, AS_BOOTSTRAPPER);
}

#[test]
fn something_that_is_not_a_token_is_named_and_neither_sent_nor_shown() {
    for text in ["\n", &format!("kubeadm join api:6443 --token {BOOTSTRAP_TOKEN}")] {
        let (node, _) = joined(Validity::expired());
        node.configure(token_in_s3(&node, text));
        let output = node.run("apply --timeout 1h").exits(1);
        output.says("recovery-credential-invalid").never_says(BOOTSTRAP_TOKEN);
        assert_eq!(node.api.requests().len(), 0);
    }
}

#[test]
fn a_kubeconfig_in_utf_16_is_read_as_client_go_reads_it() {
    let (node, _) = joined(Validity::due());
    let text = as_notepad(&node.read(KUBECONFIG));
    node.write(KUBECONFIG, text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    assert_renews(&node, AS_NODE);
}
