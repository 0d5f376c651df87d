//! Ends what a key has left open once the key is revoked.
//!
//! Whatever is open looks for its key every second. So it makes no difference how the key went: by a request, by
//! a commit that was in doubt, or with its node.

use std::io;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use futures_util::{FutureExt, StreamExt, stream};
use stowline_model::id::InstanceId;
use stowline_model::shelf::Shelf;
use tokio::time::sleep;

use crate::api::Api;
use crate::error::ApiError;
use crate::sigv4;

const CHECK_INTERVAL: Duration = Duration::from_secs(1);

async fn until(is_revoked: impl Fn() -> bool) {
    loop {
        sleep(CHECK_INTERVAL).await;
        if is_revoked() {
            return;
        }
    }
}

/// Resolves once the access key has been revoked.
pub(crate) fn of_key(api: &Api, id: &str) -> impl Future<Output = ()> + use<> {
    let (engine, first_key, id) = (Arc::clone(&api.engine), Arc::clone(&api.first_key), id.to_owned());
    until(move || {
        !first_key.has_id(&id)
            && engine.peek(|control| control.shelved(Shelf::AccessKeys, &id).is_none()) == Ok(true)
    })
}

/// Resolves once the node has been deregistered.
pub(crate) fn of_node(api: &Api, id: InstanceId) -> impl Future<Output = ()> + use<> {
    let engine = Arc::clone(&api.engine);
    until(move || {
        engine.peek(|control| control.any_instance(id).is_some_and(|it| it.is_registered())) == Ok(false)
    })
}

/// Gives up a request that changes nothing, such as a long poll, when its key is revoked.
pub(super) async fn cut_short(
    api: &Api,
    key: &str,
    reading: impl Future<Output = Result<Body, ApiError>>,
) -> Result<Body, ApiError> {
    tokio::select! {
        biased;
        reply = reading => reply,
        () = of_key(api, key) => Err(sigv4::Error::UnknownKey.into()),
    }
}

/// Breaks off a streamed reply when its key is revoked, so that no client takes it for whole.
pub(super) fn guard_stream(api: &Api, key: &str, reply: Body) -> Body {
    if reply.size_hint().exact().is_some() {
        return reply;
    }
    let (mut revoked, mut chunks) = (Box::pin(of_key(api, key)), Some(reply.into_data_stream()));
    Body::from_stream(stream::poll_fn(move |context| {
        let Some(open) = &mut chunks else { return Poll::Ready(None) };
        if revoked.poll_unpin(context).is_pending() {
            return open.poll_next_unpin(context);
        }
        chunks = None;
        Poll::Ready(Some(Err(axum::Error::new(io::Error::other("its access key was revoked")))))
    }))
}
