//! Tasks, for people to read.

use std::collections::BTreeMap;

use stowline_wire::ecs::{self, HealthStatus};
use stowline_wire::stowline::tasks::{ContainerTimeline, TaskTimeline};

use crate::terminal;
use crate::words::{self, joined, text};

/// The host names, by the ARN of their node.
pub(super) type Hosts = BTreeMap<String, String>;

fn containers(task: &ecs::Task) -> impl Iterator<Item = &ecs::Container> {
    task.containers.iter().flatten()
}

pub(crate) fn service(task: &ecs::Task) -> Option<&str> {
    text(&task.group).strip_prefix("service:")
}

pub(crate) fn status(task: &ecs::Task) -> &str {
    match (text(&task.last_status), text(&task.desired_status)) {
        ("RUNNING" | "PENDING", "STOPPED") => "STOPPING",
        (status, _) => status,
    }
}

fn health(health: Option<HealthStatus>) -> String {
    health.filter(|status| *status != HealthStatus::Unknown).map_or("", HealthStatus::as_str).to_owned()
}

fn host(task: &ecs::Task, hosts: &Hosts) -> String {
    let known = hosts.get(text(&task.container_instance_arn)).cloned();
    known.unwrap_or_else(|| words::short(&task.container_instance_arn))
}

fn ports<'a>(containers: impl IntoIterator<Item = &'a ecs::Container>) -> String {
    let running = containers.into_iter().filter(|container| text(&container.last_status) == "RUNNING");
    let mut ports: Vec<_> = (running.flat_map(|container| container.network_bindings.iter().flatten()))
        .map(|binding| {
            let side =
                |one: Option<i32>, range| one.map_or_else(|| text(range).to_owned(), |port| port.to_string());
            let udp = if binding.protocol == Some(ecs::TransportProtocol::Udp) { "/udp" } else { "" };
            let host = side(binding.host_port, &binding.host_port_range);
            format!("{host}->{}{udp}", side(binding.container_port, &binding.container_port_range))
        })
        .collect();
    // Docker binds each port once for IPv4 and once for IPv6.
    ports.dedup();
    ports.join(",")
}

/// Says what a task waits for, how far its pull is, or why it stopped.
pub(crate) fn note(task: &ecs::Task) -> String {
    let reasons = || containers(task).filter_map(|container| Some((container, container.reason.as_ref()?)));
    if let Some(reason) = &task.stopped_reason {
        let failed = containers(task).filter_map(|container| {
            Some((text(&container.name), container.exit_code.filter(|code| *code != 0)?))
        });
        let is_exit = task.stop_code == Some(ecs::TaskStopCode::EssentialContainerExited);
        let exits = joined(
            failed.filter(|_| is_exit).map(|(name, code)| format!("{name} exited with code {code}")),
            ", ",
        );
        return if exits.is_empty() { reason.clone() } else { exits };
    }
    if text(&task.last_status) == "PROVISIONING" {
        return reasons().next().map(|(_, reason)| reason.clone()).unwrap_or_default();
    }
    let mut waiting: Vec<_> =
        reasons().filter(|(container, _)| text(&container.last_status) == "PENDING").collect();
    // A pull is the cause of the waits beside it, and the line may be cut.
    waiting.sort_by_key(|(_, reason)| !reason.to_lowercase().contains("pull"));
    joined(
        waiting.into_iter().map(|(container, reason)| format!("{}: {reason}", text(&container.name))),
        "; ",
    )
}

pub(super) fn table(tasks: &[ecs::Task], hosts: &Hosts) -> String {
    let row = |task: &ecs::Task| {
        [
            words::short(&task.task_arn),
            words::name(&task.task_definition_arn).to_owned(),
            service(task).unwrap_or_default().to_owned(),
            status(task).to_owned(),
            health(task.health_status.filter(|_| task.stopped_at.is_none())),
            host(task, hosts),
            ports(containers(task)),
            words::age(task.created_at),
            words::age(task.stopped_at),
            note(task),
        ]
    };
    let heading =
        ["TASK", "DEFINITION", "SERVICE", "STATUS", "HEALTH", "NODE", "PORTS", "AGE", "ENDED", "NOTE"];
    terminal::narrow_table(heading, tasks.iter().map(row))
}

fn container_row((container, timeline): (&ecs::Container, &ContainerTimeline)) -> [String; 7] {
    [
        text(&container.name).to_owned(),
        text(&container.last_status).to_owned(),
        health(container.health_status),
        container.exit_code.map(|code| code.to_string()).unwrap_or_default(),
        if timeline.restarts == 0 { String::new() } else { timeline.restarts.to_string() },
        ports([container]),
        text(&container.image).to_owned(),
    ]
}

/// Returns every container's steps, in the order in which they happened.
fn steps(TaskTimeline { task, containers }: &TaskTimeline) -> Vec<[String; 3]> {
    let mut steps = Vec::new();
    for container in containers {
        let waits =
            container.waits_for.iter().map(|wait| format!("{} ({})", wait.container_name, wait.condition));
        let waited = format!("stopped waiting for {}", joined(waits, ", "));
        let own = [
            (container.unblocked_at.filter(|_| !container.waits_for.is_empty()), waited.as_str()),
            (container.pull_started_at, "began to pull its image"),
            (container.pull_stopped_at, "ended its pull"),
            (container.started_at, "started"),
            (container.healthy_at, "became healthy"),
            (container.out_of_memory_at, "ran out of memory, and a process was killed"),
            (container.signalled_at, "was asked to stop"),
            (container.stopped_at, "stopped"),
        ];
        steps.extend(
            own.into_iter().filter_map(|(at, step)| Some((at?.0, container.name.clone(), step.to_owned()))),
        );
    }
    steps.sort_by_key(|(at, ..)| *at);
    // The node's clock may be behind the server's.
    let start =
        task.created_at.map(|at| at.0).into_iter().chain(steps.first().map(|step| step.0)).min().unwrap_or(0);
    let after = |at: i64| format!("{:>7.2}s", at.saturating_sub(start) as f64 / 1000.0);
    steps.into_iter().map(|(at, name, step)| [after(at), name, step]).collect()
}

pub(super) fn details(timeline: &TaskTimeline, hosts: &Hosts) -> String {
    let task = &timeline.task;
    let node = task
        .container_instance_arn
        .as_ref()
        .map(|_| format!("{} ({})", host(task, hosts), words::short(&task.container_instance_arn)));
    let addresses =
        containers(task).take(1).flat_map(|container| container.network_interfaces.iter().flatten());
    let mut parts = vec![terminal::fields([
        ("Task", words::name(&task.task_arn).to_owned()),
        ("Definition", words::name(&task.task_definition_arn).to_owned()),
        service(task).map_or(("Group", text(&task.group).to_owned()), |name| ("Service", name.to_owned())),
        ("Status", joined([status(task).to_owned(), health(task.health_status)], ", ")),
        ("Reason", text(&task.stopped_reason).to_owned()),
        ("Node", node.unwrap_or_default()),
        ("Zone", text(&task.availability_zone).to_owned()),
        (
            "Address",
            joined(addresses.map(|interface| text(&interface.private_ipv4_address).to_owned()), ", "),
        ),
        ("Reserves", format!("{} CPU units, {} MiB", text(&task.cpu), text(&task.memory))),
        ("Started by", text(&task.started_by).to_owned()),
        ("Created", words::moment(task.created_at)),
        ("Stopped", words::moment(task.stopped_at)),
        ("Tags", words::tags(&task.tags)),
    ])];
    let both = || containers(task).zip(&timeline.containers);
    let heading = ["CONTAINER", "STATUS", "HEALTH", "EXIT", "RESTARTS", "PORTS", "IMAGE"];
    parts.push(terminal::narrow_table(heading, both().map(container_row)));
    let mut remarks = Vec::new();
    for (container, ContainerTimeline { name, health_output, .. }) in both() {
        remarks.extend(container.reason.as_ref().map(|reason| format!("{name}: {reason}")));
        if let Some(output) = health_output {
            remarks.push(format!("{name}: its last failed health check printed:"));
            remarks.extend(output.lines().map(|line| format!("  | {line}")));
        }
    }
    parts.push(joined(remarks.iter().map(|line| terminal::text(line).into_owned()), "\n"));
    let steps = steps(timeline);
    if !steps.is_empty() {
        parts.push(terminal::table(["   AFTER", "CONTAINER", "STEP"], steps));
    }
    joined(parts, "\n\n")
}
