//! Serves one agent's WebSocket.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::ws::{Message, WebSocket, WebSocketUpgrade};
use stowline_control::{Greeting, LinkId};
use stowline_model::id::InstanceId;
use stowline_model::link::{
    AgentMessage, Hello, MAX_AGENT_MESSAGE_BYTES, MISSED_HEARTBEATS, PROTOCOL_VERSION, Refusal, RefusalCode,
    ServerMessage, Welcome,
};
use stowline_model::time::Timestamp;
use stowline_wire::ecs::Tag;
use tokio::time::{Instant, sleep_until, timeout};

use crate::api::Api;
use crate::hub::Inbox;
use crate::{now, secret};

const HELLO_TIMEOUT: Duration = Duration::from_secs(10);
const SEND_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_HEARTBEAT: Duration = Duration::from_secs(10);
/// The library's default of 128 KiB would be over a gigabyte for 10,000 links.
const READ_BUFFER_BYTES: usize = 2048;

pub(crate) fn limited(upgrade: WebSocketUpgrade) -> WebSocketUpgrade {
    upgrade
        .read_buffer_size(READ_BUFFER_BYTES)
        .write_buffer_size(0)
        .max_frame_size(MAX_AGENT_MESSAGE_BYTES)
        .max_message_size(MAX_AGENT_MESSAGE_BYTES)
}

/// Silence is noticed by half of `lost_after`, which leaves the other half for dialling again.
pub(crate) fn heartbeat(lost_after: Duration) -> Duration {
    (lost_after / (2 * MISSED_HEARTBEATS)).min(MAX_HEARTBEAT)
}

async fn send(socket: &mut WebSocket, message: &ServerMessage) -> bool {
    let Ok(text) = serde_json::to_string(message) else { return false };
    matches!(timeout(SEND_TIMEOUT, socket.send(Message::text(text))).await, Ok(Ok(())))
}

fn invalid(message: impl ToString) -> Refusal {
    Refusal { code: RefusalCode::Invalid, message: message.to_string() }
}

fn greeting(text: &str) -> Result<Greeting, Refusal> {
    let Hello { protocol, key, token, cluster, store, facts } = match serde_json::from_str(text) {
        Ok(AgentMessage::Hello(hello)) => *hello,
        Ok(_) => return Err(invalid("the first message must be a hello")),
        Err(error) => return Err(invalid(format!("the hello cannot be read: {error}"))),
    };
    if !(1..=PROTOCOL_VERSION).contains(&protocol) {
        return Err(invalid(format!(
            "the agent speaks link protocol {protocol} and the server at most {PROTOCOL_VERSION}; upgrade the server first"
        )));
    }
    if !(32..=128).contains(&key.len()) {
        return Err(invalid("a node key has 32 to 128 characters"));
    }
    let tags =
        facts.tags.iter().map(|(key, value)| Tag { key: Some(key.clone()), value: Some(value.clone()) });
    stowline_definition::validate_tags(&tags.collect::<Vec<_>>()).map_err(invalid)?;
    let token_digest = token.map(|token| secret::digest(stowline_trust::token::credential(&token)));
    Ok(Greeting { key_digest: secret::digest(key), token_digest, cluster, store, facts })
}

async fn admit(api: &Api, link: LinkId, hello: &str) -> Result<Welcome, Refusal> {
    let greeting = greeting(hello)?;
    let admitted = api.engine.decide(|control, now| {
        let store = control.identity().clone();
        let instance = control.connect(link, greeting, now)?;
        Ok(Welcome {
            protocol: PROTOCOL_VERSION,
            store,
            instance: instance.id,
            cluster: instance.cluster.clone(),
            region: api.arns.region.clone(),
            task_arn_prefix: api.arns.task(&instance.cluster, ""),
            heartbeat_milliseconds: api.heartbeat.as_millis() as u64,
        })
    });
    admitted.await.map_err(|error| Refusal { code: RefusalCode::Unavailable, message: error.to_string() })?
}

pub(crate) async fn serve(api: Arc<Api>, mut socket: WebSocket) {
    let Ok(Some(Ok(Message::Text(hello)))) = timeout(HELLO_TIMEOUT, socket.recv()).await else { return };
    let (link, inbox) = api.engine.hub.open();
    // Boxed, so that the handshake's large state is not carried for the life of the link.
    match Box::pin(admit(&api, link, &hello)).await {
        Ok(welcome) => {
            drop(hello);
            let instance = welcome.instance;
            tracing::debug!(%instance, "an agent connected");
            let mut last_heard = now();
            if send(&mut socket, &ServerMessage::Welcome(welcome)).await {
                last_heard = relay(&api, &mut socket, link, instance, inbox).await;
            }
            tracing::debug!(%instance, "an agent disconnected");
            drop(api.engine.decide(|control, _| control.disconnect(link, instance, last_heard)));
        }
        Err(refusal) => {
            tracing::warn!("refused an agent: {:.300}", refusal.message.escape_debug().to_string());
            send(&mut socket, &ServerMessage::Refused(refusal)).await;
        }
    }
    api.engine.hub.close(link);
    let _ = timeout(HELLO_TIMEOUT, socket.send(Message::Close(None))).await;
}

/// Returns when the agent was last heard.
async fn relay(
    api: &Api,
    socket: &mut WebSocket,
    link: LinkId,
    instance: InstanceId,
    mut inbox: Inbox,
) -> Timestamp {
    let mut heard = Instant::now();
    loop {
        let received = tokio::select! {
            // What the agent sent counts first, in case it is this process that was held up.
            biased;
            received = socket.recv() => received,
            message = inbox.recv() => {
                let Some(message) = message else { break };
                if matches!(*message, ServerMessage::Refused(Refusal { code: RefusalCode::Displaced, .. })) {
                    tracing::warn!(%instance, "a second connection with this node's key displaced the first");
                }
                if send(socket, &message).await { continue } else { break }
            }
            () = sleep_until(heard + api.heartbeat * MISSED_HEARTBEATS) => break,
        };
        let text = match received {
            Some(Ok(Message::Close(_)) | Err(_)) | None => break,
            Some(Ok(Message::Text(text))) => Some(text),
            Some(Ok(Message::Ping(_) | Message::Pong(_) | Message::Binary(_))) => None,
        };
        heard = Instant::now();
        match text.map(|text| serde_json::from_str(&text)) {
            Some(Ok(AgentMessage::Reports { reports })) => {
                drop(api.engine.decide(|control, now| control.report(link, instance, reports, now)));
            }
            Some(Ok(AgentMessage::Leave)) => {
                drop(api.engine.decide(|control, now| control.leave(link, instance, now)))
            }
            Some(Ok(AgentMessage::Hello(_) | AgentMessage::Unknown)) | None => {}
            Some(Err(error)) => {
                tracing::warn!(%instance, "dropped a link after a message that cannot be read: {error}");
                break;
            }
        }
    }
    now().before(heard.elapsed())
}
