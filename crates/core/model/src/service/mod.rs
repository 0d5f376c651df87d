//! What the server keeps on disk about services.

mod deployment;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use self::deployment::*;
use crate::event::{ReportedBlocker, ServiceEvent};
use crate::id::TaskId;
use crate::is_default;
use crate::options::ServiceOptions;
use crate::record::Tag;
use crate::rules::Rules;
use crate::stateful::StatefulData;
use crate::time::Timestamp;

/// The key tells a service from an earlier one of the same name.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct ServiceKey(pub u64);

/// A deployment id has 19 digits, and also names the deployment's service revision.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct DeploymentId(pub u64);

impl std::fmt::Display for DeploymentId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "ecs-svc/{}", self.0)
    }
}

/// `Owner` is the deployment that launched a task.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Owner {
    pub service: ServiceKey,
    pub deployment: DeploymentId,
}

/// Daemons sort first, as they are placed first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Scheduling {
    Daemon,
    Replica,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ServiceStatus {
    Active,
    /// The service was deleted, and has tasks that have yet to stop.
    Draining,
    Inactive {
        since: Timestamp,
    },
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Service {
    pub key: ServiceKey,
    pub cluster: String,
    pub name: String,
    pub scheduling: Scheduling,
    pub status: ServiceStatus,
    pub settings: Settings,
    pub tags: Vec<Tag>,
    pub created_at: Timestamp,
    /// The request that created the service had this digest. It is kept only if the request had a client token.
    pub creation_digest: Option<String>,
    /// `primary` is the deployment that the service is heading for.
    pub primary: Deployment,
    /// The earlier deployments are those that still have tasks, and the one that a rollback would return to, newest
    /// first.
    pub earlier: Vec<Deployment>,
    /// The latest service deployment leads to the primary deployment.
    #[serde(rename = "rollout")]
    pub service_deployment: ServiceDeployment,
    /// `history` is the last sequence number used in its history.
    pub history: u64,
    /// The service has been reported steady, and nothing has changed since.
    pub steady: bool,
    /// Tasks have been started since the service was last reported steady.
    #[serde(default, skip_serializing_if = "is_default")]
    pub has_new_tasks: bool,
    /// These blockers have had an event, which is not repeated at every pass.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reported_blockers: Vec<ReportedBlocker>,
    /// `moving` is the task that is being replaced to even out the zones.
    pub moving: Option<TaskId>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub data: StatefulData,
}

/// `Settings` is what can change without a new deployment.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Settings {
    /// For a daemon, the scheduler writes the desired count: the number of instances that should run it.
    pub desired: u32,
    pub minimum_percent: u32,
    /// A request gave `minimum_percent`. A daemon that was given none is replaced on a few nodes at a time.
    #[serde(default, skip_serializing_if = "is_default")]
    pub minimum_is_given: bool,
    pub maximum_percent: u32,
    pub circuit_breaker: CircuitBreaker,
    pub grace_seconds: u32,
    pub rebalance: bool,
    /// `rules` holds the service's own constraints and strategies, which add to its definition's.
    pub rules: Rules,
    pub tags_from: Option<TagSource>,
    pub managed_tags: bool,
    /// `enableExecuteCommand` is set, so commands may be run in new tasks.
    pub execute_command: bool,
    pub options: Arc<ServiceOptions>,
}

impl Settings {
    /// Returns the fewest healthy tasks that the scheduler will leave.
    pub fn floor(&self) -> usize {
        (u64::from(self.desired) * u64::from(self.minimum_percent)).div_ceil(100) as usize
    }

    /// Returns the most tasks that the scheduler will have at once.
    pub fn ceiling(&self) -> usize {
        (u64::from(self.desired) * u64::from(self.maximum_percent) / 100) as usize
    }

    /// Returns how many failed tasks trip the circuit breaker.
    pub fn threshold(&self) -> u32 {
        self.circuit_breaker.threshold.unwrap_or_default().count(self.desired)
    }

    pub fn on_failure(&self) -> OnFailure {
        match (self.circuit_breaker.enable, self.circuit_breaker.rollback) {
            (Some(true), Some(true)) => OnFailure::RollBack,
            (Some(true), _) => OnFailure::Stop,
            _ => OnFailure::KeepTrying,
        }
    }
}

/// The circuit breaker is kept as it was given, since a member that was absent is described as absent.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CircuitBreaker {
    pub enable: Option<bool>,
    pub rollback: Option<bool>,
    /// A healthy task resets the count of failures unless this is false.
    pub reset_on_healthy_task: Option<bool>,
    pub threshold: Option<Threshold>,
}

impl From<OnFailure> for CircuitBreaker {
    fn from(on_failure: OnFailure) -> Self {
        Self {
            enable: Some(on_failure != OnFailure::KeepTrying),
            rollback: Some(on_failure == OnFailure::RollBack),
            ..Self::default()
        }
    }
}

/// A threshold is the circuit breaker's `thresholdConfiguration`. The percentages are of the desired count.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Threshold {
    Count(u32),
    BoundedPercent(u32),
    UnboundedPercent(u32),
}

impl Default for Threshold {
    fn default() -> Self {
        Self::BoundedPercent(50)
    }
}

impl Threshold {
    /// Returns how many failed tasks the threshold comes to for a desired count.
    pub fn count(self, desired: u32) -> u32 {
        let share = |percent: u32| {
            u32::try_from((u64::from(desired) * u64::from(percent)).div_ceil(100)).unwrap_or(u32::MAX)
        };
        match self {
            Self::Count(count) => count,
            Self::BoundedPercent(percent) => share(percent).clamp(3, 200),
            Self::UnboundedPercent(percent) => share(percent).max(1),
        }
    }
}

/// The circuit breaker does one of these when a deployment's tasks keep failing.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OnFailure {
    KeepTrying,
    Stop,
    RollBack,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TagSource {
    Definition,
    Service,
}

/// `History` is a service's past, which only the store holds. It keeps the newest [`HISTORY_KEPT`] of each kind.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum History {
    Event(ServiceEvent),
    /// A service deployment replaces the entry with the same sequence number.
    ServiceDeployment(Box<ServiceDeployment>),
    Revision(u64, Box<ServiceRevision>),
    /// The service's whole history is deleted.
    Forget,
}

pub const HISTORY_KEPT: u32 = 100;

impl Service {
    /// Returns the service's deployments, the primary one first.
    pub fn deployments(&self) -> impl Iterator<Item = &Deployment> {
        std::iter::once(&self.primary).chain(&self.earlier)
    }

    pub fn deployment(&self, id: DeploymentId) -> Option<&Deployment> {
        self.deployments().find(|deployment| deployment.id == id)
    }

    /// Returns the settings whose placement rules, tags and `enableExecuteCommand` a deployment's tasks are launched
    /// with. A rollback thus restores all that a task is made from. The counts and percentages are always the
    /// service's.
    pub fn launch_settings<'a>(&'a self, deployment: &'a Deployment) -> &'a Settings {
        deployment.settings.as_deref().unwrap_or(&self.settings)
    }

    pub fn deployment_mut(&mut self, id: DeploymentId) -> Option<&mut Deployment> {
        std::iter::once(&mut self.primary).chain(&mut self.earlier).find(|deployment| deployment.id == id)
    }

    /// Returns the earlier deployment that is fit to go back to.
    pub fn fallback(&self) -> Option<&Deployment> {
        self.earlier.iter().find(|deployment| deployment.proven)
    }

    /// Returns the deployment that new tasks come from: the primary one, or its fallback once it has failed.
    pub fn target(&self) -> Option<&Deployment> {
        if self.primary.state == DeploymentState::Failed { self.fallback() } else { Some(&self.primary) }
    }

    /// Returns the group of the service's tasks.
    pub fn group(&self) -> String {
        format!("service:{}", self.name)
    }
}
