//! Parameter Store and Secrets Manager, and the delivery of their values to nodes.
//!
//! Every value is sealed before it reaches a shelf. No message here may quote one, nor the error of a
//! parser that has read one.

mod delivery;
mod held;
mod manager;
mod parameters;
mod rack;
pub mod shapes;
mod source;
mod tags;

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::routing::get;
use serde::Serialize;
use serde::de::DeserializeOwned;
use stowline_model::secrets::SECRETS_PATH;
use stowline_wire::{Operation, secretsmanager as sm, ssm};

pub(crate) use self::held::HeldSecrets;
pub(crate) use self::manager::migration::record_former_arns;
pub(crate) use self::manager::reseal as reseal_secret;
pub(crate) use self::parameters::reseal as reseal_parameter;
use crate::api::Api;
use crate::api::page::Page;
use crate::api::table::{Route, routes};
use crate::error::ApiError;

const PURGE_INTERVAL: Duration = Duration::from_secs(3600);
const MAX_FILTERS: usize = 10;
const MAX_FILTER_VALUES: usize = 50;

pub(crate) const ROUTES: &[Route] = &routes! {
    Deploy Global ssm::PutParameterRequest => parameters::write::put,
    Deploy Global ssm::DeleteParameterRequest => parameters::write::delete,
    Deploy Global ssm::DeleteParametersRequest => parameters::write::delete_many,
    Deploy Global ssm::AddTagsToResourceRequest => parameters::write::tag,
    Deploy Global ssm::RemoveTagsFromResourceRequest => parameters::write::untag,
    Reveal Global ssm::GetParameterRequest => parameters::read::get,
    Reveal Global ssm::GetParametersRequest => parameters::read::get_many,
    Reveal Global ssm::GetParameterHistoryRequest => parameters::read::history,
    Reveal Global ssm::GetParametersByPathRequest => parameters::list::by_path,
    Read Global ssm::DescribeParametersRequest => parameters::list::describe,
    Read Global ssm::ListTagsForResourceRequest => parameters::read::tags,
    Deploy Global sm::CreateSecretRequest => manager::write::create,
    Deploy Global sm::UpdateSecretRequest => manager::write::update,
    Deploy Global sm::PutSecretValueRequest => manager::write::put_value,
    Deploy Global sm::UpdateSecretVersionStageRequest => manager::write::move_stage,
    Deploy Global sm::DeleteSecretRequest => manager::write::delete,
    Deploy Global sm::RestoreSecretRequest => manager::write::restore,
    Deploy Global sm::TagResourceRequest => manager::write::tag,
    Deploy Global sm::UntagResourceRequest => manager::write::untag,
    Reveal Global sm::GetSecretValueRequest => manager::read::value,
    Read Global sm::DescribeSecretRequest => manager::read::describe,
    Read Global sm::GetResourcePolicyRequest => manager::read::policy,
    Read Global sm::ListSecretVersionIdsRequest => manager::read::versions,
    Read Global sm::ListSecretsRequest => manager::list::list,
    Read Global shapes::ListFormerSecretArns => manager::former::list,
    Deploy Global shapes::AddFormerSecretArn => manager::former::add,
    Deploy Global shapes::RemoveFormerSecretArn => manager::former::remove,
    Deploy Global shapes::HoldRunSecrets => held::hold,
};

/// Its HTTP routes.
pub(crate) fn router() -> Router<Arc<Api>> {
    Router::new().route(&format!("{SECRETS_PATH}/{{task}}/{{container}}/{{purpose}}"), get(delivery::serve))
}

/// Runs while this server leads, and may be dropped at any point. Requests purge too, so this only keeps
/// a store that nobody asks from holding a deleted secret for ever.
pub(crate) async fn run(api: Arc<Api>) {
    loop {
        if let Err(error) = manager::decide(&api, |_, _| Ok(())).await {
            tracing::warn!("cannot remove deleted secrets: {}", error.body.message);
        }
        tokio::time::sleep(PURGE_INTERVAL).await;
    }
}

/// What both services call a member of the wrong shape.
fn malformed(message: impl ToString) -> ApiError {
    ApiError::new("ValidationException", message)
}

/// For the checks that are shared with ECS, which has another name for the same fault.
fn shaped<T>(checked: Result<T, ApiError>) -> Result<T, ApiError> {
    checked.map_err(|error| malformed(error.body.message))
}

fn page<R: Operation, K: Serialize + DeserializeOwned>(
    size: Option<i32>,
    token: Option<&str>,
    limit: usize,
    bad_token: &str,
) -> Result<Page<K>, ApiError> {
    shaped(Page::<K>::new::<R>(size, None, limit))?;
    Page::new::<R>(size, token, limit).map_err(|error| ApiError::new(bad_token, error.body.message))
}

/// Each value of each filter is tried on every record.
fn check_filter_sizes(values: impl ExactSizeIterator<Item = usize>) -> Result<(), ApiError> {
    if values.len() > MAX_FILTERS || values.max() > Some(MAX_FILTER_VALUES) {
        return Err(malformed(format!(
            "A request can have at most {MAX_FILTERS} filters, each with at most {MAX_FILTER_VALUES} values."
        )));
    }
    Ok(())
}
