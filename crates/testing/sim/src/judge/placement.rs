//! Where tasks go, and how much a node is given.

use std::collections::BTreeSet;

use stowline_control::{Control, DEFAULT_CLUSTER};
use stowline_model::id::{InstanceId, TaskId};

use stowline_model::platform::OsType;
use stowline_model::record::{Instance, Launch, Task};
use stowline_model::service::{Scheduling, Service};

use super::{Check, Judge, machines, needs_group, node_of};
use crate::blueprint::{Blueprint, RACK, Shape};
use crate::scene::{Name, Scene, trace};
use crate::tally::Path;

impl Judge {
    /// Returns whether the instance is of the kind that the task may use, given all that are registered and the
    /// shapes of the node groups.
    pub(super) fn suits(
        &self,
        blueprint: &Blueprint,
        instance: &Instance,
        fleet: &[&Instance],
        shapes: &[Shape],
    ) -> bool {
        let os_of = |instance| self.machines[node_of(instance)].shape.os;
        let in_rack = |instance: &Instance| {
            blueprint.rack.is_none_or(|rack| instance.value_of(RACK).is_some_and(|value| value == rack))
        };
        // Within a strategy, the system is chosen with the provider.
        let has_linux = || {
            blueprint.providers.is_empty()
                && (fleet.iter().any(|other| os_of(other) == OsType::Linux && in_rack(other))
                    || shapes.iter().any(|&shape| shape.os == OsType::Linux && blueprint.suits(shape)))
        };
        in_rack(instance)
            && match blueprint.os {
                Some(os) => os == os_of(instance),
                None => os_of(instance) == OsType::Linux || !has_linux(),
            }
    }

    /// Returns what the node lacks to hold all of these at once.
    pub(super) fn shortage<'a>(
        &self,
        node: usize,
        tasks: impl Iterator<Item = &'a Blueprint>,
    ) -> Option<String> {
        shortage(self.machines[node].shape, tasks)
    }
}

pub(super) fn shortage<'a>(shape: Shape, tasks: impl Iterator<Item = &'a Blueprint>) -> Option<String> {
    let (mut cpu, mut memory, mut ports) = (0, 0, BTreeSet::new());
    for task in tasks {
        (cpu, memory) = (cpu + task.cpu, memory + task.memory);
        if let Some(port) = task.port.filter(|&port| !ports.insert(port)) {
            return Some(format!("port {port} twice"));
        }
    }
    (cpu > shape.cpu || memory > shape.memory)
        .then(|| format!("cpu {cpu} of {} and memory {memory} of {}", shape.cpu, shape.memory))
}

/// Returns the registered instances, and the shapes of the node groups that are not deleted.
fn fleet<'a>(scene: &Scene, control: &'a Control) -> (Vec<&'a Instance>, Vec<Shape>) {
    let registered = control.cluster(DEFAULT_CLUSTER).into_iter().flat_map(|cluster| &cluster.instances);
    let active = control.groups().filter(|group| group.deleted_at.is_none());
    (
        registered.filter_map(|&id| Some(&control.any_instance(id)?.record)).collect(),
        active.map(|group| scene.cloud.group(&group.spec.name).shape).collect(),
    )
}

pub(super) fn suits_target(scene: &Scene, control: &Control, service: &Service, instance: &Instance) -> bool {
    let (target, (fleet, shapes)) = (service.target().unwrap_or(&service.primary), fleet(scene, control));
    scene.judge.suits(&scene.blueprint(&target.template.spec), instance, &fleet, &shapes)
}

/// Judges a task that has just been placed or made to wait, by the records as they are at that moment.
pub(crate) fn placed(scene: &mut Scene, control: &Control, task: &Task, launch: &Launch, distinct: bool) {
    let (blueprint, name) = (scene.blueprint(&launch.spec), Name::Task(task.id));
    if !scene.judge.waiting.contains_key(&task.id) {
        machines::check_provider(scene, control, task, &blueprint);
    }
    let Some(instance) = control.any_instance(task.instance) else {
        if let Some(provider) = &task.capacity_provider {
            trace!(
                scene,
                "server has {name} of {} ({}) wait for {provider}", launch.spec.family, launch.group
            );
            scene.saw(Path::Provisioning);
            scene.judge.waiting.insert(task.id, distinct);
            needs_group(scene, provider);
        }
        return;
    };
    let node = node_of(&instance.record);
    trace!(
        scene,
        "server places {name} of {} ({}) on {}",
        launch.spec.family,
        launch.group,
        Name::Node(node)
    );
    scene.saw(Path::Placed);
    if scene.judge.machines[node].shape.os == OsType::Windows {
        scene.saw(Path::PlacedOnWindows);
    }
    let (fleet, shapes) = fleet(scene, control);
    let is_stateful = launch.owner.is_some_and(|owner| scene.judge.stateful.contains_key(&owner.service));
    let service =
        launch.group.strip_prefix("service:").and_then(|name| control.service(&launch.cluster, name).ok());
    let is_daemon = service.is_some_and(|state| state.record.scheduling == Scheduling::Daemon);
    let was_there = |id: TaskId| {
        id != task.id
            && scene.judge.nodes.get(&id) == Some(&node)
            && (!scene.judge.waiting.contains_key(&id)
                || scene.store.task(id).is_some_and(|stored| stored.instance == task.instance))
    };
    let mut others = instance.tasks.iter().filter(|&&id| was_there(id)).filter_map(|&id| control.task(id));
    let has_sibling = others.any(|other| other.launch.group == launch.group);
    let group = scene.cloud.vms.iter().find(|vm| vm.node == Some(node)).map(|vm| vm.group.as_str());
    // A group may drain an instance later in the step that placed the task.
    let was_draining = instance.record.draining
        && (group.is_none()
            || (scene.store.instance(task.instance).is_some_and(|stored| stored.draining)
                && !scene.judge.undrained.contains(&task.instance)));
    let faults = [
        (!scene.judge.suits(&blueprint, &instance.record, &fleet, &shapes), "does not meet its constraints"),
        (
            task.capacity_provider.as_deref().is_some_and(|provider| Some(provider) != group),
            "is not its provider's",
        ),
        (instance.record.deregistered_at.is_some(), "is deregistered"),
        // A daemon stays on a draining instance for as long as other tasks may need it, and a stateful task for its data.
        (was_draining && !is_daemon && !is_stateful, "is draining"),
        (!scene.judge.is_present(node), "is not connected, or has no engine"),
        ((distinct || is_daemon) && has_sibling && !is_stateful, "already has one of its group"),
    ];
    if let Some((_, fault)) = faults.into_iter().find(|(holds, _)| *holds) {
        scene.fail(Check::Constraints, format!("{name} was placed on {}, which {fault}", Name::Node(node)));
    }
    let is_alternative = |candidate: &&Instance| {
        let (other, judge) = (node_of(candidate), &scene.judge);
        let there = control
            .any_instance(candidate.id)
            .into_iter()
            .flat_map(|state| &state.tasks)
            .filter_map(|&id| control.task(id));
        let (groups, there): (Vec<_>, Vec<_>) =
            there.map(|live| (&live.launch.group, scene.blueprint(&live.launch.spec))).unzip();
        other != node
            && judge.is_present(other)
            && !(candidate.draining
                || judge.machines[other].is_suspect
                || (distinct && groups.contains(&&launch.group)))
            && judge.suits(&blueprint, candidate, &fleet, &shapes)
            && judge.shortage(other, there.iter().chain([&blueprint]).map(|any| &**any)).is_none()
    };
    let is_free = !is_daemon && !is_stateful && blueprint.providers.is_empty();
    let has_choice = is_free && fleet.iter().any(is_alternative);
    // A task that waited for a node while a newer one was sent could not be the first to look the images up.
    let was_overtaken = scene.judge.waiting.contains_key(&task.id)
        && scene.judge.tasks.iter().any(|((_, id), truth)| truth.owner == launch.owner && *id > task.id);
    scene.judge.nodes.insert(task.id, node);
    let truth =
        scene.judge.tasks.entry((node, task.id)).or_insert_with(|| super::Task::new(blueprint, launch.owner));
    (truth.is_guarded, truth.is_forgotten) = (is_stateful && !truth.was_forgotten, false);
    truth.start.had_no_choice = !has_choice;
    truth.is_passed_over |= was_overtaken;
}

/// The node must hold what the store has on it, and whatever else really runs there with the server's consent.
pub(super) fn check_node_capacity(scene: &mut Scene, instance: InstanceId, node: usize) {
    let judge = &scene.judge;
    let booked = || scene.store.live_tasks().filter(|(task, _)| task.instance == instance);
    // A task and the one that replaces it never run together.
    let is_replaced = |id: &TaskId| booked().any(|(_, launch)| launch.spec.replaces.contains(id));
    let running = judge
        .running_on(node)
        .filter(|(_, truth)| !truth.is_written_off && !truth.is_forgotten)
        .map(|(id, _)| id);
    let tasks: BTreeSet<TaskId> =
        booked().map(|(task, _)| task.id).chain(running).filter(|id| !is_replaced(id)).collect();
    if let Some(shortage) = judge.shortage(node, tasks.iter().map(|&id| &*judge.tasks[&(node, id)].blueprint))
    {
        scene.fail(Check::Capacity, format!("{} was given {shortage}", Name::Node(node)));
    }
}
