//! Sends one task's output over a connection of its own, no faster than the peer reads it.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{SinkExt, StreamExt};
use stowline_model::link::{LogFrame, LogLine};
use stowline_model::observation::{ContainerStatus, TaskObservation};
use stowline_runtime::{Error, Position};
use tokio::sync::{Semaphore, mpsc, watch};
use tokio::time::{sleep, timeout};
use tokio_tungstenite::tungstenite::Message;

use super::operations::Target;
use super::task::Handle;
use crate::link::{Endpoint, Socket, encode};

pub(super) const MAX_STREAMS: usize = 64;
/// Escaping can make text six times as long, and a frame must stay below the message limit.
const FRAME_TEXT_BYTES: usize = 64 << 10;
const FRAME_LINES: usize = 256;
/// Bounds the dial and the closing handshake. An idle stream is pinged this often, so that a peer
/// that has gone without a word is found out.
const PATIENCE: Duration = Duration::from_secs(30);
const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// A task that the node does not have gets a stream without frames.
pub(super) async fn serve(endpoint: Endpoint, ticket: String, task: Option<Handle>, streams: Arc<Semaphore>) {
    let permit = streams.try_acquire();
    let socket = match timeout(PATIENCE, endpoint.dial_stream(&ticket)).await {
        Ok(Ok(socket)) => socket,
        Ok(Err(problem)) => return tracing::debug!("cannot open a log stream: {problem}"),
        Err(_) => return tracing::debug!("the server did not take a log stream"),
    };
    let (frames, outgoing) = mpsc::channel(1);
    let admitted = permit.is_ok();
    let produce = async move {
        let Some(task) = task else { return };
        let followers = task.targets.iter().map(|target| {
            let container = target.context.spec.containers.get(target.context.index);
            let name = container.map(|container| container.name.clone()).unwrap_or_default();
            Follower { name, target, frames: &frames }.run(task.observation.clone(), admitted)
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
async fn deliver(socket: Socket, mut frames: mpsc::Receiver<LogFrame>) {
    let (mut sink, mut stream) = socket.split();
    let write = async {
        loop {
            let message = match timeout(PATIENCE, frames.recv()).await {
                Ok(Some(frame)) => encode(&frame).ok()?,
                Ok(None) => break,
                Err(_) => Message::Ping(Default::default()),
            };
            sink.send(message).await.ok()?;
        }
        sink.send(Message::Close(None)).await.ok()?;
        // Hanging up before the peer has answered could reset the connection under unread frames.
        sleep(PATIENCE).await;
        Some(())
    };
    let read =
        async { while stream.next().await.is_some_and(|frame| frame.is_ok_and(|it| !it.is_close())) {} };
    tokio::select! {
        _ = write => {}
        () = read => {}
    }
}

struct Follower<'a> {
    name: String,
    target: &'a Target,
    frames: &'a mpsc::Sender<LogFrame>,
}

impl Follower<'_> {
    async fn run(self, observation: watch::Receiver<TaskObservation>, admitted: bool) {
        let problem = match admitted {
            true => self.follow(observation).await.err().map(|error| error.to_string()),
            false => Some(format!("the node already has {MAX_STREAMS} log streams open")),
        };
        let _ = self.frames.send(LogFrame::End { container: self.name, problem }).await;
    }

    async fn follow(&self, mut observation: watch::Receiver<TaskObservation>) -> Result<(), Error> {
        let index = self.target.context.index;
        let (mut position, mut runs_read) = (Position::default(), 0);
        loop {
            let has_news = |task: &TaskObservation| {
                task.containers.get(index).is_some_and(|container| match container.status {
                    ContainerStatus::Pending => false,
                    ContainerStatus::Running => container.restarts >= runs_read,
                    ContainerStatus::Stopped => true,
                })
            };
            let seen = observation.wait_for(has_news).await.map(|task| task.containers[index].clone());
            let seen = seen.map_err(|_| Error::Missing)?;
            if seen.timeline.started_at.is_none() {
                return Ok(());
            }
            match self.read(&mut position).await {
                Ok(()) if seen.status == ContainerStatus::Stopped => return Ok(()),
                Ok(()) => runs_read = seen.restarts + 1,
                Err(Error::Unreachable(_)) => sleep(RETRY_PAUSE).await,
                Err(error) => return Err(error),
            }
        }
    }

    /// Until the container is not running and every line so far has been handed on.
    async fn read(&self, position: &mut Position) -> Result<(), Error> {
        let mut output =
            self.target.runtime.output(&self.target.context, *position).ready_chunks(FRAME_LINES);
        while let Some(chunk) = output.next().await {
            let (mut lines, mut bytes, mut result) = (Vec::new(), 0, Ok(()));
            for item in chunk {
                match item {
                    Ok((line, after)) => {
                        *position = after;
                        bytes += line.text.len();
                        lines.push(line);
                    }
                    Err(error) => result = Err(error),
                }
                if bytes >= FRAME_TEXT_BYTES {
                    self.send(std::mem::take(&mut lines)).await;
                    bytes = 0;
                }
            }
            self.send(lines).await;
            result?;
        }
        Ok(())
    }

    async fn send(&self, lines: Vec<LogLine>) {
        if !lines.is_empty() {
            let _ = self.frames.send(LogFrame::Lines { container: self.name.clone(), lines }).await;
        }
    }
}
