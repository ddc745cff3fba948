//! The file of a control-plane node, which may hold the documents for both `init` and `join`.

use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};
use url::Url;

use super::{
    JoinConfiguration, KIND as JOIN, Settings, check_mapping, ignore, invalid, objects, only,
};
use crate::join::control_plane::Command;
use crate::name::NodeName;
use crate::{Result, Secret};

const INIT: &str = "InitConfiguration";
const CLUSTER: &str = "ClusterConfiguration";
const API_VERSION: &str = "kubeadm.k8s.io/v1beta4";

type Fields = Map<String, Value>;

#[derive(Default)]
pub struct ControlPlaneConfiguration {
    init: Option<Fields>,
    cluster: Option<Fields>,
    join: Option<Fields>,
    /// Such as kubelet's and kube-proxy's, which only `kubeadm init` reads.
    others: Vec<Fields>,
}

/// What nodekeeper needs of a `ClusterConfiguration`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClusterSettings {
    pub api_version: String,
    pub certificates_dir: PathBuf,
    /// `None` if etcd is external.
    pub etcd_data_dir: Option<PathBuf>,
}

impl ClusterSettings {
    /// From the text that the cluster keeps in its `kubeadm-config`.
    pub fn parse(text: &str) -> Result<Self, String> {
        Ok(Self::of(objects(text.as_bytes())?.first().ok_or("it holds no mapping")?))
    }

    fn of(cluster: &Fields) -> Self {
        let cluster = Value::Object(cluster.clone());
        let text = |pointer: &str, default: &str| {
            let given = cluster.pointer(pointer).and_then(Value::as_str);
            given.filter(|text| !text.is_empty()).unwrap_or(default).to_owned()
        };
        let mut etcd_data_dir = None;
        if cluster.pointer("/etcd/external").is_none_or(Value::is_null) {
            etcd_data_dir = Some(text("/etcd/local/dataDir", "/var/lib/etcd").into());
        }
        Self {
            api_version: text("/apiVersion", API_VERSION),
            certificates_dir: text("/certificatesDir", "/etc/kubernetes/pki").into(),
            etcd_data_dir,
        }
    }

    /// The preflight check that wants etcd's directory empty, which a volume of its own, with its
    /// `lost+found`, never is. nodekeeper looks for a member's data there itself.
    pub fn ignored_check(&self) -> Option<String> {
        let dir = self.etcd_data_dir.as_ref()?;
        Some(format!("DirAvailable-{}", dir.to_string_lossy().replace('/', "-")))
    }
}

impl ControlPlaneConfiguration {
    pub fn parse(path: &Path, bytes: &[u8]) -> Result<Self> {
        Self::find(bytes).map_err(|why| invalid(path, &why))
    }

    fn find(bytes: &[u8]) -> Result<Self, String> {
        let mut others = objects(bytes)?;
        let init = only(&others, INIT)?;
        let cluster = only(&others, CLUSTER)?;
        let join = only(&others, JOIN)?;
        if init.is_none() && cluster.is_none() && join.is_none() {
            return Err(format!("it has no {INIT}, {CLUSTER} or {JOIN}"));
        }
        for fields in init.iter().chain(&join) {
            check_mapping(fields, "nodeRegistration")?;
            check_mapping(fields, "controlPlane")?;
        }
        others.retain(|fields| {
            let kind = fields.get("kind").and_then(Value::as_str);
            !matches!(kind, Some(INIT | CLUSTER | JOIN))
        });
        Ok(Self { init, cluster, join, others })
    }

    /// Those that `kubeadm init` would give the cluster.
    pub fn cluster_settings(&self) -> ClusterSettings {
        ClusterSettings::of(&self.cluster.clone().unwrap_or_default())
    }

    pub fn cri_socket(&self, command: Command) -> Option<String> {
        JoinConfiguration(self.document(command)?.clone()).cri_socket()
    }

    /// The flag `--skip-phases` takes the place of these, so it has to repeat them.
    pub fn skipped_phases(&self, command: Command) -> Vec<&str> {
        let phases = self.document(command).and_then(|fields| fields.get("skipPhases")?.as_array());
        phases.into_iter().flatten().filter_map(Value::as_str).collect()
    }

    fn document(&self, command: Command) -> Option<&Fields> {
        match command {
            Command::Init => self.init.as_ref(),
            Command::Join => self.join.as_ref(),
        }
    }

    /// The file for `kubeadm init --config`.
    pub fn render_init(&self, node_name: &NodeName, server: &Url) -> Secret {
        let given = [&self.cluster, &self.init, &self.join];
        let version = given.into_iter().flatten().find_map(|one| one.get("apiVersion")?.as_str());
        let version = version.unwrap_or(API_VERSION);

        let mut init = or_empty(&self.init, version, INIT);
        init.remove("certificateKey");
        let mut init = Value::Object(init);
        init["nodeRegistration"]["name"] = node_name.as_str().into();
        if let Some(check) = self.cluster_settings().ignored_check() {
            ignore(&mut init["nodeRegistration"]["ignorePreflightErrors"], &check);
        }

        let mut cluster = or_empty(&self.cluster, version, CLUSTER);
        let endpoint = cluster.entry("controlPlaneEndpoint").or_insert(Value::Null);
        if endpoint.is_null() || *endpoint == "" {
            let port = server.port_or_known_default().unwrap_or(443);
            *endpoint = format!("{}:{port}", server.host_str().unwrap_or_default()).into();
        }

        let mut documents = vec![format!("{init:#}\n"), format!("{:#}\n", Value::Object(cluster))];
        documents.extend(self.others.iter().map(|fields| format!("{:#}\n", json!(fields))));
        Secret::new(documents.join("---\n"))
    }

    /// The file for `kubeadm join --config`.
    pub fn render_join(&self, settings: &Settings, cluster: &ClusterSettings) -> Secret {
        let mut join = or_empty(&self.join, &cluster.api_version, JOIN);
        let control_plane = join.get("controlPlane").and_then(Value::as_object);
        let mut control_plane = control_plane.cloned().unwrap_or_default();
        // With it, kubeadm would fetch the shared files from the cluster.
        control_plane.remove("certificateKey");
        join.insert("controlPlane".into(), control_plane.into());
        JoinConfiguration(join).render(settings)
    }
}

fn or_empty(given: &Option<Fields>, api_version: &str, kind: &str) -> Fields {
    let head = [("apiVersion".to_owned(), api_version.into()), ("kind".to_owned(), kind.into())];
    given.clone().unwrap_or_else(|| Fields::from_iter(head))
}

#[cfg(test)]
mod tests {
    use super::*;

    const ALL: &str = "apiVersion: v3\nkind: InitConfiguration\ncertificateKey: k\n\
        skipPhases: [addon]\n---\nkind: KubeletConfiguration\nmaxPods: 9\n---\n\
        kind: JoinConfiguration\ncontrolPlane: {certificateKey: k, localAPIEndpoint: {}}\n";

    fn parse(text: &str) -> Result<ControlPlaneConfiguration> {
        ControlPlaneConfiguration::parse(Path::new("/k.yaml"), text.as_bytes())
    }

    fn init(text: &str, server: &str) -> Value {
        let file =
            parse(text).unwrap().render_init(&"a".parse().unwrap(), &server.parse().unwrap());
        json!(objects(file.expose()).unwrap())
    }

    #[test]
    fn init_gets_all_but_the_join_and_the_certificate_key() {
        let expected = json!([
            {"apiVersion": "v3", "kind": INIT, "skipPhases": ["addon"],
             "nodeRegistration": {"name": "a", "ignorePreflightErrors": ["DirAvailable--var-lib-etcd"]}},
            {"apiVersion": "v3", "kind": CLUSTER, "controlPlaneEndpoint": "[fd00::1]:443"},
            {"kind": "KubeletConfiguration", "maxPods": 9},
        ]);
        assert_eq!(init(ALL, "https://[fd00::1]"), expected);
        assert_eq!(parse(ALL).unwrap().skipped_phases(Command::Init), ["addon"]);
    }

    #[test]
    fn the_operators_endpoint_stays() {
        let text = "kind: ClusterConfiguration\ncontrolPlaneEndpoint: own:1";
        assert_eq!(init(text, "https://api:6443")[1]["controlPlaneEndpoint"], "own:1");
    }

    #[test]
    fn a_join_is_for_the_control_plane_with_or_without_a_file() {
        let cluster = ClusterSettings::parse("apiVersion: v5\nkind: ClusterConfiguration").unwrap();
        let join = |config: ControlPlaneConfiguration| {
            let node_name = &"a".parse().unwrap();
            let settings = Settings { discovery_file: "/d", node_name, ignored_check: None };
            serde_json::from_slice::<Value>(config.render_join(&settings, &cluster).expose())
                .unwrap()
        };
        assert_eq!(join(parse(ALL).unwrap())["controlPlane"], json!({"localAPIEndpoint": {}}));
        let plain = join(ControlPlaneConfiguration::default());
        assert_eq!((&plain["apiVersion"], &plain["controlPlane"]), (&json!("v5"), &json!({})));
    }

    #[test]
    fn the_directories_are_the_clusters_own() {
        let settings = |more| ClusterSettings::parse(&format!("kind: {CLUSTER}\n{more}")).unwrap();
        let moved = settings("certificatesDir: /p\netcd: {local: {dataDir: /e}}");
        assert_eq!((moved.certificates_dir, moved.etcd_data_dir), ("/p".into(), Some("/e".into())));
        assert_eq!(settings("etcd: {external: {}}").etcd_data_dir, None);
    }

    #[test]
    fn a_file_that_kubeadm_could_not_use_is_refused() {
        for (text, cause) in [
            ("kind: KubeletConfiguration", "it has no"),
            ("kind: InitConfiguration\nnodeRegistration: 3", "not a mapping"),
            ("kind: ClusterConfiguration\n---\nkind: ClusterConfiguration", "more than one"),
        ] {
            assert!(parse(text).err().unwrap().message.contains(cause), "{text}");
        }
    }
}
