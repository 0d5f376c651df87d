//! GetTaskProtection and UpdateTaskProtection.

use std::time::Duration;

use stowline_control::{Control, Error as Refused};
use stowline_gateway::input::{batch, required};
use stowline_gateway::resource::as_arn;
use stowline_gateway::{ApiError, Caller, Leader, Reply, cluster_name, output};
use stowline_model::id::TaskId;
use stowline_model::time::Timestamp;
use stowline_wire::ecs;

use crate::arns::{EcsArns, task_id};
use crate::render;

type Outcome = (Option<Vec<ecs::ProtectedTask>>, Option<Vec<ecs::Failure>>);

/// Applies `change` to each task, and shows how each is left.
async fn change_each(
    leader: &Leader,
    caller: &Caller,
    cluster: Option<String>,
    references: Vec<String>,
    change: impl Fn(&mut Control, &str, TaskId, Timestamp) -> Result<(), Refused>,
) -> Result<Outcome, ApiError> {
    let cluster = cluster_name(cluster.as_deref());
    leader
        .decide(caller, |control, now| {
            control.cluster(cluster)?;
            let (mut tasks, mut failures) = (Vec::new(), Vec::new());
            for reference in &references {
                let found = task_id(reference).ok_or(Refused::TaskNotFound).and_then(|id| {
                    change(control, cluster, id, now)?;
                    Ok((
                        id,
                        control.service_task(cluster, id)?.task.protected_until.filter(|until| *until > now),
                    ))
                });
                let arn = as_arn(reference, || leader.arns.task(cluster, reference));
                match found {
                    Ok((id, until)) => tasks.push(ecs::ProtectedTask {
                        task_arn: Some(leader.arns.task(cluster, id)),
                        protection_enabled: Some(until.is_some()),
                        expiration_date: until.map(output::time),
                    }),
                    Err(Refused::TaskNotFound) => failures.push(render::missing(arn)),
                    Err(other) => {
                        failures.push(render::failure(arn, "TASK_NOT_VALID", Some(other.to_string())))
                    }
                }
            }
            Ok((Some(tasks), Some(failures)))
        })
        .await
}

pub(crate) async fn get(
    leader: &Leader,
    caller: &Caller,
    request: ecs::GetTaskProtectionRequest,
) -> Reply<ecs::GetTaskProtectionRequest> {
    let (protected_tasks, failures) = change_each(
        leader,
        caller,
        request.cluster,
        batch(request.tasks, "tasks", 100)?,
        |_, _, _, _| Ok(()),
    )
    .await?;
    Ok(ecs::GetTaskProtectionResponse { protected_tasks, failures })
}

pub(crate) async fn update(
    leader: &Leader,
    caller: &Caller,
    request: ecs::UpdateTaskProtectionRequest,
) -> Reply<ecs::UpdateTaskProtectionRequest> {
    let enabled = required(request.protection_enabled, "protectionEnabled")?;
    let minutes =
        u64::try_from(request.expires_in_minutes.unwrap_or(120)).ok().filter(|n| (1..=2880).contains(n));
    let minutes = minutes.ok_or_else(|| ApiError::invalid("expiresInMinutes must be between 1 and 2880."))?;
    let protect = |control: &mut Control, cluster: &str, id, now: Timestamp| {
        control.protect_task(cluster, id, enabled.then(|| now + Duration::from_secs(minutes * 60)))
    };
    let (protected_tasks, failures) =
        change_each(leader, caller, request.cluster, batch(request.tasks, "tasks", 10)?, protect).await?;
    Ok(ecs::UpdateTaskProtectionResponse { protected_tasks, failures })
}
