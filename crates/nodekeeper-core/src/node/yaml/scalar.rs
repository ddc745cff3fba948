//! What a word without quotes means to Go's YAML reader.

use serde_json::Value;

pub(super) fn resolve(word: &str) -> Value {
    match word {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" | "true" | "True" | "TRUE" => {
            true.into()
        }
        "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" | "false" | "False" | "FALSE" => {
            false.into()
        }
        _ => number(word).unwrap_or_else(|| word.into()),
    }
}

fn number(word: &str) -> Option<Value> {
    if !word.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c)) {
        return None;
    }
    integer(word).map(Value::from).or_else(|| {
        let float = word.replace('_', "").parse::<f64>().ok().filter(|float| float.is_finite())?;
        // Go writes 80.0 to JSON as 80, which then fits an integer field.
        Some(float.to_string().parse::<i64>().map_or(float.into(), Value::from))
    })
}

/// An integer in Go's notation, which its flags share: a leading zero means octal.
pub fn integer(word: &str) -> Option<i64> {
    let word = word.replace('_', "").to_ascii_lowercase();
    let unsigned = word.strip_prefix(['+', '-']).unwrap_or(&word);
    let (radix, digits) = match unsigned.split_at_checked(2) {
        Some(("0x", digits)) => (16, digits),
        Some(("0o", digits)) => (8, digits),
        Some(("0b", digits)) => (2, digits),
        _ if unsigned.starts_with('0') => (8, unsigned),
        _ => (10, unsigned),
    };
    let size =
        i64::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with(['+', '-']))?;
    Some(if word.starts_with('-') { -size } else { size })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn words_mean_what_yaml_1_1_says() {
        let words = ["on", "N", "~", "0777", "0x10", "10_250", "-3", "80.0", "089", "0.5"];
        let meanings = json!([true, false, null, 511, 16, 10250, -3, 80, 89, 0.5]);
        assert_eq!(Value::from_iter(words.map(resolve)), meanings);
        for word in ["tRue", "10.0.0.5", "2030-01-01", "1:30", "-inf", "--1", "0x", "_1"] {
            assert_eq!(resolve(word), word);
        }
    }
}
