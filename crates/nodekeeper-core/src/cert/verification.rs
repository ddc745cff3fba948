//! What Go's `crypto/x509`, and so every Kubernetes program, makes of a chain. The crypto crate
//! works it out.

use std::fmt;

use crate::{Fingerprint, text};

/// The side of a TLS connection that presents the chain.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Server,
    Client,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verification {
    /// Every one of the roots that the chain leads to; never empty. Dates are not judged here.
    Trusted(Vec<Fingerprint>),
    /// Go would refuse it.
    Refused(Refusal),
    /// We cannot check, and why, as a clause that follows a colon.
    Unknown(String),
}

/// Why Go refuses a chain. It is displayed as a clause that follows a colon.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// The chain leads to none of the roots.
    UnknownAuthority,
    WeakSignature {
        of: Link,
        hash: WeakHash,
    },
    NotCa(Link),
    NoKeyCertSign(Link),
    PathTooLong(Link),
    WrongUsage {
        of: Link,
        purpose: Purpose,
    },
    NameNotPermitted {
        by: Link,
        name: String,
    },
    CriticalExtension {
        of: Link,
        oid: String,
    },
    RepeatedExtension {
        of: Link,
        oid: String,
    },
}

/// One certificate of a chain, as a message names it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Link {
    Leaf,
    /// A certificate above the leaf, with its common name.
    Issuer(Option<String>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WeakHash {
    Md5,
    Sha1,
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::UnknownAuthority => f.write_str("it is not signed by a trusted CA"),
            Self::WeakSignature { of, hash } => {
                write!(f, "{of} is signed with {hash}, which Go refuses")
            }
            Self::NotCa(link) => write!(f, "{link} is not marked as a CA"),
            Self::NoKeyCertSign(link) => write!(f, "{link} lacks the key usage keyCertSign"),
            Self::PathTooLong(link) => {
                write!(f, "{link} has more intermediate CAs below it than its path length allows")
            }
            Self::WrongUsage { of, purpose: Purpose::Server } => {
                write!(f, "{of} lacks the extended key usage serverAuth")
            }
            Self::WrongUsage { of, purpose: Purpose::Client } => {
                write!(f, "{of} lacks the extended key usage clientAuth")
            }
            Self::NameNotPermitted { by, name } => {
                write!(f, "{by} has name constraints that rule out {}", text::quoted(name))
            }
            Self::CriticalExtension { of, oid } => {
                write!(f, "{of} has the critical extension {oid}, which Go does not handle")
            }
            Self::RepeatedExtension { of, oid } => write!(f, "{of} has the extension {oid} twice"),
        }
    }
}

impl fmt::Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Leaf => f.write_str("it"),
            Self::Issuer(Some(name)) => write!(f, "its issuer {}", text::quoted(name)),
            Self::Issuer(None) => f.write_str("its issuer"),
        }
    }
}

impl fmt::Display for WeakHash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Md5 => "MD5",
            Self::Sha1 => "SHA-1",
        })
    }
}
