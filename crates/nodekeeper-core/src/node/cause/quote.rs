//! Makes another program's error fit to repeat: short, and without the parts that may be secret.

const MAX_CHARS: usize = 300;
const LEFT_OUT: &str = "...";
/// What follows these is a file's content, or the part of a password that Go took for a port.
const CUT_AFTER: [&str; 4] = [" missing in ", "apiVersion:", "-----BEGIN", "invalid port "];
/// A name that holds one of these, in any case, labels a secret.
const SECRET_NAMES: [&str; 6] = ["passw", "token", "secret", "key", "credential", "auth"];
/// With a digit, a stretch of this length is rarely a name.
const LONG_STRETCH: usize = 10;
/// The length of a bootstrap token's secret, which may have no digit.
const VERY_LONG_STRETCH: usize = 16;
const QUOTES: [char; 3] = ['"', '\'', '`'];

pub fn quote(error: &str) -> String {
    let first_line = error.trim().lines().next().unwrap_or_default().replace('\\', "");
    let plain = without_labelled_values(&without_content(&without_braces(&first_line)));
    let words: Vec<String> =
        plain.split_whitespace().map(|word| without_keys(&without_url_secrets(word))).collect();
    shortened(&words.join(" "))
}

/// Go prints a whole structure, and so a whole configuration, between braces.
fn without_braces(error: &str) -> String {
    let mut kept = String::new();
    let mut depth = 0_usize;
    for c in error.chars() {
        match c {
            '{' if depth == 0 => {
                kept += LEFT_OUT;
                depth = 1;
            }
            '{' => depth += 1,
            '}' if depth > 0 => depth -= 1,
            _ if depth == 0 => kept.push(c),
            _ => {}
        }
    }
    kept
}

fn without_content(error: &str) -> String {
    let ends = CUT_AFTER.iter().filter_map(|marker| Some(error.find(marker)? + marker.len()));
    match ends.min() {
        Some(end) => format!("{} {LEFT_OUT}", &error[..end]),
        None => error.to_owned(),
    }
}

/// Leaves out the value in `password=x`, `"token": "x y"` and `Bearer x`.
fn without_labelled_values(error: &str) -> String {
    let mut kept = String::new();
    let mut rest = error;
    while let Some(c) = rest.chars().next() {
        let is_label = match c {
            ':' | '=' => ends_in_secret_name(&kept),
            ' ' => kept.ends_with("Bearer") || kept.ends_with("Basic"),
            _ => false,
        };
        kept.push(c);
        rest = &rest[c.len_utf8()..];
        let value = rest.trim_start();
        // A path names a secret, and is none. `Bearer` is itself a label.
        let is_harmless =
            ["/", "\"/", "Bearer ", "Basic "].iter().any(|one| value.starts_with(one));
        if is_label && !is_harmless {
            kept += &rest[..rest.len() - value.len()];
            kept += LEFT_OUT;
            rest = after_value(value);
        }
    }
    kept
}

fn ends_in_secret_name(text: &str) -> bool {
    let word = text.split_whitespace().next_back().unwrap_or_default().to_ascii_lowercase();
    // The colon after a path begins the reason why it cannot be read.
    !word.contains('/') && SECRET_NAMES.iter().any(|name| word.contains(name))
}

/// What follows the word or the quoted string that `text` starts with.
fn after_value(text: &str) -> &str {
    match text.chars().next() {
        Some(mark) if QUOTES.contains(&mark) => {
            text[1..].split_once(mark).map_or("", |(_value, rest)| rest)
        }
        _ => &text[text.find(' ').unwrap_or(text.len())..],
    }
}

/// The user and the query go. A password that breaks the URL, as one with a slash does, goes too.
fn without_url_secrets(word: &str) -> String {
    let (scheme, mut rest) = word.split_at(word.find("://").map_or(0, |at| at + "://".len()));
    if let Some((_user, host)) = rest.rsplit_once('@')
        && !host.starts_with("sha256:")
    {
        rest = host;
    }
    match rest.split_once('?') {
        Some((path, query)) if !scheme.is_empty() => {
            let after_url = query.rfind('"').map_or("", |closing| &query[closing..]);
            format!("{scheme}{path}?{LEFT_OUT}{after_url}")
        }
        _ => format!("{scheme}{rest}"),
    }
}

/// A word goes whole if a stretch of it could be a key. A path, URL or image loses only that stretch.
fn without_keys(word: &str) -> String {
    let is_separator = |c: char| !c.is_ascii_alphanumeric() && c != '+';
    let mut kept = String::new();
    for piece in word.split_inclusive(is_separator) {
        let stretch = piece.trim_end_matches(is_separator);
        kept += if looks_like_a_key(stretch) { LEFT_OUT } else { stretch };
        kept += &piece[stretch.len()..];
    }
    let start = word.trim_start_matches(QUOTES).split_once('/').map(|(start, _)| start);
    let is_location = start.is_some_and(|start| start.is_empty() || start.contains(['.', ':']));
    if kept == word || is_location { kept } else { LEFT_OUT.to_owned() }
}

/// A long name in camel case, such as `containerRuntimeEndpoint`, does not.
fn looks_like_a_key(stretch: &str) -> bool {
    if !stretch.bytes().all(|byte| byte.is_ascii_alphabetic()) {
        return stretch.len() >= LONG_STRETCH;
    }
    let capitals = stretch.bytes().filter(u8::is_ascii_uppercase).count();
    let is_camel_case = capitals > 0 && capitals * 3 < stretch.len();
    stretch.len() >= VERY_LONG_STRETCH && !is_camel_case
}

/// Go's errors begin with what failed and end with why, so the middle goes.
fn shortened(error: &str) -> String {
    let chars: Vec<char> = error.chars().collect();
    if chars.len() <= MAX_CHARS {
        return error.to_owned();
    }
    let head = String::from_iter(&chars[..MAX_CHARS / 2]);
    let tail = String::from_iter(&chars[chars.len() - MAX_CHARS / 2..]);
    let head = head.rsplit_once(' ').map_or(&*head, |(whole_words, _)| whole_words);
    let tail = tail.split_once(' ').map_or(&*tail, |(_, whole_words)| whole_words);
    format!("{head} {LEFT_OUT} {tail}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_flags_and_names_stay() {
        for error in [
            "open /etc/kubernetes/pki/ca.crt: no such file or directory",
            "invalid configuration: containerRuntimeEndpoint (--container-runtime-endpoint) is bad",
            "open /etc/kubernetes/token: no such file",
            "bad --key-file=/etc/a.key: no basic auth credentials",
            "authorization-mode \"RBAK\" is not a valid mode",
            "dial tcp 10.0.0.33:6443: x509: certificate signed by unknown authority",
        ] {
            assert_eq!(quote(error), error);
        }
    }

    #[test]
    fn a_secret_goes_in_each_form_that_errors_show_it() {
        for (error, kept) in [
            ("Object 'Kind' is missing in 'hunter'", "Object 'Kind' is missing in ..."),
            ("cannot decode apiVersion: v1 hunter", "cannot decode apiVersion: ..."),
            ("bad value: &Config{Keys:{hunter} x}: too short", "bad value: &Config...: too short"),
            ("bad value: {hunter", "bad value: ..."),
            ("bad line: Password = \"hun ter\" at 3", "bad line: Password = ... at 3"),
            (r#"bad header \"authToken\": hunter"#, "bad header \"authToken\": ..."),
            ("bad --secret-key=hunter flag", "bad --secret-key=... flag"),
            ("refused Authorization: Bearer hunter", "refused Authorization: Bearer ..."),
            (r#"Get "https://me:hunter@b/a?id=hunter": no"#, r#"Get "https://b/a?...": no"#),
            ("http://me:hun/ter@proxy: invalid port \":hun\"", "http://proxy: invalid port ..."),
            ("no me:hunter@proxy here", "no proxy here"),
            ("no abcdef.0123456789abcdef here", "no ... here"),
            ("no abcdef.qwertyuiopasdfgh here", "no ... here"),
            ("no wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY here", "no ... here"),
            ("open /run/0123456789abcdef/a", "open /run/.../a"),
            ("bad file\nhunter", "bad file"),
        ] {
            assert_eq!(quote(error), kept);
        }
    }

    #[test]
    fn a_long_error_keeps_its_start_and_its_end() {
        let quoted = quote(&format!("cannot pull {}: refused", "l\u{e4}yer ".repeat(200)));
        assert!(quoted.starts_with("cannot pull") && quoted.ends_with("yer : refused"), "{quoted}");
        assert!(quoted.chars().count() <= MAX_CHARS + 5, "{quoted}");
    }
}
