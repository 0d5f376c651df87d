//! The operations: each checks its request, asks the control core, and renders the reply.

pub(crate) mod arns;
mod attachments;
mod attributes;
mod capacity;
mod clusters;
mod definitions;
mod explain;
mod feeds;
pub(crate) mod input;
mod instances;
mod launch;
pub(crate) mod members;
pub(crate) mod page;
mod protection;
pub(crate) mod render;
mod retries;
mod services;
mod settings;
pub(crate) mod table;
pub(crate) mod tags;
mod tasks;
pub(crate) mod tokens;

use std::sync::Arc;
use std::time::Duration;

use stowline_control::Control;
use stowline_model::time::Timestamp;
use stowline_store::Store;
use stowline_wire::{Operation, ecs};
use tokio_util::sync::CancellationToken;

use self::arns::Arns;
pub(crate) use self::definitions::replan;
use self::retries::InFlight;
use self::table::{Route, routes};
use crate::access::{self, FirstKey};
use crate::admission::Admission;
use crate::console::Console;
use crate::credentials::Credentials;
use crate::engine::{Engine, Retention};
use crate::error::ApiError;
use crate::extension;
use crate::groups::Groups;
use crate::logs::Logs;
use crate::programs::Programs;
use crate::relay::{self, Tickets};
use crate::secrets::HeldSecrets;
use crate::tenure::Tenure;
use crate::vault::{Keyring, Vault};
use crate::{Config, Front, StartError, link};

pub(crate) type Reply<R> = Result<<R as Operation>::Reply, ApiError>;

/// What a server keeps for as long as it runs, whether it leads or not.
pub(crate) struct Fixtures {
    pub(crate) config: Config,
    pub(crate) front: Arc<Front>,
    pub(crate) credentials: Arc<Credentials>,
    pub(crate) metrics_tokens: Arc<crate::metrics::Tokens>,
    pub(crate) admission: Arc<Admission>,
    pub(crate) programs: Arc<Programs>,
}

/// Serves for one term of leadership.
pub(crate) struct Api {
    pub(crate) engine: Arc<Engine>,
    pub(crate) first_key: Arc<FirstKey>,
    pub(crate) metrics_tokens: Arc<crate::metrics::Tokens>,
    pub(crate) front: Arc<Front>,
    pub(crate) admission: Arc<Admission>,
    pub(crate) arns: Arns,
    pub(crate) heartbeat: Duration,
    pub(crate) tickets: Tickets,
    pub(crate) vault: Arc<Vault>,
    pub(crate) keyring: Arc<Keyring>,
    pub(crate) held_secrets: HeldSecrets,
    pub(crate) logs: Logs,
    pub(crate) groups: Groups,
    pub(crate) console: Console,
    /// Cancelled when the term ends.
    pub(crate) closing: CancellationToken,
    in_flight: InFlight,
    strict_constraints: bool,
}

impl Api {
    /// Loads the store, which blocks.
    pub(crate) fn start(fixtures: &Fixtures, store: Store, tenure: Tenure) -> Result<Self, StartError> {
        let Fixtures { config, front, credentials, metrics_tokens, admission, .. } = fixtures;
        credentials.keyring.sync().map_err(crate::credentials::Error::from)?;
        let first_key = FirstKey::new(credentials.admin_key()?, Arc::clone(credentials));
        let console = Console::open(fixtures)?;
        let logs = Logs::new(&config.logs, store.log_database()?);
        let retention = Retention { stopped: config.keep_stopped, audit: config.keep_audit };
        Ok(Self {
            engine: Engine::start(store, config.limits.clone(), retention, tenure)?,
            first_key,
            metrics_tokens: Arc::clone(metrics_tokens),
            front: Arc::clone(front),
            admission: Arc::clone(admission),
            arns: Arns { region: config.region.clone(), account: config.account_id.clone() },
            heartbeat: link::heartbeat(config.limits.lost_after),
            tickets: Tickets::default(),
            vault: Arc::clone(&credentials.vault),
            keyring: Arc::clone(&credentials.keyring),
            held_secrets: HeldSecrets::new(),
            logs,
            groups: Groups::new(config),
            console,
            closing: CancellationToken::new(),
            in_flight: InFlight::default(),
            strict_constraints: config.strict_constraints,
        })
    }

    /// Runs one step on the core. Refusals wait for the store too, as they also tell of the state.
    pub(crate) async fn decide<T>(
        &self,
        step: impl FnOnce(&mut Control, Timestamp) -> Result<T, ApiError>,
    ) -> Result<T, ApiError> {
        self.engine
            .decide(|control, now| access::recording(control, now, |control| step(control, now)))
            .await?
    }

    /// As [`Api::decide`], for a step that only reads.
    pub(crate) async fn view<T>(
        &self,
        look: impl FnOnce(&Control, Timestamp) -> Result<T, ApiError>,
    ) -> Result<T, ApiError> {
        self.engine.view(look).await?
    }
}

const ROUTES: &[Route] = &routes! {
    Admin Cluster ecs::CreateClusterRequest => clusters::create,
    Admin Cluster ecs::DeleteClusterRequest => clusters::delete,
    Read Cluster ecs::DescribeClustersRequest => clusters::describe,
    Read Shared ecs::ListClustersRequest => clusters::list,
    Admin Cluster ecs::UpdateClusterRequest => clusters::update,
    Admin Cluster ecs::UpdateClusterSettingsRequest => clusters::update_settings,
    Deploy Shared ecs::RegisterTaskDefinitionRequest => definitions::register,
    Deploy Shared ecs::DeregisterTaskDefinitionRequest => definitions::deregister,
    Deploy Shared ecs::DeleteTaskDefinitionsRequest => definitions::delete,
    Read Shared ecs::DescribeTaskDefinitionRequest => definitions::describe,
    Read Shared ecs::ListTaskDefinitionsRequest => definitions::list,
    Read Shared ecs::ListTaskDefinitionFamiliesRequest => definitions::list_families,
    Deploy Cluster ecs::RunTaskRequest => launch::run,
    Deploy Cluster ecs::StartTaskRequest => launch::start,
    Deploy Cluster ecs::StopTaskRequest => tasks::stop,
    Read Cluster ecs::DescribeTasksRequest => tasks::describe,
    Read Cluster ecs::ListTasksRequest => tasks::list,
    Read Cluster ecs::GetTaskProtectionRequest => protection::get,
    Deploy Cluster ecs::UpdateTaskProtectionRequest => protection::update,
    Deploy Cluster ecs::CreateServiceRequest => services::create,
    Deploy Cluster ecs::UpdateServiceRequest => services::update,
    Deploy Cluster ecs::DeleteServiceRequest => services::delete,
    Read Cluster ecs::DescribeServicesRequest => services::describe,
    Read Cluster ecs::ListServicesRequest => services::list,
    Read Cluster ecs::ListServiceDeploymentsRequest => services::rollouts::list,
    Read Cluster ecs::DescribeServiceDeploymentsRequest => services::rollouts::describe,
    Read Cluster ecs::DescribeServiceRevisionsRequest => services::rollouts::describe_revisions,
    Deploy Cluster ecs::StopServiceDeploymentRequest => services::rollouts::stop,
    Admin Cluster ecs::DeregisterContainerInstanceRequest => instances::deregister,
    Read Cluster ecs::DescribeContainerInstancesRequest => instances::describe,
    Read Cluster ecs::ListContainerInstancesRequest => instances::list,
    Admin Cluster ecs::UpdateContainerInstancesStateRequest => instances::update_state,
    Admin Cluster ecs::PutAttributesRequest => attributes::put,
    Admin Cluster ecs::DeleteAttributesRequest => attributes::delete,
    Read Cluster ecs::ListAttributesRequest => attributes::list,
    Deploy Cluster ecs::TagResourceRequest => tags::tag,
    Deploy Cluster ecs::UntagResourceRequest => tags::untag,
    Read Cluster ecs::ListTagsForResourceRequest => tags::list,
    Admin Global ecs::PutAccountSettingRequest => settings::put,
    Admin Global ecs::PutAccountSettingDefaultRequest => settings::put_default,
    Admin Global ecs::DeleteAccountSettingRequest => settings::delete,
    Read Shared ecs::ListAccountSettingsRequest => settings::list,
    Admin Cluster extension::CreateJoinToken => tokens::create,
    Admin Global extension::ListJoinTokens => tokens::list,
    Admin Global extension::RevokeJoinToken => tokens::revoke,
    Admin Cluster extension::CreateFeedToken => feeds::create_token,
    Admin Cluster extension::RevokeFeedTokens => feeds::revoke_tokens,
    Read Cluster extension::DescribeFeeds => feeds::describe,
    Read Cluster extension::ListInstancesByHealth => instances::list_by_health,
    Read Cluster extension::ListStoppedTasks => tasks::list_stopped,
    Read Cluster extension::DescribeTaskTimeline => tasks::timeline,
    Read Cluster extension::ExplainPlacement => explain::explain,
    Read Cluster extension::FollowTaskLogs => relay::follow,
};
