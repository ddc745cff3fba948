//! Works out which program a container runs, and with which arguments, behind any shell or runner.

use std::collections::BTreeMap;

use serde_json::Value;

use super::items;
use crate::control_plane::component::Component;

const SHELLS: [&str; 4] = ["sh", "bash", "dash", "ash"];
/// Kubernetes' images have this program, which starts the one that follows its own flags.
const RUNNER: &str = "go-runner";
/// Variables that refer to one another could otherwise fill the memory.
const MAX_EXPANDED_BYTES: usize = 64 << 10;

pub(super) struct Command {
    pub program: String,
    pub component: Option<Component>,
    pub args: Vec<String>,
    pub script: Vec<String>,
}

impl Command {
    pub fn of(container: &Value, env: &BTreeMap<String, String>) -> Self {
        let name = container["name"].as_str().unwrap_or_default();
        let mut words = Vec::new();
        if items(&container["command"]).is_empty() {
            words.push(entry_point(name, container["image"].as_str()).to_owned());
        }
        let given = items(&container["command"]).iter().chain(items(&container["args"]));
        words.extend(given.filter_map(Value::as_str).map(|word| expand(word, env)));

        let commands = script_of(&words).map(|text| split_script(text, env)).unwrap_or_default();
        if let Some(started) = started_by_script(&commands) {
            words = started.to_vec();
        }
        let mut words = without_runner(words).into_iter();
        let program = base_name(&words.next().unwrap_or_default()).to_owned();
        Self {
            component: Component::named(&program).or(Component::named(name)),
            program,
            args: words.collect(),
            script: commands.concat(),
        }
    }
}

/// Replaces each `$(NAME)`, as kubelet does. One that has no value here stays as it is.
pub(super) fn expand(text: &str, env: &BTreeMap<String, String>) -> String {
    substitute(text, env, |name| format!("$({name})"))
}

fn substitute(text: &str, env: &BTreeMap<String, String>, form: fn(&str) -> String) -> String {
    let mut text = text.to_owned();
    // In reverse, so that `$AB` is replaced before `$A`.
    for (name, value) in env.iter().rev() {
        let reference = form(name);
        if text.len() + text.matches(&reference).count() * value.len() <= MAX_EXPANDED_BYTES {
            text = text.replace(&reference, value);
        }
    }
    text
}

/// The manifest does not give an image's entry point. It is nearly always named after the image.
fn entry_point<'a>(container_name: &'a str, image: Option<&'a str>) -> &'a str {
    if Component::named(container_name).is_some() {
        return container_name;
    }
    let image = base_name(image.unwrap_or(container_name));
    image.split([':', '@']).next().unwrap_or(image)
}

fn base_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// The script in `sh -c SCRIPT`.
fn script_of(words: &[String]) -> Option<&str> {
    let (program, args) = words.split_first()?;
    if !SHELLS.contains(&base_name(program)) {
        return None;
    }
    let option = args.iter().position(|arg| arg.starts_with('-') && arg.ends_with('c'))?;
    args.get(option + 1).map(String::as_str)
}

/// The words of each command in a script. Quotes are dropped, so a word cannot hold a space.
fn split_script(script: &str, env: &BTreeMap<String, String>) -> Vec<Vec<String>> {
    let script = substitute(script, env, |name| format!("${{{name}}}"));
    let script = substitute(&script, env, |name| format!("${name}"));
    let script = script.replace("\\\n", " ").replace(['"', '\''], "");
    let words_of = |command: &str| command.split_whitespace().map(str::to_owned).collect();
    script.split(['\n', ';', '&', '|']).map(words_of).collect()
}

/// The command that a script ends up running: a component's, or else the one that it `exec`s.
fn started_by_script(commands: &[Vec<String>]) -> Option<&[String]> {
    let mut executed = None;
    for command in commands {
        let Some((first, rest)) = command.split_first() else { continue };
        if Component::named(base_name(first)).is_some() {
            return Some(command);
        }
        if first == "exec" && !rest.is_empty() {
            executed = Some(rest);
        }
    }
    executed
}

fn without_runner(words: Vec<String>) -> Vec<String> {
    if words.first().is_none_or(|first| base_name(first) != RUNNER) {
        return words;
    }
    words.into_iter().skip(1).skip_while(|word| word.starts_with('-')).collect()
}

#[cfg(test)]
mod tests {
    use crate::control_plane::manifest::StaticPod;

    /// The process that the container starts, and the component that it is.
    fn runs(container: &str) -> (String, Option<&'static str>) {
        let manifest = format!("spec: {{containers: [{container}]}}");
        let pod = StaticPod::parse("m".as_ref(), manifest.as_bytes()).unwrap();
        let container = &pod.containers[0];
        let line = format!("{} {}", container.program, container.args.join(" "));
        (line, container.component.map(|component| component.name()))
    }

    #[test]
    fn the_program_is_found_behind_an_image_a_runner_or_a_shell() {
        for (container, line, component) in [
            ("{image: 'r.example/x/kube-vip:v1', args: [manager]}", "kube-vip manager", "kube-vip"),
            ("{command: [/go-runner, --log-file=/l, /bin/etcd, --a]}", "etcd --a", "etcd"),
            ("{command: [sh, -ec, 'cd /; exec /bin/etcd \"--a=b\" | tee']}", "etcd --a=b", "etcd"),
            ("{command: [bash, -c], args: ['true && etcd --a']}", "etcd --a", "etcd"),
            ("{name: etcd, command: [/all-in-one, etcd]}", "all-in-one etcd", "etcd"),
        ] {
            assert_eq!(runs(container), (line.into(), Some(component)), "{container}");
        }
    }

    #[test]
    fn a_program_that_only_mentions_a_component_is_none() {
        let backup = runs("{command: [sh, -c, 'cp -r /var/lib/etcd /backup']}");
        assert_eq!(backup, ("sh -c cp -r /var/lib/etcd /backup".into(), None));
    }

    #[test]
    fn variables_are_expanded_as_kubelet_and_the_shell_do() {
        let env = "env: [{name: A, value: /a}, {name: AB, value: $(A)/b}]";
        let by_kubelet = runs(&format!("{{{env}, command: [x, $(AB), $(POD_IP)]}}"));
        assert_eq!(by_kubelet.0, "x /a/b $(POD_IP)");
        let by_shell = runs(&format!("{{{env}, command: [sh, -c, 'exec x $AB ${{A}}/c']}}"));
        assert_eq!(by_shell.0, "x /a/b /a/c");
    }
}
