//! Our one line in `/etc/hosts`. Every other byte of the file is kept.

use std::net::IpAddr;

use crate::name::NodeName;

/// The comment that ends our line.
const MARK: &str = "# nodekeeper";

/// Returns `hosts` without our line.
pub fn without_name(hosts: &[u8]) -> Vec<u8> {
    lines(hosts).filter(|line| !is_ours(line)).flatten().copied().collect()
}

/// Returns `hosts` with `name` resolving to `address`. A line of someone else's that already has
/// the name wins, so that an address chosen by the operator stays.
pub fn with_name(hosts: &[u8], address: IpAddr, name: &NodeName) -> Vec<u8> {
    if lines(hosts).any(|line| !is_ours(line) && has_name(line, name.as_str())) {
        return without_name(hosts);
    }
    let new_line = our_line(address, name);
    let mut edited = Vec::with_capacity(hosts.len() + new_line.len());
    let mut is_written = false;
    for line in lines(hosts) {
        if !is_ours(line) {
            edited.extend(line);
        } else if !is_written {
            // It takes the place of our first old line, and any others are dropped.
            edited.extend(new_line.as_bytes());
            is_written = true;
        }
    }
    if !is_written {
        if !edited.is_empty() && !edited.ends_with(b"\n") {
            edited.push(b'\n');
        }
        edited.extend(new_line.as_bytes());
    }
    edited
}

/// The lines of the file, each with its line ending.
fn lines(hosts: &[u8]) -> impl Iterator<Item = &[u8]> {
    hosts.split_inclusive(|byte| *byte == b'\n')
}

/// A line of ours that someone has commented out is theirs.
fn is_ours(line: &[u8]) -> bool {
    line.trim_ascii_end().ends_with(MARK.as_bytes()) && !line.starts_with(b"#")
}

/// The addresses that the file gives for `name`.
pub fn addresses_of(hosts: &[u8], name: &str) -> Vec<IpAddr> {
    let address = |line| str::from_utf8(fields(line).next()?).ok()?.parse().ok();
    lines(hosts).filter(|line| has_name(line, name)).filter_map(address).collect()
}

/// Whether `name` is among the names that follow the line's address.
fn has_name(line: &[u8], name: &str) -> bool {
    fields(line).skip(1).any(|field| field.eq_ignore_ascii_case(name.as_bytes()))
}

fn fields(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    let before_comment = line.split(|byte| *byte == b'#').next().unwrap_or_default();
    before_comment.split(u8::is_ascii_whitespace).filter(|field| !field.is_empty())
}

fn our_line(address: IpAddr, name: &NodeName) -> String {
    let short_name = name.first_label();
    if short_name == name.as_str() {
        format!("{address} {name} {MARK}\n")
    } else {
        format!("{address} {name} {short_name} {MARK}\n")
    }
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

    #[test]
    fn a_name_has_the_addresses_of_the_lines_that_are_in_force() {
        let hosts =
            b"#10.0.0.1 api\n10.0.0.2 a API\r\n10.0.0.3 api.x # api\nnonsense api\n::2\tapi";
        let expected: [IpAddr; 2] = ["10.0.0.2", "::2"].map(|text| text.parse().unwrap());
        assert_eq!(addresses_of(hosts, "api"), expected);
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
