//! Container instance operations.

use std::collections::BTreeSet;
use std::ops::Bound::{Excluded, Unbounded};

use stowline_control::{Control, InstanceState};
use stowline_gateway::input::{batch, includes, present, required, required_text};
use stowline_gateway::page::{MAX_RESULTS, Page};
use stowline_gateway::resource::as_arn;
use stowline_gateway::{ApiError, Caller, Leader, Reply, cluster_name, output};
use stowline_model::id::InstanceId;
use stowline_model::observation::TaskStatus;
use stowline_model::resources::{CpuUnits, HostPort, Mebibytes, Protocol};
use stowline_model::time::Timestamp;
use stowline_query::Expression;
use stowline_wire::ecs::{
    self, ContainerInstanceField, ContainerInstanceStatus, InstanceHealthCheckState as CheckState,
    InstanceHealthCheckType as CheckType,
};
use stowline_wire::stowline::instances::ListInstancesByHealth;

use crate::arns::{EcsArns, instance_id, known_instance_id};
use crate::impairment::impairment;
use crate::{render, tags};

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
        integer_value: output::int(integer),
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

fn view(
    leader: &Leader,
    control: &Control,
    instance: &InstanceState,
    with_tags: bool,
) -> ecs::ContainerInstance {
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
        output::int(tasks.filter(|live| live.task.observation.status == status).count())
    };
    let attribute = |(name, value)| ecs::Attribute { name: Some(name), value, ..Default::default() };
    let status = match (instance.is_registered(), record.draining) {
        (false, _) => "INACTIVE",
        (true, true) => "DRAINING",
        (true, false) => "ACTIVE",
    };
    ecs::ContainerInstance {
        container_instance_arn: Some(leader.arns.instance(&record.cluster, record.id)),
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
        registered_at: Some(output::time(record.registered_at)),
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
        last_updated: (status != CheckState::InsufficientData).then(|| output::time(now)),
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

fn missing(leader: &Leader, cluster: &str, reference: &str) -> ecs::Failure {
    render::missing(as_arn(reference, || leader.arns.instance(cluster, reference)))
}

pub(crate) async fn describe(
    leader: &Leader,
    _: &Caller,
    request: ecs::DescribeContainerInstancesRequest,
) -> Reply<ecs::DescribeContainerInstancesRequest> {
    let cluster = cluster_name(request.cluster.as_deref());
    let references = batch(request.container_instances, "containerInstances", 100)?;
    let with_tags = includes(&request.include, ContainerInstanceField::Tags);
    let with_health = includes(&request.include, ContainerInstanceField::ContainerInstanceHealth);
    leader
        .view(|control, now| {
            control.cluster(cluster)?;
            let (mut instances, mut failures) = (Vec::new(), Vec::new());
            for reference in &references {
                match instance_id(reference).and_then(|id| control.instance(cluster, id).ok()) {
                    Some(instance) => instances.push(ecs::ContainerInstance {
                        health_status: with_health.then(|| health(instance, now)),
                        ..view(leader, control, instance, with_tags)
                    }),
                    None => failures.push(missing(leader, cluster, reference)),
                }
            }
            Ok(ecs::DescribeContainerInstancesResponse {
                container_instances: Some(instances),
                failures: Some(failures),
            })
        })
        .await
}

pub(crate) async fn list(
    leader: &Leader,
    caller: &Caller,
    listing: ecs::ListContainerInstancesRequest,
) -> Reply<ecs::ListContainerInstancesRequest> {
    list_by_health(leader, caller, ListInstancesByHealth { listing, impaired: None }).await
}

pub(crate) async fn list_by_health(
    leader: &Leader,
    _: &Caller,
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
    leader
        .view(|control, _| {
            let cluster = control.cluster(name)?;
            let matching = filter.map(|filter| cluster.fleet.matching(&filter));
            let selected = |id: &&InstanceId| {
                let instance = control.any_instance(**id);
                let draining = instance.is_some_and(|instance| instance.record.draining);
                let status = if draining {
                    ContainerInstanceStatus::Draining
                } else {
                    ContainerInstanceStatus::Active
                };
                request.status.is_none_or(|wanted| wanted == status)
                    && impaired.is_none_or(|wanted| wanted == instance.and_then(impairment).is_some())
                    && matching.as_ref().is_none_or(|ids| ids.binary_search(id).is_ok())
            };
            let ids = cluster.instances.range((page.after.map_or(Unbounded, Excluded), Unbounded));
            let (ids, next_token) = page.cut(ids.filter(selected), |id| **id);
            let arns = ids.into_iter().map(|id| leader.arns.instance(name, id)).collect();
            Ok(ecs::ListContainerInstancesResponse { container_instance_arns: Some(arns), next_token })
        })
        .await
}

pub(crate) async fn update_state(
    leader: &Leader,
    caller: &Caller,
    request: ecs::UpdateContainerInstancesStateRequest,
) -> Reply<ecs::UpdateContainerInstancesStateRequest> {
    let cluster = cluster_name(request.cluster.as_deref());
    let references = batch(request.container_instances, "containerInstances", 10)?;
    let draining = match required(request.status, "status")? {
        ContainerInstanceStatus::Active => false,
        ContainerInstanceStatus::Draining => true,
        _ => return Err(ApiError::invalid("Container instance status should be one of [ACTIVE, DRAINING]")),
    };
    leader
        .decide(caller, |control, _| {
            control.cluster(cluster)?;
            let (mut instances, mut failures) = (Vec::new(), Vec::new());
            for reference in &references {
                let Some(id) = instance_id(reference).filter(|&id| control.instance(cluster, id).is_ok())
                else {
                    failures.push(missing(leader, cluster, reference));
                    continue;
                };
                match control.set_draining(cluster, id, draining) {
                    Ok(()) => instances.push(view(leader, control, control.instance(cluster, id)?, false)),
                    Err(error) => {
                        failures.push(render::failure(
                            leader.arns.instance(cluster, id),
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

pub(crate) async fn deregister(
    leader: &Leader,
    caller: &Caller,
    request: ecs::DeregisterContainerInstanceRequest,
) -> Reply<ecs::DeregisterContainerInstanceRequest> {
    let cluster = cluster_name(request.cluster.as_deref());
    let id = known_instance_id(&required_text(request.container_instance, "containerInstance")?)?;
    leader
        .decide(caller, |control, now| {
            control.cluster(cluster)?;
            control.deregister_instance(cluster, id, request.force.unwrap_or(false), now)?;
            let instance = view(leader, control, control.instance(cluster, id)?, false);
            Ok(ecs::DeregisterContainerInstanceResponse { container_instance: Some(instance) })
        })
        .await
}
