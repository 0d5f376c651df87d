//! A stand-in for a task that a node finds on its engine, and that its journal has lost.
//!
//! The node no longer knows the task's ordering, health checks or restarts, so it cannot go on managing it.
//! The stand-in is enough for a lifecycle to watch the containers, and to stop them when it is told to.

use serde_json::json;
use stowline_model::observation::{ContainerObservation, ContainerStatus};
use stowline_model::spec::{ContainerSpec, TaskSpec};

use crate::State;

/// The incarnation to store with a stand-in. No store has it, so the task is stranded while it runs.
pub const RECOVERED: &str = "recovered";

/// `spec` needs only the family, the revision and the names of the containers that are running.
///
/// A task must have an essential container, but no exit may stop the others here. So the last container of
/// the result is an essential one that does not exist, and that has already ended.
pub fn stand_in(mut spec: TaskSpec) -> serde_json::Result<(TaskSpec, State)> {
    spec.containers.iter_mut().for_each(|container| container.essential = false);
    let mut containers = vec![json!({"phase": "starting"}); spec.containers.len()];
    let ended = ContainerObservation { status: ContainerStatus::Stopped, ..ContainerObservation::default() };
    containers.push(json!({"phase": "stopped", "seen": ended}));
    spec.containers.push(ContainerSpec { essential: true, ..ContainerSpec::default() });
    Ok((spec, serde_json::from_value(json!({"containers": containers}))?))
}
