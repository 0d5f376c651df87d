//! Service events hold the values involved and no prose. The ECS API puts them into sentences.

use serde::{Deserialize, Serialize};

use crate::id::{InstanceId, TaskId};
use crate::service::DeploymentId;
use crate::time::Timestamp;

/// An event names at most this many tasks, and counts the rest.
const MAX_TASKS_NAMED: usize = 10;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ServiceEvent {
    /// The sequence number is the event's place in its service's history.
    pub sequence: u64,
    pub at: Timestamp,
    pub kind: EventKind,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EventKind {
    StartedTasks(TaskList),
    StoppedRunningTasks(TaskList),
    StoppedPendingTasks {
        count: usize,
    },
    SteadyState,
    DeploymentCompleted(DeploymentId),
    DeploymentFailed {
        deployment: DeploymentId,
        cause: FailureCause,
    },
    RollingBack {
        to: DeploymentId,
    },
    /// The deployment has failed, and no deployment has completed that the service could roll back to.
    NothingToRollBackTo(DeploymentId),
    /// Several launches in a row have failed.
    TasksKeepFailing,
    /// A task is replaced to even out the zones. A node may have no zone.
    Rebalancing {
        task: TaskId,
        from: Option<String>,
        to: Option<String>,
    },
    /// A daemon moves other services' tasks off an instance on which it has no room.
    MakingRoom {
        tasks: TaskList,
        instance: InstanceId,
    },
    /// A stateful service stops its task before the next one starts.
    StoppingStatefulTask(TaskId),
    /// A stateful service may now move, and its data stays on the hosts with these names.
    Released {
        data_hosts: Vec<String>,
    },
    Blocked(Blocker),
    /// A request gave a member that Stowline stores and does not act on.
    MemberWithoutEffect {
        path: String,
        reason: String,
    },
    /// A label keeps a container out of the Traefik feed.
    TraefikLabelRefused {
        refusal: String,
    },
    /// The event is known only by its whole message.
    Text(String),
}

/// A task list counts some tasks and names the first few.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct TaskList {
    pub count: usize,
    pub first: Vec<TaskId>,
}

impl TaskList {
    pub fn of(tasks: &[TaskId]) -> Self {
        Self { count: tasks.len(), first: tasks.iter().copied().take(MAX_TASKS_NAMED).collect() }
    }
}

/// The cause says why a deployment was given up.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FailureCause {
    CircuitBreaker,
    StoppedByUser,
    /// The deployment's template has this [defect](crate::service::Template::defect).
    Defect(String),
}

/// A blocker keeps a service from doing what it was asked to.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Blocker {
    EmptyCluster,
    /// No instance can take a task. The failure is that of the nearest one.
    NoRoom(StoredFailure),
    /// Tasks are PROVISIONING, and their node group cannot grow.
    NodeGroup {
        reason: String,
    },
    /// The minimum and maximum percent allow no task to stop or start.
    Percentages,
    ProtectedTasks {
        deployment: DeploymentId,
        count: usize,
    },
    /// Tasks on lost nodes are not replaced, because too many nodes were lost at once.
    LostNodes,
    TaskLimit {
        limit: usize,
    },
    InvalidConstraints {
        error: String,
    },
    /// A stateful service starts no task.
    Data(DataBlocker),
    /// A stateful service stays on this draining instance, which has its data.
    DataOnDrainingNode(InstanceId),
}

impl Blocker {
    /// Returns whether two blockers have one cause, so that reporting both would only repeat the first.
    pub fn has_same_cause(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::NoRoom(own), Self::NoRoom(others)) => own.reason == others.reason,
            _ => std::mem::discriminant(self) == std::mem::discriminant(other),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DataBlocker {
    /// The task's node is away, so the task may still be writing.
    TaskOnLostNode { task: TaskId, instance: InstanceId },
    /// The node that has the data is away.
    DataOnLostNode { host_name: String },
    /// A task of the service runs although the store does not know it.
    StrandedTask { task: TaskId, instance: InstanceId },
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReportedBlocker {
    pub blocker: Blocker,
    pub at: Timestamp,
}

/// A stored failure says why a task found no instance.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredFailure {
    /// A capacity provider's refusal concerns no one instance.
    pub instance: Option<InstanceId>,
    /// The reason is one of ECS's codes, such as `RESOURCE:MEMORY`.
    pub reason: String,
    pub detail: String,
}
