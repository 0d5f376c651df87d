//! What an agent has seen of a task. Only the agent writes these values, on its own clock.

use std::net::Ipv4Addr;

use serde::{Deserialize, Serialize};

use crate::id::TaskId;
use crate::resources::{PortRange, Protocol};
use crate::time::Timestamp;
use crate::{is_default, snug};

/// The whole of what is known about one task, so any report can replace the ones before it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct TaskReport {
    pub task: TaskId,
    /// Rises with every change, across agent restarts too. The server drops what is not newer,
    /// except that it always takes the first report of `Stopped`.
    pub sequence: u64,
    pub observation: TaskObservation,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct TaskObservation {
    pub status: TaskStatus,
    #[serde(skip_serializing_if = "is_default")]
    pub health: Health,
    /// The first cause, from the moment the task begins to stop.
    #[serde(skip_serializing_if = "is_default")]
    pub stop: Option<Stop>,
    /// When the task became RUNNING.
    #[serde(skip_serializing_if = "is_default")]
    pub started_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "is_default")]
    pub stopping_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "is_default")]
    pub stopped_at: Option<Timestamp>,
    /// In the order of the specification. Empty when the agent never had the specification.
    #[serde(skip_serializing_if = "is_default", deserialize_with = "snug")]
    pub containers: Vec<ContainerObservation>,
    /// Of an `awsvpc` task, from before its first container starts. It stays when the task stops.
    #[serde(skip_serializing_if = "is_default")]
    pub network: Option<Box<TaskNetwork>>,
    /// Whose fault a failed start was, where the agent can tell.
    #[serde(skip_serializing_if = "is_default")]
    pub fault: Option<Fault>,
    /// Every image is on the node. Only a task that [replaces](crate::spec::TaskSpec::replaces) others says so.
    #[serde(skip_serializing_if = "is_default")]
    pub images_ready: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fault {
    /// Any task would have failed here, as with a full disk or an engine that cannot run containers.
    Node,
    /// The node did its part, as with an image, a secret or an executable that does not exist.
    Task,
}

/// A task's own network interface.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct TaskNetwork {
    pub address: Ipv4Addr,
    pub prefix_length: u8,
    #[serde(default, skip_serializing_if = "is_default")]
    pub gateway: Option<Ipv4Addr>,
    pub mac_address: String,
}

impl TaskNetwork {
    /// The name that EC2 would give the address. Nothing resolves it.
    pub fn dns_name(&self, region: &str) -> String {
        let host = self.address.to_string().replace('.', "-");
        match region {
            "us-east-1" => format!("ip-{host}.ec2.internal"),
            _ => format!("ip-{host}.{region}.compute.internal"),
        }
    }

    /// In CIDR form.
    pub fn subnet(&self) -> String {
        let host_bits = u32::MAX.checked_shr(self.prefix_length.into()).unwrap_or(0);
        format!("{}/{}", Ipv4Addr::from_bits(self.address.to_bits() & !host_bits), self.prefix_length)
    }
}

/// A task only moves forward through these.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TaskStatus {
    #[default]
    Pending,
    Running,
    Stopping,
    Stopped,
}

impl TaskStatus {
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Pending => "PENDING",
            Self::Running => "RUNNING",
            Self::Stopping => "STOPPING",
            Self::Stopped => "STOPPED",
        }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ContainerStatus {
    #[default]
    Pending,
    Running,
    Stopped,
}

impl ContainerStatus {
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Pending => "PENDING",
            Self::Running => "RUNNING",
            Self::Stopped => "STOPPED",
        }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Health {
    #[default]
    Unknown,
    Healthy,
    Unhealthy,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stop {
    pub code: StopCode,
    pub reason: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StopCode {
    TaskFailedToStart,
    EssentialContainerExited,
    UserInitiated,
    ServiceSchedulerInitiated,
    /// The node was lost or deregistered.
    TerminationNotice,
}

/// Where a container runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RuntimeKind {
    Docker,
    Process,
    Simulated,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ContainerObservation {
    pub status: ContainerStatus,
    #[serde(skip_serializing_if = "is_default")]
    pub runtime: Option<RuntimeKind>,
    #[serde(skip_serializing_if = "is_default")]
    pub runtime_id: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub image_digest: Option<String>,
    /// The engine's id for an image that has no digest.
    #[serde(skip_serializing_if = "is_default")]
    pub image_id: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub exit_code: Option<i32>,
    /// Why it failed or, while it waits, which edge it waits for or how far its pull is. At most 1,024 characters.
    #[serde(skip_serializing_if = "is_default")]
    pub reason: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub health: Health,
    /// What the last failed health check printed. At most 1,024 characters.
    #[serde(skip_serializing_if = "is_default")]
    pub health_output: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub restarts: u32,
    #[serde(skip_serializing_if = "is_default", deserialize_with = "snug")]
    pub bindings: Vec<Binding>,
    /// Device ids.
    #[serde(skip_serializing_if = "is_default")]
    pub gpus: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub timeline: Timeline,
}

/// A published port, or a block of them; both ranges have the same length.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Binding {
    pub address: String,
    pub container: PortRange,
    pub host: PortRange,
    pub protocol: Protocol,
}

/// When each step first happened to a container. A restart changes none of them.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Timeline {
    /// All its conditions had held.
    #[serde(skip_serializing_if = "is_default")]
    pub unblocked_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "is_default")]
    pub pull_started_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "is_default")]
    pub pull_stopped_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "is_default")]
    pub started_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "is_default")]
    pub healthy_at: Option<Timestamp>,
    /// The kernel killed one of its processes for memory. The container may have lived on.
    #[serde(skip_serializing_if = "is_default")]
    pub out_of_memory_at: Option<Timestamp>,
    /// It was asked to stop.
    #[serde(skip_serializing_if = "is_default")]
    pub signalled_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "is_default")]
    pub stopped_at: Option<Timestamp>,
}
