//! Services as ECS shows them.

use stowline_control::{Control, ServiceState};
use stowline_gateway::input::from_document;
use stowline_gateway::{ApiError, Leader, output};
use stowline_model::observation::TaskStatus;
use stowline_model::service::{Deployment, DeploymentId, DeploymentState, Event, ServiceKey, ServiceStatus};
use stowline_trust::{random, token};
use stowline_wire::ecs::{self, DeploymentRolloutState};

use super::configuration::Configuration;
use crate::arns::{EcsArns, ROLLOUT, SERVICE_REVISION};
use crate::tags;

/// A deployment's tasks.
#[derive(Clone, Copy, Default)]
pub(super) struct Counts {
    pub(super) requested: u32,
    pub(super) running: u32,
    pub(super) pending: u32,
}

pub(super) fn counts(control: &Control, state: &ServiceState, of: DeploymentId) -> Counts {
    let mut counts = Counts::default();
    for live in state.tasks.iter().filter_map(|&id| control.task(id)) {
        if live.launch.owner.is_some_and(|owner| owner.deployment == of) {
            let status = live.task.observation.status;
            counts.requested += u32::from(live.task.stop.is_none());
            counts.running += u32::from(status == TaskStatus::Running && live.task.signal_at.is_none());
            counts.pending += u32::from(status == TaskStatus::Pending);
        }
    }
    if of == state.record.primary.id {
        counts.requested = state.record.settings.desired;
    }
    counts
}

pub(super) fn event(service: ServiceKey, event: Event) -> ecs::ServiceEvent {
    let id = random::as_uuid(&token::digest(format!("{}/{}/{}", service.0, event.sequence, event.at.0)));
    ecs::ServiceEvent { id: Some(id), created_at: Some(output::time(event.at)), message: Some(event.message) }
}

fn deployment(
    leader: &Leader,
    deployment: &Deployment,
    status: &str,
    counts: Counts,
) -> Result<ecs::Deployment, ApiError> {
    let (spec, revision) =
        (&deployment.template.spec, from_document::<ecs::ServiceRevision>(&deployment.template.details)?);
    Ok(ecs::Deployment {
        id: Some(deployment.id.to_string()),
        status: Some(status.to_owned()),
        task_definition: Some(leader.arns.definition(&spec.family, spec.revision)),
        desired_count: output::int(counts.requested),
        running_count: output::int(counts.running),
        pending_count: output::int(counts.pending),
        failed_tasks: output::int(deployment.failed_tasks),
        created_at: Some(output::time(deployment.created_at)),
        updated_at: Some(output::time(deployment.updated_at)),
        rollout_state: Some(match deployment.state {
            DeploymentState::InProgress => DeploymentRolloutState::InProgress,
            DeploymentState::Completed => DeploymentRolloutState::Completed,
            DeploymentState::Failed => DeploymentRolloutState::Failed,
        }),
        rollout_state_reason: Some(deployment.reason.clone()),
        capacity_provider_strategy: revision.capacity_provider_strategy,
        launch_type: revision.launch_type,
        platform_version: revision.platform_version,
        network_configuration: revision.network_configuration,
        service_connect_configuration: revision.service_connect_configuration,
        vpc_lattice_configurations: revision.vpc_lattice_configurations,
        ..Default::default()
    })
}

/// All but its events.
pub(super) fn service(
    leader: &Leader,
    control: &Control,
    cluster: &str,
    name: &str,
    with_tags: bool,
) -> Result<(ServiceKey, ecs::Service), ApiError> {
    let state = control.service(cluster, name)?;
    let service = &state.record;
    let Configuration { own, revision, .. } = Configuration::of(service)?;
    let inactive = matches!(service.status, ServiceStatus::Inactive { .. });
    let shown: Vec<_> =
        service.deployments().filter(|_| !inactive).map(|it| (it, counts(control, state, it.id))).collect();
    let status = |it: &Deployment| if it.id == service.primary.id { "PRIMARY" } else { "ACTIVE" };
    let summary = |(it, counts): &(&Deployment, Counts)| ecs::ServiceCurrentRevisionSummary {
        arn: Some(leader.arns.under_service(SERVICE_REVISION, service, it.id.0)),
        requested_task_count: output::int(counts.requested),
        running_task_count: output::int(counts.running),
        pending_task_count: output::int(counts.pending),
    };
    let spec = &service.primary.template.spec;
    let view = ecs::Service {
        service_arn: Some(leader.arns.service(cluster, name)),
        service_name: Some(name.to_owned()),
        cluster_arn: Some(leader.arns.cluster(cluster)),
        status: Some(
            match service.status {
                ServiceStatus::Active => "ACTIVE",
                ServiceStatus::Draining => "DRAINING",
                ServiceStatus::Inactive { .. } => "INACTIVE",
            }
            .to_owned(),
        ),
        desired_count: output::int(service.settings.desired),
        running_count: output::int(shown.iter().map(|(_, counts)| counts.running).sum::<u32>()),
        pending_count: output::int(shown.iter().map(|(_, counts)| counts.pending).sum::<u32>()),
        task_definition: Some(leader.arns.definition(&spec.family, spec.revision)),
        deployments: Some(
            shown
                .iter()
                .map(|&(it, counts)| deployment(leader, it, status(it), counts))
                .collect::<Result<_, _>>()?,
        ),
        current_service_deployment: Some(leader.arns.under_service(ROLLOUT, service, &service.rollout.id)),
        current_service_revisions: Some(shown.iter().map(summary).collect()),
        created_at: Some(output::time(service.created_at)),
        created_by: Some(leader.arns.root()),
        tags: with_tags.then(|| tags::render(&service.tags)),
        deployment_controller: Some(ecs::DeploymentController {
            r#type: Some(ecs::DeploymentControllerType::Ecs),
        }),
        load_balancers: Some(revision.load_balancers.unwrap_or_default()),
        service_registries: Some(revision.service_registries.unwrap_or_default()),
        launch_type: revision.launch_type,
        capacity_provider_strategy: revision.capacity_provider_strategy,
        platform_version: revision.platform_version,
        network_configuration: revision.network_configuration,
        deployment_configuration: own.deployment_configuration,
        role_arn: own.role,
        placement_constraints: Some(own.placement_constraints.unwrap_or_default()),
        placement_strategy: Some(own.placement_strategy.unwrap_or_default()),
        health_check_grace_period_seconds: own.health_check_grace_period_seconds,
        scheduling_strategy: own.scheduling_strategy,
        enable_ecs_managed_tags: own.enable_ecs_managed_tags,
        propagate_tags: own.propagate_tags,
        enable_execute_command: own.enable_execute_command,
        availability_zone_rebalancing: own.availability_zone_rebalancing,
        ..Default::default()
    };
    Ok((service.key, view))
}
