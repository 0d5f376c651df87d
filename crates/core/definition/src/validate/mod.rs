//! The rules of registration. Each is checked, so that one pass shows every fault.

pub(crate) mod container;
mod firelens;
mod logging;
mod ordering;
mod ports;
mod value_from;
mod volumes;
pub(crate) mod windows;

use stowline_wire::ecs::TaskDefinition;

use crate::invalid::Report;
use crate::members::{declares_windows, entries, given, is_essential, list, text};
use crate::{Invalid, constraints, size};

const MAX_CONTAINERS: usize = 10;
const MAX_NAME_CHARACTERS: usize = 255;

/// Returns likely mistakes that do not keep a definition from registering. `check` warns of them.
pub(crate) fn warnings(definition: &TaskDefinition) -> Vec<Invalid> {
    let mut found = Vec::new();
    let report = &mut Report::task(&mut found);
    for (index, container) in entries(&definition.container_definitions) {
        let report = &mut report.container(index, text(&container.name));
        value_from::warn(report, "secrets", &container.secrets);
        if let Some(log) = &container.log_configuration {
            logging::warn(report, log);
        }
    }
    firelens::warn(report, definition);
    found
}

pub(crate) fn definition(definition: &TaskDefinition) -> Vec<Invalid> {
    let mut found = Vec::new();
    let report = &mut Report::task(&mut found);
    name(report, "family", "Family", &definition.family);
    size::check_syntax(report, &definition.cpu, &definition.memory);

    let containers = list(&definition.container_definitions);
    if containers.is_empty() {
        report.add("containerDefinitions", "Container list cannot be empty.");
    } else if containers.len() > MAX_CONTAINERS {
        let rule =
            format!("The limit is {MAX_CONTAINERS}, and containerDefinitions has {}.", containers.len());
        report.add("containerDefinitions", format!("Too many containers. {rule}"));
    } else {
        each_container(report, definition);
        size::check_fit(report, definition);
        ordering::check(report, definition);
        ports::check(report, definition);
        firelens::check(report, definition);
    }
    volumes::check(report, definition);
    placement_constraints(report, definition);
    if let Some(proxy) = &definition.proxy_configuration {
        report.require("proxyConfiguration.containerName", given(&proxy.container_name));
    }
    if let Some(storage) = &definition.ephemeral_storage {
        report.require("ephemeralStorage.sizeInGiB", storage.size_in_gi_b);
        report.within("ephemeralStorage.sizeInGiB", storage.size_in_gi_b, 0..=i32::MAX);
    }
    if declares_windows(definition) {
        windows::check(report, definition);
    }
    found
}

/// Checks the naming rule that families, containers and volumes share. `subject` is what ECS calls the
/// member.
fn name(report: &mut Report, member: &str, subject: &str, name: &Option<String>) {
    let name = text(name);
    let allowed = |character: char| character.is_ascii_alphanumeric() || "_-".contains(character);
    if name.is_empty() {
        report.add_with_owner(member, format!("{subject} should not be null or empty."));
    } else if !name.chars().all(allowed) {
        let rule = format!("'{name}' may hold only letters, digits, underscores and hyphens.");
        report.add(member, format!("{subject} contains invalid characters. {rule}"));
    } else if name.len() > MAX_NAME_CHARACTERS {
        report.add(member, format!("{subject} is longer than {MAX_NAME_CHARACTERS} characters: '{name}'."));
    }
}

fn each_container(report: &mut Report, definition: &TaskDefinition) {
    let containers = list(&definition.container_definitions);
    for (index, container) in containers.iter().enumerate() {
        let report = &mut report.container(index, text(&container.name));
        name(report, "name", "Container.name", &container.name);
        if let Some(name) = given(&container.name)
            && containers[..index].iter().any(|earlier| earlier.name == container.name)
        {
            let rule = "Container names must be unique within a task definition";
            report.add("name", format!("{rule}, and '{name}' is repeated."));
        }
        container::check(report, container);
        if !list(&container.secrets).is_empty() && given(&definition.execution_role_arn).is_none() {
            report.add_with_owner(
                "secrets",
                "When you are specifying container secrets, you must also specify a value for \
                 'executionRoleArn'.",
            );
        }
    }
    if !containers.iter().any(is_essential) {
        report.add(
            "containerDefinitions[0].essential",
            "Task definition doesn't have any essential container.",
        );
    }
}

fn placement_constraints(report: &mut Report, definition: &TaskDefinition) {
    if let Err(message) = constraints::check_count(list(&definition.placement_constraints).len()) {
        return report.add("placementConstraints", message);
    }
    for (index, constraint) in entries(&definition.placement_constraints) {
        report.require(format!("placementConstraints[{index}].type"), constraint.r#type);
        if let Err(invalid) = constraints::check_member_of(index, &constraint.expression) {
            report.add(invalid.path, invalid.message);
        }
    }
}
