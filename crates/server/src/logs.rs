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
use stowline_model::link::ServerMessage;
use tokio::sync::oneshot;

use crate::api::Api;
use crate::error::ApiError;
use crate::extension::FollowTaskLogs;
use crate::secret;

const DIAL_TIMEOUT: Duration = Duration::from_secs(10);

/// The requests that wait for an agent to dial.
#[derive(Default)]
pub(crate) struct Tickets(Mutex<HashMap<String, oneshot::Sender<WebSocket>>>);

impl Tickets {
    /// A ticket works once.
    pub(crate) fn redeem(&self, ticket: &str) -> Option<oneshot::Sender<WebSocket>> {
        self.0.lock().remove(ticket)
    }
}

/// The reply is one JSON `LogFrame` a line, for as long as the task has output.
pub(crate) async fn follow(api: &Api, request: FollowTaskLogs) -> Result<Body, ApiError> {
    let task = api.named_task(request.cluster.as_deref(), &request.task).await?.task;
    let not_connected =
        |why| ApiError::new("TargetNotConnectedException", format!("The task's agent {why}."));
    let link = api.engine.decide(|control, _| control.any_instance(task.instance)?.link()).await?;
    let link = link.ok_or_else(|| not_connected("is not connected"))?;

    let ticket = secret::random_hex::<32>();
    let (sender, socket) = oneshot::channel();
    api.tickets.0.lock().insert(ticket.clone(), sender);
    api.engine.hub.send(link, ServerMessage::OpenLogs { ticket: ticket.clone(), task: task.id });
    let socket = tokio::time::timeout(DIAL_TIMEOUT, socket).await;
    api.tickets.redeem(&ticket);
    let Ok(Ok(socket)) = socket else { return Err(not_connected("did not send its output")) };

    let lines = stream::unfold(socket, |mut socket| async {
        loop {
            match socket.recv().await?.ok()? {
                Message::Text(frame) => return Some((Ok::<_, Infallible>(format!("{frame}\n")), socket)),
                Message::Close(_) => return None,
                Message::Ping(_) | Message::Pong(_) | Message::Binary(_) => {}
            }
        }
    });
    Ok(Body::from_stream(lines.take_until(api.closing.clone().cancelled_owned())))
}
