//! Reads AWS Encryption SDK messages, as `aws-encryption-cli` writes them: version 2, both
//! committing suites (signed and unsigned), framed and non-framed.
//!
//! [`Envelope::parse`] checks the layout and the signature, so a damaged message costs no KMS
//! call. [`Envelope::open`] returns plaintext only once every tag has verified too.

mod layout;

use std::collections::BTreeMap;

use aws_lc_rs::{aead, constant_time, hkdf, signature};
use base64::{Engine, engine::general_purpose::STANDARD};
use nodekeeper_core::{Problem, Reason, Result, Secret, text};
use zeroize::Zeroizing;

pub use layout::{DataKey, MAX_DATA_KEYS};
use layout::{Footer, Frame, Frames, Header};

/// The context entry that carries the signer's public key.
const PUBLIC_KEY: &str = "aws-crypto-public-key";
const KEY_LEN: usize = 32;

#[derive(Debug)]
pub struct Envelope {
    header: Header,
    message: Vec<u8>,
}

/// Whether the bytes start like a message of either version.
pub fn is_message(bytes: &[u8]) -> bool {
    matches!(
        bytes,
        [0x02, 0x04 | 0x05, 0x78, ..] | [0x01, 0x80, 0x00..=0x03, 0x14 | 0x46 | 0x78, ..]
    )
}

impl Envelope {
    pub fn parse(message: Vec<u8>) -> Result<Self> {
        let header = Header::read(&message)?;
        let Footer { signed, signature } = Frames::new(&header, &message).footer()?;
        match (signature, header.context.get(PUBLIC_KEY)) {
            (None, None) => {}
            (Some(signature), Some(key)) if verifies(key, signed, signature) => {}
            _ => return Err(damaged("its signature does not verify")),
        }
        Ok(Self { header, message })
    }

    /// The whole encryption context, which KMS needs to decrypt a data key.
    pub fn context(&self) -> &BTreeMap<String, String> {
        &self.header.context
    }

    /// Refuses a message that was not encrypted with at least these entries.
    pub fn require_context(&self, required: &BTreeMap<String, String>) -> Result<()> {
        let differs = required.iter().find(|(key, value)| self.context().get(*key) != Some(value));
        let Some((key, value)) = differs else { return Ok(()) };
        let found = match self.context().get(key) {
            Some(other) => text::quoted(other),
            None => "no such entry".into(),
        };
        Err(Problem::new(
            Reason::EnvelopeInvalid,
            format!(
                "its encryption context must have {} = {}, but has {found}",
                text::quoted(key),
                text::quoted(value)
            ),
            "set the asset's context to pairs that were given to --encryption-context",
        ))
    }

    /// The copies of the data key that KMS wrapped: at least one. Any of them opens the message.
    pub fn data_keys(&self) -> &[DataKey] {
        &self.header.data_keys
    }

    /// The plaintext, given what KMS made of one of [`Self::data_keys`].
    pub fn open(&self, data_key: &Secret) -> Result<Secret> {
        let header = &self.header;
        let Some(key) = self.content_key(data_key.expose()) else {
            return Err(damaged("its data key is not the one that the message is committed to"));
        };
        let authenticated = self.message.get(..header.authenticated).unwrap_or_default();
        if !decrypt_in_place(&key, [0; 12], authenticated, &header.tag, &mut []) {
            return Err(damaged("its header does not verify"));
        }

        // Sized once, so that growing leaves no copy of the plaintext behind.
        let mut plaintext = Zeroizing::new(Vec::with_capacity(self.message.len()));
        let mut frames = Frames::new(header, &self.message);
        while let Some(Frame { number, label, iv, content, tag }) = frames.next_frame()? {
            let length = (content.len() as u64).to_be_bytes();
            let aad = [&header.message_id[..], label, &number.to_be_bytes(), &length].concat();
            let start = plaintext.len();
            plaintext.extend_from_slice(content);
            let (_, appended) = plaintext.split_at_mut(start);
            if !decrypt_in_place(&key, iv, &aad, &tag, appended) {
                return Err(damaged(format!("frame {number} does not verify")));
            }
        }
        Ok(Secret::new(std::mem::take(&mut *plaintext)))
    }

    /// Derives the key that decrypts the frames. Returns `None` unless the header commits to this
    /// data key, which ensures that one message has only one plaintext.
    fn content_key(&self, data_key: &[u8]) -> Option<aead::LessSafeKey> {
        if data_key.len() != KEY_LEN {
            return None;
        }
        let secret = hkdf::Salt::new(hkdf::HKDF_SHA512, &self.header.message_id).extract(data_key);
        let commitment = derive(&secret, &[b"COMMITKEY"])?;
        constant_time::verify_slices_are_equal(&*commitment, &self.header.commitment).ok()?;
        let key = derive(&secret, &[&self.header.suite.id(), b"DERIVEKEY"])?;
        aead::UnboundKey::new(&aead::AES_256_GCM, &*key).ok().map(aead::LessSafeKey::new)
    }
}

fn derive(secret: &hkdf::Prk, info: &[&[u8]]) -> Option<Zeroizing<[u8; KEY_LEN]>> {
    let mut key = Zeroizing::new([0; KEY_LEN]);
    secret.expand(info, &aead::AES_256_GCM).ok()?.fill(&mut *key).ok()?;
    Some(key)
}

/// Returns whether `tag` verifies. If it does not, `content` must not be used.
#[must_use]
fn decrypt_in_place(
    key: &aead::LessSafeKey,
    iv: [u8; 12],
    aad: &[u8],
    tag: &[u8],
    content: &mut [u8],
) -> bool {
    let nonce = aead::Nonce::assume_unique_for_key(iv);
    key.open_in_place_separate_tag(nonce, aead::Aad::from(aad), tag, content).is_ok()
}

fn verifies(public_key: &str, signed: &[u8], signature: &[u8]) -> bool {
    STANDARD.decode(public_key).is_ok_and(|point| {
        let key = signature::UnparsedPublicKey::new(&signature::ECDSA_P384_SHA384_ASN1, point);
        key.verify(signed, signature).is_ok()
    })
}

fn damaged(how: impl std::fmt::Display) -> Problem {
    Problem::new(
        Reason::EnvelopeInvalid,
        format!("the Encryption SDK message is damaged or was altered: {how}"),
        "encrypt it again with `aws-encryption-cli`, and copy it as a binary file",
    )
}
