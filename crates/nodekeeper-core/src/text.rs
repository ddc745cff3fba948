//! Reading text as people save it, and repeating outside text safely.

use std::borrow::Cow;
use std::time::Duration;

use encoding_rs::{Encoding, UTF_8};

use crate::Time;

/// Gives a type with `FromStr` and `Display` its TOML form: a string, stray spaces ignored.
macro_rules! text_value {
    ($($name:ty),*) => {$(
        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                String::deserialize(input)?.trim().parse().map_err(serde::de::Error::custom)
            }
        }

        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
                output.collect_str(self)
            }
        }
    )*};
}
pub(crate) use text_value;

/// The text of a file, or why it is not text. It is UTF-8 unless a byte-order mark says UTF-16.
pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, &'static str> {
    let (encoding, mark_length) = Encoding::for_bom(bytes).unwrap_or((UTF_8, 0));
    // Unlike the lossy call, this stops at the first error, which a binary file has at once.
    let text = encoding.decode_without_bom_handling_and_without_replacement(&bytes[mark_length..]);
    text.ok_or("it is not UTF-8 text")
}

/// As [`decode`], for formats whose readers pass over bytes that are not text.
pub fn decode_lossy(bytes: &[u8]) -> Cow<'_, str> {
    UTF_8.decode(bytes).0
}

/// `text` on one line of at most `limit` characters, so that it cannot forge a log line or
/// drive a terminal.
pub fn one_line(text: &str, limit: usize) -> String {
    let mut line = String::new();
    for (count, c) in text.trim().chars().enumerate() {
        if count == limit {
            line.push_str("...");
            break;
        }
        if needs_escape(c) {
            line.extend(c.escape_default());
        } else {
            line.push(c);
        }
    }
    line
}

/// Control characters, Unicode's own line breaks, and the marks that change the direction of text.
fn needs_escape(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Breaks `line` at its spaces into lines of at most `width` characters, of which all but the first
/// start with `indent` spaces. A word or a `command` that is too long for any line stays whole, so
/// that it can be copied. The codes for a colour take no room.
pub fn wrap(line: &str, width: usize, indent: usize) -> String {
    let mut wrapped = String::new();
    let mut column = 0;
    for word in words(line) {
        if column > indent && column + columns(word.trim_end()) > width {
            wrapped.truncate(wrapped.trim_end().len());
            wrapped += &format!("\n{:indent$}", "");
            column = indent;
        }
        wrapped += word;
        column += columns(word);
    }
    wrapped
}

/// Each word with the spaces after it. What stands in backticks is one word.
fn words(line: &str) -> Vec<&str> {
    let mut words = Vec::new();
    let mut start = 0;
    let mut is_in_command = false;
    for (at, c) in line.char_indices() {
        if c != ' ' && !is_in_command && line[..at].ends_with(' ') {
            words.push(&line[start..at]);
            start = at;
        }
        if c == '`' {
            is_in_command = !is_in_command && line[at + 1..].contains('`');
        }
    }
    words.push(&line[start..]);
    words
}

fn columns(text: &str) -> usize {
    let mut parts = text.split('\x1b');
    let mut columns = parts.next().unwrap_or_default().chars().count();
    for part in parts {
        columns += part.split_once('m').map_or(part, |(_code, rest)| rest).chars().count();
    }
    columns
}

/// A short piece of outside text, in quotes.
pub fn quoted(text: &str) -> String {
    format!("\"{}\"", one_line(text, 120))
}

/// `text` without the user and password of any URL in it.
pub fn without_userinfo(text: &str) -> String {
    let mut parts = text.split("://");
    let mut clean = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let host_end = part.find(|c: char| c.is_whitespace() || c == '/').unwrap_or(part.len());
        let host_start = part[..host_end].rfind('@').map_or(0, |at| at + 1);
        clean += "://";
        clean += &part[host_start..];
    }
    clean
}

/// A duration in its two largest units: `3d 4h`, `12m 5s`. The second is left out if it is zero.
pub fn span(duration: Duration) -> String {
    let total = duration.as_secs();
    let days = total / 86400;
    let hours = total / 3600 % 24;
    let minutes = total / 60 % 60;
    let seconds = total % 60;
    if days > 0 {
        two_units(days, 'd', hours, 'h')
    } else if hours > 0 {
        two_units(hours, 'h', minutes, 'm')
    } else if minutes > 0 {
        two_units(minutes, 'm', seconds, 's')
    } else {
        format!("{seconds}s")
    }
}

fn two_units(large: u64, large_unit: char, small: u64, small_unit: char) -> String {
    if small == 0 {
        format!("{large}{large_unit}")
    } else {
        format!("{large}{large_unit} {small}{small_unit}")
    }
}

/// `in 3d 4h` or `12m ago`.
pub fn relative(moment: Time, now: Time) -> String {
    let distance = span((moment - now).unsigned_abs());
    if moment > now { format!("in {distance}") } else { format!("{distance} ago") }
}

/// `2030-01-02T03:04:05Z`.
pub fn timestamp(moment: Time) -> String {
    let utc = moment.to_offset(time::UtcOffset::UTC);
    format!("{}T{:02}:{:02}:{:02}Z", utc.date(), utc.hour(), utc.minute(), utc.second())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn outside_text_cannot_start_a_line_or_an_escape_sequence() {
        assert_eq!(one_line("a\nb\x1b[2J", 80), "a\\nb\\u{1b}[2J");
        assert_eq!(one_line("abcdef", 3), "abc...");
    }

    #[test]
    fn a_byte_order_mark_chooses_the_encoding_and_is_dropped() {
        for saved in
            [&b"\xc3\xa9"[..], b"\xef\xbb\xbf\xc3\xa9", b"\xff\xfe\xe9\0", b"\xfe\xff\0\xe9"]
        {
            assert_eq!(decode(saved).unwrap(), "\u{e9}");
        }
        assert!(decode(b"caf\xe9").unwrap_err().contains("UTF-8"));
        assert_eq!(decode_lossy(b"caf\xe9"), "caf\u{fffd}");
    }

    #[test]
    fn a_url_loses_its_password_and_nothing_else() {
        let text = "via http://u:p@ss@proxy:1 to s3://bucket/a@b, for me@example";
        assert_eq!(without_userinfo(text), text.replace("u:p@ss@", ""));
    }

    #[test]
    fn lines_break_at_spaces_but_not_within_a_command() {
        assert_eq!(wrap("ok   one two three", 12, 2), "ok   one two\n  three");
        assert_eq!(wrap("run `a b c d e f g`, then", 12, 2), "run\n  `a b c d e f g`,\n  then");
        assert_eq!(wrap("  a-word-that-is-too-long", 12, 2), "  a-word-that-is-too-long");
        assert_eq!(wrap("a stray ` is a word", 9, 0), "a stray `\nis a word");
        let coloured = "\x1b[32mok  \x1b[0m caf\u{e9}";
        assert_eq!(wrap(coloured, 9, 2), coloured);
    }

    #[test]
    fn spans_keep_two_units() {
        let spans = [5, 60, 725, 3600, 273_600].map(|s| span(Duration::from_secs(s)));
        assert_eq!(spans, ["5s", "1m", "12m 5s", "1h", "3d 4h"]);
    }
}
