//! CreateJoinToken, ListJoinTokens and RevokeJoinToken.

use std::time::Duration;

use stowline_model::attribute::{self, Attributes, BUILT_IN, MAX_CUSTOM};
use stowline_model::record;
use stowline_model::time::Timestamp;
use stowline_trust::certificate::Fingerprint;
use stowline_trust::token;

use super::arns::cluster_name;
use super::page::{MAX_RESULTS, Page};
use super::{Api, Reply, render};
use crate::error::ApiError;
use crate::extension::{
    CreateJoinToken, JoinToken, JoinTokenState, JoinTokens, ListJoinTokens, RevokeJoinToken,
};
use crate::secret;

const DAY: u64 = 24 * 3600;
const MAX_TTL_SECONDS: u64 = 3650 * DAY;
/// An id is this many of the first digits of a token's digest.
const ID_DIGITS: usize = 12;

fn describe(token: &record::JoinToken, now: Timestamp) -> JoinTokenState {
    JoinTokenState {
        id: token.digest.chars().take(ID_DIGITS).collect(),
        cluster: token.cluster.clone(),
        status: token.status(now),
        created_at: render::time(token.created_at),
        expires_at: render::time(token.expires_at),
        uses: token.uses,
        max_uses: token.max_uses,
        attributes: token.attributes.clone(),
    }
}

fn check_pins(pins: &Attributes) -> Result<(), ApiError> {
    for (name, value) in pins {
        attribute::validate(name, value.as_deref()).map_err(stowline_control::Error::from)?;
        if !attribute::is_custom(name) && !BUILT_IN.contains(&name.as_str()) {
            return Err(ApiError::invalid(format!(
                "Attribute {name} is the agent's, so a token cannot pin it."
            )));
        }
    }
    if pins.keys().filter(|name| attribute::is_custom(name)).count() > MAX_CUSTOM {
        return Err(ApiError::invalid(format!("A token can pin at most {MAX_CUSTOM} custom attributes.")));
    }
    Ok(())
}

pub(super) async fn create(api: &Api, request: CreateJoinToken) -> Reply<CreateJoinToken> {
    let ttl = request.ttl_seconds.unwrap_or(DAY);
    if !(1..=MAX_TTL_SECONDS).contains(&ttl) {
        return Err(ApiError::invalid("A join token lives for at least a second and at most 3650 days."));
    }
    if request.max_uses == Some(0) {
        return Err(ApiError::invalid("A join token allows at least one use."));
    }
    check_pins(&request.attributes)?;
    let token = token::compose(secret::random(), api.front.ca.as_deref().map(Fingerprint::of));
    api.decide(|control, now| {
        let record = record::JoinToken {
            digest: secret::digest(token::credential(&token)),
            cluster: cluster_name(request.cluster.as_deref()).to_owned(),
            created_at: now,
            expires_at: now + Duration::from_secs(ttl),
            max_uses: request.max_uses,
            attributes: request.attributes,
            ..Default::default()
        };
        let state = describe(&record, now);
        control.create_token(record)?;
        Ok(JoinToken { token, server_url: api.front.url.clone(), state })
    })
    .await
}

pub(super) async fn list(api: &Api, request: ListJoinTokens) -> Reply<ListJoinTokens> {
    let page = Page::<String>::new::<ListJoinTokens>(
        request.max_results,
        request.next_token.as_deref(),
        MAX_RESULTS,
    )?;
    let cluster = request.cluster.as_deref().map(|cluster| cluster_name(Some(cluster)));
    api.decide(|control, now| {
        cluster.map(|cluster| control.cluster(cluster)).transpose()?;
        let found = control
            .tokens_from(page.after.as_deref().unwrap_or_default())
            .filter(|token| page.after.as_ref() != Some(&token.digest))
            .filter(|token| cluster.is_none_or(|cluster| cluster == token.cluster));
        let (tokens, next_token) = page.cut(found, |token| token.digest.clone());
        Ok(JoinTokens { tokens: tokens.into_iter().map(|token| describe(token, now)).collect(), next_token })
    })
    .await
}

pub(super) async fn revoke(api: &Api, request: RevokeJoinToken) -> Reply<RevokeJoinToken> {
    let given = token::credential(&request.token);
    let start = if given.len() == ID_DIGITS { given.to_ascii_lowercase() } else { secret::digest(given) };
    api.decide(|control, now| {
        let found = control.tokens_from(&start).next().map(|token| token.digest.clone());
        let revoked =
            found.filter(|digest| digest.starts_with(&start)).and_then(|it| control.revoke_token(&it));
        revoked.map(|token| describe(token, now)).ok_or_else(|| {
            ApiError::invalid("There is no such join token; give a whole token, or an id from the list.")
        })
    })
    .await
}
