//! What a broken node fails does not trip the circuit breaker of a good revision.

use std::collections::BTreeSet;

use stowline_model::id::TaskId;
use stowline_model::observation::{StopCode, TaskObservation};
use stowline_model::record::{Changes, Record};
use stowline_model::service::Service;

use super::{Check, Judge};
use crate::scene::Scene;
use crate::tally::Path;

/// A breaker with the default settings trips at no fewer failures than this.
const THRESHOLD: usize = 3;

/// The result of a task's start.
#[derive(Default)]
pub(super) struct StartResult {
    /// No sound node could have taken the task instead.
    pub(super) had_no_choice: bool,
    /// This is set if the task's node was broken, and says whether the node knew that.
    broken_node: Option<bool>,
    /// The task's agent has stopped it unasked.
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
    let others_present = (0..judge.machines.len()).any(|other| other != node && judge.is_present(other));
    if matches!(code, Some(StopCode::TaskFailedToStart | StopCode::EssentialContainerExited)) {
        judge.machines[node].is_suspect = true;
        judge.tasks.entry((node, id)).and_modify(|task| {
            task.start.has_failed = true;
            // Another of its containers may have failed first, in another way.
            task.start
                .broken_node
                .take_if(|_| observation.stop.iter().all(|stop| !stop.reason.contains("Broken")));
            task.start.had_no_choice |= !others_present;
        });
    }
}

pub(super) fn taken(scene: &mut Scene, changes: &Changes) {
    for task in changes.tasks.iter().filter(|task| task.placed_on().is_none()) {
        let has_failed = task.stop.as_ref().is_some_and(|stop| stop.code == StopCode::TaskFailedToStart);
        let owner = scene.store.launch(task.launch).and_then(|launch| launch.owner).filter(|_| has_failed);
        scene.judge.failed_for_no_node.extend(owner.map(|owner| owner.service));
    }
    for (_, record) in &changes.records {
        if let Some(Record::Service(service)) = record
            && service.service_deployment.tripped
            && scene.store.service(service.key).is_none_or(|before| !before.service_deployment.tripped)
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
    let failed = judge.tasks.iter().filter(|(_, task)| {
        task.service() == Some(service.key) && (task.start.has_failed || task.was_unhealthy)
    });
    let is_own = |task: &super::Task| {
        task.start.broken_node.is_none() || task.containers.iter().any(|container| container.runs > 0)
    };
    let (own, on_broken): (Vec<_>, Vec<_>) = failed.partition(|(_, task)| is_own(task));
    let own = own.len() + judge.failed_for_no_node.iter().filter(|&&key| key == service.key).count();
    let unexplained: Vec<_> =
        on_broken.iter().filter(|(_, task)| task.start.broken_node == Some(false)).collect();
    let nodes: BTreeSet<_> = unexplained.iter().map(|((node, _), _)| *node).collect();
    let has_sound_node =
        (0..judge.machines.len()).any(|node| judge.is_present(node) && !nodes.contains(&node));
    let count = own > 0
        || nodes.len() >= THRESHOLD
        || !has_sound_node
        || unexplained.iter().any(|(_, task)| task.start.had_no_choice);
    if own + if count { unexplained.len() } else { 0 } < THRESHOLD {
        let description = format!(
            "the breaker of {} tripped after {own} failures of its own, and {} on broken nodes",
            service.name,
            on_broken.len()
        );
        scene.fail(Check::Breaker, description);
    }
}
