//! Keeps kubelet's client certificate valid, by running the renewal machine on kubelet's store.
//! Kubelet never waits for anything here that needs the API server.

mod enrollment;
mod gauges;
mod issue_watch;
mod kubelet_cas;
mod other_writers;
mod renewal_check;
mod serving_move;
mod trust_sync;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use nodekeeper_core::cert::assess::CertHealth;
use nodekeeper_core::cert::issuer::IssuerKind;
use nodekeeper_core::cert::renewal::{Event, Phase, Renewal};
use nodekeeper_core::cert::state::RenewalState;
use nodekeeper_core::config::Config;
use nodekeeper_core::identity::Identity;
use nodekeeper_core::join::cluster_start::ClusterStart;
use nodekeeper_core::name::NodeName;
use nodekeeper_core::node::naming;
use nodekeeper_core::status::condition::StepName;
use nodekeeper_core::{Fingerprint, Problem, Result};

use self::issue_watch::{IssueWatch, News};
use self::kubelet_cas::KubeletCaTracker;
use self::other_writers::{RemovalGrace, reason_to_wait};
use self::renewal_check::RenewalCheck;
use self::serving_move::{ServingMove, Subject};
use self::trust_sync::TrustSync;
use crate::host::UnreadableRecord;
use crate::node::access::has_other_approver;
use crate::node::credentials::KubeletCredentials;
use crate::node::enrollment::{DISCOVERY_FILE, ENROLL_MARK};
use crate::node::kubelet::EffectiveKubelet;
use crate::node::trust::Cluster;
use crate::node::{ca_issues, kubelet_trust, recovery};
use crate::pki::clocks::ClockReader;
use crate::pki::issuers::{CsrIssuer, Session, TemporaryIssuer};
use crate::pki::stores::KubeletStore;
use crate::pki::{self, Store};
use crate::runtime::{Context, Report, Request, Step, jitter};

#[derive(Default)]
pub struct Certificate {
    renewal: Renewal,
    is_state_loaded: bool,
    unreadable_state: UnreadableRecord,
    inbox: Inbox,
    session: Session,
    renewal_check: RenewalCheck,
    removal_grace: RemovalGrace,
    cluster_start: ClusterStart,
    kubelet_cas: KubeletCaTracker,
    trust_sync: TrustSync,
    issue_watch: IssueWatch,
    serving_move: ServingMove,
}

/// What the step has been told and has yet to act on. A run that has to wait leaves it for the next.
#[derive(Default)]
struct Inbox {
    /// `nodekeeper renew` was run.
    renew: bool,
    reloaded: bool,
    /// The last certificate that the node step has seen the API server refuse.
    refused: Option<Fingerprint>,
}

impl Inbox {
    fn receive(&mut self, cx: &Context) {
        self.renew |= cx.renew;
        self.reloaded |= cx.reloaded;
        for request in cx.requests {
            if let Request::CheckRefusedCertificate(fingerprint) = request {
                self.refused = Some(fingerprint.clone());
            }
        }
    }
}

/// The instance, and the name that its certificate is for.
#[derive(Clone, Copy)]
struct ThisNode<'a> {
    identity: &'a Identity,
    name: &'a NodeName,
}

impl Step for Certificate {
    fn reconcile(&mut self, cx: &Context) -> Report {
        self.inbox.receive(cx);
        let outcome = match enrollment::follow(cx) {
            Some(config) => self.enroll(&cx.with_config(config)),
            None => {
                self.cluster_start = ClusterStart::default();
                self.keep_valid(cx)
            }
        };
        let mut report = outcome.unwrap_or_else(|problem| super::kubelet_files_hang(cx, problem));
        enrollment::defer_to_join(cx, &mut report);
        report.warnings.extend(self.unreadable_state.warning::<RenewalState>(&cx.host.state));
        report.gauges.csr_created = self.renewal.state().pending.as_ref().map(|csr| csr.created);
        report.watch.push(ENROLL_MARK.into());
        report.watch.push(cx.config.kubelet.kubeconfig.to_path_buf());
        report
    }
}

impl Certificate {
    fn enroll(&mut self, cx: &Context) -> Result<Report> {
        let mut report = self.keep_valid(cx)?;
        enrollment::wait_for_cluster(cx, &mut self.cluster_start, &mut report);
        Ok(report)
    }

    /// It fails only if kubelet's files are on a mount that hangs.
    fn keep_valid(&mut self, cx: &Context) -> Result<Report> {
        let (Some(identity), Some(pin)) = (&cx.facts.identity, &cx.facts.name) else {
            return Ok(Report::waiting_for(StepName::Hostname));
        };
        let node = ThisNode { identity, name: &pin.name };
        let mut credentials = KubeletCredentials::read(cx.host, &cx.config.kubelet)?;
        self.load_state_once(cx, identity);
        if std::mem::take(&mut self.inbox.reloaded) {
            self.session = Session::default();
            self.renewal_check = RenewalCheck::default();
            self.issue_watch.ask_again();
            self.tell(Event::Reloaded);
        }
        let repeated = self.removal_grace.report_to_repeat(cx, &credentials, Instant::now())?;
        if let Some(report) = repeated {
            return Ok(report);
        }

        let mut report;
        if let Some(condition) = reason_to_wait(cx, &credentials, identity, node.name)? {
            // `nodekeeper renew` waits for another step, but takes any other condition as its answer.
            if !condition.is_blocked() {
                self.inbox.renew = false;
            }
            report = Report::new(condition, true);
        } else {
            let cluster = self.find_cluster(cx, &credentials);
            let unsaved = self.issue_watch.save(cx, identity).err();
            let mut store = KubeletStore::new(cx, identity, node.name, &cluster, credentials);
            report = match self.hold_join(cx, &cluster, &store.credentials) {
                Some(report) => report,
                None => self.renew(cx, node, &cluster, &mut store),
            };
            credentials = store.credentials;
            if self.watch_issues(cx, &cluster, &credentials, &mut report) == News::NewerIssue {
                // The report is of the old issue, whose expiry would end an `apply`.
                return Ok(Report { again: Duration::ZERO, ..self.keep_valid(cx)? });
            }
            report.warnings.extend(unsaved);
        }
        report.watch.extend(credentials.watched());
        report.watch.extend(configured_files(&cx.config));
        self.removal_grace.remember(&credentials, &report);
        Ok(report)
    }

    /// A node that is about to join asks for a newer issue first, so that kubelet starts with it.
    fn find_cluster(&mut self, cx: &Context, credentials: &KubeletCredentials) -> Result<Cluster> {
        let cluster = self.issue_watch.find_cluster(cx, credentials)?;
        if is_about_to_join(cx, credentials)
            && let Some(ca_end) = cluster.last_end()
            && self.issue_watch.ask_if_due(cx, &cluster, ca_end) == News::NewerIssue
        {
            return self.issue_watch.find_cluster(cx, credentials);
        }
        Ok(cluster)
    }

    fn hold_join(
        &self,
        cx: &Context,
        cluster: &Result<Cluster>,
        credentials: &KubeletCredentials,
    ) -> Option<Report> {
        if !is_about_to_join(cx, credentials) {
            return None;
        }
        self.issue_watch.hold_join(cx, cluster.as_ref().ok()?)
    }

    /// A joined node asks for a newer issue last, since kubelet may be waiting for a repair.
    fn watch_issues(
        &mut self,
        cx: &Context,
        cluster: &Result<Cluster>,
        credentials: &KubeletCredentials,
        report: &mut Report,
    ) -> News {
        let Ok(cluster) = cluster else { return News::Nothing };
        if credentials.kubeconfig().is_none() && !cx.config.cluster.join {
            return News::Nothing;
        }
        let ca_end = report.gauges.ca_expiry.or_else(|| cluster.last_end());
        let Some(ca_end) = ca_end else { return News::Nothing };
        let news = self.issue_watch.ask_if_due(cx, cluster, ca_end);
        self.issue_watch.add_to_report(cx, cluster, ca_end, report);
        news
    }

    fn load_state_once(&mut self, cx: &Context, identity: &Identity) {
        if self.is_state_loaded {
            return;
        }
        self.is_state_loaded = true;
        match cx.host.state.load::<RenewalState>() {
            Ok(stored) => {
                let own = stored.and_then(|stored| stored.of(&identity.instance_id));
                self.renewal = Renewal::new(own.unwrap_or_default());
            }
            Err(problem) => self.unreadable_state = UnreadableRecord::new(problem),
        }
    }

    /// Hands the machine an event that leads to no action before its next run.
    fn tell(&mut self, event: Event) {
        self.renewal.handle(event, pki::now(), jitter());
    }

    fn tell_news(&mut self) {
        if std::mem::take(&mut self.inbox.renew) {
            self.tell(Event::RenewRequested);
        }
        for event in self.renewal_check.collect(Instant::now()) {
            self.tell(event);
        }
        if let Some(fingerprint) = self.inbox.refused.take() {
            self.tell(Event::Presented { fingerprint, accepted: false });
        }
    }

    /// Renews the certificate if that is due, and then looks after what depends on it.
    fn renew(
        &mut self,
        cx: &Context,
        node: ThisNode,
        cluster: &Result<Cluster>,
        store: &mut KubeletStore,
    ) -> Report {
        self.tell_news();
        let mut report = self.run_machine(cx, cluster, store);
        if cx.config.cluster.report && cx.has_step(StepName::Node) {
            self.kubelet_cas.run(cx, node.identity, &store.credentials, &mut report.gauges);
        }
        self.check_next_renewal(cx, node, cluster, store, &mut report);
        // While the node enrolls, kubelet's trust is kubeadm's to write.
        if let Ok(cluster) = cluster
            && kubelet_trust::is_compared(&cx.config, cluster)
            && store.credentials.path != Path::new(DISCOVERY_FILE)
        {
            let credentials = &store.credentials;
            let kubelet = &EffectiveKubelet::read(cx.host, &cx.config.kubelet);
            self.trust_sync.run(cx, node.identity, cluster, credentials, kubelet, &mut report);
            if cx.config.cluster.ca.is_some() {
                let subject = Subject { node, cluster, credentials, kubelet };
                self.serving_move.run(cx, &subject, &mut report);
            }
        }
        report
    }

    fn run_machine(
        &mut self,
        cx: &Context,
        cluster: &Result<Cluster>,
        store: &mut KubeletStore,
    ) -> Report {
        let mut by_csr = CsrIssuer { cx, cluster, session: &mut self.session };
        let ca = || recovery::ca_signer(cx.host, &cx.config, &cluster.clone()?);
        let clocks = ClockReader::new(cx);
        let mut by_ca_key = TemporaryIssuer { ca, clocks: &|| clocks.read() };
        let renewals_before = self.renewal.renewals();
        let pki::Outcome { status, again } =
            pki::drive(cx, &mut self.renewal, store, &mut [&mut by_csr, &mut by_ca_key]);
        cx.count_renewals(self.renewal.renewals().saturating_sub(renewals_before));
        if *self.renewal.phase() == Phase::Idle {
            self.session = Session::default();
        }
        Report {
            warnings: status.warnings,
            working: status.is_working,
            again,
            gauges: gauges::of(&self.renewal, cx.now),
            ..Report::new(status.condition, true)
        }
    }

    /// While the certificate is usable, reports what would keep it from being replaced later.
    fn check_next_renewal(
        &mut self,
        cx: &Context,
        node: ThisNode,
        cluster: &Result<Cluster>,
        store: &KubeletStore,
        report: &mut Report,
    ) {
        let Some((_, assessment)) = self.renewal.last_seen() else { return };
        if !assessment.is_renewable || !assessment.health.is_usable() {
            return;
        }
        report.warnings.extend(recovery_warning(cx, node, cluster));

        // In both of these cases the machine is asking the server already.
        if *self.renewal.phase() != Phase::Idle || assessment.health == CertHealth::NotYetValid {
            return;
        }
        let Some(current) = assessment.fingerprint() else { return };
        let Some(pair) = store.pair(current) else { return };
        let has_other_approver =
            has_other_approver(&cx.config, self.renewal.state(), Some(current));
        self.renewal_check.run(cx, cluster, &pair, node, has_other_approver, report);
    }
}

fn is_about_to_join(cx: &Context, credentials: &KubeletCredentials) -> bool {
    cx.config.cluster.join && credentials.kubeconfig().is_none()
}

/// The files that the configuration names for this step.
fn configured_files(config: &Config) -> Vec<PathBuf> {
    let mut files = vec![config.certificate.bootstrap_kubeconfig.to_path_buf()];
    if let Some(ca_key) = &config.certificate.ca_key {
        files.push(ca_key.to_path_buf());
    }
    if let Some(ca) = &config.cluster.ca {
        files.push(ca.to_path_buf());
    }
    if config.cluster.sync_ca || config.control_plane.renew_ca {
        files.extend(ca_issues::local_files(config));
    }
    files
}

/// What can be told without a request about whether the node could recover from an expiry.
fn recovery_warning(cx: &Context, node: ThisNode, cluster: &Result<Cluster>) -> Option<Problem> {
    if let Ok(cluster) = cluster
        && cx.config.certificate.ca_key.is_some()
    {
        return recovery::ca_signer(cx.host, &cx.config, cluster).err();
    }
    let credentials = recovery::on_hand(cx.host, &cx.config);
    if credentials.is_empty() {
        return Some(recovery::no_recovery());
    }
    if credentials.contains(&IssuerKind::InstanceIdentity) {
        return naming::unprovable(node.name, &cx.config.node.name, node.identity);
    }
    None
}
