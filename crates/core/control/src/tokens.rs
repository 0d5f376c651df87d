//! Join tokens, known here only by their digests.

use std::ops::Bound;
use std::time::Duration;

use stowline_model::record::{JoinToken, JoinTokenStatus, RecordKey};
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

    /// Returns the tokens in the order of their digests, from the first that is not before `start`.
    pub fn tokens_from(&self, start: &str) -> impl Iterator<Item = &JoinToken> + use<'_> {
        self.tokens.range::<str, _>((Bound::Included(start), Bound::Unbounded)).map(|(_, token)| token)
    }

    /// Revokes a token. The token is kept, so that its holder is told what happened. Its nodes stay.
    pub fn revoke_token(&mut self, digest: &str) -> Option<&JoinToken> {
        self.tokens.get_mut(digest)?.revoked = true;
        self.touch(RecordKey::JoinToken(digest.to_owned()));
        self.tokens.get(digest)
    }

    /// Returns a token that a new node may use, or why it may not.
    pub(crate) fn usable_token(
        &self,
        digest: Option<&str>,
        now: Timestamp,
    ) -> Result<&JoinToken, &'static str> {
        let digest = digest.ok_or("this node has not joined yet, so it needs a join token")?;
        let token = self.tokens.get(digest).ok_or("the join token is not one of this server's")?;
        match token.status(now) {
            JoinTokenStatus::Active => Ok(token),
            JoinTokenStatus::Revoked => Err("the join token has been revoked"),
            JoinTokenStatus::Expired => Err("the join token has expired"),
            JoinTokenStatus::UsedUp => Err("the join token is used up"),
        }
    }

    pub(crate) fn spend_token(&mut self, digest: String) {
        if let Some(token) = self.tokens.get_mut(&digest) {
            token.uses = token.uses.saturating_add(1);
            self.touch(RecordKey::JoinToken(digest));
        }
    }

    pub(crate) fn revoke_tokens_of(&mut self, cluster: &str) {
        for (digest, _) in self.tokens.extract_if(.., |_, token| token.cluster == cluster) {
            self.timers.cancel(&Timer::ForgetToken(digest.clone()));
            self.pending.records.insert(RecordKey::JoinToken(digest));
        }
    }
}
