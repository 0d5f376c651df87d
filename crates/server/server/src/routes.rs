//! The HTTP surface of the leader.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use axum::body::Body;
use axum::extract::{Path, Request, State, WebSocketUpgrade};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Extension, Router};
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use http::request::Parts;
use http::{Method, StatusCode};
use http_body_util::BodyExt;
use stowline_model::link::{LINK_PATH, STREAM_PATH};

use crate::access::{self, Call, Principal};
use crate::admission::Received;
use crate::api::{Api, members, table};
use crate::error::ApiError;
use crate::listener::Source;
use crate::trace::Trace;
use crate::{feeds, link, secret, sigv4, sts};

/// Many times the largest request that ECS's own limits allow.
const MAX_BODY_BYTES: usize = 1 << 20;
/// A batch of log events is up to 1 MiB before it is escaped.
const MAX_LOGS_BODY_BYTES: usize = 4 << 20;
const DRAIN_TIME: Duration = Duration::from_secs(1);

pub(crate) fn router(api: Arc<Api>) -> Router {
    Router::new()
        .route("/", post(operation).get(crate::console::entrance))
        .route("/feeds/{cluster}/{feed}", get(feeds::serve))
        .route(LINK_PATH, get(link::accept))
        .route(&format!("{STREAM_PATH}/{{ticket}}"), get(agent_stream))
        .merge(crate::console::router())
        .merge(crate::exec::router())
        .merge(crate::logs::router())
        .merge(crate::secrets::router())
        .with_state(api)
}

async fn agent_stream(
    State(api): State<Arc<Api>>,
    Path(ticket): Path<String>,
    upgrade: WebSocketUpgrade,
) -> Response {
    match api.tickets.redeem(&ticket) {
        Some(waiter) => link::limited(upgrade).on_upgrade(|socket| async { drop(waiter.send(socket)) }),
        None => StatusCode::NOT_FOUND.into_response(),
    }
}

pub(crate) fn request_id() -> String {
    secret::as_uuid(&format!("{:032x}", fastrand::u128(..)))
}

fn json_reply(outcome: Result<Body, ApiError>, request_id: String) -> Response {
    let (status, body) = match outcome {
        Ok(body) => (StatusCode::OK, body),
        Err(ApiError { status, body }) => (status, serde_json::to_vec(&body).unwrap_or_default().into()),
    };
    (status, [(CONTENT_TYPE, stowline_wire::CONTENT_TYPE)], [("x-amzn-requestid", request_id)], body)
        .into_response()
}

/// An error in the form that the request's client reads, for a request that was not served.
pub(crate) fn refusal(head: &Parts, error: ApiError) -> Response {
    if head.method != Method::POST {
        return (StatusCode::SERVICE_UNAVAILABLE, format!("{}\n", error.body.message)).into_response();
    }
    let trace = Trace::of(head);
    trace.answered(None, Some(&error));
    if sts::is_form(&head.headers) {
        sts::reply(Err(error), &trace.id)
    } else {
        json_reply(Err(error), trace.id)
    }
}

/// Takes in the body first, since closing on unread bytes would lose the reply.
pub(crate) async fn refuse(request: Request, error: ApiError) -> Response {
    let (head, mut body) = request.into_parts();
    let _ = tokio::time::timeout(DRAIN_TIME, async { while let Some(Ok(_)) = body.frame().await {} }).await;
    refusal(&head, error)
}

async fn operation(
    State(api): State<Arc<Api>>,
    Extension(source): Extension<Source>,
    request: Request,
) -> Response {
    let (head, body) = request.into_parts();
    let trace = Trace::of(&head);
    if sts::is_form(&head.headers) {
        let (answer, key) = match verified(&api, &head, body, sts::SERVICE).await {
            Ok((form, key)) => (sts::answer(&api, &key, &form.bytes), Some(key)),
            Err(error) => (Err(error), None),
        };
        trace.answered(key.as_ref(), answer.as_ref().err());
        return sts::reply(answer, &trace.id);
    }
    // In a task of its own, a request runs to its end even if the client hangs up.
    let own = trace.clone();
    let served = tokio::spawn(members::noting(async move {
        let (outcome, key) = match verified(&api, &head, body, sigv4::service_of(&head.headers)).await {
            Ok((body, key)) => (serve(&api, &head, &body, &key, source, &own).await, Some(key)),
            Err(error) => (Err(error), None),
        };
        own.answered(key.as_ref(), outcome.as_ref().err());
        outcome
    }));
    let (outcome, no_effect) = served.await.unwrap_or_else(|_| {
        let error = ApiError::server("The server met an internal fault.");
        trace.answered(None, Some(&error));
        (Err(error), None)
    });
    (no_effect, json_reply(outcome, trace.id)).into_response()
}

/// The request's body and who signed it, if it is signed for the service that it is meant for.
async fn verified(
    api: &Api,
    head: &Parts,
    body: Body,
    expected: &str,
) -> Result<(Received, Principal), ApiError> {
    let limit = if expected == "logs" { MAX_LOGS_BODY_BYTES } else { MAX_BODY_BYTES };
    let body = api.admission.receive(body, limit).await?;
    api.engine.reloaded().await;
    let (principal, key) = access::find(api, sigv4::key_id(head)?)?.ok_or(sigv4::Error::UnknownKey)?;
    let service = sigv4::verify(head, &body.bytes, |_| Some(key.clone()), SystemTime::now())?;
    if service != expected {
        return Err(ApiError::unsupported(format!(
            "The request is signed for the service {service:?}. Stowline serves ECS, CloudWatch Logs, \
             Parameter Store, Secrets Manager, and GetCallerIdentity of STS."
        )));
    }
    // The signature covers the compressed bytes, so no stranger can make the server inflate anything.
    let is_gzip =
        head.headers.get(CONTENT_ENCODING).is_some_and(|it| it.as_bytes().eq_ignore_ascii_case(b"gzip"));
    Ok((if is_gzip { api.admission.inflate(&body, limit)? } else { body }, principal))
}

async fn serve(
    api: &Api,
    head: &Parts,
    body: &Received,
    key: &Principal,
    source: Source,
    trace: &Trace,
) -> Result<Body, ApiError> {
    let target = head.headers.get(sigv4::TARGET_HEADER).and_then(|value| value.to_str().ok());
    let route = table::find(target.unwrap_or_default())?;
    let _place = api.admission.enter()?;
    let (source, request_id) = (source.0.to_string(), trace.id.clone());
    Call { key, route, body: &body.bytes, source, request_id }.serve(api).await
}
