//! Takes one field out of a key/value secret, for a source with `?field=`.
//!
//! No message quotes the secret. That includes the names of its other fields, since a value may
//! have been pasted where a name belongs.

use serde_json::{Map, Value};
use zeroize::Zeroizing;

use super::secret_json::SecretJson;
use crate::{Problem, Reason, Result, Secret, text};

/// Returns the string that the JSON object in `secret` has under the name `field`.
pub fn extract(secret: &Secret, field: &str) -> Result<Secret> {
    let json = parse(secret).ok_or_else(|| not_an_object("not JSON"))?;
    let Value::Object(fields) = json.expose() else {
        return Err(not_an_object(kind_of(json.expose())));
    };
    match fields.get(field) {
        Some(Value::String(value)) => Ok(Secret::new(value.as_bytes())),
        Some(other) => Err(Problem::new(
            Reason::SecretFieldUnusable,
            format!("the field {} is {}, not a string", text::quoted(field), kind_of(other)),
            "store the file's text in that field as a JSON string",
        )),
        None => Err(missing(field, fields)),
    }
}

fn parse(secret: &Secret) -> Option<SecretJson> {
    let text = Zeroizing::new(text::decode(secret.expose()).ok()?.into_owned());
    SecretJson::parse(&text)
}

fn kind_of(value: &Value) -> &'static str {
    match value {
        Value::Null => "JSON's null",
        Value::Bool(_) => "a JSON boolean",
        Value::Number(_) => "a JSON number",
        Value::String(_) => "a JSON string",
        Value::Array(_) => "a JSON array",
        Value::Object(_) => "a JSON object",
    }
}

fn not_an_object(found: &str) -> Problem {
    Problem::new(
        Reason::SecretFieldUnusable,
        format!("the secret is {found}, and only a JSON object has fields"),
        "remove `field` from the source, to take the whole secret",
    )
}

fn missing(field: &str, fields: &Map<String, Value>) -> Problem {
    let mut message = format!("the secret has no field {}", text::quoted(field));
    if fields.keys().any(|name| name.trim().eq_ignore_ascii_case(field)) {
        message += ", but has one that differs from it only in case or in spaces around it";
    }
    let remedy = "give the field's exact name in the source";
    Problem::new(Reason::SecretFieldUnusable, message, remedy)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_field_is_taken_by_its_whole_name_and_unescaped() {
        let secret = r#"{"sa": {"key": "nested"}, "sa.key": "one\ntwo\/\u00e9", "empty": ""}"#;
        let with_bom = format!("\u{feff}{secret}\r\n");
        for saved in [secret, &with_bom] {
            assert_eq!(extract(&Secret::new(saved), "sa.key"), Ok(Secret::new("one\ntwo/é")));
            assert_eq!(extract(&Secret::new(saved), "empty"), Ok(Secret::default()));
        }
    }

    #[test]
    fn each_fault_is_named_and_the_secret_is_not_quoted() {
        for (secret, words) in [
            (&br#"{"31337": "31337"}"#[..], "no field \"a\""),
            (br#"{" A": "31337"}"#, "only in case"),
            (br#"{"a": 31337}"#, "is a JSON number, not a string"),
            (br#"{"a": ["31337"]}"#, "is a JSON array, not a string"),
            (br#"{"a": {"b": "31337"}}"#, "is a JSON object, not a string"),
            (br#"{"a": null}"#, "null, not a string"),
            (br#"["31337"]"#, "the secret is a JSON array"),
            (br#""31337""#, "the secret is a JSON string"),
            (br#"{"a": "31337"#, "the secret is not JSON"),
            (b"\xff31337", "the secret is not JSON"),
            (b"", "the secret is not JSON"),
        ] {
            let problem = extract(&Secret::new(secret), "a").unwrap_err();
            assert_eq!(problem.reason, Reason::SecretFieldUnusable);
            assert!(problem.message.contains(words), "{problem}");
            assert!(!problem.to_string().contains("31337"), "{problem}");
        }
    }
}
