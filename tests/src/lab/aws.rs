//! AWS as moto imitates them, filled by the real AWS CLI the way users do it.

use std::fs;
use std::net::TcpStream;
use std::process::Command;

use nodekeeper_sim::Keys;
use serde_json::json;
use tempfile::TempDir;

use super::eventually;
use super::tools::Need;
use crate::command::{Server, run, try_run};

const REGION: &str = "eu-west-1";

/// One KMS key and the bucket `assets`. Start it only inside [`isolated`](super::isolated).
pub struct Moto {
    _server: Server,
    dir: TempDir,
    key_arn: String,
    /// Those of the AWS CLI.
    keys: Keys,
}

impl Moto {
    pub const ADDRESS: &str = "127.0.0.1:5000";
    pub const ACCOUNT: &str = "123456789012";
    pub const NEEDS: [Need; 2] = [Need::Program("moto_server"), Need::Program("aws")];

    pub fn start() -> Moto {
        super::isolation::assert_inside();
        let server =
            Server::start(Command::new("moto_server").args(["-H", "0.0.0.0", "-p", "5000"]));
        eventually("moto listens", || TcpStream::connect(Self::ADDRESS));
        let dir = TempDir::new().expect("a directory for the AWS CLI");
        let keys = Keys { id: "lab".into(), secret: "lab".into(), token: String::new() };
        let mut moto = Moto { _server: server, dir, key_arn: String::new(), keys };
        moto.aws("s3 mb s3://assets");
        moto.key_arn = moto.aws("kms create-key --query KeyMetadata.Arn");
        moto
    }

    /// The keys of a session of this role, which need not exist.
    pub fn assume_role(&self, role: &str, session: &str) -> Keys {
        let arn = format!("arn:aws:iam::{}:role/{role}", Self::ACCOUNT);
        let query = "Credentials.[AccessKeyId,SecretAccessKey,SessionToken]";
        let words = self.aws(&format!(
            "sts assume-role --role-arn {arn} --role-session-name {session} --query {query}"
        ));
        let [id, secret, token] = words.split_whitespace().collect::<Vec<_>>()[..] else {
            panic!("no keys in {words}")
        };
        Keys { id: id.into(), secret: secret.into(), token: token.into() }
    }

    /// Lets the role take this action on every resource.
    pub fn allow(&self, role: &str, action: &str) {
        let statement = json!({ "Effect": "Allow", "Action": action, "Resource": "*" });
        let policy = json!({ "Version": "2012-10-17", "Statement": [statement] });
        self.aws(&format!(
            "iam put-role-policy --role-name {role} --policy-name lab --policy-document {policy}"
        ));
    }

    /// From now on it checks each signature and each role's policies, so [`Moto::aws`] is refused.
    pub fn check_signatures(&self) {
        let url = format!("http://{}/moto-api/reset-auth", Self::ADDRESS);
        run(Command::new("curl").args(["-fsS", "-H", "content-type: text/plain", "-d", "0", &url]));
    }

    /// The same, but [`Moto::aws`] goes on working, as a role that may do everything.
    pub fn check_signatures_and_stay_administrator(&mut self) {
        self.aws("iam create-role --role-name admin --assume-role-policy-document {}");
        self.allow("admin", "*");
        self.keys = self.assume_role("admin", "lab");
        self.check_signatures();
    }

    /// The lines for `[aws.endpoints]`.
    pub fn endpoints(&self) -> String {
        let line = |key| format!("{key} = \"http://{}\"\n", Self::ADDRESS);
        ["s3", "kms", "ssm", "secretsmanager", "sts"].map(line).concat()
    }

    pub fn key_arn(&self) -> &str {
        &self.key_arn
    }

    /// Runs the AWS CLI. `words` is split at white space.
    #[track_caller]
    pub fn aws(&self, words: &str) -> String {
        run(&mut self.cli(words))
    }

    pub fn try_aws_as(&self, keys: &Keys, words: &str) -> Result<String, String> {
        try_run(self.cli(words).envs(variables_of(keys)))
    }

    fn cli(&self, words: &str) -> Command {
        let options = format!("--endpoint-url http://{} --output text", Self::ADDRESS);
        self.tool("aws", &format!("{options} {words}"))
    }

    fn tool(&self, program: &str, words: &str) -> Command {
        let mut command = Command::new(program);
        self.point_at(command.current_dir(&self.dir).args(words.split_whitespace()));
        command
    }

    /// Gives a program that uses an AWS SDK this endpoint and these keys, and no others.
    pub(super) fn point_at(&self, command: &mut Command) {
        command
            .env("AWS_ENDPOINT_URL", format!("http://{}", Self::ADDRESS))
            .env("AWS_DEFAULT_REGION", REGION)
            .envs(variables_of(&self.keys))
            .envs([("AWS_CONFIG_FILE", "/dev/null"), ("AWS_SHARED_CREDENTIALS_FILE", "/dev/null")])
            .env("AWS_EC2_METADATA_DISABLED", "true");
    }

    /// The base64 text that `aws kms encrypt` prints, given these further options.
    pub fn encrypt(&self, plaintext: &[u8], options: &str) -> String {
        fs::write(self.dir.path().join("plain"), plaintext).expect("a file");
        let key = &self.key_arn;
        self.aws(&format!(
            "kms encrypt --key-id {key} --plaintext fileb://plain --query CiphertextBlob {options}"
        ))
    }

    /// The message that `aws-encryption-cli` makes, given these further options.
    pub fn seal(&self, plaintext: &[u8], options: &str) -> Vec<u8> {
        fs::write(self.dir.path().join("plain"), plaintext).expect("a file");
        let key = &self.key_arn;
        let words = format!("--encrypt -S -i plain -o sealed --wrapping-keys key={key} {options}");
        run(&mut self.tool("aws-encryption-cli", &words));
        fs::read(self.dir.path().join("sealed")).expect("the message")
    }

    pub fn upload(&self, key: &str, content: impl AsRef<[u8]>) {
        fs::write(self.dir.path().join("object"), content).expect("a file");
        self.aws(&format!("s3 cp object s3://assets/{key}"));
    }
}

fn variables_of(keys: &Keys) -> [(&str, &str); 3] {
    [
        ("AWS_ACCESS_KEY_ID", &keys.id),
        ("AWS_SECRET_ACCESS_KEY", &keys.secret),
        ("AWS_SESSION_TOKEN", &keys.token),
    ]
}
