//! Signature Version 4, for the calls that go through no SDK crate.

use std::time::SystemTime;

use aws_credential_types::Credentials;
use aws_sigv4::http_request::{self, SignableBody, SignableRequest, SigningSettings};
use aws_sigv4::sign::v4::SigningParams;
use nodekeeper_core::identity::Region;
use nodekeeper_core::{Problem, Reason, Result};

use crate::Service;
use crate::transport::Request;

/// Signs `request` with all its headers, and returns the signature.
pub(super) fn sign(
    request: &mut Request,
    keys: Credentials,
    region: &Region,
    time: SystemTime,
) -> Result<String> {
    let (identity, service) = (keys.into(), request.service);
    let params = SigningParams::builder().identity(&identity).region(region.as_str());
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
        .and_then(|one| http_request::sign(one, &params))
        .map_err(|_| unsignable(service))?
        .into_parts();
    for header in added.into_parts().0 {
        let value =
            crate::transport::sensitive(header.value()).ok_or_else(|| unsignable(service))?;
        request.headers.insert(header.name(), value);
    }
    Ok(signature)
}

pub(super) fn unsignable(service: Service) -> Problem {
    let message = format!("no request to {service} can be signed with these credentials");
    Problem::new(
        Reason::CredentialsRejected,
        message,
        format!("check IMDS, and {}", service.setting()),
    )
}
