//! The parameters that a Windows task cannot have. False and empty values count as unset.

use stowline_wire::ecs::{NetworkMode, TaskDefinition};

use crate::invalid::Report;
use crate::members::{entries, in_use, text};

const TASK_MEMBERS: [&str; 3] = ["proxyConfiguration", "ipcMode", "pidMode"];
const CONTAINER_MEMBERS: [&str; 10] = [
    "disableNetworking",
    "dnsServers",
    "dnsSearchDomains",
    "extraHosts",
    "links",
    "linuxParameters",
    "privileged",
    "readonlyRootFilesystem",
    "user",
    "ulimits",
];
const RULE: &str = "is not supported on Windows";

pub(crate) fn check(report: &mut Report, definition: &TaskDefinition) {
    match definition.network_mode {
        None | Some(NetworkMode::Awsvpc) => {}
        Some(mode @ (NetworkMode::Bridge | NetworkMode::Host | NetworkMode::None)) => {
            report.refuse("networkMode", format!("{RULE} as '{}'; omit it or use 'awsvpc'", mode.as_str()));
        }
    }
    for member in in_use(definition, &TASK_MEMBERS) {
        report.refuse(member, RULE);
    }
    for (index, container) in entries(&definition.container_definitions) {
        for member in in_use(container, &CONTAINER_MEMBERS) {
            report.container(index, text(&container.name)).refuse(member, RULE);
        }
    }
    for (index, volume) in entries(&definition.volumes) {
        for member in in_use(volume, &["dockerVolumeConfiguration"]) {
            report.entry("volumes", index, "volume", text(&volume.name)).refuse(member, RULE);
        }
    }
}
