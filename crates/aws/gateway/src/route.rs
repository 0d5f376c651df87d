//! The table of operations. Each line states who may call an operation, and what its request acts on.

use axum::body::Body;
use futures_util::future::BoxFuture;
use serde::Serialize;
use stowline_wire::Api;
use stowline_wire::stowline::access::Role;

use crate::{ApiError, Caller, Leader};

/// The access says what an operation does, which decides the role that it needs and whether it is audited.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Read,
    /// The operation changes nothing, but returns a secret's value.
    Reveal,
    /// The operation adds data such as log lines, and an audit entry for each batch would drown the rest.
    Ingest,
    Deploy,
    /// The operation changes nothing, but only an admin may see the answer.
    Inspect,
    Admin,
}

impl Access {
    pub fn least_role(self) -> Role {
        match self {
            Self::Read => Role::ReadOnly,
            Self::Reveal | Self::Ingest | Self::Deploy => Role::Deployer,
            Self::Inspect | Self::Admin => Role::Admin,
        }
    }

    pub(crate) fn is_audited(self) -> bool {
        match self {
            Self::Read | Self::Ingest | Self::Inspect => false,
            Self::Reveal | Self::Deploy | Self::Admin => true,
        }
    }
}

/// The scope says what an operation means for a key that is limited to some clusters.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    /// The request names at least one resource, and each one that is in a cluster must be in one of the
    /// key's.
    Cluster,
    /// The request may also name no resource, since it acts on what all clusters use.
    Shared,
    /// The operation reaches beyond any one cluster, so such a key may not call it.
    Global,
}

type Handler =
    for<'a> fn(&'a Leader, &'a Caller, &'static Route, &'a [u8]) -> BoxFuture<'a, Result<Body, ApiError>>;

pub struct Route {
    pub api: &'static Api,
    pub name: &'static str,
    pub access: Access,
    pub scope: Scope,
    /// Use [`Caller::call`] to run it.
    pub handler: Handler,
}

impl Route {
    /// Returns the action as IAM writes it, such as `ecs:RunTask`.
    pub fn action(&self) -> String {
        format!("{}:{}", self.api.name, self.name)
    }
}

/// A handler may return its operation's reply, or a [`Streamed`] body.
pub trait Answer<Reply> {
    fn into_body(self) -> Result<Body, ApiError>;
}

pub struct Streamed(pub Body);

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

/// Writes a list of [`Route`]s. Each line has the form
///
/// ```text
/// Deploy Cluster ecs::RunTaskRequest [cluster: CLUSTER, task_definition: DEFINITION, count] => launch::run,
/// ```
///
/// It gives an [`Access`], a [`Scope`], the request's type, its fields that say what it acts on, and an
/// `async fn(&Leader, &Caller, Request)`. A field with a [`Kind`](crate::resource::Kind) names resources, and the
/// permission is checked against those. The audit log shows all the listed fields, so none may hold a secret.
#[macro_export]
macro_rules! routes {
    ($($access:ident $scope:ident $request:ty [$($($field:tt).+ $(: $kind:expr)?),*] => $handler:path,)*) => {&[$(
        $crate::Route {
            api: <$request as stowline_wire::Operation>::API,
            name: <$request as stowline_wire::Operation>::NAME,
            access: $crate::route::Access::$access,
            scope: $crate::route::Scope::$scope,
            handler: |leader, caller, route, body| Box::pin(async move {
                let request = $crate::input::parse::<$request>(caller, body);
                caller.authorize(leader, route, &|| {
                    let _request = request.as_ref().map_err(Clone::clone)?;
                    Ok(vec![$(
                        $crate::resource::Member::new(stringify!($($field).+), &_request.$($field).+)$(.of_kind($kind))?
                    ),*])
                })?;
                let reply = $handler(leader, caller, request?).await?;
                $crate::route::Answer::<<$request as stowline_wire::Operation>::Reply>::into_body(reply)
            }),
        },
    )*]};
}
