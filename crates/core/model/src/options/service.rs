//! The members of a service that change without a new deployment, and that the scheduler does not read.

use serde::{Deserialize, Serialize};

/// A percentage that may have a fraction. It comes from JSON, which has no NaN, so it equals itself.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Percent(pub f64);

impl Eq for Percent {}

optional_members! {
    /// The constraints and the strategy are kept as they were written, and the scheduler reads their
    /// [parsed form](crate::service::Settings::rules).
    ServiceOptions {
        role: String,
        placement_constraints: Vec<PlacementConstraint>,
        placement_strategy: Vec<PlacementStrategy>,
        deployment_strategy: String,
        alarms: DeploymentAlarms,
        bake_time_in_minutes: i32,
        linear_configuration: LinearConfiguration,
        canary_configuration: CanaryConfiguration,
        early_success_criteria: DeploymentEarlySuccessCriteria,
    }
    PlacementConstraint { r#type: String, expression: String }
    PlacementStrategy { r#type: String, field: String }
    DeploymentAlarms { alarm_names: Vec<String>, rollback: bool, enable: bool }
    LinearConfiguration { step_percent: Percent, step_bake_time_in_minutes: i32 }
    CanaryConfiguration { canary_percent: Percent, canary_bake_time_in_minutes: i32 }
    DeploymentEarlySuccessCriteria { enable: bool, healthy_percent: i32, source_service_revision_cleanup: String }
}
