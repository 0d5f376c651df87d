//! `GET /feeds/CLUSTER/FEED`, for holders of one of the cluster's feed tokens.

use std::fmt::Write;
use std::sync::Arc;

use axum::extract::{Path, State};
use axum::response::{IntoResponse, Response};
use http::header::{CACHE_CONTROL, CONTENT_TYPE, WWW_AUTHENTICATE};
use http::{HeaderMap, StatusCode, Uri};
use serde_json::Value;

use crate::api::Api;
use crate::extension::Feed;
use crate::secret;

const NO_ENTRY: &str = "this needs a token from `stowline feed token --cluster NAME`\n";

fn token<'a>(headers: &'a HeaderMap, uri: &'a Uri) -> Option<&'a str> {
    let in_query = || uri.query()?.split('&').find_map(|pair| pair.strip_prefix("token="));
    crate::access::bearer(headers).or_else(in_query)
}

/// Traefik reads the reply as YAML, which refuses or alters some characters that JSON lets stand.
pub(super) fn encode(document: &Value) -> String {
    let mut text = String::new();
    for c in document.to_string().chars() {
        if matches!(c, '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}') {
            let _ = write!(text, "\\u{:04x}", u32::from(c));
        } else {
            text.push(c);
        }
    }
    text
}

pub(crate) async fn serve(
    State(api): State<Arc<Api>>,
    Path((cluster, feed)): Path<(String, Feed)>,
    headers: HeaderMap,
    uri: Uri,
) -> Response {
    let digest = token(&headers, &uri).map(secret::digest);
    let found = api.engine.view(|control, now| {
        let admitted = control.cluster(&cluster).ok()?.record.feed_tokens.contains(&digest?);
        admitted.then(|| super::endpoints(control, &cluster, &api.front.url, now).ok())?
    });
    // On any status but 200, both clients keep what they last had.
    let endpoints = match found.await {
        Ok(Some(endpoints)) => endpoints,
        Ok(None) => {
            return (StatusCode::UNAUTHORIZED, [(WWW_AUTHENTICATE, "Bearer")], NO_ENTRY).into_response();
        }
        Err(_) => return StatusCode::SERVICE_UNAVAILABLE.into_response(),
    };
    match tokio::task::spawn_blocking(move || encode(&super::render(feed, &endpoints).0)).await {
        Ok(body) => ([(CONTENT_TYPE, "application/json"), (CACHE_CONTROL, "no-store")], body).into_response(),
        Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}
