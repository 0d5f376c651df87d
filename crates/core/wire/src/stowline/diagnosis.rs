//! The operations that summarise a cluster and diagnose its tasks, services and nodes.

use serde::{Deserialize, Serialize};
use stowline_model::id::TaskId;
use stowline_placement::Explanation;

use crate::{STOWLINE_API, Timestamp};

operation!(STOWLINE_API, "DescribeOverview", DescribeOverview, Overview);
operation!(STOWLINE_API, "FindResources", FindResources, Resources);
operation!(STOWLINE_API, "Diagnose", Diagnose, Diagnosis);
operation!(STOWLINE_API, "DescribeStatefulServices", DescribeStatefulServices, StatefulServices);
operation!(STOWLINE_API, "ReleaseService", ReleaseService, ServiceReleased);
operation!(STOWLINE_API, "ListStrandedTasks", ListStrandedTasks, StrandedTasks);
operation!(STOWLINE_API, "StopStrandedTasks", StopStrandedTasks, StrandedTasks);

/// Summarises one cluster. Its cost grows with nodes and services, never with tasks.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct DescribeOverview {
    pub cluster: Option<String>,
    /// With up to 100 names or ARNs here, `unsteady` lists all of these services that are not steady, and no
    /// others.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub services: Option<Vec<String>>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Overview {
    pub cluster: String,
    pub server_version: String,
    pub server_time: Option<Timestamp>,
    /// There is one entry for each pair of OS family and zone, sorted in that order.
    pub fleet: Vec<FleetPart>,
    pub running_tasks: u64,
    pub pending_tasks: u64,
    #[serde(default)]
    pub stranded_tasks: u64,
    /// The store was found to have lost commits at this time. It is shown for a week, and while tasks are
    /// stranded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rewound_at: Option<Timestamp>,
    /// This says why nodes' output cannot be stored just now.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub log_store_failure: Option<String>,
    /// These are the first 10 of the impaired nodes that `fleet` counts.
    #[serde(default)]
    pub impaired_nodes: Vec<ImpairedNode>,
    pub services: u64,
    /// At most 50 services that are not steady are listed, worst first.
    pub unsteady: Vec<UnsteadyService>,
    pub unsteady_count: u64,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FleetPart {
    pub os_family: String,
    pub zone: Option<String>,
    pub nodes: u64,
    pub disconnected: u64,
    /// These nodes are connected, but their engine, their disk or their starts fail.
    #[serde(default)]
    pub impaired: u64,
    pub draining: u64,
    pub tasks: u64,
    pub cpu: Usage,
    pub memory: Usage,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ImpairedNode {
    pub container_instance_arn: String,
    pub host_name: String,
    pub reason: String,
}

/// The amounts are in CPU units or MiB.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Usage {
    pub reserved: u64,
    pub offered: u64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct UnsteadyService {
    pub name: String,
    pub condition: Condition,
    /// See [`Diagnosis::degraded`].
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub degraded: bool,
    pub desired: u64,
    pub running: u64,
    pub pending: u64,
    /// The summary is a few words, such as "cannot place 2 tasks".
    pub summary: String,
}

/// Finds the tasks (stopped ones too), services and instances that a short name could mean.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct FindResources {
    pub cluster: Option<String>,
    /// The name is an ARN, a service's name, a host name, an id or the start of one.
    pub name: String,
}

/// The reply has whole ids and names, at most 10 of each kind.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Resources {
    pub tasks: Vec<String>,
    pub services: Vec<String>,
    pub instances: Vec<String>,
    #[serde(default, rename = "strandedTasks", skip_serializing_if = "Vec::is_empty")]
    pub stranded_tasks: Vec<String>,
}

/// Takes one of `task`, `service` and `containerInstance`, as a whole id, a service's name or an ARN.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Diagnose {
    pub cluster: Option<String>,
    pub task: Option<String>,
    pub service: Option<String>,
    pub container_instance: Option<String>,
}

/// Conditions are ordered from best to worst.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Condition {
    /// The subject runs as asked, has finished well, or was stopped on request.
    Fine,
    /// The subject is making progress, with no fault so far.
    Waiting,
    /// The subject cannot make progress until something changes.
    Blocked,
    Failed,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Diagnosis {
    pub condition: Condition,
    /// A degraded service is `blocked` only because some of its tasks are on nodes whose agent or engine is
    /// unreachable. It is not a fifth condition, since released clients know only four.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub degraded: bool,
    /// The headline gives the present blocker or the cause of failure. A service's may continue with that of
    /// one of its tasks.
    pub headline: String,
    /// The findings follow the chain of causes down to the root.
    pub findings: Vec<Finding>,
    /// Placement is explained when it is the blocker.
    pub placement: Option<Box<Explanation>>,
    /// The advice says what to try next.
    pub advice: Vec<String>,
    /// Only a service's diagnosis has this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deployment: Option<DeploymentFacts>,
}

fn sentence(text: impl Into<String>) -> String {
    format!("{}.", text.into().trim_end().trim_end_matches('.'))
}

impl Diagnosis {
    pub fn new(condition: Condition, headline: impl Into<String>) -> Self {
        Self {
            condition,
            degraded: false,
            headline: sentence(headline),
            findings: Vec::new(),
            placement: None,
            advice: Vec::new(),
            deployment: None,
        }
    }

    pub fn note(&mut self, text: impl Into<String>) {
        self.findings.push(Finding { text: sentence(text), ..Finding::default() });
    }

    pub fn advise(&mut self, text: impl Into<String>) {
        self.advice.extend(Some(text.into()).filter(|text| !text.is_empty()));
    }

    /// Appends the diagnosis of an underlying cause. Its advice goes first, since it is nearer to the root.
    pub fn include(&mut self, lead: &str, task: Option<TaskId>, inner: Self) {
        let is_repeated = self.headline.ends_with(&inner.headline);
        let text = if is_repeated { sentence(lead) } else { format!("{lead}: {}", inner.headline) };
        self.findings.push(Finding { text, task: task.map(|id| id.to_string()), ..Finding::default() });
        self.findings.extend(inner.findings);
        self.advice.splice(..0, inner.advice);
        self.placement = self.placement.take().or(inner.placement);
    }
}

/// These are the facts about a service's primary deployment that ECS's shapes have no members for.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DeploymentFacts {
    /// The circuit breaker trips at this number of failed tasks, or would if it were on.
    pub failure_threshold: u64,
    /// A defect is a reason why the deployment cannot succeed, whatever its tasks do.
    pub defect: Option<String>,
    pub pinned_images: Vec<PinnedImage>,
    /// The service has started tasks since it was last steady, so they may not be healthy yet.
    pub has_new_tasks: bool,
    /// The deployment with this id has failed, and the service has gone back from it to the primary one.
    pub rolled_back_from: Option<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct PinnedImage {
    pub container: String,
    pub image: String,
    /// The pin is a digest, or the id of an image that came from no registry.
    pub pin: String,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Finding {
    pub text: String,
    pub task: Option<String>,
    pub container: Option<String>,
    /// The container's last failed health check printed this.
    pub health_output: Option<String>,
    /// These are the last lines that the container wrote.
    pub log_lines: Vec<String>,
}

/// Lists the tasks that connected nodes run and that the store does not know.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ListStrandedTasks {
    pub cluster: Option<String>,
    pub max_results: Option<i32>,
    pub next_token: Option<String>,
}

/// Stops stranded tasks. The reply leaves out any that are not stranded, or no longer are.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct StopStrandedTasks {
    pub cluster: Option<String>,
    /// Tasks are given by whole ids or ARNs.
    pub tasks: Option<Vec<String>>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StrandedTasks {
    pub tasks: Vec<StrandedTask>,
    pub next_token: Option<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StrandedTask {
    pub task_arn: String,
    pub container_instance_arn: String,
    pub host_name: String,
    /// This is `FAMILY:REVISION`, as numbered before the restore.
    pub task_definition: Option<String>,
    pub service: Option<String>,
}

/// Finds the stateful ones among `services`, or else those that have data on `containerInstances`.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DescribeStatefulServices {
    pub cluster: Option<String>,
    pub services: Option<Vec<String>>,
    pub container_instances: Option<Vec<String>>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct StatefulServices {
    pub services: Vec<StatefulService>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StatefulService {
    pub name: String,
    /// The service's data is on a network file system, so it is bound to no node.
    pub network_storage: bool,
    /// The list is empty until one of the service's tasks has run.
    pub data_nodes: Vec<DataNode>,
}

impl StatefulService {
    /// Says where the service's data is, in words that follow "its data is".
    pub fn whereabouts(&self) -> String {
        match Vec::from_iter(self.data_nodes.iter().map(|node| node.host_name.as_str())).join(", ") {
            _ if self.network_storage => "on a network file system".to_owned(),
            hosts if hosts.is_empty() => "on no node yet".to_owned(),
            hosts => format!("on {hosts}"),
        }
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DataNode {
    pub container_instance_arn: String,
    pub host_name: String,
}

/// Lets a stateful service move to another node, without its data.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct ReleaseService {
    pub cluster: Option<String>,
    pub service: Option<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ServiceReleased {
    pub service: String,
    pub data_left_on: Vec<DataNode>,
}
