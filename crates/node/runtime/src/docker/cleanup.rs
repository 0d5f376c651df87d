//! Finding and removing an agent's containers and volumes. Only its labels say what is its own.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use bollard::query_parameters::{
    ListContainersOptions, ListVolumesOptions, RemoveContainerOptions, RemoveVolumeOptions,
};
use futures_util::future::join_all;
use stowline_model::id::TaskId;
use stowline_model::spec::{ContainerSpec, NetworkMode, TaskSpec};

use super::client::{Client, optional, status};
use super::mapping::{AGENT_LABEL, TASK_LABEL};
use crate::Error;

/// A container's id or a volume's name, with its task.
type Owned = (String, TaskId);

fn filters(agent_id: &str, task: Option<TaskId>) -> Option<HashMap<String, Vec<String>>> {
    let mut labels = vec![format!("{AGENT_LABEL}={agent_id}")];
    labels.extend(task.map(|task| format!("{TASK_LABEL}={task}")));
    Some(HashMap::from([("label".to_owned(), labels)]))
}

/// Labels are checked again, because some engines take several label filters to mean any of them.
fn task_of(labels: &HashMap<String, String>, agent_id: &str) -> Option<TaskId> {
    (labels.get(AGENT_LABEL)? == agent_id).then(|| labels.get(TASK_LABEL)?.parse().ok())?
}

/// Returns containers, and then volumes.
pub(super) async fn list(
    client: &Client,
    agent_id: &str,
    task: Option<TaskId>,
) -> Result<[Vec<Owned>; 2], Error> {
    let api = client.connection().await?.api;
    let filters = filters(agent_id, task);
    let options = ListContainersOptions { all: true, filters: filters.clone(), ..Default::default() };
    let (containers, volumes) = tokio::try_join!(
        client.call(api.list_containers(Some(options))),
        client.call(api.list_volumes(Some(ListVolumesOptions { filters }))),
    )?;
    let owned = |name: String, labels: HashMap<String, String>| {
        let found = task_of(&labels, agent_id)?;
        task.is_none_or(|task| task == found).then_some((name, found))
    };
    Ok([
        containers.into_iter().filter_map(|container| owned(container.id?, container.labels?)).collect(),
        volumes
            .volumes
            .into_iter()
            .flatten()
            .filter_map(|volume| owned(volume.name, volume.labels))
            .collect(),
    ])
}

pub(super) async fn tasks(client: &Client, agent_id: &str) -> Result<BTreeSet<TaskId>, Error> {
    Ok(list(client, agent_id, None).await?.into_iter().flatten().map(|(_, task)| task).collect())
}

pub(super) async fn running_tasks(
    client: &Client,
    agent_id: &str,
) -> Result<BTreeMap<TaskId, TaskSpec>, Error> {
    let api = client.connection().await?.api;
    let options = ListContainersOptions { filters: filters(agent_id, None), ..Default::default() };
    let containers = client.call(api.list_containers(Some(options))).await?;
    let mut tasks = BTreeMap::<TaskId, TaskSpec>::new();
    for labels in containers.into_iter().filter_map(|container| container.labels) {
        let Some(task) = task_of(&labels, agent_id) else { continue };
        let label = |name| labels.get(&format!("com.amazonaws.ecs.{name}")).cloned().unwrap_or_default();
        let (spec, name) = (tasks.entry(task).or_default(), label("container-name"));
        spec.family = label("task-definition-family");
        spec.revision = label("task-definition-version").parse().unwrap_or_default();
        // No name in a task definition begins so, and that of the pause container does.
        if name.starts_with('~') {
            spec.network_mode = NetworkMode::Awsvpc;
        } else {
            spec.containers.push(ContainerSpec { name, ..ContainerSpec::default() });
        }
    }
    Ok(tasks)
}

pub(super) async fn remove_task(client: &Client, agent_id: &str, task: TaskId) -> Result<(), Error> {
    let api = client.connection().await?.api;
    let [containers, volumes] = list(client, agent_id, Some(task)).await?;
    let removals = containers.iter().map(|(id, _)| client.call(remove_container(&api, id)));
    for outcome in join_all(removals).await {
        optional(outcome)?;
    }
    for (name, _) in volumes {
        optional(client.call(api.remove_volume(&name, None::<RemoveVolumeOptions>)).await)?;
    }
    Ok(())
}

/// Removes a container, with the anonymous volumes that its image declares.
pub(super) async fn remove_container(api: &bollard::Docker, id: &str) -> Result<(), bollard::errors::Error> {
    loop {
        let options = RemoveContainerOptions { force: true, v: true, link: false };
        match api.remove_container(id, Some(options)).await {
            // An earlier removal is still under way.
            Err(error) if status(&error) == Some(409) => tokio::time::sleep(Duration::from_millis(100)).await,
            outcome => return outcome,
        }
    }
}
