//! A kubeconfig that loads gives way only to another that does.

use nodekeeper_sim::{Login, Pair, Validity};
use nodekeeper_tests::Reporter;
use nodekeeper_tests::quick::Node;

use crate::{FILE, pair, refused};

#[test]
fn a_kubeconfig_that_is_cut_short_mismatched_or_expired_replaces_no_working_one() {
    let node = Node::new();
    let [old, new] = [(); 2].map(|()| pair(&node, Validity::fresh()));
    let embedding = |pair: &Pair| node.kubeconfig(Login::Embedded(pair));
    node.write("/srv/kubeconfig", embedding(&old));
    node.configure(crate::file("a", "/srv/kubeconfig", FILE));
    node.apply();

    let whole = embedding(&new);
    let before = |word| whole.rfind(word).unwrap();
    let end = whole.len();
    for cut in
        [5, before("users"), before("client-cert"), before("client-key"), end - 101, end - 102]
    {
        node.write("/srv/kubeconfig", &whole[..cut]);
        refused(&node, "kubeconfig-invalid").says("the old one stays");
    }
    node.write("/srv/kubeconfig", embedding(&Pair { key_pem: old.key_pem, ..new }));
    refused(&node, "kubeconfig-invalid").says("does not belong");
    node.write("/srv/kubeconfig", embedding(&pair(&node, Validity::expired())));
    refused(&node, "asset-expired");

    let with_token = node.kubeconfig(Login::Token("a-long-token"));
    for usable in [&whole, &with_token] {
        node.write("/srv/kubeconfig", usable);
        node.apply();
        assert_eq!(node.read(FILE), *usable);
    }
    node.write("/srv/kubeconfig", &with_token[..with_token.len() - 4]);
    refused(&node, "kubeconfig-invalid").says("cut short");
}

#[test]
fn a_working_kubeconfig_put_in_place_of_an_expired_one_stays() {
    let node = Node::new();
    let [expired, by_hand] = [Validity::expired(), Validity::fresh()]
        .map(|validity| node.kubeconfig(Login::Embedded(&pair(&node, validity))));
    node.write("/srv/kubeconfig", expired);
    node.configure(crate::file("a", "/srv/kubeconfig", FILE));
    node.apply();
    node.write(FILE, &by_hand);
    node.daemon().wait_for("assets", "degraded", "asset-overridden");
    assert_eq!(node.read(FILE), by_hand);
}
