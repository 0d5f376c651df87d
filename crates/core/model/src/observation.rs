//! What an agent has seen of a task. Only the agent writes these values, on its own clock.

use std::net::Ipv4Addr;

use serde::{Deserialize, Serialize};

use crate::id::TaskId;
use crate::resources::{PortRange, Protocol};
use crate::spec::ImagePin;
use crate::time::Timestamp;
use crate::{deserialize_exact_capacity, is_default};

/// `TaskReport` is the whole of what is known about one task, so any report can replace the ones before it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct TaskReport {
    pub task: TaskId,
    /// The sequence number rises with every change, across agent restarts too. The server drops what is not newer,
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
    /// The first cause is given from the moment the task begins to stop.
    #[serde(skip_serializing_if = "is_default")]
    pub stop: Option<Stop>,
    /// `started_at` is when the task became RUNNING.
    #[serde(skip_serializing_if = "is_default")]
    pub started_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "is_default")]
    pub stopping_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "is_default")]
    pub stopped_at: Option<Timestamp>,
    /// The containers are in the order of the specification. The list is empty when the agent never had the
    /// specification.
    #[serde(skip_serializing_if = "is_default", deserialize_with = "deserialize_exact_capacity")]
    pub containers: Vec<ContainerObservation>,
    /// An `awsvpc` task has its interface from before its first container starts, and keeps it when it stops.
    #[serde(skip_serializing_if = "is_default")]
    pub network: Option<Box<TaskNetwork>>,
    /// `fault` is whose fault a failed start was, where the agent can tell.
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

/// `TaskNetwork` is a task's own network interface.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct TaskNetwork {
    pub address: Ipv4Addr,
    pub prefix_length: u8,
    #[serde(default, skip_serializing_if = "is_default")]
    pub gateway: Option<Ipv4Addr>,
    pub mac_address: String,
}

impl TaskNetwork {
    /// Returns the name that EC2 would give the address. Nothing resolves it.
    pub fn dns_name(&self, region: &str) -> String {
        let host = self.address.to_string().replace('.', "-");
        match region {
            "us-east-1" => format!("ip-{host}.ec2.internal"),
            _ => format!("ip-{host}.{region}.compute.internal"),
        }
    }

    /// Returns the subnet in CIDR form.
    pub fn subnet(&self) -> String {
        let host_bits = u32::MAX.checked_shr(self.prefix_length.into()).unwrap_or(0);
        format!("{}/{}", Ipv4Addr::from_bits(self.address.to_bits() & !host_bits), self.prefix_length)
    }
}

/// A task only moves forward through these statuses.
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

/// `RuntimeKind` says where a container runs.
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
    /// `image_id` is the engine's id for an image that has no digest.
    #[serde(skip_serializing_if = "is_default")]
    pub image_id: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub exit_code: Option<i32>,
    /// The reason says why the container failed or, while it waits, what it waits for or how far its pull is. It has at
    /// most 1,024 characters.
    #[serde(skip_serializing_if = "is_default")]
    pub reason: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub health: Health,
    /// The last failed health check printed this. It has at most 1,024 characters.
    #[serde(skip_serializing_if = "is_default")]
    pub health_output: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub restarts: u32,
    #[serde(skip_serializing_if = "is_default", deserialize_with = "deserialize_exact_capacity")]
    pub bindings: Vec<Binding>,
    /// The container uses the GPUs with these device ids.
    #[serde(skip_serializing_if = "is_default")]
    pub gpus: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub timeline: Timeline,
}

impl ContainerObservation {
    /// Returns the build that the container runs, if that is known. One node's report goes into every other node's
    /// orders, so anything but a digest is ignored.
    pub fn image_pin(&self) -> Option<ImagePin> {
        let is_digest = |text: &&String| {
            text.len() <= 200 && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b':')
        };
        let by_id = || self.image_id.as_ref().filter(is_digest).cloned().map(ImagePin::Id);
        self.image_digest.as_ref().filter(is_digest).cloned().map(ImagePin::Digest).or_else(by_id)
    }
}

/// `Binding` is a published port, or a block of them; both ranges have the same length.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Binding {
    pub address: String,
    pub container: PortRange,
    pub host: PortRange,
    pub protocol: Protocol,
}

/// `Timeline` says when each step first happened to a container. A restart changes none of them.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Timeline {
    /// All the container's conditions had held by this time.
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
    /// The kernel killed one of the container's processes for memory. The container may have lived on.
    #[serde(skip_serializing_if = "is_default")]
    pub out_of_memory_at: Option<Timestamp>,
    /// The container was asked to stop at this time.
    #[serde(skip_serializing_if = "is_default")]
    pub signalled_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "is_default")]
    pub stopped_at: Option<Timestamp>,
}
