//! Service deployments and service revisions, which come from a service's stored history.

use std::collections::BTreeMap;

use stowline_gateway::input::{batch, present, required_text};
use stowline_gateway::page::Page;
use stowline_gateway::{ApiError, Caller, Leader, Reply, cluster_name, output};
use stowline_model::service::{DeploymentId, OnFailure, Service, ServiceDeployment, ServiceDeploymentStatus};
use stowline_model::spec::ImagePin;
use stowline_wire::ecs::{
    self, ServiceDeploymentRollbackMonitorsStatus as Monitor, ServiceDeploymentStatus as Status,
    StopServiceDeploymentStopType,
};

use super::messages::status_reason;
use super::view::{self, Counts};
use crate::arns::{self, EcsArns, SERVICE_DEPLOYMENT, SERVICE_REVISION, service_cluster, service_name};
use crate::render;

/// The current state is a service as it is now, with the task counts of its deployments.
struct CurrentState {
    service: Service,
    counts: BTreeMap<DeploymentId, Counts>,
}

async fn current_state(
    leader: &Leader,
    cluster: &str,
    name: &str,
) -> Result<Result<CurrentState, stowline_control::Error>, ApiError> {
    leader
        .view(|control, _| {
            Ok(control.service(cluster, name).map(|state| CurrentState {
                service: state.record.clone(),
                counts: state
                    .record
                    .deployments()
                    .map(|deployment| (deployment.id, view::counts(control, state, deployment.id)))
                    .collect(),
            }))
        })
        .await
}

async fn history(leader: &Leader, service: &Service) -> Result<Vec<ServiceDeployment>, ApiError> {
    let key = service.key;
    Ok(leader.engine.read(move |store| store.service_deployments(key)).await?)
}

async fn find(leader: &Leader, arn: &str) -> Result<Option<(CurrentState, ServiceDeployment)>, ApiError> {
    let [cluster, name, id] = arns::under_service(arn, SERVICE_DEPLOYMENT)?;
    let Ok(current) = current_state(leader, cluster, name).await? else { return Ok(None) };
    let found = history(leader, &current.service).await?.into_iter().find(|rollout| rollout.id == id);
    Ok(found.map(|rollout| (current, rollout)))
}

fn status(rollout: &ServiceDeployment) -> Status {
    match rollout.status {
        ServiceDeploymentStatus::InProgress => Status::InProgress,
        ServiceDeploymentStatus::Successful => Status::Successful,
        ServiceDeploymentStatus::Stopped => Status::Stopped,
        ServiceDeploymentStatus::RollingBack => Status::RollbackInProgress,
        ServiceDeploymentStatus::RolledBack => Status::RollbackSuccessful,
        ServiceDeploymentStatus::RollbackFailed => Status::RollbackFailed,
    }
}

fn full_view(
    leader: &Leader,
    CurrentState { service, counts }: &CurrentState,
    rollout: ServiceDeployment,
) -> ecs::ServiceDeployment {
    let revision_arn = |id: DeploymentId| Some(leader.arns.under_service(SERVICE_REVISION, service, id.0));
    let summary = |id| {
        let counts = counts.get(&id).copied().unwrap_or_default();
        ecs::ServiceRevisionSummary {
            arn: revision_arn(id),
            requested_task_count: output::int(counts.requested),
            running_task_count: output::int(counts.running),
            pending_task_count: output::int(counts.pending),
            ..Default::default()
        }
    };
    let monitor = match (rollout.settings.on_failure(), rollout.finished_at) {
        _ if rollout.tripped => Monitor::Triggered,
        (OnFailure::KeepTrying, _) => Monitor::Disabled,
        (OnFailure::Stop | OnFailure::RollBack, None) => Monitor::Monitoring,
        (OnFailure::Stop | OnFailure::RollBack, Some(_)) => Monitor::MonitoringComplete,
    };
    let rolled_back_at = rollout.rollback.as_ref().map(|rollback| rollback.at);
    ecs::ServiceDeployment {
        service_deployment_arn: Some(leader.arns.under_service(SERVICE_DEPLOYMENT, service, &rollout.id)),
        service_arn: Some(leader.arns.service(&service.cluster, &service.name)),
        cluster_arn: Some(leader.arns.cluster(&service.cluster)),
        created_at: Some(output::time(rollout.created_at)),
        started_at: Some(output::time(rollout.created_at)),
        finished_at: rollout.finished_at.map(output::time),
        stopped_at: rollout
            .finished_at
            .filter(|_| rollout.status == ServiceDeploymentStatus::Stopped)
            .map(output::time),
        updated_at: Some(output::time(rollout.finished_at.or(rolled_back_at).unwrap_or(rollout.created_at))),
        source_service_revisions: Some(rollout.sources.iter().copied().map(summary).collect()),
        target_service_revision: Some(summary(rollout.target)),
        status: Some(status(&rollout)),
        deployment_configuration: Some(view::deployment_configuration(&rollout.settings)),
        deployment_circuit_breaker: Some(ecs::ServiceDeploymentCircuitBreaker {
            status: Some(monitor),
            failure_count: output::int(rollout.failed_tasks),
            threshold: output::int(rollout.settings.threshold()),
        }),
        rollback: rollout.rollback.map(|rollback| ecs::Rollback {
            reason: rollout.reason.as_ref().map(status_reason),
            started_at: Some(output::time(rollback.at)),
            service_revision_arn: revision_arn(rollback.to),
        }),
        status_reason: rollout.reason.as_ref().map(status_reason),
        ..Default::default()
    }
}

pub(crate) async fn list(
    leader: &Leader,
    _: &Caller,
    request: ecs::ListServiceDeploymentsRequest,
) -> Reply<ecs::ListServiceDeploymentsRequest> {
    let page = Page::<u64>::sized::<ecs::ListServiceDeploymentsRequest>(
        request.max_results,
        request.next_token.as_deref(),
        20,
    )?;
    let (reference, cluster) = (required_text(request.service, "service")?, present(request.cluster));
    let cluster = cluster_name(cluster.as_deref().or(service_cluster(&reference)));
    let CurrentState { service, .. } = current_state(leader, cluster, service_name(&reference)).await??;
    let (window, statuses) = (request.created_at.unwrap_or_default(), request.status.unwrap_or_default());
    let selected = history(leader, &service).await?.into_iter().filter(|rollout| {
        let at = output::time(rollout.created_at);
        page.after.is_none_or(|last| rollout.sequence < last)
            && (statuses.is_empty() || statuses.contains(&status(rollout)))
            && window.after.is_none_or(|after| at >= after)
            && window.before.is_none_or(|before| at <= before)
    });
    let (rollouts, next_token) = page.cut(selected, |rollout| rollout.sequence);
    let brief = |rollout: ServiceDeployment| ecs::ServiceDeploymentBrief {
        service_deployment_arn: Some(leader.arns.under_service(SERVICE_DEPLOYMENT, &service, &rollout.id)),
        service_arn: Some(leader.arns.service(cluster, &service.name)),
        cluster_arn: Some(leader.arns.cluster(cluster)),
        started_at: Some(output::time(rollout.created_at)),
        created_at: Some(output::time(rollout.created_at)),
        finished_at: rollout.finished_at.map(output::time),
        target_service_revision_arn: Some(leader.arns.under_service(
            SERVICE_REVISION,
            &service,
            rollout.target.0,
        )),
        status: Some(status(&rollout)),
        status_reason: rollout.reason.as_ref().map(status_reason),
    };
    Ok(ecs::ListServiceDeploymentsResponse {
        service_deployments: Some(rollouts.into_iter().map(brief).collect()),
        next_token,
    })
}

pub(crate) async fn describe(
    leader: &Leader,
    _: &Caller,
    request: ecs::DescribeServiceDeploymentsRequest,
) -> Reply<ecs::DescribeServiceDeploymentsRequest> {
    let (mut found, mut failures) = (Vec::new(), Vec::new());
    for arn in batch(request.service_deployment_arns, "serviceDeploymentArns", 20)? {
        match find(leader, &arn).await? {
            Some((current, rollout)) => found.push(full_view(leader, &current, rollout)),
            None => failures.push(render::missing(arn)),
        }
    }
    Ok(ecs::DescribeServiceDeploymentsResponse { service_deployments: Some(found), failures: Some(failures) })
}

pub(crate) async fn stop(
    leader: &Leader,
    caller: &Caller,
    request: ecs::StopServiceDeploymentRequest,
) -> Reply<ecs::StopServiceDeploymentRequest> {
    let arn = required_text(request.service_deployment_arn, "serviceDeploymentArn")?;
    let (CurrentState { service, .. }, rollout) = find(leader, &arn).await?.ok_or_else(|| {
        ApiError::new("ServiceDeploymentNotFoundException", "Service deployment not found.")
    })?;
    let roll_back = request.stop_type.map(|kind| kind == StopServiceDeploymentStopType::Rollback);
    leader
        .decide(caller, |control, now| {
            Ok(control.stop_service_deployment(
                &service.cluster,
                &service.name,
                &rollout.id,
                roll_back,
                now,
            )?)
        })
        .await?;
    Ok(ecs::StopServiceDeploymentResponse { service_deployment_arn: Some(arn) })
}

async fn revision(leader: &Leader, arn: &str) -> Result<Option<ecs::ServiceRevision>, ApiError> {
    let [cluster, name, id] = arns::under_service(arn, SERVICE_REVISION)?;
    let Ok(CurrentState { service, .. }) = current_state(leader, cluster, name).await? else {
        return Ok(None);
    };
    let revisions = leader.engine.read(move |store| store.service_revisions(service.key)).await?;
    let Some(revision) = revisions.into_iter().find(|revision| id.parse() == Ok(revision.id.0)) else {
        return Ok(None);
    };
    let image = |(name, image)| ecs::ContainerImage {
        image_digest: match revision.pins.get(&name) {
            Some(ImagePin::Digest(digest)) => Some(digest.clone()),
            Some(ImagePin::Id(_)) | None => None,
        },
        container_name: Some(name),
        image: Some(image),
    };
    Ok(Some(ecs::ServiceRevision {
        service_revision_arn: Some(leader.arns.under_service(SERVICE_REVISION, &service, id)),
        service_arn: Some(leader.arns.service(cluster, name)),
        cluster_arn: Some(leader.arns.cluster(cluster)),
        task_definition: Some(leader.arns.definition(&revision.family, revision.revision)),
        container_images: Some(revision.images.into_iter().map(image).collect()),
        created_at: Some(output::time(revision.created_at)),
        ..view::revision(&revision.launch_type, &revision.strategy, &revision.options)
    }))
}

pub(crate) async fn describe_revisions(
    leader: &Leader,
    _: &Caller,
    request: ecs::DescribeServiceRevisionsRequest,
) -> Reply<ecs::DescribeServiceRevisionsRequest> {
    let (mut found, mut failures) = (Vec::new(), Vec::new());
    for arn in batch(request.service_revision_arns, "serviceRevisionArns", 20)? {
        match revision(leader, &arn).await? {
            Some(revision) => found.push(revision),
            None => failures.push(render::missing(arn)),
        }
    }
    Ok(ecs::DescribeServiceRevisionsResponse { service_revisions: Some(found), failures: Some(failures) })
}
