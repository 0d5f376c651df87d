//! The HTTP surface.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::{Path, Request, State, WebSocketUpgrade};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use http::StatusCode;
use http::header::CONTENT_TYPE;
use http::request::Parts;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use stowline_model::link::{LINK_PATH, STREAM_PATH};
use stowline_trust::certificate;

use crate::api::Api;
use crate::error::ApiError;
use crate::{feeds, link, secret, sigv4, sts};

/// Many times the largest request that ECS's own limits allow.
const MAX_BODY_BYTES: usize = 1 << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) fn router(api: Arc<Api>) -> Router {
    Router::new()
        .route("/", post(operation))
        .route("/healthz", get(health))
        .route("/ca.pem", get(ca))
        .route("/feeds/{cluster}/{feed}", get(feeds::serve))
        .route(LINK_PATH, get(agent_link))
        .route(&format!("{STREAM_PATH}/{{ticket}}"), get(agent_stream))
        .with_state(api)
}

async fn health(State(api): State<Arc<Api>>) -> (StatusCode, &'static str) {
    if api.engine.is_serving() {
        (StatusCode::OK, "ok\n")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "the store is not available\n")
    }
}

async fn ca(State(api): State<Arc<Api>>) -> Response {
    match api.front.ca.as_slice() {
        [] => (StatusCode::NOT_FOUND, "this server has no CA of its own\n").into_response(),
        ca => ([(CONTENT_TYPE, "application/x-pem-file")], certificate::to_pem(ca)).into_response(),
    }
}

async fn agent_link(State(api): State<Arc<Api>>, upgrade: WebSocketUpgrade) -> Response {
    link::limited(upgrade).on_upgrade(|socket| link::serve(api, socket))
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

async fn operation(State(api): State<Arc<Api>>, request: Request) -> Response {
    let request_id = secret::as_uuid(&format!("{:032x}", fastrand::u128(..)));
    if sts::is_form(request.headers()) {
        let form = verified(&api, request, sts::SERVICE).await;
        return sts::reply(form.and_then(|(_, form)| sts::answer(&api, &form)), &request_id);
    }
    // In a task of its own, a request runs to its end even if the client hangs up.
    let outcome = tokio::spawn(serve(api, request)).await;
    let (status, body) =
        match outcome.unwrap_or_else(|_| Err(ApiError::server("The server met an internal fault."))) {
            Ok(body) => (StatusCode::OK, body),
            Err(ApiError { status, body }) => {
                tracing::debug!(request_id, kind = body.kind, "refused a request: {:?}", body.message);
                (status, serde_json::to_vec(&body).unwrap_or_default().into())
            }
        };
    (status, [(CONTENT_TYPE, stowline_wire::CONTENT_TYPE)], [("x-amzn-requestid", request_id)], body)
        .into_response()
}

/// The request, if it is signed for the service that it is meant for.
async fn verified(api: &Api, request: Request, expected: &str) -> Result<(Parts, Bytes), ApiError> {
    let (head, body) = request.into_parts();
    let body = read(body).await?;
    let service = sigv4::verify(&head, &body, &api.admin, SystemTime::now())?;
    if service != expected {
        return Err(ApiError::unsupported(format!(
            "The request is signed for the service {service:?}. Stowline serves ECS, and GetCallerIdentity of STS."
        )));
    }
    Ok((head, body))
}

async fn serve(api: Arc<Api>, request: Request) -> Result<Body, ApiError> {
    let (head, body) = verified(&api, request, sigv4::SERVICE).await?;
    let target = head.headers.get(sigv4::TARGET_HEADER).and_then(|value| value.to_str().ok());
    api.dispatch(target.unwrap_or_default(), &body).await
}

async fn read(body: Body) -> Result<Bytes, ApiError> {
    let too_large = || ApiError {
        status: StatusCode::PAYLOAD_TOO_LARGE,
        ..ApiError::new(
            "RequestEntityTooLargeException",
            format!("A request is limited to {MAX_BODY_BYTES} bytes."),
        )
    };
    match tokio::time::timeout(BODY_TIMEOUT, Limited::new(body, MAX_BODY_BYTES).collect()).await {
        Ok(Ok(body)) => Ok(body.to_bytes()),
        Ok(Err(error)) if error.is::<LengthLimitError>() => Err(too_large()),
        Ok(Err(error)) => {
            Err(ApiError::new("SerializationException", format!("The body cannot be read: {error}.")))
        }
        Err(_) => Err(ApiError {
            status: StatusCode::REQUEST_TIMEOUT,
            ..ApiError::new(
                "RequestTimeoutException",
                format!("The body took over {BODY_TIMEOUT:?} to arrive."),
            )
        }),
    }
}
