//! The results of a dry run. They are an API reply and the output of `stowline explain --json`, so a
//! field may be added (with `#[serde(default)]`) but never renamed.

use serde::{Deserialize, Serialize};
use stowline_model::id::InstanceId;

/// What would happen if `requested` copies of a task were run now.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    pub requested: u32,
    /// How many of the requested copies would be placed.
    pub placed: u32,
    /// How many of the rest would wait in PROVISIONING while a node group grows for them.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub waiting: u32,
    /// How many copies the cluster could take in all, or `None` if nothing limits them.
    pub room: Option<u64>,
    /// How many instances the cluster has.
    pub instances: u32,
    /// Where the copies would go, most copies first. With the `random` strategy it is one possible
    /// outcome. When more than 100,000 copies are asked for and all fit, it covers the first 100,000.
    pub placements: Vec<Share>,
    /// The instances that each rule removes. When all copies fit, the funnel is for the first. Otherwise it,
    /// `nearest` and `relaxations` are for the first copy that does not fit, with those before it in place.
    pub funnel: Vec<FunnelStep>,
    /// The instances that come nearest to fitting, nearest first, with one for each distinct set of failed
    /// rules.
    pub nearest: Vec<NearMiss>,
    pub relaxations: Vec<Relaxation>,
    /// Why no instance could ever meet the constraints.
    pub contradiction: Option<String>,
    /// What each capacity provider would do with its share.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
}

fn is_zero(count: &u32) -> bool {
    *count == 0
}

impl Explanation {
    pub fn fits(&self) -> bool {
        self.placed == self.requested
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Share {
    pub instance: InstanceId,
    pub host_name: String,
    pub copies: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum RuleKind {
    Active,
    Connected,
    /// The instance's engine and disk work, and it does not fail its starts.
    Healthy,
    /// A stateful service's task stays on the instance that has its data.
    Data,
    RuntimePlatform,
    RequiredAttribute,
    MemberOf,
    /// A task that names no OS uses Linux when both systems suit it.
    LinuxFirst,
    DistinctInstance,
    Cpu,
    Memory,
    TcpPorts,
    Gpu,
    UdpPorts,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FunnelStep {
    pub kind: RuleKind,
    pub rule: String,
    /// How many instances fail this rule and no earlier one.
    pub removed: u32,
    pub remaining: u32,
    /// How many instances fail this rule, whatever else they fail.
    pub failing: u32,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NearMiss {
    pub instance: InstanceId,
    pub host_name: String,
    /// The checks that the instance fails. RunTask reports the reason of the first.
    pub lacks: Vec<Check>,
    /// How many other instances fail exactly the same rules.
    pub alike: u32,
}

/// One change that would be enough to place one more copy.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Relaxation {
    pub kind: RuleKind,
    pub rule: String,
    pub change: String,
    /// How many instances could then take the task.
    pub instances: u32,
}

/// One rule applied to one instance.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Check {
    pub kind: RuleKind,
    pub rule: String,
    pub passed: bool,
    /// What the instance is or has, as far as it concerns the rule.
    pub detail: String,
    /// ECS's failure reason, if the check failed.
    pub reason: Option<String>,
}

/// Every rule applied to one instance.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Verdict {
    pub instance: InstanceId,
    pub host_name: String,
    pub checks: Vec<Check>,
    pub contradiction: Option<String>,
}

impl Verdict {
    pub fn fits(&self) -> bool {
        self.checks.iter().all(|check| check.passed)
    }
}
