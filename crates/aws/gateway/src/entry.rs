//! Takes a signed request from HTTP to its route, and its reply or error back.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use axum::body::Body;
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Extension, Router};
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use http::request::Parts;
use http::{Method, StatusCode};
use http_body_util::BodyExt;
use stowline_trust::{random, sigv4};

use crate::admission::Received;
use crate::trace::Trace;
use crate::{ApiError, Caller, ClientAddress, Leader, Principal, keys, members, sts};

/// Many times the largest request that ECS's own limits allow.
const MAX_BODY_BYTES: usize = 1 << 20;
/// A batch of log events is up to 1 MiB before it is escaped.
const MAX_LOGS_BODY_BYTES: usize = 4 << 20;
const DRAIN_TIME: Duration = Duration::from_secs(1);

pub(crate) fn router() -> Router<Arc<Leader>> {
    Router::new().route("/", post(operation))
}

/// The token of an `Authorization: Bearer` header.
pub fn bearer(headers: &http::HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(http::header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

pub fn request_id() -> String {
    random::as_uuid(&format!("{:032x}", fastrand::u128(..)))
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
pub fn refusal(head: &Parts, error: ApiError) -> Response {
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
pub async fn refuse(request: Request, error: ApiError) -> Response {
    let (head, mut body) = request.into_parts();
    let _ = tokio::time::timeout(DRAIN_TIME, async { while let Some(Ok(_)) = body.frame().await {} }).await;
    refusal(&head, error)
}

async fn operation(
    State(leader): State<Arc<Leader>>,
    Extension(source): Extension<ClientAddress>,
    request: Request,
) -> Response {
    let (head, body) = request.into_parts();
    let trace = Trace::of(&head);
    if sts::is_form(&head.headers) {
        let (answer, key) = match verified(&leader, &head, body, sts::SERVICE).await {
            Ok((form, key)) => (sts::answer(&leader, &key, &form.bytes), Some(key)),
            Err(error) => (Err(error), None),
        };
        trace.answered(key.as_ref(), answer.as_ref().err());
        return sts::reply(answer, &trace.id);
    }
    // In a task of its own, a request runs to its end even if the client hangs up.
    let own = trace.clone();
    let served = tokio::spawn(async move {
        let service = stowline_wire::service(target(&head.headers).split_once('.').unwrap_or_default().0).0;
        let (outcome, caller) = match verified(&leader, &head, body, service).await {
            Ok((body, key)) => {
                let caller = Caller::new(key, source, own.id.clone());
                (serve(&leader, &caller, &head, &body).await, Some(caller))
            }
            Err(error) => (Err(error), None),
        };
        own.answered(caller.as_ref().map(|caller| &caller.principal), outcome.as_ref().err());
        (outcome, caller.as_ref().and_then(members::header))
    });
    let (outcome, no_effect) = served.await.unwrap_or_else(|_| {
        let error = ApiError::server("The server met an internal fault.");
        trace.answered(None, Some(&error));
        (Err(error), None)
    });
    (no_effect, json_reply(outcome, trace.id)).into_response()
}

/// The request's body and who signed it, if it is signed for the service that it is meant for.
async fn verified(
    leader: &Leader,
    head: &Parts,
    body: Body,
    expected: &str,
) -> Result<(Received, Principal), ApiError> {
    let limit = if expected == "logs" { MAX_LOGS_BODY_BYTES } else { MAX_BODY_BYTES };
    let body = leader.admission.receive(body, limit).await?;
    leader.engine.reloaded().await;
    let (principal, key) = keys::find(leader, sigv4::key_id(head)?)?.ok_or(sigv4::Error::UnknownKey)?;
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
    Ok((if is_gzip { leader.admission.inflate(&body, limit)? } else { body }, principal))
}

/// Gives the value of `X-Amz-Target`, or empty text.
pub(crate) fn target(headers: &http::HeaderMap) -> &str {
    headers.get(sigv4::TARGET_HEADER).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

async fn serve(leader: &Leader, caller: &Caller, head: &Parts, body: &Received) -> Result<Body, ApiError> {
    let route = leader.services.find(target(&head.headers))?;
    let _place = leader.admission.enter()?;
    caller.call(leader, route, &body.bytes).await
}
