//! Our one line in `/etc/hosts`. Every other byte of the file is kept.

use std::net::IpAddr;

use crate::name::NodeName;

const MARK: &[u8] = b"# nodekeeper";

fn is_ours(line: &[u8]) -> bool {
    line.trim_ascii_end().ends_with(MARK) && !line.starts_with(b"#")
}

/// `hosts` without our line.
pub fn without_name(hosts: &[u8]) -> Vec<u8> {
    let lines = hosts.split_inclusive(|byte| *byte == b'\n');
    lines.filter(|line| !is_ours(line)).flatten().copied().collect()
}

/// `hosts` with `name` resolving. A line of someone else's that names it already wins, so that an
/// address chosen by the operator stays.
pub fn with_name(hosts: &[u8], address: IpAddr, name: &NodeName) -> Vec<u8> {
    let lines = || hosts.split_inclusive(|byte| *byte == b'\n');
    let names_it = |line: &[u8]| {
        let entry = line.split(|byte| *byte == b'#').next().unwrap_or_default();
        let fields = entry.split(u8::is_ascii_whitespace).filter(|field| !field.is_empty());
        fields.skip(1).any(|field| field.eq_ignore_ascii_case(name.as_str().as_bytes()))
    };
    let mut ours = (!lines().any(|line| !is_ours(line) && names_it(line))).then(|| {
        let alias = match name.first_label() {
            label if label == name.as_str() => String::new(),
            label => format!(" {label}"),
        };
        [format!("{address} {name}{alias} ").as_bytes(), MARK, b"\n"].concat()
    });

    let mut edited = Vec::with_capacity(hosts.len() + 128);
    for line in lines() {
        match is_ours(line) {
            true => edited.extend(ours.take().unwrap_or_default()),
            false => edited.extend(line),
        }
    }
    if let Some(line) = ours {
        if edited.last().is_some_and(|byte| *byte != b'\n') {
            edited.push(b'\n');
        }
        edited.extend(line);
    }
    edited
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const LINE: &str = "10.0.0.5 n.example n # nodekeeper\n";

    fn edit(hosts: &str) -> String {
        let name = "n.example".parse().unwrap();
        String::from_utf8(with_name(hosts.as_bytes(), [10, 0, 0, 5].into(), &name)).unwrap()
    }

    #[test]
    fn a_stale_line_of_ours_is_replaced_where_it_stands() {
        assert_eq!(edit("a b\r\n10.9.9.9 old # nodekeeper\nc d"), format!("a b\r\n{LINE}c d"));
    }

    #[test]
    fn the_operators_own_line_wins_but_a_comment_does_not() {
        assert_eq!(edit(&format!("10.1.1.1\tN.Example\r\n{LINE}")), "10.1.1.1\tN.Example\r\n");
        assert_eq!(edit("# 10.1.1.1 n.example"), format!("# 10.1.1.1 n.example\n{LINE}"));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn other_lines_are_kept_and_a_second_edit_changes_nothing(hosts in "[a-d0-9.# \t\r\n\u{feff}]{0,200}") {
            let once = edit(&hosts);
            prop_assert!(once.starts_with(&hosts) && once.lines().last() == Some(LINE.trim_end()));
            prop_assert_eq!(edit(&once), once);
        }
    }
}
