//! The tasks that a restore or a loss of commits has left running, and their stopping.

use std::collections::{BTreeMap, BTreeSet};

use stowline_control::InstanceState;
use stowline_ecs::arns::{EcsArns, task_id};
use stowline_gateway::input::batch;
use stowline_gateway::page::{MAX_RESULTS, Page};
use stowline_gateway::{ApiError, Caller, Leader, Reply, cluster_name};
use stowline_model::id::TaskId;
use stowline_model::link;
use stowline_wire::stowline::diagnosis::{ListStrandedTasks, StopStrandedTasks, StrandedTask, StrandedTasks};

/// Pages are large, since each one costs a scan of all stranded tasks.
const PAGE: usize = 1000;

fn render(leader: &Leader, node: &InstanceState, stranded: &link::StrandedTask) -> StrandedTask {
    let node = &node.record;
    StrandedTask {
        task_arn: leader.arns.task(&node.cluster, stranded.task),
        container_instance_arn: leader.arns.instance(&node.cluster, node.id),
        host_name: node.facts.host_name.clone(),
        task_definition: stranded.definition.clone(),
        service: stranded.service.clone(),
    }
}

pub(crate) async fn list(
    leader: &Leader,
    _: &Caller,
    request: ListStrandedTasks,
) -> Reply<ListStrandedTasks> {
    let page =
        Page::<TaskId>::new::<ListStrandedTasks>(request.max_results, request.next_token.as_deref(), PAGE)?;
    leader
        .view(|control, _| {
            let cluster = control.cluster(cluster_name(request.cluster.as_deref()))?;
            let all = control.stranded_in(cluster).map(|(node, stranded)| (stranded.task, (node, stranded)));
            let later = BTreeMap::from_iter(all.filter(|(task, _)| Some(*task) > page.after));
            let (found, next_token) = page.cut(later.into_values(), |(_, stranded)| stranded.task);
            let tasks = found.into_iter().map(|(node, stranded)| render(leader, node, stranded)).collect();
            Ok(StrandedTasks { tasks, next_token })
        })
        .await
}

pub(crate) async fn stop(
    leader: &Leader,
    caller: &Caller,
    request: StopStrandedTasks,
) -> Reply<StopStrandedTasks> {
    let cluster = cluster_name(request.cluster.as_deref());
    let whole = |name: &String| {
        task_id(name).ok_or_else(|| ApiError::invalid(format!("{name:.80} is not a task's whole id or ARN.")))
    };
    let ids: BTreeSet<_> =
        batch(request.tasks, "tasks", MAX_RESULTS)?.iter().map(whole).collect::<Result<_, _>>()?;
    leader
        .decide(caller, |control, _| {
            let stopped = control.stop_stranded(cluster, &ids)?;
            let tasks = stopped
                .iter()
                .filter_map(|(id, stranded)| Some(render(leader, control.any_instance(*id)?, stranded)));
            Ok(StrandedTasks { tasks: tasks.collect(), next_token: None })
        })
        .await
}
