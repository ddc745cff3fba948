//! Whether a certificate's names cover a host, as Go's `VerifyHostname` decides it.

use std::net::IpAddr;

use super::info::San;

pub(super) fn is_among(host: &str, sans: &[San]) -> bool {
    let address = ip_literal(host);
    sans.iter().any(|san| match (san, address) {
        (San::Ip(named), Some(address)) => named.to_canonical() == address.to_canonical(),
        (San::Dns(pattern), None) => matches(pattern, host),
        _ => false,
    })
}

fn ip_literal(host: &str) -> Option<IpAddr> {
    let in_brackets = host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
    in_brackets.unwrap_or(host).parse().ok()
}

fn matches(pattern: &str, host: &str) -> bool {
    let name = host.strip_suffix('.').unwrap_or(host);
    let under_wildcard = pattern.strip_prefix("*.");
    // What is not a host name still matches itself, letter for letter.
    if !is_host_name(name) || !is_host_name(under_wildcard.unwrap_or(pattern)) {
        return !name.is_empty() && pattern.eq_ignore_ascii_case(host);
    }
    match (under_wildcard, name.split_once('.')) {
        (Some(domain), Some((_, parent))) => domain.eq_ignore_ascii_case(parent),
        (Some(_), None) => false,
        (None, _) => pattern.eq_ignore_ascii_case(name),
    }
}

fn is_host_name(name: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '_';
    name.split('.')
        .all(|label| !label.is_empty() && !label.starts_with('-') && label.chars().all(is_allowed))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cert::samples::{T, issued};

    #[test]
    fn a_name_matches_in_any_case_and_a_wildcard_stands_for_one_whole_label() {
        for (pattern, host, expected) in [
            ("API.example", "api.EXAMPLE", true),
            ("api.example", "api.example.", true),
            ("api.example.", "api.example", false),
            ("api.example.", "api.example.", true),
            ("api.example", "api.example..", false),
            ("*.example", "a_b.example.", true),
            ("*.example", "a.b.example", false),
            ("*.example", "example", false),
            ("*.example", ".example", false),
            ("*.example", "-a.example", false),
            ("a*.example", "ab.example", false),
            ("a.*.example", "a.b.example", false),
            ("*", "localhost", false),
            ("a:b", "A:B", true),
            ("", "", false),
            (".", ".", false),
            ("10.0.0.1", "10.0.0.1", false),
        ] {
            assert_eq!(is_among(host, &[San::Dns(pattern.into())]), expected, "{pattern} {host}");
        }
    }

    #[test]
    fn an_address_matches_however_it_is_written() {
        let sans = ["10.0.0.1", "fd00::1"].map(|ip| San::Ip(ip.parse().unwrap()));
        for host in ["10.0.0.1", "[10.0.0.1]", "::ffff:10.0.0.1", "[fd00::1]", "FD00:0::1"] {
            assert!(is_among(host, &sans), "{host}");
        }
        for host in ["10.0.0.2", "10.0.0.1.", "010.0.0.1", "[fd00::1", "[fd00::1]:6443"] {
            assert!(!is_among(host, &sans), "{host}");
        }
    }

    #[test]
    fn the_common_name_never_counts() {
        let mut certificate = issued(T, 1);
        certificate.subject.common_name = Some("api".into());
        assert!(!certificate.is_valid_for("api"));
    }
}
