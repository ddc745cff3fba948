//! AWS's query protocol, which STS and EC2 speak: a signed form goes out, and XML comes back.

use std::time::SystemTime;

use aws_credential_types::Credentials;
use aws_sigv4::http_request::{SignableBody, SignableRequest, SigningSettings, sign};
use aws_sigv4::sign::v4::SigningParams;
use http::{HeaderValue, Method, header};
use nodekeeper_core::{Problem, Reason, Result};
use roxmltree::{Document, Node};
use url::Url;

use super::Aws;
use super::call::Fault;
use crate::transport::{Reply, Request};
use crate::{Probe, Service};

const FORM: HeaderValue = HeaderValue::from_static("application/x-www-form-urlencoded");

impl Aws {
    /// The regional host where the instance is, or the configured one.
    pub(super) fn query_url(&self, service: Service) -> Result<Url> {
        let (options, region) = (&self.0.options, &self.0.instance_region);
        let configured = if service == Service::Sts { &options.sts } else { &options.ec2 };
        let regional =
            || format!("https://{}.{region}.{}/", service.as_str(), region.domain()).parse();
        configured.clone().map_or_else(regional, Ok).map_err(|_| unsignable(service))
    }

    pub(super) fn query(&self, service: Service, form: String, limit: usize) -> Result<Request> {
        let mut request = Request::new(service, Method::POST, self.query_url(service)?, limit);
        request.headers.insert(header::CONTENT_TYPE, FORM);
        request.body = form.into_bytes();
        Ok(request)
    }

    /// Signs `request` with all its headers, and returns the signature.
    pub(super) fn sign(
        &self,
        request: &mut Request,
        keys: Credentials,
        time: SystemTime,
    ) -> Result<String> {
        let (identity, service) = (keys.into(), request.service);
        let params =
            SigningParams::builder().identity(&identity).region(self.0.instance_region.as_str());
        let params =
            params.name(service.as_str()).time(time).settings(SigningSettings::default()).build();
        let params = params.map_err(|_| unsignable(service))?.into();
        let headers = request
            .headers
            .iter()
            .filter_map(|(name, value)| Some((name.as_str(), value.to_str().ok()?)));
        let signable = SignableRequest::new(
            "POST",
            request.url.as_str(),
            headers,
            SignableBody::Bytes(&request.body),
        );
        let (added, signature) = signable
            .and_then(|one| sign(one, &params))
            .map_err(|_| unsignable(service))?
            .into_parts();
        for header in added.into_parts().0 {
            let value =
                crate::transport::sensitive(header.value()).ok_or_else(|| unsignable(service))?;
            request.headers.insert(header.name(), value);
        }
        Ok(signature)
    }

    /// One request without credentials. Any HTTP status will do.
    pub async fn probe_sts(&self) -> Result<Probe> {
        self.probe_url(Service::Sts, self.query_url(Service::Sts)?).await
    }
}

pub(super) fn unsignable(service: Service) -> Problem {
    let message = format!("no request to {service} can be signed with these credentials");
    Problem::new(
        Reason::CredentialsRejected,
        message,
        format!("check IMDS, and {}", service.setting()),
    )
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
