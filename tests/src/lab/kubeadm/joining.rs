//! A cluster that workers join by their identity, and checks on a worker that joins by itself.

use nodekeeper_sim::{ACCESS_KEY_ID, ACCOUNT, Keys, SECRET_ACCESS_KEY, SESSION_TOKEN};
use serde_json::Value;

use super::{BUCKET, Launch, Member, Vpc, with_vpc_and};
use crate::Reporter;
use crate::lab::{Need, Release, eventually};

pub const UNIT: &str = "nodekeeper-join";
const RECORD: &str = "/var/lib/nodekeeper/join.json";

/// A control-plane node with the approver, whose manifests have been applied.
pub struct Cluster<'a> {
    pub vpc: &'a Vpc,
    pub control_plane: Member,
    /// The shipped `worker.yaml`, with the ticket filled in and the CA published.
    pub worker: Launch,
}

/// Runs `test` as [`with_vpc`](super::with_vpc) does, once the approver finds no fault.
pub fn with_cluster(control_plane: Launch, test: impl FnOnce(&mut Cluster)) {
    with_vpc_and(&[Need::Package(Release::Approver)], |vpc| {
        let role_keys = Keys {
            id: ACCESS_KEY_ID.into(),
            secret: SECRET_ACCESS_KEY.into(),
            token: SESSION_TOKEN.into(),
        };
        let role = format!("arn:aws:sts::{ACCOUNT}:assumed-role/control-plane/approver");
        vpc.sts.issue(&role_keys, &role);
        let control_plane =
            vpc.init(control_plane.with_approver_at(&vpc.sts.url(), &vpc.ec2.url()));

        let ticket = control_plane.sh("umask 077
             nodekeeper-approver manifests >ticket.yaml
             kubectl apply --filename ticket.yaml >/dev/null
             sed -n 's/^# The ticket: //p' ticket.yaml");
        eventually("the approver finds no fault", || {
            control_plane.try_sh("nodekeeper-approver doctor")
        });
        vpc.s3.put(BUCKET, "pki/ca.crt", control_plane.read("/etc/kubernetes/pki/ca.crt"));
        let worker = Launch::enrolling_worker().replacing("abcdef.0123456789abcdef", &ticket);
        test(&mut Cluster { vpc, control_plane, worker });
    });
}

impl Cluster<'_> {
    /// A worker from the shipped user-data that has yet to be started.
    pub fn create_worker(&self) -> Member {
        self.vpc.create(&self.control_plane, self.worker.clone())
    }

    /// A further control-plane node, which runs the approver too.
    pub fn join_control_plane(&self, launch: Launch) -> Member {
        let launch = launch.with_approver_at(&self.vpc.sts.url(), &self.vpc.ec2.url());
        self.vpc.join_control_plane(&self.control_plane, launch)
    }
}

/// The stage in the worker's record of its join. The worker may be on or off.
pub fn stage(worker: &Member) -> Result<String, String> {
    let text = std::fs::read_to_string(worker.path(RECORD)).map_err(|error| error.to_string())?;
    let record: Value = serde_json::from_str(&text).map_err(|error| error.to_string())?;
    record["data"]["stage"].as_str().map(str::to_owned).ok_or(text)
}

#[track_caller]
pub fn await_stage(worker: &Member, wanted: &str) {
    eventually(&format!("the join to be {wanted}"), || {
        let stage = stage(worker)?;
        if stage == wanted { Ok(()) } else { Err(stage) }
    });
}

/// Waits until the unit has run during this boot, and has ended well.
#[track_caller]
pub fn await_unit_end(worker: &Member) {
    worker.await_journal(UNIT, "Deactivated successfully");
}

/// Waits until this instance is a Ready Node and its agent has found no fault. Returns the Node.
#[track_caller]
pub fn await_joined(worker: &Member) -> Value {
    await_stage(worker, "joined");
    await_unit_end(worker);
    let node = worker.await_ready();
    assert_eq!(node["spec"]["providerID"], worker.imds.instance().provider_id());
    worker.await_heartbeat();
    worker.wait_all_ok();
    assert_eq!(worker.get("/healthz").code, 200);
    node
}

/// Cuts the power of a worker that is starting, once kubeadm has written `file`.
#[track_caller]
pub fn cut_power_after(worker: &mut Member, file: &str) {
    eventually(&format!("kubeadm writes {file}"), || worker.path(file).metadata());
    worker.cut_power();
    assert_eq!(stage(worker).as_deref(), Ok("kubeadm-running"));
}
