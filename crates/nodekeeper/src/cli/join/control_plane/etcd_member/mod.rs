//! Just before a control-plane join: removes what an instance that is gone has left in the way.
//! Core's `member_replacement` decides; this looks, and performs.

mod evidence;

use std::net::IpAddr;
use std::time::{Duration, Instant};

use nodekeeper_core::cert::clocks::Clocks;
use nodekeeper_core::cert::profile::CertProfile;
use nodekeeper_core::config::Config;
use nodekeeper_core::control_plane::shared_pki::ETCD_CA;
use nodekeeper_core::identity::Identity;
use nodekeeper_core::instance_identity::decision::Answer;
use nodekeeper_core::instance_identity::queue::WriteStatus;
use nodekeeper_core::member_replacement::{
    LocalEtcd, Member, MemberStep, Newcomer, NodeStep, check_quorum, next_member_step,
    next_node_step,
};
use nodekeeper_core::name::NodeName;
use nodekeeper_core::{Problem, Reason, Result, Time};
use nodekeeper_net::Counters;
use nodekeeper_net::aws::{Aws, Imds, Options};
use nodekeeper_net::etcd::{Etcd, Removal};
use nodekeeper_net::kube::Client;

use self::evidence::Sources;
use super::cluster::sign;
use super::files;
use super::shared_pki::SharedCa;
use super::turn::Turn;
use crate::cli::note;
use crate::host::Host;
use crate::node::control_plane::etcd_members;
use crate::node::identity::aws_options;
use crate::node::trust::bundle_pem;

/// No removal starts later than this, so that the caller's turn outlasts it.
const TIME_LIMIT: Duration = Duration::from_secs(60);
/// Lets the members apply a change, or get over the last one.
const PAUSE: Duration = Duration::from_secs(1);

pub struct Joining<'a> {
    pub host: &'a Host,
    pub config: &'a Config,
    pub admin: Client,
    pub name: &'a NodeName,
    pub local_etcd: Option<LocalEtcd>,
    pub clocks: Clocks,
    /// An earlier `kubeadm join` on this instance may have added a member.
    pub is_resuming: bool,
}

#[must_use]
pub enum Room {
    Made,
    NotYet(Problem),
}

/// The turn keeps other nodes from changing etcd's members meanwhile.
pub async fn make_room(joining: &Joining<'_>, turn: &Turn) -> Room {
    match try_make_room(joining, turn).await {
        Ok(()) => Room::Made,
        Err(problem) => Room::NotYet(problem),
    }
}

/// `None` if etcd has a quorum, or if that cannot be told. It changes nothing, and needs no turn.
pub async fn lost_quorum(joining: &Joining<'_>) -> Option<Problem> {
    let etcd = etcd_client(joining, joining.local_etcd.as_ref()?).ok()?;
    check_quorum(&etcd_members::find(&etcd, &joining.admin).await.ok()?).err()
}

async fn try_make_room(joining: &Joining<'_>, turn: &Turn) -> Result<()> {
    // A role for the assets may be another account's, whose EC2 knows nothing of this VPC.
    let options = Options { assume_role: None, ..aws_options(joining.host, joining.config)? };
    let imds = Imds::new(&options, Counters::default())?;
    let identity = imds.primary_identity().await?;
    let newcomer = newcomer(joining, &identity)?;
    let aws = Aws::new(&options, imds, identity.region, Counters::default());
    let sources = Sources { aws: &aws, admin: &joining.admin, newcomer: &newcomer };
    // The Node goes last, since it is evidence on the member.
    if let Some(local_etcd) = &joining.local_etcd {
        remove_dead_members(&etcd_client(joining, local_etcd)?, local_etcd, &sources, turn).await?;
    }
    free_the_name(&sources, turn).await
}

/// A client with a short certificate from etcd's shared CA, which is never written down.
fn etcd_client(joining: &Joining, local: &LocalEtcd) -> Result<Etcd> {
    let Joining { host, config, clocks, .. } = *joining;
    let ca = SharedCa::read(host, config, ETCD_CA, &local.certificates_dir, clocks)?;
    let identity = sign(&ca.signer, &CertProfile::joining_administrator(), clocks)?;
    Ok(Etcd::new(bundle_pem(&ca.bundle), identity.to_pem()))
}

fn newcomer(joining: &Joining, identity: &Identity) -> Result<Newcomer> {
    let mut addresses = Vec::new();
    addresses.extend(identity.ipv4.map(IpAddr::V4));
    addresses.extend(identity.ipv6.map(IpAddr::V6));
    let has_etcd_data = match &joining.local_etcd {
        Some(etcd) => joining.host.files.exists(&etcd.data_dir.join("member"))?,
        None => false,
    };
    Ok(Newcomer {
        name: joining.name.clone(),
        instance: identity.instance_id.clone(),
        addresses,
        peer_urls: files::own_peer_urls(joining.host)?,
        is_resuming: joining.is_resuming,
        has_etcd_data,
        may_replace: joining.config.kubeadm.replace_etcd_member,
    })
}

async fn remove_dead_members(
    etcd: &Etcd,
    local: &LocalEtcd,
    sources: &Sources<'_>,
    turn: &Turn,
) -> Result<()> {
    let started = Instant::now();
    let mut refusal = None;
    loop {
        let members = etcd_members::find(etcd, sources.admin).await?;
        let mut evidence = Answer::NotAsked;
        let (member, through, proof) = loop {
            match next_member_step(&members, local, sources.newcomer, &evidence) {
                MemberStep::Join => return Ok(()),
                MemberStep::Stop(problem) => return Err(problem),
                MemberStep::LookUp(silent) => evidence = sources.on_members(&silent).await,
                MemberStep::Remove { member, through, proof } => break (member, through, proof),
            }
        };
        if started.elapsed() > TIME_LIMIT {
            return Err(refusal.unwrap_or_else(|| out_of_time(&member)));
        }
        turn.confirm()?;
        if refusal.is_none() {
            // Said first, since the reply may be lost.
            note(format_args!("removing the etcd member {member}: it is silent, and {proof}"));
        }
        refusal = None;
        let about = |problem: Problem| problem.about(format_args!("the etcd member {member}"));
        match etcd.remove(member.id, &through).await.map_err(about)? {
            Removal::Done => note(format_args!("removed the etcd member {member}: {proof}")),
            Removal::AlreadyGone => note(format_args!("the etcd member {member} has gone already")),
            Removal::Refused(problem) => refusal = Some(about(problem)),
        }
        tokio::time::sleep(PAUSE).await;
    }
}

fn out_of_time(member: &Member) -> Problem {
    let message = format!("there was no time left to remove the etcd member {member}");
    Problem::new(Reason::EtcdMemberInTheWay, message, "wait: it is tried again")
}

async fn free_the_name(sources: &Sources<'_>, turn: &Turn) -> Result<()> {
    let name = &sources.newcomer.name;
    let Some(node) = sources.admin.node(name.as_str()).await? else { return Ok(()) };
    let mut evidence = Answer::NotAsked;
    let deletion = loop {
        match next_node_step(&node, sources.newcomer, &evidence, Time::now_utc()) {
            NodeStep::Join => return Ok(()),
            NodeStep::Stop(problem) => return Err(problem),
            NodeStep::LookUp(instance) => evidence = sources.on_node(instance).await,
            NodeStep::Delete(deletion) => break deletion,
        }
    };
    turn.confirm()?;
    if sources.admin.delete_node(&deletion).await? == WriteStatus::Done {
        note(format_args!("deleted the Node {name}: {}", deletion.why.message));
    }
    // A finalizer may hold it, or another may have taken its place.
    if sources.admin.node(name.as_str()).await?.is_none() {
        return Ok(());
    }
    Err(Problem::new(
        Reason::NodeTerminating,
        format!("an earlier Node {name} is still there"),
        format!("if that lasts, see the finalizers in `kubectl get node {name} -o yaml`"),
    ))
}
