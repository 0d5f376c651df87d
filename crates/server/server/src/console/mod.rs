//! The web console.
//!
//! It is a client of the route table: all that a page reads or changes is an operation, called with the
//! visitor's key. So it holds no rule about who may do what. A GET never changes anything.

mod actions;
mod fields;
mod hosts;
mod layout;
mod links;
mod pages;
mod paging;
mod pictures;
mod reply;
mod sessions;
pub mod shapes;
mod sign_in;
mod visit;
mod widgets;
mod words;

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::response::Response;
use axum::routing::any;
use axum::{Extension, Router};
use http::request::Parts;
use http::{Method, StatusCode};

use self::fields::Fields;
pub(crate) use self::hosts::Hosts;
use self::links::Links;
use self::reply::Problem;
use self::sessions::Sessions;
use self::visit::Visit;
use crate::api::table::{Route, routes};
use crate::api::{Api, Fixtures};
use crate::listener::Source;
use crate::programs::Programs;
use crate::{access, credentials};

pub const PATH: &str = "/console";
const MAX_FORM_BYTES: usize = 16 << 10;

pub(crate) const ROUTES: &[Route] = &routes! {
    Read Shared shapes::CreateConsoleLink => links::create,
};

/// What the console keeps for one term.
pub(crate) struct Console {
    sessions: Arc<Sessions>,
    links: Links,
    programs: Arc<Programs>,
}

impl Console {
    /// Blocks.
    pub(crate) fn open(fixtures: &Fixtures) -> Result<Self, credentials::Error> {
        Ok(Self {
            sessions: Arc::new(Sessions::load(Arc::clone(&fixtures.credentials))?),
            links: Links::default(),
            programs: Arc::clone(&fixtures.programs),
        })
    }
}

pub(crate) fn router() -> Router<Arc<Api>> {
    Router::new()
        .route(PATH, any(serve))
        .route(&format!("{PATH}/"), any(serve))
        .route(&format!("{PATH}/{{*page}}"), any(serve))
}

/// For a browser that was given only the server's address.
pub(crate) async fn entrance() -> Response {
    reply::redirect(PATH)
}

async fn serve(
    State(api): State<Arc<Api>>,
    Extension(source): Extension<Source>,
    request: Request,
) -> Response {
    // In a task of its own, an action runs to its end even if the browser hangs up.
    let outcome = tokio::spawn(async move { admit(&api, source, request).await }).await;
    let fault = |_| Err(Problem::new(StatusCode::INTERNAL_SERVER_ERROR, "The server met an internal fault."));
    reply::guarded(outcome.unwrap_or_else(fault).unwrap_or_else(layout::bare_problem))
}

fn segments(head: &Parts) -> Vec<&str> {
    head.uri.path().split('/').filter(|segment| !segment.is_empty()).skip(1).collect()
}

async fn admit(api: &Api, source: Source, request: Request) -> Result<Response, Problem> {
    let (head, body) = request.into_parts();
    let form = match head.method {
        Method::GET | Method::HEAD => None,
        Method::POST => {
            let form = Fields::parse(&api.admission.receive(body, MAX_FORM_BYTES).await?.bytes);
            hosts::check_origin(&head.headers)?;
            Some(form)
        }
        _ => return Ok(reply::wrong_method()),
    };
    let path = segments(&head);
    if let (["assets", name], None) = (&path[..], &form) {
        return reply::asset(name);
    }
    api.engine.reloaded().await;
    if path == ["sign-in"] {
        return match form {
            None => Ok(sign_in::page(&head)),
            Some(form) => sign_in::submit(api, &head, source, &form),
        };
    }
    let [sessions::SEGMENT, id, path @ ..] = &path[..] else { return Ok(sign_in::detour(&head, "", &path)) };
    let session = api.console.sessions.find(api, &head.headers, id)?;
    let key = session.as_ref().map(|session| access::find(api, &session.key)).transpose()?.flatten();
    let (Some(session), Some((key, _))) = (session, key) else { return Ok(sign_in::detour(&head, id, path)) };
    if let Some(form) = &form {
        session.check_form(form)?;
        if path == ["sign-out"] {
            return sign_in::leave(api, &head, session).await;
        }
    }
    let _place = api.admission.enter()?;
    let (cluster, rest) = match path {
        ["clusters", cluster, rest @ ..] => (Some(*cluster), rest),
        rest => (None, rest),
    };
    let visit = Visit::begin(api, key, session, source, &head, cluster).await?;
    let outcome = match (cluster, &form) {
        (None, None) if rest.is_empty() => Ok(reply::redirect(&visit.url(""))),
        (None, _) => Err(Problem::no_page()),
        (Some(_), None) => pages::show(&visit, rest).await,
        (Some(_), Some(form)) => actions::perform(&visit, rest, form).await,
    };
    Ok(outcome.unwrap_or_else(|problem| layout::problem(&visit, problem)))
}
