//! Judges a finished run by what the runtime really did. It shares no logic with the lifecycle.

use stowline_model::observation::{ContainerStatus, StopCode, TaskStatus};
use stowline_model::spec::{Condition, ContainerSpec};

use crate::world::{Truth, World};

macro_rules! ensure {
    ($holds:expr, $($message:tt)+) => {
        if !$holds {
            return Err(format!($($message)+));
        }
    };
}

pub(crate) fn check(world: &World) -> Result<(), String> {
    for (index, container) in world.script.spec.containers.iter().enumerate() {
        starts_once(container, &world.truth[index])?;
        keeps_order(world, index)?;
        let created_at = world.truth[index].created_at;
        ensure!(
            created_at.is_none() || created_at >= world.script.handover_at,
            "{} was created ahead of the handover",
            container.name
        );
    }
    reports_move_forward(world)?;
    has_settled(world)
}

fn starts_once(container: &ContainerSpec, truth: &Truth) -> Result<(), String> {
    for (run, &again) in truth.starts.iter().skip(1).enumerate() {
        let allowed =
            container.restart_policy.as_ref().zip(truth.exits.get(run)).is_some_and(|(policy, exit)| {
                exit.0 <= again
                    && exit.0 - truth.starts[run] >= i64::from(policy.attempt_period_seconds) * 1000
                    && exit.1.is_some_and(|code| !policy.ignored_exit_codes.contains(&code))
            });
        ensure!(allowed, "{} started again at {again} without its restart policy's leave", container.name);
    }
    Ok(())
}

fn keeps_order(world: &World, index: usize) -> Result<(), String> {
    let (container, waiter) = (&world.script.spec.containers[index], &world.truth[index]);
    let Some(&start) = waiter.starts.first() else { return Ok(()) };
    let written = container.depends_on.iter().map(|edge| (&edge.container, edge.condition));
    let links = container.links.iter().map(|link| (&link.container, Condition::Start));
    let volumes = container.volumes_from.iter().map(|source| (&source.container, Condition::Create));
    for (name, condition) in written.chain(links).chain(volumes) {
        let dependency = world.truth_of(name);
        let end = dependency.exits.last().filter(|(at, _)| !dependency.is_running() && *at <= start);
        let held = match condition {
            Condition::Create => dependency.created_at.is_some_and(|at| at <= start),
            Condition::Start => dependency.starts.first().is_some_and(|&at| at <= start),
            Condition::Complete => end.is_some(),
            Condition::Success => end.is_some_and(|(_, code)| *code == Some(0)),
            Condition::Healthy => dependency.probes.iter().any(|&(at, passed)| passed && at <= start),
        };
        ensure!(held, "{} started at {start}, before {name}:{condition:?} held", container.name);
        if let Some(&signal) = dependency.stops.first() {
            let gone = !waiter.is_running() && waiter.exits.iter().all(|&(at, _)| at <= signal);
            let excused = world.script.behaviours[index].fails("kill") && waiter.stops.len() > 1;
            ensure!(
                gone || excused,
                "{name} was signalled at {signal}, before {} had stopped",
                container.name
            );
        }
    }
    Ok(())
}

fn reports_move_forward(world: &World) -> Result<(), String> {
    for (before, after) in world.reports.iter().zip(&world.reports[1..]) {
        ensure!(
            before.status <= after.status,
            "the task went from {:?} to {:?}",
            before.status,
            after.status
        );
        ensure!(before.stop.is_none() || before.stop == after.stop, "the cause of the stop changed");
        for (before, after) in before.containers.iter().zip(&after.containers) {
            ensure!(before.status <= after.status, "a container went backwards");
            ensure!(
                before.status != ContainerStatus::Stopped || before.exit_code == after.exit_code,
                "an exit code changed"
            );
        }
    }
    Ok(())
}

fn has_settled(world: &World) -> Result<(), String> {
    let (task, script) = (world.reports.last().ok_or("there is no report")?, &world.script);
    let expected = if script.stop_at.is_some() || task.stop.is_some() {
        TaskStatus::Stopped
    } else {
        TaskStatus::Running
    };
    ensure!(task.status == expected, "the task is left {:?}", task.status);
    for (index, (seen, truth)) in task.containers.iter().zip(&world.truth).enumerate() {
        let ContainerSpec { name, essential, .. } = &script.spec.containers[index];
        let last_exit = truth.exits.last().map(|exit| exit.0);
        ensure!(
            task.stopped_at.is_none_or(|at| last_exit <= Some(at.0)),
            "{name} ran after its task had stopped"
        );
        let status = if truth.is_running() { ContainerStatus::Running } else { ContainerStatus::Stopped };
        ensure!(seen.status == status, "{name} is reported {:?} but is {status:?}", seen.status);
        match task.status {
            TaskStatus::Running => ensure!(!essential || truth.is_running(), "the task runs without {name}"),
            _ => ensure!(status == ContainerStatus::Stopped, "{name} outlives its task"),
        }
        ensure!(seen.timeline.started_at.is_none() || !truth.starts.is_empty(), "{name} never started");
        if let Some(&(_, Some(code))) = truth.exits.last().filter(|_| !truth.is_running()) {
            ensure!(seen.exit_code == Some(code), "{name} exited with {code}, not {:?}", seen.exit_code);
        }
    }
    if let Some(stop) = task.stop.as_ref().filter(|stop| stop.code == StopCode::TaskFailedToStart) {
        let blames =
            |container: &ContainerSpec| stop.reason.contains(&format!("container {}: ", container.name));
        ensure!(script.spec.containers.iter().any(blames), "{:?} names no container", stop.reason);
    }
    Ok(())
}
