//! Verifies each of the control plane's certificates against the CAs of the peer that is shown it.

use std::collections::BTreeMap;
use std::path::Path;

use nodekeeper_core::cert::verification::{Purpose, Refusal, Verification};
use nodekeeper_core::control_plane::component::Component;
use nodekeeper_core::control_plane::layout::{
    API_SERVER, ETCD_CLIENT, ETCD_SERVER, FRONT_PROXY_CLIENT, KUBELET_CLIENT,
};
use nodekeeper_core::control_plane::trust::{self, Check, Outcome};
use nodekeeper_core::control_plane::usage::Usages;
use nodekeeper_core::status::condition::Condition;
use nodekeeper_core::{Problem, Reason, config};
use nodekeeper_crypto::pki::{self, Certificate};

use super::cas::CaFiles;
use super::leaves::{KubeconfigFile, LeafFile, Leaves};
use crate::host::Host;
use crate::node::kubeconfig::certificates_in;
use crate::node::serving::ServingCert;
use crate::node::static_pods::KubeletSetup;

/// A file that cannot be read is skipped here, since the inventory reports it as unusable.
pub(super) struct TrustChecks<'a> {
    ca_files: &'a CaFiles<'a>,
    usages: &'a Usages,
    found: &'a Leaves<'a>,
    outcomes: Vec<(Check, Outcome)>,
    /// Why a server refuses a client's certificate, by that certificate's name.
    refused_clients: BTreeMap<String, Problem>,
    /// The client certificates that could not be checked.
    unknown_clients: Vec<String>,
}

impl<'a> TrustChecks<'a> {
    pub fn new(ca_files: &'a CaFiles<'a>, usages: &'a Usages, found: &'a Leaves<'a>) -> Self {
        Self {
            ca_files,
            usages,
            found,
            outcomes: Vec::new(),
            refused_clients: BTreeMap::new(),
            unknown_clients: Vec::new(),
        }
    }

    /// Whether the API server and etcd accept their clients.
    pub fn check_clients(&mut self) {
        for leaf in &self.found.leaves {
            for used_as in leaf.kubeadm_uses.iter().filter(|one| one.leaf.must_be_trusted) {
                self.check_client(leaf, &used_as.ca.path);
            }
        }
        if trust::local_etcd_name(self.usages).is_some()
            && let Some(leaf) = self.found.used_as(ETCD_CLIENT)
            && let Some(ca_file) = self.usages.file_of(Component::Etcd, "trusted-ca-file")
        {
            self.check_client(leaf, &ca_file);
        }
        if let Some(leaf) = self.found.used_as(FRONT_PROXY_CLIENT)
            && let Ok(content) = &leaf.content
            && !trust::is_allowed_as_front_proxy(content.leaf.info(), self.usages)
        {
            let check = Check {
                verifier: Component::ApiServer.to_string(),
                certificate: leaf.name.clone(),
                host: None,
                is_needed: false,
            };
            let why = "its name is not in --requestheader-allowed-names".to_owned();
            self.outcomes
                .push((check, Outcome::Refused { why, remedy: "add its name to that flag" }));
        }
    }

    /// Whether their clients accept the API server and etcd.
    pub fn check_servers(&mut self) {
        for kubeconfig in self.found.kubeconfigs.iter().filter(|one| one.is_for_this_cluster) {
            self.check_api_server(kubeconfig);
        }
        if let Some(host) = trust::local_etcd_name(self.usages)
            && let Some(server) = self.found.used_as(ETCD_SERVER)
            && let Ok(content) = &server.content
            && let Some(ca_file) = self.usages.file_of(Component::ApiServer, "etcd-cafile")
        {
            let check = Check {
                verifier: with_ca_file(Component::ApiServer.name(), &ca_file),
                certificate: server.name.clone(),
                host: Some(host),
                is_needed: true,
            };
            self.verify_with_file(check, &content.chain(), &ca_file, Purpose::Server);
        }
    }

    /// Whether the API server and this node's kubelet accept one another. Only `kubectl logs` and
    /// the like depend on that.
    pub fn check_kubelet(&mut self, host: &Host, config: &config::Kubelet, kubelet: &KubeletSetup) {
        let check = |verifier: &str, ca_file: &Path, certificate: &str| Check {
            verifier: with_ca_file(verifier, ca_file),
            certificate: certificate.to_owned(),
            host: None,
            is_needed: false,
        };
        if let Some(ca_file) = &kubelet.settings.client_ca_file
            && let Some(client) = self.found.used_as(KUBELET_CLIENT)
            && let Ok(content) = &client.content
        {
            let check = check("kubelet", ca_file, &client.name);
            self.verify_with_file(check, &content.chain(), ca_file, Purpose::Client);
        }
        let api_server = Component::ApiServer;
        if let Some(ca_file) = self.usages.file_of(api_server, "kubelet-certificate-authority")
            && let Ok(serving) = ServingCert::read(host, config, &kubelet.args, &kubelet.settings)
            && let Ok(chain) = certificates_in(host, &serving.path)
        {
            let check = check(api_server.name(), &ca_file, "kubelet's serving certificate");
            self.verify_with_file(check, &chain, &ca_file, Purpose::Server);
        }
    }

    pub fn distrust_of(&self, leaf: &str) -> Option<Problem> {
        self.refused_clients.get(leaf).cloned()
    }

    pub fn refusals(&self) -> Vec<Condition> {
        trust::refusals(&self.outcomes)
    }

    /// Each signature that could not be checked, once.
    pub fn unknown(&self) -> Vec<String> {
        let mut unknown = self.unknown_clients.clone();
        for (_, outcome) in &self.outcomes {
            if let Outcome::Unknown(why) = outcome
                && !unknown.contains(why)
            {
                unknown.push(why.clone());
            }
        }
        unknown
    }

    fn check_client(&mut self, leaf: &LeafFile, ca_file: &Path) {
        let (Ok(content), Ok(cas)) = (&leaf.content, self.ca_files.certificates(ca_file)) else {
            return;
        };
        let why = match pki::verify(&content.chain(), &cas, Purpose::Client) {
            Verification::Trusted(_) => return,
            Verification::Unknown(why) => {
                self.unknown_clients.push(format!("the signature of {}: {why}", leaf.name));
                return;
            }
            Verification::Refused(Refusal::UnknownAuthority) => {
                format!("no CA in {} signed it", ca_file.display())
            }
            Verification::Refused(refusal) => refusal.to_string(),
        };
        let problem = Problem::new(Reason::ControlPlaneCertificateUnusable, why, "");
        self.refused_clients.insert(leaf.name.clone(), problem);
    }

    fn check_api_server(&mut self, kubeconfig: &KubeconfigFile) {
        let Some(Ok(cas)) = self.ca_files.of_kubeconfig(kubeconfig) else { return };
        let context = &kubeconfig.context;
        let host = context
            .tls_server_name
            .clone()
            .or(trust::api_server_name(&context.server, self.usages));
        let by_name = host.as_deref().and_then(|host| self.sni_certificate_for(host));
        let Some(server) = by_name.or(self.found.used_as(API_SERVER)) else { return };
        let Ok(content) = &server.content else { return };
        let check = Check {
            verifier: kubeconfig.name.clone(),
            certificate: server.name.clone(),
            host,
            is_needed: !kubeconfig.readers.is_empty(),
        };
        self.verify(check, &content.chain(), &cas, Purpose::Server);
    }

    fn sni_certificate_for(&self, host: &str) -> Option<&'a LeafFile> {
        self.found.leaves.iter().find(|leaf| match (&leaf.sni_names, &leaf.content) {
            (Some(names), Ok(content)) => trust::is_served_for(host, names, content.leaf.info()),
            _ => false,
        })
    }

    fn verify_with_file(
        &mut self,
        check: Check,
        chain: &[Certificate],
        ca_file: &Path,
        purpose: Purpose,
    ) {
        if let Ok(cas) = self.ca_files.certificates(ca_file) {
            self.verify(check, chain, &cas, purpose);
        }
    }

    fn verify(
        &mut self,
        check: Check,
        chain: &[Certificate],
        cas: &[Certificate],
        purpose: Purpose,
    ) {
        let Some(leaf) = chain.first() else { return };
        let outcome = check.outcome(pki::verify(chain, cas, purpose), leaf.info());
        self.outcomes.push((check, outcome));
    }
}

fn with_ca_file(program: &str, ca_file: &Path) -> String {
    format!("{program} (with {})", ca_file.display())
}
