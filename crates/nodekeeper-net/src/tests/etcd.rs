//! Probes of an etcd member: only silence is taken for silence.

use nodekeeper_core::Secret;
use nodekeeper_core::member_replacement::{Member, MemberId, Response};
use nodekeeper_sim::{Ca, Fault, KubeApi, Listen, Validity};

use crate::etcd::Etcd;

fn client(ca: &Ca) -> Etcd {
    let identity = ca.client("test", "test", Validity::fresh()).pem();
    Etcd::new(ca.cert_pem().into(), Secret::new(identity))
}

#[tokio::test]
async fn a_stranger_at_a_members_address_is_neither_silent_nor_well() {
    let ca = Ca::new("etcd-ca");
    // Any TLS server will do, since every reply is given here.
    let server = KubeApi::start(Listen::default(), &ca);
    server.inject(Fault::reply(200, r#"{"header": {"member_id": "1"}}"#).on("/status"));
    server.inject(Fault::reply(200, r#"{"health": "true"}"#).on("/health").once());
    server.inject(Fault::reply(503, r#"{"health": "false"}"#).on("/health"));
    let member = |id| Member {
        id: MemberId(id),
        name: None,
        peer_urls: Vec::new(),
        client_urls: vec![server.url()],
        is_learner: false,
    };
    let etcd = client(&ca);
    assert!(matches!(etcd.probe(&member(2)).await, Response::Unchecked(_)));
    assert!(matches!(client(&Ca::new("other")).probe(&member(1)).await, Response::Unchecked(_)));
    assert_eq!(etcd.probe(&member(1)).await, Response::Well);
    assert!(matches!(etcd.probe(&member(1)).await, Response::Unwell(_)));
    for (error, expected) in [
        ("etcdserver: no leader", Response::Leaderless),
        ("alarm:NOSPACE", Response::Unwell("it reports alarm:NOSPACE".into())),
    ] {
        server.heal();
        let status = format!(r#"{{"header": {{"member_id": "1"}}, "errors": ["{error}"]}}"#);
        server.inject(Fault::reply(200, status).on("/status"));
        server.inject(Fault::reply(503, r#"{"health": "false"}"#).on("/health"));
        assert_eq!(etcd.probe(&member(1)).await, expected);
    }
    server.stop();
    assert_eq!(etcd.probe(&member(1)).await, Response::Silent);
}
