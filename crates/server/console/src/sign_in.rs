//! Signing in, by a link or by an access key, and signing out.

use std::sync::Arc;

use axum::response::{IntoResponse, Response};
use http::header::SET_COOKIE;
use http::request::Parts;
use http::{Method, StatusCode};
use maud::html;
use stowline_engine::{blocking, now};
use stowline_gateway::{ApiError, ClientAddress, Leader, Principal, keys};
use subtle::ConstantTimeEq;

use crate::fields::{self, Fields};
use crate::links::SignInLinks;
use crate::reply::{self, PageError};
use crate::sessions::{Session, Sessions};
use crate::{PATH, layout};

const SIGN_IN: &str = "/console/sign-in";

/// Returns the page to open after signing in, which is always one of the console's. The `next` field has no
/// session, and the result has no `/console` either.
fn destination(fields: &Fields) -> &str {
    let is_own =
        |page: &&str| page.starts_with("/clusters/") && page.bytes().all(|byte| byte.is_ascii_graphic());
    fields.text("next").strip_prefix(PATH).filter(is_own).unwrap_or_default()
}

/// Redirects to the sign-in form, which leads back to `page`. `ended` is the session that was asked for, if
/// any.
pub(crate) fn redirect_to_form(head: &Parts, ended: &str, page: &[&str]) -> Response {
    let query = head.uri.query().map(|query| format!("?{query}")).unwrap_or_default();
    let next = match page {
        ["clusters", ..] if head.method == Method::GET => format!("{PATH}/{}{query}", page.join("/")),
        _ => PATH.to_owned(),
    };
    reply::redirect(&fields::url(SIGN_IN, &[("next", &next), ("ended", ended)]))
}

fn key_form(status: StatusCode, fields: &Fields, refusal: Option<&str>) -> Response {
    // The script skips the form in a browser that already has a session.
    let resumes = refusal.is_none() && fields.given("next").is_some();
    let body = html! {
        @if let Some(refusal) = refusal { p.notice.bad role="alert" { (refusal) } }
        p { "Run " code { "stowline console" } " for a link that signs you in, or give an access key." }
        form.stack method="post" action=(SIGN_IN) data-resume=[resumes.then(|| destination(fields))] {
            input type="hidden" name="next" value={ (PATH) (destination(fields)) };
            label {
                "Access key id"
                input name="id" required autofocus autocomplete="username" spellcheck="false";
            }
            label {
                "Secret access key"
                input name="secret" type="password" required autocomplete="current-password";
            }
            button.primary { "Sign in" }
        }
    };
    layout::bare(status, "Sign in", body)
}

/// Shows the sign-in page. A ticket is spent by a POST, so that a chat's preview of the link does not spend
/// it.
pub(crate) fn page(head: &Parts) -> Response {
    let query = Fields::of_query(head);
    let Some(ticket) = query.given("ticket") else { return key_form(StatusCode::OK, &query, None) };
    let body = html! {
        form.stack method="post" action=(SIGN_IN) data-submit {
            input type="hidden" name="next" value={ (PATH) (destination(&query)) };
            input type="hidden" name="ticket" value=(ticket);
            button.primary { "Continue" }
        }
    };
    layout::bare(StatusCode::OK, "Sign in", body)
}

fn identify(leader: &Leader, form: &Fields) -> Result<Result<Principal, &'static str>, ApiError> {
    if let Some(ticket) = form.given("ticket") {
        let id = leader.state::<SignInLinks>().redeem(&ticket, now());
        let found = id.map(|id| keys::find(leader, &id)).transpose()?.flatten();
        return Ok(found.map(|(key, _)| key).ok_or("That link has been used, or has expired."));
    }
    let secret = form.text("secret").as_bytes();
    let found = keys::find(leader, form.text("id"))?;
    let found = found.filter(|(_, key)| key.secret_access_key.as_bytes().ct_eq(secret).into());
    Ok(found.map(|(key, _)| key).ok_or("No access key has that id and secret."))
}

pub(crate) fn submit(
    leader: &Leader,
    head: &Parts,
    client: ClientAddress,
    form: &Fields,
) -> Result<Response, PageError> {
    let source = client.0.to_string();
    match identify(leader, form)? {
        Ok(key) => {
            tracing::info!(source, "the key {} signed in to the console", key.name);
            let session = Session::new(leader, key.access_key_id)?;
            let cookie = leader.state::<Sessions>().begin(&head.headers, &session)?;
            Ok(([(SET_COOKIE, cookie)], reply::redirect(&session.url(destination(form)))).into_response())
        }
        Err(refusal) => {
            tracing::info!(source, "refused a sign-in to the console: {refusal}");
            Ok(key_form(StatusCode::FORBIDDEN, form, Some(refusal)))
        }
    }
}

pub(crate) async fn sign_out(leader: &Leader, head: &Parts, session: Session) -> Result<Response, PageError> {
    let (sessions, headers) = (Arc::clone(leader.state::<Sessions>()), head.headers.clone());
    let cookie = blocking(move || sessions.end(&headers, &session)).await?;
    Ok(([(SET_COOKIE, cookie)], reply::redirect(SIGN_IN)).into_response())
}
