//! Whether the cloud provider's parser, gcfg, could read a file at all.

use std::path::Path;

use crate::{Problem, Reason};

/// Checks that each line is a section, or a setting in one. An error names the first line that is
/// out of place, and quotes nothing: the file may hold a secret.
pub fn check(path: &Path, text: &str) -> Result<(), Problem> {
    let mut is_in_section = false;
    let mut is_continuation = false;
    for (index, line) in text.lines().map(str::trim).enumerate() {
        // In gcfg, a backslash at the end of a line carries a value on, but not a comment.
        if is_continuation {
            is_continuation = line.ends_with('\\');
            continue;
        }
        if line.is_empty() || line.starts_with(['#', ';']) {
            continue;
        }
        is_continuation = line.ends_with('\\');
        if line.starts_with('[') {
            is_in_section = true;
            continue;
        }
        let key = key_of(line);
        if !is_in_section || !is_valid_key(key) {
            return Err(unusable(path, index + 1, key));
        }
    }
    Ok(())
}

/// What comes before the value or a comment. gcfg allows a key with no `=`, which means true.
fn key_of(line: &str) -> &str {
    line.split(['=', '#', ';']).next().unwrap_or_default().trim_end()
}

/// gcfg's keys are a letter, then letters, digits and hyphens. An underscore is refused.
fn is_valid_key(key: &str) -> bool {
    key.starts_with(char::is_alphabetic) && key.chars().all(|c| c.is_alphanumeric() || c == '-')
}

fn unusable(path: &Path, line_number: usize, key: &str) -> Problem {
    let fault = if key.to_ascii_lowercase().starts_with("aws_") {
        "belongs in an AWS credentials file"
    } else {
        "is not a [section], or a key = value in one"
    };
    Problem::new(
        Reason::CloudConfigUnusable,
        format!("the cloud provider would exit on {}: line {line_number} {fault}", path.display()),
        "empty the file; with [cloud_config], nodekeeper writes a proper one",
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_gcfg_reads_passes_and_a_fault_is_named_by_its_line_alone() {
        let sound = "; a_b \\\r\n[Global]\r\n Zone = a_b # c\nflag\nVPC = a\\\n_b\n[ServiceOverride \"1\"]\n";
        assert_eq!((check("f".as_ref(), sound), check("f".as_ref(), "")), (Ok(()), Ok(())));
        for (text, line) in [
            ("[default]\naws_secret_access_key = hush", 2),
            ("{\"hush\": 1}", 1),
            ("Zone = hush", 1),
            ("\u{feff}[hush]", 1),
            ("# \\\n[Global]\nzone: hush", 3),
        ] {
            let message = check("f".as_ref(), text).unwrap_err().message;
            assert!(
                message.contains(&format!("line {line} ")) && !message.contains("hush"),
                "{message}"
            );
        }
    }
}
