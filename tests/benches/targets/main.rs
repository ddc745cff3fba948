//! Measures the release build against its targets. Run it with `tests/bench`.

mod approver;
mod boot;
mod expiry;
mod joining;
mod measure;
mod memory;
mod nodes;
mod resident;

use std::process::ExitCode;
use std::thread;

use measure::Table;

type Part = fn(&mut Table);

/// The lab runs this program again in namespaces, with the thread's name as its argument.
fn in_lab(name: &str, table: &mut Table, part: Part) {
    let met = thread::scope(|scope| {
        let thread = thread::Builder::new().name(name.into()).spawn_scoped(scope, || part(table));
        thread.expect("a thread").join().is_ok()
    });
    table.count(met);
}

fn main() -> ExitCode {
    let parts: [(&str, Part); 12] = [
        ("cold", boot::cold),
        ("script", boot::against_the_cli),
        ("reboot", boot::reboot),
        ("scale", boot::scale),
        ("memory", memory::assets),
        ("idle", resident::idle),
        ("health", resident::health),
        ("expiry", |table| in_lab("expiry", table, expiry::against_a_reboot)),
        ("approver", |table| in_lab("approver", table, approver::a_thousand)),
        ("nodes", |table| in_lab("nodes", table, nodes::five_thousand)),
        ("join", |table| in_lab("join", table, joining::against_a_token_join)),
        ("return", |table| in_lab("return", table, joining::against_the_controller_manager)),
    ];
    let wanted: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    if let Some(unknown) = wanted.iter().find(|word| parts.iter().all(|(name, _)| name != word)) {
        eprintln!("no part is named {unknown}; choose from {:?}", parts.map(|(name, _)| name));
        return ExitCode::from(2);
    }
    let mut table = Table::start();
    for (name, part) in parts {
        if wanted.is_empty() || wanted.iter().any(|word| word == name) {
            part(&mut table);
        }
    }
    if table.all_met() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
