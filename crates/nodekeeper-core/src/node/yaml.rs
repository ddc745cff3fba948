//! YAML as Kubernetes reads it: the first document only, by YAML 1.1's rules, turned into JSON.
//!
//! The crate parses the syntax. What the nodes mean is decided here, because Go differs from the
//! specification: a repeated key replaces the earlier one, and so does a merged key.

mod scalar;

use std::collections::BTreeMap;

use serde_json::{Map, Value};
use serde_saphyr::granit_parser::{Event, Options, Parser, ScalarStyle, StrInput};

pub(super) use self::scalar::integer;
use crate::{Secret, text};

const MAX_DEPTH: usize = 64;
/// What anchors and aliases may copy in all, so that a small file cannot fill the memory.
const MAX_COPIED_BYTES: usize = 8 << 20;
const MERGE_KEY: &str = "<<";

pub(crate) struct Document {
    pub value: Value,
    /// The first line that sets a key again, which Kubernetes' strict readers refuse.
    pub repeated_key_line: Option<usize>,
}

/// `None` unless the text reads back as `value`: it is to replace a file that someone needs.
pub(crate) fn write(value: &Value) -> Option<Secret> {
    let mut options = serde_saphyr::SerializerOptions::default();
    // Scripts take embedded certificates out with grep, so each value stays on its key's line.
    options.prefer_block_scalars = false;
    let text = Secret::new(serde_saphyr::to_string_with_options(value, options).ok()?);
    (read(text.expose()).ok()?.value == *value).then_some(text)
}

/// An error gives a line and never the text there, which may be a key.
pub(crate) fn read(bytes: &[u8]) -> Result<Document, String> {
    let text = text::decode(bytes)?;
    if text.trim().is_empty() {
        return Err("the file is empty".into());
    }
    let is_forbidden = |c: char| c.is_control() && !matches!(c, '\t' | '\r' | '\u{85}');
    if let Some(index) = text.lines().position(|line| line.contains(is_forbidden)) {
        return Err(format!("line {} holds a control character", index + 1));
    }
    let mut options = Options::default();
    options.bom_inside_document_as_content = true;
    let mut reader = Reader {
        parser: Parser::new_from_str_with_options(&text, options),
        line: 1,
        anchors: BTreeMap::new(),
        copied_bytes: 0,
        repeated_key_line: None,
    };
    let value = reader.node(0).and_then(|root| match root {
        // A first line without its colon reads as one word, and the fault shows only after it.
        Some(Value::String(_)) => reader.node(0).and(Ok(root)),
        _ => Ok(root),
    });
    let value = value.map_err(|why| format!("line {} {why}", reader.line))?;
    Ok(Document { value: value.unwrap_or_default(), repeated_key_line: reader.repeated_key_line })
}

struct Reader<'a> {
    parser: Parser<'a, StrInput<'a>>,
    line: usize,
    anchors: BTreeMap<usize, Value>,
    copied_bytes: usize,
    repeated_key_line: Option<usize>,
}

/// The error completes "line 3 ...".
type Step<T> = Result<T, &'static str>;
const INVALID: &str = "is not valid YAML or JSON";
const TOO_LARGE: &str = "nests or repeats more than any real file does";

impl Reader<'_> {
    /// The next node, or `None` at the end of the collection or stream around it.
    fn node(&mut self, depth: usize) -> Step<Option<Value>> {
        if depth > MAX_DEPTH {
            return Err(TOO_LARGE);
        }
        let (event, span) = self.parser.next().ok_or(INVALID)?.map_err(|error| {
            self.line = error.marker().line();
            INVALID
        })?;
        self.line = span.start.line();
        let (value, anchor) = match event {
            Event::Scalar { value, style, anchor_id, tag, .. } => {
                let is_text = match tag {
                    Some(tag) => {
                        !matches!(tag.core_suffix(), Some("bool" | "int" | "float" | "null"))
                    }
                    None => !matches!(style, ScalarStyle::Plain { .. }),
                };
                (if is_text { value.into() } else { scalar::resolve(&value) }, anchor_id)
            }
            Event::SequenceStart { anchor_id, .. } => {
                let items = std::iter::from_fn(|| self.node(depth + 1).transpose());
                (items.collect::<Step<Value>>()?, anchor_id)
            }
            Event::MappingStart { anchor_id, .. } => (self.mapping(depth + 1)?.into(), anchor_id),
            Event::Alias { anchor_id, .. } => {
                let value = self.anchors.get(&anchor_id).ok_or(INVALID)?;
                return copy(value, depth, &mut self.copied_bytes).map(Some);
            }
            Event::StreamStart { .. } | Event::DocumentStart { .. } => return self.node(depth),
            _ => return Ok(None),
        };
        if anchor != 0 {
            self.anchors.insert(anchor, copy(&value, depth, &mut self.copied_bytes)?);
        }
        Ok(Some(value))
    }

    fn mapping(&mut self, depth: usize) -> Step<Map<String, Value>> {
        let mut mapping = Map::new();
        while let Some(key) = self.node(depth)? {
            let line = self.line;
            let value = self.node(depth)?.ok_or(INVALID)?;
            let entries = match key {
                Value::String(key) if key == MERGE_KEY => merged(value)?,
                Value::String(key) => vec![(key, value)],
                Value::Bool(_) | Value::Number(_) => vec![(key.to_string(), value)],
                _ => return Err("has a key that is not text"),
            };
            for (key, value) in entries {
                if mapping.insert(key, value).is_some() {
                    self.repeated_key_line.get_or_insert(line);
                }
            }
        }
        Ok(mapping)
    }
}

/// The entries that `<<` brings, the ones that win last.
fn merged(value: Value) -> Step<Vec<(String, Value)>> {
    let sources = match value {
        Value::Array(sources) => sources,
        source => vec![source],
    };
    let mut entries = Vec::new();
    for source in sources.into_iter().rev() {
        let Value::Object(source) = source else { return Err("merges what is not a mapping") };
        entries.extend(source);
    }
    Ok(entries)
}

fn copy(value: &Value, depth: usize, copied_bytes: &mut usize) -> Step<Value> {
    *copied_bytes += size_of::<Value>() + value.as_str().map_or(0, str::len);
    if depth > MAX_DEPTH || *copied_bytes > MAX_COPIED_BYTES {
        return Err(TOO_LARGE);
    }
    match value {
        Value::Array(items) => {
            items.iter().map(|item| copy(item, depth + 1, copied_bytes)).collect()
        }
        Value::Object(entries) => {
            let entry = |(key, value): (&String, _)| {
                *copied_bytes += key.len();
                Ok((key.clone(), copy(value, depth + 1, copied_bytes)?))
            };
            entries.iter().map(entry).collect()
        }
        scalar => Ok(scalar.clone()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn value(text: &str) -> Value {
        read(text.as_bytes()).unwrap().value
    }

    #[test]
    fn only_the_first_document_counts() {
        for text in
            ["a: 1\n---\n", "---\na: 1\n---\na: 2", "a: 1\n---\n{{{", "%YAML 1.1\n---\na: 1\n...\n"]
        {
            assert_eq!(value(text), json!({"a": 1}), "{text}");
        }
        assert_eq!(value("---\n---\na: 1"), Value::Null);
        assert_eq!(value("# nothing"), Value::Null);
    }

    #[test]
    fn a_later_key_replaces_an_earlier_one_even_through_a_merge() {
        let document = read(b"a: {b: 1}\nc: 2\na: {d: 3}").unwrap();
        assert_eq!(document.value, json!({"a": {"d": 3}, "c": 2}));
        assert_eq!(document.repeated_key_line, Some(3));
        assert_eq!(value("x: &x {a: 1}\n<<: *x\na: 2")["a"], 2);
        assert_eq!(value("x: &x {a: 1}\na: 2\n<<: *x")["a"], 1);
        assert_eq!(value("<<: [{a: 1}, {a: 2}]")["a"], 1);
    }

    #[test]
    fn a_fault_in_the_first_line_is_a_syntax_error() {
        assert!(read("a:\u{a0}1\nb: 2\n".as_bytes()).err().unwrap().contains(INVALID));
    }

    #[test]
    fn quotes_and_tags_keep_text_as_text() {
        assert_eq!(
            value("[yes, 'yes', !!str 1, !own 1, !!int '1']"),
            json!([true, "yes", "1", "1", 1])
        );
    }

    #[test]
    fn json_is_read_with_its_tabs_and_escapes() {
        assert_eq!(
            value("{\n\t\"a\":\t\"\\/\\u00e9\",\n\t\"b\":[1]\n}"),
            json!({"a": "/\u{e9}", "b": [1]})
        );
    }

    #[test]
    fn a_small_file_cannot_fill_the_memory_or_the_stack() {
        let level = |n: usize| format!("a{n}: &a{n} [*a{0}, *a{0}, *a{0}]\n", n - 1);
        let wide = format!("a0: &a0 x\n{}", (1..30).map(level).collect::<String>());
        for text in [wide, "- ".repeat(200)] {
            assert!(read(text.as_bytes()).err().unwrap().contains(TOO_LARGE));
        }
    }
}
