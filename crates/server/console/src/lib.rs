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
mod sign_in;
mod visit;
mod widgets;
mod words;

use std::io;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::response::Response;
use axum::routing::{any, get};
use axum::{Extension, Router};
use futures_util::future::BoxFuture;
use http::request::Parts;
use http::{Method, StatusCode};
use stowline_gateway::resource::OPTIONAL_CLUSTER;
use stowline_gateway::{BoxError, ClientAddress, Leader, Opening, Route, Service, keys, routes};
use stowline_wire::stowline::console::{CreateConsoleLink, PATH};
use stowline_wire::stowline::programs::Listing;

pub use self::hosts::refuse_unknown_host;
use crate::fields::Fields;
use crate::links::SignInLinks;
use crate::reply::PageError;
use crate::sessions::Sessions;
use crate::visit::Visit;

const MAX_FORM_BYTES: usize = 16 << 10;

/// This function lists the programs that the server hands to new nodes, by platform. The server adds it to
/// its settings.
pub struct ProgramListing(pub Box<dyn Fn() -> BoxFuture<'static, io::Result<Listing>> + Send + Sync>);

pub struct Console;

impl Service for Console {
    fn routes(&self) -> &'static [Route] {
        routes! {
            Read Shared CreateConsoleLink [cluster: OPTIONAL_CLUSTER] => links::create,
        }
    }

    fn http(&self) -> Router<Arc<Leader>> {
        Router::new()
            // A browser may be given only the server's address.
            .route("/", get(async || reply::redirect(PATH)))
            .route(PATH, any(serve))
            .route(&format!("{PATH}/"), any(serve))
            .route(&format!("{PATH}/{{*page}}"), any(serve))
    }

    fn open(&self, Opening { keyring, states, .. }: &mut Opening<'_>) -> Result<(), BoxError> {
        states.insert(Sessions::load(Arc::clone(keyring))?);
        states.insert(SignInLinks::default());
        Ok(())
    }
}

async fn serve(
    State(leader): State<Arc<Leader>>,
    Extension(client): Extension<ClientAddress>,
    request: Request,
) -> Response {
    // In a task of its own, an action runs to its end even if the browser hangs up.
    let outcome = tokio::spawn(async move { handle(&leader, client, request).await }).await;
    let fault =
        |_| Err(PageError::new(StatusCode::INTERNAL_SERVER_ERROR, "The server met an internal fault."));
    reply::with_security_headers(outcome.unwrap_or_else(fault).unwrap_or_else(layout::bare_error_page))
}

fn segments(head: &Parts) -> Vec<&str> {
    head.uri.path().split('/').filter(|segment| !segment.is_empty()).skip(1).collect()
}

async fn handle(leader: &Leader, client: ClientAddress, request: Request) -> Result<Response, PageError> {
    let (head, body) = request.into_parts();
    let form = match head.method {
        Method::GET | Method::HEAD => None,
        Method::POST => {
            let form = Fields::parse(&leader.admission.receive(body, MAX_FORM_BYTES).await?.bytes);
            hosts::check_origin(&head.headers)?;
            Some(form)
        }
        _ => return Ok(reply::wrong_method()),
    };
    let path = segments(&head);
    if let (["assets", name], None) = (&path[..], &form) {
        return reply::asset(name);
    }
    leader.engine.reloaded().await;
    if path == ["sign-in"] {
        return match form {
            None => Ok(sign_in::page(&head)),
            Some(form) => sign_in::submit(leader, &head, client, &form),
        };
    }
    let [sessions::SEGMENT, id, path @ ..] = &path[..] else {
        return Ok(sign_in::redirect_to_form(&head, "", &path));
    };
    let session = leader.state::<Sessions>().find(leader, &head.headers, id)?;
    let key = session.as_ref().map(|session| keys::find(leader, &session.key)).transpose()?.flatten();
    let (Some(session), Some((key, _))) = (session, key) else {
        return Ok(sign_in::redirect_to_form(&head, id, path));
    };
    if let Some(form) = &form {
        session.check_form(form)?;
        if path == ["sign-out"] {
            return sign_in::sign_out(leader, &head, session).await;
        }
    }
    let _permit = leader.admission.enter()?;
    let (cluster, rest) = match path {
        ["clusters", cluster, rest @ ..] => (Some(*cluster), rest),
        rest => (None, rest),
    };
    let visit = Visit::begin(leader, key, session, client, &head, cluster).await?;
    let outcome = match (cluster, &form) {
        (None, None) if rest.is_empty() => Ok(reply::redirect(&visit.url(""))),
        (None, _) => Err(PageError::no_page()),
        (Some(_), None) => pages::show(&visit, rest).await,
        (Some(_), Some(form)) => actions::perform(&visit, rest, form).await,
    };
    Ok(outcome.unwrap_or_else(|error| layout::error_page(&visit, error)))
}
