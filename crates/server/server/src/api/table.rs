//! Every operation that is served, with who may call it.

use axum::body::Body;
use futures_util::future::BoxFuture;
use serde::Serialize;

use super::Api;
use crate::error::ApiError;

/// The least that a key must be trusted with.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Need {
    Read,
    /// Changes nothing, but gives a secret's value.
    Reveal,
    Deploy,
    Admin,
}

/// What an operation means for a key that is limited to some clusters.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Scope {
    /// It acts on the clusters that its `cluster` member and its ARNs name.
    Cluster,
    /// It acts on what all clusters use, and any key may call it.
    Shared,
    /// It reaches beyond any one cluster, so such a key may not call it.
    Global,
}

type Handler = for<'a> fn(&'a Api, &'a [u8]) -> BoxFuture<'a, Result<Body, ApiError>>;

pub(crate) struct Route {
    pub(crate) prefix: &'static str,
    pub(crate) name: &'static str,
    pub(crate) need: Need,
    pub(crate) scope: Scope,
    pub(crate) handler: Handler,
    /// The request as its handler will understand it.
    pub(crate) members: fn(&[u8]) -> Result<serde_json::Value, ApiError>,
}

impl Route {
    /// What comes before its name in the audit log, the server's log and the metrics.
    pub(crate) fn api(&self) -> &'static str {
        match self.prefix {
            stowline_wire::EXTENSION_PREFIX => "stowline",
            prefix => stowline_wire::service(prefix).0,
        }
    }
}

/// What a handler may return: its operation's reply, or a [`Streamed`] body.
pub(crate) trait Answer<Reply> {
    fn into_body(self) -> Result<Body, ApiError>;
}

pub(crate) struct Streamed(pub(crate) Body);

impl<Reply: Serialize> Answer<Reply> for Reply {
    fn into_body(self) -> Result<Body, ApiError> {
        Ok(serde_json::to_vec(&self)?.into())
    }
}

impl<Reply: Serialize> Answer<Reply> for Streamed {
    fn into_body(self) -> Result<Body, ApiError> {
        Ok(self.0)
    }
}

/// Each line is a [`Need`], a [`Scope`], a request type, and `async fn(&Api, Request)`.
macro_rules! routes {
    ($($need:ident $scope:ident $request:ty => $handler:path,)*) => {[$(
        $crate::api::table::Route {
            prefix: <$request as stowline_wire::Operation>::PREFIX,
            name: <$request as stowline_wire::Operation>::NAME,
            need: $crate::api::table::Need::$need,
            scope: $crate::api::table::Scope::$scope,
            members: |body| Ok(serde_json::to_value($crate::api::input::parse::<$request>(body)?)?),
            handler: |api, body| Box::pin(async move {
                let reply = $handler(api, $crate::api::input::parse::<$request>(body)?).await?;
                $crate::api::table::Answer::<<$request as stowline_wire::Operation>::Reply>::into_body(reply)
            }),
        },
    )*]};
}
pub(crate) use routes;

pub(crate) fn all() -> impl Iterator<Item = &'static Route> {
    [
        super::ROUTES,
        super::capacity::ROUTES,
        crate::access::ROUTES,
        crate::backup::ROUTES,
        crate::console::ROUTES,
        crate::exec::ROUTES,
        crate::groups::ROUTES,
        crate::insight::ROUTES,
        crate::logs::ROUTES,
        crate::metrics::ROUTES,
        crate::secrets::ROUTES,
        crate::vault::rotation::ROUTES,
    ]
    .into_iter()
    .flatten()
}

/// The target prefix and name of every operation that is served.
pub fn operations() -> impl Iterator<Item = (&'static str, &'static str)> {
    all().map(|route| (route.prefix, route.name))
}

pub(crate) fn find(target: &str) -> Result<&'static Route, ApiError> {
    let (prefix, name) = target.split_once('.').unwrap_or_default();
    all().find(|route| (route.name, route.prefix) == (name, prefix)).ok_or_else(|| {
        if stowline_wire::service(prefix).1.contains(&name) {
            ApiError::unsupported(format!("Stowline does not support {name}."))
        } else {
            ApiError::new(
                "UnknownOperationException",
                format!("X-Amz-Target names no known operation: {target:?}."),
            )
        }
    })
}
