//! The operations behind `stowline logs`. Unlike those of CloudWatch Logs, they keep to one cluster.

use serde::{Deserialize, Serialize};
use stowline_model::id::TaskId;

use crate::STOWLINE_API;

operation!(STOWLINE_API, "FindTasks", FindTasks, FoundTasks);
operation!(STOWLINE_API, "ReadTaskLogs", ReadTaskLogs, TaskLogs);

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FindTasks {
    pub cluster: Option<String>,
    /// This is a service's name or ARN, or else a task's ARN, its id or the start of its id.
    pub name: String,
    /// Only those of a service's tasks that are newer than this one are listed.
    pub after: Option<TaskId>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FoundTasks {
    pub is_service: bool,
    /// Tasks are listed oldest first. For a service, they are the newest that it wants running and a few that
    /// it does not.
    pub tasks: Vec<FoundTask>,
    /// The service wants this many more tasks running than are listed.
    pub omitted: usize,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FoundTask {
    pub id: TaskId,
    /// The task is RUNNING, and has not been asked to stop.
    pub running: bool,
    pub stopped: bool,
    pub containers: Vec<FoundContainer>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FoundContainer {
    pub name: String,
    /// The container's output can be read with [`ReadTaskLogs`]. Other containers' output stays on their
    /// node.
    pub stored: bool,
    pub started: bool,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ReadTaskLogs {
    pub cluster: Option<String>,
    pub task: String,
    pub container: String,
    /// The time is in milliseconds since 1970.
    pub start_time: Option<i64>,
    /// With no `nextToken`, reading begins this many lines before the end.
    pub tail: Option<u32>,
    pub next_token: Option<String>,
    /// If there is nothing new, the server waits a few seconds for more.
    #[serde(default)]
    pub wait: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TaskLogs {
    pub lines: Vec<StoredLine>,
    pub next_token: String,
    pub state: LogState,
    /// The count covers the container's whole life.
    pub dropped_lines: u64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StoredLine {
    pub timestamp: i64,
    pub message: String,
    /// Stowline wrote the line itself, to say that lines are missing.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub notice: bool,
}

/// The state says what follows the lines of a reply.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum LogState {
    /// More lines are already stored.
    More,
    /// The container may still write more.
    Open,
    /// The container has started, and its node has shipped nothing about it yet.
    Unheard,
    /// The container has stopped, and its node has yet to send the rest.
    Draining,
    /// The container has stopped, and the node that has the rest is not connected.
    Stranded,
    Complete,
}
