//! No healthy container is stopped without a cause that a user would accept.
//!
//! The cause is looked for when the server decides, and is never read from the reason that it gives. It is asked
//! for when a container is really stopped.

use stowline_control::{Control, DEFAULT_CLUSTER};
use stowline_model::id::TaskId;
use stowline_model::record::{LaunchedTask, Task};
use stowline_model::service::{DeploymentState, Scheduling, Service, ServiceStatus};

use super::{Check, builds, placement};
use crate::scene::{Name, Scene, trace};

/// The server has just decided to stop the task, or has ended it.
pub(super) fn record_cause(scene: &mut Scene, control: &Control, task: &Task) {
    if let Some(cause) = find(scene, control, task) {
        trace!(scene, "judge accepts the stop of {}: {cause}", Name::Task(task.id));
        scene.judge.task_mut(task.id).into_iter().for_each(|truth| truth.has_cause = true);
    }
}

fn find(scene: &Scene, control: &Control, task: &Task) -> Option<&'static str> {
    let (judge, (node, truth)) = (&scene.judge, scene.judge.task(task.id)?);
    if truth.is_written_off {
        return Some("its node was away or deregistered");
    }
    let key = truth.service().filter(|_| task.ended_at.is_none())?;
    let state = control
        .service_states(control.cluster(DEFAULT_CLUSTER).ok()?)
        .find(|state| state.record.key == key)?;
    let (service, instance) = (&state.record, &control.any_instance(task.instance)?.record);
    let staying =
        state.tasks.iter().filter_map(|&id| control.task(id)).filter(|live| live.task.stop.is_none());
    let staying: Vec<_> = staying.collect();
    let (is_daemon, stateful) = (service.scheduling == Scheduling::Daemon, judge.stateful.get(&key));
    // A batch may hold both a stop and the rollback that would have made it needless.
    let mut records = [service].into_iter().chain(scene.store.service(key));
    let is_with_data =
        task.running_at.is_some() && stateful.is_some_and(|stateful| stateful.is_bound_to(node));
    // One that has passed no check gives way to an older one that runs, even if that is then replaced.
    let is_rival = |other: &LaunchedTask| {
        let gives_way =
            task.healthy_at.is_none() && other.task.running_at.is_some() && other.task.id < task.id;
        other.task.instance == task.instance
            && other.launch.spec.replaces.is_empty()
            && (other.task.stop.is_none() || gives_way)
    };
    let has_rival = state.tasks.iter().filter_map(|&id| control.task(id)).any(is_rival);
    let causes = [
        (service.status != ServiceStatus::Active, "its service was deleted"),
        (truth.was_unhealthy, "it failed its health check"),
        (records.any(|record| is_superseded(scene, truth, record)), "a deployment replaces it"),
        (builds::runs_other_build(truth, service), "it runs another build than its deployment"),
        (
            !is_daemon && staying.len() >= service.settings.desired as usize,
            "its service has enough without it",
        ),
        (instance.draining && !is_with_data, "its node drains"),
        (
            is_daemon && !placement::suits_target(scene, control, service, instance),
            "its node no longer suits",
        ),
        (stateful.is_some() && has_rival, "another writer stays on its node"),
        (
            !is_daemon && stateful.is_none() && daemon_needs_room(scene, control, task, node),
            "a daemon needs its room",
        ),
    ];
    causes.into_iter().find_map(|(holds, cause)| holds.then_some(cause))
}

/// A return to the task's own revision replaces it only if that was forced, or the revision has failed before.
fn is_superseded(scene: &Scene, truth: &super::Task, service: &Service) -> bool {
    let (primary, family) = (&service.primary, &truth.blueprint.spec.family);
    primary.state == DeploymentState::Failed
        || (truth.owner.is_some_and(|owner| owner.deployment != primary.id)
            && (primary.template.spec.family != *family || scene.judge.renewed.contains(family)))
}

fn daemon_needs_room(scene: &Scene, control: &Control, task: &Task, node: usize) -> bool {
    let Some(instance) = control.any_instance(task.instance) else { return false };
    let is_replica = |live: &&LaunchedTask| {
        let name = live.launch.group.strip_prefix("service:");
        name.and_then(|name| control.service(DEFAULT_CLUSTER, name).ok())
            .is_none_or(|state| state.record.scheduling != Scheduling::Daemon)
    };
    let there = || instance.tasks.iter().filter_map(|&id| control.task(id));
    let daemons = control.services(DEFAULT_CLUSTER, None);
    let daemons = daemons
        .filter(|daemon| daemon.scheduling == Scheduling::Daemon && daemon.status == ServiceStatus::Active);
    let missing: Vec<_> = daemons
        .filter_map(|daemon| Some((daemon.group(), daemon.target()?)))
        .filter(|(_, target)| {
            let runs =
                |live: &LaunchedTask| live.launch.owner.is_some_and(|owner| owner.deployment == target.id);
            !there().any(|live| runs(live) && live.task.stop.is_none())
        })
        .collect();
    let stays = |live: &&LaunchedTask| {
        is_replica(live) || missing.iter().all(|(group, _)| *group != live.launch.group)
    };
    let specs = there()
        .filter(stays)
        .map(|live| &live.launch.spec)
        .chain(missing.iter().map(|daemon| &daemon.1.template.spec));
    let blueprints: Vec<_> = specs.map(|spec| scene.blueprint(spec)).collect();
    !missing.is_empty()
        && scene.judge.shortage(node, blueprints.iter().map(|blueprint| &**blueprint)).is_some()
}

/// An agent is stopping a container that runs.
pub(crate) fn check_cause(scene: &mut Scene, node: usize, id: TaskId, index: usize) {
    let Some(task) = scene.judge.tasks.get(&(node, id)).filter(|task| !task.containers[index].is_given_up)
    else {
        return;
    };
    let mut containers = task.blueprint.spec.containers.iter().zip(&task.containers);
    // A failed pull stops a task on some nodes, even if the container is not essential.
    let has_failed =
        containers.any(|(spec, container)| container.runs == 0 || (spec.essential && !container.counts()));
    if !(task.has_cause || has_failed || scene.judge.unwanted.contains(&id)) {
        let reason = scene.store.task(id).and_then(|task| task.stop.as_ref()).map(|stop| &stop.reason);
        let description = format!(
            "{} was stopped without a cause, and the store says {reason:?}",
            Name::Container(id, index)
        );
        scene.fail(Check::Cause, description);
    }
}
