//! Settings that ECS registers, and that Docker refuses when it creates or starts the container.

use stowline_model::log_options;
use stowline_wire::ecs::{ContainerDefinition, LogDriver, TaskDefinition};

use super::Pitfalls;
use crate::members::{declares_windows, entries, text};

/// The prefixes of the sysctls that belong to a container's own namespaces.
const NAMESPACED_SYSCTLS: [&str; 7] =
    ["net.", "fs.mqueue.", "kernel.msg", "kernel.sem", "kernel.shm", "kernel.domainname", "user."];
const JSON_FILE_OPTIONS: &str =
    "max-size max-file compress labels labels-regex env env-regex tag mode max-buffer-size";
const CAPABILITIES: &str = "ALL AUDIT_CONTROL AUDIT_READ AUDIT_WRITE BLOCK_SUSPEND BPF CHECKPOINT_RESTORE CHOWN \
    DAC_OVERRIDE DAC_READ_SEARCH FOWNER FSETID IPC_LOCK IPC_OWNER KILL LEASE LINUX_IMMUTABLE MAC_ADMIN MAC_OVERRIDE \
    MKNOD NET_ADMIN NET_BIND_SERVICE NET_BROADCAST NET_RAW PERFMON SETFCAP SETGID SETPCAP SETUID SYSLOG SYS_ADMIN \
    SYS_BOOT SYS_CHROOT SYS_MODULE SYS_NICE SYS_PACCT SYS_PTRACE SYS_RAWIO SYS_RESOURCE SYS_TIME SYS_TTY_CONFIG \
    WAKE_ALARM";

pub(super) fn refusals(found: &mut Pitfalls, definition: &TaskDefinition, container: &ContainerDefinition) {
    json_file(found, container);
    if declares_windows(definition) {
        return;
    }
    for (entry, control) in entries(&container.system_controls) {
        let name = text(&control.namespace).replace('/', ".");
        if !name.is_empty() && !NAMESPACED_SYSCTLS.iter().any(|start| name.starts_with(start)) {
            let member = format!("systemControls[{entry}].namespace");
            found.fatal(
                &member,
                "this sysctl belongs to the whole machine",
                "set it on the nodes, and remove it here",
            );
        }
    }
    let Some(asked) = container.linux_parameters.as_ref().and_then(|linux| linux.capabilities.as_ref())
    else {
        return;
    };
    for (member, names) in [("add", &asked.add), ("drop", &asked.drop)] {
        for (entry, name) in entries(names) {
            let name = name.to_ascii_uppercase();
            if !CAPABILITIES.split(' ').any(|known| known == name.strip_prefix("CAP_").unwrap_or(&name)) {
                let member = format!("linuxParameters.capabilities.{member}[{entry}]");
                found.fatal(&member, "Linux has no such capability", "write one such as NET_ADMIN");
            }
        }
    }
}

fn json_file(found: &mut Pitfalls, container: &ContainerDefinition) {
    let log = container.log_configuration.as_ref().filter(|log| log.log_driver == Some(LogDriver::JsonFile));
    let Some(options) = log.and_then(|log| log.options.as_ref()) else { return };
    for (name, value) in options {
        let (message, help) = match name.as_str() {
            // The engine's cache of logs takes these under every driver.
            _ if name.starts_with("cache-") => continue,
            _ if !JSON_FILE_OPTIONS.split(' ').any(|known| known == name) => {
                ("json-file has no such option", "remove it, or name the driver that it is for")
            }
            "max-size" if log_options::size(value).is_none_or(|bytes| bytes == 0) => {
                ("this is not a size", "write one such as 10m")
            }
            "max-file" if !value.parse::<u32>().is_ok_and(|count| count > 0) => {
                ("this is not a number of files", "write one such as 3")
            }
            "compress" if value == "true" && options.get("max-file").is_some_and(|count| count == "1") => {
                ("only rotated files are compressed", "set max-file to 2 or more")
            }
            _ => continue,
        };
        found.fatal(&format!("logConfiguration.options.{name}"), message, help);
    }
}
