//! The last lines that containers wrote, from stored logs or else from their node.

use std::collections::VecDeque;
use std::time::Duration;

use axum::extract::ws::Message;
use futures_util::future::join_all;
use stowline_model::link::{LogFrame, ServerMessage};
use stowline_model::observation::RuntimeKind;
use stowline_model::record::LaunchedTask;
use stowline_model::stream::LogMark;
use stowline_model::words::command;
use tokio::time::timeout;

use super::Diagnosis;
use crate::api::Api;
use crate::logs::shapes::{LogState, ReadTaskLogs};
use crate::{logs, relay};

const LINES: usize = 10;
const LINE_CHARACTERS: usize = 500;
/// For each source. A diagnosis without output is better than a late one.
const DEADLINE: Duration = Duration::from_secs(2);

/// Also says whether no later line can be on its way.
async fn stored(api: &Api, task: &LaunchedTask, container: &str) -> Option<(Vec<String>, bool)> {
    let request = ReadTaskLogs {
        cluster: Some(task.launch.cluster.clone()),
        task: task.task.id.to_string(),
        container: container.to_owned(),
        start_time: None,
        tail: Some(LINES as u32),
        next_token: None,
        wait: false,
    };
    let reply = timeout(DEADLINE, logs::tasks::read(api, request)).await.ok()?.ok()?;
    let lines = Vec::from_iter(reply.lines.into_iter().take(LINES).map(|line| line.message));
    let settled =
        reply.state == LogState::Complete || (reply.state == LogState::Open && lines.len() == LINES);
    Some((lines, settled))
}

/// The node sends from the start, so what has come before it has caught up is not the end.
async fn from_node(api: &Api, task: &LaunchedTask, wanted: &str) -> Option<Vec<String>> {
    let open = |ticket| ServerMessage::OpenLogs { ticket, task: task.task.id };
    let mut socket = relay::summon(api, task.task.instance, open, "did not send its output").await.ok()?;
    let mut last = VecDeque::new();
    loop {
        let Message::Text(frame) = socket.recv().await?.ok()? else { continue };
        match serde_json::from_str(&frame).ok()? {
            LogFrame::Lines { container, lines } if container == wanted => {
                last.extend(lines.into_iter().map(|line| line.text));
                last.drain(..last.len().saturating_sub(LINES));
            }
            LogFrame::End { container, problem } if container == wanted => {
                return problem.is_none().then(|| last.into());
            }
            LogFrame::Unknown => {
                if matches!(serde_json::from_str(&frame), Ok(LogMark::CaughtUp { container }) if container == wanted)
                {
                    return Some(last.into());
                }
            }
            LogFrame::Lines { .. } | LogFrame::End { .. } => {}
        }
    }
}

async fn last_lines(api: &Api, task: &LaunchedTask, container: &str) -> Option<Vec<String>> {
    match stored(api, task, container).await {
        Some((lines, true)) => Some(lines),
        unsettled => {
            let fresh = timeout(DEADLINE, from_node(api, task, container)).await.ok().flatten();
            fresh.or(unsettled.map(|(lines, _)| lines))
        }
    }
}

/// Fills in the findings about containers that have run.
pub(super) async fn attach(api: &Api, task: &LaunchedTask, diagnosis: &mut Diagnosis) {
    let has_run = |name: &str| {
        let seen = task.launch.spec.position(name).and_then(|at| task.task.observation.containers.get(at));
        seen.is_some_and(|it| it.timeline.started_at.is_some() && it.runtime != Some(RuntimeKind::Simulated))
    };
    let reads = diagnosis.findings.iter_mut().map(|finding| async move {
        let Some(container) = finding.container.as_deref().filter(|name| has_run(name)) else { return true };
        let Some(lines) = last_lines(api, task, container).await else { return false };
        finding.log_lines = lines.iter().map(|line| line.chars().take(LINE_CHARACTERS).collect()).collect();
        true
    });
    if join_all(reads).await.contains(&false) {
        let logs = command(&task.launch.cluster, &format!("logs {:.8}", task.task.id.to_string()));
        diagnosis.advise(format!("Its node did not give the last output at once; try {logs}."));
    }
}
