//! Keeps other sites out. The `Host` check stops one that points its own name at this server, and the
//! `Origin` check stops one that posts a form here.

use std::net::IpAddr;

use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use http::header::{HOST, ORIGIN};
use http::uri::Authority;
use http::{HeaderMap, StatusCode};

use crate::PATH;
use crate::reply::{self, PageError};

pub(crate) fn authority(headers: &HeaderMap) -> Option<Authority> {
    headers
        .get(HOST)?
        .to_str()
        .ok()?
        .parse()
        .ok()
        .filter(|authority: &Authority| !authority.as_str().contains('@'))
}

/// Tells whether `name`, which may be a certificate's wildcard, covers `host`.
fn covers(name: &str, host: &str) -> bool {
    let (name, host) = (name.trim_end_matches('.'), host.trim_end_matches('.'));
    match name.strip_prefix("*.") {
        Some(parent) => host.split_once('.').is_some_and(|(_, rest)| rest.eq_ignore_ascii_case(parent)),
        None => name.eq_ignore_ascii_case(host),
    }
}

/// Answers a request for the console under a name that is not one of `own_names`. Only the server that a browser
/// reached can judge that, since a leader does not know its followers' names.
pub fn refuse_unknown_host(request: &Request, own_names: impl FnOnce() -> Vec<String>) -> Option<Response> {
    // No site can rebind an address, or `localhost`.
    let is_own = |host: &str| {
        host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
            || ["localhost", "*.localhost"].iter().any(|name| covers(name, host))
            || own_names().iter().any(|name| covers(name, host))
    };
    let advice = "The console does not answer to this host name. Use the server's IP address, or start \
                  it with an --advertise-url that has the name.\n";
    let is_known = || authority(request.headers()).is_some_and(|authority| is_own(authority.host()));
    (request.uri().path().starts_with(PATH) && !is_known())
        .then(|| reply::with_security_headers((StatusCode::MISDIRECTED_REQUEST, advice).into_response()))
}

fn origin(headers: &HeaderMap) -> Option<(&str, &str)> {
    headers.get(ORIGIN)?.to_str().ok()?.split_once("://")
}

/// Tells whether the browser used HTTPS. Its `Origin` decides, since the leader cannot see how a follower or
/// a proxy was reached.
pub(crate) fn is_secure(headers: &HeaderMap) -> bool {
    origin(headers).is_some_and(|(scheme, _)| scheme == "https")
}

pub(crate) fn check_origin(headers: &HeaderMap) -> Result<(), PageError> {
    match (origin(headers), authority(headers)) {
        (Some((_, from)), Some(own)) if own == *from => Ok(()),
        _ => Err(PageError::new(
            StatusCode::FORBIDDEN,
            "The form did not come from this console: its Origin is not its Host. Nothing was done.",
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wildcard_covers_one_label() {
        assert!(covers("*.lab.example", "One.Lab.Example."));
        for other in ["lab.example", "a.b.lab.example", "a.lab.example.net", "alab.example"] {
            assert!(!covers("*.lab.example", other), "{other}");
        }
    }
}
