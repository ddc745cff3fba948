//! Finds the operator's kubeconfig, and makes a client of it.

use std::path::{Path, PathBuf};

use nodekeeper_core::node::kubeconfig::{self, Blob, Kubeconfig};
use nodekeeper_core::{Problem, Reason, Result};
use nodekeeper_net::Counters;
use nodekeeper_net::kube::{Auth, Client, Server};

use crate::cli::Globals;
use crate::host::Host;
use crate::node::kubeconfig::read_blob;

const ADMIN_CONF: &str = "/etc/kubernetes/admin.conf";
const REMEDY: &str = "name a kubeconfig that you can read with --kubeconfig";

pub fn client(globals: &Globals, named: Option<&Path>) -> Result<Client> {
    let own_path = match named {
        Some(path) => Some(path.to_owned()),
        None => from_environment(),
    };
    // As with `--config`, a path of the user's is not under `--root`.
    let (host, path) = match own_path {
        Some(path) => (Host::dry_run(None), std::path::absolute(&path).unwrap_or(path)),
        None => (globals.dry_run_host(), PathBuf::from(ADMIN_CONF)),
    };
    let content = host.files.read_required(&path, kubeconfig::MAX_BYTES);
    let content = content.map_err(|problem| Problem { remedy: REMEDY.into(), ..problem })?;
    connect(&host, &path, Kubeconfig::parse(&path, content.expose())?)
}

/// The first file in `$KUBECONFIG` that exists, or else `~/.kube/config` if that does. A variable
/// that names only missing files is not passed over, since the next file may be another cluster's.
fn from_environment() -> Option<PathBuf> {
    let list = std::env::var_os("KUBECONFIG").unwrap_or_default();
    let mut listed: Vec<PathBuf> = std::env::split_paths(&list).collect();
    listed.retain(|path| !path.as_os_str().is_empty());
    if let Some(path) = listed.iter().find(|path| path.exists()).or(listed.first()) {
        return Some(path.clone());
    }
    let in_home = Path::new(&std::env::var_os("HOME")?).join(".kube/config");
    if in_home.exists() { Some(in_home) } else { None }
}

fn connect(host: &Host, path: &Path, kubeconfig: Kubeconfig) -> Result<Client> {
    if let Some(problem) = kubeconfig.insecure_problem() {
        let message =
            format!("{} sets insecure-skip-tls-verify, which is not honoured", path.display());
        return Err(Problem::new(
            problem.reason,
            message,
            "give it a certificate-authority instead",
        ));
    }
    let read = |blob: &Blob| read_blob(host, blob);
    let Some(auth) = Auth::of_kubeconfig(path, &kubeconfig, read)? else {
        return Err(Problem::new(
            Reason::KubeconfigInvalid,
            format!(
                "the user in {} has neither a client certificate nor a token, and an exec plugin \
                 or auth-provider is not run",
                path.display()
            ),
            "name a kubeconfig that has one with --kubeconfig, such as admin.conf",
        ));
    };
    let ca_pem = match &kubeconfig.ca {
        Some(ca) => read(ca)?.expose().to_vec(),
        None => Vec::new(),
    };
    let server = Server::of_kubeconfig(path, kubeconfig, ca_pem);
    Client::new(server, auth, Counters::default())
}
