//! A container and a task in the form of ECS's metadata, version 4.
//!
//! No variable, secret option or output of a health check goes into them.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use stowline_model::observation::{
    Binding, ContainerObservation, ContainerStatus, Health, TaskObservation, TaskStatus,
};
use stowline_model::spec::{ContainerSpec, NetworkMode};
use stowline_model::time::Timestamp;
use stowline_runtime::{Details, State};

use super::{CACHE_TIME, Container, Metadata, Task};
use crate::journal::Assignment;

/// After this time, the answer is made from the journal alone.
const DETAILS_TIMEOUT: Duration = Duration::from_secs(3);

impl Container {
    /// A container asks as soon as it runs, before the journal knows that it does or which ports it has.
    async fn details(&self, seen: &ContainerObservation) -> Option<Details> {
        seen.runtime_id.as_ref()?;
        let ask = async {
            let mut latest = self.details.lock().await;
            let is_settled = |details: &Details| {
                matches!(details.state, State::Running { .. }) || seen.status == ContainerStatus::Stopped
            };
            if !latest.as_ref().is_some_and(|(at, details)| at.elapsed() < CACHE_TIME && is_settled(details))
            {
                *latest = Some((Instant::now(), self.runtime.details(&self.context).await.ok()?));
            }
            latest.clone().map(|(_, details)| details)
        };
        tokio::time::timeout(DETAILS_TIMEOUT, ask).await.ok()?
    }
}

pub(super) async fn container(task: &Task, index: usize) -> Value {
    let observation = task.observation.borrow().clone();
    let seen = observation.containers.get(index).cloned().unwrap_or_default();
    let details = task.containers[index].details(&seen).await.unwrap_or_else(|| State::Missing.into());
    let (assignment, spec) = (&*task.assignment, &task.assignment.spec.containers[index]);
    let (status, started_at, bindings) = match (seen.status, &details.state) {
        (ContainerStatus::Stopped, _) => ("STOPPED", seen.timeline.started_at, &seen.bindings),
        (_, State::Running { started, .. }) => ("RUNNING", Some(started.at), &started.bindings),
        (ContainerStatus::Running, _) => ("RUNNING", seen.timeline.started_at, &seen.bindings),
        (ContainerStatus::Pending, _) if seen.runtime_id.is_some() => ("CREATED", None, &seen.bindings),
        (ContainerStatus::Pending, _) if seen.timeline.pull_stopped_at.is_some() => {
            ("PULLED", None, &seen.bindings)
        }
        (ContainerStatus::Pending, _) => ("NONE", None, &seen.bindings),
    };
    let volumes = details.volumes.iter().map(|volume| {
        without_empty(
            json!({"DockerName": volume.name, "Source": volume.source, "Destination": volume.destination}),
        )
    });
    without_empty(json!({
        "DockerId": seen.runtime_id.as_deref().unwrap_or_default(),
        "Name": spec.name,
        "DockerName": details.name.as_ref().or(seen.runtime_id.as_ref()).map_or("", String::as_str),
        "Image": spec.image,
        "ImageID": details.image_id.as_deref().unwrap_or_default(),
        "Ports": bindings.iter().flat_map(ports).collect::<Value>(),
        "Labels": details.labels,
        "DesiredStatus": desired(observation.stop.is_some() || seen.status == ContainerStatus::Stopped),
        "KnownStatus": status,
        "ExitCode": seen.exit_code,
        "Limits": {"CPU": spec.cpu.0.max(2), "Memory": spec.memory.unwrap_or_default()},
        "CreatedAt": time(details.created_at),
        "StartedAt": time(started_at),
        "FinishedAt": time(seen.timeline.stopped_at),
        "Type": "NORMAL",
        "Health": spec.health_check.as_ref().map(|_| health(&seen)),
        "Volumes": volumes.collect::<Value>(),
        "LogDriver": spec.log.as_ref().map(|log| &log.driver),
        "LogOptions": log_options(assignment, spec, &seen),
        "ContainerARN": container_arn(assignment, spec),
        "RestartCount": spec.restart_policy.as_ref().map(|_| seen.restarts),
        "Networks": network(assignment, spec, &observation, &details).map(|network| [network]),
    }))
}

pub(super) async fn task(node: &Metadata, task: &Task) -> Value {
    let containers = join_all((0..task.containers.len()).map(|index| container(task, index))).await;
    let observation = task.observation.borrow().clone();
    let Assignment { task_arn, cluster, spec, origin, .. } = &*task.assignment;
    let timelines = || observation.containers.iter().map(|container| container.timeline);
    let essential = spec.containers.iter().zip(timelines()).filter(|(spec, _)| spec.essential);
    // Fargate gives the cluster's ARN, and an instance its name.
    let cluster = match task_arn.split_once(":task/").filter(|_| origin.launch_type == "FARGATE") {
        Some((prefix, _)) => format!("{prefix}:cluster/{cluster}"),
        None => cluster.clone(),
    };
    let has_started = observation.started_at.is_some()
        || containers.iter().all(|container| container["StartedAt"].is_string());
    without_empty(json!({
        "Cluster": cluster,
        "TaskARN": task_arn,
        "Family": spec.family,
        "Revision": spec.revision.to_string(),
        "DesiredStatus": desired(observation.stop.is_some()),
        "KnownStatus": match observation.status {
            TaskStatus::Stopped => "STOPPED",
            _ if has_started => "RUNNING",
            _ => "NONE",
        },
        "Limits": without_empty(json!({"CPU": spec.cpu.map(|cpu| f64::from(cpu.0) / 1024.0), "Memory": spec.memory})),
        "PullStartedAt": time(timelines().filter_map(|timeline| timeline.pull_started_at).min()),
        "PullStoppedAt": time(timelines().filter_map(|timeline| timeline.pull_stopped_at).max()),
        "ExecutionStoppedAt": time(essential.filter_map(|(_, timeline)| timeline.stopped_at).min()),
        "AvailabilityZone": node.node_state.borrow().instance().unwrap_or(&node.configured).zone.as_deref().unwrap_or_default(),
        "LaunchType": Some(&origin.launch_type).filter(|name| !name.is_empty()),
        "ServiceName": origin.service,
        "FaultInjectionEnabled": false,
        "Containers": containers,
    }))
}

pub(super) async fn task_with_tags(node: &Metadata, of: &Task) -> Value {
    let mut document = task(node, of).await;
    let state = node.node_state.borrow();
    document["ContainerInstanceTags"] = json!(state.instance().unwrap_or(&node.configured).tags);
    document["TaskTags"] = json!(state.task_tags(of.assignment.task));
    if state.instance().is_none() {
        document["Errors"] = json!([{
            "ErrorField": "TaskTags",
            "ErrorCode": "ServerException",
            "ErrorMessage": "The server has not sent the tags since this agent started",
            "ResourceARN": of.assignment.task_arn,
        }]);
    }
    without_empty(document)
}

/// Leaves out the members that are null or hold nothing.
fn without_empty(mut document: Value) -> Value {
    if let Some(members) = document.as_object_mut() {
        members.retain(|_, value| !(value.is_null() || *value == json!([]) || *value == json!({})));
    }
    document
}

fn desired(is_ending: bool) -> &'static str {
    if is_ending { "STOPPED" } else { "RUNNING" }
}

fn time(at: Option<Timestamp>) -> Option<String> {
    Some(jiff::Timestamp::from_millisecond(at?.0).ok()?.to_string())
}

fn ports(binding: &Binding) -> impl Iterator<Item = Value> {
    let Binding { address, container, host, protocol } = binding;
    (container.first..=container.last).zip(host.first..=host.last).map(move |(container, host)| {
        json!({"ContainerPort": container, "Protocol": protocol, "HostPort": host, "HostIp": address})
    })
}

fn health(seen: &ContainerObservation) -> Value {
    let (status, since) = match seen.health {
        Health::Unknown => ("UNKNOWN", None),
        Health::Healthy => ("HEALTHY", seen.timeline.healthy_at),
        Health::Unhealthy => ("UNHEALTHY", None),
    };
    without_empty(json!({"status": status, "statusSince": time(since)}))
}

/// Programs find their own log stream here, so it is named in full.
fn log_options(assignment: &Assignment, spec: &ContainerSpec, seen: &ContainerObservation) -> Option<Value> {
    let log = spec.log.as_ref()?;
    let mut options = log.options.clone();
    if log.driver == "awslogs" {
        let prefix = options.remove("awslogs-stream-prefix").filter(|prefix| !prefix.is_empty());
        let stream = prefix.map(|prefix| format!("{prefix}/{}/{}", spec.name, assignment.task));
        let stream = stream.or(options.remove("awslogs-stream")).or(seen.runtime_id.clone());
        options.extend(stream.map(|stream| ("awslogs-stream".to_owned(), stream)));
    }
    Some(json!(options))
}

/// Returns the same ARN as the server gives in DescribeTasks.
fn container_arn(assignment: &Assignment, spec: &ContainerSpec) -> String {
    let digits = hex::encode(Sha256::digest(format!("{}/{}", assignment.task, spec.name)));
    let uuid = [&digits[..8], &digits[8..12], &digits[12..16], &digits[16..20], &digits[20..32]].join("-");
    format!("{}/{uuid}", assignment.task_arn.replacen(":task/", ":container/", 1))
}

fn network(
    assignment: &Assignment,
    spec: &ContainerSpec,
    task: &TaskObservation,
    details: &Details,
) -> Option<Value> {
    Some(without_empty(match assignment.spec.network_mode {
        NetworkMode::None => return None,
        NetworkMode::Host => json!({"NetworkMode": "host", "IPv4Addresses": [""]}),
        NetworkMode::Bridge => json!({"NetworkMode": "bridge", "IPv4Addresses": [details.address?]}),
        NetworkMode::Awsvpc => {
            let network = task.network.as_ref()?;
            json!({
                "NetworkMode": "awsvpc",
                "IPv4Addresses": [network.address],
                "AttachmentIndex": 0,
                "MACAddress": network.mac_address,
                "IPv4SubnetCIDRBlock": network.subnet(),
                "DomainNameServers": spec.docker.dns_servers,
                "DomainNameSearchList": spec.docker.dns_search_domains,
                "PrivateDNSName": network.dns_name(&assignment.region),
                "SubnetGatewayIpv4Address": network.gateway.map(|gateway| format!("{gateway}/{}", network.prefix_length)),
            })
        }
    }))
}
