//! Dry runs of placement.

use serde::{Deserialize, Serialize};
use stowline_model::id::InstanceId;
use stowline_placement::{Explanation, Verdict};

use crate::{STOWLINE_API, ecs};

operation!(STOWLINE_API, "ExplainPlacement", ExplainPlacement, PlacementExplained);

/// Makes a dry run of RunTask, and takes the same members.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ExplainPlacement {
    pub cluster: Option<String>,
    pub task_definition: Option<String>,
    /// A definition that need not be registered can be given in place of `taskDefinition`.
    pub definition: Option<ecs::RegisterTaskDefinitionRequest>,
    pub count: Option<u32>,
    pub group: Option<String>,
    pub overrides: Option<ecs::TaskOverride>,
    pub network_configuration: Option<ecs::NetworkConfiguration>,
    pub placement_constraints: Option<Vec<ecs::PlacementConstraint>>,
    pub placement_strategy: Option<Vec<ecs::PlacementStrategy>>,
    /// With an ARN, an id, the start of one or a host name here, the reply is that instance's verdict alone.
    pub container_instance: Option<String>,
}

/// The count is limited because a dry run holds up other requests while it places its copies.
pub const MAX_EXPLAINED_COUNT: u32 = 10_000;

/// Finds the one instance whose host name is `name`, or else whose id begins with it.
pub fn find_instance<'a>(
    instances: impl Iterator<Item = (InstanceId, &'a str)> + Clone,
    name: &str,
) -> Result<InstanceId, String> {
    let mut found: Vec<_> = instances.clone().filter(|(_, host_name)| *host_name == name).collect();
    if found.is_empty() {
        found.extend(instances.filter(|(id, _)| id.to_string().starts_with(name)));
    }
    match found[..] {
        [(id, _)] => Ok(id),
        [] => Err(format!("No container instance has the id or host name {name:?}.")),
        _ => Err(format!("{name:?} matches {} container instances; give a whole id.", found.len())),
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum PlacementExplained {
    Explanation(Box<Explanation>),
    Verdict(Box<Verdict>),
}
