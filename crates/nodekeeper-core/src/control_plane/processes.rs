//! Ties each container of a static pod to its process, by the program's name and its arguments.

use std::collections::BTreeMap;

use super::manifest::{Container, ContainerId, StaticPod};
use crate::Time;

/// A process that may be a static pod's.
#[derive(Clone, Debug, PartialEq)]
pub struct PodProcess {
    /// Differs for every process on every boot.
    pub id: String,
    pub program: String,
    pub args: Vec<String>,
    pub started: Time,
}

/// What the search for a container's process has found.
#[derive(Clone, Debug, PartialEq)]
pub enum ProcessMatch {
    Found(PodProcess),
    Missing,
    /// Another manifest would start a process just like it, or several are alike.
    Ambiguous,
}

impl ProcessMatch {
    pub fn process(&self) -> Option<&PodProcess> {
        match self {
            Self::Found(process) => Some(process),
            Self::Missing | Self::Ambiguous => None,
        }
    }
}

/// Gives each process to the container that it is most like. Of several for one container, the
/// oldest counts: the others are its children. That cannot be told of a container with no arguments.
pub fn assign(
    pods: &[StaticPod],
    mut processes: Vec<PodProcess>,
) -> BTreeMap<ContainerId, ProcessMatch> {
    let containers = ContainerId::all(pods);
    let mut matches: BTreeMap<_, _> =
        containers.iter().map(|id| (*id, ProcessMatch::Missing)).collect();
    processes.sort_by_key(|process| std::cmp::Reverse(process.started));
    for process in processes {
        let distance_to = |id: &ContainerId| distance(id.among(pods), &process);
        let Some(least) = containers.iter().filter_map(distance_to).min() else { continue };
        let nearest: Vec<_> =
            containers.iter().filter(|id| distance_to(id) == Some(least)).collect();
        if let [only] = nearest[..] {
            let is_one_of_several = matches[only] != ProcessMatch::Missing;
            if is_one_of_several && only.among(pods).args.is_empty() {
                matches.insert(*only, ProcessMatch::Ambiguous);
            } else {
                matches.insert(*only, ProcessMatch::Found(process));
            }
            continue;
        }
        for id in nearest {
            if matches[id] == ProcessMatch::Missing {
                matches.insert(*id, ProcessMatch::Ambiguous);
            }
        }
    }
    matches
}

/// By how many words the two differ. `None` if the container cannot have started the process.
fn distance(container: &Container, process: &PodProcess) -> Option<usize> {
    if container.program != process.program {
        return None;
    }
    let is_given = |word: &String| container.args.iter().any(|arg| is_same_word(arg, word));
    // An entry point or an interpreter may put words ahead of those in the manifest.
    let has_the_arguments = process.args.ends_with(&container.args);
    let mut flags = process.args.iter().filter(|word| word.starts_with("--")).peekable();
    // A process that started before a flag was added to the manifest is still that pod's.
    let has_only_its_flags = flags.peek().is_some() && flags.all(is_given);
    if !has_the_arguments && !has_only_its_flags {
        return None;
    }
    let shared = process.args.iter().filter(|word| is_given(word)).count();
    Some((process.args.len() - shared) + container.args.len().saturating_sub(shared))
}

/// A variable that only kubelet or the shell knows, such as the pod's address, matches any text.
fn is_same_word(in_manifest: &str, in_process: &str) -> bool {
    match in_manifest.split_once('$') {
        Some((before_variable, _)) => in_process.starts_with(before_variable),
        None => in_manifest == in_process,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::control_plane::samples::{day, pod};

    /// What is found for each pod's command line. A process's ID is its place, and its age.
    fn found(pods: &[&str], processes: &[&str]) -> Vec<String> {
        let pod =
            |line: &&str| pod("p", &format!("command: {:?}", Vec::from_iter(line.split(' '))));
        let mut running = Vec::new();
        for (index, line) in (0..).zip(processes) {
            let mut words = line.split(' ').map(str::to_owned);
            let program = words.next().unwrap();
            running.push(PodProcess {
                id: index.to_string(),
                program,
                args: words.collect(),
                started: day(index),
            });
        }
        let name = |found| match found {
            ProcessMatch::Found(process) => process.id,
            other => format!("{other:?}"),
        };
        assign(&Vec::from_iter(pods.iter().map(pod)), running).into_values().map(name).collect()
    }

    #[test]
    fn each_of_two_schedulers_has_its_own_process_and_never_the_others() {
        let pods = ["s --conf=a", "s --config=b --conf=a"];
        assert_eq!(found(&pods, &[pods[1], pods[0]]), ["1", "0"]);
        assert_eq!(found(&pods, &[pods[1]]), ["Missing", "0"]);
        assert_eq!(found(&pods, &[pods[0]]), ["0", "Missing"]);
    }

    #[test]
    fn a_process_with_other_flags_or_another_name_is_not_the_pods() {
        assert_eq!(found(&["s --conf=a"], &["s --conf=hosted", "s", "t --conf=a"]), ["Missing"]);
    }

    #[test]
    fn two_manifests_that_start_the_same_process_are_not_told_apart_by_a_guess() {
        assert_eq!(found(&["vip manager"; 2], &["vip manager"]), ["Ambiguous"; 2]);
    }

    #[test]
    fn a_container_with_no_arguments_has_a_process_only_if_that_is_the_one_of_its_name() {
        assert_eq!(found(&["pause"], &["pause"]), ["0"]);
        assert_eq!(found(&["pause"], &["pause"; 3]), ["Ambiguous"]);
    }

    #[test]
    fn a_process_is_found_behind_an_interpreter_a_variable_and_its_own_children() {
        assert_eq!(found(&["vip manager"], &["vip /script manager"]), ["0"]);
        assert_eq!(found(&["s --ip=$(POD_IP) --v=2"], &["s --ip=10.0.0.1 --v=2"]), ["0"]);
        assert_eq!(found(&["proxy -f"], &["proxy -f", "proxy -f"]), ["0"]);
    }
}
