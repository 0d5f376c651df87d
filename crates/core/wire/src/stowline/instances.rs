//! The health of container instances.

use serde::{Deserialize, Serialize};

use crate::{STOWLINE_API, ecs};

operation!(STOWLINE_API, "ListInstancesByHealth", ListInstancesByHealth, ecs::ListContainerInstancesResponse);

/// Returns why a connected instance is impaired, if it was described with `CONTAINER_INSTANCE_HEALTH`.
pub fn impairment_of(instance: &ecs::ContainerInstance) -> Option<&str> {
    let mut checks = instance.health_status.as_ref()?.details.iter().flatten();
    checks
        .find(|check| check.r#type == Some(ecs::InstanceHealthCheckType::ContainerRuntime))?
        .status_reason
        .as_deref()
}

/// This is ListContainerInstances with one more filter, which the query language lacks.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ListInstancesByHealth {
    #[serde(flatten)]
    pub listing: ecs::ListContainerInstancesRequest,
    /// `true` lists only the instances that are connected and impaired, and `false` only the others.
    pub impaired: Option<bool>,
}
