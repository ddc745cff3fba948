//! STS's `GetCallerIdentity`, which recomputes the signature, and proofs of identity as a node makes them.

use std::collections::{BTreeMap, HashMap};

use aws_lc_rs::hmac;

use super::{ACCOUNT, Signature, amz_date};
use crate::server::{Answer, Reply, Service, stand_in};
use crate::{Listen, Request, Time, sha256};

const FORM: &str = "Action=GetCallerIdentity&Version=2011-06-15";

#[derive(Clone, Debug)]
pub struct Keys {
    pub id: String,
    pub secret: String,
    pub token: String,
}

impl Keys {
    /// The same for the same word. The token is as long as a real one.
    pub fn of(word: &str) -> Self {
        let digest = hex::encode(sha256(word.as_bytes()));
        Self {
            id: format!("ASIA{:.16}", digest.to_uppercase()),
            token: digest.repeat(16) + "+/=",
            secret: digest[24..].into(),
        }
    }

    fn sign(&self, region: &str, headers: &BTreeMap<&str, &str>, body: &[u8]) -> String {
        let lines: String =
            headers.iter().map(|(name, value)| format!("{name}:{value}\n")).collect();
        let names = headers.keys().copied().collect::<Vec<_>>().join(";");
        let canonical = format!("POST\n/\n\n{lines}\n{names}\n{}", hex::encode(sha256(body)));
        let date = headers.get("x-amz-date").copied().unwrap_or_default();
        let scope = format!("{date:.8}/{region}/sts/aws4_request");
        let text = format!(
            "AWS4-HMAC-SHA256\n{date}\n{scope}\n{}",
            hex::encode(sha256(canonical.as_bytes()))
        );
        let mac = |key: Vec<u8>, part: &str| {
            hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), part.as_bytes()).as_ref().to_vec()
        };
        hex::encode(
            scope.split('/').chain([&*text]).fold(format!("AWS4{}", self.secret).into_bytes(), mac),
        )
    }
}

stand_in! {
    /// The Security Token Service. Like moto, it takes a signature of any age.
    Sts(State)
}

struct State {
    region: String,
    /// By access key ID, with the ARN of whoever holds them.
    callers: HashMap<String, (Keys, String)>,
}

impl Sts {
    pub fn start(listen: Listen, region: &str) -> Self {
        Self::serve(listen, State { region: region.into(), callers: HashMap::new() })
    }

    pub fn issue(&self, keys: &Keys, arn: &str) {
        self.state().callers.insert(keys.id.clone(), (keys.clone(), arn.into()));
    }

    /// Makes the keys that IMDS gives this instance's identity role good, and returns them.
    pub fn issue_to_instance(&self, id: &str) -> Keys {
        let keys = Keys::of(id);
        self.issue(&keys, &format!("arn:aws:sts::{ACCOUNT}:assumed-role/aws:ec2-instance/{id}"));
        keys
    }

    /// The annotation for the CSR with this DER.
    pub fn prove(&self, keys: &Keys, cluster: &str, request: &[u8], time: Time) -> String {
        let mut bound = Vec::new();
        for part in [b"nodekeeper-instance-identity-v1", cluster.as_bytes(), request] {
            bound.extend((part.len() as u64).to_be_bytes());
            bound.extend(part);
        }
        let (binding, date, host) =
            (hex::encode(sha256(&bound)), amz_date(time), self.addr().to_string());
        let headers = BTreeMap::from([
            ("content-type", "application/x-www-form-urlencoded"),
            ("host", &host),
            ("x-amz-date", &date),
            ("x-amz-security-token", &keys.token),
            ("x-nodekeeper-binding", &binding),
        ]);
        let signature = keys.sign(&self.state().region, &headers, FORM.as_bytes());
        format!("v1 {} {date} {signature} {}", keys.id, keys.token)
    }
}

impl State {
    fn caller(&self, request: &Request) -> Result<&str, &'static str> {
        let signature =
            Signature::of(request).filter(|_| request.body == FORM).ok_or("IncompleteSignature")?;
        let known = self.callers.get(signature.access_key);
        let known =
            known.filter(|(keys, _)| request.header("x-amz-security-token") == Some(&keys.token));
        let (keys, arn) = known.ok_or("InvalidClientTokenId")?;
        let field = |name| request.header("authorization")?.split_once(name)?.1.split(',').next();
        let names = field("SignedHeaders=").unwrap_or_default().split(';');
        let headers = names.map(|name| (name, request.header(name).unwrap_or_default())).collect();
        let is_right = signature.region == self.region
            && field("Signature=") == Some(&keys.sign(&self.region, &headers, &request.body));
        if is_right { Ok(arn) } else { Err("SignatureDoesNotMatch") }
    }
}

impl Service for State {
    fn answer(&mut self, request: &Request) -> Answer {
        const NAMESPACE: &str = r#"xmlns="https://sts.amazonaws.com/doc/2011-06-15/""#;
        let (status, body) = match self.caller(request) {
            Ok(arn) => {
                let result =
                    format!("<GetCallerIdentityResult><Arn>{arn}</Arn></GetCallerIdentityResult>");
                (
                    200,
                    format!(
                        "<GetCallerIdentityResponse {NAMESPACE}>{result}</GetCallerIdentityResponse>"
                    ),
                )
            }
            // The real one quotes the request too.
            Err(code) => {
                let token = request.header("x-amz-security-token").unwrap_or_default();
                let error = format!("<Error><Code>{code}</Code><Message>{token}</Message></Error>");
                (403, format!("<ErrorResponse {NAMESPACE}>{error}</ErrorResponse>"))
            }
        };
        Reply::new(status, "text/xml", body).into()
    }
}
