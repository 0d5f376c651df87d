//! Random values for keys, tokens and ids.

pub fn bytes<const BYTES: usize>() -> [u8; BYTES] {
    let mut bytes = [0; BYTES];
    getrandom::fill(&mut bytes).expect("the system has a source of randomness");
    bytes
}

pub fn hex<const BYTES: usize>() -> String {
    hex::encode(bytes::<BYTES>())
}

/// Writes 32 hex digits in the groups of a UUID.
pub fn as_uuid(digits: &str) -> String {
    [&digits[..8], &digits[8..12], &digits[12..16], &digits[16..20], &digits[20..32]].join("-")
}
