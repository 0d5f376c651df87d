//! Node groups, for people to read.

use stowline_wire::stowline::groups::{
    Description, Machine, NodeGroupDeleted, NodeGroupPut, Outcome, Summary,
};

use crate::terminal::{table, time};
use crate::words;

const NONE: &str = "-";

pub(super) fn applied(put: &NodeGroupPut) -> String {
    let Summary { name, cluster, arn, .. } = &put.group;
    match put.outcome {
        Outcome::Created if put.group.capacity_provider.is_none() => {
            format!("created node group {name} in cluster {cluster}; a capacity provider names it as\n{arn}")
        }
        Outcome::Created => format!("created node group {name} in cluster {cluster}"),
        Outcome::Updated => format!("updated node group {name}"),
        Outcome::Unchanged => format!("node group {name} is unchanged"),
    }
}

pub(super) fn scaled(group: &Summary) -> String {
    let size = format!("node group {} is to have {}", group.name, words::count(group.desired, "machine"));
    match &group.capacity_provider {
        Some(name) => {
            format!("{size}; if provider {name} has managed scaling, the size still follows demand")
        }
        None => size,
    }
}

pub(super) fn deleted(deleted: &NodeGroupDeleted) -> String {
    match deleted.machines {
        0 => format!("deleted node group {}", deleted.name),
        count => format!(
            "deleting node group {}, which has {} to terminate",
            deleted.name,
            words::count(count, "machine")
        ),
    }
}

pub(super) fn groups(groups: &[Summary]) -> String {
    let row = |group: &Summary| {
        [
            group.name.clone(),
            group.cluster.clone(),
            group.status.clone(),
            group.os_family.clone(),
            group.driver.clone(),
            group.capacity_provider.as_deref().unwrap_or(NONE).to_owned(),
            format!("{}-{}", group.minimum, group.maximum),
            group.desired.to_string(),
            group.pending.to_string(),
            group.running.to_string(),
            group.leaving.to_string(),
        ]
    };
    let heading = [
        "NAME", "CLUSTER", "STATUS", "OS", "DRIVER", "PROVIDER", "SIZE", "DESIRED", "PENDING", "RUNNING",
        "LEAVING",
    ];
    table(heading, groups.iter().map(row))
}

pub(super) fn description(details: &Description) -> String {
    let attribute = |(name, value): (&String, &Option<String>)| {
        value.as_ref().map_or_else(|| name.clone(), |value| format!("{name}={value}"))
    };
    let gpus = if details.gpus == 0 { String::new() } else { format!(", {} GPU", details.gpus) };
    let facts = [
        ["Revision", &details.group.revision.to_string()].map(str::to_owned),
        ["Node", &format!("{} CPU units, {} MiB{gpus}", details.cpu, details.memory)].map(str::to_owned),
        ["Attributes", &details.attributes.iter().map(attribute).collect::<Vec<_>>().join(", ")]
            .map(str::to_owned),
    ];
    let machine = |machine: &Machine| {
        let instance = machine.container_instance_arn.as_deref().and_then(|arn| arn.rsplit('/').next());
        [
            machine.id.as_deref().unwrap_or(NONE).to_owned(),
            machine.state.as_str().to_owned(),
            instance.unwrap_or(NONE).to_owned(),
            machine.revision.to_string(),
            time(machine.created_at.0),
        ]
    };
    let mut parts =
        vec![groups(std::slice::from_ref(&details.group)), table(["ARN", &details.group.arn], facts)];
    if !details.machines.is_empty() {
        parts.push(table(
            ["MACHINE", "STATE", "INSTANCE", "REVISION", "CREATED"],
            details.machines.iter().map(machine),
        ));
    }
    if !details.events.is_empty() {
        parts.push(table(
            ["TIME", "EVENT"],
            details.events.iter().map(|event| [time(event.created_at.0), event.message.clone()]),
        ));
    }
    parts.join("\n\n")
}
