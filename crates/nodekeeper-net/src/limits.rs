//! How long a request may take and how large a reply may be.

use std::time::Duration;

/// Long enough for the C library to give up on one dead name server (5 s) and ask the next.
pub const DNS_TIMEOUT: Duration = Duration::from_secs(6);
/// For TCP, a proxy's tunnel and the TLS handshake together.
pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// For a whole request, and for any pause in a body.
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);
/// Each time this many bytes of a body arrive, the request gets one more second.
pub const BYTES_PER_EXTRA_SECOND: usize = 64 << 10;
pub const IMDS_CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
pub const IMDS_REQUEST_TIMEOUT: Duration = Duration::from_secs(2);
/// A proxy that asks for a longer pause must not be able to let a certificate run out.
pub const MAX_RETRY_AFTER: Duration = Duration::from_secs(600);

pub const MAX_IMDS_REPLY: usize = 64 << 10;
pub const MAX_KMS_REPLY: usize = 64 << 10;
/// One page of a listing: 1,000 keys of up to 1 KiB, with their markup.
pub const MAX_LIST_REPLY: usize = 4 << 20;
pub const MAX_LIST_PAGES: usize = 100;
/// A secret of 64 KiB or ten parameters of 8 KiB, with every character escaped.
pub const MAX_STORE_REPLY: usize = 1 << 20;
/// Each holds at most ten parameters, and may hold none.
pub const MAX_PARAMETER_PAGES: usize = 1000;
/// For a profile's whole chain, with any `credential_process`.
pub const CREDENTIALS_TIMEOUT: Duration = Duration::from_secs(30);
pub const MAX_STS_REPLY: usize = 16 << 10;
/// A hundred instances, each with hundreds of addresses.
pub const MAX_EC2_REPLY: usize = 32 << 20;
/// Above etcd's limit for one object.
pub const MAX_KUBERNETES_REPLY: usize = 2 << 20;
/// The body of an error reply is dropped past this size; its status still counts.
pub const MAX_ERROR_REPLY: usize = 64 << 10;
pub const MAX_CA_BUNDLE: usize = 4 << 20;
