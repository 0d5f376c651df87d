//! Where a task may go, and where it would rather go.

use serde::{Deserialize, Serialize};

/// `Rules` is the placement rules of a task definition and of the request that runs it, together.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Rules {
    /// `required_attributes` holds capabilities that the instance must advertise.
    pub required_attributes: Vec<String>,
    /// `runtimePlatform` requires this value of `ecs.os-family`.
    pub os_family: Option<String>,
    /// `runtimePlatform` requires this value of `ecs.cpu-architecture`, in lower case.
    pub cpu_architecture: Option<String>,
    /// All these query expressions must hold. The definition's come first.
    pub member_of: Vec<String>,
    pub distinct_instance: bool,
    /// Each strategy breaks the ties of the one before. With none, tasks spread over zones and then over instances.
    pub strategies: Vec<Strategy>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Strategy {
    Random,
    SpreadInstances,
    /// Tasks spread over the values of the named attribute. Instances that lack it form one bucket.
    SpreadAttribute(String),
    BinpackCpu,
    BinpackMemory,
}
