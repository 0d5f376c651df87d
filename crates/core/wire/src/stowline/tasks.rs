//! What ECS's own shapes do not say of tasks.

use serde::{Deserialize, Serialize};

use crate::{STOWLINE_API, Timestamp, ecs};

operation!(STOWLINE_API, "DescribeTaskTimeline", DescribeTaskTimeline, TaskTimeline);
operation!(STOWLINE_API, "ListStoppedTasks", ListStoppedTasks, ecs::ListTasksResponse);
// The reply is a stream of frames, one on each line.
operation!(STOWLINE_API, "FollowTaskLogs", FollowTaskLogs, stowline_model::link::LogFrame);

/// This is ListTasks for the tasks that are stopping or have stopped, but newest first.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct ListStoppedTasks(pub ecs::ListTasksRequest);

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DescribeTaskTimeline {
    pub cluster: Option<String>,
    pub task: String,
    /// The server holds the reply, for up to 20 seconds, until the task's version is past this one.
    pub after_version: Option<i64>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TaskTimeline {
    pub task: ecs::Task,
    /// The order is that of `task.containers`.
    pub containers: Vec<ContainerTimeline>,
}

/// A timeline holds what ECS's `Container` has no member for. Times are those of the node's clock.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ContainerTimeline {
    pub name: String,
    pub essential: bool,
    pub runtime: Option<stowline_model::observation::RuntimeKind>,
    pub restarts: u32,
    pub health_output: Option<String>,
    /// These are the container's start conditions, both written and implied.
    pub waits_for: Vec<Wait>,
    pub unblocked_at: Option<Timestamp>,
    pub pull_started_at: Option<Timestamp>,
    pub pull_stopped_at: Option<Timestamp>,
    pub started_at: Option<Timestamp>,
    pub healthy_at: Option<Timestamp>,
    /// The kernel first killed one of the container's processes for lack of memory at this time.
    pub out_of_memory_at: Option<Timestamp>,
    pub signalled_at: Option<Timestamp>,
    pub stopped_at: Option<Timestamp>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Wait {
    pub container_name: String,
    /// The condition is one of ECS's four, or CREATE for the edge that `volumesFrom` implies.
    pub condition: String,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FollowTaskLogs {
    pub cluster: Option<String>,
    pub task: String,
}
