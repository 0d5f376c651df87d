//! Parameter Store and Secrets Manager, and the delivery of their values to nodes.
//!
//! Every value is sealed and kept in a cold row, so it is in memory only while a request uses it. No message here
//! may quote a value, nor the error of a parser that has read one.

mod delivery;
mod manager;
mod parameters;
mod run_secrets;
mod storage;
mod tags;
mod value_from;

use std::sync::Arc;

use axum::Router;
use axum::routing::get;
use serde::Serialize;
use serde::de::DeserializeOwned;
use stowline_gateway::page::Page;
use stowline_gateway::resource::{self, Kind};
use stowline_gateway::{ApiError, BoxError, Leader, Opening, RegisteredTable, Route, Service, routes};
use stowline_model::secrets::SECRETS_PATH;
use stowline_wire::{Operation, secretsmanager as sm, ssm, stowline};

use self::run_secrets::RunSecrets;

const MAX_FILTERS: usize = 10;
const MAX_FILTER_VALUES: usize = 50;

const PARAMETER: Kind = |context, name| resource::shared(name, || parameters::arn(context.leader, name));
const SECRET: Kind = |context, name| {
    resource::shared(name, || context.leader.arns.of("secretsmanager", format_args!("secret:{name}")))
};

const ROUTES: &[Route] = routes! {
    Deploy Global ssm::PutParameterRequest [name: PARAMETER] => parameters::write::put,
    Deploy Global ssm::DeleteParameterRequest [name: PARAMETER] => parameters::write::delete,
    Deploy Global ssm::DeleteParametersRequest [names: PARAMETER] => parameters::write::delete_many,
    Deploy Global ssm::AddTagsToResourceRequest [resource_id: PARAMETER] => parameters::write::tag,
    Deploy Global ssm::RemoveTagsFromResourceRequest [resource_id: PARAMETER] => parameters::write::untag,
    Reveal Global ssm::GetParameterRequest [name: PARAMETER] => parameters::read::get,
    Reveal Global ssm::GetParametersRequest [names: PARAMETER] => parameters::read::get_many,
    Reveal Global ssm::GetParameterHistoryRequest [name: PARAMETER] => parameters::read::history,
    Reveal Global ssm::GetParametersByPathRequest [path: PARAMETER] => parameters::list::by_path,
    Read Global ssm::DescribeParametersRequest [] => parameters::list::describe,
    Read Global ssm::ListTagsForResourceRequest [resource_id: PARAMETER] => parameters::read::tags,
    Deploy Global sm::CreateSecretRequest [name: SECRET] => manager::write::create,
    Deploy Global sm::UpdateSecretRequest [secret_id: SECRET] => manager::write::update,
    Deploy Global sm::PutSecretValueRequest [secret_id: SECRET] => manager::write::put_value,
    Deploy Global sm::UpdateSecretVersionStageRequest [secret_id: SECRET] => manager::write::move_stage,
    Deploy Global sm::DeleteSecretRequest [secret_id: SECRET] => manager::write::delete,
    Deploy Global sm::RestoreSecretRequest [secret_id: SECRET] => manager::write::restore,
    Deploy Global sm::TagResourceRequest [secret_id: SECRET] => manager::write::tag,
    Deploy Global sm::UntagResourceRequest [secret_id: SECRET] => manager::write::untag,
    Reveal Global sm::GetSecretValueRequest [secret_id: SECRET] => manager::read::value,
    Read Global sm::DescribeSecretRequest [secret_id: SECRET] => manager::read::describe,
    Read Global sm::GetResourcePolicyRequest [secret_id: SECRET] => manager::read::policy,
    Read Global sm::ListSecretVersionIdsRequest [secret_id: SECRET] => manager::read::versions,
    Read Global sm::ListSecretsRequest [] => manager::list::list,
    Read Global stowline::secrets::ListFormerSecretArns [name: SECRET] => manager::former::list,
    Deploy Global stowline::secrets::AddFormerSecretArn [name: SECRET] => manager::former::add,
    Deploy Global stowline::secrets::RemoveFormerSecretArn [name: SECRET] => manager::former::remove,
    Deploy Global stowline::secrets::HoldRunSecrets [name] => run_secrets::hold,
};

pub struct Secrets;

impl Service for Secrets {
    fn routes(&self) -> &'static [Route] {
        ROUTES
    }

    fn http(&self) -> Router<Arc<Leader>> {
        Router::new()
            .route(&format!("{SECRETS_PATH}/{{task}}/{{container}}/{{purpose}}"), get(delivery::serve))
    }

    fn open(&self, opening: &mut Opening<'_>) -> Result<(), BoxError> {
        opening.states.insert(RunSecrets::new());
        Ok(())
    }

    fn tables(&self) -> Vec<RegisteredTable> {
        vec![RegisteredTable::of::<parameters::Parameter>(), RegisteredTable::of::<manager::Secret>()]
    }
}

/// Returns the error that both services give for a member of the wrong shape.
fn validation_error(message: impl ToString) -> ApiError {
    ApiError::new("ValidationException", message)
}

/// Renames the error of a check that is shared with ECS, which has another name for the same fault.
fn validated<T>(checked: Result<T, ApiError>) -> Result<T, ApiError> {
    checked.map_err(|error| validation_error(error.body.message))
}

fn page<R: Operation, K: Serialize + DeserializeOwned>(
    size: Option<i32>,
    token: Option<&str>,
    limit: usize,
    bad_token: &str,
) -> Result<Page<K>, ApiError> {
    validated(Page::<K>::new::<R>(size, None, limit))?;
    Page::new::<R>(size, token, limit).map_err(|error| ApiError::new(bad_token, error.body.message))
}

/// Limits the filters of a listing, since each value of each filter is tried on every row.
fn check_filter_sizes(values: impl ExactSizeIterator<Item = usize>) -> Result<(), ApiError> {
    if values.len() > MAX_FILTERS || values.max() > Some(MAX_FILTER_VALUES) {
        return Err(validation_error(format!(
            "A request can have at most {MAX_FILTERS} filters, each with at most {MAX_FILTER_VALUES} values."
        )));
    }
    Ok(())
}
