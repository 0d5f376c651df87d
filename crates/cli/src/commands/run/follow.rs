//! Watches a task's state and its output until both have ended.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use futures_util::{StreamExt, TryStreamExt};
use http_body_util::BodyExt;
use stowline_model::link::{LogFrame, LogLine, MAX_AGENT_MESSAGE_BYTES, OutputStream};
use stowline_model::stream::{LogMark, gap_notice};
use stowline_model::time::Timestamp;
use stowline_wire::ecs;
use stowline_wire::stowline::tasks::{DescribeTaskTimeline, FollowTaskLogs, TaskTimeline};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio_util::codec::{FramedRead, LinesCodec};
use tokio_util::io::StreamReader;

use super::view::View;
use crate::client::{Client, Refused};
use crate::system::Interrupts;
use crate::terminal;

const RETRY_PAUSE: Duration = Duration::from_millis(500);
/// How long a server may be unreachable, as in a restart, before `run` gives up on it.
const RECONNECT_TIMEOUT: Duration = Duration::from_secs(60);
/// How long after the task has stopped its node may stay out of reach, before the rest of the output is given up.
const LAST_OUTPUT_WAIT: Duration = Duration::from_secs(5);
/// Programs such as `timeout` send one interrupt twice.
const SAME_INTERRUPT: Duration = Duration::from_millis(300);
const REDRAW: Duration = Duration::from_millis(25);

fn has_stopped(timeline: &TaskTimeline) -> bool {
    timeline.task.last_status.as_deref() == Some("STOPPED")
}

/// Calls until the server answers, for as long as it can be expected back.
async fn call_with_retry<R: stowline_wire::Operation>(client: &Client, request: &R) -> Result<R::Reply> {
    let mut unreachable_since = None;
    loop {
        match client.call(request).await {
            Err(error)
                if !error.is::<Refused>()
                    && unreachable_since.get_or_insert_with(Instant::now).elapsed() < RECONNECT_TIMEOUT =>
            {
                tokio::time::sleep(RETRY_PAUSE).await;
            }
            outcome => return outcome,
        }
    }
}

async fn watch_state(
    client: Client,
    mut request: DescribeTaskTimeline,
    states: mpsc::Sender<Result<TaskTimeline>>,
) {
    loop {
        let state = call_with_retry(&client, &request).await;
        let version =
            state.as_ref().ok().filter(|state| !has_stopped(state)).and_then(|state| state.task.version);
        if states.send(state).await.is_err() || version.is_none() {
            return;
        }
        request.after_version = version;
    }
}

/// How far one stream of one container has been passed on: to the time of its latest line, and that
/// many lines of that time. A count alone would not do, as the node drops its oldest output.
#[derive(Clone, Copy, Default)]
struct StreamPosition {
    at: Timestamp,
    lines: usize,
}

/// Picks out the lines that are new, when each connection starts from the oldest that the node has.
#[derive(Default)]
struct Deduplicator {
    passed: HashMap<(String, bool), StreamPosition>,
    /// The repeated lines that this connection has yet to skip.
    repeats: HashMap<(String, bool), StreamPosition>,
}

impl Deduplicator {
    fn reconnect(&mut self) {
        self.repeats.clone_from(&self.passed);
    }

    fn keep_new(&mut self, container: &str, lines: &mut Vec<LogLine>) {
        lines.retain(|line| {
            let key = (container.to_owned(), line.stream == OutputStream::Stderr);
            match self.repeats.get_mut(&key) {
                Some(mark) if line.at < mark.at => return false,
                Some(mark) if line.at == mark.at && mark.lines > 0 => {
                    mark.lines -= 1;
                    return false;
                }
                Some(_) => drop(self.repeats.remove(&key)),
                None => {}
            }
            let mark = self.passed.entry(key).or_default();
            *mark =
                StreamPosition { at: line.at, lines: if line.at == mark.at { mark.lines + 1 } else { 1 } };
            true
        });
    }
}

/// Forwards the task's output. `connected` says whether more may be on its way, however long the node takes
/// to read it.
async fn watch_output(
    client: Client,
    request: FollowTaskLogs,
    frames: mpsc::Sender<LogFrame>,
    connected: Arc<AtomicBool>,
) {
    let mut deduplicator = Deduplicator::default();
    loop {
        if let Ok(body) = client.stream(&request).await {
            connected.store(true, Ordering::Relaxed);
            deduplicator.reconnect();
            let bytes = StreamReader::new(body.into_data_stream().map_err(std::io::Error::other));
            let mut lines = FramedRead::new(bytes, LinesCodec::new_with_max_length(MAX_AGENT_MESSAGE_BYTES));
            while let Some(Ok(line)) = lines.next().await {
                let Ok(mut frame) = serde_json::from_str(&line) else { break };
                if frame == LogFrame::Unknown
                    && let Ok(LogMark::Gap { container, lines }) = serde_json::from_str(&line)
                {
                    terminal::warning(&format!("{container}: {}", gap_notice(lines)));
                }
                if let LogFrame::Lines { container, lines } = &mut frame {
                    deduplicator.keep_new(container, lines);
                }
                if frames.send(frame).await.is_err() {
                    return;
                }
            }
            connected.store(false, Ordering::Relaxed);
        }
        tokio::time::sleep(RETRY_PAUSE).await;
    }
}

/// Returns the task as it ended.
pub(super) async fn follow(
    client: &Client,
    cluster: &str,
    task: &str,
    mut view: View,
    interrupts: &mut Interrupts,
) -> Result<TaskTimeline> {
    let (cluster, task) = (Some(cluster.to_owned()), task.to_owned());
    let (state_sender, mut states) = mpsc::channel(1);
    let (frame_sender, mut frames) = mpsc::channel(4);
    let connected = Arc::new(AtomicBool::new(false));
    // Dropping the set ends whatever is still in it.
    let mut helpers = JoinSet::new();
    let request = DescribeTaskTimeline { cluster: cluster.clone(), task: task.clone(), after_version: None };
    helpers.spawn(watch_state(client.clone(), request, state_sender));
    helpers.spawn(watch_output(
        client.clone(),
        FollowTaskLogs { cluster: cluster.clone(), task: task.clone() },
        frame_sender,
        Arc::clone(&connected),
    ));

    let mut stop =
        Some(ecs::StopTaskRequest { cluster, task: Some(task), reason: Some("Interrupted".to_owned()) });
    let (mut ended, mut interrupted_at) = (None, None::<Instant>);
    let mut last_received = Instant::now();
    let mut redraw = tokio::time::interval(REDRAW);
    loop {
        tokio::select! {
            Some(state) = states.recv() => {
                let state = state?;
                view.add_state(&state);
                ended = has_stopped(&state).then_some(state);
                last_received = Instant::now();
            }
            Some(frame) = frames.recv(), if !view.is_full() => {
                view.add_output(frame);
                last_received = Instant::now();
            }
            () = interrupts.next() => {
                if interrupted_at.get_or_insert_with(Instant::now).elapsed() > SAME_INTERRUPT {
                    view.show_all();
                    bail!("interrupted again, so not waiting for the task to stop");
                }

            }
            _ = redraw.tick() => {
                let behind = view.is_full();
                view.show_settled();
                // Time spent on a slow reader is not silence.
                last_received = if behind || !frames.is_empty() { Instant::now() } else { last_received };
            }
        }
        // A reader that has gone, as `head` does, wants no more of this task either.
        if let Some(request) = stop.take_if(|_| interrupted_at.is_some() || view.closed().is_some()) {
            let client = client.clone();
            helpers.spawn(async move {
                drop(call_with_retry(&client, &request).await.inspect_err(terminal::error))
            });
        }
        let wait = if connected.load(Ordering::Relaxed) { RECONNECT_TIMEOUT } else { LAST_OUTPUT_WAIT };
        if let Some(state) = ended.take_if(|_| view.has_all_output() || last_received.elapsed() > wait) {
            view.show_all();
            if let Some(error) = view.closed().filter(|error| error.kind() != std::io::ErrorKind::BrokenPipe)
            {
                bail!("cannot write the output, so the task was stopped: {error}");
            }
            if !view.has_all_output() {
                terminal::warning("some output may be missing: the task's agent did not send all of it");
            }
            return Ok(state);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn after_a_reconnection_only_new_lines_pass_even_if_the_node_has_dropped_old_ones() {
        let mut deduplicator = Deduplicator::default();
        let mut connection = |lines: &[(i64, &str)]| {
            let line = |&(at, text): &(i64, &str)| LogLine {
                at: Timestamp(at),
                stream: OutputStream::Stdout,
                text: text.into(),
            };
            let mut lines = lines.iter().map(line).collect();
            deduplicator.reconnect();
            deduplicator.keep_new("app", &mut lines);
            lines.into_iter().map(|line| line.text).collect::<String>()
        };
        assert_eq!(connection(&[(1, "a"), (2, "b"), (3, "c"), (3, "d")]), "abcd");
        assert_eq!(connection(&[(2, "b"), (3, "c"), (3, "d"), (3, "e"), (4, "f")]), "ef");
        assert_eq!(connection(&[(9, "x")]), "x");
    }
}
