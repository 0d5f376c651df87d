//! The agent's configuration file. Every line is printable ASCII, starts with a key and holds no
//! tag, so the text can stand as it is in a here-document, a here-string or any wrapper.

use crate::{Error, Join, Plan, Target};

pub(super) fn toml(plan: &Plan, join: &Join) -> Result<String, Error> {
    let settings = &plan.settings;
    let attributes = settings.attributes.iter().map(|(name, value)| match value {
        Some(value) => format!("{name}={value}"),
        None => name.clone(),
    });
    // A Linux agent that is told nothing turns the guard on.
    let is_linux = matches!(plan.target, Target::Linux(_));
    let entries = [
        ("server", Some(string(join.server.as_str()))),
        ("token", Some(string(join.checked_token()?))),
        ("cluster", Some(string(&plan.cluster))),
        ("attribute", list(attributes)),
        ("logging-driver", list(settings.logging_drivers.iter().cloned())),
        ("reserved-memory", settings.reserved_memory.map(|memory| memory.0.to_string())),
        ("image-pull-behavior", settings.image_pull_behavior.map(|behavior| string(&behavior.to_string()))),
        ("block-instance-metadata", is_linux.then(|| plan.guards_metadata().to_string())),
        ("allow-host-processes", settings.allow_host_processes.then(|| true.to_string())),
        ("advertise-address", settings.advertise_address.as_deref().map(string)),
        ("host-name", settings.host_name.as_deref().map(string)),
        ("capacity-provider", settings.capacity_provider.as_deref().map(string)),
        ("gpu", settings.all_gpus.then(|| string("all"))),
        ("cpu", settings.cpu.map(|cpu| cpu.0.to_string())),
        ("memory", settings.memory.map(|memory| memory.0.to_string())),
    ];
    let lines: Vec<_> =
        entries.into_iter().filter_map(|(key, value)| Some(format!("{key} = {}", value?))).collect();
    Ok(lines.join("\n"))
}

fn list(items: impl Iterator<Item = String>) -> Option<String> {
    let items: Vec<_> = items.map(|item| string(&item)).collect();
    (!items.is_empty()).then(|| format!("[{}]", items.join(", ")))
}

/// Quotes a string with more escapes than TOML needs: launch agents act on `<`, and template engines on `$`
/// and `{`.
fn string(text: &str) -> String {
    let escaped: String = text
        .chars()
        .map(|character| match character {
            '"' | '\\' => format!("\\{character}"),
            ' '..='~' if !"<${`".contains(character) => character.to_string(),
            '\0'..='\u{ffff}' => format!("\\u{:04X}", u32::from(character)),
            _ => format!("\\U{:08X}", u32::from(character)),
        })
        .collect();
    format!("\"{escaped}\"")
}
