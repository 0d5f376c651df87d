//! A WebSocket that holds a few KiB while it is idle, since there is one for each node.
//!
//! The library's buffers grow to the largest message that has passed, and never shrink. A node's whole
//! desired set is tens of KiB, so messages are written past them. Agents keep their reports short.

use std::time::Duration;

use axum::extract::ws::WebSocketUpgrade;
use axum::extract::{FromRequestParts, Request};
use axum::response::{IntoResponse, Response};
use futures_util::{SinkExt, StreamExt};
use http::StatusCode;
use hyper::upgrade::{OnUpgrade, Upgraded};
use hyper_util::rt::TokioIo;
use stowline_model::link::{MAX_AGENT_MESSAGE_BYTES, ServerMessage, USUAL_AGENT_MESSAGE_BYTES};
use tokio::io::AsyncWriteExt;
use tokio::time::timeout;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::handshake::server::create_response_with_body;
use tokio_tungstenite::tungstenite::protocol::frame::Frame;
use tokio_tungstenite::tungstenite::protocol::frame::coding::{Data, OpCode};
use tokio_tungstenite::tungstenite::protocol::{Role, WebSocketConfig};

const SEND_TIMEOUT: Duration = Duration::from_secs(30);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct Socket(WebSocketStream<TokioIo<Upgraded>>);

/// Answers the handshake. `serve` runs in a task of its own once the answer has gone out.
pub(super) async fn accept<F: Future<Output = ()> + Send>(
    request: Request,
    serve: impl FnOnce(Socket) -> F + Send + 'static,
) -> Response {
    let reply = create_response_with_body(&request, Default::default);
    let (mut head, _) = request.into_parts();
    let upgrade = head.extensions.get::<OnUpgrade>().cloned();
    // Axum's extractor runs only so that a bad handshake is refused here as on every other route.
    if let Err(refusal) = WebSocketUpgrade::from_request_parts(&mut head, &()).await {
        return refusal.into_response();
    }
    let (Ok(reply), Some(upgrade)) = (reply, upgrade) else { return StatusCode::BAD_REQUEST.into_response() };
    let config = WebSocketConfig::default()
        .read_buffer_size(USUAL_AGENT_MESSAGE_BYTES)
        .write_buffer_size(0)
        .max_frame_size(Some(MAX_AGENT_MESSAGE_BYTES))
        .max_message_size(Some(MAX_AGENT_MESSAGE_BYTES));
    tokio::spawn(async move {
        if let Ok(stream) = upgrade.await {
            let socket =
                WebSocketStream::from_raw_socket(TokioIo::new(stream), Role::Server, Some(config)).await;
            serve(Socket(socket)).await;
        }
    });
    reply
}

impl Socket {
    /// Returns the next message, or `None` once the connection has ended. It is safe to cancel.
    pub(super) async fn receive(&mut self) -> Option<Message> {
        self.0.next().await?.ok().filter(|message| !message.is_close())
    }

    /// Sends the messages in one write. After `false`, half a message may have gone, so the socket must be
    /// dropped.
    pub(super) async fn send(&mut self, messages: &[Box<ServerMessage>]) -> bool {
        let mut bytes = Vec::new();
        for message in messages {
            let frame =
                serde_json::to_vec(message).map(|text| Frame::message(text, OpCode::Data(Data::Text), true));
            if !frame.is_ok_and(|frame| frame.format(&mut bytes).is_ok()) {
                return false;
            }
        }
        let write = async {
            // A pong may be half written.
            self.0.flush().await.ok()?;
            self.0.get_mut().write_all(&bytes).await.ok()?;
            self.0.get_mut().flush().await.ok()
        };
        matches!(timeout(SEND_TIMEOUT, write).await, Ok(Some(())))
    }

    pub(super) async fn close(&mut self) {
        let _ = timeout(CLOSE_TIMEOUT, self.0.send(Message::Close(None))).await;
    }
}
