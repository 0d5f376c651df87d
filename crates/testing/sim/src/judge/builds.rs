//! A deployment runs one build of each image.

use stowline_model::id::TaskId;
use stowline_model::record;
use stowline_model::service::Service;
use stowline_model::spec::ImagePin;

use super::{Check, Judge, Task};
use crate::scene::{Name, Scene};

/// The server cannot wait to hear the builds of a task that it is stopping, whose node is away, or that runs
/// without one of its images.
pub(super) fn note_passed_over(judge: &mut Judge, task: &record::Task) {
    let Some((node, truth)) = judge.task(task.id) else { return };
    let heard =
        task.observation.containers.iter().filter(|container| container.image_digest.is_some()).count();
    let is_starting = task.stop.is_none() && task.running_at.is_none() && judge.is_present(node);
    if heard < truth.containers.len() && !is_starting {
        judge.task_mut(task.id).into_iter().for_each(|truth| truth.is_passed_over = true);
    }
}

pub(super) fn check_start(scene: &mut Scene, node: usize, id: TaskId, index: usize) {
    let Some(task) = scene.judge.tasks.get(&(node, id)) else { return };
    if task.owner.is_none() || task.blueprint.spec.containers[index].follows_tag {
        return;
    }
    let peers = || scene.judge.tasks.iter().filter(|(_, peer)| peer.owner == task.owner);
    let was_contested = peers().any(|(_, peer)| peer.is_passed_over && peer.containers[index].is_unpinned);
    let binding_build = |task: &Task| {
        let container = &task.containers[index];
        container
            .digest
            .clone()
            .filter(|_| !(container.may_differ || (was_contested && container.is_unpinned)))
    };
    let Some(build) = binding_build(task) else { return };
    let odd =
        peers().find_map(|(key, peer)| Some((key.1, binding_build(peer).filter(|other| *other != build)?)));
    if let Some((other, its)) = odd {
        let (name, other) = (Name::Container(id, index), Name::Task(other));
        scene.fail(
            Check::OneBuild,
            format!("{name} runs {build}, and {other} of its deployment has run {its}"),
        );
    }
}

/// Returns whether the task has pulled a build other than the one that its deployment is pinned to.
pub(super) fn runs_other_build(task: &Task, service: &Service) -> bool {
    let Some(deployment) = task.owner.and_then(|owner| service.deployment(owner.deployment)) else {
        return false;
    };
    task.blueprint.spec.containers.iter().zip(&task.containers).any(|(spec, container)| {
        let both = deployment.pins.images.get(&spec.name).zip(container.pulled.as_ref());
        matches!(both, Some((ImagePin::Digest(pin), build)) if pin != build)
    })
}
