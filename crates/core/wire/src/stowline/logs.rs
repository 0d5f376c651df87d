//! The operations behind `stowline logs`. Unlike those of CloudWatch Logs, they keep to one cluster.

use serde::{Deserialize, Serialize};
use stowline_model::id::TaskId;

use crate::EXTENSION_PREFIX;

operation!(EXTENSION_PREFIX, "FindTasks", FindTasks, FoundTasks);
operation!(EXTENSION_PREFIX, "ReadTaskLogs", ReadTaskLogs, TaskLogs);

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FindTasks {
    pub cluster: Option<String>,
    /// A service's name or ARN, or else a task's ARN, its id or the start of that.
    pub name: String,
    /// Asks only for a service's tasks that are newer than this one.
    pub after: Option<TaskId>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FoundTasks {
    pub is_service: bool,
    /// Oldest first. For a service: the newest of those that are wanted, and a few of those that are not.
    pub tasks: Vec<FoundTask>,
    /// How many more tasks the service wants running.
    pub omitted: usize,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FoundTask {
    pub id: TaskId,
    /// It is RUNNING, and has not been asked to stop.
    pub running: bool,
    pub stopped: bool,
    pub containers: Vec<FoundContainer>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FoundContainer {
    pub name: String,
    /// Its output is for [`ReadTaskLogs`]. That of the others stays on their node.
    pub stored: bool,
    pub started: bool,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ReadTaskLogs {
    pub cluster: Option<String>,
    pub task: String,
    pub container: String,
    /// Milliseconds since 1970.
    pub start_time: Option<i64>,
    /// With no `nextToken`, begins this many lines before the end.
    pub tail: Option<u32>,
    pub next_token: Option<String>,
    /// If there is nothing new, waits a few seconds for it.
    #[serde(default)]
    pub wait: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TaskLogs {
    pub lines: Vec<StoredLine>,
    pub next_token: String,
    pub state: LogState,
    /// Over the container's whole life.
    pub dropped_lines: u64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StoredLine {
    pub timestamp: i64,
    pub message: String,
    /// Stowline wrote it, to say that lines are missing.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub notice: bool,
}

/// What follows the lines of a reply.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum LogState {
    /// More that is already stored.
    More,
    /// Whatever the container goes on to write.
    Open,
    /// The container has started, and its node has sent no word of it, as an older agent never will.
    Unheard,
    /// The container has stopped, and its node has yet to send the rest.
    Draining,
    /// The same, but the node is not connected.
    Stranded,
    Complete,
}
