//! Whether the controller manager and the scheduler run. They exit whenever they lose their Lease,
//! and are restarted for each new certificate, so only a long absence or a crash loop is a fault.

use std::time::{Duration, Instant};

use super::read_log;
use crate::control_plane::component::Component;
use crate::control_plane::manifest::{ContainerId, StaticPod};
use crate::node::liveness::GracePeriod;
use crate::{Problem, Reason, Result};

/// A younger process may be one attempt of a crash loop.
pub const MIN_UPTIME: Duration = Duration::from_secs(45);

/// How the worse of the two stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pods {
    Running,
    JustStarted,
    Down(Component),
}

impl Pods {
    /// `uptime_of` gives the age of the process with that component's name, if there is one.
    pub fn of(pods: &[StaticPod], uptime_of: impl Fn(Component) -> Option<Duration>) -> Self {
        let mut worst = Self::Running;
        for component in [Component::ControllerManager, Component::Scheduler] {
            let Some(container) = ContainerId::of(component, pods) else { continue };
            // A wrapper may start a process of any name.
            if container.among(pods).program != component.name() {
                continue;
            }
            match uptime_of(component) {
                None => return Self::Down(component),
                Some(uptime) if uptime < MIN_UPTIME => worst = Self::JustStarted,
                Some(_) => {}
            }
        }
        worst
    }

    pub fn check(self) -> Result<()> {
        let Self::Down(component) = self else { return Ok(()) };
        let message = format!("this node's {component} has a manifest, but no process");
        Err(Problem::new(Reason::StaticPodDown, message, read_log(component.name())))
    }
}

/// Follows [`Pods`] from one look to the next, while the servers that they need are well.
#[derive(Default)]
pub(super) struct PodWatch {
    grace_period: GracePeriod,
    fault: Option<Problem>,
}

impl PodWatch {
    pub fn resuming(fault: Problem, now: Instant) -> Self {
        Self { grace_period: GracePeriod::over_at(now), fault: Some(fault) }
    }

    pub fn see(&mut self, pods: Pods, now: Instant) -> Result<()> {
        match pods {
            Pods::Running => *self = Self::default(),
            Pods::Down(_) if self.grace_period.is_over(now) => self.fault = pods.check().err(),
            Pods::Down(_) | Pods::JustStarted => {}
        }
        self.fault.clone().map_or(Ok(()), Err)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::control_plane::samples::pod;

    const DOWN: Pods = Pods::Down(Component::Scheduler);

    #[test]
    fn only_a_component_that_is_started_by_its_own_name_is_looked_for() {
        let plain = [pod("p", "name: kube-scheduler, command: [kube-scheduler]")];
        assert_eq!(Pods::of(&plain, |_| None), DOWN);
        assert_eq!(Pods::of(&plain, |_| Some(MIN_UPTIME / 2)), Pods::JustStarted);
        assert_eq!(Pods::of(&plain, |_| Some(MIN_UPTIME)), Pods::Running);
        let wrapped = [pod("p", "name: kube-scheduler, command: [/start.sh]")];
        assert_eq!(Pods::of(&wrapped, |_| None), Pods::Running);
    }

    #[test]
    fn a_new_process_neither_raises_the_fault_nor_ends_it() {
        let (mut watch, start) = (PodWatch::default(), Instant::now());
        for (second, pods, is_fault) in [
            (0, DOWN, false),
            (120, Pods::JustStarted, false),
            (130, DOWN, true),
            (140, Pods::JustStarted, true),
            (190, Pods::Running, false),
            (220, DOWN, false),
        ] {
            let outcome = watch.see(pods, start + Duration::from_secs(second));
            assert_eq!(outcome.is_err(), is_fault, "{second}");
        }
    }
}
