//! The text of a join token: `stow1_SECRET`, and under TLS `stow1_SECRET_FINGERPRINT`.

use sha2::{Digest, Sha256};

use crate::certificate::Fingerprint;

const PREFIX: &str = "stow1_";
pub const SECRET_BYTES: usize = 24;

pub fn compose(secret: [u8; SECRET_BYTES], ca: Option<Fingerprint>) -> String {
    let suffix = ca.map(|ca| format!("_{ca}")).unwrap_or_default();
    format!("{PREFIX}{}{suffix}", hex::encode(secret))
}

/// Splits a token into its credential and its fingerprint. Returns `None` for text that is not a whole token.
fn split(token: &str) -> Option<(&str, Option<Fingerprint>)> {
    let (credential, rest) = token.trim().split_at_checked(PREFIX.len() + 2 * SECRET_BYTES)?;
    hex::decode(credential.strip_prefix(PREFIX)?).ok()?;
    match rest {
        "" => Some((credential, None)),
        _ => Some((credential, Some(Fingerprint::from_hex(rest.strip_prefix('_')?)?))),
    }
}

pub fn is_well_formed(token: &str) -> bool {
    split(token).is_some()
}

/// Whether the text begins as a token does, but is not a whole one.
pub fn is_damaged(token: &str) -> bool {
    token.trim().starts_with(PREFIX) && !is_well_formed(token)
}

/// Returns the part by which the server knows a token. The fingerprint is for the client alone.
pub fn credential(token: &str) -> &str {
    split(token).map_or(token.trim(), |(credential, _)| credential)
}

pub fn fingerprint(token: &str) -> Option<Fingerprint> {
    split(token)?.1
}

/// Hashes a key or token for storage. They are long and random, so a plain hash is enough.
pub fn digest(secret: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(secret))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_gives_back_its_parts_and_a_cut_one_gives_nothing() {
        let ca = Fingerprint::of(b"a certificate");
        let (plain, pinned) = (compose([7; 24], None), compose([7; 24], Some(ca)));
        assert_eq!((credential(&pinned), fingerprint(&format!(" {pinned}\r\n"))), (&*plain, Some(ca)));
        assert!(is_well_formed(&plain) && fingerprint(&plain).is_none());
        for length in (0..pinned.len()).filter(|&length| length != plain.len()) {
            assert!(!is_well_formed(&pinned[..length]), "{length}");
        }
        assert!(!is_well_formed(&"é".repeat(80)));
    }
}
