//! Workers with the user-data of Cluster API for AWS: a boothook fetches the real cloud-config and
//! restarts cloud-init, and that cloud-config runs kubeadm with no `nodekeeper wait`.

use nodekeeper_tests::Reporter;
use nodekeeper_tests::lab::kubeadm::joining::Cluster;
use nodekeeper_tests::lab::kubeadm::{Member, TOKEN};
use serde_json::{Value, json};

const IMAGE_SETTINGS: &str =
    include_str!("../../../../packaging/examples/installers/cluster-api.toml");
const TEMPLATE: &str =
    include_str!("../../../../packaging/examples/installers/cluster-api-workers.yaml");
const DHCP_DOMAIN: &str = "corp.example";
const JOIN_CONFIG: &str = "/run/kubeadm/kubeadm-join-config.yaml";

/// `/root/secret` stands for Secrets Manager.
const USER_DATA: &str = r#"MIME-Version: 1.0
Content-Type: multipart/mixed; boundary="part"

--part
Content-Type: text/cloud-boothook

#!/bin/sh
[ ! -e /etc/secret-userdata.txt ] || exit 0
sleep 2
mv /root/secret /etc/secret-userdata.txt
systemctl restart cloud-init

--part
Content-Type: text/x-include-url

file:///etc/secret-userdata.txt

--part--
"#;

pub fn joins_by_its_identity(cluster: &Cluster) {
    let control_plane = &cluster.control_plane;
    let ticket = control_plane.sh("sed -n 's/^# The ticket: //p' ticket.yaml");
    control_plane.write("/template", TEMPLATE.replace("abcdef.0123456789abcdef", &ticket));
    let to_json = "import json, yaml; print(json.dumps(yaml.safe_load(open('/template'))))";
    let template: Value = control_plane.sh(&format!("python3 -c \"{to_json}\"")).parse().unwrap();
    let mut spec = template["spec"]["template"]["spec"].clone();
    let ca = control_plane.read("/etc/kubernetes/pki/ca.crt");
    spec["files"][1] = json!({ "path": spec["files"][1]["path"], "content": ca });

    let earlier = control_plane.api.requesters().len();
    let mut worker = cluster.create_worker();
    boot(cluster, &mut worker, &spec);
    assert_joined(&worker);
    assert!(worker.name.ends_with(".compute.internal"), "{}", worker.name);
    let (ticket_id, _) = ticket.split_once('.').unwrap();
    assert_eq!(worker.api.requesters()[earlier], format!("system:bootstrap:{ticket_id}"));

    // `enroll` refuses a node that has joined, and the script must end there.
    let said = worker.try_sh("sh /var/lib/cloud/instance/scripts/runcmd 2>&1").unwrap_err();
    assert!(said.contains("joined already") && !said.contains("[preflight]"), "{said}");
    cluster.vpc.terminate(worker);
}

pub fn joins_from_the_stock_template(cluster: &Cluster) {
    let token = json!({
        "apiServerEndpoint": "api.prod.internal:6443",
        "token": TOKEN,
        "unsafeSkipCAVerification": true,
    });
    let spec = json!({
        "joinConfiguration": {
            "discovery": { "bootstrapToken": token },
            "nodeRegistration": {
                "name": "{{ ds.meta_data.local_hostname }}",
                "kubeletExtraArgs": [{ "name": "cloud-provider", "value": "external" }],
            },
        },
    });
    let mut worker = cluster.create_worker();
    worker.write("/etc/nodekeeper/config.d/10-image.toml", IMAGE_SETTINGS);
    worker.name = local_hostname(&worker);
    boot(cluster, &mut worker, &spec);
    assert_joined(&worker);
}

fn local_hostname(worker: &Member) -> String {
    format!("ip-{}.{DHCP_DOMAIN}", worker.address().to_string().replace('.', "-"))
}

/// The cloud-config that the bootstrap provider makes of a KubeadmConfig's `spec`.
fn cloud_config(spec: &Value) -> String {
    let mut join = spec["joinConfiguration"].clone();
    join["apiVersion"] = json!("kubeadm.k8s.io/v1beta4");
    join["kind"] = json!("JoinConfiguration");
    join["patches"] = json!({ "directory": "/etc/lab/patches" });

    let mut files = spec["files"].as_array().cloned().unwrap_or_default();
    files.push(json!({ "path": JOIN_CONFIG, "content": join.to_string() }));
    let mut commands = spec["preKubeadmCommands"].as_array().cloned().unwrap_or_default();
    commands.push(json!(format!("kubeadm join --config {JOIN_CONFIG} && touch /run/joined")));
    let config = json!({ "write_files": files, "runcmd": commands });
    format!("## template: jinja\n#cloud-config\n{config}\n")
}

fn boot(cluster: &Cluster, worker: &mut Member, spec: &Value) {
    worker.imds.set_instance(worker.imds.instance().with_dhcp_domains(&[DHCP_DOMAIN]));
    worker.launch_as(&worker.imds.instance().id, &local_hostname(worker), USER_DATA);
    worker.write("/root/secret", cloud_config(spec));
    // As in Cluster API's images: at the first pass, the file to include is not there yet.
    worker.sh("echo ERROR_ON_USER_DATA_FAILURE = False \
         >>/usr/lib/python3/dist-packages/cloudinit/features.py");
    cluster.vpc.start(worker);
    worker.await_user_data();
}

#[track_caller]
fn assert_joined(worker: &Member) {
    worker.sh("test -e /run/joined");
    assert_eq!(worker.journal("cloud-init").matches("Starting cloud-init").count(), 2);
    assert_eq!(worker.sh("hostname"), worker.name);
    assert_eq!(worker.await_ready()["spec"]["providerID"], worker.imds.instance().provider_id());
    worker.await_heartbeat();
    let status = worker.wait_all_ok();
    assert_eq!(status.node_name(), Some(worker.name.as_str()));
    for reason in ["name-adopted", "name-pinned", "name-mismatch", "kubelet-flags-missing"] {
        assert_eq!(status.warning(reason), None);
    }
}
