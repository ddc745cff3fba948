//! AWS's query protocol, which STS and EC2 speak: a signed form goes out, and XML comes back.

use http::{HeaderValue, Method, header};
use nodekeeper_core::Result;
use roxmltree::{Document, Node};
use url::Url;

use super::Aws;
use super::call::Fault;
use super::signature::unsignable;
use crate::Service;
use crate::transport::{Reply, Request};

const FORM: HeaderValue = HeaderValue::from_static("application/x-www-form-urlencoded");

impl Aws {
    /// The regional host where the instance is, or the configured one.
    pub(super) fn query_url(&self, service: Service) -> Result<Url> {
        let (options, region) = (&self.0.options, &self.0.instance_region);
        let regional =
            || format!("https://{}.{region}.{}/", service.as_str(), region.domain()).parse();
        options
            .endpoint(service)
            .cloned()
            .map_or_else(regional, Ok)
            .map_err(|_| unsignable(service))
    }

    pub(super) fn query(&self, service: Service, form: String, limit: usize) -> Result<Request> {
        let mut request = Request::new(service, Method::POST, self.query_url(service)?, limit);
        request.headers.insert(header::CONTENT_TYPE, FORM);
        request.body = form.into_bytes();
        Ok(request)
    }
}

/// No DTD is accepted, so no entity can expand.
pub(super) fn document(reply: &Reply) -> Option<Document<'_>> {
    Document::parse(std::str::from_utf8(&reply.body).ok()?.trim_start()).ok()
}

/// The elements at this path of names below `node`.
pub(super) fn all<'a, 'x>(node: Node<'a, 'x>, path: &str) -> Vec<Node<'a, 'x>> {
    path.split('/').fold(vec![node], |level, name| {
        level
            .iter()
            .flat_map(Node::children)
            .filter(|child| child.tag_name().name() == name)
            .collect()
    })
}

/// `None` unless there is exactly one such element, which holds only text.
pub(super) fn text<'a>(node: Node<'a, '_>, path: &str) -> Option<&'a str> {
    let [one] = all(node, path)[..] else { return None };
    one.text().filter(|_| one.children().count() == 1)
}

pub(super) fn fault(reply: &Reply) -> Fault {
    let document = document(reply);
    let find =
        |name| document.as_ref()?.descendants().find(|node| node.tag_name().name() == name)?.text();
    let code = find("Code").filter(|code| {
        code.len() <= 60 && code.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'.')
    });
    Fault {
        code: code.unwrap_or_default().into(),
        message: find("Message").unwrap_or_default().into(),
    }
}
