//! Nodes with work to do, and what must hold when that work is cut short and when it is done.

use std::collections::{BTreeMap, BTreeSet};

use nodekeeper_sim::{BOOTSTRAP_TOKEN, CertInfo, Csr, Login, Pair, Time, Validity};
use nodekeeper_tests::quick::{
    BUCKET, CERT_DIR, CONFIG, CONTROL_PLANE_LEAVES, CURRENT_PAIR, KUBECONFIG, NAME, Node,
};
use time::Duration;
use time::macros::datetime;

pub const STATE_DIR: &str = "/var/lib/nodekeeper";
pub const SECRET: &str = "/etc/kubernetes/secret";
pub const SET_KEY: &str = "/etc/kubernetes/ssl/worker-key.pem";
pub const SET_CERTIFICATE: &str = "/etc/kubernetes/ssl/worker.pem";
pub const CLOUD_CONFIG: &str = "/etc/kubernetes/cloud-config";
const CA_KEY: &str = "/etc/kubernetes/pki/ca.key";
/// Where an embedded key is kept once the kubeconfig no longer holds it.
const KUBECONFIG_BACKUP: &str = "/var/lib/nodekeeper/backup/etc/kubernetes/kubelet.conf";
const PLAINTEXT: &str = "plaintext of edition";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Job {
    /// A blank node gets its name and its assets, and joins with a token from S3.
    Boot,
    /// A secret, a certificate with its key, and the cloud-config all change.
    Refresh,
    /// A due certificate is renewed, and old pairs are pruned.
    Renewal,
    /// A due certificate that the kubeconfig embeds is renewed into the store.
    Repoint,
    /// An expired certificate is replaced with the CA key, and that one by CSR.
    Recovery,
    /// The control plane's eleven certificates have expired, and are signed again.
    ControlPlane,
}

impl Job {
    pub const ALL: [Self; 6] = [
        Self::Boot,
        Self::Refresh,
        Self::Renewal,
        Self::Repoint,
        Self::Recovery,
        Self::ControlPlane,
    ];
}

/// The content of each file, and of what each link leads to.
pub struct Files(BTreeMap<String, String>);

impl Files {
    pub fn of(node: &Node) -> Self {
        let snapshot = node.snapshot();
        let read = |path: &str| (path.to_owned(), node.try_read(path).unwrap_or_default());
        Self(snapshot.paths().into_iter().map(read).collect())
    }

    pub fn staged(&self) -> Vec<&str> {
        self.0.keys().map(String::as_str).filter(|path| is_staged(path)).collect()
    }

    fn holding(&self, text: &str) -> Vec<&str> {
        self.0.iter().filter(|(_, all)| all.contains(text)).map(|(path, _)| &**path).collect()
    }
}

pub fn is_staged(path: &str) -> bool {
    path.ends_with(".nodekeeper-tmp")
}

fn is_dated_pair(path: &str) -> bool {
    path.starts_with(&format!("{CERT_DIR}/kubelet-client-2"))
}

fn is_pair(certificate: &str, key: &str) -> bool {
    CertInfo::from_pem(certificate).is_some_and(|certificate| certificate.matches_key(key))
}

pub struct Work {
    pub node: Node,
    /// How many writes were made to fail.
    pub failed_writes: usize,
    job: Job,
    before: Files,
    /// Files, and what they hold in the end.
    wanted: Vec<(&'static str, String)>,
}

impl Work {
    pub fn new(job: Job) -> Self {
        let (node, mut wanted) = (Node::new(), Vec::new());
        node.write("/etc/kubernetes/pki/ca.crt", node.ca.cert_pem());
        match job {
            Job::Boot => {
                wanted = publish(&node, 1);
                let (server, token) = (node.api.url(), node.upload("token.enc", BOOTSTRAP_TOKEN));
                let join = format!(
                    "[cluster]\njoin = true\nserver = '{server}'\nca = '/etc/kubernetes/pki/ca.crt'\n\
                     [certificate]\nbootstrap_token.source = '{token}'\n"
                );
                node.configure(node.read(CONFIG) + &join);
            }
            Job::Refresh => {
                node.join(Validity::fresh());
                publish(&node, 1);
                node.apply();
                wanted = publish(&node, 2);
            }
            Job::Renewal => {
                for year in 0..3 {
                    let not_before = datetime!(2020-01-01 0:00 UTC) + Duration::days(year * 365);
                    let not_after = not_before + Duration::days(365);
                    node.install_pair(&node.ca.node(NAME, Validity { not_before, not_after }));
                }
                node.join(Validity::due());
                node.write(CLOUD_CONFIG, "");
            }
            Job::Repoint => {
                let pair = node.ca.node(NAME, Validity::due());
                node.write_kubeconfig(KUBECONFIG, Login::Embedded(&pair));
            }
            Job::Recovery => {
                node.join(Validity::expired());
                node.write(CA_KEY, node.ca.key_pem());
                node.set_mode(CA_KEY, 0o600);
                node.configure(format!("certificate.ca_key = '{CA_KEY}'"));
            }
            Job::ControlPlane => {
                node.join(Validity::fresh());
                node.make_control_plane(Validity::expired());
                node.configure("control_plane.renew = true");
            }
        }
        wanted.push(("/etc/hostname", format!("{NAME}\n")));
        Self { failed_writes: 0, before: Files::of(&node), node, job, wanted }
    }

    /// What holds at every moment. Returns the files, for [`Self::assert_done`] to judge further.
    #[track_caller]
    pub fn assert_unharmed(&self) -> Files {
        let (node, now) = (&self.node, Files::of(&self.node));
        for (path, content) in &now.0 {
            if content.contains("PRIVATE KEY") || content.contains(PLAINTEXT) {
                assert_eq!(node.mode(path), 0o600, "the mode of {path}");
            }
            if path.ends_with(".json") {
                let json = serde_json::from_str::<serde_json::Value>(content);
                assert!(json.is_ok(), "{path} is torn");
            } else if path.starts_with(CERT_DIR) && !is_staged(path) {
                assert!(is_pair(content, content), "{path} is not a certificate with its key");
            }
        }
        let may_go = |path: &str| is_dated_pair(path) || path.starts_with("/run/");
        for path in self.before.0.keys().filter(|path| !may_go(path)) {
            assert!(now.0.contains_key(path), "{path} is gone");
        }
        if now.0.get(KUBECONFIG).is_some_and(|text| text.contains(CURRENT_PAIR)) {
            node.certificate();
        }
        if let Some(certificate) = now.0.get(SET_CERTIFICATE) {
            // Two files cannot be renamed at once. Between the two, the certificate waits whole.
            let waiting = now.0.get("/etc/kubernetes/ssl/.worker.pem.nodekeeper-tmp");
            let key = node.read(SET_KEY);
            let has_key = |certificate: &String| is_pair(certificate, &key);
            assert!(has_key(certificate) || waiting.is_some_and(has_key), "the set is mixed");
        }
        if self.job == Job::ControlPlane {
            CONTROL_PLANE_LEAVES.iter().for_each(|path| drop(node.leaf(path)));
        }
        assert_eq!(now.holding(BOOTSTRAP_TOKEN), [""; 0]);
        assert!(node.api.csrs().len() <= 1, "{:#?}", node.api.csrs());
        now
    }

    /// The work is done with nothing left over, and each file in `earlier` was wholly old or new.
    #[track_caller]
    pub fn assert_done(&self, earlier: &[Files]) {
        let (node, now) = (&self.node, self.assert_unharmed());
        for (path, content) in &self.wanted {
            assert_eq!(now.0.get(*path), Some(content), "{path}");
        }
        let csrs = node.api.csrs();
        assert_eq!(csrs.len(), usize::from(![Job::Refresh, Job::ControlPlane].contains(&self.job)));
        if let Some(issued) = csrs.first().map(Csr::certificate) {
            assert_eq!(issued, Some(node.certificate()));
        }
        assert!(node.read(KUBECONFIG).contains(CURRENT_PAIR));

        // Records and pairs go through several versions, and were each found whole at the time.
        let changes_once = |path: &str| {
            !(is_staged(path) || path.ends_with(".json") || path.starts_with(CERT_DIR))
        };
        for (path, content) in earlier.iter().flat_map(|files| &files.0) {
            let whole = [&self.before, &now].map(|files| files.0.get(path));
            assert!(!changes_once(path) || whole.contains(&Some(content)), "{path} was torn");
        }

        assert_eq!(now.staged(), [""; 0]);
        assert!(now.holding(PLAINTEXT).iter().all(|path| *path == SECRET));
        if self.job == Job::ControlPlane {
            let mut unkept = 0;
            for path in CONTROL_PLANE_LEAVES {
                assert!(node.leaf(path).validity.contains(Time::now_utc()), "{path}");
                let backup = now.0.get(&format!("{STATE_DIR}/backup{path}"));
                assert!(backup.is_none_or(|backup| *backup == self.before.0[path]), "{path}");
                unkept += usize::from(backup.is_none());
            }
            // An expired certificate is renewed even if its copy cannot be written.
            assert!(unkept <= self.failed_writes, "{unkept} have no backup");
            return assert_eq!(now.holding("PRIVATE KEY"), self.before.holding("PRIVATE KEY"));
        }
        let mut keys = now.holding("PRIVATE KEY");
        keys.retain(|path| ![SET_KEY, CA_KEY, CURRENT_PAIR].contains(path));
        assert!(keys.iter().all(|path| is_dated_pair(path)), "a stray key among {keys:?}");
        let distinct: BTreeSet<_> = keys.iter().map(|path| &now.0[*path]).collect();
        assert_eq!(distinct.len(), keys.len(), "a pair is stored twice among {keys:?}");
        assert!(now.holding("client-key-data").iter().all(|path| *path == KUBECONFIG_BACKUP));
    }
}

/// Puts an edition of the assets in S3 and of the configuration on the disk.
fn publish(node: &Node, edition: u32) -> Vec<(&'static str, String)> {
    let secret = format!("{PLAINTEXT} {edition}");
    let Pair { cert_pem, key_pem } = node.ca.server(&["worker"]);
    node.upload("ssl/worker-key.pem.enc", &key_pem);
    node.upload("ssl/worker.pem.enc", &cert_pem);
    node.configure(format!(
        "{}[assets.ssl]\nsource = 's3://{BUCKET}/ssl/'\ndir = '/etc/kubernetes/ssl'\n\
         [cloud_config.global]\nVPC = 'vpc-{edition}'\n",
        node.asset("secret", SECRET, &secret)
    ));
    let cloud_config = format!("[Global]\nVPC = vpc-{edition}\n");
    vec![
        (SECRET, secret),
        (SET_KEY, key_pem),
        (SET_CERTIFICATE, cert_pem),
        (CLOUD_CONFIG, cloud_config),
    ]
}
