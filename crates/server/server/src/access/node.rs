//! Knows a node by its key, on the routes that only nodes may use.

use std::sync::Arc;

use axum::extract::FromRequestParts;
use http::StatusCode;
use http::header::AUTHORIZATION;
use http::request::Parts;
use stowline_model::id::InstanceId;

use crate::api::Api;
use crate::secret;

/// The registered node that sent the request.
pub(crate) struct Node(pub(crate) InstanceId);

impl FromRequestParts<Arc<Api>> for Node {
    type Rejection = (StatusCode, &'static str);

    async fn from_request_parts(head: &mut Parts, api: &Arc<Api>) -> Result<Self, Self::Rejection> {
        let refused = (StatusCode::UNAUTHORIZED, "this route needs the key of a registered node\n");
        let key = head.headers.get(AUTHORIZATION).and_then(|it| it.as_bytes().strip_prefix(b"Bearer "));
        let digest = secret::digest(key.ok_or(refused)?);
        let found = api.engine.view(|control, _| control.instance_with_key(&digest)).await;
        found
            .map_err(|_| (StatusCode::SERVICE_UNAVAILABLE, "the store is not available\n"))?
            .map(Self)
            .ok_or(refused)
    }
}
