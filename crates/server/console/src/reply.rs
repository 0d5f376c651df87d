//! The console's HTTP replies: their headers, the embedded files, and what a failure becomes.

use std::sync::LazyLock;

use axum::response::{IntoResponse, Response};
use http::header::{self, ALLOW, CACHE_CONTROL, CONTENT_TYPE, LOCATION};
use http::{HeaderName, HeaderValue, StatusCode};
use maud::Markup;
use stowline_gateway::ApiError;
use stowline_trust::token;

use crate::PATH;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

const ASSETS: [(&str, &str, &str); 3] = [
    ("console.css", "text/css; charset=utf-8", include_str!("assets/console.css")),
    ("console.js", "text/javascript; charset=utf-8", include_str!("assets/console.js")),
    ("icon.svg", "image/svg+xml", include_str!("assets/icon.svg")),
];

/// The version changes with the files, so that a browser may cache them for good.
static VERSION: LazyLock<String> =
    LazyLock::new(|| token::digest(ASSETS.map(|(_, _, content)| content).concat())[..12].to_owned());

/// A page error says why a page cannot be shown, or an action was not taken.
pub(crate) struct PageError {
    pub(crate) status: StatusCode,
    pub(crate) message: String,
}

impl PageError {
    pub(crate) fn new(status: StatusCode, message: impl ToString) -> Self {
        Self { status, message: message.to_string() }
    }

    pub(crate) fn invalid(message: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub(crate) fn missing(message: impl ToString) -> Self {
        Self::new(StatusCode::NOT_FOUND, message)
    }

    pub(crate) fn no_page() -> Self {
        Self::missing("The console has no page at this address.")
    }
}

/// ECS answers nearly every refusal with 400, and tells them apart by name.
impl From<ApiError> for PageError {
    fn from(ApiError { status, body }: ApiError) -> Self {
        let status = match body.kind.as_str() {
            "AccessDeniedException" => StatusCode::FORBIDDEN,
            "ThrottlingException" => StatusCode::SERVICE_UNAVAILABLE,
            kind if kind.ends_with("NotFoundException") => StatusCode::NOT_FOUND,
            _ => status,
        };
        Self { status, message: body.message }
    }
}

/// Adds the headers that every reply has.
pub(crate) fn with_security_headers(mut reply: Response) -> Response {
    let headers = [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::X_FRAME_OPTIONS, "DENY"),
        // No other origin may learn a session's path. Under `no-referrer` a browser would hide a form's Origin too.
        (header::REFERRER_POLICY, "same-origin"),
        (HeaderName::from_static("cross-origin-resource-policy"), "same-origin"),
        (HeaderName::from_static("cross-origin-opener-policy"), "same-origin"),
        (CACHE_CONTROL, "no-store"),
    ];
    for (name, value) in headers {
        reply.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    reply
}

pub(crate) fn html(status: StatusCode, document: Markup) -> Response {
    (status, [(CONTENT_TYPE, "text/html; charset=utf-8")], document.into_string()).into_response()
}

pub(crate) fn redirect(path: &str) -> Response {
    (StatusCode::SEE_OTHER, [(LOCATION, path)]).into_response()
}

pub(crate) fn wrong_method() -> Response {
    (StatusCode::METHOD_NOT_ALLOWED, [(ALLOW, "GET, HEAD, POST")]).into_response()
}

pub(crate) fn asset_url(name: &str) -> String {
    format!("{PATH}/assets/{name}?v={}", *VERSION)
}

pub(crate) fn asset(name: &str) -> Result<Response, PageError> {
    let (_, kind, content) =
        ASSETS.into_iter().find(|(own, ..)| *own == name).ok_or_else(PageError::no_page)?;
    Ok(([(CONTENT_TYPE, kind), (CACHE_CONTROL, "max-age=31536000, immutable")], content).into_response())
}
