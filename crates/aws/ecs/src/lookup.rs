//! Finds tasks, live or stopped, by what a request calls them.

use std::collections::BTreeMap;

use stowline_control::{Control, Error as Refused};
use stowline_gateway::{ApiError, Leader, cluster_name};
use stowline_model::id::TaskId;
use stowline_model::observation::Health;
use stowline_model::record::LaunchedTask;

use crate::arns::task_id;

pub const MAX_FOUND: usize = 10;
/// A prefix with fewer digits is more likely a name, and leaves too many keys to try.
pub const SHORTEST_PREFIX: usize = 3;

/// Finds tasks in the store, which has live tasks too, so that the engine is not held up.
pub async fn tasks_by_prefix(leader: &Leader, cluster: &str, name: &str) -> Result<Vec<TaskId>, ApiError> {
    let (cluster, prefix) = (cluster.to_owned(), name.to_owned());
    Ok(match task_id(name) {
        Some(id) => {
            let task = leader.engine.read(move |store| store.task(id)).await?;
            Vec::from_iter(task.filter(|task| task.launch.cluster == cluster).map(|_| id))
        }
        None if name.len() < SHORTEST_PREFIX => Vec::new(),
        None => {
            leader
                .engine
                .read(move |store| store.tasks_by_prefix(&cluster, &prefix, MAX_FOUND as u32))
                .await?
        }
    })
}

/// Returns a live task. It has no health while its node's agent or engine is away, since nobody checks it then.
pub(crate) fn as_known(control: &Control, id: TaskId) -> Option<LaunchedTask> {
    let mut live = control.task_with_samples(id)?;
    if control.any_instance(live.task.instance).is_some_and(|node| !node.is_supervised()) {
        let observation = &mut live.task.observation;
        observation.health = Health::Unknown;
        observation.containers.iter_mut().for_each(|container| container.health = Health::Unknown);
    }
    Some(live)
}

/// The tasks that exist, in any cluster. If a cluster is given, it must exist.
pub async fn find_tasks(
    leader: &Leader,
    cluster: Option<&str>,
    mut ids: Vec<TaskId>,
) -> Result<BTreeMap<TaskId, LaunchedTask>, ApiError> {
    let live = leader.view(|control, _| {
        cluster.map(|cluster| control.cluster(cluster)).transpose()?;
        Ok(ids.iter().filter_map(|&id| Some((id, as_known(control, id)?))).collect())
    });
    let mut found: BTreeMap<_, _> = live.await?;
    ids.retain(|id| !found.contains_key(id));
    if !ids.is_empty() {
        let ended = leader
            .engine
            .read(|store| ids.into_iter().map(|id| store.task(id)).collect::<Result<Vec<_>, _>>());
        found.extend(ended.await?.into_iter().flatten().map(|ended| (ended.task.id, ended)));
    }
    Ok(found)
}

pub async fn named_task(
    leader: &Leader,
    cluster: Option<&str>,
    reference: &str,
) -> Result<LaunchedTask, ApiError> {
    let cluster = cluster_name(cluster);
    let found = find_tasks(leader, Some(cluster), task_id(reference).into_iter().collect()).await?;
    Ok(found.into_values().find(|task| task.launch.cluster == cluster).ok_or(Refused::TaskNotFound)?)
}
