//! Reads a definition's FireLens settings into what its router is configured from.

use std::collections::BTreeMap;

use stowline_model::firelens::{BUFFER_LIMIT, Kind, Route, Router, Setting};
use stowline_wire::ecs::{
    ContainerDefinition, FirelensConfigurationType, LogConfiguration, LogDriver, TaskDefinition,
};

use crate::members::{entries, given, list, text};

pub(crate) const METADATA: &str = "enable-ecs-log-metadata";
pub(crate) const FILE_TYPE: &str = "config-file-type";
pub(crate) const FILE_VALUE: &str = "config-file-value";

pub(crate) fn option<'a>(container: &'a ContainerDefinition, name: &str) -> Option<&'a str> {
    container.firelens_configuration.as_ref()?.options.as_ref()?.get(name).map(String::as_str)
}

/// Returns the container's log configuration, if its driver is `awsfirelens`.
pub(crate) fn routed_log(container: &ContainerDefinition) -> Option<&LogConfiguration> {
    container.log_configuration.as_ref().filter(|log| log.log_driver == Some(LogDriver::Awsfirelens))
}

pub(crate) fn buffer_limit(container: &ContainerDefinition) -> Option<&str> {
    routed_log(container)?.options.as_ref()?.get(BUFFER_LIMIT).map(String::as_str)
}

/// Parses a boolean in Go's spellings, as the ECS agent does.
pub(crate) fn boolean(text: &str) -> Option<bool> {
    match text {
        "1" | "t" | "T" | "true" | "True" | "TRUE" => Some(true),
        "0" | "f" | "F" | "false" | "False" | "FALSE" => Some(false),
        _ => None,
    }
}

/// Returns the index and settings of the first container that has a `firelensConfiguration`.
pub(crate) fn router(definition: &TaskDefinition) -> Option<(usize, Router)> {
    let containers = || entries(&definition.container_definitions);
    let (index, own) = containers().find(|(_, container)| container.firelens_configuration.is_some())?;
    let kind = match own.firelens_configuration.as_ref()?.r#type? {
        FirelensConfigurationType::Fluentbit => Kind::Fluentbit,
        FirelensConfigurationType::Fluentd => Kind::Fluentd,
    };
    let config_file = option(own, FILE_VALUE).filter(|_| option(own, FILE_TYPE) == Some("file"));
    let router = Router {
        kind,
        adds_metadata: option(own, METADATA).is_none_or(|value| boolean(value) == Some(true)),
        config_file: config_file.map(str::to_owned),
        routes: containers().filter_map(|(index, container)| route(index, container)).collect(),
    };
    Some((index, router))
}

fn route(index: usize, container: &ContainerDefinition) -> Option<Route> {
    let plain = routed_log(container)?.options.iter().flatten().filter(|(name, _)| *name != BUFFER_LIMIT);
    let plain = plain.map(|(name, value)| (name.clone(), Setting::Text(value.clone())));
    let secret = secret_options(container)
        .map(|(name, _)| (name.to_owned(), Setting::Variable(variable(name, index))));
    Some(Route { container: text(&container.name).to_owned(), options: plain.chain(secret).collect() })
}

/// Returns each secret option's name with its `valueFrom`.
fn secret_options(container: &ContainerDefinition) -> impl Iterator<Item = (&str, &str)> {
    let secrets = routed_log(container).into_iter().flat_map(|log| list(&log.secret_options));
    secrets.filter_map(|secret| given(&secret.name).zip(given(&secret.value_from)))
}

/// Names a secret option's variable as ECS does, since users' own configuration files may rely on that.
fn variable(option: &str, container: usize) -> String {
    format!("{option}_{container}")
}

/// Returns the routed containers' secret options as variables of the router, each with its `valueFrom`.
pub(crate) fn secrets(definition: &TaskDefinition) -> BTreeMap<String, String> {
    let of_container = |(index, container)| {
        secret_options(container).map(move |(name, source)| (variable(name, index), source.to_owned()))
    };
    entries(&definition.container_definitions).flat_map(of_container).collect()
}
