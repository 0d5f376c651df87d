//! Sessions. Each is a cookie sealed under the store's key, so it holds on every server and across
//! restarts. The store keeps only which ones were ended early.
//!
//! A browser sends a host's cookies to all its ports, where tasks serve pages. So each session has its pages
//! under a random path, and its cookie is sent only to that path, which no other origin can learn.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use http::header::COOKIE;
use http::{HeaderMap, StatusCode};
use parking_lot::{RwLock, RwLockUpgradableReadGuard};
use serde::{Deserialize, Serialize};
use stowline_engine::now;
use stowline_engine::vault::{self, Keyring};
use stowline_gateway::{ApiError, Leader};
use stowline_model::time::Timestamp;
use stowline_trust::random;
use subtle::ConstantTimeEq;

use crate::fields::Fields;
use crate::reply::PageError;
use crate::{PATH, hosts};

const LIFETIME: Duration = Duration::from_secs(12 * 3600);
const COOKIE_NAME: &str = "stowline";
const SEAL_CONTEXT: &str = "console-session";
const SIGN_OUTS_CONSTANT: &str = "console-sign-outs";
/// This limit is for each access key. One more sign-out ends every session of that key that is as old as the
/// oldest one recorded.
const MAX_SIGN_OUTS: usize = 100;
pub(crate) const FORM_TOKEN: &str = "csrf";
/// This path segment comes before a session's id.
pub(crate) const SEGMENT: &str = "sessions";

#[derive(Serialize, Deserialize)]
pub(crate) struct Session {
    id: String,
    /// This is the id of an access key, which is looked up at each request.
    pub(crate) key: String,
    /// Every form repeats this token, which another site cannot do.
    pub(crate) token: String,
    expires_at: Timestamp,
    /// This is the store's restore time as of the sign-in. A store that has gone back in time has forgotten
    /// sign-outs.
    restored_at: Option<Timestamp>,
}

fn restored_at(leader: &Leader) -> Result<Option<Timestamp>, ApiError> {
    Ok(leader.engine.peek(|control| control.restored_at())?)
}

impl Session {
    pub(crate) fn new(leader: &Leader, key: String) -> Result<Self, ApiError> {
        let [id, token] = [(); 2].map(|()| random::hex::<16>());
        Ok(Self { id, key, token, expires_at: now() + LIFETIME, restored_at: restored_at(leader)? })
    }

    /// Returns the address of a page under the session's path. `page` is empty or begins with a slash.
    pub(crate) fn url(&self, page: &str) -> String {
        format!("{PATH}/{SEGMENT}/{}{page}", self.id)
    }

    pub(crate) fn check_form(&self, form: &Fields) -> Result<(), PageError> {
        if form.text(FORM_TOKEN).as_bytes().ct_eq(self.token.as_bytes()).into() {
            return Ok(());
        }
        let advice = "The form belongs to another session. Nothing was done; load the page again.";
        Err(PageError::new(StatusCode::FORBIDDEN, advice))
    }

    fn cookie(&self, request: &HeaderMap, value: &str, life: Duration) -> String {
        let (path, seconds) = (self.url(""), life.as_secs());
        let secure = if hosts::is_secure(request) { "; Secure" } else { "" };
        format!("{COOKIE_NAME}={value}; Path={path}; Max-Age={seconds}; HttpOnly; SameSite=Lax{secure}")
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct SignOuts {
    /// Every session that expires by this time has ended.
    through: Timestamp,
    sessions: BTreeSet<(Timestamp, String)>,
}

/// The sign-outs are keyed by access key id.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Ended(BTreeMap<String, SignOuts>);

impl Ended {
    fn add(&mut self, session: &Session, now: Timestamp) {
        self.0.retain(|_, of_key| {
            of_key.sessions.retain(|(expires_at, _)| *expires_at > now);
            !of_key.sessions.is_empty()
        });
        let of_key = self.0.entry(session.key.clone()).or_default();
        of_key.sessions.insert((session.expires_at, session.id.clone()));
        if of_key.sessions.len() > MAX_SIGN_OUTS
            && let Some((expires_at, _)) = of_key.sessions.pop_first()
        {
            of_key.through = of_key.through.max(expires_at);
        }
    }

    fn is_valid(&self, Session { id, key, expires_at, .. }: &Session, now: Timestamp) -> bool {
        let is_valid = |of_key: &SignOuts| {
            *expires_at > of_key.through && !of_key.sessions.contains(&(*expires_at, id.clone()))
        };
        *expires_at > now && self.0.get(key).is_none_or(is_valid)
    }
}

pub(crate) struct Sessions {
    keyring: Arc<Keyring>,
    ended: RwLock<Ended>,
}

impl Sessions {
    /// Loads the sign-outs. This blocks on the store.
    pub(crate) fn load(keyring: Arc<Keyring>) -> Result<Self, vault::Error> {
        let ended = keyring.get(SIGN_OUTS_CONSTANT)?.and_then(|text| serde_json::from_str(&text).ok());
        Ok(Self { keyring, ended: RwLock::new(ended.unwrap_or_default()) })
    }

    /// Returns the `Set-Cookie` value that begins a session.
    pub(crate) fn begin(&self, request: &HeaderMap, session: &Session) -> Result<String, ApiError> {
        Ok(session.cookie(
            request,
            &self.keyring.vault.seal(SEAL_CONTEXT, &serde_json::to_vec(session)?),
            LIFETIME,
        ))
    }

    /// Returns the session whose id is in the path, if the request has its cookie too.
    pub(crate) fn find(
        &self,
        leader: &Leader,
        request: &HeaderMap,
        id: &str,
    ) -> Result<Option<Session>, ApiError> {
        let restored_at = restored_at(leader)?;
        // Another program on the host may have set a cookie that is not text.
        let cookies =
            request.get_all(COOKIE).iter().flat_map(|line| line.as_bytes().split(|&byte| byte == b';'));
        Ok(cookies
            .filter_map(|pair| str::from_utf8(pair).ok()?.trim().strip_prefix(COOKIE_NAME)?.strip_prefix('='))
            .filter_map(|sealed| {
                serde_json::from_slice::<Session>(&self.keyring.vault.unseal(SEAL_CONTEXT, sealed).ok()?).ok()
            })
            .find(|session| session.id.as_bytes().ct_eq(id.as_bytes()).into())
            .filter(|session| {
                session.restored_at == restored_at && self.ended.read().is_valid(session, now())
            }))
    }

    /// Ends a session, and returns the `Set-Cookie` value that clears it. This blocks on the store.
    pub(crate) fn end(&self, request: &HeaderMap, session: &Session) -> Result<String, ApiError> {
        let held = self.ended.upgradable_read();
        let mut ended = held.clone();
        ended.add(session, now());
        self.keyring.put(SIGN_OUTS_CONSTANT, &serde_json::to_string(&ended)?).map_err(ApiError::server)?;
        *RwLockUpgradableReadGuard::upgrade(held) = ended;
        Ok(session.cookie(request, "", Duration::ZERO))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn session(expires_at: i64) -> Session {
        let (id, key, token) = (expires_at.to_string(), "key".to_owned(), String::new());
        Session { id, key, token, expires_at: Timestamp(expires_at), restored_at: None }
    }

    #[test]
    fn a_session_expires_and_an_ended_one_never_returns_however_many_follow() {
        let mut ended = Ended::default();
        assert!(ended.is_valid(&session(10), Timestamp(9)) && !ended.is_valid(&session(10), Timestamp(10)));
        (10..2000).for_each(|expires_at| ended.add(&session(expires_at), Timestamp(0)));
        assert_eq!(ended.0["key"].sessions.len(), MAX_SIGN_OUTS);
        assert!((10..2000).all(|expires_at| !ended.is_valid(&session(expires_at), Timestamp(0))));
        assert!(ended.is_valid(&session(2000), Timestamp(0)));

        let of_another_key = Session { key: "other".to_owned(), ..session(10) };
        assert!(ended.is_valid(&of_another_key, Timestamp(0)));
        ended.add(&of_another_key, Timestamp(2000));
        assert!(!ended.0.contains_key("key"));
    }
}
