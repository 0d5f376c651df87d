//! Relays a task's output from its node to a client.
//!
//! The agent is given a ticket over its link and dials a second connection with it, so output never
//! delays a heartbeat. Nothing is buffered here: a slow client slows the reading on the node.

use std::collections::HashMap;
use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use axum::extract::ws::{Message, WebSocket};
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use stowline_control::LinkId;
use stowline_model::id::InstanceId;
use stowline_model::link::ServerMessage;
use tokio::sync::oneshot;

use crate::access::revocation;
use crate::api::Api;
use crate::api::table::Streamed;
use crate::error::ApiError;
use crate::extension::FollowTaskLogs;
use crate::{exec, secret};

const DIAL_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(crate) struct Tickets {
    /// The requests that wait for an agent to dial.
    awaited: Mutex<HashMap<String, oneshot::Sender<WebSocket>>>,
    pub(crate) exec: exec::Sessions,
}

impl Tickets {
    /// A ticket works once.
    pub(crate) fn redeem(&self, ticket: &str) -> Option<oneshot::Sender<WebSocket>> {
        self.awaited.lock().remove(ticket)
    }
}

fn not_connected(why: &str) -> ApiError {
    ApiError::new("TargetNotConnectedException", format!("The task's agent {why}."))
}

pub(crate) async fn link_of(api: &Api, instance: InstanceId) -> Result<LinkId, ApiError> {
    let link = api.engine.view(|control, _| control.any_instance(instance)?.link()).await?;
    link.ok_or_else(|| not_connected("is not connected"))
}

/// Has an agent dial a second connection. `silence` says what it means if the agent does not.
pub(crate) async fn summon(
    api: &Api,
    instance: InstanceId,
    request: impl FnOnce(String) -> ServerMessage,
    silence: &str,
) -> Result<WebSocket, ApiError> {
    let link = link_of(api, instance).await?;
    let ticket = secret::random_hex::<32>();
    let (sender, socket) = oneshot::channel();
    // A caller may have given up before its agent dialled.
    api.tickets.awaited.lock().retain(|_, waiter| !waiter.is_closed());
    api.tickets.awaited.lock().insert(ticket.clone(), sender);
    api.engine.hub.send(link, request(ticket.clone()));
    let socket = tokio::time::timeout(DIAL_TIMEOUT, socket).await;
    api.tickets.redeem(&ticket);
    socket.ok().and_then(Result::ok).ok_or_else(|| not_connected(silence))
}

/// The reply is one JSON `LogFrame` a line, for as long as the task has output.
pub(crate) async fn follow(api: &Api, request: FollowTaskLogs) -> Result<Streamed, ApiError> {
    let task = api.named_task(request.cluster.as_deref(), &request.task).await?.task;
    let open = |ticket| ServerMessage::OpenLogs { ticket, task: task.id };
    let socket = summon(api, task.instance, open, "did not send its output").await?;
    let lines = stream::unfold(socket, |mut socket| async {
        loop {
            match socket.recv().await?.ok()? {
                Message::Text(frame) => return Some((Ok::<_, Infallible>(format!("{frame}\n")), socket)),
                Message::Close(_) => return None,
                Message::Ping(_) | Message::Pong(_) | Message::Binary(_) => {}
            }
        }
    });
    let lines = lines.take_until(revocation::of_node(api, task.instance));
    Ok(Streamed(Body::from_stream(lines.take_until(api.closing.clone().cancelled_owned()))))
}
