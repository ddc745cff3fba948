//! IMDS: tokens, identity and each way of refusing.

use nodekeeper_core::Reason;
use nodekeeper_sim::{Fault, Instance};

use super::{Cloud, fails};
use crate::Service;
use crate::aws::Imds;

fn tokens_asked(cloud: &Cloud) -> usize {
    cloud.imds.requests().iter().filter(|request| request.method == "PUT").count()
}

#[tokio::test]
async fn identity_costs_one_token_and_three_reads() {
    let cloud = Cloud::new();
    let identity = cloud.metadata().primary_identity().await.unwrap();
    assert_eq!(identity.provider_id(), Instance::default().provider_id());
    assert_eq!((identity.ipv4, identity.ipv6), (Instance::default().ipv4, None));
    assert_eq!(identity.imds_hostname, Some(Instance::default().private_dns_name()));
    assert_eq!(cloud.counters.snapshot(), [(Service::Imds, None, 4)]);
}

#[tokio::test]
async fn a_401_costs_one_new_token_however_many_reads_met_it() {
    let cloud = Cloud::new();
    let imds = cloud.metadata();
    let first = imds.identity().await.unwrap();
    cloud.imds.expire_tokens();
    assert_eq!(imds.identity().await, Ok(first));
    assert_eq!(tokens_asked(&cloud), 2);
}

#[tokio::test]
async fn each_refusal_has_its_reason_and_repeats_no_body() {
    for (rule, reason) in [
        (Fault::reply(401, "<html>hush").on("document"), Reason::BadReply),
        (Fault::reply(403, "hush").on("token"), Reason::ImdsDisabled),
        (Fault::reply(429, "hush").on("ipv6"), Reason::Throttled),
        (Fault::reply(503, "hush").on("token"), Reason::ServiceUnavailable),
        (Fault::reply(404, "hush").on("document"), Reason::BadReply),
        (Fault::reply(200, "hush hush").on("token"), Reason::BadReply),
        (Fault::Nonsense.on("local-hostname"), Reason::BadReply),
        (Fault::Endless.on("document"), Reason::BadReply),
    ] {
        let cloud = Cloud::new();
        cloud.imds.inject(rule);
        let host = cloud.imds.addr().to_string();
        // A value that not every node needs fails only itself.
        let unknown = cloud.metadata().identity().await.map(|identity| identity.unknown);
        let outcome =
            unknown.and_then(|unknown| unknown.hostname.or(unknown.ipv6).map_or(Ok(()), Err));
        let problem = fails(outcome, reason, &["IMDS", &host]);
        assert!(!problem.message.contains("hush"), "{problem}");
    }
}

#[tokio::test]
async fn a_lost_token_names_the_hop_limit_and_nothing_is_read_without_one() {
    let cloud = Cloud::new();
    cloud.imds.lose_token_replies();
    fails(cloud.metadata().identity().await, Reason::ImdsHopLimit, &["hop limit"]);
    assert_eq!((tokens_asked(&cloud), cloud.imds.requests().len()), (1, 1));
}

#[tokio::test]
async fn a_missing_profile_is_named_and_found_once_it_is_attached() {
    let cloud = Cloud::new();
    let imds = cloud.metadata();
    cloud.imds.update(|instance| instance.role = None);
    fails(imds.role().await, Reason::NoInstanceProfile, &["instance profile"]);
    cloud.imds.update(|instance| instance.role = Some("worker+a@b".into()));
    assert_eq!(imds.role().await.unwrap(), "worker+a@b");
}

#[tokio::test]
async fn the_second_address_is_tried_only_when_the_first_cannot_be_reached() {
    let (first, second) = (Cloud::new(), Cloud::new());
    let urls = [first.imds.url(), second.imds.url()];
    let imds = Imds::at(&[&urls[0], &urls[1]], &first.options, first.counters.clone()).unwrap();
    first.imds.inject(Fault::reply(403, "").once());
    fails(imds.identity().await, Reason::ImdsDisabled, &[]);
    imds.identity().await.unwrap();
    assert!(second.imds.requests().is_empty());

    // The pause lets the pool see its connections close.
    let stop = async |cloud: &Cloud| {
        cloud.imds.stop();
        tokio::time::sleep(std::time::Duration::from_millis(100)).await;
    };
    stop(&first).await;
    imds.identity().await.unwrap();
    assert_eq!(tokens_asked(&second), 1);
    stop(&second).await;
    let hosts = [first.imds.addr().to_string(), second.imds.addr().to_string()];
    fails(imds.identity().await, Reason::ImdsUnreachable, &[&hosts[0], &hosts[1]]);
}
