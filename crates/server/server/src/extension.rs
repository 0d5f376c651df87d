//! The shapes of the operations under the target prefix `Stowline_V1`.

use serde::{Deserialize, Serialize};
use stowline_model::attribute::Attributes;
use stowline_model::id::InstanceId;
use stowline_model::record::JoinTokenStatus;
use stowline_placement::{Explanation, Verdict};
use stowline_wire::{EXTENSION_PREFIX, Timestamp, ecs, operation};

operation!(EXTENSION_PREFIX, "CreateJoinToken", CreateJoinToken, JoinToken);
operation!(EXTENSION_PREFIX, "ListJoinTokens", ListJoinTokens, JoinTokens);
operation!(EXTENSION_PREFIX, "RevokeJoinToken", RevokeJoinToken, JoinTokenState);
operation!(EXTENSION_PREFIX, "ExplainPlacement", ExplainPlacement, PlacementExplained);
operation!(EXTENSION_PREFIX, "DescribeTaskTimeline", DescribeTaskTimeline, TaskTimeline);
operation!(EXTENSION_PREFIX, "CreateFeedToken", CreateFeedToken, FeedToken);
operation!(EXTENSION_PREFIX, "RevokeFeedTokens", RevokeFeedTokens, FeedTokensRevoked);
operation!(EXTENSION_PREFIX, "DescribeFeeds", DescribeFeeds, Feeds);
operation!(EXTENSION_PREFIX, "ListStoppedTasks", ListStoppedTasks, ecs::ListTasksResponse);
operation!(
    EXTENSION_PREFIX,
    "ListInstancesByHealth",
    ListInstancesByHealth,
    ecs::ListContainerInstancesResponse
);
// Its reply is a stream of these, one a line.
operation!(EXTENSION_PREFIX, "FollowTaskLogs", FollowTaskLogs, stowline_model::link::LogFrame);

/// Creates the cluster too, if it is missing.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CreateJoinToken {
    pub cluster: Option<String>,
    pub ttl_seconds: Option<u64>,
    pub max_uses: Option<u32>,
    /// Pinned on each node that joins with the token.
    #[serde(default)]
    pub attributes: Attributes,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct JoinToken {
    pub token: String,
    /// Where other machines reach the server.
    pub server_url: String,
    #[serde(flatten)]
    pub state: JoinTokenState,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct JoinTokenState {
    pub id: String,
    pub cluster: String,
    pub status: JoinTokenStatus,
    pub created_at: Timestamp,
    pub expires_at: Timestamp,
    pub uses: u32,
    pub max_uses: Option<u32>,
    pub attributes: Attributes,
}

/// With no cluster, lists every cluster's.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ListJoinTokens {
    pub cluster: Option<String>,
    pub max_results: Option<i32>,
    pub next_token: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct JoinTokens {
    pub tokens: Vec<JoinTokenState>,
    pub next_token: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct RevokeJoinToken {
    /// An id, or a whole token.
    pub token: String,
}

/// A dry run of RunTask, whose members these are.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ExplainPlacement {
    pub cluster: Option<String>,
    pub task_definition: Option<String>,
    /// A definition that need not be registered, in place of `taskDefinition`.
    pub definition: Option<ecs::RegisterTaskDefinitionRequest>,
    pub count: Option<u32>,
    pub group: Option<String>,
    pub overrides: Option<ecs::TaskOverride>,
    pub network_configuration: Option<ecs::NetworkConfiguration>,
    pub placement_constraints: Option<Vec<ecs::PlacementConstraint>>,
    pub placement_strategy: Option<Vec<ecs::PlacementStrategy>>,
    /// An ARN, an id, the start of one, or a host name. Asks for this instance's verdict alone.
    pub container_instance: Option<String>,
}

/// The dry run holds up other requests while it places its copies.
pub const MAX_EXPLAINED_COUNT: u32 = 10_000;

/// The one instance whose host name is `name`, or else whose id begins with it.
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

/// ListTasks for the tasks that are stopping or have stopped, but newest first.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct ListStoppedTasks(pub ecs::ListTasksRequest);

/// Why a connected instance is impaired, if it was described with `CONTAINER_INSTANCE_HEALTH`.
pub fn impairment_of(instance: &ecs::ContainerInstance) -> Option<&str> {
    let mut checks = instance.health_status.as_ref()?.details.iter().flatten();
    checks
        .find(|it| it.r#type == Some(ecs::InstanceHealthCheckType::ContainerRuntime))?
        .status_reason
        .as_deref()
}

/// ListContainerInstances with one more filter, which the query language lacks.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ListInstancesByHealth {
    #[serde(flatten)]
    pub listing: ecs::ListContainerInstancesRequest,
    /// Only those that are connected and impaired, or only the others.
    pub impaired: Option<bool>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DescribeTaskTimeline {
    pub cluster: Option<String>,
    pub task: String,
    /// Holds the reply, for up to 20 seconds, until the task's version is past this one.
    pub after_version: Option<i64>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TaskTimeline {
    pub task: ecs::Task,
    /// In the order of `task.containers`.
    pub containers: Vec<ContainerTimeline>,
}

/// What ECS's `Container` has no member for. Times are those of the node's clock.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ContainerTimeline {
    pub name: String,
    pub essential: bool,
    pub runtime: Option<stowline_model::observation::RuntimeKind>,
    pub restarts: u32,
    pub health_output: Option<String>,
    /// Its conditions, written and implied.
    pub waits_for: Vec<Wait>,
    pub unblocked_at: Option<Timestamp>,
    pub pull_started_at: Option<Timestamp>,
    pub pull_stopped_at: Option<Timestamp>,
    pub started_at: Option<Timestamp>,
    pub healthy_at: Option<Timestamp>,
    /// The kernel first killed one of its processes for memory.
    pub out_of_memory_at: Option<Timestamp>,
    pub signalled_at: Option<Timestamp>,
    pub stopped_at: Option<Timestamp>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Wait {
    pub container_name: String,
    /// One of ECS's four, or CREATE for the edge that `volumesFrom` implies.
    pub condition: String,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FollowTaskLogs {
    pub cluster: Option<String>,
    pub task: String,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct CreateFeedToken {
    pub cluster: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct FeedToken {
    pub token: String,
}

/// Takes either `token` or `all`.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct RevokeFeedTokens {
    pub cluster: Option<String>,
    pub token: Option<String>,
    #[serde(default)]
    pub all: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct FeedTokensRevoked {
    pub revoked: usize,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct DescribeFeeds {
    pub cluster: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Feeds {
    pub traefik: serde_json::Value,
    pub prometheus: serde_json::Value,
    pub refusals: Vec<FeedRefusal>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Feed {
    Traefik,
    Prometheus,
}

/// A label that keeps a container out of a feed.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FeedRefusal {
    pub feed: Feed,
    pub task_definition: String,
    pub container: String,
    pub label: String,
    pub reason: String,
    pub tasks: usize,
}
