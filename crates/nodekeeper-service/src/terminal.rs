//! Fits text to the terminal. For a pipe or the journal, lines stay whole, so that `grep` finds them.

use std::os::fd::AsFd;

use nodekeeper_core::text;

/// In a narrower terminal, indented text would have no room left.
const NARROWEST: usize = 40;

/// Wraps each line of `page` for `stream`. The rest of a line is indented by `indent`, or as its
/// start is.
pub fn fit(page: &str, stream: impl AsFd, indent: usize) -> String {
    let Some(width) = width(stream) else { return page.to_owned() };
    let mut lines = Vec::new();
    for line in page.split('\n') {
        let own_indent = line.len() - line.trim_start().len();
        lines.push(text::wrap(line, width, if own_indent > 0 { own_indent } else { indent }));
    }
    lines.join("\n")
}

/// `COLUMNS`, or else the terminal's own width. `None` if neither says.
fn width(stream: impl AsFd) -> Option<usize> {
    let width = match std::env::var("COLUMNS").ok().and_then(|columns| columns.parse().ok()) {
        Some(columns) => columns,
        None => usize::from(rustix::termios::tcgetwinsize(stream).ok()?.ws_col),
    };
    if width < NARROWEST { None } else { Some(width) }
}
