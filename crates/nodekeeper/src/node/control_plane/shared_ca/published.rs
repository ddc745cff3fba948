//! Reads what `shared_pki` publishes, and checks that a node could follow it.

use std::path::{Path, PathBuf};

use nodekeeper_core::cert::ca_issue::Form;
use nodekeeper_core::cert::clocks::Validity;
use nodekeeper_core::cert::verification::{Purpose, Verification};
use nodekeeper_core::control_plane::layout::{API_SERVER, KUBELET_CLIENT};
use nodekeeper_core::control_plane::rotation::admission::refused;
use nodekeeper_core::control_plane::rotation::{CaRoles, Publication};
use nodekeeper_core::control_plane::shared_pki::{
    CLUSTER_CA, ETCD_CA, FRONT_PROXY_CA, PAIRS, SERVICE_ACCOUNT, SharedPair,
};
use nodekeeper_core::{Problem, Result, Time, text};
use nodekeeper_crypto::pki::{self, Certificate, Pair};

use super::{OwnCaFiles, keys_of, read_key};
use crate::host::Host;
use crate::node::control_plane::leaves::Leaves;
use crate::node::kubeconfig::{MAX_PEM_BYTES, certificates_in};

const PUBLISH_A_PAIR: &str =
    "publish ca.crt with the signing CA first, and that CA's key as ca.key";

pub struct Published {
    dir: PathBuf,
    /// Those in `ca.crt`.
    pub cas: Vec<Certificate>,
    /// The first of them, with `ca.key`.
    pub signer: Result<Pair>,
    /// Those and the other two CAs, which may be newer issues of the node's own.
    pub issues: Vec<Certificate>,
    pub(super) written: Option<Time>,
}

impl Published {
    pub(super) fn read(host: &Host, dir: &Path) -> Self {
        let read = |pair: SharedPair| certificates_in(host, &dir.join(pair.public));
        let cas = read(CLUSTER_CA).unwrap_or_default();
        let others = [FRONT_PROXY_CA, ETCD_CA].map(|pair| read(pair).unwrap_or_default());
        Self {
            dir: dir.to_owned(),
            signer: read_signer(host, dir),
            issues: [cas.clone(), others.concat()].concat(),
            cas,
            written: paths(dir).iter().filter_map(|path| host.files.modified(path)).max(),
        }
    }

    pub fn paths(&self) -> Vec<PathBuf> {
        paths(&self.dir)
    }

    pub(super) fn judge(
        &self,
        host: &Host,
        own: Option<&OwnCaFiles>,
        found: &Leaves,
    ) -> Publication {
        for name in [CLUSTER_CA.public, CLUSTER_CA.key] {
            let path = self.dir.join(name);
            if host.files.exists(&path) == Ok(false) {
                let cause = format!("there is no {}", path.display());
                return Publication::Missing(refused(
                    &cause,
                    "publish it; if it is an asset, `nodekeeper status` says why it has not \
                     arrived",
                ));
            }
        }
        match self.roles(host, own, found) {
            Ok(roles) => Publication::Sound(roles),
            Err(why) => Publication::Unsound(why),
        }
    }

    fn roles(&self, host: &Host, own: Option<&OwnCaFiles>, found: &Leaves) -> Result<CaRoles> {
        let signer = self.signer.as_ref().map_err(|why| refused(&why.message, PUBLISH_A_PAIR))?;
        if let Some(own) = own {
            let own_dir = own.path.parent().unwrap_or(&own.path);
            for pair in [FRONT_PROXY_CA, ETCD_CA, SERVICE_ACCOUNT] {
                self.check_unchanged(host, own_dir, pair)?;
            }
            self.check_new_cas(own)?;
            if !own.signer.key().matches(signer.leaf()) {
                check_can_sign(host, signer, own, found)?;
            }
        }
        Ok(CaRoles { signer: signer.leaf().key_fingerprint().clone(), trusted: keys_of(&self.cas) })
    }

    /// A file that only one side has is no change: a node with external etcd lacks some.
    fn check_unchanged(&self, host: &Host, own_dir: &Path, pair: SharedPair) -> Result<()> {
        for name in [pair.public, pair.key] {
            let read = |dir: &Path| {
                let content = host.files.read(&dir.join(name), MAX_PEM_BYTES);
                content.map_err(|why| refused(&why.message, &why.remedy))
            };
            let (Some(own), Some(published)) = (read(own_dir)?, read(&self.dir)?) else { continue };
            if own != published && !pki::have_same_keys(own.expose(), published.expose()) {
                return Err(refused(
                    &format!("its {name} is not {} that this node has", pair.name),
                    "publish the one that the nodes have: only the cluster's CA can be rotated",
                ));
            }
        }
        Ok(())
    }

    fn check_new_cas(&self, own: &OwnCaFiles) -> Result<()> {
        let known = keys_of(&own.cas);
        for ca in self.cas.iter().filter(|ca| !known.contains(ca.key_fingerprint())) {
            if !ca.is_ca() || pki::ca_issue(ca).form == Form::OtherRoot {
                let name = text::quoted(ca.common_name().unwrap_or_default());
                return Err(refused(
                    &format!(
                        "Go does not take {name} in its ca.crt as a CA for servers and clients"
                    ),
                    "make that CA with CA:TRUE and keyCertSign, and with no extended key usage",
                ));
            }
        }
        Ok(())
    }
}

fn paths(dir: &Path) -> Vec<PathBuf> {
    PAIRS.iter().flat_map(|pair| [dir.join(pair.public), dir.join(pair.key)]).collect()
}

fn read_signer(host: &Host, dir: &Path) -> Result<Pair> {
    let path = dir.join(CLUSTER_CA.public);
    let pem = host.files.read_required(&path, MAX_PEM_BYTES)?;
    let mut cas = pki::certificates(pem.expose()).map_err(|why| why.about(path.display()))?;
    cas.truncate(1);
    let key = read_key(host, &dir.join(CLUSTER_CA.key))?;
    Pair::new(cas, key).map_err(|why| Problem {
        message: "its ca.key is not the key of the first certificate in its ca.crt".into(),
        ..why
    })
}

/// Signs two of the node's certificates in memory, since a CA may have limits that they exceed.
fn check_can_sign(host: &Host, published: &Pair, own: &OwnCaFiles, found: &Leaves) -> Result<()> {
    const REMEDY: &str = "publish a CA that can sign the control plane's certificates";
    let now = Time::now_utc();
    // The node goes on with its own issue of a CA, or with a newer one.
    let held = own.cas.iter().find(|ca| published.key().matches(ca)).unwrap_or(published.leaf());
    let ca = pki::newer_issue(held, published.chain(), now).unwrap_or(held);
    if !ca.info().dates.is_in_date(now) {
        return Err(refused("by this node's clock, the CA that is to sign is not in date", REMEDY));
    }
    let signer = Pair::new(vec![ca.clone()], published.key().clone())?;
    let validity = Validity { not_before: now, not_after: ca.not_after() };
    for (name, purpose) in [(API_SERVER, Purpose::Server), (KUBELET_CLIENT, Purpose::Client)] {
        let content = found.used_as(name).and_then(|leaf| leaf.content.as_ref().ok());
        let Some(Ok(old)) = content.map(|content| content.with_key(host)) else { continue };
        let trial = pki::sign_with_other_ca(&signer, &old, validity);
        let trial = trial.map_err(|why| refused(&why.message, REMEDY))?;
        if let Verification::Refused(why) = pki::verify(&[trial], signer.chain(), purpose) {
            let cause = format!("Go would refuse {name} from the CA that is to sign: {why}");
            return Err(refused(&cause, REMEDY));
        }
    }
    Ok(())
}
