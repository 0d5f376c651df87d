//! The operations: each checks its request, asks the control core, and renders the reply.

mod arns;
mod attributes;
mod capacity;
mod clusters;
mod definitions;
mod explain;
mod feeds;
mod input;
mod instances;
mod launch;
mod page;
mod protection;
mod render;
mod retries;
mod services;
mod settings;
mod tags;
mod tasks;
mod tokens;

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use stowline_control::Control;
use stowline_model::time::Timestamp;
use stowline_wire::{ECS_PREFIX, Operation, ecs};
use tokio_util::sync::CancellationToken;

use self::arns::Arns;
use self::retries::InFlight;
use crate::engine::Engine;
use crate::error::ApiError;
use crate::extension::{self, FollowTaskLogs};
use crate::logs::{self, Tickets};
use crate::sigv4::AccessKey;
use crate::{Config, Front, link};

type Reply<R> = Result<<R as Operation>::Reply, ApiError>;

pub(crate) struct Api {
    pub(crate) engine: Arc<Engine>,
    pub(crate) admin: AccessKey,
    pub(crate) front: Front,
    pub(crate) arns: Arns,
    pub(crate) heartbeat: Duration,
    pub(crate) tickets: Tickets,
    pub(crate) closing: CancellationToken,
    in_flight: InFlight,
    strict_constraints: bool,
}

impl Api {
    pub(crate) fn new(
        config: &Config,
        engine: Arc<Engine>,
        admin: AccessKey,
        front: Front,
        closing: CancellationToken,
    ) -> Self {
        Self {
            engine,
            admin,
            front,
            arns: Arns { region: config.region.clone(), account: config.account_id.clone() },
            heartbeat: link::heartbeat(config.limits.lost_after),
            tickets: Tickets::default(),
            closing,
            in_flight: InFlight::default(),
            strict_constraints: config.strict_constraints,
        }
    }

    /// Runs one step on the core. Refusals wait for the store too, as they also tell of the state.
    async fn decide<T>(
        &self,
        step: impl FnOnce(&mut Control, Timestamp) -> Result<T, ApiError>,
    ) -> Result<T, ApiError> {
        self.engine.decide(step).await?
    }

    pub(crate) async fn dispatch(&self, target: &str, body: &[u8]) -> Result<Body, ApiError> {
        let (prefix, name) = target.split_once('.').unwrap_or_default();
        if (prefix, name) == (FollowTaskLogs::PREFIX, FollowTaskLogs::NAME) {
            return logs::follow(self, input::parse(body)?).await;
        }
        macro_rules! serve {
            ($($request:ty => $handler:path,)*) => {$(
                if (prefix, name) == (<$request>::PREFIX, <$request>::NAME) {
                    let reply: Reply<$request> = Box::pin($handler(self, input::parse::<$request>(body)?)).await;
                    return Ok(serde_json::to_vec(&reply?)?.into());
                }
            )*};
        }
        serve! {
            ecs::CreateClusterRequest => clusters::create,
            ecs::DeleteClusterRequest => clusters::delete,
            ecs::DescribeClustersRequest => clusters::describe,
            ecs::ListClustersRequest => clusters::list,
            ecs::UpdateClusterRequest => clusters::update,
            ecs::UpdateClusterSettingsRequest => clusters::update_settings,
            ecs::RegisterTaskDefinitionRequest => definitions::register,
            ecs::DeregisterTaskDefinitionRequest => definitions::deregister,
            ecs::DeleteTaskDefinitionsRequest => definitions::delete,
            ecs::DescribeTaskDefinitionRequest => definitions::describe,
            ecs::ListTaskDefinitionsRequest => definitions::list,
            ecs::ListTaskDefinitionFamiliesRequest => definitions::list_families,
            ecs::RunTaskRequest => launch::run,
            ecs::StartTaskRequest => launch::start,
            ecs::StopTaskRequest => tasks::stop,
            ecs::DescribeTasksRequest => tasks::describe,
            ecs::ListTasksRequest => tasks::list,
            ecs::GetTaskProtectionRequest => protection::get,
            ecs::UpdateTaskProtectionRequest => protection::update,
            ecs::CreateServiceRequest => services::create,
            ecs::UpdateServiceRequest => services::update,
            ecs::DeleteServiceRequest => services::delete,
            ecs::DescribeServicesRequest => services::describe,
            ecs::ListServicesRequest => services::list,
            ecs::ListServiceDeploymentsRequest => services::rollouts::list,
            ecs::DescribeServiceDeploymentsRequest => services::rollouts::describe,
            ecs::DescribeServiceRevisionsRequest => services::rollouts::describe_revisions,
            ecs::StopServiceDeploymentRequest => services::rollouts::stop,
            ecs::DeregisterContainerInstanceRequest => instances::deregister,
            ecs::DescribeContainerInstancesRequest => instances::describe,
            ecs::ListContainerInstancesRequest => instances::list,
            ecs::UpdateContainerInstancesStateRequest => instances::update_state,
            ecs::PutAttributesRequest => attributes::put,
            ecs::DeleteAttributesRequest => attributes::delete,
            ecs::ListAttributesRequest => attributes::list,
            ecs::TagResourceRequest => tags::tag,
            ecs::UntagResourceRequest => tags::untag,
            ecs::ListTagsForResourceRequest => tags::list,
            ecs::PutAccountSettingRequest => settings::put,
            ecs::PutAccountSettingDefaultRequest => settings::put_default,
            ecs::DeleteAccountSettingRequest => settings::delete,
            ecs::ListAccountSettingsRequest => settings::list,
            extension::CreateJoinToken => tokens::create,
            extension::ListJoinTokens => tokens::list,
            extension::RevokeJoinToken => tokens::revoke,
            extension::CreateFeedToken => feeds::create_token,
            extension::RevokeFeedTokens => feeds::revoke_tokens,
            extension::DescribeFeeds => feeds::describe,
            extension::DescribeTaskTimeline => tasks::timeline,
            extension::ExplainPlacement => explain::explain,
        }
        Err(if prefix == ECS_PREFIX && ecs::OPERATIONS.contains(&name) {
            ApiError::unsupported(format!("Stowline does not support {name}."))
        } else {
            ApiError::new(
                "UnknownOperationException",
                format!("X-Amz-Target names no known operation: {target:?}."),
            )
        })
    }
}
