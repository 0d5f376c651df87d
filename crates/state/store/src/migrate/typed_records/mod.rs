//! Format 2 kept the members of ECS's requests as documents of JSON text. Format 3 has a typed field for each.

mod json;
mod services;

use std::collections::BTreeMap;

use serde_json::{Value, json};
use stowline_definition::feed_labels;

use self::json::{items, put, take, take_document, take_members};
use super::rows::{Rows, Selection};
use crate::Error;

pub(super) fn migrate(rows: &mut Rows<'_>) -> Result<(), Error> {
    let mut records = |prefix, kind, edit: fn(&mut Value) -> Result<(), Error>| {
        rows.rewrite(Selection::Records(prefix), |row| row.get_mut(kind).map_or(Ok(()), edit))
    };
    records("cluster/", "cluster", cluster)?;
    records("provider/", "capacity_provider", capacity_provider)?;
    records("revision/", "revision", task_definition)?;
    records("token/", "join_token", join_token)?;
    records("service/", "service", services::service)?;
    records("machine/", "machine", |machine| sealed_settings(machine, "driver"))?;
    records("group/", "node_group", |group| {
        let Some(spec) = group.get_mut("spec") else { return Ok(()) };
        sealed_settings(spec, "driver")?;
        sealed_settings(spec, "bootstrap")
    })?;
    rows.rewrite(Selection::History("event"), services::event)?;
    rows.rewrite(Selection::History("rollout"), services::service_deployment)?;
    rows.rewrite(Selection::History("revision"), services::revision)?;
    rows.rewrite(Selection::Receipts, receipt)?;
    launches_and_tasks(rows)
}

/// Converts a capacity provider strategy.
fn strategy(mut document: Value, member: &str) -> Value {
    let share = |item: &mut Value| json!({"provider": item["capacity_provider"], "base": item["base"], "weight": item["weight"]});
    items(&mut document, member).map(share).collect()
}

/// Converts the network configuration of a service's or a launch's document.
fn network(document: &Value) -> Value {
    let vpc = &document["network_configuration"]["awsvpc_configuration"];
    if vpc.is_null() {
        return Value::Null;
    }
    json!({
        "subnets": vpc["subnets"],
        "security_groups": vpc.get("security_groups").unwrap_or(&json!([])),
        "assign_public_ip": vpc["assign_public_ip"] == "ENABLED",
    })
}

fn cluster(cluster: &mut Value) -> Result<(), Error> {
    let mut details = take_document(cluster, "details")?;
    put(
        cluster,
        "options",
        take_members(&mut details, &["settings", "configuration", "service_connect_namespace"]),
    );
    put(cluster, "providers", take(&mut details, "capacity_providers"));
    put(cluster, "default_strategy", strategy(details, "default_strategy"));
    Ok(())
}

fn capacity_provider(provider: &mut Value) -> Result<(), Error> {
    let details = take_document(provider, "details")?;
    let (group, scaling) = (&details["group"], &details["group"]["managed_scaling"]);
    put(provider, "group_arn", group["auto_scaling_group_arn"].clone());
    put(provider, "scaling_enabled", json!(scaling["status"] == "ENABLED"));
    let settings = json!({
        "target_capacity": scaling["target_capacity"],
        "minimum_step": scaling["minimum_scaling_step_size"],
        "maximum_step": scaling["maximum_scaling_step_size"],
        "warm_up_seconds": scaling["instance_warmup_period"],
    });
    put(provider, "scaling", settings);
    put(provider, "draining_disabled", json!(group["managed_draining"] == "DISABLED"));
    put(provider, "cluster", details["cluster"].clone());
    put(provider, "was_updated", json!(!details["update_status"].is_null()));
    Ok(())
}

fn task_definition(revision: &mut Value) -> Result<(), Error> {
    let mut definition: Value = serde_json::from_str(revision["definition"].as_str().unwrap_or_default())?;
    let roles = json!({
        "task_role_arn": take(&mut definition, "taskRoleArn"),
        "execution_role_arn": take(&mut definition, "executionRoleArn"),
    });
    put(revision, "roles", roles);
    put(revision, "definition", definition.to_string().into());
    Ok(())
}

/// A token that format 1 stored lacks these members.
fn join_token(token: &mut Value) -> Result<(), Error> {
    for (member, default) in [("uses", json!(0)), ("revoked", json!(false)), ("attributes", json!({}))] {
        if token[member].is_null() {
            put(token, member, default);
        }
    }
    Ok(())
}

fn sealed_settings(holder: &mut Value, member: &str) -> Result<(), Error> {
    let settings = take_document(holder, member)?;
    put(holder, member, settings);
    Ok(())
}

fn receipt(receipt: &mut Value) -> Result<(), Error> {
    let failure = |failure: &Value| {
        // A failure that concerns no one instance has the cluster's ARN.
        let arn = failure["arn"].as_str().filter(|arn| arn.contains(":container-instance/"));
        let instance = arn.and_then(|arn| arn.rsplit('/').next());
        json!({"instance": instance, "reason": failure["reason"], "detail": failure["detail"]})
    };
    let failures = take_document(receipt, "failures")?;
    put(receipt, "failures", failures.as_array().into_iter().flatten().map(failure).collect());
    Ok(())
}

/// Marks the containers whose labels put them in a feed, and returns the drain that their task needs.
fn mark_advertised(spec: &mut Value) -> Result<Value, Error> {
    let mut drain = Value::Null;
    for container in items(spec, "containers") {
        let labels: Option<_> = serde_json::from_value(container["docker"]["labels"].clone())?;
        if feed_labels::is_advertised(&labels.unwrap_or_default()) {
            put(container, "advertised", true.into());
            drain = "server_delay".into();
        }
    }
    Ok(drain)
}

fn launches_and_tasks(rows: &mut Rows<'_>) -> Result<(), Error> {
    // Some tasks showed a capacity provider that only their launch had.
    let mut providers = BTreeMap::new();
    rows.rewrite(Selection::Launches, |launch| {
        let mut details = take_document(launch, "details")?;
        let mut options = take_members(&mut details, &["overrides", "platform_version"]);
        put(&mut options, "network", network(&details));
        put(&mut options, "execute_command", take(&mut details, "enable_execute_command"));
        put(&mut options, "drain", launch.get_mut("spec").map_or(Ok(Value::Null), mark_advertised)?);
        put(launch, "options", options);
        providers.extend(details.get("capacity_provider").map(|name| (launch["key"].as_u64(), name.clone())));
        Ok(())
    })?;
    rows.rewrite(Selection::Tasks, |task| {
        if task["capacity_provider"].is_null() {
            put(
                task,
                "capacity_provider",
                providers.get(&task["launch"].as_u64()).cloned().unwrap_or_default(),
            );
        }
        // Format 2 did not record when a task first passed its health checks.
        if task["observation"]["health"] == "healthy" {
            put(task, "healthy_at", task["running_at"].clone());
        }
        Ok(())
    })
}
