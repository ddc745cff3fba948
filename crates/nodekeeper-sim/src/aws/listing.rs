//! ListObjectsV2, and the XML that S3 answers in.

use std::collections::BTreeMap;

use super::s3::Object;
use crate::server::Reply;
use crate::{Request, timestamp};

pub(super) fn element(name: &str, text: &str) -> String {
    let escapes = [('&', "&amp;"), ('<', "&lt;"), ('>', "&gt;"), ('"', "&quot;")];
    let text = escapes.iter().fold(text.to_owned(), |text, (from, to)| text.replace(*from, to));
    format!("<{name}>{text}</{name}>")
}

pub(super) fn document(status: u16, root: &str) -> Reply {
    let body = format!("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n{root}");
    Reply::new(status, "application/xml", body)
}

/// One page, or `None` if the continuation token is not one of ours.
pub(super) fn page(
    request: &Request,
    bucket: &str,
    objects: &BTreeMap<String, Object>,
    page_size: usize,
) -> Option<Reply> {
    let prefix = request.query("prefix").unwrap_or_default();
    let delimiter = request.query("delimiter").filter(|delimiter| !delimiter.is_empty());
    let max_keys = request.query("max-keys").and_then(|max| max.parse().ok()).unwrap_or(1000);
    let after = match request.query("continuation-token") {
        Some(token) => String::from_utf8(hex::decode(token.strip_prefix("1/+=")?).ok()?).ok()?,
        None => request.query("start-after").unwrap_or_default(),
    };
    let encoded = request.query("encoding-type").as_deref() == Some("url");
    // S3 encodes as forms do, with `+` for a space, but leaves slashes alone.
    let show = |key: &str| match encoded {
        true => String::from_iter(url::form_urlencoded::byte_serialize(key.as_bytes()))
            .replace("%2F", "/"),
        false => key.to_owned(),
    };

    // An entry without an object is a common prefix.
    let mut entries: Vec<(&str, Option<&Object>)> = objects
        .iter()
        .filter_map(|(key, object)| {
            let rest = key.strip_prefix(&prefix)?;
            Some(match delimiter.as_ref().and_then(|d| Some(rest.find(d)? + d.len())) {
                Some(end) => (&key[..prefix.len() + end], None),
                None => (key.as_str(), Some(object)),
            })
        })
        .filter(|(key, _)| *key > after.as_str())
        .collect();
    entries.dedup_by_key(|(key, _)| *key);
    let truncated = entries.len() > page_size.min(max_keys);
    entries.truncate(page_size.min(max_keys));

    let mut xml = element("Name", bucket) + &element("Prefix", &show(&prefix));
    xml += &element("KeyCount", &entries.len().to_string());
    xml += &element("MaxKeys", &max_keys.to_string());
    xml += &element("IsTruncated", &truncated.to_string());
    if encoded {
        xml += &element("EncodingType", "url");
    }
    if let Some((last, _)) = entries.last().filter(|_| truncated) {
        // Real tokens hold characters that a client has to escape.
        xml += &element("NextContinuationToken", &format!("1/+={}", hex::encode(last)));
    }
    for (key, object) in entries {
        xml += &match object {
            None => format!("<CommonPrefixes>{}</CommonPrefixes>", element("Prefix", &show(key))),
            Some(object) => format!(
                "<Contents>{}{}{}{}<StorageClass>STANDARD</StorageClass></Contents>",
                element("Key", &show(key)),
                element("LastModified", &timestamp(object.modified).replace('Z', ".000Z")),
                element("ETag", &object.etag),
                element("Size", &object.body.len().to_string()),
            ),
        };
    }
    let namespace = "http://s3.amazonaws.com/doc/2006-03-01/";
    Some(document(
        200,
        &format!("<ListBucketResult xmlns=\"{namespace}\">{xml}</ListBucketResult>"),
    ))
}
