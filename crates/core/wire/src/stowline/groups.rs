//! The requests and replies of the node group operations. No reply holds commands or drivers' settings.

use serde::{Deserialize, Serialize};
use stowline_model::attribute::Attributes;
use stowline_model::capacity::MachineState;

use crate::{STOWLINE_API, Timestamp};

operation!(STOWLINE_API, "PutNodeGroup", PutNodeGroup, NodeGroupPut);
operation!(STOWLINE_API, "ScaleNodeGroup", ScaleNodeGroup, Summary);
operation!(STOWLINE_API, "DeleteNodeGroup", DeleteNodeGroup, NodeGroupDeleted);
operation!(STOWLINE_API, "ListNodeGroups", ListNodeGroups, NodeGroups);
operation!(STOWLINE_API, "DescribeNodeGroup", DescribeNodeGroup, Description);

/// Creates the group or replaces its settings. Creates its cluster too, if that is missing.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PutNodeGroup {
    /// This is the text of the group's file.
    pub file: String,
    /// Errors call the file by this name.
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
    /// With `force`, the tasks on the group's nodes are stopped.
    #[serde(default)]
    pub force: bool,
    /// With `abandon`, the group's machines are forgotten without being terminated.
    #[serde(default)]
    pub abandon: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct NodeGroupDeleted {
    pub name: String,
    /// This many machines are still to be terminated. The group is shown until they are.
    pub machines: usize,
}

/// Lists one cluster's node groups, or every cluster's if none is given.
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
    /// A capacity provider gives this as its `autoScalingGroupArn`.
    pub arn: String,
    pub cluster: String,
    /// The status is ACTIVE, FAILING, HELD or DELETING.
    pub status: String,
    pub os_family: String,
    pub driver: String,
    pub capacity_provider: Option<String>,
    pub revision: u32,
    pub minimum: u32,
    pub maximum: u32,
    pub desired: u32,
    /// This many machines are launching or joining.
    pub pending: usize,
    pub running: usize,
    /// This many machines are draining or terminating.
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
    /// Events are listed oldest first.
    pub events: Vec<Event>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Machine {
    /// The driver knows the machine by this id.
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
