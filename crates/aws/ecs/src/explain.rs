//! ExplainPlacement: RunTask's decision, with its reasons, and with nothing placed.

use stowline_control::Control;
use stowline_gateway::input::present;
use stowline_gateway::{ApiError, Caller, Leader, Reply, cluster_name};
use stowline_wire::ecs;
use stowline_wire::stowline::placement::{
    ExplainPlacement, MAX_EXPLAINED_COUNT, PlacementExplained, find_instance,
};

use crate::arns::instance_id;
use crate::{capacity, definitions, launch};

fn named(control: &Control, cluster: &str, name: &str) -> Result<stowline_model::id::InstanceId, ApiError> {
    if let Some(id) = instance_id(name) {
        return Ok(control.registered_instance(cluster, id)?.record.id);
    }
    let instances = control.cluster(cluster)?.instances.iter().filter_map(|&id| control.any_instance(id));
    find_instance(instances.map(|state| (state.record.id, state.record.facts.host_name.as_str())), name)
        .map_err(ApiError::invalid)
}

pub(crate) async fn explain(
    leader: &Leader,
    caller: &Caller,
    request: ExplainPlacement,
) -> Reply<ExplainPlacement> {
    let cluster = cluster_name(request.cluster.as_deref());
    let count = request.count.unwrap_or(1);
    if !(1..=MAX_EXPLAINED_COUNT).contains(&count) {
        return Err(ApiError::invalid(format!("count must be between 1 and {MAX_EXPLAINED_COUNT}.")));
    }
    let definition = match (present(request.task_definition), request.definition) {
        (Some(reference), None) => definitions::active(leader, cluster, &reference).await?.1,
        (None, Some(definition)) => definitions::normalise(definition)?.definition,
        _ => return Err(ApiError::invalid("Give either taskDefinition or definition.")),
    };
    let as_run = ecs::RunTaskRequest {
        group: request.group,
        overrides: request.overrides,
        network_configuration: request.network_configuration,
        placement_constraints: request.placement_constraints,
        placement_strategy: request.placement_strategy,
        ..Default::default()
    };
    let (_, placement, _) = launch::plan(&definition, &as_run)?;
    leader
        .decide(caller, |control, now| {
            let strategy = capacity::strategy(control, cluster, None, None)?;
            let Some(name) = present(request.container_instance) else {
                let explanation = control.explain(cluster, &strategy, &placement, count, now)?;
                return Ok(PlacementExplained::Explanation(Box::new(explanation)));
            };
            let id = named(control, cluster, &name)?;
            let verdict = control.verdict(cluster, &strategy, &placement, id, now)?;
            Ok(PlacementExplained::Verdict(Box::new(verdict)))
        })
        .await
}
