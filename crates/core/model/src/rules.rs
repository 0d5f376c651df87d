//! Where a task may go, and where it would rather go.

use serde::{Deserialize, Serialize};

/// The placement rules of a task definition and of the request that runs it, together.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Rules {
    /// Capabilities that the instance must advertise.
    pub required_attributes: Vec<String>,
    /// From `runtimePlatform`, as the value that `ecs.os-family` must have.
    pub os_family: Option<String>,
    /// From `runtimePlatform`, as the value that `ecs.cpu-architecture` must have (lower case).
    pub cpu_architecture: Option<String>,
    /// Query expressions, the definition's first. All must hold.
    pub member_of: Vec<String>,
    pub distinct_instance: bool,
    /// Each breaks the ties of the one before. None means spread over zones, then over instances.
    pub strategies: Vec<Strategy>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Strategy {
    Random,
    SpreadInstances,
    /// Over the values of the named attribute. Instances that lack it form one bucket.
    SpreadAttribute(String),
    BinpackCpu,
    BinpackMemory,
}
