//! What an agent tells the server about its machine.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::attribute::Attributes;
use crate::id::TaskId;
use crate::is_default;
use crate::resources::Capacity;

/// An agent sends its facts on every connection, and they replace those that it sent before. Attributes set through the
/// API are kept apart, and win over these.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeFacts {
    /// The host name is shown, and queried, as `ec2InstanceId`.
    pub host_name: String,
    pub agent_version: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub docker_version: Option<String>,
    /// `address` is where the node's published ports are reached.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub address: Option<String>,
    /// `capacity_provider` is the capacity provider that covers this node, if no node group launched it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub capacity_provider: Option<String>,
    pub capacity: Capacity,
    pub attributes: Attributes,
    /// The tags are applied at the first join only.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub tags: BTreeMap<String, String>,
}

/// `NodeHealth` is what an agent has found wrong with its node. The default value is a node in good order.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeHealth {
    /// `engine` is why the container engine that the node had does not answer. Its containers are then unsupervised.
    #[serde(skip_serializing_if = "is_default")]
    pub engine: Option<String>,
    /// `disk` is why the node has no usable disk for a new task. Its running tasks are not affected.
    #[serde(skip_serializing_if = "is_default")]
    pub disk: Option<String>,
    /// `unreachable` holds the running tasks whose TCP ports have stopped accepting connections. The agent tries them
    /// only while the engine does not answer.
    #[serde(skip_serializing_if = "is_default")]
    pub unreachable: BTreeSet<TaskId>,
}
