//! Turns a reply of the API server into an object or a problem.
//!
//! Each `action` here completes "forbade this credential to ...", as in "read the Node".

use http::StatusCode;
use nodekeeper_core::{Problem, Reason, Result};

use super::objects::{ErrorStatus, Object};
use crate::transport::Reply;

/// Reads the object of this `kind` from a reply that must hold one.
pub(super) fn read(reply: &Reply, action: &str, kind: &str) -> Result<Object> {
    if !reply.status.is_success() {
        return Err(refused(reply, action));
    }
    match serde_json::from_slice::<Object>(&reply.body) {
        Ok(object) if object.kind == kind => Ok(object),
        _ => Err(invalid(reply, kind)),
    }
}

/// Checks the reply to a create. An object that already exists counts as created.
pub(super) fn check_created(reply: &Reply, action: &str, kind: &str) -> Result<()> {
    if reply.status == StatusCode::CONFLICT && ErrorStatus::of(reply).is_already_exists() {
        return Ok(());
    }
    read(reply, action, kind)?;
    Ok(())
}

/// Reads the object of this `kind` and converts it, or returns `None` if it does not exist.
pub(super) fn find<T>(
    reply: &Reply,
    action: &str,
    kind: &str,
    convert: fn(Object) -> Option<T>,
) -> Result<Option<T>> {
    if is_absent(reply) {
        return Ok(None);
    }
    match convert(read(reply, action, kind)?) {
        Some(value) => Ok(Some(value)),
        None => Err(invalid(reply, kind)),
    }
}

/// Whether the object does not exist. A load balancer's 404 says nothing about the object.
pub(super) fn is_absent(reply: &Reply) -> bool {
    reply.status == StatusCode::NOT_FOUND && ErrorStatus::of(reply).is_from_api_server()
}

pub(super) fn invalid(reply: &Reply, kind: &str) -> Problem {
    reply.peer.bad_reply(format!("sent no valid {kind}"))
}

/// The problem for a reply whose status is not a success.
pub(super) fn refused(reply: &Reply, action: &str) -> Problem {
    let peer = &reply.peer;
    match reply.status {
        StatusCode::UNAUTHORIZED => Problem::new(
            Reason::ApiUnauthorized,
            format!("{peer} did not accept the credential (HTTP 401)"),
            "check that the certificate or token is in date and belongs to this cluster",
        ),
        StatusCode::FORBIDDEN => {
            let explanation = ErrorStatus::of(reply).explanation();
            Problem::new(
                Reason::ApiForbidden,
                format!("{peer} forbade this credential to {action} (HTTP 403){explanation}"),
                "restore the RBAC binding that gives this credential that right, such as \
                 system:node-bootstrapper for a bootstrap token",
            )
        }
        status => Problem { retry_after: reply.retry_after(), ..peer.unexpected(status) },
    }
}

/// As [`refused`], for a write of the approver's, which admission may refuse too.
pub(super) fn write_refused(reply: &Reply, action: &str) -> Problem {
    let error = ErrorStatus::of(reply);
    let status = reply.status.as_u16();
    let is_invalid = matches!(status, 400 | 422) && error.is_from_api_server();
    if !is_invalid && !error.is_from_admission() {
        return refused(reply, action);
    }
    Problem::new(
        Reason::WriteRefused,
        format!(
            "{} refused to let the approver {action} (HTTP {status}){}",
            reply.peer,
            error.explanation()
        ),
        "exempt the approver's user from that admission policy or webhook",
    )
}
