//! Pods and certificates for the unit tests.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::inventory::{Leaf, LeafCertificate};
use super::layout::{KubeadmLeaf, LEAVES};
use super::manifest::StaticPod;
use super::origin::Origin;
use super::usage::{Files, Usages};
use crate::cert::info::{CertInfo, Dates};
use crate::cert::samples::{T, ca, issued};
use crate::{Problem, Reason, Result, Secret, Time};

/// That of the CA behind every sample leaf, five minutes before day 0.
pub const CA_START: Time = T.saturating_sub(time::Duration::minutes(5));

pub fn day(number: u32) -> Time {
    T + Duration::from_secs(86400) * number
}

/// A pod with one container, which has these fields.
pub fn pod(name: &str, container: &str) -> StaticPod {
    let manifest = format!("spec: {{containers: [{{{container}}}]}}");
    StaticPod::parse(name.as_ref(), manifest.as_bytes()).unwrap()
}

/// Those of a node with an empty disk, and a pod for each of the `containers`.
pub fn usages(containers: &[&str]) -> Usages {
    struct EmptyDisk;
    impl Files for EmptyDisk {
        fn is_file(&self, _: &Path) -> Result<bool> {
            Ok(false)
        }

        fn list(&self, _: &Path) -> Vec<PathBuf> {
            Vec::new()
        }

        fn read(&self, _: &Path) -> Result<Secret> {
            Err(Problem::new(Reason::SourceMissing, "", ""))
        }
    }
    Usages::find(containers.iter().map(|one| pod("p", one)).collect(), &EmptyDisk).unwrap()
}

pub fn kubeadm_leaf(name: &str) -> &'static KubeadmLeaf {
    LEAVES.iter().find(|leaf| leaf.name == name).unwrap()
}

/// One of kubeadm's that no pod reads. Its CA lasts fifty years, and has its key on the node.
pub fn leaf(name: &str, not_before: Time, not_after: Time) -> Leaf {
    let kubeadm = kubeadm_leaf(name);
    let fingerprint = format!("{name} from {not_before} to {not_after}").as_str().into();
    let dates = Dates { fingerprint, not_before, not_after };
    Leaf {
        name: name.into(),
        path: name.into(),
        is_in_kubeconfig: kubeadm.is_kubeconfig(),
        kubeadm: Some(kubeadm),
        origin: Origin::Kubeadm,
        readers: Vec::new(),
        served_at: None,
        certificate: Ok(LeafCertificate {
            info: CertInfo { dates: dates.clone(), ..issued(T, 1) },
            own_dates: dates,
            file: name.into(),
            written: Some(not_before),
            signer: Ok(ca("ca", 50 * 365 * 86400)),
            cluster_ca: None,
            is_from_a_former_signer: false,
            lacks_key_identifier: false,
        }),
        distrust: None,
    }
}
