//! Why a static pod of the control plane is down, from its own log or else from kubelet's.

use std::path::Path;
use std::time::Duration;

use super::error_line::{self, last_fatal};
use super::journal::Journal;
use super::quote::quote;
use crate::control_plane::component::Component;
use crate::control_plane::manifest::StaticPod;
use crate::node::own_servers::MIN_UPTIME;
use crate::{Problem, Reason, Time, text};

/// Kubelet's default.
pub const POD_LOGS: &str = "/var/log/pods";
/// Kubelet tries a pod again after five minutes at most.
const RECENT: Duration = Duration::from_secs(6 * 60);
/// How kubelet says that it cannot start a pod.
const NOT_STARTED: [&str; 3] =
    ["Error syncing pod", "MountVolume.SetUp failed", "Could not process manifest file"];

/// The components whose failure gives a fault this `reason`, the deepest first.
pub fn suspects(reason: Reason) -> &'static [Component] {
    use Component::{ApiServer, ControllerManager, Etcd, Scheduler};
    match reason {
        Reason::EtcdMemberDown | Reason::EtcdNoQuorum => &[Etcd],
        Reason::ApiServerDown => &[Etcd, ApiServer],
        Reason::StaticPodDown => &[ControllerManager, Scheduler],
        Reason::StaticPodMissing => &[Etcd, ApiServer, ControllerManager, Scheduler],
        _ => &[],
    }
}

/// Of the [`suspects`] that are `down`, those that the fault is about. Another may have just
/// recovered from an error of its own.
pub fn culprits(reason: Reason, mut down: Vec<DownPod>) -> Vec<DownPod> {
    if reason == Reason::ApiServerDown {
        down.retain(|pod| pod.component == Component::ApiServer || !pod.has_process);
    }
    if reason == Reason::StaticPodDown
        && let Some(first) = down.iter().position(|pod| !pod.has_process)
    {
        return vec![down.swap_remove(first)];
    }
    down
}

/// The end of the log of one start of a container.
pub struct ContainerLog {
    pub written: Time,
    pub text: String,
}

/// A component that has a manifest, and no process that has lasted.
pub struct DownPod<'a> {
    component: Component,
    pod: &'a StaticPod,
    node: &'a str,
    has_process: bool,
    /// What was logged before this is about an earlier manifest, or an earlier fault.
    since: Time,
}

impl<'a> DownPod<'a> {
    /// `None` if its process has the `uptime` of one that works.
    pub fn new(
        component: Component,
        pod: &'a StaticPod,
        node: &'a str,
        uptime: Option<Duration>,
        now: Time,
    ) -> Option<Self> {
        if uptime.is_some_and(|uptime| uptime >= MIN_UPTIME) {
            return None;
        }
        let since = pod.written.unwrap_or(Time::UNIX_EPOCH).clamp(now - RECENT, now);
        Some(Self { component, pod, node, has_process: uptime.is_some(), since })
    }

    pub fn component(&self) -> Component {
        self.component
    }

    /// How the names of its directories in [`POD_LOGS`] begin.
    pub fn log_dir_prefix(&self) -> String {
        format!("{}_{}-{}_", self.pod.namespace, self.pod.name, self.node)
    }

    /// `logs` are the container's, the latest first. While it is starting again, the error is in
    /// the one before.
    pub fn exit_cause(&self, reason: Reason, logs: &[ContainerLog]) -> Option<Problem> {
        let starts = if self.has_process { 2 } else { 1 };
        let mut recent = logs.iter().take(starts).filter(|log| log.written >= self.since);
        let error = recent.find_map(|log| self.exit_error(&messages(&log.text)))?;
        let mut message = format!("this node's {} exits: {}", self.component, quote(&error));
        if self.lacks_mount_for(&error) {
            message += "; its manifest mounts no volume at that path";
        }
        Some(Problem::new(reason, message, self.remedy(&format!("its log in {POD_LOGS}"))))
    }

    /// An API server that cannot reach etcd exits with a mere time-out. An earlier line says why.
    fn exit_error(&self, lines: &[&str]) -> Option<String> {
        let error = last_fatal(lines)?;
        if self.component == Component::ApiServer
            && error.contains("storage")
            && error.ends_with("context deadline exceeded")
            && let Some((_, why)) = lines.iter().find_map(|line| line.split_once("\"transport: "))
        {
            return Some(format!("it cannot reach etcd: {}", why.trim_end_matches('"')));
        }
        Some(error)
    }

    /// The file that `error` calls missing may well be on the node.
    fn lacks_mount_for(&self, error: &str) -> bool {
        let Some((before, _)) = error.split_once(": no such file") else { return false };
        let path = Path::new(before.rsplit(' ').next().unwrap_or_default());
        path.is_absolute() && !self.pod.containers[self.pod.main_container()].mounts(path)
    }

    /// For a pod that has logged no error yet. Kubelet replaces a pod whose manifest has changed.
    pub fn change_cause(&self, fault: &Problem) -> Option<Problem> {
        let written = self.pod.written.filter(|written| *written >= self.since)?;
        let message = format!(
            "{} was changed at {}, and {}",
            self.manifest(),
            text::timestamp(written),
            fault.message
        );
        let remedy = "check that change, unless the pod is back within a minute";
        Some(Problem::new(fault.reason, message, remedy))
    }

    /// `journal` is that of `kubelet`, which is a unit's name. An error is over if the container
    /// has written to its `logs` since.
    pub fn start_cause(
        &self,
        reason: Reason,
        logs: &[ContainerLog],
        kubelet: &str,
        journal: &Journal,
    ) -> Option<Problem> {
        if self.has_process {
            return None;
        }
        let names = [format!("{}-{}\"", self.pod.name, self.node), self.manifest() + "\""];
        let lines = journal.since(logs.iter().map(|log| log.written).fold(self.since, Time::max));
        let error = error_line::latest_first(&lines).find(|error| {
            names.iter().any(|name| error.line.contains(name))
                && NOT_STARTED.iter().any(|words| error.line.contains(words))
                && !error.line.contains("CrashLoopBackOff")
        })?;
        // A volume's error comes after kubelet's plans to try again.
        let cause = error.text.split_once(" Error: ").map_or(&*error.text, |(_, cause)| cause);
        let message = format!("kubelet cannot start {}: {}", self.component, quote(cause));
        Some(Problem::new(reason, message, self.remedy(&format!("`journalctl -u {kubelet}`"))))
    }

    fn remedy(&self, log: &str) -> String {
        format!("correct that, starting from {}; {log} has the whole error", self.manifest())
    }

    fn manifest(&self) -> String {
        self.pod.manifest.display().to_string()
    }
}

/// For a component that has no pod, if its file is among the manifests that are `unreadable`.
pub fn manifest_cause(component: Component, unreadable: &[String]) -> Option<Problem> {
    let why = unreadable.iter().find(|why| why.contains(&format!("/{component}.yaml: ")))?;
    let message = format!("kubelet cannot run {component} from {why}");
    Some(Problem::new(Reason::StaticPodMissing, message, "correct that file"))
}

/// The runtime puts a time, the stream and a tag ahead of each line.
fn messages(log: &str) -> Vec<&str> {
    log.lines().filter_map(|line| line.splitn(4, ' ').nth(3)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::control_plane::samples::pod;
    use crate::fleet::samples::NOW;

    const DOWN: Reason = Reason::StaticPodDown;
    const MINUTE: Duration = Duration::from_secs(60);

    /// Its manifest was written a minute ago.
    fn scheduler() -> StaticPod {
        let pod = pod("kube-scheduler", "name: kube-scheduler, command: [kube-scheduler]");
        StaticPod { written: Some(NOW - MINUTE), ..pod }
    }

    fn down(pod: &StaticPod, uptime: Option<Duration>) -> DownPod<'_> {
        DownPod::new(Component::Scheduler, pod, "node", uptime, NOW).unwrap()
    }

    fn log(written: Time, line: &str) -> ContainerLog {
        ContainerLog { written, text: format!("2026-12-31T08:35:34Z stderr F {line}\n") }
    }

    #[test]
    fn an_error_counts_only_from_the_last_start_that_has_ended_under_the_present_manifest() {
        let pod = scheduler();
        let exits =
            |uptime, logs: &[_]| down(&pod, uptime).exit_cause(DOWN, logs).map(|one| one.message);
        let quoted = Some("this node's kube-scheduler exits: no flag".to_owned());
        assert_eq!(exits(None, &[log(NOW, "Error: no flag")]), quoted);
        assert_eq!(exits(None, &[log(NOW - MINUTE * 2, "Error: no flag")]), None);
        let starting_again = [log(NOW, "starting"), log(NOW, "Error: no flag")];
        assert_eq!(exits(Some(Duration::ZERO), &starting_again), quoted);
        assert_eq!(exits(None, &starting_again), None);
        assert!(DownPod::new(Component::Scheduler, &pod, "node", Some(MIN_UPTIME), NOW).is_none());
    }

    #[test]
    fn a_missing_file_that_no_volume_holds_is_said_to_be_so() {
        let mut pod = scheduler();
        let manifest = "spec: {volumes: [{name: v, hostPath: {path: /pki}}], containers: \
                        [{command: [kube-scheduler], volumeMounts: [{name: v, mountPath: /pki}]}]}";
        pod.containers = StaticPod::parse(&pod.manifest, manifest.as_bytes()).unwrap().containers;
        for (path, is_unmounted) in [("/etc/policy.yaml", true), ("/pki/a.key", false)] {
            let logs = [log(NOW, &format!("Error: open {path}: no such file or directory"))];
            let cause = down(&pod, None).exit_cause(DOWN, &logs).unwrap();
            assert_eq!(cause.message.contains("mounts no volume"), is_unmounted, "{cause}");
        }
    }

    #[test]
    fn a_manifest_is_named_only_if_it_has_changed_lately() {
        let mut pod = scheduler();
        let fault = Problem::new(DOWN, "it is not ready", "");
        let message = down(&pod, None).change_cause(&fault).unwrap().message;
        assert!(
            message.contains("was changed at") && message.ends_with(&fault.message),
            "{message}"
        );
        pod.written = Some(NOW - RECENT * 2);
        assert_eq!(down(&pod, None).change_cause(&fault), None);
    }

    #[test]
    fn a_component_that_has_just_recovered_is_not_blamed_for_another() {
        use Component::{ApiServer, ControllerManager, Etcd, Scheduler};
        let pod = scheduler();
        let blamed = |reason, recovered, absent| {
            let down = [(recovered, Some(Duration::ZERO)), (absent, None)]
                .map(|(one, uptime)| DownPod::new(one, &pod, "node", uptime, NOW).unwrap());
            Vec::from_iter(culprits(reason, down.into()).iter().map(DownPod::component))
        };
        assert_eq!(blamed(DOWN, ControllerManager, Scheduler), [Scheduler]);
        assert_eq!(blamed(Reason::ApiServerDown, Etcd, ApiServer), [ApiServer]);
    }

    #[test]
    fn a_pod_that_never_starts_is_explained_by_kubelets_error_about_that_pod() {
        let line = |error: &str, pod: &str| {
            format!(r#"E1231 08:35:25.7 9 a.go:1] "Error syncing pod" err="{error}" pod="x/{pod}""#)
        };
        let lines = [
            line("no image", "kube-scheduler-node"),
            line("with CrashLoopBackOff", "kube-scheduler-node"),
            line("another's", "kube-scheduler-node-2"),
        ];
        let journal = Journal::sample(NOW, &lines.each_ref().map(|line| ("run", line.as_str())));
        let pod = scheduler();
        let cause = |uptime, logs: &[_]| {
            down(&pod, uptime).start_cause(DOWN, logs, "kubelet", &journal).map(|one| one.message)
        };
        assert_eq!(cause(None, &[]).unwrap(), "kubelet cannot start kube-scheduler: no image");
        assert_eq!(cause(Some(Duration::ZERO), &[]), None);
        assert_eq!(cause(None, &[log(NOW + MINUTE, "it has run since")]), None);
    }
}
