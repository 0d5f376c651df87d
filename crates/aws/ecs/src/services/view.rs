//! Renders services as ECS shows them.

use stowline_control::{Control, ServiceState};
use stowline_gateway::{ApiError, Leader, output};
use stowline_model::capacity::ProviderShare;
use stowline_model::event::ServiceEvent;
use stowline_model::observation::TaskStatus;
use stowline_model::options::RevisionOptions;
use stowline_model::service::{
    Deployment, DeploymentId, DeploymentState, Scheduling, ServiceKey, ServiceStatus, Settings, TagSource,
    Template, Threshold,
};
use stowline_trust::{random, token};
use stowline_wire::ecs::{
    self, AvailabilityZoneRebalancing as Rebalancing, DeploymentRolloutState, PropagateTags,
    SchedulingStrategy, ThresholdType,
};

use super::configuration::effective_settings;
use super::messages;
use crate::arns::{EcsArns, SERVICE_DEPLOYMENT, SERVICE_REVISION};
use crate::stored::{show, show_network};
use crate::{capacity, tags};

/// The counts are those of one deployment's tasks.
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

pub(super) fn event(service: ServiceKey, name: &str, event: &ServiceEvent) -> ecs::ServiceEvent {
    let id = random::as_uuid(&token::digest(format!("{}/{}/{}", service.0, event.sequence, event.at.0)));
    ecs::ServiceEvent {
        id: Some(id),
        created_at: Some(output::time(event.at)),
        message: Some(messages::event_message(name, &event.kind)),
    }
}

pub(super) fn deployment_configuration(settings: &Settings) -> ecs::DeploymentConfiguration {
    let (breaker, options) = (settings.circuit_breaker, &settings.options);
    let threshold = breaker.threshold.map(|threshold| {
        let (kind, value) = match threshold {
            Threshold::Count(count) => (ThresholdType::Count, count),
            Threshold::BoundedPercent(percent) => (ThresholdType::BoundedPercent, percent),
            Threshold::UnboundedPercent(percent) => (ThresholdType::UnboundedPercent, percent),
        };
        ecs::ThresholdConfiguration { r#type: Some(kind), value: output::int(value) }
    });
    ecs::DeploymentConfiguration {
        deployment_circuit_breaker: Some(ecs::DeploymentCircuitBreaker {
            enable: breaker.enable,
            rollback: breaker.rollback,
            reset_on_healthy_task: breaker.reset_on_healthy_task,
            threshold_configuration: threshold,
        }),
        maximum_percent: output::int(settings.maximum_percent),
        minimum_healthy_percent: output::int(settings.minimum_percent),
        alarms: show(&options.alarms),
        strategy: show(&options.deployment_strategy),
        bake_time_in_minutes: options.bake_time_in_minutes,
        lifecycle_hooks: None,
        linear_configuration: show(&options.linear_configuration),
        canary_configuration: show(&options.canary_configuration),
        early_success_criteria: show(&options.early_success_criteria),
    }
}

/// Returns the members that a service, its deployments and its revisions all take from a template.
pub(super) fn revision(
    launch_type: &str,
    strategy: &[ProviderShare],
    options: &RevisionOptions,
) -> ecs::ServiceRevision {
    ecs::ServiceRevision {
        launch_type: capacity::shown_launch_type(launch_type, strategy),
        capacity_provider_strategy: capacity::shown_strategy(strategy),
        platform_version: options.platform_version.clone(),
        network_configuration: options.network.as_deref().map(show_network),
        load_balancers: show(&options.load_balancers),
        service_registries: show(&options.service_registries),
        service_connect_configuration: show(&options.service_connect_configuration),
        vpc_lattice_configurations: show(&options.vpc_lattice_configurations),
        gateway_connectors: show(&options.gateway_connectors),
        monitoring: show(&options.monitoring),
        ..Default::default()
    }
}

fn deployment(leader: &Leader, deployment: &Deployment, status: &str, counts: Counts) -> ecs::Deployment {
    let Template { spec, launch_type, strategy, options, .. } = &*deployment.template;
    let revision = revision(launch_type, strategy, options);
    ecs::Deployment {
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
        rollout_state_reason: Some(messages::rollout_state_reason(deployment)),
        capacity_provider_strategy: revision.capacity_provider_strategy,
        launch_type: revision.launch_type,
        platform_version: revision.platform_version,
        network_configuration: revision.network_configuration,
        service_connect_configuration: revision.service_connect_configuration,
        vpc_lattice_configurations: revision.vpc_lattice_configurations,
        ..Default::default()
    }
}

/// Returns a service without its events.
pub(super) fn service(
    leader: &Leader,
    control: &Control,
    cluster: &str,
    name: &str,
    with_tags: bool,
) -> Result<(ServiceKey, ecs::Service), ApiError> {
    let state = control.service(cluster, name)?;
    let service = &state.record;
    let Template { spec, launch_type, strategy, options, .. } = &*service.primary.template;
    let (settings, revision) = (effective_settings(service), revision(launch_type, strategy, options));
    let inactive = matches!(service.status, ServiceStatus::Inactive { .. });
    let shown: Vec<_> = service
        .deployments()
        .filter(|_| !inactive)
        .map(|deployment| (deployment, counts(control, state, deployment.id)))
        .collect();
    let status =
        |deployment: &Deployment| if deployment.id == service.primary.id { "PRIMARY" } else { "ACTIVE" };
    let summary = |(deployment, counts): &(&Deployment, Counts)| ecs::ServiceCurrentRevisionSummary {
        arn: Some(leader.arns.under_service(SERVICE_REVISION, service, deployment.id.0)),
        requested_task_count: output::int(counts.requested),
        running_task_count: output::int(counts.running),
        pending_task_count: output::int(counts.pending),
    };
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
                .map(|&(listed, counts)| deployment(leader, listed, status(listed), counts))
                .collect(),
        ),
        current_service_deployment: Some(leader.arns.under_service(
            SERVICE_DEPLOYMENT,
            service,
            &service.service_deployment.id,
        )),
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
        deployment_configuration: Some(deployment_configuration(&settings)),
        role_arn: settings.options.role.clone(),
        placement_constraints: Some(show(&settings.options.placement_constraints).unwrap_or_default()),
        placement_strategy: Some(show(&settings.options.placement_strategy).unwrap_or_default()),
        health_check_grace_period_seconds: output::int(settings.grace_seconds),
        scheduling_strategy: Some(match service.scheduling {
            Scheduling::Daemon => SchedulingStrategy::Daemon,
            Scheduling::Replica => SchedulingStrategy::Replica,
        }),
        enable_ecs_managed_tags: Some(settings.managed_tags),
        propagate_tags: Some(match settings.tags_from {
            Some(TagSource::Service) => PropagateTags::Service,
            Some(TagSource::Definition) => PropagateTags::TaskDefinition,
            None => PropagateTags::None,
        }),
        enable_execute_command: Some(settings.execute_command),
        availability_zone_rebalancing: Some(if settings.rebalance {
            Rebalancing::Enabled
        } else {
            Rebalancing::Disabled
        }),
        ..Default::default()
    };
    Ok((service.key, view))
}
