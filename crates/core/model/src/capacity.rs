//! Node groups, their machines, and capacity providers.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::attribute::Attributes;
use crate::id::InstanceId;
use crate::record::Tag;
use crate::resources::Capacity;
use crate::rules::Rules;
use crate::service::BackOff;
use crate::time::Timestamp;

/// Every node that a group launched has this attribute pinned, with the group's name as its value.
pub const GROUP_ATTRIBUTE: &str = "stowline.node-group";

/// `BUILT_IN_PROVIDERS` holds the providers that always exist. Both mean any node of the cluster.
pub const BUILT_IN_PROVIDERS: [&str; 2] = ["FARGATE", "FARGATE_SPOT"];

pub fn is_built_in(provider: &str) -> bool {
    BUILT_IN_PROVIDERS.contains(&provider)
}

/// `NodeShape` is what an empty node offers to placement.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeShape {
    pub capacity: Capacity,
    /// The attributes include `ecs.os-type` and `ecs.os-family`. Until a node has joined, every capability but host
    /// processes is assumed.
    pub attributes: Attributes,
}

/// `GroupSpec` is what the user asks of a node group.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct GroupSpec {
    pub name: String,
    pub cluster: String,
    pub shape: NodeShape,
    pub minimum: u32,
    pub maximum: u32,
    /// `join_seconds` is how long a machine has to join, and a lost node to come back.
    pub join_seconds: u32,
    /// `idle_seconds` is how long a node must have only daemons before managed scaling removes it.
    pub idle_seconds: u32,
    /// `wait_seconds` is how long a task may be PROVISIONING.
    pub wait_seconds: u32,
    /// The driver's settings are all that it takes to list and terminate machines. Each machine keeps a copy.
    pub driver: SealedSettings,
    /// The bootstrap settings are what else it takes to launch a machine.
    pub bootstrap: SealedSettings,
}

/// A group's settings may hold passwords, so they are sealed. The core only compares them.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SealedSettings {
    /// The label is what anyone may know of the settings, such as the driver's name.
    pub label: Arc<str>,
    pub sealed: Arc<str>,
}

/// An event of a node group is one line of text, which may quote its driver.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct GroupEvent {
    pub sequence: u64,
    pub at: Timestamp,
    pub message: String,
}

impl Default for GroupSpec {
    fn default() -> Self {
        Self {
            name: String::new(),
            cluster: String::new(),
            shape: NodeShape::default(),
            minimum: 0,
            maximum: 0,
            join_seconds: 900,
            idle_seconds: 300,
            wait_seconds: 1800,
            driver: SealedSettings::default(),
            bootstrap: SealedSettings::default(),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeGroup {
    pub spec: GroupSpec,
    /// The revision rises whenever a new machine might differ from the earlier ones.
    pub revision: u32,
    /// `desired` is how many machines should be in service or on their way.
    pub desired: u32,
    /// Managed scaling chose `desired`, so idle nodes still go once its provider has.
    pub automatic: bool,
    /// A restore sets this, and the user's next change clears it. Meanwhile the group removes no machine that is older
    /// than the restore, since it may run tasks that the backup knows nothing of.
    pub held: bool,
    /// `learned` is what the last node to join really was. Scaling trusts it over the declared shape.
    pub learned: Option<NodeShape>,
    /// Machines have failed this many times in a row.
    pub back_off: Option<BackOff>,
    /// The newest few events are kept, oldest first.
    pub events: Vec<GroupEvent>,
    pub created_at: Timestamp,
    /// A deleted group is shown until its last machine has gone.
    pub deleted_at: Option<Timestamp>,
}

impl NodeGroup {
    pub fn new(spec: GroupSpec, created_at: Timestamp) -> Self {
        Self {
            desired: spec.minimum,
            spec,
            revision: 1,
            automatic: false,
            held: false,
            learned: None,
            back_off: None,
            events: Vec::new(),
            created_at,
            deleted_at: None,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct MachineKey(pub u64);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum MachineState {
    /// The driver has not yet said that the machine exists.
    Launching,
    Joining,
    Running,
    /// The machine is terminated when its last task has stopped.
    Draining,
    Terminating,
}

impl MachineState {
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Launching => "LAUNCHING",
            Self::Joining => "JOINING",
            Self::Running => "RUNNING",
            Self::Draining => "DRAINING",
            Self::Terminating => "TERMINATING",
        }
    }

    pub const fn is_on_its_way(self) -> bool {
        matches!(self, Self::Launching | Self::Joining)
    }
}

/// A machine is stored from before its launch until after its termination.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Machine {
    pub key: MachineKey,
    pub group: String,
    /// The group had this revision when the machine was launched.
    pub revision: u32,
    pub driver: SealedSettings,
    /// The token has at most 64 lower-case letters, digits and hyphens. A driver makes one machine for each token.
    pub client_token: String,
    /// The driver knows the machine by this name.
    pub provider_id: Option<String>,
    pub instance: Option<InstanceId>,
    pub state: MachineState,
    /// Each try at the launch has a join token, whose digest is here. The first node to show one spends them all.
    pub token_digests: Vec<String>,
    pub created_at: Timestamp,
    /// The deadline is `None` until a launch has been handed to the driver.
    pub join_by: Option<Timestamp>,
    /// Tasks were given up while the machine's node was lost, and it has not yet had time to stop them.
    pub has_leftovers: bool,
}

impl Machine {
    /// Returns the name by which users see the machine.
    pub fn name(&self) -> &str {
        self.provider_id.as_deref().unwrap_or(&self.client_token)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Default, Serialize, Deserialize)]
pub struct CapacityProvider {
    pub name: String,
    /// The provider binds to this node group, which need not exist.
    pub group: String,
    /// The request named the group by this ARN or name.
    pub group_arn: String,
    pub scaling_enabled: bool,
    /// The settings are kept while managed scaling is off.
    pub scaling: ManagedScaling,
    /// Not even scaling by hand removes a node that has tasks other than daemons.
    pub protects_busy_nodes: bool,
    /// `managedDraining` is DISABLED. It is only described back, since nodes always drain.
    pub draining_disabled: bool,
    /// The request named this cluster. It is only described back, since any cluster can use the provider.
    pub cluster: Option<String>,
    pub was_updated: bool,
    pub tags: Vec<Tag>,
}

impl CapacityProvider {
    /// Returns the settings of managed scaling, if it is on.
    pub fn managed_scaling(&self) -> Option<ManagedScaling> {
        self.scaling_enabled.then_some(self.scaling)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct ManagedScaling {
    /// `target_capacity` is the most nodes that should be in use, in percent.
    pub target_capacity: u32,
    pub minimum_step: u32,
    /// `maximum_step` is the most machines that may be warming up at once.
    pub maximum_step: u32,
    pub warm_up_seconds: u32,
}

impl Default for ManagedScaling {
    fn default() -> Self {
        Self { target_capacity: 100, minimum_step: 1, maximum_step: 10_000, warm_up_seconds: 300 }
    }
}

impl ManagedScaling {
    /// Checks ECS's bounds, and uses ECS's names in the error.
    pub fn check(self) -> Result<(), String> {
        for (member, value, least, most) in [
            ("targetCapacity", self.target_capacity, 1, 100),
            ("minimumScalingStepSize", self.minimum_step, 1, 10_000),
            ("maximumScalingStepSize", self.maximum_step, self.minimum_step, 10_000),
            ("instanceWarmupPeriod", self.warm_up_seconds, 0, 10_000),
        ] {
            if !(least..=most).contains(&value) {
                return Err(format!("{member} must be between {least} and {most}."));
            }
        }
        Ok(())
    }
}

/// `ProviderShare` is one item of a capacity provider strategy.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProviderShare {
    pub provider: String,
    /// An absent base or weight counts as zero, and is described as absent.
    pub base: Option<u32>,
    pub weight: Option<u32>,
}

impl ProviderShare {
    pub fn base(&self) -> u32 {
        self.base.unwrap_or(0)
    }

    pub fn weight(&self) -> u32 {
        self.weight.unwrap_or(0)
    }
}

/// `Wait` is what a PROVISIONING task needs in order to be placed later.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Wait {
    pub rules: Rules,
    pub until: Timestamp,
    pub reason: Arc<str>,
}
