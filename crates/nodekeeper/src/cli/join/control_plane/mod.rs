//! One try at making this a control-plane node: by `kubeadm init`, or by a join in its turn.
//!
//! Nothing that kubeadm has made here is ever undone. Its etcd may be a voting member by then, and
//! to stop the second of two members ends the quorum. A later try runs kubeadm over the same files.

mod cluster;
mod etcd_member;
mod files;
mod lock;
mod shared_pki;
mod turn;

use std::path::Path;

use nodekeeper_core::cert::clocks::Clocks;
use nodekeeper_core::config::S3Object;
use nodekeeper_core::control_plane::shared_pki::CLUSTER_CA;
use nodekeeper_core::join::OwnNode;
use nodekeeper_core::join::control_plane::{Api, Command, Decision, Init, Lock, Situation};
use nodekeeper_core::join::kubeadm_config::{ClusterSettings, ControlPlaneConfiguration, Settings};
use nodekeeper_core::member_replacement::LocalEtcd;
use nodekeeper_core::name::NodeName;
use nodekeeper_core::{Problem, Reason, Result, Secret, Time};
use nodekeeper_crypto::pki;
use nodekeeper_net::kube::Client;

use self::cluster::Endpoint;
use self::etcd_member::{Joining, Room, lost_quorum, make_room};
pub(super) use self::files::{has_passed_preflight, is_set_up};
use self::lock::InitLock;
use self::shared_pki::{SharedCa, SharedFiles};
use self::turn::Turn;
use super::kubeadm::Invocation;
use super::{Joiner, attempt, now};
use crate::cli::enrollment::ANSWER_TIMEOUT;
use crate::cli::note;
use crate::host::FileSpec;
use crate::node::join::{KUBEADM_CONFIG, control_plane_config};
use crate::report::client::Client as Daemon;
use crate::runtime::runtime;

const KUBEADM_INIT_CONFIG: &str = "/run/nodekeeper/kubeadm-init.yaml";
const CLAIM_LENGTH: usize = 24;
/// The phases of `kubeadm init` that have been run once a cluster can be joined.
const FOUNDING_PHASES: [&str; 7] = [
    "certs",
    "kubeconfig",
    "etcd",
    "control-plane",
    "kubelet-start",
    "upload-config",
    "mark-control-plane",
];

/// What is read anew for each try.
struct Inputs {
    name: NodeName,
    clocks: Clocks,
    operators: ControlPlaneConfiguration,
    endpoint: Endpoint,
}

impl Joiner<'_> {
    pub(super) fn try_control_plane(&mut self) {
        if let Err(obstacle) = self.init_or_join() {
            self.machine.control_plane_waits(obstacle, now());
        }
    }

    /// The error says why kubeadm was not run.
    fn init_or_join(&mut self) -> Result<()> {
        let inputs = self.read_inputs()?;
        let (api, settings) = match inputs.endpoint.survey() {
            Ok(settings) => (Api::Serving, settings),
            Err(api) => (api, inputs.operators.cluster_settings()),
        };
        let has_etcd_data = files::has_etcd_data(self.host, &inputs.operators.cluster_settings())?;
        if has_etcd_data {
            self.machine.etcd_data_seen();
        }
        self.machine.api_seen(&api);
        self.save()?;
        self.ensure_lock();
        // A node that could not run kubeadm takes neither the lock nor a turn.
        let shared = SharedFiles::read(
            self.host,
            &self.config,
            &inputs.endpoint.ca,
            &settings,
            inputs.clocks,
        )?;
        shared.check_may_install(self.host)?;

        let progress = self.machine.record().control_plane.clone();
        let init_lock = self.config.kubeadm.init_lock.clone();
        let files_in_the_way =
            if self.is_resuming() { Vec::new() } else { files::in_the_way(self.host, &settings)? };
        let situation = Situation {
            progress: &progress,
            api: &api,
            init_lock: init_lock.as_ref(),
            has_etcd_data,
            files_in_the_way: &files_in_the_way,
        };
        self.act_on(&situation, &inputs, &shared, &settings)
    }

    fn act_on(
        &mut self,
        situation: &Situation,
        inputs: &Inputs,
        shared: &SharedFiles,
        settings: &ClusterSettings,
    ) -> Result<()> {
        match situation.decide() {
            Decision::Wait(obstacle) if matches!(situation.api, Api::NotUsable(_)) => {
                Err(self.cause_in_etcd(inputs, settings).unwrap_or(obstacle))
            }
            Decision::Wait(obstacle) => Err(obstacle),
            Decision::Join => self.join_in_turn(inputs, shared, settings),
            Decision::ClaimLock(object) => {
                self.init_by_lock(inputs, shared, situation, &object, |lock, word| lock.claim(word))
            }
            Decision::ReadLock(object) => {
                self.init_by_lock(inputs, shared, situation, &object, |lock, word| lock.read(word))
            }
        }
    }

    /// The join does not depend on it, so that an outage of S3 keeps no node from being replaced.
    fn ensure_lock(&mut self) {
        let Some(object) = &self.config.kubeadm.init_lock else { return };
        if !self.machine.record().control_plane.must_close(object) {
            return;
        }
        match self.init_lock(object).ensure() {
            Ok(()) => self.machine.lock_closed(object),
            Err(problem) => {
                if self.lock_failure != Some(problem.reason) {
                    self.lock_failure = Some(problem.reason);
                    note(problem);
                }
            }
        }
    }

    fn init_lock<'a>(&'a self, object: &'a S3Object) -> InitLock<'a> {
        InitLock { host: self.host, config: &self.config, object, instance: &self.instance }
    }

    fn read_inputs(&self) -> Result<Inputs> {
        self.config.check_can_join()?;
        let status = Daemon::status(self.host, ANSWER_TIMEOUT)?;
        let Some(name) = status.node_name.filter(|_| status.ready) else {
            let message = "the join waits for the node's name and its assets";
            return Err(Problem::new(Reason::NotJoined, message, "see `nodekeeper status`"));
        };
        let clocks = self.read_clocks();
        let operators = control_plane_config(self.host, &self.config)?;
        let kubeadms_dir = operators.cluster_settings().certificates_dir;
        let ca = SharedCa::read(self.host, &self.config, CLUSTER_CA, &kubeadms_dir, clocks)?;
        let endpoint = Endpoint::new(&self.config, ca, clocks)?;
        Ok(Inputs { name, clocks, operators, endpoint })
    }

    fn read_clocks(&self) -> Clocks {
        let probe =
            super::imds(self.host, &self.config).and_then(|imds| runtime()?.block_on(imds.probe()));
        let skew = probe.ok().and_then(|probe| probe.clock_skew);
        let own = Time::now_utc();
        Clocks { own, imds: skew.map(|skew| own - skew) }
    }

    fn init_by_lock(
        &mut self,
        inputs: &Inputs,
        shared: &SharedFiles,
        situation: &Situation,
        object: &S3Object,
        access: fn(&InitLock, &str) -> Result<Lock>,
    ) -> Result<()> {
        let mut invocation = self.invocation(inputs, Command::Init, KUBEADM_INIT_CONFIG)?;
        let claim = self.saved_claim()?;
        let lock = access(&self.init_lock(object), &claim)?;
        let init = situation.decide_by_lock(object, &lock)?;

        let mut skipped = self.phases_done(inputs, Command::Init);
        if init == Init::LastPhases {
            skipped.extend(FOUNDING_PHASES);
        }
        invocation.skip_phases(&skipped);
        let file = inputs.operators.render_init(&inputs.name, inputs.endpoint.url());
        self.write_config(KUBEADM_INIT_CONFIG, &file)?;
        self.run_for_control_plane(&invocation, shared, &inputs.operators.cluster_settings())
    }

    /// A lock whose answer is lost is known again by this word, so the word is on disk first.
    fn saved_claim(&mut self) -> Result<String> {
        let Some(word) = pki::random_word(CLAIM_LENGTH) else {
            let message = "the system gives no random numbers";
            return Err(Problem::new(Reason::NotJoined, message, "wait: it is tried again"));
        };
        let claim = self.machine.claim_or(word);
        self.save()?;
        Ok(claim)
    }

    fn join_in_turn(
        &mut self,
        inputs: &Inputs,
        shared: &SharedFiles,
        settings: &ClusterSettings,
    ) -> Result<()> {
        let mut invocation = self.invocation(inputs, Command::Join, KUBEADM_CONFIG)?;
        let turn = Turn::take(inputs.endpoint.administrator()?, &inputs.name, &mut self.turn_wait)?;
        self.await_room(inputs, settings, &turn)?;

        let mut skipped = self.phases_done(inputs, Command::Join);
        if self.has_working_kubelet(&inputs.endpoint.administrator()?, &inputs.name)? {
            skipped.push("kubelet-start");
        }
        invocation.skip_phases(&skipped);
        let discovery = inputs.endpoint.write_discovery_file(self.host, &inputs.name)?;
        let ours = Settings {
            discovery_file: discovery.path(),
            node_name: &inputs.name,
            ignored_check: settings.ignored_check(),
        };
        self.write_config(KUBEADM_CONFIG, &inputs.operators.render_join(&ours, settings))?;
        turn.confirm()?;
        self.run_for_control_plane(&invocation, shared, settings)
    }

    /// Fails while an etcd member or a Node is in the way.
    fn await_room(&self, inputs: &Inputs, settings: &ClusterSettings, turn: &Turn) -> Result<()> {
        match runtime()?.block_on(make_room(&self.joining(inputs, settings)?, turn)) {
            Room::Made => Ok(()),
            Room::NotYet(obstacle) => Err(obstacle),
        }
    }

    /// An API server whose etcd has no quorum only times out, or fails without saying why.
    fn cause_in_etcd(&self, inputs: &Inputs, settings: &ClusterSettings) -> Option<Problem> {
        runtime().ok()?.block_on(lost_quorum(&self.joining(inputs, settings).ok()?))
    }

    fn joining<'a>(
        &'a self,
        inputs: &'a Inputs,
        settings: &ClusterSettings,
    ) -> Result<Joining<'a>> {
        Ok(Joining {
            host: self.host,
            config: &self.config,
            admin: inputs.endpoint.administrator()?,
            name: &inputs.name,
            local_etcd: LocalEtcd::of(settings),
            clocks: inputs.clocks,
            is_resuming: self.is_resuming(),
        })
    }

    /// kubeadm refuses to start kubelet under the name of a Node that is Ready. The error says that
    /// such a Node is not of this node's making.
    fn has_working_kubelet(&self, admin: &Client, name: &NodeName) -> Result<bool> {
        if attempt::own_node(admin, name, &self.instance)? != OwnNode::Ready {
            return Ok(false);
        }
        if self.is_resuming() && attempt::has_kubelet_files(self.host, &self.config)? {
            return Ok(true);
        }
        Err(Problem::new(
            Reason::NodeReady,
            format!("there is a Node {name} already, and it is Ready"),
            "wait: the join goes on once it is not",
        ))
    }

    fn is_resuming(&self) -> bool {
        self.machine.record().attempt.is_some()
    }

    /// An earlier run has passed the preflight checks, and its own files and pods would fail them.
    fn phases_done<'a>(&self, inputs: &'a Inputs, command: Command) -> Vec<&'a str> {
        let mut phases = inputs.operators.skipped_phases(command);
        if self.is_resuming() {
            phases.push("preflight");
        }
        phases
    }

    fn invocation(&self, inputs: &Inputs, command: Command, file: &str) -> Result<Invocation> {
        let invocation = Invocation::with_file(command, file, inputs.operators.cri_socket(command));
        invocation.check_runtime(self.host, &self.config)?;
        Ok(invocation)
    }

    fn write_config(&self, path: &str, content: &Secret) -> Result<()> {
        self.host.files.write_own(Path::new(path), content.expose(), &FileSpec::PRIVATE)
    }

    /// Fails only before kubeadm starts. How that ends goes to the machine.
    fn run_for_control_plane(
        &mut self,
        invocation: &Invocation,
        shared: &SharedFiles,
        settings: &ClusterSettings,
    ) -> Result<()> {
        let host = self.host;
        if self.machine.record().has_left_mark {
            files::set_aside_damaged(host, settings)?;
        }
        shared.install(host)?;
        let attempt = files::begin(host)?;
        self.machine.control_plane_starts(invocation.command, attempt, now());
        self.save()?;

        let root = self.globals.root.as_deref();
        let mut is_only_kubeadm = true;
        let outcome = invocation.run(root, self.kubeadm_timeout, |pid| {
            is_only_kubeadm &= host.processes.kubeadm_other_than(pid).is_none();
            self.keep_progress(settings, is_only_kubeadm);
        });
        self.keep_progress(settings, is_only_kubeadm);
        let outcome = outcome
            .and_then(|()| attempt::check_has_kubeconfig(host, &self.config, invocation.command));
        match outcome {
            Ok(()) => self.machine.kubeadm_ended_well(now()),
            Err(problem) => self.machine.failed(problem, now()),
        }
        Ok(())
    }

    /// After a power cut etcd must come back by itself, since the quorum may need it. The record
    /// goes first, so that the files that outlast the cut are known as this attempt's.
    fn keep_progress(&mut self, settings: &ClusterSettings, is_only_kubeadm: bool) {
        if is_only_kubeadm && has_passed_preflight(self.host, self.machine.record()) == Ok(true) {
            self.machine.own_files_seen();
        }
        if self.machine.record().control_plane.has_made_files
            && files::has_etcd_data(self.host, settings) == Ok(true)
        {
            self.machine.etcd_data_seen();
        }
        // It is saved again when kubeadm has ended, and a failure counts then.
        let _ = self.save();
        files::flush(self.host, &self.config, settings);
    }
}
