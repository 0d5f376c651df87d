//! Reads wire members the way ECS does, where absent, empty and zero mostly mean the same.

use std::collections::BTreeMap;

use stowline_model::platform::OsType;
use stowline_model::resources::PortRange;
use stowline_model::spec::{ALL_GPUS, HealthCommand, Link};
use stowline_wire::Arn;
use stowline_wire::ecs::{
    ContainerDefinition, HealthCheck, LogConfiguration, LogDriver, OsFamily, ResourceType, TaskDefinition,
    Volume,
};

pub(crate) fn list<T>(member: &Option<Vec<T>>) -> &[T] {
    member.as_deref().unwrap_or_default()
}

pub(crate) fn entries<T>(member: &Option<Vec<T>>) -> impl Iterator<Item = (usize, &T)> {
    list(member).iter().enumerate()
}

pub(crate) fn text(member: &Option<String>) -> &str {
    member.as_deref().unwrap_or_default()
}

pub(crate) fn given(member: &Option<String>) -> Option<&str> {
    member.as_deref().filter(|text| !text.is_empty())
}

pub(crate) fn positive(member: Option<i32>) -> Option<u32> {
    member.and_then(|number| u32::try_from(number).ok()).filter(|&number| number > 0)
}

pub(crate) fn port(member: Option<i32>) -> Option<u16> {
    positive(member).and_then(|number| number.try_into().ok())
}

pub(crate) fn map(member: &Option<BTreeMap<String, String>>) -> BTreeMap<String, String> {
    member.clone().unwrap_or_default()
}

/// Returns those of the named members that hold something other than false or an empty value, at any depth.
pub(crate) fn in_use(object: &impl serde::Serialize, members: &[&'static str]) -> Vec<&'static str> {
    fn holds_something(value: &serde_json::Value) -> bool {
        use serde_json::Value;
        match value {
            Value::Null => false,
            Value::Bool(set) => *set,
            Value::Number(_) => true,
            Value::String(text) => !text.is_empty(),
            Value::Array(items) => !items.is_empty(),
            Value::Object(members) => members.values().any(holds_something),
        }
    }
    let object = serde_json::to_value(object).unwrap_or_default();
    let holds = |member: &&str| holds_something(member.split('.').fold(&object, |value, key| &value[key]));
    members.iter().copied().filter(holds).collect()
}

pub(crate) fn os_family(definition: &TaskDefinition) -> Option<OsFamily> {
    definition.runtime_platform.as_ref()?.operating_system_family
}

pub(crate) fn declares_windows(definition: &TaskDefinition) -> bool {
    os_family(definition).and_then(|family| OsType::of_family(family.as_str())) == Some(OsType::Windows)
}

pub(crate) fn is_essential(container: &ContainerDefinition) -> bool {
    container.essential != Some(false)
}

pub(crate) fn is_mounted(definition: &TaskDefinition, volume: &Volume) -> bool {
    list(&definition.container_definitions)
        .iter()
        .flat_map(|container| list(&container.mount_points))
        .any(|mount| mount.source_volume == volume.name)
}

/// Whether the agent captures the output itself. Any other driver is left to Docker.
pub(crate) fn is_captured(log: &LogConfiguration) -> bool {
    matches!(log.log_driver, Some(LogDriver::Awslogs | LogDriver::Awsfirelens))
}

pub(crate) fn credentials(container: &ContainerDefinition) -> Option<&str> {
    given(&container.repository_credentials.as_ref()?.credentials_parameter)
}

pub(crate) fn is_in_secrets_manager(source: &str) -> bool {
    Arn::of("secretsmanager", source).is_some()
}

pub(crate) fn gpu_count(value: &str) -> Option<u32> {
    if value.trim() == "ALL" { Some(ALL_GPUS) } else { value.trim().parse().ok() }
}

pub(crate) fn gpus(container: &ContainerDefinition) -> u32 {
    list(&container.resource_requirements)
        .iter()
        .filter(|requirement| requirement.r#type == Some(ResourceType::Gpu))
        .filter_map(|requirement| match requirement.sharing_strategy {
            Some(_) => Some(1),
            None => gpu_count(text(&requirement.value)),
        })
        .fold(0, u32::saturating_add)
}

/// Parses `NAME` or `NAME:ALIAS`.
pub(crate) fn link(text: &str) -> Link {
    let (container, alias) = text.split_once(':').unwrap_or((text, text));
    Link { container: container.to_owned(), alias: alias.to_owned() }
}

/// Parses `FIRST-LAST`, which must be ascending.
pub(crate) fn port_range(text: &str) -> Option<PortRange> {
    let (first, last) = text.split_once('-')?;
    let range = PortRange { first: first.trim().parse().ok()?, last: last.trim().parse().ok()? };
    (0 < range.first && range.first < range.last).then_some(range)
}

/// Returns the check's command. There is none if it is empty or is Docker's `NONE`, which turns the check
/// off.
pub(crate) fn health_command(check: &HealthCheck) -> Option<HealthCommand> {
    let whole = list(&check.command);
    let (form, rest) = whole.split_first()?;
    let (words, command) = match form.as_str() {
        "NONE" => return None,
        "CMD-SHELL" => (rest, HealthCommand::Shell(rest.join(" "))),
        "CMD" => (rest, HealthCommand::Exec(rest.to_vec())),
        _ => (whole, HealthCommand::Exec(whole.to_vec())),
    };
    words.first().filter(|program| !program.trim().is_empty()).map(|_| command)
}
