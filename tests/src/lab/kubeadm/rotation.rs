//! The operator of a CA rotation, who publishes to the store and reads `nodekeeper nodes`.

use std::time::{Duration, Instant};

use nodekeeper_sim::Ca;
use serde_json::Value;

use super::{BUCKET, Member, Vpc};

/// The configuration of a control-plane node that follows the store.
pub const SHARED_PKI: &str = r#"
control_plane.shared_pki = "/etc/kubernetes/shared-pki"
[assets.shared-pki]
source = "s3://prod-assets/pki/"
dir = "/etc/kubernetes/shared-pki"
refresh = "5s"
"#;
const UNCHANGING: [&str; 6] =
    ["front-proxy-ca.crt", "front-proxy-ca.key", "etcd/ca.crt", "etcd/ca.key", "sa.pub", "sa.key"];
/// A stage may restart three API servers, one after the other.
const LONGEST_STAGE: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Publication {
    OldAlone,
    TrustBoth,
    SignWithNew,
    NewAlone,
}

pub struct Rotation<'a> {
    vpc: &'a Vpc,
    pub old: Ca,
    pub new: Ca,
}

impl<'a> Rotation<'a> {
    /// Publishes the shared files as `control_plane` has them.
    pub fn prepare(vpc: &'a Vpc, control_plane: &Member, new: Ca) -> Self {
        let read = |name: &str| control_plane.read(&format!("/etc/kubernetes/pki/{name}"));
        let rotation = Self { vpc, old: Ca::from_pem(&read("ca.crt"), &read("ca.key")), new };
        for name in UNCHANGING {
            rotation.put(name, &read(name));
        }
        rotation.publish(Publication::OldAlone);
        rotation
    }

    /// The signing CA comes first.
    fn cas(&self, publication: Publication) -> Vec<&Ca> {
        match publication {
            Publication::OldAlone => vec![&self.old],
            Publication::TrustBoth => vec![&self.old, &self.new],
            Publication::SignWithNew => vec![&self.new, &self.old],
            Publication::NewAlone => vec![&self.new],
        }
    }

    pub fn bundle(&self, publication: Publication) -> String {
        self.cas(publication).iter().map(|ca| ca.cert_pem()).collect()
    }

    pub fn publish(&self, publication: Publication) {
        eprintln!("{}: publishing {publication:?}", time::OffsetDateTime::now_utc().time());
        self.put("ca.key", self.cas(publication)[0].key_pem());
        self.put("ca.crt", &self.bundle(publication));
    }

    fn put(&self, name: &str, pem: &str) {
        if name.ends_with(".key") {
            self.vpc.s3.put(BUCKET, &format!("pki/{name}.enc"), self.vpc.kms.encrypt(pem, &[]));
        } else {
            self.vpc.s3.put(BUCKET, &format!("pki/{name}"), pem);
        }
    }

    /// Waits until `nodes`, run on `control_plane`, says that the stage after this one may begin.
    #[track_caller]
    pub fn await_go_ahead_after(&self, publication: Publication, control_plane: &Member) {
        let (next, signer) = match publication {
            Publication::OldAlone => ("trust-both", &self.old),
            Publication::TrustBoth => ("sign-with-new", &self.new),
            Publication::SignWithNew => ("drop-old", &self.new),
            Publication::NewAlone => ("trust-both", &self.new),
        };
        await_nodes(control_plane, &format!("the go-ahead after {publication:?}"), |nodes| {
            let rotation = &nodes["rotation"];
            rotation["next_stage"] == next
                && rotation["may_begin"] == true
                && rotation["signer"] == signer.key_hash()
        });
    }

    /// Waits until `nodes` shows only this CA under ISSUER, as it does once an undo is over.
    #[track_caller]
    pub fn await_only_issuer(&self, ca: &Ca, control_plane: &Member) {
        let key = Value::from(ca.key_hash());
        let is_done = |node: &Value| {
            let report = &node["report"];
            let mut of_leaves = report["control_plane"]["issuers"].as_array().into_iter().flatten();
            report["client_issuer"] == key
                && (report["serving_issuer"] == key || report["serving_issuer"] == "none")
                && of_leaves.all(|issuer| *issuer == key)
        };
        await_nodes(control_plane, "one issuer", |nodes| {
            nodes["nodes"].as_array().expect("a list").iter().all(is_done)
        });
    }
}

/// Prints each verdict, so that a failure shows what was waited for, and how long.
#[track_caller]
fn await_nodes(control_plane: &Member, what: &str, holds: impl Fn(&Value) -> bool) {
    let start = Instant::now();
    let mut last = String::new();
    loop {
        let seen = match control_plane.try_sh("nodekeeper nodes --json") {
            Ok(json) => {
                let nodes: Value = json.parse().expect("JSON");
                if holds(&nodes) {
                    return eprintln!("  {what} after {:.0?}", start.elapsed());
                }
                let rotation = &nodes["rotation"];
                let fields = ["next_stage", "waits_for", "waits_for_config_maps"];
                fields.map(|field| rotation[field].to_string()).join(" ")
            }
            Err(why) => why,
        };
        if seen != last {
            eprintln!("  {:.0?}: {seen}", start.elapsed());
            last = seen;
        }
        if start.elapsed() > LONGEST_STAGE {
            let said = control_plane.try_sh("nodekeeper nodes; nodekeeper status || true");
            panic!("gave up waiting for {what}: {}", said.unwrap_or_else(|why| why));
        }
        std::thread::sleep(Duration::from_secs(1));
    }
}
