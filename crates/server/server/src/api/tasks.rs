//! Finding, listing and stopping tasks. Live ones are in memory, and ended ones in the store.

use std::collections::BTreeMap;
use std::time::Duration;

use stowline_control::{Control, Error as Refused};
use stowline_model::id::TaskId;
use stowline_model::observation::{Health, Stop, StopCode};
use stowline_model::record::{LaunchedTask, TaskFilter};
use stowline_store::Reader;
use stowline_wire::ecs::{self, DesiredStatus, TaskField};
use tokio::time::{Instant, sleep_until};

use super::arns::{as_arn, cluster_name, known_instance_id, service_name, task_id};
use super::input::{at_most, batch, includes, present, required_text};
use super::page::{MAX_RESULTS, Page};
use super::{Api, Reply, render};
use crate::error::ApiError;
use crate::extension::{DescribeTaskTimeline, ListStoppedTasks, TaskTimeline};

const LONGEST_WAIT: Duration = Duration::from_secs(20);

/// A live task. It has no health while its node's agent or engine is away, since nobody checks it then.
fn as_known(control: &Control, id: TaskId) -> Option<LaunchedTask> {
    let mut live = control.task(id)?.clone();
    if control.any_instance(live.task.instance).is_some_and(|node| !node.is_supervised()) {
        let observation = &mut live.task.observation;
        observation.health = Health::Unknown;
        observation.containers.iter_mut().for_each(|container| container.health = Health::Unknown);
    }
    Some(live)
}

impl Api {
    /// The tasks that exist, in any cluster. If a cluster is given, it must exist.
    pub(crate) async fn find_tasks(
        &self,
        cluster: Option<&str>,
        mut ids: Vec<TaskId>,
    ) -> Result<BTreeMap<TaskId, LaunchedTask>, ApiError> {
        let live = self.view(|control, _| {
            cluster.map(|cluster| control.cluster(cluster)).transpose()?;
            Ok(ids.iter().filter_map(|&id| Some((id, as_known(control, id)?))).collect())
        });
        let mut found: BTreeMap<_, _> = live.await?;
        ids.retain(|id| !found.contains_key(id));
        if !ids.is_empty() {
            let ended = self
                .engine
                .read(|store| ids.into_iter().map(|id| store.task(id)).collect::<Result<Vec<_>, _>>());
            found.extend(ended.await?.into_iter().flatten().map(|ended| (ended.task.id, ended)));
        }
        Ok(found)
    }

    pub(crate) async fn named_task(
        &self,
        cluster: Option<&str>,
        reference: &str,
    ) -> Result<LaunchedTask, ApiError> {
        let cluster = cluster_name(cluster);
        let found = self.find_tasks(Some(cluster), task_id(reference).into_iter().collect()).await?;
        Ok(found.into_values().find(|task| task.launch.cluster == cluster).ok_or(Refused::TaskNotFound)?)
    }
}

pub(super) async fn describe(
    api: &Api,
    request: ecs::DescribeTasksRequest,
) -> Reply<ecs::DescribeTasksRequest> {
    let cluster = cluster_name(request.cluster.as_deref());
    let references = batch(request.tasks, "tasks", 100)?;
    let found = api.find_tasks(Some(cluster), references.iter().filter_map(|r| task_id(r)).collect()).await?;
    let (mut tasks, mut failures) = (Vec::new(), Vec::new());
    for reference in &references {
        match task_id(reference).and_then(|id| found.get(&id)) {
            Some(task) if task.launch.cluster == cluster => {
                tasks.push(render::task(&api.arns, task, includes(&request.include, TaskField::Tags))?);
            }
            elsewhere => failures.push(ecs::Failure {
                detail: elsewhere.map(|task| format!("The task is in cluster {}.", task.launch.cluster)),
                ..render::missing(as_arn(reference, || api.arns.task(cluster, reference)))
            }),
        }
    }
    Ok(ecs::DescribeTasksResponse { tasks: Some(tasks), failures: Some(failures) })
}

pub(super) async fn stop(api: &Api, request: ecs::StopTaskRequest) -> Reply<ecs::StopTaskRequest> {
    at_most(request.reason.as_deref(), "reason", 255)?;
    let cluster = cluster_name(request.cluster.as_deref());
    let mut task = api.named_task(Some(cluster), &required_text(request.task, "task")?).await?;
    let reason = present(request.reason).unwrap_or_else(|| "Task stopped by user".to_owned());
    let stop = Stop { code: StopCode::UserInitiated, reason };
    // A task that has ended, before this request or during it, is shown as it was found.
    if let Some(stopping) =
        api.decide(|control, now| Ok(control.stop_task(cluster, task.task.id, stop, now).ok())).await?
    {
        task = stopping;
    } else if task.task.ended_at.is_none() {
        task = api.named_task(Some(cluster), &task.task.id.to_string()).await?;
    }
    Ok(ecs::StopTaskResponse { task: Some(render::task(&api.arns, &task, true)?) })
}

pub(super) async fn list(api: &Api, request: ecs::ListTasksRequest) -> Reply<ecs::ListTasksRequest> {
    let page =
        Page::new::<ecs::ListTasksRequest>(request.max_results, request.next_token.as_deref(), MAX_RESULTS)?;
    listing(api, request, page, Reader::unwanted_tasks).await
}

pub(super) async fn list_stopped(
    api: &Api,
    ListStoppedTasks(request): ListStoppedTasks,
) -> Reply<ListStoppedTasks> {
    let page =
        Page::new::<ListStoppedTasks>(request.max_results, request.next_token.as_deref(), MAX_RESULTS)?;
    let request = ecs::ListTasksRequest { desired_status: Some(DesiredStatus::Stopped), ..request };
    listing(api, request, page, Reader::latest_unwanted_tasks).await
}

type ReadUnwanted =
    fn(&Reader, &TaskFilter, Option<TaskId>, u32) -> Result<Vec<TaskId>, stowline_store::Error>;

async fn listing(
    api: &Api,
    request: ecs::ListTasksRequest,
    page: Page<TaskId>,
    unwanted: ReadUnwanted,
) -> Reply<ecs::ListTasksRequest> {
    let cluster = cluster_name(request.cluster.as_deref());
    let service = present(request.service_name);
    let filter = TaskFilter {
        cluster: cluster.to_owned(),
        instance: present(request.container_instance).as_deref().map(known_instance_id).transpose()?,
        family: present(request.family),
        group: service.as_deref().map(|name| format!("service:{}", service_name(name))),
        started_by: present(request.started_by),
        launch_type: request.launch_type.map(|kind| kind.as_str().to_owned()),
    };
    let (status, after, limit) =
        (request.desired_status.unwrap_or(DesiredStatus::Running), page.after, page.wanted());
    let wanted = api.view(|control, _| {
        control.cluster(cluster)?;
        service.map(|name| control.service(cluster, service_name(&name))).transpose()?;
        filter.instance.map(|id| control.instance(cluster, id)).transpose()?;
        Ok((status == DesiredStatus::Running).then(|| control.wanted_tasks(&filter, after, limit)))
    });
    let wanted = wanted.await?;
    let ids = match status {
        DesiredStatus::Running | DesiredStatus::Pending => wanted.unwrap_or_default(),
        DesiredStatus::Stopped => {
            api.engine.read(move |store| unwanted(store, &filter, after, limit as u32)).await?
        }
    };
    let (ids, next_token) = page.cut(ids, |id| *id);
    Ok(ecs::ListTasksResponse {
        task_arns: Some(ids.iter().map(|id| api.arns.task(cluster, id)).collect()),
        next_token,
    })
}

pub(super) async fn timeline(api: &Api, request: DescribeTaskTimeline) -> Reply<DescribeTaskTimeline> {
    let deadline = Instant::now() + LONGEST_WAIT;
    let mut commits = api.engine.commits.subscribe();
    loop {
        let task = api.named_task(request.cluster.as_deref(), &request.task).await?;
        let stale = request.after_version.is_some_and(|seen| task.task.version.cast_signed() <= seen);
        if stale && task.task.ended_at.is_none() {
            tokio::select! {
                biased;
                () = api.closing.cancelled() => {}
                () = sleep_until(deadline) => {}
                _ = commits.changed() => continue,
            }
        }
        return Ok(TaskTimeline {
            task: render::task(&api.arns, &task, false)?,
            containers: render::timelines(&task),
        });
    }
}
