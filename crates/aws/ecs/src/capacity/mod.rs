//! Capacity providers, and the strategies that name them.

pub(crate) mod providers;

use stowline_control::Control;
use stowline_gateway::ApiError;
use stowline_gateway::input::{from_document, required_text};
use stowline_model::capacity::{ProviderShare, is_built_in};
use stowline_wire::ecs::{CapacityProviderStrategyItem, LaunchType};

use crate::clusters;

/// The strategy of a request: its own, else none if it names a launch type, else the cluster's default.
pub(crate) fn strategy(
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

/// A strategy in the core's terms. The core checks it against the cluster.
pub(crate) fn shares(strategy: &[CapacityProviderStrategyItem]) -> Result<Vec<ProviderShare>, ApiError> {
    let bounded = |value: Option<i32>, most| {
        u32::try_from(value.unwrap_or(0)).ok().filter(|value| *value <= most).ok_or_else(|| {
            ApiError::invalid("A capacity provider's weight is 0 to 1000, and its base 0 to 100000.")
        })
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

/// Whether a strategy confines tasks to some nodes, as FARGATE and FARGATE_SPOT do not.
pub(crate) fn confines(strategy: &[ProviderShare]) -> bool {
    strategy.iter().any(|share| !is_built_in(&share.provider))
}

/// The launch type that tasks show.
pub(crate) fn launch_type(named: Option<LaunchType>, strategy: &[ProviderShare]) -> String {
    let implied =
        if strategy.is_empty() || confines(strategy) { LaunchType::Ec2 } else { LaunchType::Fargate };
    named.unwrap_or(implied).as_str().to_owned()
}

/// The provider that tasks show when they have none of their own, as those of a deployment stored in
/// format 1 do not: the one with a base, else the heaviest.
pub(crate) fn label(strategy: &[ProviderShare]) -> Option<String> {
    let chosen = strategy.iter().rev().max_by_key(|share| (share.base, share.weight));
    chosen.map(|share| share.provider.clone()).filter(|name| is_built_in(name))
}
