//! What a broken node fails does not trip the circuit breaker of a good revision.

use std::collections::BTreeSet;

use stowline_model::id::TaskId;
use stowline_model::observation::{StopCode, TaskObservation};
use stowline_model::record::{Changes, Record};
use stowline_model::service::Service;

use super::{Check, Judge};
use crate::scene::Scene;
use crate::tally::Path;

/// The least at which a breaker with the default settings trips.
const THRESHOLD: usize = 3;

/// How a task fared.
#[derive(Default)]
pub(super) struct Start {
    /// No sound node could have taken it instead.
    pub(super) had_no_choice: bool,
    /// Its node was broken, and whether that node knew it.
    broken_node: Option<bool>,
    /// Its agent has stopped it unasked.
    has_failed: bool,
}

pub(crate) fn broken(scene: &mut Scene, node: usize) {
    scene.judge.machines[node].is_suspect = true;
}

pub(crate) fn failed_by_node(scene: &mut Scene, node: usize, id: TaskId, is_known: bool) {
    scene.saw(Path::FailedOnBrokenNode);
    scene.judge.tasks.entry((node, id)).and_modify(|task| {
        if !task.start.has_failed {
            task.start.broken_node = Some(is_known);
        }
    });
}

pub(super) fn reported(judge: &mut Judge, node: usize, id: TaskId, observation: &TaskObservation) {
    let code = observation.stop.as_ref().map(|stop| stop.code);
    let others_present = (0..judge.machines.len()).any(|it| it != node && judge.is_present(it));
    if matches!(code, Some(StopCode::TaskFailedToStart | StopCode::EssentialContainerExited)) {
        judge.machines[node].is_suspect = true;
        judge.tasks.entry((node, id)).and_modify(|task| {
            task.start.has_failed = true;
            // Another of its containers may have failed first, in another way.
            task.start
                .broken_node
                .take_if(|_| observation.stop.iter().all(|it| !it.reason.contains("Broken")));
            task.start.had_no_choice |= !others_present;
        });
    }
}

pub(super) fn taken(scene: &mut Scene, changes: &Changes) {
    for task in changes.tasks.iter().filter(|task| task.placed_on().is_none()) {
        let has_failed = task.stop.as_ref().is_some_and(|stop| stop.code == StopCode::TaskFailedToStart);
        let owner = scene.store.launch(task.launch).and_then(|launch| launch.owner).filter(|_| has_failed);
        scene.judge.unhoused.extend(owner.map(|owner| owner.service));
    }
    for (_, record) in &changes.records {
        if let Some(Record::Service(service)) = record
            && service.rollout.tripped
            && scene.store.service(service.key).is_none_or(|before| !before.rollout.tripped)
        {
            check_trip(scene, service);
        }
    }
}

/// Failures that a node cannot explain count once the revision has failed in another way too, or on several nodes,
/// or has had nowhere else to go.
fn check_trip(scene: &mut Scene, service: &Service) {
    scene.saw(Path::Tripped);
    let judge = &scene.judge;
    let failed = judge
        .tasks
        .iter()
        .filter(|(_, it)| it.service() == Some(service.key) && (it.start.has_failed || it.was_ill));
    let is_own =
        |it: &super::Task| it.start.broken_node.is_none() || it.containers.iter().any(|it| it.runs > 0);
    let (own, on_broken): (Vec<_>, Vec<_>) = failed.partition(|(_, it)| is_own(it));
    let own = own.len() + judge.unhoused.iter().filter(|&&key| key == service.key).count();
    let unexplained: Vec<_> =
        on_broken.iter().filter(|(_, it)| it.start.broken_node == Some(false)).collect();
    let nodes: BTreeSet<_> = unexplained.iter().map(|((node, _), _)| *node).collect();
    let has_sound_node = (0..judge.machines.len()).any(|it| judge.is_present(it) && !nodes.contains(&it));
    let count = own > 0
        || nodes.len() >= THRESHOLD
        || !has_sound_node
        || unexplained.iter().any(|(_, it)| it.start.had_no_choice);
    if own + if count { unexplained.len() } else { 0 } < THRESHOLD {
        let story = format!(
            "the breaker of {} tripped after {own} failures of its own, and {} on broken nodes",
            service.name,
            on_broken.len()
        );
        scene.fail(Check::Breaker, story);
    }
}
