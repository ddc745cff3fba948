//! One look at etcd from a node that is not yet part of it.

use futures_util::future::join_all;
use nodekeeper_core::cert::clocks::{self, Clocks};
use nodekeeper_core::cert::info::{Subject, Usages};
use nodekeeper_core::cert::profile::CertProfile;
use nodekeeper_core::config::Config;
use nodekeeper_core::control_plane::shared_pki::ETCD_CA;
use nodekeeper_core::control_plane::turns::Health;
use nodekeeper_core::member_replacement::{Member, Probed};
use nodekeeper_core::node::kubeconfig::Blob;
use nodekeeper_core::{Problem, Reason, Result, Time};
use nodekeeper_crypto::pki::{self, Certificate, Pair, PrivateKey};
use nodekeeper_net::Url;
use nodekeeper_net::etcd::{Etcd, Membership};
use nodekeeper_net::kube::Client;

use crate::host::Host;
use crate::node::kubeconfig::{read_blob, read_certificates};

/// A client with a short certificate from etcd's shared CA, which is never written down.
pub fn client(host: &Host, config: &Config) -> Result<Etcd> {
    let Some(dir) = &config.control_plane.shared_pki else {
        let remedy = "set [control_plane] shared_pki";
        return Err(Problem::new(Reason::ConfigInvalid, "etcd's CA is not known", remedy));
    };
    let about = |problem: Problem| problem.about(format_args!("{} in {dir}", ETCD_CA.name));
    let cas = read_certificates(host, &Blob::File(dir.join(ETCD_CA.public))).map_err(about)?;
    let key = read_blob(host, &Blob::File(dir.join(ETCD_CA.key))).map_err(about)?;
    let key = PrivateKey::from_pem(key.expose()).map_err(about)?;
    let identity = sign_client(&cas, key).map_err(about)?;
    let trusted: String = cas.iter().map(Certificate::to_pem).collect();
    Ok(Etcd::new(trusted.into_bytes(), identity.to_pem()))
}

fn sign_client(cas: &[Certificate], ca_key: PrivateKey) -> Result<Pair> {
    // During a rotation the file has several CAs, in any order.
    let signer = cas.iter().filter(|ca| ca_key.matches(ca)).max_by_key(|ca| ca.not_after());
    let ca = Pair::new(signer.or(cas.first()).into_iter().cloned().collect(), ca_key)?;
    let now = Time::now_utc();
    let dates = clocks::temporary(None, &ca.leaf().info().dates, Clocks { own: now, imds: None })?;
    let profile = CertProfile {
        subject: Subject { common_name: Some("nodekeeper-join".into()), organizations: Vec::new() },
        sans: Vec::new(),
        usages: Usages { client: true, server: false },
        lifetime: None,
    };
    let key = PrivateKey::generate();
    let leaf = pki::sign(&ca, &key, &profile, dates.not_before, dates.not_after)?;
    Pair::new(pki::complete(vec![leaf], cas, now), key)
}

/// Every member, with how it has just answered.
pub async fn members(etcd: &Etcd, admin: &Client) -> Result<Vec<Probed>> {
    let members = list(etcd, &admin.etcd_endpoints().await?).await?;
    let probe = async |member: Member| Probed { response: etcd.probe(&member).await, member };
    Ok(join_all(members.into_iter().map(probe)).await)
}

struct View {
    membership: Membership,
    is_well: bool,
}

/// Takes the list of a member that is well, if there is one, since any other's may be stale.
async fn list(etcd: &Etcd, endpoints: &[Url]) -> Result<Vec<Member>> {
    let mut views = Vec::new();
    let mut failure = None;
    for outcome in join_all(endpoints.iter().map(|url| view(etcd, url))).await {
        match outcome {
            Ok(view) => views.push(view),
            Err(problem) => failure = Some(problem),
        }
    }
    let Some(best) = views.iter().max_by_key(|view| view.is_well) else {
        return Err(not_found(failure));
    };
    // A dead node's address may have gone to another cluster that has the same CA.
    if views.iter().any(|view| view.membership.cluster_id != best.membership.cluster_id) {
        return Err(Problem::new(
            Reason::EtcdUnchecked,
            "the addresses of etcd's pods lead to more than one etcd cluster",
            "delete the Nodes that are gone: see `kubectl -n kube-system get pods -l component=etcd -o wide`",
        ));
    }
    Ok(best.membership.members.clone())
}

async fn view(etcd: &Etcd, url: &Url) -> Result<View> {
    let membership = etcd.membership(url).await?;
    Ok(View { membership, is_well: etcd.health(url).await == Health::Well })
}

fn not_found(failure: Option<Problem>) -> Problem {
    let Some(failure) = failure else {
        return Problem::new(
            Reason::EtcdUnchecked,
            "no pod in kube-system gives etcd's address",
            "wait, or see `kubectl -n kube-system get pods -l component=etcd,tier=control-plane`",
        );
    };
    Problem::new(
        Reason::EtcdUnchecked,
        format!("no etcd member can be asked: {}", failure.message),
        "let this node reach port 2379 of the control-plane nodes, and check that etcd/ca.crt in \
         [control_plane] shared_pki is this cluster's",
    )
}
