//! One manual page for each command.

use clap::Command;
use clap_mangen::Man;

use crate::Result;

/// What the main page says beyond `--help`.
const MORE: &str = include_str!("more.roff");

/// Each page's file name and text.
pub fn pages(command: Command) -> Result<Vec<(String, String)>> {
    let mut command = command.disable_help_subcommand(true);
    command.build();
    let (mut pages, mut queue) = (Vec::new(), vec![&command]);
    while let Some(command) = queue.pop() {
        let man = Man::new(command.clone())
            .source(concat!("nodekeeper ", env!("CARGO_PKG_VERSION")))
            .manual("nodekeeper manual");
        let mut text = Vec::new();
        man.render(&mut text)?;
        let more = if command.get_name() == "nodekeeper" {
            MORE
        } else {
            ".SH \"SEE ALSO\"\n.BR nodekeeper (1)\n"
        };
        // The only text after the help is that of the exit status.
        let text = String::from_utf8(text)?.replace(".SH EXTRA", ".SH \"EXIT STATUS\"") + more;
        pages.push((man.get_filename(), text));
        queue.extend(command.get_subcommands());
    }
    Ok(pages)
}
