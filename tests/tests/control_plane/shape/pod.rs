//! Static pods, and their manifests.

use nodekeeper_tests::quick::MANIFESTS;
use serde_json::{Value, json};

#[derive(Clone)]
pub struct Pod {
    pub name: String,
    pub containers: Vec<Container>,
    volumes: Vec<Value>,
}

#[derive(Clone)]
pub struct Container {
    name: String,
    command: Vec<String>,
    args: Vec<String>,
    env: Vec<Value>,
    mounts: Vec<Value>,
}

impl Container {
    /// What runs in it. Without a command that is the image's entry point, which has its name.
    #[cfg(feature = "all")]
    pub fn command_line(&self) -> Vec<String> {
        let mut words = self.command.clone();
        if words.is_empty() {
            words.push(self.name.clone());
        }
        words.extend(self.args.clone());
        words
    }

    fn to_json(&self) -> Value {
        let image = format!("registry.example.test/{}:v1", self.name);
        json!({
            "args": self.args,
            "command": self.command,
            "env": self.env,
            "image": image,
            "name": self.name,
            "volumeMounts": self.mounts,
        })
    }
}

/// The methods that change a container change the last one.
impl Pod {
    /// With one container of the same name.
    pub fn new(name: &str) -> Self {
        Self { name: name.to_owned(), containers: Vec::new(), volumes: Vec::new() }.container(name)
    }

    #[cfg(feature = "all")]
    pub fn named(self, name: &str) -> Self {
        Self { name: name.to_owned(), ..self }
    }

    pub fn container(mut self, name: &str) -> Self {
        self.containers.push(Container {
            name: name.to_owned(),
            command: Vec::new(),
            args: Vec::new(),
            env: Vec::new(),
            mounts: Vec::new(),
        });
        self
    }

    /// Adds these words, split at white space, to the command.
    pub fn command(mut self, words: &str) -> Self {
        self.last().command.extend(words.split_whitespace().map(String::from));
        self
    }

    /// Adds one word to `args`.
    pub fn arg(mut self, word: &str) -> Self {
        self.last().args.push(word.to_owned());
        self
    }

    /// Gives a flag in the command another value.
    pub fn set(mut self, flag: &str, value: &str) -> Self {
        let prefix = format!("{flag}=");
        let word = self.last().command.iter_mut().find(|word| word.starts_with(&prefix));
        *word.expect(flag) = prefix + value;
        self
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.last().env.push(json!({ "name": name, "value": value }));
        self
    }

    /// The container sees the node's directory `host` at `inside`.
    pub fn mount_dir(self, host: &str, inside: &str) -> Self {
        self.mount(json!({ "path": host, "type": "DirectoryOrCreate" }), inside)
    }

    pub fn mount_file(self, host: &str, inside: &str) -> Self {
        self.mount(json!({ "path": host, "type": "FileOrCreate" }), inside)
    }

    /// Narrows the last mount to this part of its volume.
    pub fn sub_path(mut self, part: &str) -> Self {
        self.last().mounts.last_mut().expect("a mount")["subPath"] = part.into();
        self
    }

    fn mount(mut self, host_path: Value, inside: &str) -> Self {
        let name = format!("volume-{}", self.volumes.len());
        self.last().mounts.push(json!({ "mountPath": inside, "name": name, "readOnly": true }));
        self.volumes.push(json!({ "hostPath": host_path, "name": name }));
        self
    }

    fn last(&mut self) -> &mut Container {
        self.containers.last_mut().expect("a container")
    }

    /// Where its manifest goes.
    pub fn path(&self) -> String {
        format!("{MANIFESTS}/{}.yaml", self.name)
    }

    pub fn to_json(&self) -> Value {
        let containers: Vec<_> = self.containers.iter().map(Container::to_json).collect();
        json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": { "name": self.name, "namespace": "kube-system" },
            "spec": { "containers": containers, "hostNetwork": true, "volumes": self.volumes },
        })
    }

    /// In block style, as kubeadm writes it.
    pub fn to_yaml(&self) -> String {
        yaml_lines(&self.to_json()).join("\n") + "\n"
    }
}

fn yaml_lines(value: &Value) -> Vec<String> {
    let mut lines = Vec::new();
    match value {
        Value::Object(fields) => {
            for (key, field) in fields {
                lines.extend(field_lines(key, field));
            }
        }
        Value::Array(items) => {
            for item in items {
                for (number, line) in yaml_lines(item).iter().enumerate() {
                    lines.push(format!("{} {line}", if number == 0 { '-' } else { ' ' }));
                }
            }
        }
        Value::String(text) if needs_no_quotes(text) => lines.push(text.clone()),
        scalar => lines.push(scalar.to_string()),
    }
    lines
}

/// None for an empty list.
fn field_lines(key: &str, value: &Value) -> Vec<String> {
    let inner = yaml_lines(value);
    let indent = match value {
        Value::Array(items) if items.is_empty() => return Vec::new(),
        Value::Array(_) => "",
        Value::Object(_) => "  ",
        _ => return vec![format!("{key}: {}", inner[0])],
    };
    let mut lines = vec![format!("{key}:")];
    lines.extend(inner.iter().map(|line| format!("{indent}{line}")));
    lines
}

fn needs_no_quotes(text: &str) -> bool {
    let is_other_type = serde_json::from_str::<Value>(text).is_ok();
    !is_other_type && text.chars().all(|c| c.is_ascii_alphanumeric() || "-/.=_".contains(c))
}
