//! What the command line puts in the place of a definition's own members.

use std::collections::BTreeSet;

use stowline_query::excerpt;
use stowline_wire::ecs::{NetworkMode, RegisterTaskDefinitionRequest, Volume};

use super::tree::{Entry, Node, Value};
use super::{Finding, Inputs};
use crate::members::{list, text};

/// The members of a task, which a list of containers cannot hold. Each replaces the file's own.
#[derive(Debug, Clone, Default)]
pub struct TaskSettings {
    pub family: Option<String>,
    pub cpu: Option<String>,
    pub memory: Option<String>,
    pub network_mode: Option<NetworkMode>,
    pub task_role: Option<String>,
    pub execution_role: Option<String>,
    pub volumes: Vec<Volume>,
}

impl TaskSettings {
    fn replaces(&self, entry: &Entry) -> bool {
        let members = [
            ("family", self.family.is_some()),
            ("cpu", self.cpu.is_some()),
            ("memory", self.memory.is_some()),
            ("networkMode", self.network_mode.is_some()),
            ("taskRoleArn", self.task_role.is_some()),
            ("executionRoleArn", self.execution_role.is_some()),
        ];
        members.into_iter().any(|(member, is_given)| is_given && entry.is(member))
    }

    pub(super) fn apply(&self, request: &mut RegisterTaskDefinitionRequest) {
        request.family = self.family.clone().or(request.family.take());
        request.cpu = self.cpu.clone().or(request.cpu.take());
        request.memory = self.memory.clone().or(request.memory.take());
        request.network_mode = self.network_mode.or(request.network_mode);
        request.task_role_arn = self.task_role.clone().or(request.task_role_arn.take());
        request.execution_role_arn = self.execution_role.clone().or(request.execution_role_arn.take());
        for volume in &self.volumes {
            let mut mounts =
                list(&request.container_definitions).iter().flat_map(|other| list(&other.mount_points));
            if mounts.any(|mount| mount.source_volume == volume.name) {
                let volumes = request.volumes.get_or_insert_default();
                volumes.retain(|written| written.name != volume.name);
                volumes.push(volume.clone());
            }
        }
    }
}

/// The names in a file that the command line may refer to.
#[derive(Default)]
pub(super) struct Names {
    containers: BTreeSet<String>,
    mounted_volumes: BTreeSet<String>,
}

impl Names {
    /// Refuses a name that the file lacks, since a misspelt one would leave the file's own image or volume in
    /// force.
    pub(super) fn check(&self, inputs: &Inputs) -> Result<(), Finding> {
        let listed = |names: &BTreeSet<String>| Vec::from_iter(names.iter().map(String::as_str)).join(", ");
        if let Some(unknown) = inputs.images.keys().find(|name| !self.containers.contains(*name)) {
            let message = format!("--image names '{}', but there is no such container", excerpt(unknown));
            return Err(
                Finding::error(message).help(format!("the containers are {}", listed(&self.containers)))
            );
        }
        let mut given = inputs.task.volumes.iter().map(|volume| text(&volume.name));
        let Some(unknown) = given.find(|name| !self.mounted_volumes.contains(*name)) else { return Ok(()) };
        let finding =
            Finding::error(format!("--volume names '{}', but no container mounts it", excerpt(unknown)));
        Err(match self.mounted_volumes.is_empty() {
            true => finding,
            false => finding.help(format!("the containers mount {}", listed(&self.mounted_volumes))),
        })
    }
}

/// Puts in the images, and removes what [`TaskSettings::apply`] will replace, so that it is not validated.
pub(super) fn apply(request: &mut Node, inputs: &Inputs, names: &mut Names) {
    if let Value::Object(members) = &mut request.value {
        members.retain(|entry| !inputs.task.replaces(entry));
    }
    let Some(Value::List(containers)) =
        request.entry_mut("containerDefinitions").map(|entry| &mut entry.node.value)
    else {
        return;
    };
    for container in containers {
        let mounts = container.entry("mountPoints").into_iter().flat_map(|entry| entry.node.items());
        let volumes = mounts.filter_map(|mount| mount.entry("sourceVolume")?.node.scalar());
        names.mounted_volumes.extend(volumes.map(str::to_owned));
        let Some(name) = container.entry("name").map(|entry| entry.node.clone()) else { continue };
        let (Some(text), Value::Object(members)) = (name.scalar(), &mut container.value) else { continue };
        names.containers.insert(text.to_owned());
        if let Some(image) = inputs.images.get(text) {
            let written = members.iter().position(|entry| entry.is("image")).map(|at| members.remove(at));
            let span = written.map_or(name.span.clone(), |entry| entry.key_span);
            let node = Node { span: span.clone(), value: Value::Text(image.clone()) };
            members.push(Entry { key: "image".to_owned(), key_span: span, node });
        }
    }
}
