//! Capacity providers. Two exist, and both mean the cluster's own nodes.

use stowline_control::Control;
use stowline_wire::ecs::{CapacityProviderStrategyItem, LaunchType};

use super::clusters;
use super::input::from_document;
use crate::error::ApiError;

const PROVIDERS: [&str; 2] = ["FARGATE", "FARGATE_SPOT"];

pub(super) fn check_provider(name: &str) -> Result<(), ApiError> {
    if PROVIDERS.contains(&name) {
        return Ok(());
    }
    Err(ApiError::invalid(format!(
        "The specified capacity provider {name:?} was not found. Only FARGATE and FARGATE_SPOT exist."
    )))
}

/// The strategy of a request: its own, else none if it names a launch type, else the cluster's default.
pub(super) fn strategy(
    control: &Control,
    cluster: &str,
    own: Option<Vec<CapacityProviderStrategyItem>>,
    launch_type: Option<LaunchType>,
) -> Result<Vec<CapacityProviderStrategyItem>, ApiError> {
    match (own.unwrap_or_default(), launch_type) {
        (own, None) if own.is_empty() => {
            let details: clusters::Details = from_document(&control.cluster(cluster)?.record.details)?;
            Ok(details.default_strategy.unwrap_or_default())
        }
        (own, Some(_)) if !own.is_empty() => Err(ApiError::invalid(
            "Specifying both a launch type and capacity provider strategy is not supported.",
        )),
        (own, _) => Ok(own),
    }
}

/// The launch type that tasks show.
pub(super) fn launch_type(named: Option<LaunchType>, has_provider: bool) -> String {
    named.unwrap_or(if has_provider { LaunchType::Fargate } else { LaunchType::Ec2 }).as_str().to_owned()
}

/// The provider that a strategy's tasks are said to run on: the one with a base, else the heaviest.
pub(super) fn choose(strategy: &[CapacityProviderStrategyItem]) -> Result<Option<String>, ApiError> {
    for item in strategy {
        check_provider(item.capacity_provider.as_deref().unwrap_or_default())?;
        if !(0..=1000).contains(&item.weight.unwrap_or(0)) || !(0..=100_000).contains(&item.base.unwrap_or(0))
        {
            return Err(ApiError::invalid(
                "A capacity provider's weight is 0 to 1000, and its base 0 to 100000.",
            ));
        }
    }
    let chosen = strategy.iter().rev().max_by_key(|item| (item.base.unwrap_or(0), item.weight.unwrap_or(0)));
    Ok(chosen.and_then(|item| item.capacity_provider.clone()))
}
