//! What `certs` prints for people: soonest expiry first, within 100 columns.

use nodekeeper_core::{Time, text};

use super::row::Row;

const WIDTH: usize = 100;
/// A longer name gets a line of its own, so that it stays whole.
const MAX_NAME_WIDTH: usize = 25;
const MAX_TEXT_CHARS: usize = 4096;
const HEADINGS: [&str; 5] = ["NAME", "EXPIRES", "LEFT", "RENEWED BY", "PATH"];

/// Files that cannot be read come last, next to the notes that say why.
pub fn render(mut rows: Vec<Row>, now: Time) -> String {
    if rows.is_empty() {
        return "this node has no certificates yet\n".to_owned();
    }
    rows.sort_by_key(|row| (row.not_after.is_none(), row.not_after));
    let mut lines = vec![HEADINGS.map(String::from)];
    lines.extend(rows.iter().map(|row| cells(row, now)));
    align(&lines) + &notes(&rows)
}

fn cells(row: &Row, now: Time) -> [String; 5] {
    let (date, left) = match row.not_after {
        Some(end) => (end.date().to_string(), time_left(end, now)),
        None => ("unknown".to_owned(), "-".to_owned()),
    };
    let path = row.path.to_string_lossy();
    let cells = [&row.name, &date, &left, row.renewed_by.as_str(), &path];
    cells.map(|cell| text::one_line(cell, MAX_TEXT_CHARS))
}

fn time_left(end: Time, now: Time) -> String {
    if end <= now {
        return "EXPIRED".to_owned();
    }
    match (end - now).whole_days() {
        days @ 2.. => format!("{days}d"),
        _ => text::span((end - now).unsigned_abs()),
    }
}

fn align(lines: &[[String; 5]]) -> String {
    let widest = |column: usize| {
        lines.iter().map(|line| line[column].chars().count()).max().unwrap_or_default()
    };
    let name_width = widest(0).min(MAX_NAME_WIDTH);
    let [date_width, left_width, renewer_width] = [1, 2, 3].map(widest);
    let mut out = String::new();
    for [name, date, left, renewer, path] in lines {
        let mut name = name.as_str();
        if name.chars().count() > name_width {
            out += &format!("{}\n", keep_end(name, WIDTH));
            name = "";
        }
        let mut line = format!(
            "{name:name_width$}  {date:date_width$}  {left:>left_width$}  {renewer:renewer_width$}  "
        );
        line += &keep_end(path, WIDTH - line.chars().count());
        out += line.trim_end();
        out.push('\n');
    }
    out
}

/// Shortens a path from its start, by whole directories if that can be done.
fn keep_end(path: &str, width: usize) -> String {
    let length = path.chars().count();
    if length <= width {
        return path.to_owned();
    }
    let end: String = path.chars().skip(length - (width - "...".len())).collect();
    format!("...{}", &end[end.find('/').unwrap_or(0)..])
}

/// Each note once, below the names that share it.
fn notes(rows: &[Row]) -> String {
    let mut given = Vec::new();
    let mut out = String::new();
    for note in rows.iter().filter_map(|row| row.note.as_ref()) {
        if given.contains(&note) {
            continue;
        }
        given.push(note);
        let sharing = rows.iter().filter(|row| row.note.as_ref() == Some(note));
        let mut names = Vec::from_iter(sharing.map(|row| row.name.as_str()));
        names.dedup();
        let names = text::one_line(&names.join(", "), MAX_TEXT_CHARS);
        out += &format!("\n{}:\n", text::wrap(&names, WIDTH - 1, 0));
        out += &format!("{}\n", text::wrap(&format!("  {note}"), WIDTH, 2));
    }
    out
}
