//! Node groups: which machines come, and when they may go.

use stowline_control::{Control, DriverJob};
use stowline_model::capacity::{Machine, MachineState, NodeGroup};
use stowline_model::platform::OsType;
use stowline_model::record::{Changes, Record, Task};

use super::Check;
use super::presence::lost_after;
use crate::blueprint::Blueprint;
use crate::scene::{MINUTE, Name, SECOND, Scene, trace};
use crate::tally::Path;

/// A node that has returned is given this long to stop its leftovers.
const LEFTOVER_STOP_TIME: u64 = 2 * MINUTE;

/// The store must hold an intent before a driver acts on it.
pub(crate) fn driver_called(scene: &mut Scene, job: &DriverJob) {
    let stored = |job: &Machine| {
        scene.store.machines().find(|stored| stored.key == job.key && stored.client_token == job.client_token)
    };
    let fault = match job {
        DriverJob::Launch { machine, .. }
            if stored(machine).is_none_or(|stored| stored.token_digests.is_empty()) =>
        {
            format!("machine {} is launched before the store has it and its token", machine.key.0)
        }
        DriverJob::Terminate { provider_id, .. }
            if scene.cloud.position(provider_id).is_none_or(|index| scene.cloud.vms[index].is_foreign) =>
        {
            format!("{provider_id} is terminated, though it was not launched for the group")
        }
        DriverJob::Terminate { machine, .. }
            if stored(machine).is_some_and(|stored| stored.state != MachineState::Terminating) =>
        {
            format!("{} is terminated before the store says so", machine.name())
        }
        _ => return,
    };
    scene.fail(Check::Machines, fault);
}

/// A task has begun to wait, or has been placed, on one provider of its strategy.
pub(super) fn check_provider(scene: &mut Scene, control: &Control, task: &Task, blueprint: &Blueprint) {
    let Some(provider) = task.capacity_provider.as_deref() else { return };
    let shape = scene.cloud.group(provider).shape;
    let suits_linux = |name: &String| {
        let shape = scene.cloud.group(name).shape;
        shape.os == OsType::Linux
            && blueprint.suits(shape)
            && control.group(name).is_ok_and(|group| group.deleted_at.is_none())
    };
    let fault = if !blueprint.providers.iter().any(|name| name == provider) {
        "is not in its strategy"
    } else if task.wait.is_some()
        && !(blueprint.suits(shape) && blueprint.cpu <= shape.cpu && blueprint.memory <= shape.memory)
    {
        "has no machine that could hold it"
    } else if blueprint.os.is_none()
        && shape.os == OsType::Windows
        && blueprint.providers.iter().any(suits_linux)
    {
        "is Windows, though it names no system and a Linux group meets its constraints"
    } else {
        return;
    };
    scene.fail(Check::Constraints, format!("{} was given to {provider}, which {fault}", Name::Task(task.id)));
}

pub(super) fn taken(scene: &mut Scene, control: &Control, changes: &Changes) {
    for (key, record) in &changes.records {
        match record {
            Some(Record::Machine(machine)) => {
                let before = scene.store.machines().find(|stored| stored.key == machine.key);
                if before.is_some_and(|before| before.client_token != machine.client_token) {
                    scene
                        .fail(Check::Machines, format!("machine {} has another client token", machine.key.0));
                } else if before.is_none_or(|before| before.state != machine.state) {
                    let is_new = before.is_none();
                    trace!(
                        scene,
                        "server has machine {} of {} {:?}", machine.key.0, machine.group, machine.state
                    );
                    match machine.state {
                        MachineState::Launching if is_new => check_launch(scene, control, machine),
                        MachineState::Terminating => check_end(scene, control, machine),
                        _ => {}
                    }
                }
            }
            Some(Record::NodeGroup(group)) => {
                let reported = match scene.store.records.get(key) {
                    Some(Record::NodeGroup(before)) => before.events.last().map_or(0, |event| event.sequence),
                    _ => 0,
                };
                for event in group.events.iter().filter(|event| event.sequence > reported) {
                    trace!(scene, "server (group {}) {}", group.spec.name, event.message);
                    super::history::note(scene, &event.message);
                }
                if group.deleted_at.is_none()
                    && !(group.spec.minimum..=group.spec.maximum).contains(&group.desired)
                {
                    scene.fail(
                        Check::Machines,
                        format!("{} wants {} machines", group.spec.name, group.desired),
                    );
                }
            }
            _ => {}
        }
    }
}

fn check_launch(scene: &mut Scene, control: &Control, machine: &Machine) {
    let name = &machine.group;
    // A batch may also hold a change of the group's bounds.
    let maxima = [control.group(name).ok(), scene.store.group(name)]
        .map(|group| group.map_or(0, |group| group.spec.maximum));
    let count = control.machines(name).filter(|machine| machine.state != MachineState::Terminating).count();
    if maxima.iter().all(|&maximum| count > maximum as usize) {
        scene.fail(Check::Machines, format!("{name} grows to {count} machines, above its maximum"));
    } else if !scene.judge.needed_groups.contains(name) {
        scene.fail(
            Check::Machines,
            format!("{name} grows, though no task has waited for it and no one asked"),
        );
    }
}

/// A machine may go with a container still running only once a stated deadline has passed.
fn check_end(scene: &mut Scene, control: &Control, machine: &Machine) {
    let says_so = |group: &NodeGroup| {
        let name = machine.name();
        group.events.iter().any(|event| event.message.contains(&format!("Machine {name} did not join")))
    };
    let has_missed_deadline = control.group(&machine.group).is_ok_and(says_so);
    let vm = scene.cloud.launched().find(|(_, vm)| vm.client_token == machine.client_token);
    let Some(node) = vm.and_then(|(_, vm)| vm.node) else { return };
    let (judge, truth) = (&scene.judge, &scene.judge.machines[node]);
    let now = judge.elapsed(scene.now);
    let is_deleted = control.group(&machine.group).is_ok_and(|group| group.deleted_at.is_some());
    let grace =
        if is_deleted { 0 } else { u64::from(scene.cloud.group(&machine.group).join_seconds) * SECOND };
    // A store that has lost a machine's joining gives it only its time to join.
    let is_overdue = machine.instance.is_none() || now - truth.presence.heard_at >= lost_after() + grace;
    let is_lost = judge.is_lost(node, scene.now) && is_overdue;
    let has_had_time = now - truth.presence.returned_at >= LEFTOVER_STOP_TIME;
    // A group that is made smaller cannot spare tasks that nobody has told it of.
    let is_scale_in = machine.instance.is_none() && !has_missed_deadline;
    let victim = judge
        .running_on(node)
        .filter(|(id, task)| !(task.is_forgotten && (is_scale_in || judge.unwanted.contains(id))))
        .find(|(_, task)| is_lost || !(task.is_written_off && has_had_time))
        .map(|(id, _)| id);
    if !truth.is_deregistered_by_hand && judge.stateful.values().any(|stateful| stateful.is_bound_to(node)) {
        return scene.fail(
            Check::Home,
            format!("{} is to be terminated, and has a service's data", Name::Node(node)),
        );
    }
    match victim.filter(|_| !truth.is_deregistered_by_hand) {
        Some(_) if is_lost => scene.saw(Path::TerminatedLost),
        Some(task) => {
            let (node, task) = (Name::Node(node), Name::Task(task));
            scene.fail(Check::Machines, format!("{node} is to be terminated while {task} runs on it"));
        }
        None => {}
    }
}

/// Returns the first difference between the machines that exist and those that the store has in service.
pub(super) fn mismatch(scene: &Scene) -> Option<String> {
    let cloud = &scene.cloud;
    if cloud.calls_under_way > 0 {
        return Some("a driver is at work".to_owned());
    }
    let in_service =
        |machine: &Machine| matches!(machine.state, MachineState::Running | MachineState::Draining);
    let is_of = |machine: &Machine, index| {
        machine.provider_id.as_ref().and_then(|id| cloud.position(id)) == Some(index)
    };
    if let Some((index, _)) =
        cloud.launched().find(|&(index, _)| !scene.store.machines().any(|machine| is_of(machine, index)))
    {
        return Some(format!("m{index} exists, and the store has no record of it"));
    }
    let exists = |machine: &Machine| cloud.launched().any(|(index, _)| is_of(machine, index));
    let odd = scene.store.machines().find(|machine| !in_service(machine) || !exists(machine))?;
    Some(format!("machine {} is {:?}, and exists: {}", odd.key.0, odd.state, exists(odd)))
}
