//! What is wrong with a node, and what follows from that for its tasks.

use stowline_control::{Control, ImpairmentKind, InstanceState, needs_no_engine};
use stowline_ecs::impairment::impairment;
use stowline_model::record::LaunchedTask;
use stowline_model::words::{command, counted};
use stowline_wire::stowline::diagnosis::{Condition, Diagnosis};

pub(crate) fn agent_advice(host: &str) -> String {
    format!("Check that the agent runs on {host} and can reach the server: run `stowline doctor` there.")
}

fn advice(node: &InstanceState) -> String {
    let host = &node.record.facts.host_name;
    match node.link() {
        None => agent_advice(host),
        Some(_) => {
            format!("Run `stowline doctor` on {host}. The node recovers by itself once it is repaired.")
        }
    }
}

/// Returns the words that follow the node's name, if it is disconnected or impaired.
fn problem(node: &InstanceState) -> Option<String> {
    match node.link() {
        None => Some("is disconnected".to_owned()),
        Some(_) => impairment(node).map(|reason| format!("is impaired: {reason}")),
    }
}

pub(crate) fn release_advice(cluster: &str, service: &str) -> String {
    let release = command(cluster, &format!("services release {service}"));
    format!("{release} lets it move, without the data that is on its node.")
}

/// Says what becomes of a task if its node stays unreachable.
fn outcome_if_node_stays_away(control: &Control, node: &InstanceState, task: &LaunchedTask) -> &'static str {
    let name = task.launch.owner.and(task.launch.group.strip_prefix("service:"));
    match name.and_then(|name| control.service(&task.launch.cluster, name).ok()) {
        _ if node.link().is_some() && needs_no_engine(task) => {
            "It runs as host processes, which need no engine, so it is kept"
        }
        Some(service) if service.record.storage().is_some() => {
            "Its service is stateful, so the task is not given up, since it may still write"
        }
        None if node.link().is_some() => "It belongs to no service, so it is kept until the engine is back",
        _ => "The task is given up unless the node returns within the server's --lost-after",
    }
}

/// Corrects a live task's own diagnosis, which rests on what its node last reported.
pub(crate) fn account_for_node(control: &Control, task: &LaunchedTask, mut own: Diagnosis) -> Diagnosis {
    let node = control.any_instance(task.task.instance).filter(|node| node.is_registered());
    let Some((node, problem)) = node.and_then(|node| Some((node, problem(node)?))) else { return own };
    let (host, has_ended) = (&node.record.facts.host_name, task.task.ended_at.is_some());
    if has_ended || node.is_supervised() {
        if node.link().is_some() && (!has_ended || own.condition == Condition::Failed) {
            own.note(format!("Its node {host} {problem}"));
            own.advise(advice(node));
        }
        return own;
    }
    let mut diagnosis = Diagnosis::new(Condition::Blocked, format!("Its node {host} {problem}"));
    diagnosis.note(outcome_if_node_stays_away(control, node, task));
    diagnosis.advise(advice(node));
    own.headline = own.headline.replace(", and is healthy", "");
    diagnosis.include("When it was last heard of", None, own);
    diagnosis
}

pub(crate) fn diagnose(control: &Control, node: &InstanceState) -> Diagnosis {
    let (record, tasks) = (&node.record, counted(node.tasks.len(), "task"));
    let host = &record.facts.host_name;
    let (condition, state) = match problem(node) {
        _ if !node.is_registered() => (Condition::Fine, "has been deregistered".to_owned()),
        Some(problem) => (Condition::Blocked, problem),
        None if record.draining && node.tasks.is_empty() => (Condition::Fine, "is drained".to_owned()),
        None if record.draining => (Condition::Waiting, format!("is draining, with {tasks} left")),
        None => (Condition::Fine, format!("is connected, and has {tasks}")),
    };
    let mut diagnosis = Diagnosis::new(condition, format!("Node {host} {state}"));
    if condition == Condition::Blocked {
        diagnosis.note(match node.link().and(node.impairments().next()).map(|impairment| impairment.kind) {
            None | Some(ImpairmentKind::Engine) => format!(
                "It gets no new task, and the state of its {tasks} is unknown. Services replace theirs after the \
                 server's --lost-after, unless they are stateful"
            ),
            Some(ImpairmentKind::Disk) => format!("It gets no new task, and keeps its {tasks}"),
            Some(ImpairmentKind::FailedStarts) => {
                "It gets only the tasks that no other node suits, and is tried again after a while".to_owned()
            }
        });
        diagnosis.advise(advice(node));
    }
    for service in control.data_on(record.id).filter(|service| service.storage().is_some()) {
        diagnosis
            .note(format!("It has the data of the stateful service {}, which stays on it", service.name));
        if record.draining || !node.is_supervised() {
            diagnosis.advise(release_advice(&record.cluster, &service.name));
        }
    }
    diagnosis
}
