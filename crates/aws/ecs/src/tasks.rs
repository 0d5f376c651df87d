//! Finding, listing and stopping tasks. Live ones are in memory, and ended ones in the store.

use std::time::Duration;

use stowline_gateway::input::{at_most, batch, includes, present, required_text};
use stowline_gateway::page::{MAX_RESULTS, Page};
use stowline_gateway::resource::as_arn;
use stowline_gateway::{Caller, Leader, Reply, cluster_name};
use stowline_model::id::TaskId;
use stowline_model::observation::{Stop, StopCode};
use stowline_model::record::TaskFilter;
use stowline_store::Reader;
use stowline_wire::ecs::{self, DesiredStatus, TaskField};
use stowline_wire::stowline::tasks::{DescribeTaskTimeline, ListStoppedTasks, TaskTimeline};
use tokio::time::{Instant, sleep_until};

use crate::arns::{EcsArns, known_instance_id, service_name, task_id};
use crate::lookup::{find_tasks, named_task};
use crate::render;

const LONGEST_WAIT: Duration = Duration::from_secs(20);

pub(crate) async fn describe(
    leader: &Leader,
    _: &Caller,
    request: ecs::DescribeTasksRequest,
) -> Reply<ecs::DescribeTasksRequest> {
    let cluster = cluster_name(request.cluster.as_deref());
    let references = batch(request.tasks, "tasks", 100)?;
    let found =
        find_tasks(leader, Some(cluster), references.iter().filter_map(|r| task_id(r)).collect()).await?;
    let (mut tasks, mut failures) = (Vec::new(), Vec::new());
    for reference in &references {
        match task_id(reference).and_then(|id| found.get(&id)) {
            Some(task) if task.launch.cluster == cluster => {
                tasks.push(render::task(&leader.arns, task, includes(&request.include, TaskField::Tags)));
            }
            elsewhere => failures.push(ecs::Failure {
                detail: elsewhere.map(|task| format!("The task is in cluster {}.", task.launch.cluster)),
                ..render::missing(as_arn(reference, || leader.arns.task(cluster, reference)))
            }),
        }
    }
    Ok(ecs::DescribeTasksResponse { tasks: Some(tasks), failures: Some(failures) })
}

pub(crate) async fn stop(
    leader: &Leader,
    caller: &Caller,
    request: ecs::StopTaskRequest,
) -> Reply<ecs::StopTaskRequest> {
    at_most(request.reason.as_deref(), "reason", 255)?;
    let cluster = cluster_name(request.cluster.as_deref());
    let mut task = named_task(leader, Some(cluster), &required_text(request.task, "task")?).await?;
    let reason = present(request.reason).unwrap_or_else(|| "Task stopped by user".to_owned());
    let stop = Stop { code: StopCode::UserInitiated, reason };
    // A task that has ended, before this request or during it, is shown as it was found.
    if let Some(stopping) = leader
        .decide(caller, |control, now| Ok(control.stop_task(cluster, task.task.id, stop, now).ok()))
        .await?
    {
        task = stopping;
    } else if task.task.ended_at.is_none() {
        task = named_task(leader, Some(cluster), &task.task.id.to_string()).await?;
    }
    Ok(ecs::StopTaskResponse { task: Some(render::task(&leader.arns, &task, true)) })
}

pub(crate) async fn list(
    leader: &Leader,
    _: &Caller,
    request: ecs::ListTasksRequest,
) -> Reply<ecs::ListTasksRequest> {
    let page =
        Page::new::<ecs::ListTasksRequest>(request.max_results, request.next_token.as_deref(), MAX_RESULTS)?;
    listing(leader, request, page, Reader::unwanted_tasks).await
}

pub(crate) async fn list_stopped(
    leader: &Leader,
    _: &Caller,
    ListStoppedTasks(request): ListStoppedTasks,
) -> Reply<ListStoppedTasks> {
    let page =
        Page::new::<ListStoppedTasks>(request.max_results, request.next_token.as_deref(), MAX_RESULTS)?;
    let request = ecs::ListTasksRequest { desired_status: Some(DesiredStatus::Stopped), ..request };
    listing(leader, request, page, Reader::latest_unwanted_tasks).await
}

type ReadUnwanted =
    fn(&Reader, &TaskFilter, Option<TaskId>, u32) -> Result<Vec<TaskId>, stowline_store::Error>;

async fn listing(
    leader: &Leader,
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
    let wanted = leader.view(|control, _| {
        control.cluster(cluster)?;
        service.map(|name| control.service(cluster, service_name(&name))).transpose()?;
        filter.instance.map(|id| control.instance(cluster, id)).transpose()?;
        Ok((status == DesiredStatus::Running).then(|| control.wanted_tasks(&filter, after, limit)))
    });
    let wanted = wanted.await?;
    let ids = match status {
        DesiredStatus::Running | DesiredStatus::Pending => wanted.unwrap_or_default(),
        DesiredStatus::Stopped => {
            leader.engine.read(move |store| unwanted(store, &filter, after, limit as u32)).await?
        }
    };
    let (ids, next_token) = page.cut(ids, |id| *id);
    Ok(ecs::ListTasksResponse {
        task_arns: Some(ids.iter().map(|id| leader.arns.task(cluster, id)).collect()),
        next_token,
    })
}

pub(crate) async fn timeline(
    leader: &Leader,
    _: &Caller,
    request: DescribeTaskTimeline,
) -> Reply<DescribeTaskTimeline> {
    let began = Instant::now();
    let mut commits = leader.engine.commits.subscribe();
    loop {
        let task = named_task(leader, request.cluster.as_deref(), &request.task).await?;
        let stale = request.after_version.is_some_and(|seen| task.task.version.cast_signed() <= seen);
        if stale && task.task.ended_at.is_none() {
            // The progress of a pull changes with no commit and no new version.
            let mut timelines = task.task.observation.containers.iter().map(|container| container.timeline);
            let is_pulling =
                timelines.any(|times| times.pull_started_at.is_some() && times.pull_stopped_at.is_none());
            let deadline =
                began + if is_pulling { stowline_model::pull::SAMPLE_INTERVAL } else { LONGEST_WAIT };
            tokio::select! {
                biased;
                () = leader.closing.cancelled() => {}
                () = sleep_until(deadline) => {}
                _ = commits.changed() => continue,
            }
        }
        return Ok(TaskTimeline {
            task: render::task(&leader.arns, &task, false),
            containers: render::timelines(&task),
        });
    }
}
