//! What each batch does to the store's rows.

use std::collections::BTreeSet;

use stowline_control::Control;
use stowline_model::event::{Blocker, DataBlocker, EventKind};
use stowline_model::observation::TaskStatus;
use stowline_model::record::{Changes, Record, Task};
use stowline_model::service::{DeploymentState, History};

use super::{Acknowledged, Check, breaker, builds, causes, data, machines, node_of, placement};
use crate::scene::{Name, Scene, trace};
use crate::tally::Path;

/// These phrases in events and in reasons for stops show that a path was taken.
const PATH_PHRASES: [(&str, Path); 9] = [
    ("in DRAINING state", Path::Drained),
    ("failed container health checks", Path::ReplacedUnhealthy),
    ("dependency graph", Path::Blocked),
    ("had no node for the task within", Path::WaitedInVain),
    ("as it is idle", Path::ScaledIn),
    ("did not join within", Path::NotJoined),
    ("is left over from a launch", Path::Unrecorded),
    ("to make room for a daemon", Path::MovedForDaemon),
    ("is kept for the stateful service", Path::KeptForData),
];

/// The store has just lost its latest commits.
pub(crate) fn rewound(scene: &mut Scene, acknowledged: &Acknowledged) {
    let (judge, store) = (&mut scene.judge, &scene.store);
    judge.has_rewound = true;
    judge.ledger.withdraw_all_but(acknowledged);
    judge.stateful.clear();
    for (&(node, id), truth) in &mut judge.tasks {
        let is_here = |task: &&Task| {
            task.placed_on().is_some()
                && store.instance(task.instance).is_none_or(|instance| node_of(instance) == node)
        };
        let stored = store.task(id).filter(is_here);
        truth.is_forgotten = stored.is_none();
        truth.was_forgotten |= truth.is_forgotten;
        truth.is_written_off &= stored.is_none_or(|task| task.ended_at.is_some());
        // The key of a service that the store has lost may be given to another.
        truth.owner.take_if(|owner| store.service(owner.service).is_none());
        let deployment =
            truth.owner.and_then(|owner| store.service(owner.service)?.deployment(owner.deployment));
        for (spec, container) in truth.blueprint.spec.containers.iter().zip(&mut truth.containers) {
            if deployment.is_none_or(|deployment| !deployment.pins.images.contains_key(&spec.name)) {
                container.may_differ = true;
            }
        }
    }
}

/// Judges what the core has just decided by itself, while the state that it decided in is still there.
pub(crate) fn batch_taken(scene: &mut Scene, control: &Control, changes: &Changes) {
    data::review_services(scene, control);
    for (_, record) in &changes.records {
        let Some(Record::Service(service)) = record else { continue };
        let failed = service.deployments().filter(|deployment| deployment.state == DeploymentState::Failed);
        scene.judge.renewed.extend(failed.map(|deployment| deployment.template.spec.family.clone()));
    }
    for task in &changes.tasks {
        let launch = control.task(task.id).map(|live| &live.launch);
        let launch = launch.or_else(|| changes.launches.iter().find(|launch| launch.key == task.launch));
        // One that waited may be placed twice, if the first commit fails.
        let waited = scene.judge.waiting.get(&task.id).copied();
        let is_new = match waited {
            Some(_) => {
                task.placed_on().is_some() && scene.store.task(task.id).and_then(Task::placed_on).is_none()
            }
            None => !scene.judge.nodes.contains_key(&task.id),
        };
        if let Some(launch) = launch.filter(|_| is_new) {
            let service = launch
                .group
                .strip_prefix("service:")
                .and_then(|name| control.service(&launch.cluster, name).ok());
            let distinct = service.map(|state| &state.record).is_some_and(|service| {
                service.settings.rules.distinct_instance
                    || (service.settings.desired > 1 && scene.judge.stateful.contains_key(&service.key))
            });
            placement::placed(scene, control, task, launch, waited.unwrap_or(distinct));
        }
        if task.ended_at.is_some() {
            check_end(scene, control, task);
        }
        let before = scene.store.task(task.id);
        if task.stop.is_some()
            && (task.ended_at.is_some() || before.is_none_or(|before| before.stop.is_none()))
        {
            causes::record_cause(scene, control, task);
        }
    }
    for task in changes.tasks.iter().chain(scene.store.live_tasks().map(|(task, _)| task)) {
        builds::note_passed_over(&mut scene.judge, task);
    }
    breaker::taken(scene, changes);
    machines::taken(scene, control, changes);
    scene.judge.undrained.clear();
}

/// Only its agent's word, a long absence or a user's word ends a task.
fn check_end(scene: &mut Scene, control: &Control, task: &Task) {
    let judge = &scene.judge;
    let Some((node, truth)) = judge.task(task.id).filter(|_| task.placed_on().is_some()) else { return };
    if truth.reported.1 == TaskStatus::Stopped {
        return;
    }
    let is_stateful = truth.service().is_some_and(|key| judge.stateful.contains_key(&key));
    let (is_lost, is_impaired) = (judge.is_lost(node, scene.now), judge.has_lost_engine(node, scene.now));
    let is_retired =
        control.any_instance(task.instance).is_none_or(|instance| instance.record.deregistered_at.is_some());
    let is_accepted = truth.is_released || judge.machines[node].is_deregistered_by_hand;
    if is_stateful && truth.is_guarded && !is_accepted {
        scene.fail(
            Check::OneWriter,
            format!("{} was given up, though it may still write", Name::Task(task.id)),
        );
    }
    if is_lost || is_impaired || is_retired || is_accepted {
        scene.judge.task_mut(task.id).into_iter().for_each(|truth| truth.is_written_off = true);
        if is_lost || is_impaired {
            scene.saw(if is_lost { Path::WrittenOff } else { Path::EngineLost });
        }
    } else {
        let description =
            format!("{} was ended without its agent, which was not away for long", Name::Task(task.id));
        scene.fail(Check::Truth, description);
    }
}

fn regression(before: &Task, after: &Task) -> Option<&'static str> {
    let faults = [
        (before.id != after.id, "was overwritten by another task"),
        (before.ended_at.is_some(), "changed after its end"),
        (before.placed_on().is_some_and(|instance| instance != after.instance), "moved to another instance"),
        (after.observation.status < before.observation.status, "went back to an earlier status"),
        (before.stop.is_some() && before.stop != after.stop, "lost the cause of its stop"),
        (after.version <= before.version, "changed without a new version"),
    ];
    faults.into_iter().find_map(|(holds, fault)| holds.then_some(fault))
}

/// Makes the changes durable.
pub(crate) fn commit(scene: &mut Scene, changes: Changes) {
    let mut given_more = BTreeSet::new();
    for task in &changes.tasks {
        let (name, before) = (Name::Task(task.id), scene.store.row(task.id));
        let fault = before.and_then(|before| regression(before, task));
        let has_news = before
            .is_none_or(|before| (before.last_status(), &before.stop) != (task.last_status(), &task.stop));
        let new_stop = task.stop.as_ref().filter(|_| before.is_none_or(|before| before.stop.is_none()));
        given_more.extend(task.placed_on().filter(|_| before.and_then(Task::placed_on).is_none()));
        if has_news {
            let reason = new_stop.map_or("", |stop| &stop.reason);
            trace!(scene, "store {name} {} {reason}", task.last_status());
        }
        new_stop.inspect(|stop| note(scene, &stop.reason));
        fault.inspect(|fault| scene.fail(Check::Forward, format!("in the store, {name} {fault}")));
    }
    for (service, entry) in &changes.history {
        if let History::Event(event) = entry {
            trace!(scene, "store service {} {:?}", service.0, event.kind);
            path_of(&event.kind).inspect(|&path| scene.saw(path));
        }
    }
    scene.store.apply(changes);
    for id in given_more {
        if let Some(node) = scene.store.instance(id).map(node_of) {
            placement::check_node_capacity(scene, id, node);
        }
    }
}

pub(super) fn note(scene: &mut Scene, text: &str) {
    PATH_PHRASES.iter().filter(|(words, _)| text.contains(words)).for_each(|&(_, path)| scene.saw(path));
}

/// Returns the path that a service event shows to have been taken.
fn path_of(event: &EventKind) -> Option<Path> {
    Some(match event {
        EventKind::DeploymentCompleted(_) => Path::Deployed,
        EventKind::RollingBack { .. } => Path::RolledBack,
        EventKind::Blocked(Blocker::LostNodes) => Path::Spared,
        EventKind::Blocked(Blocker::DataOnDrainingNode(_)) => Path::StayedOnDrain,
        EventKind::Blocked(Blocker::Data(
            DataBlocker::TaskOnLostNode { .. } | DataBlocker::DataOnLostNode { .. },
        )) => Path::AwaitedData,
        _ => return None,
    })
}
