//! KMS with symmetric keys. Ciphertexts are real AES-GCM, bound to their key and context.

use std::collections::BTreeMap;

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use base64::prelude::*;
use serde_json::{Value, json};

use super::{ACCESS_KEY_ID, ACCOUNT, CALLER, Signature, amz_date, partition, region_of_host, uuid};
use crate::server::{Answer, Reply, Service, stand_in};
use crate::{Listen, Request, sha256};

const MAGIC: [u8; 5] = [0x01, 0x02, 0x02, 0x00, 0x78];
const DEFAULT_KEY: &str = "1234abcd-12ab-34cd-56ef-1234567890ab";
const MAX_PLAINTEXT: usize = 4096;
const MAX_CIPHERTEXT: usize = 6144;

stand_in! {
    /// Decrypt, Encrypt and GenerateDataKey.
    ///
    /// A request to a regional host name is in that region. Under any other name the service
    /// stands for every region in which it has a key, going by the signature. Key material follows
    /// from the key's ID, so one ID in two regions is a multi-Region key.
    Kms(State)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyState {
    Enabled,
    Disabled,
    PendingDeletion,
    /// The role may not use the key.
    Denied,
}

struct State {
    region: String,
    keys: Vec<Key>,
    access_keys: Vec<String>,
}

struct Key {
    id: String,
    region: String,
    aliases: Vec<String>,
    state: KeyState,
}

type Context = BTreeMap<String, String>;

pub(super) fn arn(region: &str, id: &str) -> String {
    format!("arn:{}:kms:{region}:{ACCOUNT}:key/{id}", partition(region).0)
}

impl Kms {
    /// Starts with one key, [`Kms::key_arn`].
    pub fn start(listen: Listen, region: &str) -> Self {
        let access_keys = vec![ACCESS_KEY_ID.into()];
        let kms = Self::serve(listen, State { region: region.into(), keys: vec![], access_keys });
        kms.create_key(region, DEFAULT_KEY);
        kms
    }

    pub fn key_arn(&self) -> String {
        arn(&self.state().region, DEFAULT_KEY)
    }

    /// Returns the new key's ARN.
    pub fn create_key(&self, region: &str, id: &str) -> String {
        let state = KeyState::Enabled;
        self.state().keys.push(Key {
            id: id.into(),
            region: region.into(),
            aliases: vec![],
            state,
        });
        arn(region, id)
    }

    /// `alias` includes its `alias/`.
    pub fn create_alias(&self, key_arn: &str, alias: &str) {
        self.with_key(key_arn, |key| key.aliases.push(alias.into()));
    }

    pub fn set_key_state(&self, key_arn: &str, state: KeyState) {
        self.with_key(key_arn, |key| key.state = state);
    }

    /// Replaces the accepted access keys; at first there is only [`ACCESS_KEY_ID`].
    pub fn accept_keys(&self, access_keys: &[&str]) {
        self.state().access_keys = access_keys.iter().map(ToString::to_string).collect();
    }

    /// A raw `CiphertextBlob` under the first key, made without a request.
    pub fn encrypt(&self, plaintext: impl AsRef<[u8]>, context: &[(&str, &str)]) -> Vec<u8> {
        self.encrypt_with(&self.key_arn(), plaintext, context)
    }

    pub fn encrypt_with(
        &self,
        key_arn: &str,
        plaintext: impl AsRef<[u8]>,
        context: &[(&str, &str)],
    ) -> Vec<u8> {
        assert!(plaintext.as_ref().len() <= MAX_PLAINTEXT, "KMS encrypts at most 4,096 bytes");
        let context = context.iter().map(|(k, v)| (k.to_string(), v.to_string())).collect();
        self.with_key(key_arn, |key| key.seal(plaintext.as_ref(), &context))
    }

    fn with_key<T>(&self, key_arn: &str, work: impl FnOnce(&mut Key) -> T) -> T {
        let mut state = self.state();
        let key = state.keys.iter_mut().find(|key| key.arn() == key_arn);
        work(key.unwrap_or_else(|| panic!("no key {key_arn}")))
    }
}

impl Key {
    fn arn(&self) -> String {
        arn(&self.region, &self.id)
    }

    fn answers_to(&self, name: &str) -> bool {
        let own = self.arn();
        let stem = own.split_once("key/").map_or("", |(stem, _)| stem);
        let alias = name.strip_prefix(stem).unwrap_or(name);
        name == own || name == self.id || self.aliases.iter().any(|known| known == alias)
    }

    /// How every ciphertext under this key begins.
    fn header(&self) -> Vec<u8> {
        [&MAGIC[..], &sha256(self.id.as_bytes())].concat()
    }

    fn cipher(&self) -> LessSafeKey {
        let material = sha256(format!("material of {}", self.id).as_bytes());
        LessSafeKey::new(UnboundKey::new(&AES_256_GCM, &material).expect("32 bytes"))
    }

    fn seal(&self, plaintext: &[u8], context: &Context) -> Vec<u8> {
        let nonce = crate::random::<NONCE_LEN>();
        let mut sealed = plaintext.to_vec();
        let aad = Aad::from(json!(context).to_string());
        self.cipher()
            .seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), aad, &mut sealed)
            .expect("a short plaintext");
        [&self.header()[..], &nonce, &sealed].concat()
    }

    fn open(&self, blob: &[u8], context: &Context) -> Option<Vec<u8>> {
        let (nonce, sealed) = blob.strip_prefix(&self.header()[..])?.split_first_chunk()?;
        let (nonce, mut sealed) = (Nonce::assume_unique_for_key(*nonce), sealed.to_vec());
        let aad = Aad::from(json!(context).to_string());
        Some(self.cipher().open_in_place(nonce, aad, &mut sealed).ok()?.to_vec())
    }

    fn usable_for(&self, operation: &str) -> Result<(), Error> {
        let arn = self.arn();
        match self.state {
            KeyState::Enabled => Ok(()),
            KeyState::Disabled => fail("Disabled", format!("{arn} is disabled.")),
            KeyState::PendingDeletion => {
                fail("KMSInvalidState", format!("{arn} is pending deletion."))
            }
            KeyState::Denied => fail(
                "AccessDenied",
                format!(
                    "User: {CALLER} is not authorized to perform: kms:{operation} on resource: \
                     {arn} because no identity-based policy allows the kms:{operation} action"
                ),
            ),
        }
    }
}

/// The exception's name without `Exception`, and its message.
struct Error(&'static str, String);

fn fail<T>(kind: &'static str, message: impl Into<String>) -> Result<T, Error> {
    Err(Error(kind, message.into()))
}

impl Service for State {
    fn answer(&mut self, request: &Request) -> Answer {
        let (status, body) = match self.handle(request) {
            Ok(body) => (200, body),
            Err(Error(kind, message)) => {
                let mut body = json!({ "__type": format!("{kind}Exception") });
                if !message.is_empty() {
                    body["message"] = message.into();
                }
                (400, body)
            }
        };
        let reply = Reply::new(status, "application/x-amz-json-1.1", body.to_string());
        reply.header("x-amzn-requestid", &uuid()).into()
    }
}

impl State {
    fn handle(&self, request: &Request) -> Result<Value, Error> {
        let region = self.admit(request)?;
        let Ok(input) = serde_json::from_slice::<Value>(&request.body) else {
            return fail("Serialization", "");
        };
        let context =
            serde_json::from_value(input["EncryptionContext"].clone()).unwrap_or_default();
        let named = input["KeyId"].as_str().map(|name| self.find(region, name)).transpose()?;
        let target = request.header("x-amz-target").unwrap_or_default();
        let operation = target.trim_start_matches("TrentService.");

        let (key, plaintext) = match (operation, named) {
            ("Decrypt", _) => {
                let blob = bytes(&input, "CiphertextBlob", MAX_CIPHERTEXT)?;
                return self.decrypt(region, named, &blob, &context);
            }
            ("Encrypt", Some(key)) => (key, bytes(&input, "Plaintext", MAX_PLAINTEXT)?),
            ("GenerateDataKey", Some(key)) => {
                let by_spec = if input["KeySpec"] == "AES_128" { 16 } else { 32 };
                let size = input["NumberOfBytes"].as_u64().unwrap_or(by_spec) as usize;
                (key, crate::random::<1024>().into_iter().take(size).collect())
            }
            ("Encrypt" | "GenerateDataKey", None) => {
                return fail("Validation", "KeyId is required");
            }
            _ => return fail("UnknownOperation", ""),
        };
        key.usable_for(operation)?;
        let blob = BASE64_STANDARD.encode(key.seal(&plaintext, &context));
        let mut output = json!({ "KeyId": key.arn(), "CiphertextBlob": blob });
        match operation {
            "Encrypt" => output["EncryptionAlgorithm"] = "SYMMETRIC_DEFAULT".into(),
            _ => output["Plaintext"] = BASE64_STANDARD.encode(plaintext).into(),
        }
        Ok(output)
    }

    fn decrypt(
        &self,
        region: &str,
        pinned: Option<&Key>,
        blob: &[u8],
        context: &Context,
    ) -> Result<Value, Error> {
        if !blob.starts_with(&MAGIC) {
            return fail("InvalidCiphertext", "");
        }
        let made_it = |key: &&Key| key.region == region && blob.starts_with(&key.header());
        let Some(key) = self.keys.iter().find(made_it) else {
            return fail(
                "AccessDenied",
                "The ciphertext refers to a customer master key that does not exist, does not \
                 exist in this region, or you are not allowed to access.",
            );
        };
        if pinned.is_some_and(|pinned| pinned.id != key.id) {
            let message = "The key ID in the request does not identify a CMK that can perform \
                           this operation.";
            return fail("IncorrectKey", message);
        }
        key.usable_for("Decrypt")?;
        let Some(plaintext) = key.open(blob, context) else { return fail("InvalidCiphertext", "") };
        Ok(json!({
            "KeyId": key.arn(),
            "Plaintext": BASE64_STANDARD.encode(plaintext),
            "EncryptionAlgorithm": "SYMMETRIC_DEFAULT",
        }))
    }

    fn find(&self, region: &str, name: &str) -> Result<&Key, Error> {
        let key = self.keys.iter().find(|key| key.region == region && key.answers_to(name));
        key.map_or_else(|| fail("NotFound", format!("Key '{name}' does not exist")), Ok)
    }

    /// Checks who is asking, when and where, and returns the region.
    fn admit<'a>(&self, request: &'a Request) -> Result<&'a str, Error> {
        let Some(signature) = Signature::of(request) else {
            return fail("MissingAuthenticationToken", "Missing Authentication Token");
        };
        if !self.access_keys.iter().any(|key| key == signature.access_key) {
            let message = "The security token included in the request is invalid.";
            return fail("UnrecognizedClient", message);
        }
        let (now, slack) = (request.service_time, time::Duration::minutes(5));
        if (signature.time - now).abs() > slack {
            let (verdict, limit, sign) = match signature.time < now {
                true => (["expired", "now earlier"], now - slack, '-'),
                false => (["not yet current", "still later"], now + slack, '+'),
            };
            let [signed, limit, now] = [signature.time, limit, now].map(amz_date);
            let [what, how] = verdict;
            let message =
                format!("Signature {what}: {signed} is {how} than {limit} ({now} {sign} 5 min.)");
            return fail("InvalidSignature", message);
        }
        let served = match region_of_host(&request.host, "kms") {
            Some(region) => region == signature.region,
            None => self.keys.iter().any(|key| key.region == signature.region),
        };
        if !served || signature.service != "kms" {
            return fail("InvalidSignature", "Credential should be scoped to a valid region.");
        }
        Ok(signature.region)
    }
}

fn bytes(input: &Value, field: &str, limit: usize) -> Result<Vec<u8>, Error> {
    match input[field].as_str().and_then(|text| BASE64_STANDARD.decode(text).ok()) {
        Some(bytes) if (1..=limit).contains(&bytes.len()) => Ok(bytes),
        _ => fail(
            "Validation",
            format!(
                "1 validation error detected: Value at '{field}' failed to satisfy constraint: \
                 Member must have length between 1 and {limit}"
            ),
        ),
    }
}
