//! Whether the cloud provider's parser, gcfg, could read a file at all.

use std::path::Path;

use crate::{Problem, Reason};

/// Names the first line that is out of place, and quotes nothing: the file may hold a secret.
pub fn check(path: &Path, text: &str) -> Result<(), Problem> {
    let (mut has_section, mut is_continued) = (false, false);
    for (index, line) in text.lines().map(str::trim).enumerate() {
        let is_comment = line.starts_with(['#', ';']) && !is_continued;
        let goes_on = line.ends_with('\\') && !is_comment;
        if std::mem::replace(&mut is_continued, goes_on) || is_comment || line.is_empty() {
            continue;
        }
        has_section |= line.starts_with('[');
        let name = line.split(['=', '#', ';']).next().unwrap_or_default().trim_end();
        let is_setting = name.starts_with(char::is_alphabetic)
            && name.chars().all(|c| c.is_alphanumeric() || c == '-');
        if has_section && (is_setting || line.starts_with('[')) {
            continue;
        }
        let what = match name.to_ascii_lowercase().starts_with("aws_") {
            true => "belongs in an AWS credentials file",
            false => "is not a [section], or a key = value in one",
        };
        let message = format!(
            "the cloud provider would exit on {}: line {} {what}",
            path.display(),
            index + 1
        );
        return Err(Problem::new(
            Reason::CloudConfigUnusable,
            message,
            "empty the file, or set [cloud_config] and nodekeeper writes it",
        ));
    }
    Ok(())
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
