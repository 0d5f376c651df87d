//! The stored records of tasks, and of the requests that launched them.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Tag;
use crate::capacity::Wait;
use crate::event::StoredFailure;
use crate::id::{InstanceId, TaskId};
use crate::is_default;
use crate::observation::{Stop, TaskObservation};
use crate::options::LaunchOptions;
use crate::resources::Demand;
use crate::service::Owner;
use crate::spec::TaskSpec;
use crate::time::Timestamp;

/// `Launch` is what the tasks of one request share. It never changes, so a task runs as it was launched whatever
/// becomes of its definition.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Launch {
    pub key: u64,
    pub cluster: String,
    pub owner: Option<Owner>,
    pub spec: Arc<TaskSpec>,
    /// The demand is stored and not derived, so that a task gives back exactly what it took.
    pub demand: Demand,
    pub group: String,
    pub started_by: Option<String>,
    pub launch_type: String,
    pub tags: Vec<Tag>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub options: LaunchOptions,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Task {
    pub id: TaskId,
    pub launch: u64,
    /// See [`Task::placed_on`].
    pub instance: InstanceId,
    #[serde(default, skip_serializing_if = "is_default")]
    pub capacity_provider: Option<Arc<str>>,
    /// While this is set the task is PROVISIONING.
    #[serde(default, skip_serializing_if = "is_default")]
    pub wait: Option<Arc<Wait>>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub zone: Option<String>,
    pub created_at: Timestamp,
    pub version: u64,
    /// These tags replace the launch's, once the task's own have been changed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tags: Option<Vec<Tag>>,
    /// The server learned of this cause first. With a cause, the desired status is STOPPED.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stop: Option<Stop>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub stop_requested_at: Option<Timestamp>,
    /// While this is set the task is DEACTIVATING: out of the endpoint feeds, and not yet signalled.
    #[serde(default, skip_serializing_if = "is_default")]
    pub signal_at: Option<Timestamp>,
    /// `running_at` is when the server heard that it was RUNNING.
    #[serde(default, skip_serializing_if = "is_default")]
    pub running_at: Option<Timestamp>,
    /// `healthy_at` is when the server first heard that it had passed its health checks.
    #[serde(default, skip_serializing_if = "is_default")]
    pub healthy_at: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub protected_until: Option<Timestamp>,
    /// While this is set the task's agent is not told of it, because the daemons of its new node are still starting.
    #[serde(default, skip_serializing_if = "is_default")]
    pub awaits_daemons: bool,
    /// The task's failure has been counted against its deployment.
    #[serde(rename = "blamed", default, skip_serializing_if = "is_default")]
    pub failure_counted: bool,
    /// The store has gone back in time since the task was placed, so it may have ended.
    #[serde(default, skip_serializing_if = "is_default")]
    pub restored: bool,
    /// `ended_at` is when the server recorded the end. Retention counts from here, since a node's clock may be wrong.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ended_at: Option<Timestamp>,
    /// `reported` is the sequence number of the report that `observation` came from.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reported: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub observation: TaskObservation,
}

impl Task {
    /// Returns a task that has just been placed.
    pub fn new(id: TaskId, launch: u64, instance: InstanceId, created_at: Timestamp) -> Self {
        Self {
            id,
            launch,
            instance,
            capacity_provider: None,
            wait: None,
            zone: None,
            created_at,
            version: 1,
            tags: None,
            stop: None,
            stop_requested_at: None,
            signal_at: None,
            running_at: None,
            healthy_at: None,
            protected_until: None,
            awaits_daemons: false,
            failure_counted: false,
            restored: false,
            ended_at: None,
            reported: 0,
            observation: TaskObservation::default(),
        }
    }

    /// Returns `None` while the task waits for a node, and if it stopped without getting one.
    pub fn placed_on(&self) -> Option<InstanceId> {
        (self.instance != InstanceId::UNPLACED).then_some(self.instance)
    }

    /// Returns ECS's `lastStatus`.
    pub fn last_status(&self) -> &'static str {
        match (&self.wait, self.signal_at) {
            (Some(_), _) => "PROVISIONING",
            (None, Some(_)) => "DEACTIVATING",
            (None, None) => self.observation.status.as_str(),
        }
    }
}

/// A launched task is a task together with the launch that it shares with others.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LaunchedTask {
    pub task: Task,
    pub launch: Arc<Launch>,
}

impl LaunchedTask {
    pub fn tags(&self) -> &[Tag] {
        self.task.tags.as_deref().unwrap_or(&self.launch.tags)
    }
}

/// A filter selects tasks of one cluster. A field that is `None` selects all.
#[derive(Debug, Clone, Default)]
pub struct TaskFilter {
    pub cluster: String,
    pub instance: Option<InstanceId>,
    pub family: Option<String>,
    pub group: Option<String>,
    pub started_by: Option<String>,
    pub launch_type: Option<String>,
}

/// `Receipt` is what a request with a client token did, so that a retry gets the same answer.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Receipt {
    pub cluster: String,
    pub client_token: String,
    pub request_digest: String,
    pub expires_at: Timestamp,
    pub tasks: Vec<TaskId>,
    pub failures: Vec<StoredFailure>,
}
