//! Nodes, for people to read.

use stowline_model::attribute::{AVAILABILITY_ZONE, CPU_ARCHITECTURE, OS_FAMILY, is_custom};
use stowline_wire::ecs::{self, ContainerInstance};
use stowline_wire::stowline::diagnosis::StatefulService;
use stowline_wire::stowline::instances::impairment_of;

use crate::terminal;
use crate::words::{self, joined, number, text};

/// Names the node in text that is safe to print.
pub(super) fn title(node: &ContainerInstance) -> String {
    let title =
        format!("node {} ({})", text(&node.ec2_instance_id), words::short(&node.container_instance_arn));
    terminal::text(&title).into_owned()
}

pub(super) fn task_count(node: &ContainerInstance) -> u64 {
    number(node.running_tasks_count) + number(node.pending_tasks_count)
}

fn attribute(node: &ContainerInstance, name: &str) -> String {
    let found = node.attributes.iter().flatten().find(|attribute| text(&attribute.name) == name);
    found.and_then(|attribute| attribute.value.clone()).unwrap_or_default()
}

fn resource<'a>(resources: &'a Option<Vec<ecs::Resource>>, name: &str) -> Option<&'a ecs::Resource> {
    resources.iter().flatten().find(|resource| text(&resource.name) == name)
}

/// Returns how much of a resource is reserved, and how much is offered.
fn usage(node: &ContainerInstance, name: &str) -> (u64, u64) {
    let amount = |resource: &ecs::Resource| {
        resource.string_set_value.as_ref().map_or(number(resource.integer_value), |ids| ids.len() as u64)
    };
    let [offered, left] = [&node.registered_resources, &node.remaining_resources]
        .map(|resources| resource(resources, name).map_or(0, amount));
    (offered.saturating_sub(left), offered)
}

fn gpus(node: &ContainerInstance) -> String {
    match usage(node, "GPU") {
        (_, 0) => String::new(),
        (reserved, offered) => format!("{reserved}/{offered}"),
    }
}

fn status(node: &ContainerInstance) -> String {
    match (text(&node.status), node.agent_connected) {
        ("ACTIVE", Some(false)) => "DISCONNECTED",
        ("DRAINING", Some(false)) => "DRAINING,DISCONNECTED",
        ("ACTIVE", _) if impairment_of(node).is_some() => "IMPAIRED",
        ("DRAINING", _) if impairment_of(node).is_some() => "DRAINING,IMPAIRED",
        (status, _) => status,
    }
    .to_owned()
}

pub(super) fn table(nodes: &[ContainerInstance]) -> String {
    let row = |node: &ContainerInstance| {
        let [cpu, memory] = ["CPU", "MEMORY"].map(|name| usage(node, name));
        [
            words::short(&node.container_instance_arn),
            text(&node.ec2_instance_id).to_owned(),
            status(node),
            attribute(node, OS_FAMILY),
            attribute(node, AVAILABILITY_ZONE),
            task_count(node).to_string(),
            words::cpu(cpu.0, cpu.1),
            words::memory(memory.0, memory.1),
            gpus(node),
            words::age(node.registered_at),
            impairment_of(node).unwrap_or_default().to_owned(),
        ]
    };
    let heading = ["NODE", "HOST", "STATUS", "OS", "ZONE", "TASKS", "CPU", "MEMORY", "GPU", "AGE", "NOTE"];
    terminal::narrow_table(heading, nodes.iter().map(row))
}

pub(super) fn facts(node: &ContainerInstance, stateful: &[StatefulService]) -> String {
    let reserved = |name, unit| {
        let (reserved, offered) = usage(node, name);
        format!("{reserved} of {offered} {unit} reserved")
    };
    let versions = node.version_info.clone().unwrap_or_default();
    let docker = versions
        .docker_version
        .as_deref()
        .map_or("none", |version| version.trim_start_matches("DockerVersion: "));
    let custom = node.attributes.iter().flatten().filter(|attribute| is_custom(text(&attribute.name)));
    let (running, pending) = (number(node.running_tasks_count), number(node.pending_tasks_count));
    terminal::fields([
        ("Node", words::name(&node.container_instance_arn).to_owned()),
        ("Host", text(&node.ec2_instance_id).to_owned()),
        ("Status", status(node)),
        ("Reason", impairment_of(node).unwrap_or_default().to_owned()),
        ("System", joined([OS_FAMILY, CPU_ARCHITECTURE].map(|name| attribute(node, name)), " ")),
        ("Zone", attribute(node, AVAILABILITY_ZONE)),
        ("Provider", text(&node.capacity_provider_name).to_owned()),
        ("Agent", text(&versions.agent_version).to_owned()),
        ("Docker", docker.to_owned()),
        ("CPU", reserved("CPU", "units")),
        ("Memory", reserved("MEMORY", "MiB")),
        ("GPUs", gpus(node)),
        ("Tasks", format!("{running} running, {pending} pending")),
        ("Data of", joined(stateful.iter().map(|service| service.name.clone()), ", ")),
        ("Joined", words::moment(node.registered_at)),
        ("Attributes", joined(custom.map(|attribute| words::pair(&attribute.name, &attribute.value)), ", ")),
        ("Tags", words::tags(&node.tags)),
    ])
}
