//! Proofs of identity: signed on a node with no network, and put to STS by the approver.

use std::time::SystemTime;

use http::StatusCode;
use nodekeeper_core::config::SigningRole;
use nodekeeper_core::instance_identity::decision::StsAnswer;
use nodekeeper_core::instance_identity::proof::{BINDING_HEADER, Proof};
use nodekeeper_core::{Problem, Reason, Result, text};
use nodekeeper_crypto::pki::sha256_hex;
use url::Url;

use super::credentials::{self, Source};
use super::endpoints::HostVariant;
use super::signature::{sign, unsignable};
use super::{Aws, query};
use crate::transport::{Reply, Request, host_of, sensitive_header};
use crate::{Service, limits};

const FORM: &str = "Action=GetCallerIdentity&Version=2011-06-15";
const SIGNATURE_MISMATCH: &str = "SignatureDoesNotMatch";
/// What STS says of a signature or of credentials. Any other error says nothing of the proof.
const REJECTIONS: [&str; 5] = [
    SIGNATURE_MISMATCH,
    "IncompleteSignature",
    "InvalidClientTokenId",
    "ExpiredToken",
    "RequestExpired",
];

/// Makes an unsigned `GetCallerIdentity` request that is bound to `binding_input`.
fn identity_request(url: Url, binding_input: &[u8]) -> Result<Request> {
    let mut request = query::request(Service::Sts, url, FORM.into(), limits::MAX_STS_REPLY);
    let binding = sha256_hex(binding_input).parse().map_err(|_| unsignable(Service::Sts))?;
    request.headers.insert(BINDING_HEADER, binding);
    Ok(request)
}

impl Aws {
    /// Signs a proof of this instance's identity, asking only IMDS. Keys in the environment are
    /// never used, since they belong to no instance.
    ///
    /// A signature covers the host, and only the approver knows which one it calls. So the proof has
    /// a signature for each, and the plain host's is the one that every version reads.
    pub async fn prove(&self, role: SigningRole, binding_input: &[u8]) -> Result<Proof> {
        let keys = match role {
            SigningRole::InstanceIdentity => credentials::of_instance(&self.0.imds).await?,
            SigningRole::InstanceProfile => Source::Role(self.0.imds.clone()).current().await?,
        };
        let now = SystemTime::now();
        let sign_for = |url: &Url| {
            let mut request = identity_request(url.clone(), binding_input)?;
            sign(&mut request, keys.clone(), &self.0.instance_region, now)
        };
        let plain_url = self.variant_url(Service::Sts, HostVariant::PLAIN)?;
        let token = keys.session_token().unwrap_or_default();
        let mut proof = Proof::new(keys.access_key_id(), now.into(), &sign_for(&plain_url)?, token)
            .ok_or_else(|| unsignable(Service::Sts))?;
        for variant in HostVariant::OTHERS {
            let url = self.variant_url(Service::Sts, variant)?;
            if url != plain_url {
                proof.add_host_signature(&host_of(&url), &sign_for(&url)?);
            }
        }
        Ok(proof)
    }

    /// Asks STS who signed `proof`. The host, the body, the binding and the list of signed headers
    /// are all chosen here, and none by the node that made the proof.
    pub async fn caller(&self, proof: &Proof, binding_input: &[u8]) -> Result<StsAnswer> {
        let url = self.query_url(Service::Sts)?;
        if let Some(signature) = proof.host_signature(&host_of(&url)) {
            return self.present(proof, signature, url, binding_input).await;
        }
        // A node of version 0.2.0 signs for one host: the one in its configuration, or the plain one.
        let plain_url = self.variant_url(Service::Sts, HostVariant::PLAIN)?;
        let has_other_host = url != plain_url;
        let answer = self.present(proof, proof.signature(), url, binding_input).await?;
        let is_mismatch =
            matches!(&answer, StsAnswer::Rejected(code) if code == SIGNATURE_MISMATCH);
        if is_mismatch && has_other_host {
            return self.present(proof, proof.signature(), plain_url, binding_input).await;
        }
        Ok(answer)
    }

    /// Sends the request that `signature` is for to `url`.
    async fn present(
        &self,
        proof: &Proof,
        signature: &str,
        url: Url,
        binding_input: &[u8],
    ) -> Result<StsAnswer> {
        let mut request = identity_request(url, binding_input)?;
        let date = proof.amz_date();
        let authorization = format!(
            "AWS4-HMAC-SHA256 Credential={}/{date:.8}/{}/sts/aws4_request, \
             SignedHeaders=content-type;host;x-amz-date;x-amz-security-token;{BINDING_HEADER}, \
             Signature={signature}",
            proof.access_key_id(),
            self.0.instance_region,
        );
        let headers = [
            ("authorization", authorization.as_str()),
            ("x-amz-date", date.as_str()),
            ("x-amz-security-token", proof.token()),
        ];
        for (name, value) in headers {
            let value = sensitive_header(value).ok_or_else(|| unsignable(Service::Sts))?;
            request.headers.insert(name, value);
        }
        self.send(request, read_answer).await
    }

    /// Returns the account of this machine's own credentials. Asking needs no permission.
    pub async fn own_account(&self) -> Result<String> {
        let mut request = identity_request(self.query_url(Service::Sts)?, &[])?;
        let keys = self.0.credentials.current().await?;
        sign(&mut request, keys, &self.0.instance_region, SystemTime::now())?;
        match self.send(request, read_answer).await? {
            StsAnswer::Arn(arn) => {
                let account = arn.split(':').nth(4).unwrap_or_default();
                Ok(text::one_line(account, 20))
            }
            StsAnswer::Rejected(code) => Err(Problem::new(
                Reason::CredentialsRejected,
                format!(
                    "STS rejected the credentials of {} ({code})",
                    self.0.credentials.describe()
                ),
                "check that aws.endpoints.sts is in aws.region",
            )),
        }
    }
}

/// Reads STS's reply. Its messages are never repeated: they quote the request, token and all.
fn read_answer(reply: &Reply) -> Result<StsAnswer> {
    if reply.status == StatusCode::OK {
        return match caller_arn(reply) {
            Some(arn) => Ok(StsAnswer::Arn(arn)),
            None => Err(reply.peer.bad_reply("did not name exactly one caller")),
        };
    }
    let code = query::error(reply).code;
    if reply.status.is_client_error() && REJECTIONS.contains(&code.as_str()) {
        return Ok(StsAnswer::Rejected(code));
    }
    if code == "Throttling" {
        return Err(reply.peer.throttled(&code));
    }
    let mut problem = reply.peer.unexpected(reply.status);
    if !code.is_empty() {
        problem.message += &format!(" ({code})");
    }
    Err(problem)
}

/// Returns the caller's ARN, if the reply holds no other `Arn` anywhere.
fn caller_arn(reply: &Reply) -> Option<String> {
    let document = query::document(reply)?;
    let root = document.root_element();
    let arn_count = root.descendants().filter(|node| query::is_named(*node, "Arn")).count();
    if !query::is_named(root, "GetCallerIdentityResponse") || arn_count != 1 {
        return None;
    }
    query::text(root, "GetCallerIdentityResult/Arn").map(str::to_owned)
}
