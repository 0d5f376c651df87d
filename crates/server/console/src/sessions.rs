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
use crate::reply::Problem;
use crate::{PATH, hosts};

const LIFE: Duration = Duration::from_secs(12 * 3600);
const NAME: &str = "stowline";
const SEAL: &str = "console-session";
const ENDED: &str = "console-sign-outs";
/// For each key. One more ends every session of that key that is as old as the oldest of these.
const MAX_ENDED: usize = 100;
pub(crate) const FORM_TOKEN: &str = "csrf";
/// In a path, what comes before a session's id.
pub(crate) const SEGMENT: &str = "sessions";

#[derive(Serialize, Deserialize)]
pub(crate) struct Session {
    id: String,
    /// The id of an access key, which is looked up at each request.
    pub(crate) key: String,
    /// Every form repeats it, which another site cannot.
    pub(crate) token: String,
    expires_at: Timestamp,
    /// The store's at the sign-in. A store that has gone back in time has forgotten sign-outs.
    restored_at: Option<Timestamp>,
}

fn restored_at(leader: &Leader) -> Result<Option<Timestamp>, ApiError> {
    Ok(leader.engine.peek(|control| control.restored_at())?)
}

impl Session {
    pub(crate) fn new(leader: &Leader, key: String) -> Result<Self, ApiError> {
        let [id, token] = [(); 2].map(|()| random::hex::<16>());
        Ok(Self { id, key, token, expires_at: now() + LIFE, restored_at: restored_at(leader)? })
    }

    /// Gives the address of a page under the session's path. `page` is empty or begins with a slash.
    pub(crate) fn url(&self, page: &str) -> String {
        format!("{PATH}/{SEGMENT}/{}{page}", self.id)
    }

    pub(crate) fn check_form(&self, form: &Fields) -> Result<(), Problem> {
        if form.text(FORM_TOKEN).as_bytes().ct_eq(self.token.as_bytes()).into() {
            return Ok(());
        }
        let advice = "The form belongs to another session. Nothing was done; load the page again.";
        Err(Problem::new(StatusCode::FORBIDDEN, advice))
    }

    fn cookie(&self, request: &HeaderMap, value: &str, life: Duration) -> String {
        let (path, seconds) = (self.url(""), life.as_secs());
        let secure = if hosts::is_secure(request) { "; Secure" } else { "" };
        format!("{NAME}={value}; Path={path}; Max-Age={seconds}; HttpOnly; SameSite=Lax{secure}")
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct SignOuts {
    /// Every session that expires by then.
    through: Timestamp,
    sessions: BTreeSet<(Timestamp, String)>,
}

/// By access key.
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
        if of_key.sessions.len() > MAX_ENDED
            && let Some((expires_at, _)) = of_key.sessions.pop_first()
        {
            of_key.through = of_key.through.max(expires_at);
        }
    }

    fn spares(&self, Session { id, key, expires_at, .. }: &Session, now: Timestamp) -> bool {
        let spares = |of_key: &SignOuts| {
            *expires_at > of_key.through && !of_key.sessions.contains(&(*expires_at, id.clone()))
        };
        *expires_at > now && self.0.get(key).is_none_or(spares)
    }
}

pub(crate) struct Sessions {
    keyring: Arc<Keyring>,
    ended: RwLock<Ended>,
}

impl Sessions {
    /// Blocks.
    pub(crate) fn load(keyring: Arc<Keyring>) -> Result<Self, vault::Error> {
        let ended = keyring.get(ENDED)?.and_then(|text| serde_json::from_str(&text).ok());
        Ok(Self { keyring, ended: RwLock::new(ended.unwrap_or_default()) })
    }

    /// Gives the `Set-Cookie` value.
    pub(crate) fn begin(&self, request: &HeaderMap, session: &Session) -> Result<String, ApiError> {
        Ok(session.cookie(request, &self.keyring.vault.seal(SEAL, &serde_json::to_vec(session)?), LIFE))
    }

    /// The session whose id is in the path, if the request has its cookie too.
    pub(crate) fn find(
        &self,
        leader: &Leader,
        request: &HeaderMap,
        id: &str,
    ) -> Result<Option<Session>, ApiError> {
        let restored_at = restored_at(leader)?;
        // Another program on the host may have set a cookie that is not text.
        let cookies = request.get_all(COOKIE).iter().flat_map(|line| line.as_bytes().split(|&it| it == b';'));
        Ok(cookies
            .filter_map(|pair| str::from_utf8(pair).ok()?.trim().strip_prefix(NAME)?.strip_prefix('='))
            .filter_map(|sealed| {
                serde_json::from_slice::<Session>(&self.keyring.vault.unseal(SEAL, sealed).ok()?).ok()
            })
            .find(|session| session.id.as_bytes().ct_eq(id.as_bytes()).into())
            .filter(|session| session.restored_at == restored_at && self.ended.read().spares(session, now())))
    }

    /// Blocks. Gives the `Set-Cookie` value.
    pub(crate) fn end(&self, request: &HeaderMap, session: &Session) -> Result<String, ApiError> {
        let held = self.ended.upgradable_read();
        let mut ended = held.clone();
        ended.add(session, now());
        self.keyring.put(ENDED, &serde_json::to_string(&ended)?).map_err(ApiError::server)?;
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
        assert!(ended.spares(&session(10), Timestamp(9)) && !ended.spares(&session(10), Timestamp(10)));
        (10..2000).for_each(|expires_at| ended.add(&session(expires_at), Timestamp(0)));
        assert_eq!(ended.0["key"].sessions.len(), MAX_ENDED);
        assert!((10..2000).all(|expires_at| !ended.spares(&session(expires_at), Timestamp(0))));
        assert!(ended.spares(&session(2000), Timestamp(0)));

        let of_another_key = Session { key: "other".to_owned(), ..session(10) };
        assert!(ended.spares(&of_another_key, Timestamp(0)));
        ended.add(&of_another_key, Timestamp(2000));
        assert!(!ended.0.contains_key("key"));
    }
}
