//! What a node keeps in its journal. These types are stored, so a field may be added but never renamed.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use stowline_model::id::TaskId;
use stowline_model::link::Origin;
use stowline_model::observation::{RuntimeKind, TaskNetwork};
use stowline_model::spec::TaskSpec;

use crate::State;
use crate::link::Membership;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TaskRecord {
    pub assignment: Arc<Assignment>,
    pub progress: Progress,
}

/// The part of a task that is fixed when it arrives. It is enough to carry on while the server is away.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Assignment {
    pub task: TaskId,
    pub task_arn: String,
    pub cluster: String,
    pub region: String,
    pub spec: Arc<TaskSpec>,
    #[serde(default)]
    pub origin: Origin,
    /// This has one entry for each container.
    pub runtimes: Vec<RuntimeKind>,
    /// This lists each container's device ids. It is empty if the task has no GPU.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gpus: Vec<Vec<String>>,
}

/// The part of a task that changes as it runs.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Progress {
    /// The incarnation of the store that last listed the task.
    pub incarnation: String,
    pub released: bool,
    /// The sequence number of the latest report.
    pub sequence: u64,
    pub state: State,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub network: Option<TaskNetwork>,
}

/// A write to the journal. Changes must become durable in the order in which they were made.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Change {
    Joined(Membership),
    /// Only the store's position has moved. See [`Change::may_wait`].
    Seen(Membership),
    /// The server has named the origin of a recovered task.
    SetOrigin(TaskId, Origin),
    Add(TaskRecord),
    Advance(TaskId, Progress),
    Remove(TaskId),
}

impl Change {
    /// Says whether the journal may put this change off until it writes another, which saves an fsync.
    pub const fn may_wait(&self) -> bool {
        matches!(self, Self::Seen(_))
    }
}
