//! Container instance operations.

use std::collections::BTreeSet;
use std::ops::Bound::{Excluded, Unbounded};

use stowline_control::{Control, InstanceState};
use stowline_model::id::InstanceId;
use stowline_model::observation::TaskStatus;
use stowline_model::resources::{CpuUnits, HostPort, Mebibytes, Protocol};
use stowline_model::time::Timestamp;
use stowline_query::Expression;
use stowline_wire::ecs::{
    self, ContainerInstanceField, ContainerInstanceStatus, InstanceHealthCheckState as CheckState,
    InstanceHealthCheckType as CheckType,
};

use super::arns::{as_arn, cluster_name, instance_id, known_instance_id};
use super::input::{batch, includes, present, required, required_text};
use super::page::{MAX_RESULTS, Page};
use super::{Api, Reply, render, tags};
use crate::error::ApiError;
use crate::extension::ListInstancesByHealth;
use crate::insight::impairment;

/// `gpus` is `None` on a node that has none.
fn resources(
    cpu: CpuUnits,
    memory: Mebibytes,
    ports: &BTreeSet<HostPort>,
    gpus: Option<&[String]>,
) -> Vec<ecs::Resource> {
    let resource = |name: &str, kind: &str, integer: u32, strings| ecs::Resource {
        name: Some(name.to_owned()),
        r#type: Some(kind.to_owned()),
        double_value: Some(0.0),
        long_value: Some(0),
        integer_value: render::int(integer),
        string_set_value: strings,
    };
    let numbers =
        |of| ports.iter().filter(|port| port.protocol == of).map(|port| port.number.to_string()).collect();
    let mut resources = vec![
        resource("CPU", "INTEGER", cpu.0, None),
        resource("MEMORY", "INTEGER", memory.0, None),
        resource("PORTS", "STRINGSET", 0, Some(numbers(Protocol::Tcp))),
        resource("PORTS_UDP", "STRINGSET", 0, Some(numbers(Protocol::Udp))),
    ];
    resources.extend(gpus.map(|ids| resource("GPU", "STRINGSET", 0, Some(ids.to_vec()))));
    resources
}

fn view(api: &Api, control: &Control, instance: &InstanceState, with_tags: bool) -> ecs::ContainerInstance {
    let record = &instance.record;
    let (facts, capacity) = (&record.facts, &record.facts.capacity);
    let gpus = (!capacity.gpus.is_empty()).then_some(capacity.gpus.as_slice());
    let registered = resources(capacity.cpu, capacity.memory, &capacity.reserved_ports, gpus);
    let left = control.cluster(&record.cluster).ok().and_then(|cluster| cluster.fleet.remaining(record.id));
    let remaining = left.map_or_else(
        || registered.clone(),
        |left| {
            let free = gpus.map(|ids| &ids[ids.len().saturating_sub(left.gpus as usize)..]);
            resources(left.cpu, left.memory, &left.ports, free)
        },
    );
    let count = |status| {
        let tasks = instance.tasks.iter().filter_map(|&id| control.task(id));
        render::int(tasks.filter(|live| live.task.observation.status == status).count())
    };
    let attribute = |(name, value)| ecs::Attribute { name: Some(name), value, ..Default::default() };
    let status = match (instance.is_registered(), record.draining) {
        (false, _) => "INACTIVE",
        (true, true) => "DRAINING",
        (true, false) => "ACTIVE",
    };
    ecs::ContainerInstance {
        container_instance_arn: Some(api.arns.instance(&record.cluster, record.id)),
        ec2_instance_id: Some(facts.host_name.clone()),
        capacity_provider_name: control.provider_of_instance(record).map(str::to_owned),
        version: Some(record.version.cast_signed()),
        version_info: Some(ecs::VersionInfo {
            agent_version: Some(facts.agent_version.clone()),
            agent_hash: None,
            docker_version: facts.docker_version.as_ref().map(|version| format!("DockerVersion: {version}")),
        }),
        remaining_resources: Some(remaining),
        registered_resources: Some(registered),
        status: Some(status.to_owned()),
        agent_connected: Some(instance.link().is_some()),
        running_tasks_count: count(TaskStatus::Running),
        pending_tasks_count: count(TaskStatus::Pending),
        attributes: Some(record.attributes().into_iter().map(attribute).collect()),
        registered_at: Some(render::time(record.registered_at)),
        attachments: Some(Vec::new()),
        tags: Some(if with_tags { tags::render(&record.tags) } else { Vec::new() }),
        ..Default::default()
    }
}

/// ECS has no check for a disk or for failed starts, so those count against the container runtime.
fn health(instance: &InstanceState, now: Timestamp) -> ecs::ContainerInstanceHealthStatus {
    let check = |kind, status, status_reason| ecs::InstanceHealthCheckResult {
        r#type: Some(kind),
        status: Some(status),
        status_reason,
        last_updated: (status != CheckState::InsufficientData).then(|| render::time(now)),
        last_status_change: None,
    };
    let reason = impairment(instance);
    let (overall, runtime, agent) = match instance.link() {
        _ if !instance.is_registered() => [CheckState::InsufficientData; 3].into(),
        None => (CheckState::Impaired, CheckState::InsufficientData, CheckState::Impaired),
        Some(_) if reason.is_some() => (CheckState::Impaired, CheckState::Impaired, CheckState::Ok),
        Some(_) => [CheckState::Ok; 3].into(),
    };
    let silence = (agent == CheckState::Impaired).then(|| "its agent is not connected".to_owned());
    ecs::ContainerInstanceHealthStatus {
        overall_status: Some(overall),
        details: Some(vec![
            check(CheckType::ContainerRuntime, runtime, reason),
            check(CheckType::AgentConnectivity, agent, silence),
        ]),
    }
}

fn missing(api: &Api, cluster: &str, reference: &str) -> ecs::Failure {
    render::missing(as_arn(reference, || api.arns.instance(cluster, reference)))
}

pub(super) async fn describe(
    api: &Api,
    request: ecs::DescribeContainerInstancesRequest,
) -> Reply<ecs::DescribeContainerInstancesRequest> {
    let cluster = cluster_name(request.cluster.as_deref());
    let references = batch(request.container_instances, "containerInstances", 100)?;
    let with_tags = includes(&request.include, ContainerInstanceField::Tags);
    let with_health = includes(&request.include, ContainerInstanceField::ContainerInstanceHealth);
    api.view(|control, now| {
        control.cluster(cluster)?;
        let (mut instances, mut failures) = (Vec::new(), Vec::new());
        for reference in &references {
            match instance_id(reference).and_then(|id| control.instance(cluster, id).ok()) {
                Some(instance) => instances.push(ecs::ContainerInstance {
                    health_status: with_health.then(|| health(instance, now)),
                    ..view(api, control, instance, with_tags)
                }),
                None => failures.push(missing(api, cluster, reference)),
            }
        }
        Ok(ecs::DescribeContainerInstancesResponse {
            container_instances: Some(instances),
            failures: Some(failures),
        })
    })
    .await
}

pub(super) async fn list(
    api: &Api,
    listing: ecs::ListContainerInstancesRequest,
) -> Reply<ecs::ListContainerInstancesRequest> {
    list_by_health(api, ListInstancesByHealth { listing, impaired: None }).await
}

pub(super) async fn list_by_health(
    api: &Api,
    ListInstancesByHealth { listing: request, impaired }: ListInstancesByHealth,
) -> Reply<ListInstancesByHealth> {
    let token = request.next_token.as_deref();
    let page = Page::<InstanceId>::new::<ecs::ListContainerInstancesRequest>(
        request.max_results,
        token,
        MAX_RESULTS,
    )?;
    let name = cluster_name(request.cluster.as_deref());
    let parse = |source: String| {
        Expression::parse(&source)
            .map_err(|error| ApiError::invalid(format!("Invalid filter:\n{}", error.render(&source))))
    };
    let filter = present(request.filter).map(parse).transpose()?;
    api.view(|control, _| {
        let cluster = control.cluster(name)?;
        let matching = filter.map(|filter| cluster.fleet.matching(&filter));
        let selected = |id: &&InstanceId| {
            let instance = control.any_instance(**id);
            let draining = instance.is_some_and(|instance| instance.record.draining);
            let status =
                if draining { ContainerInstanceStatus::Draining } else { ContainerInstanceStatus::Active };
            request.status.is_none_or(|wanted| wanted == status)
                && impaired.is_none_or(|wanted| wanted == instance.and_then(impairment).is_some())
                && matching.as_ref().is_none_or(|ids| ids.binary_search(id).is_ok())
        };
        let ids = cluster.instances.range((page.after.map_or(Unbounded, Excluded), Unbounded));
        let (ids, next_token) = page.cut(ids.filter(selected), |id| **id);
        let arns = ids.into_iter().map(|id| api.arns.instance(name, id)).collect();
        Ok(ecs::ListContainerInstancesResponse { container_instance_arns: Some(arns), next_token })
    })
    .await
}

pub(super) async fn update_state(
    api: &Api,
    request: ecs::UpdateContainerInstancesStateRequest,
) -> Reply<ecs::UpdateContainerInstancesStateRequest> {
    let cluster = cluster_name(request.cluster.as_deref());
    let references = batch(request.container_instances, "containerInstances", 10)?;
    let draining = match required(request.status, "status")? {
        ContainerInstanceStatus::Active => false,
        ContainerInstanceStatus::Draining => true,
        _ => return Err(ApiError::invalid("Container instance status should be one of [ACTIVE, DRAINING]")),
    };
    api.decide(|control, _| {
        control.cluster(cluster)?;
        let (mut instances, mut failures) = (Vec::new(), Vec::new());
        for reference in &references {
            let Some(id) = instance_id(reference).filter(|&id| control.instance(cluster, id).is_ok()) else {
                failures.push(missing(api, cluster, reference));
                continue;
            };
            match control.set_draining(cluster, id, draining) {
                Ok(()) => instances.push(view(api, control, control.instance(cluster, id)?, false)),
                Err(error) => {
                    failures.push(render::failure(
                        api.arns.instance(cluster, id),
                        "INACTIVE",
                        Some(error.to_string()),
                    ));
                }
            }
        }
        Ok(ecs::UpdateContainerInstancesStateResponse {
            container_instances: Some(instances),
            failures: Some(failures),
        })
    })
    .await
}

pub(super) async fn deregister(
    api: &Api,
    request: ecs::DeregisterContainerInstanceRequest,
) -> Reply<ecs::DeregisterContainerInstanceRequest> {
    let cluster = cluster_name(request.cluster.as_deref());
    let id = known_instance_id(&required_text(request.container_instance, "containerInstance")?)?;
    api.decide(|control, now| {
        control.cluster(cluster)?;
        control.deregister_instance(cluster, id, request.force.unwrap_or(false), now)?;
        let instance = view(api, control, control.instance(cluster, id)?, false);
        Ok(ecs::DeregisterContainerInstanceResponse { container_instance: Some(instance) })
    })
    .await
}
