//! Converts services and their history.

use serde_json::{Value, json};

use super::json::{items, put, take, take_document, take_members};
use super::{mark_advertised, network, strategy};
use crate::Error;

pub(super) fn service(service: &mut Value) -> Result<(), Error> {
    // The scheduler reports again, as a typed event, whatever still blocks the service.
    take(service, "complaints");
    put(service, "has_new_tasks", json!(service["steady"] != true));
    settings(service)?;
    service.get_mut("rollout").map_or(Ok(()), service_deployment)?;
    service.get_mut("primary").map_or(Ok(()), deployment)?;
    items(service, "earlier").try_for_each(deployment)
}

/// Converts the settings of a service or a service deployment.
fn settings(holder: &mut Value) -> Result<(), Error> {
    let Some(settings) = holder.get_mut("settings") else { return Ok(()) };
    let mut details = take_document(settings, "details")?;
    let mut deployment = take(&mut details, "deployment_configuration");
    // These two only repeated what the documents say.
    take_members(settings, &["on_failure", "task_details"]);
    let breaker =
        take_members(&mut take(&mut deployment, "deployment_circuit_breaker"), &["enable", "rollback"]);
    put(settings, "circuit_breaker", breaker);
    put(settings, "execute_command", json!(details["enable_execute_command"] == true));
    let mut options = take_members(&mut details, &["role", "placement_constraints", "placement_strategy"]);
    put(&mut options, "deployment_strategy", take(&mut deployment, "strategy"));
    for member in ["alarms", "bake_time_in_minutes", "linear_configuration", "canary_configuration"] {
        put(&mut options, member, take(&mut deployment, member));
    }
    put(settings, "options", options);
    Ok(())
}

/// Returns the cause that one of format 2's reasons names, or null.
fn failure_cause(reason: &str) -> Value {
    match reason.split_once(':') {
        Some(("ECS deployment circuit breaker", _)) => "circuit_breaker".into(),
        Some(("ECS deployment stopped", _)) => "stopped_by_user".into(),
        _ => Value::Null,
    }
}

fn deployment(deployment: &mut Value) -> Result<(), Error> {
    let reason = take(deployment, "reason");
    put(deployment, "cause", failure_cause(reason.as_str().unwrap_or_default()));
    if let Some(failure) = deployment.get_mut("casualty").filter(|failure| failure["doubt_until"].is_null()) {
        put(failure, "doubt_until", 0.into());
    }
    let Some(template) = deployment.get_mut("template") else { return Ok(()) };
    let drain = template.get_mut("spec").map_or(Ok(Value::Null), mark_advertised)?;
    put(template, "drain", drain);
    revision(template)
}

/// Converts a service revision, or the same members of a deployment's template.
pub(super) fn revision(revision: &mut Value) -> Result<(), Error> {
    let mut details = take_document(revision, "details")?;
    let members = [
        "platform_version",
        "load_balancers",
        "service_registries",
        "service_connect_configuration",
        "vpc_lattice_configurations",
    ];
    let mut options = take_members(&mut details, &members);
    put(&mut options, "network", network(&details));
    put(revision, "options", options);
    put(revision, "launch_type", take(&mut details, "launch_type"));
    let strategy = strategy(details, "capacity_provider_strategy");
    if revision["launch_type"].is_null() {
        let is_fargate = matches!(strategy[0]["provider"].as_str(), Some("FARGATE" | "FARGATE_SPOT"));
        put(revision, "launch_type", if is_fargate { "FARGATE" } else { "EC2" }.into());
    }
    put(revision, "strategy", strategy);
    Ok(())
}

pub(super) fn service_deployment(service_deployment: &mut Value) -> Result<(), Error> {
    let reason = match take(service_deployment, "reason").as_str() {
        None => Value::Null,
        Some("A newer deployment replaced it.") => "replaced".into(),
        Some("The service was deleted.") => "service_deleted".into(),
        Some(text) if text.contains("It stays failed") => {
            json!({"nothing_to_roll_back_to": failure_cause(text)})
        }
        Some(text) => json!({"failed": failure_cause(text)}),
    };
    put(service_deployment, "reason", reason);
    settings(service_deployment)
}

pub(super) fn event(event: &mut Value) -> Result<(), Error> {
    let message = take(event, "message");
    put(event, "kind", json!({"text": message}));
    Ok(())
}
