//! What the server keeps on disk about services.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::capacity::ProviderShare;
use crate::id::TaskId;
use crate::is_default;
use crate::record::{Document, Tag};
use crate::rules::Rules;
use crate::spec::{ImagePin, TaskSpec};
use crate::stateful::Data;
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
    pub rollout: Rollout,
    /// `history` is the last sequence number used in its history.
    pub history: u64,
    /// The service has been reported steady, and nothing has changed since.
    pub steady: bool,
    /// When each kind of trouble was last reported, so that it is not reported at every look.
    pub complaints: BTreeMap<String, Timestamp>,
    /// `moving` is the task that is being replaced to even out the zones.
    pub moving: Option<TaskId>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub data: Data,
}

/// `Settings` is what can change without a new deployment.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Settings {
    /// For a daemon, the scheduler writes the desired count: the number of instances that should run it.
    pub desired: u32,
    pub minimum_percent: u32,
    /// A request named `minimum_percent`. A daemon without one is replaced on a few nodes at a time.
    #[serde(default, skip_serializing_if = "is_default")]
    pub minimum_is_given: bool,
    pub maximum_percent: u32,
    pub on_failure: OnFailure,
    #[serde(default, skip_serializing_if = "is_default")]
    pub failure_threshold: Threshold,
    /// `resetOnHealthyTask` is false.
    #[serde(default, skip_serializing_if = "is_default")]
    pub keeps_failure_count: bool,
    pub grace_seconds: u32,
    pub rebalance: bool,
    /// `rules` holds the service's own constraints and strategies, which add to its definition's.
    pub rules: Rules,
    pub tags_from: Option<TagSource>,
    pub managed_tags: bool,
    /// What each new task echoes.
    pub task_details: Document,
    pub details: Document,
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
        let share = |percent: u32| {
            u32::try_from((u64::from(self.desired) * u64::from(percent)).div_ceil(100)).unwrap_or(u32::MAX)
        };
        match self.failure_threshold {
            Threshold::Count(count) => count,
            Threshold::BoundedPercent(percent) => share(percent).clamp(3, 200),
            Threshold::UnboundedPercent(percent) => share(percent).max(1),
        }
    }
}

/// The circuit breaker's `thresholdConfiguration`. The percentages are of the desired count.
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

/// The circuit breaker's setting.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OnFailure {
    #[default]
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

/// `Template` is what a deployment runs. It never changes, and outlives its task definition's deregistration.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Template {
    pub spec: Arc<TaskSpec>,
    /// These rules are the task definition's own.
    pub rules: Rules,
    pub launch_type: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub strategy: Vec<ProviderShare>,
    /// `defect` is why its tasks could run but never serve, such as a label that keeps them out of a feed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub defect: Option<String>,
    pub details: Document,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Deployment {
    pub id: DeploymentId,
    pub template: Arc<Template>,
    pub state: DeploymentState,
    pub reason: String,
    /// The deployment has completed at some time, so it is fit to go back to.
    pub proven: bool,
    /// `failed_tasks` is what the circuit breaker counts.
    pub failed_tasks: u32,
    pub back_off: Option<BackOff>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub early_deaths: Option<EarlyDeaths>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub pins: Pins,
    /// The service had these settings when a newer deployment replaced this one. See [`Service::launch_settings`].
    #[serde(default, skip_serializing_if = "is_default")]
    pub settings: Option<Arc<Settings>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub casualty: Option<Casualty>,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DeploymentState {
    InProgress,
    Completed,
    /// A failed deployment launches nothing more.
    Failed,
}

/// Launches have failed this many times in a row. Tasks that were launched together count once.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct BackOff {
    pub rounds: u32,
    pub since: Timestamp,
}

/// Tasks have become healthy and died soon after, and none has lasted since.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct EarlyDeaths {
    pub count: u32,
    /// `newest_task` is the sequence number of the newest task when the first of them died. A higher one is a
    /// successor.
    pub newest_task: u64,
}

/// `Pins` is the builds that a deployment runs, as its first task found them.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Pins {
    /// The pins are kept by the container's name.
    pub images: BTreeMap<String, ImagePin>,
    /// `resolver` is the task that is looking the images up. The deployment's newer tasks wait for it.
    #[serde(skip_serializing_if = "is_default")]
    pub resolver: Option<TaskId>,
    /// `last_unpinned` is the newest task that was started before the images were known, and so may run other builds.
    #[serde(skip_serializing_if = "is_default")]
    pub last_unpinned: Option<TaskId>,
}

/// `Casualty` is the latest task that failed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Casualty {
    pub task: TaskId,
    pub at: Timestamp,
    /// This many tasks have failed with no long gap between them.
    pub streak: u32,
    /// If the task had become healthy, its successor proves nothing until this time.
    #[serde(default)]
    pub doubt_until: Timestamp,
}

/// A service deployment is one move of a service to a new deployment.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rollout {
    /// The sequence number is its place in the service's history.
    pub sequence: u64,
    pub id: String,
    pub target: DeploymentId,
    pub sources: Vec<DeploymentId>,
    pub status: RolloutStatus,
    pub reason: Option<String>,
    pub rollback: Option<Rollback>,
    pub failed_tasks: u32,
    pub tripped: bool,
    /// `failed_task` is the latest of its target's tasks that failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failed_task: Option<TaskId>,
    /// The service last had these settings while this was under way.
    pub settings: Settings,
    pub created_at: Timestamp,
    pub finished_at: Option<Timestamp>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RolloutStatus {
    InProgress,
    Successful,
    Stopped,
    RollingBack,
    RolledBack,
    RollbackFailed,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rollback {
    pub to: DeploymentId,
    pub at: Timestamp,
}

/// `ServiceRevision` is the snapshot of a deployment that stays describable after its tasks are gone.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ServiceRevision {
    pub id: DeploymentId,
    pub family: String,
    pub revision: u32,
    /// `images` holds each container's name and image.
    pub images: Vec<(String, String)>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub pins: BTreeMap<String, ImagePin>,
    pub details: Document,
    pub created_at: Timestamp,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Event {
    pub sequence: u64,
    pub at: Timestamp,
    pub message: String,
}

/// `History` is a service's past, which only the store holds. It keeps the newest [`HISTORY_KEPT`] of each kind.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum History {
    Event(Event),
    /// A service deployment replaces the entry with the same sequence number.
    Rollout(Box<Rollout>),
    Revision(u64, ServiceRevision),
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
