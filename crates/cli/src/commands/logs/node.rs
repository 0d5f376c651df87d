//! Reads output that only the container's node has. Each connection starts from the oldest line there.

use std::collections::VecDeque;
use std::time::Instant;

use anyhow::{Context, Result, anyhow};
use futures_util::{StreamExt, TryStreamExt};
use http_body_util::BodyExt;
use stowline_model::link::{LogFrame, LogLine, MAX_AGENT_MESSAGE_BYTES, OutputStream};
use stowline_model::stream::{LogMark, gap_notice};
use stowline_model::time::Timestamp;
use stowline_wire::stowline::logs::StoredLine;
use stowline_wire::stowline::tasks::FollowTaskLogs;
use tokio::time::{sleep, timeout};
use tokio_util::codec::{FramedRead, LinesCodec};
use tokio_util::io::StreamReader;

use super::reader::{Item, RECONNECT_TIMEOUT, RETRY_PAUSE, Reader};

/// What has been passed on, over all connections.
#[derive(Default)]
struct Progress {
    /// For each stream, the time of its latest line and how many lines had that time.
    passed: [(Timestamp, usize); 2],
    /// The last lines so far, which `--tail` holds back until the reader has caught up.
    held: VecDeque<StoredLine>,
    caught_up: bool,
    /// When a connection last worked.
    last_connected: Option<Instant>,
}

impl Progress {
    /// Whether the line has not been passed on yet. `read` is like `passed`, but for this connection.
    fn is_new(&mut self, read: &mut [(Timestamp, usize); 2], line: &LogLine) -> bool {
        let stream = usize::from(line.stream == OutputStream::Stderr);
        let (at, count) = read[stream];
        read[stream] = if line.at > at { (line.at, 1) } else { (at, count + 1) };
        let is_new = read[stream] > self.passed[stream];
        self.passed[stream] = self.passed[stream].max(read[stream]);
        is_new
    }
}

impl Reader {
    pub(super) async fn read_node(&self) -> Result<()> {
        if !self.container.started && !self.follow && !self.container.stored {
            return Ok(());
        }
        let mut progress = Progress::default();
        let outcome = loop {
            match self.connect(&mut progress).await {
                Ok(outcome) => break outcome,
                Err(_)
                    if self.follow
                        && progress
                            .last_connected
                            .is_some_and(|last_connected| last_connected.elapsed() < RECONNECT_TIMEOUT) =>
                {
                    sleep(RETRY_PAUSE).await;
                }
                Err(error) => break Err(error.context("it is kept only on the task's node")),
            }
        };
        self.catch_up(&mut progress).await;
        if self.optional { Ok(()) } else { outcome }
    }

    async fn catch_up(&self, progress: &mut Progress) {
        if !std::mem::replace(&mut progress.caught_up, true) {
            self.send(Item::Lines(std::mem::take(&mut progress.held).into())).await;
            self.send(Item::CaughtUp).await;
        }
    }

    async fn pass(&self, progress: &mut Progress, lines: Vec<StoredLine>) {
        match self.tail.filter(|_| !progress.caught_up) {
            Some(tail) => {
                progress.held.extend(lines);
                progress.held.drain(..progress.held.len().saturating_sub(tail as usize));
            }
            None => self.send(Item::Lines(lines)).await,
        }
    }

    /// Reads one connection. The outer error is the connection's and may be retried; the inner one is final.
    async fn connect(&self, progress: &mut Progress) -> Result<Result<()>> {
        let name = &self.container.name;
        let request = FollowTaskLogs { cluster: Some(self.cluster.clone()), task: self.task.clone() };
        let body = timeout(RECONNECT_TIMEOUT, self.client.stream(&request))
            .await
            .context("the server did not answer")??;
        let bytes = StreamReader::new(body.into_data_stream().map_err(std::io::Error::other));
        let mut frames = FramedRead::new(bytes, LinesCodec::new_with_max_length(MAX_AGENT_MESSAGE_BYTES));
        let (mut read, mut has_task) = (Default::default(), false);
        while self.follow || !progress.caught_up {
            let next = if progress.caught_up {
                Ok(frames.next().await)
            } else {
                timeout(RECONNECT_TIMEOUT, frames.next()).await
            };
            let text = match next {
                Ok(Some(Ok(text))) => text,
                Ok(None) if !has_task => return Ok(Err(anyhow!("its node has cleaned the task up"))),
                Ok(_) => {
                    progress.last_connected = Some(Instant::now());
                    return Err(anyhow!("the connection was lost"));
                }
                Err(_) => return Ok(Err(anyhow!("its node has stopped sending it"))),
            };
            has_task = true;
            match serde_json::from_str(&text)? {
                LogFrame::Lines { container, mut lines } if container == *name => {
                    lines.retain(|line| progress.is_new(&mut read, line) && Some(line.at.0) >= self.since);
                    let stored = |line: LogLine| StoredLine {
                        timestamp: line.at.0,
                        message: line.text,
                        notice: false,
                    };
                    self.pass(progress, lines.into_iter().map(stored).collect()).await;
                }
                LogFrame::End { container, problem } if container == *name => {
                    return Ok(problem.map_or(Ok(()), |problem| Err(anyhow!(problem))));
                }
                LogFrame::Lines { .. } | LogFrame::End { .. } => {}
                LogFrame::Unknown => match serde_json::from_str(&text) {
                    Ok(LogMark::CaughtUp { container }) if container == *name => {
                        self.catch_up(progress).await
                    }
                    Ok(LogMark::Gap { container, lines }) if container == *name => {
                        self.send(Item::Warning(gap_notice(lines))).await;
                    }
                    _ => {}
                },
            }
        }
        Ok(Ok(()))
    }
}
