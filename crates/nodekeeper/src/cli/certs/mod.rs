//! `certs`: every certificate on the node, with no request to another machine. A file that cannot be
//! read has a row that says why.

mod control_plane;
mod row;
mod table;

use std::path::Path;

use nodekeeper_core::assets::ledger::Ledger;
use nodekeeper_core::config::Config;
use nodekeeper_core::node::kubeconfig::{Blob, User};
use nodekeeper_core::{Result, Time};

use self::row::{RenewedBy, Row};
use super::{Globals, Outcome, PROGRAM, print, print_json};
use crate::host::{Host, unreadable_as_absent};
use crate::node::client_cert::{self, ClientCert};
use crate::node::credentials::KubeletCredentials;
use crate::node::kubeconfig::{read_certificates, read_kubeconfig};
use crate::node::kubelet::EffectiveKubelet;
use crate::node::serving::ServingCert;

const KUBELET: &str = "kubelet";
const KUBELET_CLIENT: &str = "kubelet-client";
const KUBELET_SERVING: &str = "kubelet-serving";

pub fn certs(globals: &Globals, json: bool) -> Result<Outcome> {
    let host = globals.host();
    let config = globals.config()?;
    host.state.check_responds()?;
    let now = Time::now_utc();

    let mut rows = control_plane::rows(&host, &config);
    for row in kubelet_rows(&host, &config, now) {
        add_once(&mut rows, row);
    }
    for row in asset_rows(&host, &config) {
        add_once(&mut rows, row);
    }
    if json {
        print_json(&rows);
    } else {
        print(table::render(rows, now));
    }
    Ok(Outcome::Success)
}

/// A certificate with several uses keeps its first row. If it is an asset, that decides who renews
/// it.
fn add_once(rows: &mut Vec<Row>, row: Row) {
    let Some(earlier) = rows.iter_mut().find(|earlier| earlier.is_same_as(&row)) else {
        rows.push(row);
        return;
    };
    if row.renewed_by == RenewedBy::AssetSource {
        earlier.renewed_by = RenewedBy::AssetSource;
    }
}

fn kubelet_rows(host: &Host, config: &Config, now: Time) -> Vec<Row> {
    let kubelet = EffectiveKubelet::read(host, &config.kubelet);
    let credentials = KubeletCredentials::read(host, &config.kubelet)
        .and_then(|configured| configured.or_kubelets_own(host, &kubelet.args));

    let mut rows = Vec::new();
    match &credentials {
        Ok(credentials) => {
            let certificate = ClientCert { host, config, credentials, roots: &[], now };
            rows.extend(client_row(&certificate, &kubelet));
        }
        Err(problem) => {
            let path = &config.kubelet.kubeconfig;
            let row = Row::new(KUBELET_CLIENT, path, KUBELET, RenewedBy::Operator);
            rows.push(row.with_note(&problem.message));
        }
    }
    rows.extend(serving_row(host, config, &kubelet));
    if let Ok(credentials) = &credentials {
        rows.extend(server_ca_rows(host, credentials));
    }
    if let Some(path) = &kubelet.settings.client_ca_file {
        let row = Row::new("kubelet-client-ca", path, KUBELET, RenewedBy::Operator);
        rows.extend(rows_for_file(host, row, path));
    }
    if let Some(path) = &config.cluster.ca {
        let row = Row::new("cluster-ca", path, PROGRAM, RenewedBy::Operator);
        rows.extend(rows_for_file(host, row, path));
    }
    rows
}

/// `None` if the node has not joined, or if kubelet authenticates without a certificate.
fn client_row(certificate: &ClientCert, kubelet: &EffectiveKubelet) -> Option<Row> {
    let ClientCert { host, config, credentials, .. } = certificate;
    let policy = client_cert::policy(config, None);
    let assessment = certificate.assess(kubelet.settings.rotates(), None, &policy);
    let renewed_by = if assessment.is_renewable { RenewedBy::Agent } else { RenewedBy::Operator };
    let row = Row::new(KUBELET_CLIENT, Path::new(&assessment.place.name), KUBELET, renewed_by);
    if let Some(fingerprint) = assessment.fingerprint()
        && let Some(found) = credentials.find(host, fingerprint)
    {
        return Some(row.with_certificate(found.pair.leaf()));
    }
    if !credentials.is_joined() {
        return None;
    }
    Some(row.with_note(&assessment.fault(client_cert::TITLE)?.message))
}

/// `None` if kubelet has no serving certificate yet.
fn serving_row(host: &Host, config: &Config, kubelet: &EffectiveKubelet) -> Option<Row> {
    let serving = match ServingCert::read(host, &config.kubelet, &kubelet.args, &kubelet.settings) {
        Ok(serving) => serving,
        Err(problem) => {
            let dir = &config.kubelet.cert_dir;
            let row = Row::new(KUBELET_SERVING, dir, KUBELET, RenewedBy::Operator);
            return Some(row.with_note(&problem.message));
        }
    };
    let renewed_by = RenewedBy::from(crate::pki::self_signed::renewer(host, config, &serving));
    let row = Row::new(KUBELET_SERVING, &serving.path, KUBELET, renewed_by);
    Some(row.with_certificate(serving.certificate.as_ref()?))
}

/// The CAs that kubelet's kubeconfig trusts for the API server.
fn server_ca_rows(host: &Host, credentials: &KubeletCredentials) -> Vec<Row> {
    let Some(kubeconfig) = credentials.kubeconfig() else { return Vec::new() };
    let Some(ca) = &kubeconfig.ca else { return Vec::new() };
    let path = match ca {
        Blob::File(path) => path,
        Blob::Inline(_) => &credentials.path,
    };
    let row = Row::new("kubelet-server-ca", path, KUBELET, RenewedBy::Operator);
    row.for_each_in(&read_certificates(host, ca))
}

/// The certificates in the files that the agent has installed, for assets that are still configured.
fn asset_rows(host: &Host, config: &Config) -> Vec<Row> {
    let Some(ledger) = host.state.load_readable::<Ledger>() else { return Vec::new() };
    let mut rows = Vec::new();
    for (name, installed) in &ledger.data.assets {
        if !config.assets.contains_key(name.as_str()) {
            continue;
        }
        for (path, file) in &installed.files {
            let row = Row::new(&format!("asset {name}"), path, "unknown", RenewedBy::AssetSource);
            if file.certificates.is_some() {
                rows.extend(rows_for_file(host, row, path));
            } else if file.embedded.is_some() {
                rows.extend(rows_for_kubeconfig(host, row, path));
            }
        }
    }
    rows
}

/// A row like `row` for each certificate in a PEM file.
fn rows_for_file(host: &Host, row: Row, path: &Path) -> Vec<Row> {
    row.for_each_in(&read_certificates(host, &Blob::File(path.to_owned())))
}

/// A row like `row` for the client certificate of a kubeconfig, if it has one.
fn rows_for_kubeconfig(host: &Host, row: Row, path: &Path) -> Vec<Row> {
    let kubeconfig = match unreadable_as_absent(read_kubeconfig(host, path)) {
        Ok(Some(kubeconfig)) => kubeconfig,
        Ok(None) => return Vec::new(),
        Err(problem) => return vec![row.with_note(&problem.message)],
    };
    let User::Certificate { certificate, .. } = &kubeconfig.user else { return Vec::new() };
    row.for_each_in(&read_certificates(host, certificate))
}
