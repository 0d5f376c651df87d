//! Applies a request's overrides to a stored definition, validating only what they change.

use stowline_wire::ecs::{ContainerDefinition, ContainerOverride, TaskDefinition, TaskOverride};

use crate::invalid::Report;
use crate::members::{entries, given, text};
use crate::{Invalid, size, validate};

const MAX_CHARACTERS: usize = 8192;

pub(crate) fn apply(stored: &TaskDefinition, overrides: &TaskOverride) -> Result<TaskDefinition, Invalid> {
    let length = serde_json::to_string(overrides).map_or(0, |json| json.chars().count());
    if length > MAX_CHARACTERS {
        let message =
            format!("Container Overrides length must be at most {MAX_CHARACTERS}, but is {length}.");
        return Err(Invalid::new("overrides", message));
    }

    let mut found = Vec::new();
    let report = &mut Report::task(&mut found);
    let mut definition = stored.clone();
    size::check_syntax(report, &overrides.cpu, &overrides.memory);
    for (size, wanted) in [(&mut definition.cpu, &overrides.cpu), (&mut definition.memory, &overrides.memory)]
    {
        if given(wanted).is_some() {
            size.clone_from(wanted);
        }
    }
    for (index, wanted) in entries(&overrides.container_overrides) {
        let report = &mut report.entry("containerOverrides", index, "container", text(&wanted.name));
        let Some(name) = report.require("name", given(&wanted.name)) else { continue };
        let changes = as_container(wanted);
        validate::container::overridable(report, &changes);
        match definition
            .container_definitions
            .iter_mut()
            .flatten()
            .find(|container| container.name == wanted.name)
        {
            Some(container) => merge(container, changes),
            None => report.add(
                "name",
                format!("Override for container named {name} is not a container in the TaskDefinition."),
            ),
        }
    }
    if let Some(invalid) = found.into_iter().next() {
        return Err(Invalid::new(format!("overrides.{}", invalid.path), invalid.message));
    }

    // A size error that the stored definition already had is not the request's fault.
    let before = size_errors(stored);
    match size_errors(&definition).into_iter().find(|error| !before.contains(error)) {
        Some(error) => Err(Invalid::new("overrides", error.message)),
        None => Ok(definition),
    }
}

fn size_errors(definition: &TaskDefinition) -> Vec<Invalid> {
    let mut found = Vec::new();
    size::check_fit(&mut Report::task(&mut found), definition);
    found
}

fn as_container(wanted: &ContainerOverride) -> ContainerDefinition {
    let ContainerOverride {
        name,
        command,
        environment,
        environment_files,
        cpu,
        memory,
        memory_reservation,
        resource_requirements,
    } = wanted.clone();
    ContainerDefinition {
        name,
        command,
        environment,
        environment_files,
        cpu,
        memory,
        memory_reservation,
        resource_requirements,
        ..ContainerDefinition::default()
    }
}

fn merge(container: &mut ContainerDefinition, changes: ContainerDefinition) {
    // Some SDKs send an empty list for a member that was never set.
    fn replace<T>(member: &mut Option<Vec<T>>, wanted: Option<Vec<T>>) {
        if wanted.as_ref().is_some_and(|list| !list.is_empty()) {
            *member = wanted;
        }
    }
    replace(&mut container.command, changes.command);
    replace(&mut container.environment_files, changes.environment_files);
    replace(&mut container.resource_requirements, changes.resource_requirements);
    // Of two variables with one name, the later wins.
    container.environment.get_or_insert_default().extend(changes.environment.into_iter().flatten());
    container.cpu = changes.cpu.or(container.cpu);
    container.memory = changes.memory.or(container.memory);
    container.memory_reservation = changes.memory_reservation.or(container.memory_reservation);
}
