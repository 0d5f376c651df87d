//! Capacity providers, and the strategies that name them.

pub(crate) mod providers;

use stowline_control::Control;
use stowline_gateway::input::required_text;
use stowline_gateway::{ApiError, output};
use stowline_model::capacity::{ProviderShare, is_built_in};
use stowline_wire::ecs::{CapacityProviderStrategyItem, LaunchType};

/// Returns the strategy of a request: its own, else none if it names a launch type, else the cluster's default.
pub(crate) fn strategy(
    control: &Control,
    cluster: &str,
    own: Option<Vec<CapacityProviderStrategyItem>>,
    launch_type: Option<LaunchType>,
) -> Result<Vec<ProviderShare>, ApiError> {
    match (own.unwrap_or_default(), launch_type) {
        (own, None) if own.is_empty() => Ok(control.cluster(cluster)?.record.default_strategy.clone()),
        (own, Some(_)) if !own.is_empty() => Err(ApiError::invalid(
            "Specifying both a launch type and capacity provider strategy is not supported.",
        )),
        (own, _) => shares(&own),
    }
}

/// Puts a strategy in the core's terms. The core checks it against the cluster.
pub(crate) fn shares(strategy: &[CapacityProviderStrategyItem]) -> Result<Vec<ProviderShare>, ApiError> {
    let bounded = |value: Option<i32>, most| {
        let refusal =
            || ApiError::invalid("A capacity provider's weight is 0 to 1000, and its base 0 to 100000.");
        value
            .map(|value| u32::try_from(value).ok().filter(|value| *value <= most).ok_or_else(refusal))
            .transpose()
    };
    let share = |item: &CapacityProviderStrategyItem| {
        Ok(ProviderShare {
            provider: required_text(item.capacity_provider.clone(), "capacityProvider")?,
            base: bounded(item.base, 100_000)?,
            weight: bounded(item.weight, 1000)?,
        })
    };
    strategy.iter().map(share).collect()
}

/// Returns whether a strategy confines tasks to some nodes, as FARGATE and FARGATE_SPOT do not.
pub(crate) fn confines(strategy: &[ProviderShare]) -> bool {
    strategy.iter().any(|share| !is_built_in(&share.provider))
}

/// Returns the launch type that tasks show.
pub(crate) fn launch_type(named: Option<LaunchType>, strategy: &[ProviderShare]) -> String {
    let implied =
        if strategy.is_empty() || confines(strategy) { LaunchType::Ec2 } else { LaunchType::Fargate };
    named.unwrap_or(implied).as_str().to_owned()
}

/// Returns the `launchType` of a service or its deployment, which has none beside a strategy.
pub(crate) fn shown_launch_type(launch_type: &str, strategy: &[ProviderShare]) -> Option<LaunchType> {
    LaunchType::parse(launch_type).filter(|_| strategy.is_empty())
}

/// Returns a strategy as ECS shows it, or `None` for an empty one.
pub(crate) fn shown_strategy(strategy: &[ProviderShare]) -> Option<Vec<CapacityProviderStrategyItem>> {
    let item = |share: &ProviderShare| CapacityProviderStrategyItem {
        capacity_provider: Some(share.provider.clone()),
        base: share.base.and_then(output::int),
        weight: share.weight.and_then(output::int),
    };
    (!strategy.is_empty()).then(|| strategy.iter().map(item).collect())
}
