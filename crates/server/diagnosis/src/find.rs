//! FindResources: what a short name could mean.

use stowline_control::{ClusterState, Control};
use stowline_ecs::arns::{instance_id, service_name, task_id};
use stowline_ecs::lookup::{MAX_FOUND, SHORTEST_PREFIX, tasks_by_prefix};
use stowline_gateway::{ApiError, Caller, Leader, Reply, cluster_name};
use stowline_model::id::{InstanceId, TaskId};
use stowline_wire::Arn;
use stowline_wire::stowline::diagnosis::{FindResources, Resources};

/// Finds the instances that `name` could mean. A host name wins over the start of an id.
fn instances(control: &Control, cluster: &str, name: &str) -> Result<Vec<InstanceId>, ApiError> {
    if let Some(id) = instance_id(name) {
        return Ok(Vec::from_iter(control.instance(cluster, id).ok().map(|_| id)));
    }
    let all = control.cluster(cluster)?.instances.iter().copied();
    let is_host =
        |id: &InstanceId| control.any_instance(*id).is_some_and(|node| node.record.facts.host_name == name);
    let mut found = Vec::from_iter(all.clone().filter(is_host).take(MAX_FOUND));
    if found.is_empty() && name.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        found.extend(all.filter(|id| id.to_string().starts_with(name)).take(MAX_FOUND));
    }
    Ok(found)
}

fn stranded(control: &Control, cluster: &ClusterState, name: &str) -> Vec<String> {
    let start = task_id(name).map_or_else(|| name.to_owned(), |id| id.to_string());
    if start.len() < SHORTEST_PREFIX || !start.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        return Vec::new();
    }
    let ids = control.stranded_in(cluster).map(|(_, stranded)| stranded.task.to_string());
    ids.filter(|id| id.starts_with(&start)).take(MAX_FOUND).collect()
}

pub(crate) async fn resources(leader: &Leader, _: &Caller, request: FindResources) -> Reply<FindResources> {
    let (cluster, name) = (cluster_name(request.cluster.as_deref()), request.name.trim());
    if name.is_empty() {
        return Err(ApiError::invalid("name must not be empty."));
    }
    let is_other_arn = Arn::is_meant(name) && !name.contains(":service/");
    let live = leader.view(|control, _| {
        let stranded = stranded(control, control.cluster(cluster)?, name);
        let service = control.service(cluster, service_name(name)).ok().filter(|_| !is_other_arn);
        Ok((service.map(|state| state.record.name.clone()), instances(control, cluster, name)?, stranded))
    });
    let (service, instances, stranded_tasks) = live.await?;
    Ok(Resources {
        tasks: tasks_by_prefix(leader, cluster, name).await?.iter().map(TaskId::to_string).collect(),
        services: Vec::from_iter(service),
        instances: instances.iter().map(InstanceId::to_string).collect(),
        stranded_tasks,
    })
}
