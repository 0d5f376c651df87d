//! References between containers: each must name a sibling, and together they must allow an order.

use stowline_wire::ecs::{ContainerCondition, ContainerDefinition, NetworkMode, TaskDefinition};

use crate::invalid::Report;
use crate::members::{entries, given, health_command, is_essential, link, list, text};

/// A container that must wait for another, and the member that says so.
struct Edge {
    waiter: usize,
    dependency: usize,
    list: &'static str,
    entry: usize,
}

pub(super) fn check(report: &mut Report, definition: &TaskDefinition) {
    let containers = list(&definition.container_definitions);
    let position = |name: &str| containers.iter().position(|container| given(&container.name) == Some(name));
    let mut edges = Vec::new();
    for (waiter, container) in containers.iter().enumerate() {
        let report = &mut report.container(waiter, text(&container.name));
        let mut add = |dependency, list, entry| edges.push(Edge { waiter, dependency, list, entry });

        for (entry, edge) in entries(&container.depends_on) {
            let member = format!("dependsOn[{entry}].containerName");
            let condition = report.require(format!("dependsOn[{entry}].condition"), edge.condition);
            let Some(name) = report.require(&member, given(&edge.container_name)) else { continue };
            let Some(dependency) = position(name) else {
                // ECS's own message has this plus sign.
                report.add_with_owner(
                    member,
                    format!("Cannot depend on container + '{name}' because it does not exist"),
                );
                continue;
            };
            add(dependency, "dependsOn", entry);
            if let Some(rule) =
                condition.and_then(|condition| broken_rule(condition, &containers[dependency]))
            {
                let message = format!("{rule} ({} waits for '{name}')", report.owner);
                report.add(format!("dependsOn[{entry}].condition"), message);
            }
        }

        if let Some(mode @ (NetworkMode::Awsvpc | NetworkMode::Host)) = definition.network_mode
            && !list(&container.links).is_empty()
        {
            report.add_with_owner(
                "links",
                format!("Links are not supported when networkMode={}.", mode.as_str()),
            );
        }
        for (entry, written) in entries(&container.links) {
            let (member, link) = (format!("links[{entry}]"), link(written));
            match position(&link.container) {
                _ if link.alias.is_empty() || link.alias.contains(':') => {
                    report.refuse(member, format!("must be NAME or NAME:ALIAS, but is '{written}'"));
                }
                Some(dependency) => add(dependency, "links", entry),
                None => report.refuse(member, unknown(&link.container)),
            }
        }

        for (entry, from) in entries(&container.volumes_from) {
            let member = format!("volumesFrom[{entry}].sourceContainer");
            let Some(name) = report.require(&member, given(&from.source_container)) else { continue };
            match position(name) {
                Some(dependency) => add(dependency, "volumesFrom", entry),
                None => report.refuse(member, unknown(name)),
            }
        }
    }
    report_cycle(report, containers, &edges);
}

fn unknown(name: &str) -> String {
    format!("names '{name}', which is not a container in the task definition")
}

fn broken_rule(condition: ContainerCondition, dependency: &ContainerDefinition) -> Option<&'static str> {
    match condition {
        ContainerCondition::Start => None,
        ContainerCondition::Complete | ContainerCondition::Success => is_essential(dependency).then_some(
            "A dependency container with SUCCESS or COMPLETE condition cannot be an essential container",
        ),
        ContainerCondition::Healthy => (dependency.health_check.as_ref().and_then(health_command).is_none())
            .then_some("A dependency container with HEALTHY condition must have health check configured"),
    }
}

fn report_cycle(report: &mut Report, containers: &[ContainerDefinition], edges: &[Edge]) {
    let cycle = find_cycle(containers.len(), edges);
    let Some(last) = cycle.last() else { return };
    let name = |index: usize| text(&containers[index].name);
    let rule = if cycle.iter().all(|edge| edge.list == "links") {
        "Container links should not have a cycle"
    } else {
        "Container dependsOn contains a cycle"
    };
    let steps: Vec<_> = cycle
        .iter()
        .map(|edge| format!("'{}' waits for '{}' ({})", name(edge.waiter), name(edge.dependency), edge.list))
        .collect();
    let member = format!("containerDefinitions[{}].{}[{}]", last.waiter, last.list, last.entry);
    report.add(member, format!("{rule}: {}.", steps.join(", ")));
}

/// Returns the edges of one cycle in order, or none if there is no cycle.
fn find_cycle(containers: usize, edges: &[Edge]) -> Vec<&Edge> {
    // Release every container that waits for none of the rest. Each that remains waits for another
    // that remains, so a walk among them must come back on itself.
    let mut stuck = vec![true; containers];
    let blocker =
        |stuck: &[bool], waiter| edges.iter().find(|edge| edge.waiter == waiter && stuck[edge.dependency]);
    while let Some(free) = (0..containers).find(|&index| stuck[index] && blocker(&stuck, index).is_none()) {
        stuck[free] = false;
    }
    let mut walk: Vec<&Edge> = Vec::new();
    let mut next = stuck.iter().position(|&stuck| stuck);
    while let Some(edge) = next.and_then(|waiter| blocker(&stuck, waiter)) {
        if let Some(start) = walk.iter().position(|earlier| earlier.waiter == edge.waiter) {
            return walk.split_off(start);
        }
        walk.push(edge);
        next = Some(edge.dependency);
    }
    walk
}
