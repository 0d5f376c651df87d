//! The last lines of a container. They may have to come from its node, so a task's page loads them apart.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt};
use maud::{Markup, html};
use stowline_gateway::ApiError;
use stowline_model::link::{LogFrame, MAX_AGENT_MESSAGE_BYTES};
use stowline_model::stream::LogMark;
use stowline_wire::Timestamp;
use stowline_wire::stowline::logs::{FindTasks, LogState, ReadTaskLogs, StoredLine};
use stowline_wire::stowline::tasks::{FollowTaskLogs, TaskTimeline};
use tokio::time::{Instant, timeout_at};
use tokio_util::codec::{FramedRead, LinesCodec};
use tokio_util::io::StreamReader;

use super::PageResult;
use crate::layout::{Page, Section};
use crate::reply::PageError;
use crate::visit::Visit;
use crate::words::{self, short_id, visible};
use crate::{fields, widgets};

const LINES: usize = 300;
/// Reading from a node has a time limit, since the node sends all that it has, from the oldest line on.
const NODE_READ_TIMEOUT: Duration = Duration::from_secs(4);

#[derive(Default)]
struct Tail {
    lines: VecDeque<StoredLine>,
    remark: Option<String>,
    /// No line will follow.
    is_final: bool,
}

async fn from_store(visit: &Visit<'_>, task: &str, container: &str) -> Result<Tail, ApiError> {
    let request = ReadTaskLogs {
        cluster: visit.cluster(),
        task: task.to_owned(),
        container: container.to_owned(),
        tail: Some(LINES as u32),
        ..Default::default()
    };
    let read = visit.call(request).await?;
    let remark = (read.state == LogState::Stranded)
        .then(|| "The rest is on its node, which is not connected.".to_owned());
    Ok(Tail { lines: read.lines.into(), remark, is_final: read.state == LogState::Complete })
}

async fn from_node(visit: &Visit<'_>, task: &str, name: &str) -> Result<Tail, ApiError> {
    let body = visit.stream(FollowTaskLogs { cluster: visit.cluster(), task: task.to_owned() }).await?;
    let bytes = StreamReader::new(body.into_data_stream().map_err(std::io::Error::other));
    let mut frames = FramedRead::new(bytes, LinesCodec::new_with_max_length(MAX_AGENT_MESSAGE_BYTES));
    let (mut tail, deadline) = (Tail::default(), Instant::now() + NODE_READ_TIMEOUT);
    let remark = loop {
        let frame = match timeout_at(deadline, frames.next()).await {
            Ok(Some(Ok(frame))) if Instant::now() < deadline => frame,
            Ok(None) if tail.lines.is_empty() => break "Its node has no output of this task.",
            _ => break "Its node did not send everything in time. `stowline logs` reads it all.",
        };
        match serde_json::from_str(&frame) {
            Ok(LogFrame::Lines { container, lines }) if container == name => {
                tail.lines.extend(lines.into_iter().map(|line| StoredLine {
                    timestamp: line.at.0,
                    message: line.text,
                    notice: false,
                }));
                tail.lines.drain(..tail.lines.len().saturating_sub(LINES));
            }
            Ok(LogFrame::End { container, problem }) if container == name => {
                return Ok(Tail { is_final: problem.is_none(), remark: problem, ..tail });
            }
            Ok(LogFrame::Unknown) => {
                if matches!(serde_json::from_str(&frame), Ok(LogMark::CaughtUp { container }) if container == name)
                {
                    return Ok(tail);
                }
            }
            _ => {}
        }
    };
    Ok(Tail { remark: Some(remark.to_owned()), ..tail })
}

fn url(visit: &Visit, task: &str, container: &str) -> String {
    fields::url(&format!("{}/logs", visit.url_of("tasks", task)), &[("container", container)])
}

fn tabs<'a>(visit: &Visit, names: impl Iterator<Item = &'a str>, chosen: &str) -> Markup {
    html! {
        nav.tabs aria-label="Container" {
            @for name in names {
                a href={ (visit.url_with(&[("container", name)])) "#logs" } aria-current=[(name == chosen).then_some("true")] { (name) }
            }
        }
    }
}

/// Shows the logs of the container that the address names, or else the one that is most likely wanted.
pub(super) fn panel(visit: &Visit, task: &str, task_timeline: &TaskTimeline) -> Markup {
    let all = || task_timeline.containers.iter();
    let chosen = all()
        .find(|container| container.name == visit.query.text("container"))
        .or_else(|| all().find(|container| container.essential && container.started_at.is_some()))
        .or_else(|| all().max_by_key(|container| container.started_at));
    let name = chosen.map_or("", |container| container.name.as_str());
    let source = url(visit, task, name);
    let aside = html! { (tabs(visit, all().map(|container| container.name.as_str()), name)) a href=(source) { "Full page" } };
    let body = html! { div.log id={ "log-" (name) } tabindex="0" aria-label="Log lines" data-live=(source) { p.remark { "Loading…" } } };
    widgets::panel("Logs", aside, body)
}

fn lines(tail: &Tail) -> Markup {
    // A line keeps its id as others come and go, so a live update leaves it alone.
    let mut seen = HashMap::new();
    html! {
        @if tail.lines.len() >= LINES { p.remark id="earlier" { "These are the last " (LINES) " lines." } }
        @for line in &tail.lines {
            @let repeat = *seen.entry(line.timestamp).and_modify(|count| *count += 1).or_insert(0);
            @let at = Timestamp(line.timestamp);
            p.remark[line.notice] id={ "line-" (line.timestamp) "-" (repeat) } {
                time title=(words::moment(at, "%FT%T%.3fZ")) { (words::moment(at, "%T")) }
                span { (visible(&line.message)) }
            }
        }
        @if let Some(remark) = &tail.remark { p.remark id="remark" { (visible(remark)) } }
        @else if tail.lines.is_empty() { p.remark id="remark" { "It has written nothing." } }
    }
}

pub(super) async fn show(visit: &Visit<'_>, id: &str) -> PageResult {
    let found = visit.call(FindTasks { cluster: visit.cluster(), name: id.to_owned(), after: None }).await?;
    let task = found.tasks.iter().find(|task| task.id.to_string() == id).ok_or_else(PageError::no_page)?;
    let wanted = visit.query.text("container");
    let container = task.containers.iter().find(|container| wanted.is_empty() || container.name == wanted);
    let container =
        container.ok_or_else(|| PageError::missing(format!("The task has no container {wanted:?}.")))?;
    let name = container.name.as_str();
    let tail = match (container.started, container.stored) {
        (false, _) => Ok(Tail {
            remark: Some("It has not started.".to_owned()),
            is_final: task.stopped,
            ..Tail::default()
        }),
        (true, true) => from_store(visit, id, name).await,
        (true, false) => from_node(visit, id, name).await,
    };
    let tail = tail.unwrap_or_else(|error| Tail { remark: Some(error.body.message), ..Tail::default() });
    let aside = html! { span.muted { "Times are UTC" } (tabs(visit, task.containers.iter().map(|container| container.name.as_str()), name)) };
    let log = html! { div.log.tall id={ "log-" (name) } tabindex="0" aria-label="Log lines" data-final[tail.is_final] { (lines(&tail)) } };
    let page = Page::titled(Some(Section::Tasks), &format!("Logs of task {}", short_id(id)));
    let back = html! { a.button href=(visit.url_of("tasks", id)) { "Open the task" } };
    Ok(page.actions(back).show(visit, widgets::panel("Logs", aside, log)))
}
