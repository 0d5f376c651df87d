//! `GET /feeds/CLUSTER/FEED`, for holders of one of the cluster's feed tokens.

use std::sync::Arc;

use axum::extract::{Path, State};
use axum::response::{IntoResponse, Response};
use http::header::{CACHE_CONTROL, CONTENT_TYPE, WWW_AUTHENTICATE};
use http::{HeaderMap, StatusCode, Uri};
use stowline_gateway::{Leader, bearer};
use stowline_trust::token;
use stowline_wire::stowline::feeds::Feed;

const NO_ENTRY: &str = "this needs a token from `stowline feed token --cluster NAME`\n";

fn presented_token<'a>(headers: &'a HeaderMap, uri: &'a Uri) -> Option<&'a str> {
    let in_query = || uri.query()?.split('&').find_map(|pair| pair.strip_prefix("token="));
    bearer(headers).or_else(in_query)
}

pub(crate) async fn serve(
    State(leader): State<Arc<Leader>>,
    Path((cluster, feed)): Path<(String, Feed)>,
    headers: HeaderMap,
    uri: Uri,
) -> Response {
    let digest = presented_token(&headers, &uri).map(token::digest);
    let found = leader.engine.view(|control, now| {
        let admitted = control.cluster(&cluster).ok()?.record.feed_tokens.contains(&digest?);
        admitted.then(|| stowline_feeds::endpoints(control, &cluster, &leader.endpoint.url, now).ok())?
    });
    // On any status but 200, both clients keep what they last had.
    let endpoints = match found.await {
        Ok(Some(endpoints)) => endpoints,
        Ok(None) => {
            return (StatusCode::UNAUTHORIZED, [(WWW_AUTHENTICATE, "Bearer")], NO_ENTRY).into_response();
        }
        Err(_) => return StatusCode::SERVICE_UNAVAILABLE.into_response(),
    };
    match tokio::task::spawn_blocking(move || {
        stowline_feeds::encode(&stowline_feeds::render(feed, &endpoints).0)
    })
    .await
    {
        Ok(body) => ([(CONTENT_TYPE, "application/json"), (CACHE_CONTROL, "no-store")], body).into_response(),
        Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}
