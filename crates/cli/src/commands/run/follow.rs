//! Watches a task's state and its output until both have ended.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use futures_util::{StreamExt, TryStreamExt};
use http_body_util::BodyExt;
use stowline_model::link::{LogFrame, MAX_AGENT_MESSAGE_BYTES};
use stowline_server::extension::{DescribeTaskTimeline, FollowTaskLogs, TaskTimeline};
use stowline_wire::ecs;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio_util::codec::{FramedRead, LinesCodec};
use tokio_util::io::StreamReader;

use super::view::View;
use crate::client::{Client, Refused};
use crate::system::Interrupts;
use crate::terminal;

const RETRY_PAUSE: Duration = Duration::from_millis(500);
/// How long a server may be away, as in a restart, before `run` gives up on it.
const PATIENCE: Duration = Duration::from_secs(60);
/// How long output may stay silent after the task has stopped, before the rest is given up.
const LAST_OUTPUT_WAIT: Duration = Duration::from_secs(5);
const REDRAW: Duration = Duration::from_millis(25);

fn has_stopped(timeline: &TaskTimeline) -> bool {
    timeline.task.last_status.as_deref() == Some("STOPPED")
}

/// Calls until the server answers, for as long as it can be expected back.
async fn persist<R: stowline_wire::Operation>(client: &Client, request: &R) -> Result<R::Reply> {
    let mut away_since = None;
    loop {
        match client.call(request).await {
            Err(error)
                if !error.is::<Refused>()
                    && away_since.get_or_insert_with(Instant::now).elapsed() < PATIENCE =>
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
        let state = persist(&client, &request).await;
        let version =
            state.as_ref().ok().filter(|state| !has_stopped(state)).and_then(|state| state.task.version);
        if states.send(state).await.is_err() || version.is_none() {
            return;
        }
        request.after_version = version;
    }
}

/// Each connection starts from the beginning, so lines that were passed on before are skipped.
async fn watch_output(client: Client, request: FollowTaskLogs, frames: mpsc::Sender<LogFrame>) {
    let mut passed: HashMap<String, usize> = HashMap::new();
    loop {
        if let Ok(body) = client.stream(&request).await {
            let mut repeats = passed.clone();
            let bytes = StreamReader::new(body.into_data_stream().map_err(std::io::Error::other));
            let mut lines = FramedRead::new(bytes, LinesCodec::new_with_max_length(MAX_AGENT_MESSAGE_BYTES));
            while let Some(Ok(mut frame)) =
                lines.next().await.and_then(Result::ok).map(|line| serde_json::from_str(&line))
            {
                if let LogFrame::Lines { container, lines } = &mut frame {
                    let repeats = repeats.entry(container.clone()).or_default();
                    *repeats -= lines.drain(..lines.len().min(*repeats)).count();
                    *passed.entry(container.clone()).or_default() += lines.len();
                    if lines.is_empty() {
                        continue;
                    }
                }
                if frames.send(frame).await.is_err() {
                    return;
                }
            }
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
    // Dropping the set ends whatever is still in it.
    let mut helpers = JoinSet::new();
    let request = DescribeTaskTimeline { cluster: cluster.clone(), task: task.clone(), after_version: None };
    helpers.spawn(watch_state(client.clone(), request, state_sender));
    helpers.spawn(watch_output(
        client.clone(),
        FollowTaskLogs { cluster: cluster.clone(), task: task.clone() },
        frame_sender,
    ));

    let mut stop =
        Some(ecs::StopTaskRequest { cluster, task: Some(task), reason: Some("Interrupted".to_owned()) });
    let mut ended = None;
    let mut heard = Instant::now();
    let mut redraw = tokio::time::interval(REDRAW);
    loop {
        let mut interrupted = false;
        tokio::select! {
            Some(state) = states.recv() => {
                let state = state?;
                view.add_state(&state);
                ended = has_stopped(&state).then_some(state);
                heard = Instant::now();
            }
            Some(frame) = frames.recv(), if !view.is_full() => {
                view.add_output(frame);
                heard = Instant::now();
            }
            () = interrupts.next() => {
                if stop.is_none() {
                    view.show_all();
                    bail!("interrupted again, so not waiting for the task to stop");
                }
                interrupted = true;
            }
            _ = redraw.tick() => {
                let behind = view.is_full();
                view.show_settled();
                // Time spent on a slow reader is not silence.
                heard = if behind || !frames.is_empty() { Instant::now() } else { heard };
            }
        }
        // A reader that has gone, as `head` does, wants no more of this task either.
        if let Some(request) = stop.take_if(|_| interrupted || view.is_closed()) {
            let client = client.clone();
            helpers.spawn(async move { drop(persist(&client, &request).await.inspect_err(terminal::error)) });
        }
        if let Some(state) = ended.take_if(|_| view.has_all_output() || heard.elapsed() > LAST_OUTPUT_WAIT) {
            view.show_all();
            if !view.has_all_output() {
                terminal::warning("some output may be missing: the task's agent did not send all of it");
            }
            return Ok(state);
        }
    }
}
