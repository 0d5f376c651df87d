//! The requests and replies of the node group operations. No reply holds commands or drivers' settings.

use serde::{Deserialize, Serialize};
use stowline_model::attribute::Attributes;
use stowline_model::capacity::MachineState;

use crate::{EXTENSION_PREFIX, Timestamp};

operation!(EXTENSION_PREFIX, "PutNodeGroup", PutNodeGroup, NodeGroupPut);
operation!(EXTENSION_PREFIX, "ScaleNodeGroup", ScaleNodeGroup, Summary);
operation!(EXTENSION_PREFIX, "DeleteNodeGroup", DeleteNodeGroup, NodeGroupDeleted);
operation!(EXTENSION_PREFIX, "ListNodeGroups", ListNodeGroups, NodeGroups);
operation!(EXTENSION_PREFIX, "DescribeNodeGroup", DescribeNodeGroup, Description);

/// Creates the group or replaces its settings. Creates its cluster too, if that is missing.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PutNodeGroup {
    /// The text of the group's file.
    pub file: String,
    /// Shown in an error.
    pub file_name: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Outcome {
    Created,
    Updated,
    Unchanged,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct NodeGroupPut {
    pub outcome: Outcome,
    pub group: Summary,
    pub warnings: Vec<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ScaleNodeGroup {
    pub name: String,
    pub desired: u32,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct DeleteNodeGroup {
    pub name: String,
    /// Stops the tasks on its nodes.
    #[serde(default)]
    pub force: bool,
    /// Forgets its machines without terminating them.
    #[serde(default)]
    pub abandon: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct NodeGroupDeleted {
    pub name: String,
    /// How many are still to be terminated. The group is shown until then.
    pub machines: usize,
}

/// With no cluster, lists every cluster's.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ListNodeGroups {
    pub cluster: Option<String>,
    pub max_results: Option<i32>,
    pub next_token: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeGroups {
    pub groups: Vec<Summary>,
    pub next_token: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct DescribeNodeGroup {
    pub name: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    pub name: String,
    /// What a capacity provider gives as its `autoScalingGroupArn`.
    pub arn: String,
    pub cluster: String,
    /// ACTIVE, FAILING, HELD or DELETING.
    pub status: String,
    pub os_family: String,
    pub driver: String,
    pub capacity_provider: Option<String>,
    pub revision: u32,
    pub minimum: u32,
    pub maximum: u32,
    pub desired: u32,
    /// Machines that are launching or joining.
    pub pending: usize,
    pub running: usize,
    /// Machines that are draining or terminating.
    pub leaving: usize,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Description {
    #[serde(flatten)]
    pub group: Summary,
    pub cpu: u32,
    pub memory: u32,
    pub gpus: usize,
    pub attributes: Attributes,
    pub machines: Vec<Machine>,
    /// Oldest first.
    pub events: Vec<Event>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Machine {
    /// The driver's name for it.
    pub id: Option<String>,
    pub client_token: String,
    pub state: MachineState,
    pub revision: u32,
    pub container_instance_arn: Option<String>,
    pub created_at: Timestamp,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Event {
    pub created_at: Timestamp,
    pub message: String,
}
