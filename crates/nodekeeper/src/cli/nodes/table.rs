//! What `nodes` prints for people, within 100 columns.

use std::collections::{BTreeMap, BTreeSet};

use nodekeeper_core::fleet::joins::{Join, JoinState};
use nodekeeper_core::fleet::member::{Member, Presence, Standing};
use nodekeeper_core::fleet::report::{Ca, Issuer, NodeReport};
use nodekeeper_core::fleet::rotation::{NextStage, Stage, WaitReason};
use nodekeeper_core::{KeyFingerprint, Time, text};

use super::Overview;

const WIDTH: usize = 100;
/// A longer name gets a line of its own, so that it stays whole.
const MAX_NAME_WIDTH: usize = 43;
const CERTIFICATE_WIDTH: usize = 15;
/// How many joins, and how many nodes for one reason, are named. `--json` has them all.
const MAX_NAMED: usize = 10;
/// The table names each CA by a letter, and the new one by the last.
const LETTERS: &str = "ABCDEFGHIJKLMNOPQRSTUVWXYZ";

pub fn render(overview: &Overview) -> String {
    let mut page = Page::default();
    if overview.members.is_empty() {
        page.line("the cluster has no Nodes");
    } else {
        write_nodes(&mut page, overview);
        write_cas(&mut page, &overview.rotation.cas);
    }
    match &overview.joins {
        Ok(joins) => write_joins(&mut page, joins, overview.now),
        Err(problem) => {
            page.line("");
            page.wrap("", &format!("Held and denied joins are not known: {problem}"));
        }
    }
    if !overview.members.is_empty() {
        write_rotation(&mut page, overview);
    }
    page.0
}

#[derive(Default)]
struct Page(String);

impl Page {
    fn line(&mut self, line: &str) {
        self.0 += &fit(line.trim_end(), WIDTH);
        self.0.push('\n');
    }

    /// Breaks `words` into lines at its spaces, and inside a word that is longer than a line.
    fn wrap(&mut self, indent: &str, words: &str) {
        let room = WIDTH - indent.len();
        let words = ascii(words);
        let mut rest = words.as_str();
        while rest.len() > room {
            let end = rest[..=room].rfind(' ').filter(|end| *end > 0).unwrap_or(room);
            self.line(&format!("{indent}{}", &rest[..end]));
            rest = rest[end..].trim_start();
        }
        self.line(&format!("{indent}{rest}"));
    }
}

/// Outside text could drive a terminal, and only ASCII has a known width.
fn ascii(text: &str) -> String {
    text.chars().map(|c| if c == ' ' || c.is_ascii_graphic() { c } else { '?' }).collect()
}

fn fit(text: &str, width: usize) -> String {
    let text = ascii(text);
    if text.len() <= width { text } else { format!("{}...", &text[..width - 3]) }
}

fn write_nodes(page: &mut Page, overview: &Overview) {
    let lengths = overview.members.iter().map(|member| member.node.name.len());
    let width = lengths.fold("NAME".len(), usize::max).min(MAX_NAME_WIDTH);
    let row = |name: &str, health: &str, rest: &str| format!("{name:width$}  {health:9}  {rest}");
    page.line(&row("NAME", "HEALTH", &columns("EXPIRES", "WHAT", "ISSUER", "TRUSTS")));
    for member in &overview.members {
        let mut name = member.node.name.as_str();
        if name.len() > width {
            page.wrap("", name);
            name = "";
        }
        let (health, rest) = describe(member, overview);
        page.line(&row(name, health, &rest));
        write_fault(page, member, overview);
    }
    write_hints(page, overview);
}

fn write_fault(page: &mut Page, member: &Member, overview: &Overview) {
    let described = overview.faults.get(&member.node.name).map(String::as_str);
    let Some(fault) = described.or(member.fault()) else { return };
    match member.reason_since_lapse() {
        Some((_, said)) => {
            let said = text::relative(said, overview.now);
            page.wrap("  ", &format!("its agent said {said}: {fault}"));
        }
        None => page.wrap("  ", fault),
    }
}

/// Where to go on, for the rows that give no cause.
fn write_hints(page: &mut Page, overview: &Overview) {
    if let Err(problem) = &overview.not_ready {
        page.line("");
        page.wrap("", &format!("Which Nodes are Ready is not known: {problem}"));
    }
    if overview.members.iter().any(|member| overview.is_only_not_ready(member)) {
        page.line("");
        page.line("On a node that is not ready, `sudo nodekeeper doctor` looks further.");
    }
    let is_stale = |member: &Member| {
        matches!(member.standing(), Standing::LeaseLapsed(_) | Standing::AgentSilent(_))
            && member.fault().is_none()
    };
    if overview.members.iter().any(is_stale) {
        page.line("");
        page.line("If a stale node is running, `sudo nodekeeper doctor` there names the cause.");
    }
}

fn columns(expires: &str, what: &str, issuers: &str, trusted: &str) -> String {
    let (expires, what) = (fit(expires, 11), fit(what, CERTIFICATE_WIDTH));
    format!("{expires:11}  {what:CERTIFICATE_WIDTH$}  {:6}  {}", fit(issuers, 6), fit(trusted, 6))
}

/// The word under HEALTH, and the rest of the row.
fn describe(member: &Member, overview: &Overview) -> (&'static str, String) {
    let ago = |moment| text::relative(moment, overview.now);
    let lease = match member.lease_renewed {
        _ if member.presence == Presence::Live => String::new(),
        Some(renewed) => format!("its Lease was last renewed {}", ago(renewed)),
        None => "it has no Lease".to_owned(),
    };
    match member.standing() {
        Standing::Current(report) if overview.is_only_not_ready(member) => {
            ("not ready", report_columns(report, overview))
        }
        Standing::Current(report) if report.healthy => {
            ("healthy", report_columns(report, overview))
        }
        Standing::Current(report) => ("unhealthy", report_columns(report, overview)),
        Standing::LeaseLapsed(_) => ("stale", lease),
        Standing::AgentSilent(_) => match member.node.heartbeat {
            Some(sent) => ("stale", format!("its agent last reported {}", ago(sent))),
            None => ("stale", "its agent has no heartbeat".to_owned()),
        },
        Standing::Unreadable => ("unknown", "its report is damaged, or of a later version".into()),
        Standing::NoAgent => ("no agent", lease),
    }
}

fn report_columns(report: &NodeReport, overview: &Overview) -> String {
    let cas = &overview.rotation.cas;
    let mut issuers = BTreeSet::new();
    for issuer in report.issuers() {
        match issuer {
            Issuer::Key(key) => issuers.insert(letter(cas, key)),
            Issuer::Unknown => issuers.insert("?"),
            Issuer::None => continue,
        };
    }
    let trusted = match &report.kubelet_cas {
        Some(kubelet) => kubelet.server.iter().map(|ca| letter(cas, &ca.key)).collect(),
        None => BTreeSet::from(["?"]),
    };
    let (expires, what) = match &report.next_expiry {
        Some(expiry) => (time_left(expiry.not_after, overview.now), expiry.certificate.as_str()),
        None => ("-".to_owned(), "-"),
    };
    columns(&expires, what, &with_commas(issuers), &with_commas(trusted))
}

/// As [`text::relative`], without the hours where they would not fit the column.
fn time_left(end: Time, now: Time) -> String {
    match (end - now).whole_days() {
        days if days >= 100 => format!("in {days}d"),
        days if days <= -100 => format!("{}d ago", -days),
        _ => text::relative(end, now),
    }
}

fn letter(cas: &[Ca], key: &KeyFingerprint) -> &'static str {
    let place = cas.iter().take(LETTERS.len()).position(|ca| ca.key == *key);
    place.map_or("?", |place| &LETTERS[place..=place])
}

fn with_commas(letters: BTreeSet<&str>) -> String {
    if letters.is_empty() { "-".to_owned() } else { Vec::from_iter(letters).join(",") }
}

fn write_cas(page: &mut Page, cas: &[Ca]) {
    if !cas.is_empty() {
        page.line("");
    }
    for (ca, letter) in cas.iter().zip(LETTERS.chars()) {
        page.line(&format!("CA {letter}  sha256:{}  since {}", ca.key, ca.not_before.date()));
    }
}

fn write_joins(page: &mut Page, joins: &[Join], now: Time) {
    for join in joins.iter().take(MAX_NAMED) {
        let node = join.node.as_deref().unwrap_or("a malformed request");
        let state = if join.state == JoinState::Held { "held" } else { "denied" };
        let filed = text::relative(join.created, now);
        page.line("");
        page.wrap("", &format!("Join {state}: {node} (CSR {}, filed {filed})", join.csr));
        page.wrap("  ", &join.reason);
    }
    if joins.len() > MAX_NAMED {
        page.line("");
        page.line(&format!(
            "{} more joins are held or denied; see --json",
            joins.len() - MAX_NAMED
        ));
    }
}

fn headline(rotation: &NextStage) -> String {
    let named = |key| letter(&rotation.cas, key);
    let signer = with_commas(rotation.change.signer.iter().map(named).collect());
    let dropped = with_commas(rotation.change.dropped.iter().map(named).collect());
    let stage = match rotation.stage {
        Stage::TrustBoth => "none is under way. Stage 1, trust both,".to_owned(),
        Stage::SignWithNew => format!("stage 2, sign with the new CA ({signer}),"),
        Stage::DropOld => format!("stage 3, drop the old CA ({dropped}),"),
    };
    let verdict = match rotation.readiness.waits_for.len() {
        _ if rotation.readiness.may_begin => "may begin".to_owned(),
        0 => "waits for the cluster's ConfigMaps".to_owned(),
        1 => "waits for 1 node".to_owned(),
        count => format!("waits for {count} nodes"),
    };
    format!("CA rotation: {stage} {verdict}.")
}

fn write_rotation(page: &mut Page, overview: &Overview) {
    let rotation = &overview.rotation;
    let readiness = &rotation.readiness;
    page.line("");
    page.wrap("", &headline(rotation));
    if rotation.is_new_ca_assumed {
        page.line(
            "  no node saw which CA came last, so check that the last one above is your new one",
        );
    }

    let mut by_reason: BTreeMap<WaitReason, Vec<String>> = BTreeMap::new();
    for wait in &readiness.waits_for {
        by_reason.entry(wait.reason).or_default().push(wait.node.clone());
    }
    for (reason, nodes) in &by_reason {
        write_group(page, &reason.to_string(), nodes);
    }
    if let Some(why) = &overview.bundles_error {
        page.wrap("  ", &format!("whether the ConfigMaps hold the new CA is not known: {why}"));
    } else if !rotation.waits_for_config_maps.is_empty() {
        let names = Vec::from_iter(rotation.waits_for_config_maps.iter().map(ToString::to_string));
        write_group(page, "the ConfigMap lacks the CA that is to sign", &names);
    }
    if !readiness.down.is_empty() {
        write_group(page, "down, and not waited for", &readiness.down);
    }
    let mut reports = overview.members.iter().filter_map(Member::current_report);
    if readiness.may_begin && reports.all(|report| report.control_plane.is_none()) {
        page.line("  no control-plane node reports, so the API server's CAs are yours to check");
    }
}

fn write_group(page: &mut Page, heading: &str, nodes: &[String]) {
    page.line(&format!("  {heading}:"));
    let mut names = nodes[..nodes.len().min(MAX_NAMED)].join(", ");
    if nodes.len() > MAX_NAMED {
        names += &format!(", and {} more; see --json", nodes.len() - MAX_NAMED);
    }
    page.wrap("    ", &names);
}
