//! Join tokens, known here only by their digests.

use std::time::Duration;

use stowline_model::record::{JoinToken, RecordKey};
use stowline_model::time::Timestamp;

use crate::timers::Timer;
use crate::{Control, Error};

/// An expired token is kept this long, so that its holder is told that it expired.
const KEPT_AFTER_EXPIRY: Duration = Duration::from_secs(7 * 24 * 3600);

impl Control {
    /// Creates the token's cluster if it is missing.
    pub fn create_token(&mut self, token: JoinToken) -> Result<(), Error> {
        self.ensure_cluster(&token.cluster, None, Vec::new())?;
        self.touch(RecordKey::JoinToken(token.digest.clone()));
        self.add_token(token);
        Ok(())
    }

    pub(crate) fn add_token(&mut self, token: JoinToken) {
        self.timers.set(Timer::ForgetToken(token.digest.clone()), token.expires_at + KEPT_AFTER_EXPIRY);
        self.tokens.insert(token.digest.clone(), token);
    }

    /// The cluster that a token opens, or why it opens none.
    pub(crate) fn redeem(&self, digest: Option<&str>, now: Timestamp) -> Result<&str, &'static str> {
        let digest = digest.ok_or("this node has not joined yet, so it needs a join token")?;
        let token = self.tokens.get(digest).ok_or("the join token is not one of this server's")?;
        if token.expires_at <= now { Err("the join token has expired") } else { Ok(&token.cluster) }
    }

    pub(crate) fn revoke_tokens_of(&mut self, cluster: &str) {
        for (digest, _) in self.tokens.extract_if(.., |_, token| token.cluster == cluster) {
            self.timers.cancel(&Timer::ForgetToken(digest.clone()));
            self.pending.records.insert(RecordKey::JoinToken(digest));
        }
    }
}
