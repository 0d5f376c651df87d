//! A file that holds only containers, as Terraform's `container_definitions` takes them.
//!
//! Terraform keeps the task's own members in the resource around the list, so their absence is no fault
//! of the file.

use std::collections::BTreeMap;

use stowline_query::excerpt;
use stowline_wire::ecs::TaskDefinition;

use super::Finding;
use super::tree::{Node, Value};
use crate::members::{entries, given, list};

/// Task members that Terraform silently drops from a container, so working files have them. Each comes with
/// its help text.
const MISPLACED: [(&str, &str); 6] = [
    ("family", "remove it, and give --family NAME"),
    ("networkMode", "remove it, and give --network-mode MODE"),
    ("taskRoleArn", "remove it, and give --task-role ARN"),
    ("executionRoleArn", "remove it, and give --execution-role ARN"),
    ("requiresCompatibilities", "remove it"),
    ("managedAgents", "remove it; `stowline deploy --enable-exec` allows exec"),
];

pub(super) fn drop_misplaced_keys(containers: &mut Node) -> Vec<Finding> {
    let mut findings = Vec::new();
    let Value::List(containers) = &mut containers.value else { return findings };
    for container in containers {
        let Value::Object(members) = &mut container.value else { continue };
        members.retain(|entry| {
            let written = entry.key.replace('_', "");
            let misplaced = MISPLACED.iter().find(|(key, _)| key.eq_ignore_ascii_case(&written));
            findings.extend(misplaced.map(|(key, help)| {
                let message =
                    format!("{key} is no member of a container, so it is left out, as Terraform does");
                Finding::warning(message).at(entry.key_span.clone()).help(help)
            }));
            misplaced.is_none()
        });
    }
    super::finding::merge(findings)
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum MissingSetting {
    Memory,
    Volume(String),
    ExecutionRole,
}

impl MissingSetting {
    /// Names the setting that the task must supply.
    pub(super) fn subject(&self) -> String {
        match self {
            Self::Memory => "memory".to_owned(),
            Self::Volume(name) => format!("the volume '{}'", excerpt(name)),
            Self::ExecutionRole => "an execution role".to_owned(),
        }
    }

    pub(super) fn help(&self) -> String {
        match self {
            Self::Memory => "give --task-memory MIB".to_owned(),
            Self::Volume(name) => {
                let name = excerpt(name);
                format!(
                    "give --volume {name}=SOURCE, with an absolute host path, `shared` or an EFS id; \
                     or --volume {name}, for one that ends with the task"
                )
            }
            Self::ExecutionRole => "ECS requires one for secrets; give --execution-role ARN".to_owned(),
        }
    }
}

/// Returns the settings that the containers need and the task lacks, by the path at which validation reports
/// each.
pub(super) fn missing_settings(definition: &TaskDefinition) -> BTreeMap<String, MissingSetting> {
    let mut missing_settings = BTreeMap::new();
    for (index, container) in entries(&definition.container_definitions) {
        let mut add = |member: &str, setting| {
            missing_settings.insert(format!("containerDefinitions[{index}].{member}"), setting)
        };
        let sizes = [container.memory, container.memory_reservation].map(|size| size.unwrap_or(0));
        if sizes == [0, 0] && given(&definition.memory).is_none() {
            add("memory", MissingSetting::Memory);
        }
        for (entry, mount) in entries(&container.mount_points) {
            if let Some(name) = given(&mount.source_volume)
                && !list(&definition.volumes).iter().any(|volume| volume.name == mount.source_volume)
            {
                add(&format!("mountPoints[{entry}].sourceVolume"), MissingSetting::Volume(name.to_owned()));
            }
        }
        if !list(&container.secrets).is_empty() && given(&definition.execution_role_arn).is_none() {
            add("secrets", MissingSetting::ExecutionRole);
        }
    }
    missing_settings
}
