//! Sends one task's output over a connection of its own, no faster than the peer reads it.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{SinkExt, StreamExt};
use serde::Serialize;
use stowline_model::link::{LogFrame, LogLine};
use stowline_model::stream::LogMark;
use stowline_runtime::Error;
use stowline_runtime::output::{Lines, Position, Spool};
use tokio::sync::{Semaphore, mpsc};
use tokio::time::{sleep, timeout};
use tokio_tungstenite::tungstenite::Message;

use super::task::Handle;
use crate::host;
use crate::link::{Endpoint, Socket, encode};

pub(super) const MAX_STREAMS: usize = 64;
/// Escaping can make text six times as long, and a frame must stay below the message limit.
const FRAME_TEXT_BYTES: usize = 128 << 10;
/// The dial and the closing handshake each have this time. An idle stream is pinged this often, so that a peer that
/// has silently gone is noticed.
const TIMEOUT: Duration = Duration::from_secs(30);

/// A task that the node does not have gets a stream without frames.
pub(super) async fn serve(endpoint: Endpoint, ticket: String, task: Option<Handle>, streams: Arc<Semaphore>) {
    let permit = streams.try_acquire();
    let socket = match timeout(TIMEOUT, endpoint.dial_stream(&ticket)).await {
        Ok(Ok(socket)) => socket,
        Ok(Err(problem)) => return tracing::debug!("cannot open a log stream: {problem}"),
        Err(_) => return tracing::debug!("the server did not take a log stream"),
    };
    let (frames, outgoing) = mpsc::channel(1);
    let admitted = permit.is_ok();
    let produce = async move {
        let Some(task) = task else { return };
        send(&frames, LogMark::Begun).await;
        let followers = task.targets.iter().map(|target| {
            let container = target.context.spec.containers.get(target.context.index);
            let name = container.map(|container| container.name.clone()).unwrap_or_default();
            Follower { name, frames: &frames }.run(task.runtimes.spools().of(&target.context), admitted)
        });
        join_all(followers).await;
    };
    let mut deliver = std::pin::pin!(deliver(socket, outgoing));
    tokio::select! {
        () = &mut deliver => {}
        () = produce => deliver.await,
    }
}

/// Ends when every frame has been sent or the peer has gone.
async fn deliver(socket: Socket, mut frames: mpsc::Receiver<Message>) {
    let (mut sink, mut stream) = socket.split();
    let write = async {
        loop {
            let message = match timeout(TIMEOUT, frames.recv()).await {
                Ok(Some(frame)) => frame,
                Ok(None) => break,
                Err(_) => Message::Ping(Default::default()),
            };
            sink.send(message).await.ok()?;
        }
        sink.send(Message::Close(None)).await.ok()?;
        // Hanging up before the peer has answered could reset the connection under unread frames.
        sleep(TIMEOUT).await;
        Some(())
    };
    let read = async {
        while stream.next().await.is_some_and(|frame| frame.is_ok_and(|message| !message.is_close())) {}
    };
    tokio::select! {
        _ = write => {}
        () = read => {}
    }
}

async fn send(frames: &mpsc::Sender<Message>, frame: impl Serialize) {
    if let Ok(message) = encode(&frame) {
        let _ = frames.send(message).await;
    }
}

struct Follower<'a> {
    name: String,
    frames: &'a mpsc::Sender<Message>,
}

impl Follower<'_> {
    async fn run(self, spool: Spool, admitted: bool) {
        let problem = match admitted {
            true => self.follow(spool).await.err().map(|error| error.to_string()),
            false => Some(format!("the node already has {MAX_STREAMS} log streams open")),
        };
        send(self.frames, LogFrame::End { container: self.name, problem }).await;
    }

    async fn follow(&self, spool: Spool) -> Result<(), Error> {
        let (mut reader, mut position, began) = (spool.read(), Position::default(), host::now());
        while let Some(found) = reader.next_now(FRAME_TEXT_BYTES).await? {
            // A container may write as fast as this reads.
            let is_present = found.lines.last().is_some_and(|line| line.at > began);
            self.relay(found, &mut position).await;
            if is_present {
                break;
            }
        }
        send(self.frames, LogMark::CaughtUp { container: self.name.clone() }).await;
        while let Some(found) = reader.next(FRAME_TEXT_BYTES).await? {
            self.relay(found, &mut position).await;
        }
        Ok(())
    }

    async fn relay(&self, found: Lines, position: &mut Position) {
        let (start, expected) = (found.start, std::mem::replace(position, found.end()));
        if start != expected {
            let lines = (start.line > expected.line).then(|| start.line - expected.line);
            send(self.frames, LogMark::Gap { container: self.name.clone(), lines }).await;
        }
        let frames = match &found.lines[..] {
            [] => Vec::new(),
            [line] if encode(line).is_ok_and(|message| message.len() > 6 * FRAME_TEXT_BYTES) => halves(line),
            _ => vec![found.lines],
        };
        for lines in frames {
            send(self.frames, LogFrame::Lines { container: self.name.clone(), lines }).await;
        }
    }
}

/// A line of the greatest length does not fit a frame if it is mostly control characters.
fn halves(line: &LogLine) -> Vec<Vec<LogLine>> {
    let (first, second) = line.text.split_at(line.text.floor_char_boundary(line.text.len() / 2));
    [first, second]
        .map(|text| vec![LogLine { at: line.at, stream: line.stream, text: text.to_owned() }])
        .into()
}
