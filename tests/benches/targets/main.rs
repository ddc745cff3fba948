//! Measures the release build against its targets. Run it with `tests/bench`.

mod boot;
mod expiry;
mod measure;
mod memory;
mod resident;

use std::process::ExitCode;

use measure::Table;

type Part = fn(&mut Table);

fn main() -> ExitCode {
    let parts: [(&str, Part); 8] = [
        ("cold", boot::cold),
        ("script", boot::against_the_script),
        ("reboot", boot::reboot),
        ("scale", boot::scale),
        ("memory", memory::assets),
        ("idle", resident::idle),
        ("health", resident::health),
        (expiry::NAME, expiry::against_a_reboot),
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
