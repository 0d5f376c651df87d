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
    let row = |it: &Summary| {
        [
            it.name.clone(),
            it.cluster.clone(),
            it.status.clone(),
            it.os_family.clone(),
            it.driver.clone(),
            it.capacity_provider.as_deref().unwrap_or(NONE).to_owned(),
            format!("{}-{}", it.minimum, it.maximum),
            it.desired.to_string(),
            it.pending.to_string(),
            it.running.to_string(),
            it.leaving.to_string(),
        ]
    };
    let heading = [
        "NAME", "CLUSTER", "STATUS", "OS", "DRIVER", "PROVIDER", "SIZE", "DESIRED", "PENDING", "RUNNING",
        "LEAVING",
    ];
    table(heading, groups.iter().map(row))
}

pub(super) fn description(it: &Description) -> String {
    let attribute = |(name, value): (&String, &Option<String>)| {
        value.as_ref().map_or_else(|| name.clone(), |value| format!("{name}={value}"))
    };
    let gpus = if it.gpus == 0 { String::new() } else { format!(", {} GPU", it.gpus) };
    let facts = [
        ["Revision", &it.group.revision.to_string()].map(str::to_owned),
        ["Node", &format!("{} CPU units, {} MiB{gpus}", it.cpu, it.memory)].map(str::to_owned),
        ["Attributes", &it.attributes.iter().map(attribute).collect::<Vec<_>>().join(", ")]
            .map(str::to_owned),
    ];
    let machine = |it: &Machine| {
        let instance = it.container_instance_arn.as_deref().and_then(|arn| arn.rsplit('/').next());
        [
            it.id.as_deref().unwrap_or(NONE).to_owned(),
            it.state.as_str().to_owned(),
            instance.unwrap_or(NONE).to_owned(),
            it.revision.to_string(),
            time(it.created_at.0),
        ]
    };
    let mut parts = vec![groups(std::slice::from_ref(&it.group)), table(["ARN", &it.group.arn], facts)];
    if !it.machines.is_empty() {
        parts.push(table(
            ["MACHINE", "STATE", "INSTANCE", "REVISION", "CREATED"],
            it.machines.iter().map(machine),
        ));
    }
    if !it.events.is_empty() {
        parts.push(table(
            ["TIME", "EVENT"],
            it.events.iter().map(|it| [time(it.created_at.0), it.message.clone()]),
        ));
    }
    parts.join("\n\n")
}
