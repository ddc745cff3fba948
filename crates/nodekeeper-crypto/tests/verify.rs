//! Go's rules, on chains that OpenSSL made (see `fixtures/make-chains`).

use nodekeeper_core::cert::profile::CertProfile;
use nodekeeper_core::cert::verification::{Purpose, Refusal, Verification};
use nodekeeper_crypto::pki::{self, Certificate, Pair, PrivateKey};
use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair};

struct Case {
    title: &'static str,
    /// `trusted`, or `refused: ` or `unknown: ` and a part of the reason.
    answer: &'static str,
    chain: Vec<Certificate>,
    roots: Vec<Certificate>,
}

fn cases() -> Vec<Case> {
    let read = |text: &'static str| {
        let mut lines = text.lines();
        let (chain, roots) = text.split_once("roots:").unwrap();
        Case {
            title: lines.next().unwrap(),
            answer: lines.next().unwrap(),
            chain: pki::certificates(chain.as_bytes()).unwrap(),
            roots: pki::certificates(roots.as_bytes()).unwrap(),
        }
    };
    include_str!("fixtures/chains.txt").split("case: ").skip(1).map(read).collect()
}

fn case(title: &str) -> Case {
    cases().into_iter().find(|case| case.title == title).unwrap()
}

fn fixture(name: &str) -> Vec<u8> {
    std::fs::read(format!("tests/fixtures/pki/{name}")).unwrap()
}

fn certificates(names: &[&str]) -> Vec<Certificate> {
    names.iter().flat_map(|name| pki::certificates(&fixture(name)).unwrap()).collect()
}

fn trusted(roots: &[Certificate]) -> Verification {
    Verification::Trusted(roots.iter().map(|root| root.fingerprint().clone()).collect())
}

#[test]
fn each_chain_gets_its_answer() {
    let mut wrong = Vec::new();
    for case in cases() {
        let (kind, reason) = match pki::verify(&case.chain, &case.roots, Purpose::Server) {
            Verification::Trusted(_) => ("trusted", String::new()),
            Verification::Refused(refusal) => ("refused", refusal.to_string()),
            Verification::Unknown(why) => ("unknown", why),
        };
        let (expected, part) = case.answer.split_once(": ").unwrap_or((case.answer, ""));
        if kind != expected || !reason.contains(part) {
            wrong.push(format!("{}: {kind}: {reason}", case.title));
        }
    }
    assert_eq!(wrong, Vec::<String>::new());
}

#[test]
fn every_signature_that_is_trusted_names_its_issuer_and_fails_once_it_is_damaged() {
    for case in cases() {
        if case.answer != "trusted" || case.chain == case.roots {
            continue;
        }
        assert!(pki::issuer_in(&case.chain, &case.roots).is_some(), "{}", case.title);
        let mut der = case.chain[0].der().to_vec();
        *der.last_mut().unwrap() ^= 1;
        let damaged = [&[Certificate::from_der(&der).unwrap()], &case.chain[1..]].concat();
        let answer = pki::verify(&damaged, &case.roots, Purpose::Server);
        assert_eq!(answer, Verification::Refused(Refusal::UnknownAuthority), "{}", case.title);
    }
}

#[test]
fn every_root_that_a_chain_leads_to_is_named_and_no_other() {
    let chain = certificates(&["client.crt", "intermediate.crt"]);
    let roots = certificates(&["ca-namesake.crt", "intermediate.crt", "ca.crt", "ca-extended.crt"]);
    assert_eq!(pki::verify(&chain, &roots, Purpose::Client), trusted(&roots[1..]));
    // Go goes no further than a root, even if another root signed it.
    assert_eq!(pki::verify(&chain[..1], &roots, Purpose::Client), trusted(&roots[1..2]));

    let Case { chain, roots, .. } = case("a bad issue of the root beside a good one");
    assert_eq!(pki::verify(&chain, &roots, Purpose::Server), trusted(&roots[1..]));
    let Case { chain, roots, .. } = case("a root for clients");
    assert_eq!(pki::verify(&chain, &roots, Purpose::Client), trusted(&roots));
}

#[test]
fn a_chain_is_completed_with_an_intermediate_but_never_with_a_root() {
    let Case { chain, roots, .. } = case("an intermediate signed with SHA-1");
    let (known, now) = ([&chain[1..], &roots].concat(), chain[0].not_before());
    assert_eq!(pki::complete(chain[..1].to_vec(), &known, now), chain);
    for title in ["a root signed with MD5", "P-224 -sha256"] {
        let Case { chain, roots, .. } = case(title);
        assert_eq!(pki::complete(chain.clone(), &roots, now), chain, "{title}");
    }
}

fn new_ca(key: &KeyPair) -> Pair {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let pem = params.self_signed(key).unwrap().pem();
    Pair::from_pem(pem.as_bytes(), key.serialize_pem().as_bytes()).unwrap()
}

#[test]
fn a_p521_ca_signs_again_for_a_key_that_we_cannot_sign_with() {
    let ca = new_ca(&KeyPair::generate_for(&rcgen::PKCS_ECDSA_P521_SHA512).unwrap());
    let key = PrivateKey::from_pem(&fixture("rsa-1024.key")).unwrap();
    let (from, to) = (ca.leaf().not_before(), ca.not_after());
    let profile = CertProfile::kubelet_client(&"a".parse().unwrap(), None);
    let old = pki::sign(&ca, &key, &profile, from, to).unwrap();
    let old = Pair::from_pem(old.to_pem().as_bytes(), &fixture("rsa-1024.key")).unwrap();
    let new = pki::sign_again(&ca, &old, from, to).unwrap();
    assert!(key.matches(&new));
    assert_eq!(pki::verify(&[new], ca.chain(), Purpose::Client), trusted(ca.chain()));

    let problem = pki::sign_again(&old, &old, from, to).unwrap_err();
    assert!(problem.message.contains("P-521, Ed25519, and RSA of 2048"), "{problem}");
}

#[test]
fn a_crowd_of_namesakes_ends_the_search_without_a_verdict() {
    let cas: Vec<_> = (0..102).map(|_| new_ca(&KeyPair::generate().unwrap())).collect();
    let roots: Vec<_> = cas.iter().map(|ca| ca.leaf().clone()).collect();
    let answer = pki::verify(&roots[..1], &roots[1..], Purpose::Server);
    assert!(matches!(answer, Verification::Unknown(_)), "{answer:?}");
}
