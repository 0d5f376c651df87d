//! Random secrets and their digests.

use sha2::{Digest, Sha256};

pub(crate) fn random<const BYTES: usize>() -> [u8; BYTES] {
    let mut bytes = [0; BYTES];
    getrandom::fill(&mut bytes).expect("the system has a source of randomness");
    bytes
}

pub(crate) fn random_hex<const BYTES: usize>() -> String {
    hex::encode(random::<BYTES>())
}

/// Keys and tokens are long and random, so a plain hash keeps them safe at rest.
pub(crate) fn digest(secret: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(secret))
}

/// Writes 32 hex digits in the groups of a UUID.
pub(crate) fn as_uuid(digits: &str) -> String {
    [&digits[..8], &digits[8..12], &digits[12..16], &digits[16..20], &digits[20..32]].join("-")
}
