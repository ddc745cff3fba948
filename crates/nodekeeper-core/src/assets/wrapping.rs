//! Recognises a key or certificate that was published inside JSON, base64 or the like, where its
//! reader would not find it.
//!
//! Content counts as wrapped only if PEM or DER is found inside. A symmetric key is often base64 or
//! JSON too, and has neither.

use std::io::Read;
use std::path::Path;

use base64::Engine;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use flate2::read::GzDecoder;
use serde_json::Value;
use zeroize::Zeroizing;

use super::secret_json::SecretJson;
use crate::config::Source;
use crate::{Problem, Reason, text};

/// Larger content is not searched. A bundle of every public CA is a third of this in base64.
const MAX_BYTES: usize = 1 << 20;
const MAX_LAYERS: usize = 4;
/// Enough of a gzip stream to reach its first PEM block.
const GZIP_START_BYTES: usize = 16 << 10;

const GZIP: &[u8] = &[0x1f, 0x8b, 0x08];
const BEGIN: &str = "-----BEGIN ";
const END: &str = "-----END ";
/// Base64 is wrapped at 64 or 76 columns, if at all. A word on a line of its own is shorter.
const MIN_BASE64_LINE: usize = 40;
const BEGIN_IN_BASE64: &str = "LS0tLS1CRUdJTi";
const BEGIN_IN_URL: [&str; 2] = ["-----BEGIN%20", "-----BEGIN+"];

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

/// Says whether some bytes are a certificate or a private key in DER.
pub type IsDer = fn(&[u8]) -> bool;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Wrapping {
    /// An object or an array.
    Json,
    JsonString,
    Quotes,
    EscapedNewlines,
    Base64,
    Gzip,
    UrlEncoding,
    /// Such as `KEY=` or YAML's `key:`, on the line where the content starts.
    OtherText,
}

impl Wrapping {
    /// Completes "wrapped in ...".
    fn name(self) -> &'static str {
        match self {
            Self::Json => "JSON",
            Self::JsonString => "a JSON string",
            Self::Quotes => "quotes",
            Self::EscapedNewlines => r"a string with escaped newlines (\n)",
            Self::Base64 => "base64",
            Self::Gzip => "gzip",
            Self::UrlEncoding => "URL encoding",
            Self::OtherText => "other text",
        }
    }

    fn remedy(self) -> &'static str {
        match self {
            Self::Json => "publish the PEM text by itself",
            Self::JsonString => "publish the PEM text itself, as `jq -r .` prints it",
            Self::Quotes => "publish the PEM text without the quotes",
            Self::EscapedNewlines => "publish the PEM text with real line breaks",
            Self::Base64 => {
                "publish the PEM text itself, with its BEGIN and END lines, not base64 of it"
            }
            Self::Gzip => "publish the PEM text itself, as `gunzip` gives it",
            Self::UrlEncoding => "publish the PEM text without the URL encoding",
            Self::OtherText => {
                "publish the PEM text by itself, with each BEGIN at the start of a line"
            }
        }
    }
}

/// The wrappings around a key or certificate, from the inside out. A bare one has none.
type Layers = Vec<Wrapping>;

/// A key or certificate in a wrapping. Its problems name the wrappings and quote nothing.
pub struct Wrapped {
    layers: Layers,
    outermost: Wrapping,
}

/// `None` unless `content` holds a key or certificate in a wrapping.
pub fn find(content: &[u8], is_der: IsDer) -> Option<Wrapped> {
    if content.len() > MAX_BYTES {
        return None;
    }
    let layers = Search { is_der, depth: 0 }.in_bytes(content)?;
    let outermost = *layers.last()?;
    Some(Wrapped { layers, outermost })
}

impl Wrapped {
    /// For content that would be new at `path`.
    pub fn refusal(&self, path: &Path, source: &Source) -> Problem {
        let message = format!(
            "it holds a key or certificate wrapped in {}, so it is not installed as {}",
            self.names(),
            path.display()
        );
        Problem::new(Reason::PemInvalid, message, self.remedy(source)).about(source)
    }

    /// For content that is at `path` already.
    pub fn warning(&self, path: &Path, source: &Source) -> Problem {
        let message = format!(
            "{} holds a key or certificate wrapped in {}; it stays, but new content in that form \
             will be refused",
            path.display(),
            self.names()
        );
        Problem::new(Reason::PemInvalid, message, self.remedy(source))
    }

    fn names(&self) -> String {
        let names: Vec<_> = self.layers.iter().map(|wrapping| wrapping.name()).collect();
        names.join(" inside ")
    }

    fn remedy(&self, source: &Source) -> &'static str {
        let is_whole_secret = matches!(source, Source::Secret { field: None, .. });
        if is_whole_secret && self.outermost == Wrapping::Json {
            return "add ?field=NAME to the source";
        }
        self.outermost.remedy()
    }
}

/// A search for a key or certificate. Each of its methods returns `None` if it finds none.
#[derive(Clone, Copy)]
struct Search {
    is_der: IsDer,
    /// How many wrappings have been taken off.
    depth: usize,
}

impl Search {
    fn in_bytes(self, content: &[u8]) -> Option<Layers> {
        if (self.is_der)(content) {
            return Some(Layers::new());
        }
        if content.starts_with(GZIP) {
            return self.inside(Wrapping::Gzip, &start_of_gzip(content));
        }
        let text = Zeroizing::new(text::decode_lossy(content).into_owned());
        self.in_text(text.trim())
    }

    /// Searches `inner`, which is what was left when `wrapping` was taken off.
    fn inside(self, wrapping: Wrapping, inner: &[u8]) -> Option<Layers> {
        if self.depth == MAX_LAYERS {
            return None;
        }
        let mut layers = Self { depth: self.depth + 1, ..self }.in_bytes(inner)?;
        layers.push(wrapping);
        Some(layers)
    }

    fn in_text(self, text: &str) -> Option<Layers> {
        if text.starts_with(['{', '[', '"'])
            && let Some(json) = SecretJson::parse(text)
        {
            return match json.expose() {
                Value::String(inner) => self.inside(Wrapping::JsonString, inner.as_bytes()),
                document => self.in_json(document),
            };
        }
        if let Some(inner) = without_quotes(text) {
            return self.inside(Wrapping::Quotes, inner.as_bytes());
        }
        if text.contains(BEGIN) {
            let layers = around_pem(text);
            if layers.is_empty()
                && let Some(beside) = outside_blocks(text).find_map(|part| self.in_prose(part))
            {
                return Some(beside);
            }
            return Some(layers);
        }
        if BEGIN_IN_URL.iter().any(|begin| text.contains(begin)) {
            return Some(vec![Wrapping::UrlEncoding]);
        }
        if let Some(decoded) = decode_base64(text)
            && let Some(layers) = self.inside(Wrapping::Base64, &decoded)
        {
            return Some(layers);
        }
        // This finds base64 that did not decode, such as a value in the manifest of a Secret.
        match text.find(BEGIN_IN_BASE64)? {
            0 => Some(vec![Wrapping::Base64]),
            _ => Some(vec![Wrapping::Base64, Wrapping::OtherText]),
        }
    }

    /// Searches text that stands between PEM blocks. Only whole lines of base64 count, so a comment
    /// may quote anything.
    fn in_prose(self, prose: &str) -> Option<Layers> {
        let lines = prose.split(['\n', '\r']).map(str::trim).filter(|line| !line.is_empty());
        let mut run = Zeroizing::new(String::with_capacity(prose.len()));
        // The empty line ends the last run.
        for line in lines.chain([""]) {
            let encoded = if is_base64(line) { line } else { "" };
            if encoded.len() >= MIN_BASE64_LINE {
                run.push_str(encoded);
            } else if !run.is_empty() {
                // A short line is either the end of the base64, or a word after it.
                let without_line = self.in_text(&run);
                run.push_str(encoded);
                if let Some(layers) = without_line.or_else(|| self.in_text(&run)) {
                    return Some(layers);
                }
                run.clear();
            }
        }
        None
    }

    /// Searches every string in `value`, at any depth.
    fn in_json(self, value: &Value) -> Option<Layers> {
        match value {
            Value::String(inner) => self.inside(Wrapping::Json, inner.as_bytes()),
            Value::Array(items) => items.iter().find_map(|item| self.in_json(item)),
            // The certificates in a JSON Web Key's `x5c` belong there: its reader wants JSON.
            Value::Object(fields) if fields.contains_key("kty") => None,
            Value::Object(fields) => fields.values().find_map(|field| self.in_json(field)),
            Value::Null | Value::Bool(_) | Value::Number(_) => None,
        }
    }
}

/// Returns what stands between a pair of quotes that enclose the whole of `text`.
fn without_quotes(text: &str) -> Option<&str> {
    let quote = text.chars().next().filter(|first| matches!(first, '"' | '\''))?;
    let inner = text.strip_prefix(quote)?.strip_suffix(quote)?;
    // The prose around sound PEM may happen to start and end with a quote.
    if inner.contains(quote) { None } else { Some(inner) }
}

/// Returns the wrappings of `text`, which has a BEGIN marker somewhere.
fn around_pem(text: &str) -> Layers {
    let lines = text.split(['\n', '\r']).map(|line| line.trim_start_matches(is_blank));
    let after_begin: Vec<_> = lines.filter_map(|line| line.strip_prefix(BEGIN)).collect();
    if after_begin.is_empty() {
        vec![Wrapping::OtherText]
    } else if after_begin.iter().any(|rest| rest.contains(r"-----\")) {
        vec![Wrapping::EscapedNewlines]
    } else {
        Layers::new()
    }
}

/// The text before, between and after the PEM blocks, including blocks that are commented out.
fn outside_blocks(text: &str) -> impl Iterator<Item = &str> {
    let mut parts = text.split(BEGIN);
    let before = parts.next();
    let after_each =
        parts.filter_map(|block| Some(block.split_once(END)?.1.split_once("-----")?.1));
    before.into_iter().chain(after_each)
}

fn is_base64(line: &str) -> bool {
    line.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+/=-_".contains(&byte))
}

fn is_blank(character: char) -> bool {
    character.is_whitespace() || character == '\u{feff}'
}

/// Decodes either alphabet, with or without padding and line breaks.
fn decode_base64(text: &str) -> Option<Zeroizing<Vec<u8>>> {
    let mut standard = Zeroizing::new(String::with_capacity(text.len()));
    for character in text.chars().filter(|character| !character.is_whitespace()) {
        standard.push(match character {
            '-' => '+',
            '_' => '/',
            other => other,
        });
    }
    BASE64.decode(&*standard).ok().map(Zeroizing::new)
}

fn start_of_gzip(content: &[u8]) -> Zeroizing<Vec<u8>> {
    let mut start = Zeroizing::new(Vec::with_capacity(GZIP_START_BYTES));
    // If the stream is damaged, what came before the damage is still worth searching.
    let _ = GzDecoder::new(content).take(GZIP_START_BYTES as u64).read_to_end(&mut start);
    start
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::Result;

    const PEM: &str = "-----BEGIN PRIVATE KEY-----\nhunter22\n-----END PRIVATE KEY-----\n";
    const DER: &[u8] = b"\x30\xff\xfe\xfdhunter22";

    fn checked(content: impl AsRef<[u8]>) -> Result<()> {
        let source = Source::S3 { bucket: "bucket".into(), key: "key".into() };
        match find(content.as_ref(), |bytes| bytes == DER) {
            Some(wrapped) => Err(wrapped.refusal(Path::new("/sa.key"), &source)),
            None => Ok(()),
        }
    }

    fn base64(content: impl AsRef<[u8]>) -> String {
        BASE64_STANDARD.encode(content)
    }

    fn gzip(content: &str) -> Vec<u8> {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(content.as_bytes()).unwrap();
        encoder.finish().unwrap()
    }

    #[test]
    fn each_wrapping_is_named_and_nothing_is_quoted() {
        const ESCAPED: &str = r"a string with escaped newlines (\n)";
        let encoded = base64(PEM);
        for (content, names) in [
            (json!({ "hunter22": PEM }).to_string(), "JSON"),
            (json!({ "a": 1, "b": [{ "c": PEM.replace('\n', " ") }] }).to_string(), "JSON"),
            (format!("\u{feff}{}\r\n", json!(PEM)), "a JSON string"),
            (format!("\"{PEM}{PEM}\""), "quotes"),
            (format!("'{PEM}'\n"), "quotes"),
            (PEM.replace('\n', r"\n"), ESCAPED),
            (PEM.replace('\n', r"\r\n"), ESCAPED),
            (encoded.clone(), "base64"),
            (format!("{}\r\n{}\r\n", &encoded[..7], &encoded[7..]), "base64"),
            (format!("{encoded}!"), "base64"),
            (base64(format!("Bag Attributes\n{PEM}")), "base64"),
            (base64(DER), "base64"),
            (BASE64_URL_SAFE_NO_PAD.encode(DER), "base64"),
            (base64(&encoded), "base64 inside base64"),
            (base64(gzip(PEM)), "gzip inside base64"),
            (json!({ "tls.key": encoded }).to_string(), "base64 inside JSON"),
            (format!("data:\n  tls.key: {encoded}\n"), "base64 inside other text"),
            (PEM.replace(' ', "%20").replace('\n', "%0A"), "URL encoding"),
            (format!("KEY=\"{PEM}\""), "other text"),
            (format!("{{\"key\": \"{PEM}\"}}"), "other text"),
        ] {
            let problem = checked(&content).expect_err(&content);
            assert_eq!(problem.reason, Reason::PemInvalid);
            assert!(problem.message.contains(&format!("wrapped in {names}, so")), "{problem}");
            assert!(!problem.to_string().contains("hunter22"), "{problem}");
        }
    }

    #[test]
    fn the_remedy_is_for_the_outermost_wrapping() {
        let problem = checked(json!({ "key": base64(PEM) }).to_string()).unwrap_err();
        assert!(problem.remedy.starts_with("publish the PEM text by itself"), "{problem}");
    }

    #[test]
    fn bare_pem_and_keys_of_other_kinds_pass() {
        for content in [
            PEM.to_owned(),
            PEM.replace('\n', " "),
            PEM.replace('\n', "\r"),
            format!("\u{feff}  {PEM}"),
            format!("[prod]\n# {}\n{PEM}", PEM.replace('\n', r"\n")),
            format!("\"First CA\"\n{PEM}issued by \"Root\""),
            json!({ "kty": "oct", "k": "c2VjcmV0" }).to_string(),
            json!({ "keys": [{ "kty": "EC", "x5c": [base64(DER)] }] }).to_string(),
            json!({ "key": "c2VjcmV0" }).to_string(),
            "\"a passphrase\"".into(),
            "\"".into(),
            String::new(),
        ] {
            assert_eq!(checked(&content), Ok(()), "{content}");
        }
        assert_eq!(checked(DER), Ok(()));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_symmetric_key_passes_raw_and_encoded(key in prop::collection::vec(any::<u8>(), 0..96)) {
            let hex: String = key.iter().map(|byte| format!("{byte:02x}")).collect();
            prop_assert_eq!(checked(&key), Ok(()));
            prop_assert_eq!(checked([GZIP, &key].concat()), Ok(()));
            prop_assert_eq!(checked(base64(&key)), Ok(()));
            prop_assert_eq!(checked(hex), Ok(()));
        }
    }
}
