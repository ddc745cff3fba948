//! Workers in the shapes that other installers give them, with the shipped settings for each.
//! The installers themselves are not run.

mod cluster_api;
mod kubespray;

use nodekeeper_tests::lab::kubeadm::joining::with_cluster;
use nodekeeper_tests::lab::kubeadm::{Launch, with_vpc};

#[test]
fn a_kubespray_worker_heals_after_expiry_through_the_proxy_on_its_own_loopback() {
    with_vpc(|vpc| {
        // kubespray gives the API server these names.
        let names = "--apiserver-cert-extra-sans localhost,127.0.0.1 --pod-network-cidr";
        let control_plane =
            vpc.init(Launch::control_plane().replacing("--pod-network-cidr", names));
        let mut worker = kubespray::joins(vpc, &control_plane);
        kubespray::heals_after_expiry(&mut worker);
        kubespray::stays_down_after_expiry_without_the_agent(&mut worker);
    });
}

#[test]
fn cluster_api_workers_join_from_user_data_that_a_boothook_fetches() {
    with_cluster(Launch::control_plane(), |cluster| {
        cluster_api::joins_by_its_identity(cluster);
        cluster_api::joins_from_the_stock_template(cluster);
    });
}
