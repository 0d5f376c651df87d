//! Puts service events, and the states of deployments, into sentences.
//!
//! Users' scripts and deploy tools match these sentences, so they do not change. Most begin with ECS's own words.

use stowline_model::event::{Blocker, DataBlocker, EventKind, FailureCause, StoredFailure, TaskList};
use stowline_model::service::{Deployment, DeploymentState, StopReason};
use stowline_placement::reason;

const NO_ROOM: &str = "was unable to place a task because no container instance met all of its requirements.";
const NO_ROLLBACK: &str = "there is no completed deployment to roll back to.";

/// Returns the message of one of a service's events.
pub fn event_message(service: &str, event: &EventKind) -> String {
    let predicate = match event {
        EventKind::Text(message) => return message.clone(),
        EventKind::StartedTasks(tasks) => format!("has started {} tasks: {}.", tasks.count, named(tasks)),
        EventKind::StoppedRunningTasks(tasks) => {
            format!("has stopped {} running tasks: {}.", tasks.count, named(tasks))
        }
        EventKind::StoppedPendingTasks { count } => format!("stopped {count} pending tasks."),
        EventKind::SteadyState => "has reached a steady state.".to_owned(),
        EventKind::DeploymentCompleted(id) => format!("(deployment {id}) deployment completed."),
        EventKind::DeploymentFailed { deployment, cause } => {
            format!("(deployment {deployment}) deployment failed: {}.", failure_words(cause).1)
        }
        EventKind::RollingBack { to } => format!("rolling back to deployment {to}."),
        EventKind::NothingToRollBackTo(id) => format!("(deployment {id}) stays failed: {NO_ROLLBACK}"),
        EventKind::TasksKeepFailing => "is unable to consistently start tasks successfully.".to_owned(),
        EventKind::Rebalancing { task, from, to } => {
            let [from, to] = [from, to].map(|zone| zone.as_deref().unwrap_or("no zone"));
            format!("is not AZ balanced, and moves (task {task}) from {from} to {to}.")
        }
        EventKind::MakingRoom { tasks, instance } => {
            format!("is moving {} to make room on (container-instance {instance}).", named(tasks))
        }
        EventKind::StoppingStatefulTask(id) => format!(
            "is stateful, so it stops (task {id}) before the next one starts. Its data never has two writers."
        ),
        EventKind::Released { data_hosts } if data_hosts.is_empty() => {
            "was released, and may move to another node.".to_owned()
        }
        EventKind::Released { data_hosts } => format!(
            "was released, and may move to another node. Its data on {} does not follow.",
            data_hosts.join(", ")
        ),
        EventKind::Blocked(blocker) => blocked(service, blocker),
        EventKind::MemberWithoutEffect { path, reason } => {
            format!("was given {path}, which has no effect: {reason}")
        }
        EventKind::TraefikLabelRefused { refusal } => format!("is unable to offer Traefik {refusal}"),
    };
    format!("(service {service}) {predicate}")
}

fn named(TaskList { count, first }: &TaskList) -> String {
    let mut words = Vec::from_iter(first.iter().map(|id| format!("(task {id})")));
    words.extend((*count > first.len()).then(|| format!("and {} more", count - first.len())));
    words.join(" ")
}

fn blocked(service: &str, blocker: &Blocker) -> String {
    match blocker {
        Blocker::EmptyCluster => format!("{NO_ROOM} Reason: No Container Instances were found in your cluster."),
        Blocker::NoRoom(failure) => format!("{NO_ROOM} {} {}", nearest(failure), failure.detail),
        Blocker::NodeGroup { reason } => format!("{NO_ROOM} Reason: tasks are PROVISIONING, but {reason}."),
        Blocker::Percentages => "was unable to stop or start tasks during a deployment because of the service \
             deployment configuration. Update the minimumHealthyPercent or maximumPercent value and try again."
            .to_owned(),
        Blocker::ProtectedTasks { deployment, count } => format!(
            "(deployment {deployment}) was unable to scale in due to (reason {count} tasks under protection)."
        ),
        Blocker::LostNodes => "is not replacing its tasks on lost container instances, because more than a third \
             of the cluster is disconnected. Deregister the instances that are gone for good."
            .to_owned(),
        Blocker::TaskLimit { limit } => format!("was unable to place a task: this server is limited to {limit} tasks."),
        Blocker::InvalidConstraints { error } => format!("is unable to read its placement constraints: {error}."),
        Blocker::Data(blocker) => {
            let advice = match blocker {
                DataBlocker::StrandedTask { .. } => "`stowline tasks stranded` can stop it".to_owned(),
                DataBlocker::TaskOnLostNode { .. } | DataBlocker::DataOnLostNode { .. } => format!(
                    "`stowline services release {service}` lets it move, without data that is on that node"
                ),
            };
            format!("is stateful, and starts no other task, because {}. {advice}.", data_cause(blocker))
        }
        Blocker::DataOnDrainingNode(instance) => format!(
            "is stateful, and stays on draining (container-instance {instance}), which has its data. `stowline \
             services release {service}` lets it move, without that data."
        ),
    }
}

fn nearest(failure: &StoredFailure) -> String {
    let Some(instance) = failure.instance else { return format!("Reason: {}.", failure.reason) };
    let cause = match failure.reason.as_str() {
        reason::MEMORY => "has insufficient memory available".to_owned(),
        reason::CPU => "has insufficient CPU units available".to_owned(),
        reason::PORTS | reason::UDP_PORTS => "is already using a port required by your task".to_owned(),
        reason::ATTRIBUTE => "is missing an attribute required by your task".to_owned(),
        other => format!("encountered error \"{other}\""),
    };
    format!("The closest matching (container-instance {instance}) {cause}.")
}

/// Returns why a stateful service starts no task, in words that follow "because".
pub fn data_cause(blocker: &DataBlocker) -> String {
    match blocker {
        DataBlocker::TaskOnLostNode { task, instance } => {
            format!("(task {task}) may still be running on (container-instance {instance}), which is away")
        }
        DataBlocker::DataOnLostNode { host_name } => format!("its data is on {host_name}, which is away"),
        DataBlocker::StrandedTask { task, instance } => {
            format!("its stranded (task {task}) runs on (container-instance {instance})")
        }
    }
}

/// Returns the words for what gave a deployment up, and for why it did.
fn failure_words(cause: &FailureCause) -> (&'static str, &str) {
    match cause {
        FailureCause::CircuitBreaker => ("ECS deployment circuit breaker", "tasks failed to start"),
        FailureCause::StoppedByUser => ("ECS deployment stopped", "stopped by user"),
        FailureCause::Defect(defect) => ("ECS deployment failed", defect),
    }
}

fn failure_sentence(cause: &FailureCause) -> String {
    let (by, because) = failure_words(cause);
    format!("{by}: {because}.")
}

/// Returns a deployment's `rolloutStateReason`.
pub(super) fn rollout_state_reason(Deployment { id, state, cause, .. }: &Deployment) -> String {
    match (state, cause) {
        (DeploymentState::Completed, _) => format!("ECS deployment {id} completed."),
        (DeploymentState::Failed, Some(cause)) => failure_sentence(cause),
        (DeploymentState::InProgress, Some(cause)) => {
            format!("{}: rolling back to deploymentId {id}.", failure_words(cause).0)
        }
        (_, None) => format!("ECS deployment {id} in progress."),
    }
}

/// Returns a service deployment's `statusReason`.
pub(super) fn status_reason(reason: &StopReason) -> String {
    match reason {
        StopReason::Replaced => "A newer deployment replaced it.".to_owned(),
        StopReason::ServiceDeleted => "The service was deleted.".to_owned(),
        StopReason::Failed(cause) => failure_sentence(cause),
        StopReason::NothingToRollBackTo(cause) => {
            format!("{} It stays failed: {NO_ROLLBACK}", failure_sentence(cause))
        }
    }
}

#[cfg(test)]
mod tests;
