//! S3 and KMS as moto imitates them, filled by the real AWS CLI the way users do it.

use std::fs;
use std::net::TcpStream;
use std::process::Command;

use tempfile::TempDir;

use super::command::{Server, eventually, run};
use super::tools::Need;

const REGION: &str = "eu-west-1";

/// One KMS key and the bucket `assets`. Start it only inside [`isolated`](super::isolated).
pub struct Moto {
    _server: Server,
    dir: TempDir,
    key_id: String,
}

impl Moto {
    pub const ADDRESS: &str = "127.0.0.1:5000";
    pub const NEEDS: [Need; 2] = [Need::Program("moto_server"), Need::Program("aws")];

    pub fn start() -> Moto {
        super::isolation::assert_inside();
        let server =
            Server::start(Command::new("moto_server").args(["-H", "127.0.0.1", "-p", "5000"]));
        eventually("moto listens", || TcpStream::connect(Self::ADDRESS));
        let dir = TempDir::new().expect("a directory for the AWS CLI");
        let mut moto = Moto { _server: server, dir, key_id: String::new() };
        moto.aws("s3 mb s3://assets");
        moto.key_id = moto.aws("kms create-key --query KeyMetadata.KeyId");
        moto
    }

    /// The lines for `[aws.endpoints]`.
    pub fn endpoints(&self) -> String {
        format!("s3 = \"http://{0}\"\nkms = \"http://{0}\"\n", Self::ADDRESS)
    }

    /// Runs the AWS CLI. `words` is split at white space.
    fn aws(&self, words: &str) -> String {
        run(Command::new("aws")
            .current_dir(&self.dir)
            .args(["--endpoint-url", &format!("http://{}", Self::ADDRESS), "--region", REGION])
            .args(["--output", "text"])
            .args(words.split_whitespace())
            .envs([("AWS_ACCESS_KEY_ID", "lab"), ("AWS_SECRET_ACCESS_KEY", "lab")])
            .envs([("AWS_CONFIG_FILE", "/dev/null"), ("AWS_SHARED_CREDENTIALS_FILE", "/dev/null")])
            .env("AWS_EC2_METADATA_DISABLED", "true"))
    }

    /// The base64 text that `aws kms encrypt` prints, given these further options.
    pub fn encrypt(&self, plaintext: &[u8], options: &str) -> String {
        fs::write(self.dir.path().join("plain"), plaintext).expect("a file");
        let key = &self.key_id;
        self.aws(&format!(
            "kms encrypt --key-id {key} --plaintext fileb://plain --query CiphertextBlob {options}"
        ))
    }

    pub fn upload(&self, key: &str, content: impl AsRef<[u8]>) {
        fs::write(self.dir.path().join("object"), content).expect("a file");
        self.aws(&format!("s3 cp object s3://assets/{key}"));
    }
}
