//! The last lines that containers wrote, from stored logs or else from their node.

use std::collections::VecDeque;
use std::time::Duration;

use axum::extract::ws::Message;
use futures_util::future::join_all;
use stowline_ecs::node_streams;
use stowline_gateway::{Caller, Leader};
use stowline_model::link::{LogFrame, ServerMessage};
use stowline_model::observation::RuntimeKind;
use stowline_model::record::LaunchedTask;
use stowline_model::stream::LogMark;
use stowline_model::words::command;
use stowline_wire::stowline::diagnosis::Diagnosis;
use stowline_wire::stowline::logs::{LogState, ReadTaskLogs};
use tokio::time::timeout;

const LINES: usize = 10;
const LINE_CHARACTERS: usize = 500;
/// For each source. A diagnosis without output is better than a late one.
const DEADLINE: Duration = Duration::from_secs(2);

/// Also says whether no later line can be on its way.
async fn stored(
    leader: &Leader,
    caller: &Caller,
    task: &LaunchedTask,
    container: &str,
) -> Option<(Vec<String>, bool)> {
    let request = ReadTaskLogs {
        cluster: Some(task.launch.cluster.clone()),
        task: task.task.id.to_string(),
        container: container.to_owned(),
        start_time: None,
        tail: Some(LINES as u32),
        next_token: None,
        wait: false,
    };
    let reply = timeout(DEADLINE, stowline_logs::read_task_logs(leader, caller, request)).await.ok()?.ok()?;
    let lines = Vec::from_iter(reply.lines.into_iter().take(LINES).map(|line| line.message));
    let settled =
        reply.state == LogState::Complete || (reply.state == LogState::Open && lines.len() == LINES);
    Some((lines, settled))
}

/// The node sends from the start, so what has come before it has caught up is not the end.
async fn from_node(leader: &Leader, task: &LaunchedTask, wanted: &str) -> Option<Vec<String>> {
    let open = |ticket| ServerMessage::OpenLogs { ticket, task: task.task.id };
    let mut socket =
        node_streams::open(leader, task.task.instance, open, "did not send its output").await.ok()?;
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

async fn last_lines(
    leader: &Leader,
    caller: &Caller,
    task: &LaunchedTask,
    container: &str,
) -> Option<Vec<String>> {
    match stored(leader, caller, task, container).await {
        Some((lines, true)) => Some(lines),
        unsettled => {
            let fresh = timeout(DEADLINE, from_node(leader, task, container)).await.ok().flatten();
            fresh.or(unsettled.map(|(lines, _)| lines))
        }
    }
}

/// Fills in the findings about containers that have run.
pub(crate) async fn attach(leader: &Leader, caller: &Caller, task: &LaunchedTask, diagnosis: &mut Diagnosis) {
    let has_run = |name: &str| {
        let seen = task.launch.spec.position(name).and_then(|at| task.task.observation.containers.get(at));
        seen.is_some_and(|it| it.timeline.started_at.is_some() && it.runtime != Some(RuntimeKind::Simulated))
    };
    let reads = diagnosis.findings.iter_mut().map(|finding| async move {
        let Some(container) = finding.container.as_deref().filter(|name| has_run(name)) else { return true };
        let Some(lines) = last_lines(leader, caller, task, container).await else { return false };
        finding.log_lines = lines.iter().map(|line| line.chars().take(LINE_CHARACTERS).collect()).collect();
        true
    });
    if join_all(reads).await.contains(&false) {
        let logs = command(&task.launch.cluster, &format!("logs {:.8}", task.task.id.to_string()));
        diagnosis.advise(format!("Its node did not give the last output at once; try {logs}."));
    }
}
