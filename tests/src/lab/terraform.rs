//! The Terraform example, applied with OpenTofu to moto, and what moto then holds.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use base64::prelude::*;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Moto, Need, cache, kubernetes_version, run, try_run};

/// `name` in the example's `terraform.tfvars.example`.
const CLUSTER: &str = "prod";

/// All that is changed in the example. The provider's endpoints come from the environment.
/// A call on which moto crashes would otherwise be retried for many minutes.
const OVERRIDE: &str = r#"provider "aws" {
  max_retries             = 4
  s3_use_path_style       = true
  skip_metadata_api_check = true
}
"#;

/// Each has a launch template, an Auto Scaling group, a security group, a role and an instance
/// profile of one name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Group {
    ControlPlane,
    Worker,
}

impl Group {
    pub fn name(self) -> String {
        match self {
            Self::ControlPlane => format!("{CLUSTER}-control-plane"),
            Self::Worker => format!("{CLUSTER}-worker"),
        }
    }
}

pub struct Example {
    pub moto: Moto,
    pub vpc: String,
    pub bucket: String,
    /// A copy of `packaging/examples`, and the state.
    dir: TempDir,
}

impl Example {
    pub const NEEDS: [Need; 3] = [Moto::NEEDS[0], Moto::NEEDS[1], Need::OpenTofu];

    /// Starts moto, and applies the example to a VPC in which 10.0.0.0/24 is free. It takes over a
    /// minute, most of which the provider sleeps before it looks at the load balancer.
    pub fn apply() -> Example {
        let moto = Moto::start();
        let vpc = moto.aws("ec2 create-vpc --cidr-block 10.0.0.0/16 --query Vpc.VpcId");
        let dir = TempDir::new().expect("a directory");
        let mut example = Example { moto, vpc, bucket: String::new(), dir };
        let examples = Path::new(env!("CARGO_MANIFEST_DIR")).join("../packaging/examples");
        copy_sources(&examples, example.dir.path());
        copy_sources(&examples.join("terraform"), &example.path(""));

        let variables = json!({
            "control_plane_subnet_ids": [example.create_subnet("10.0.1.0/24")],
            "worker_subnet_ids": [example.create_subnet("10.0.2.0/24")],
            "ami": example.moto.aws("ec2 describe-images --owners amazon --query Images[0].ImageId"),
            "kubernetes_version": format!("v{}", kubernetes_version()),
        });
        fs::write(example.path("lab.auto.tfvars.json"), variables.to_string()).expect("a file");
        fs::write(example.path("lab_override.tf"), OVERRIDE).expect("a file");
        fs::rename(example.path("terraform.tfvars.example"), example.path("terraform.tfvars"))
            .expect("the example's variables");
        // The provider puts the account before the host of S3 Control.
        add_host(&format!("127.0.0.1 {}.localhost", Moto::ACCOUNT));

        let mirror = cache().join("opentofu/mirror");
        run(example.command("init -plugin-dir").arg(mirror));
        example.tofu("apply -auto-approve");
        example.bucket =
            example.recorded("aws_s3_bucket.assets")["id"].as_str().expect("a name").into();
        example
    }

    fn path(&self, file: &str) -> PathBuf {
        self.dir.path().join("terraform").join(file)
    }

    fn command(&self, words: &str) -> Command {
        let mut tofu = Command::new(cache().join("opentofu/tofu"));
        self.moto.point_at(&mut tofu);
        tofu.current_dir(self.path("")).args(words.split_whitespace());
        tofu.env("AWS_ENDPOINT_URL_S3_CONTROL", "http://localhost:5000");
        tofu.env("HOME", self.dir.path()).envs([("TF_INPUT", "0"), ("TF_CLI_ARGS", "-no-color")]);
        tofu
    }

    /// `words` is split at white space.
    #[track_caller]
    pub fn tofu(&self, words: &str) -> String {
        run(&mut self.command(words))
    }

    pub fn try_tofu(&self, words: &str) -> Result<String, String> {
        try_run(&mut self.command(words))
    }

    /// The attributes that the state records for the resource `TYPE.NAME`.
    pub fn recorded(&self, address: &str) -> Value {
        let (kind, name) = address.split_once('.').expect("TYPE.NAME");
        let text = fs::read_to_string(self.path("terraform.tfstate")).expect("the state");
        let state: Value = text.parse().expect("JSON");
        let resources = state["resources"].as_array().expect("a list");
        let found = resources.iter().find(|one| one["type"] == kind && one["name"] == name);
        found.expect(address)["instances"][0]["attributes"].clone()
    }

    pub fn create_subnet(&self, cidr: &str) -> String {
        let vpc = &self.vpc;
        self.moto.aws(&format!(
            "ec2 create-subnet --vpc-id {vpc} --cidr-block {cidr} --availability-zone eu-west-1a \
             --query Subnet.SubnetId"
        ))
    }

    /// Runs the AWS CLI, and reads its answer.
    #[track_caller]
    pub fn describe(&self, words: &str) -> Value {
        self.moto.aws(&format!("{words} --output json")).parse().expect("JSON")
    }

    pub fn template(&self, group: Group) -> Template {
        Template(self.describe(&format!(
            "ec2 describe-launch-template-versions --launch-template-name {} --versions $Latest \
             --query LaunchTemplateVersions[0].LaunchTemplateData",
            group.name()
        )))
    }

    /// moto ignores a bucket policy's conditions, so with the example's nobody can create the init
    /// lock. An apply with `-refresh=false` does not bring it back.
    pub fn remove_bucket_policy(&self) {
        self.moto.aws(&format!("s3api delete-bucket-policy --bucket {}", self.bucket));
    }

    pub fn balancer_name(&self) -> String {
        self.moto.aws("elbv2 describe-load-balancers --query LoadBalancers[0].DNSName")
    }
}

/// A launch template's `LaunchTemplateData`.
pub struct Template(pub Value);

impl Template {
    pub fn user_data(&self) -> String {
        let encoded = self.0["UserData"].as_str().expect("user-data");
        String::from_utf8(BASE64_STANDARD.decode(encoded).expect("base64")).expect("text")
    }

    pub fn instance_profile(&self) -> &str {
        self.0["IamInstanceProfile"]["Arn"].as_str().expect("an instance profile")
    }
}

/// Leaves behind the state and the variables of someone who has applied the example in place.
fn copy_sources(from: &Path, to: &Path) {
    fs::create_dir_all(to).expect("a directory");
    for entry in fs::read_dir(from).expect("the examples").flatten() {
        let path = entry.path();
        let extension = path.extension().unwrap_or_default();
        if ["tf", "tftpl", "example", "yaml"].iter().any(|known| extension == *known) {
            fs::copy(path, to.join(entry.file_name())).expect("a copy");
        }
    }
}

/// Adds a line to the test's private `/etc/hosts`.
pub(super) fn add_host(line: &str) {
    super::assert_inside();
    let mut hosts = fs::File::options().append(true).open("/etc/hosts").expect("a private /etc");
    writeln!(hosts, "{line}").expect("a private /etc");
}
