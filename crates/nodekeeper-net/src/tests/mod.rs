//! The clients against the stand-ins, on loopback, with no variable of this process in play.

mod ec2;
mod etcd;
mod imds;
mod kms;
mod layers;
mod proofs;
mod s3;
mod signing;

use nodekeeper_core::{Problem, Reason, Result, Secret};
use nodekeeper_sim::{self as sim, Instance, Listen};

use crate::Counters;
use crate::aws::{Aws, Imds, Object, Options};

const REGION: &str = "eu-west-1";

/// An instance, a key, and the object `s3://assets/key`.
struct Cloud {
    imds: sim::Imds,
    s3: sim::S3,
    kms: sim::Kms,
    options: Options,
    counters: Counters,
}

impl Cloud {
    fn new() -> Self {
        Self::listening(Listen::default())
    }

    fn listening(listen: Listen) -> Self {
        let imds = sim::Imds::start(Listen::default(), Instance::default());
        let (s3, kms) = (sim::S3::start(listen.clone(), REGION), sim::Kms::start(listen, REGION));
        s3.put("assets", "key", "contents");
        let options = Options {
            imds: imds.url().parse().ok(),
            s3: s3.url().parse().ok(),
            kms: kms.url().parse().ok(),
            ..Options::default()
        };
        Self { imds, s3, kms, options, counters: Counters::default() }
    }

    fn metadata(&self) -> Imds {
        Imds::new(&self.options, self.counters.clone()).unwrap()
    }

    fn aws(&self) -> Aws {
        self.aws_with(&[])
    }

    fn aws_with(&self, variables: &[(&str, &str)]) -> Aws {
        let env = |name: &str| variables.iter().find(|v| v.0 == name).map(|v| v.1.to_owned());
        let (region, counters) = (REGION.parse().unwrap(), self.counters.clone());
        Aws::with_variables(&self.options, self.metadata(), region, counters, &env)
    }
}

async fn fetch(aws: &Aws) -> Result<Secret> {
    match aws.get_object("assets", "key", None, 1 << 20).await? {
        Object::Fetched { body, .. } => Ok(body),
        Object::Unchanged => panic!("no ETag was sent"),
    }
}

/// Asserts the reason, that there is a remedy, and that the problem says each of `words`.
#[track_caller]
fn fails<T: std::fmt::Debug>(outcome: Result<T>, reason: Reason, words: &[&str]) -> Problem {
    let problem = outcome.unwrap_err();
    assert_eq!(problem.reason, reason, "{problem}");
    assert!(!problem.remedy.is_empty(), "{problem}");
    for word in words {
        assert!(problem.to_string().contains(word), "no {word:?} in: {problem}");
    }
    problem
}

/// Compiles only while the clients can be used from any task.
#[expect(dead_code)]
fn clients_and_their_futures_are_send(imds: Imds, aws: Aws, kube: crate::kube::Client) {
    tokio::spawn(async move {
        let _ = (imds.identity().await, imds.role().await, aws.probe_bucket("").await);
        let _ = (fetch(&aws).await, aws.list("", "", 0, &|_| {}).await);
        let _ = aws.decrypt(b"", &Default::default(), None).await;
        let _ = (kube.create_csr("", "", None, None).await, kube.get_csr("").await);
    });
}
