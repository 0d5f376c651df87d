//! A container that is serving, and the addresses of its ports.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use stowline_control::{Control, Error};
use stowline_model::id::TaskId;
use stowline_model::observation::{Binding, ContainerStatus, Health, RuntimeKind};
use stowline_model::record::Launch;
use stowline_model::resources::Protocol;
use stowline_model::spec::{ContainerSpec, NetworkMode, TaskSpec};
use stowline_model::time::Timestamp;

/// An endpoint is a copy of the core's state, so that feeds are rendered without holding its lock.
pub struct Endpoint {
    pub(crate) task: TaskId,
    pub(crate) launch: Arc<Launch>,
    /// This is the container's index in the task definition.
    pub(crate) position: usize,
    pub(crate) host: String,
    pub(crate) bindings: Vec<Binding>,
}

/// Returns a cluster's endpoints, oldest task first. A node that gives no address came over loopback, so it
/// is on the server's machine.
pub fn endpoints(
    control: &Control,
    cluster: &str,
    server_url: &str,
    now: Timestamp,
) -> Result<Vec<Endpoint>, Error> {
    let server = server_url.parse::<http::Uri>().ok();
    let server_host = server.as_ref().and_then(http::Uri::host).unwrap_or_default();
    let mut found = Vec::new();
    for (live, instance) in control.endpoints(cluster, now)? {
        let containers = live.launch.spec.containers.iter().zip(&live.task.observation.containers);
        for (position, (spec, observed)) in containers.enumerate() {
            // A task's health says nothing of its containers that are not essential.
            let serving = observed.status == ContainerStatus::Running
                && observed.runtime != Some(RuntimeKind::Simulated)
                && (spec.health_check.is_none() || observed.health == Health::Healthy);
            if serving && spec.advertised {
                found.push(Endpoint {
                    task: live.task.id,
                    launch: live.launch.clone(),
                    position,
                    host: instance.facts.address.as_deref().unwrap_or(server_host).to_owned(),
                    bindings: observed.bindings.clone(),
                });
            }
        }
    }
    Ok(found)
}

impl Endpoint {
    pub(crate) fn container(&self) -> &ContainerSpec {
        &self.launch.spec.containers[self.position]
    }

    pub(crate) fn definition(&self) -> String {
        format!("{}:{}", self.launch.spec.family, self.launch.spec.revision)
    }

    /// Returns `HOST:PORT` for a container port, or for the lowest one that is published.
    pub(crate) fn address(&self, port: Option<u16>, protocol: Protocol) -> Result<String, String> {
        let port = self.host_port(port, protocol).ok_or_else(|| unpublished(port, protocol))?;
        let is_name = |host: &str| {
            !host.is_empty() && host.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
        };
        match self.host.trim_matches(['[', ']']).parse::<IpAddr>() {
            Ok(address) => Ok(SocketAddr::new(address, port).to_string()),
            Err(_) if is_name(&self.host) => Ok(format!("{}:{port}", self.host)),
            Err(_) => Err(format!("its node's --advertise-address, {:?}, is not a host", self.host)),
        }
    }

    fn host_port(&self, port: Option<u16>, protocol: Protocol) -> Option<u16> {
        let published = || self.bindings.iter().filter(|binding| binding.protocol == protocol);
        let port = port.or_else(|| published().map(|binding| binding.container.first).min())?;
        let mapped = published().find_map(|Binding { container, host, .. }| {
            host.first.checked_add(port.checked_sub(container.first).filter(|_| port <= container.last)?)
        });
        // Traefik's ECS provider lets a label name a fixed host port too.
        let is_host_port = self.launch.spec.network_mode == NetworkMode::Host
            || published().any(|binding| (binding.host.first..=binding.host.last).contains(&port));
        mapped.or(is_host_port.then_some(port))
    }
}

fn unpublished(port: Option<u16>, protocol: Protocol) -> String {
    match port {
        Some(port) => format!("port {port}/{protocol} is not published on the node; see portMappings"),
        None => format!("the container publishes no {protocol} port on the node; see portMappings"),
    }
}

/// Checks that [`Endpoint::address`] will find the port once the container runs.
pub(crate) fn check_port(
    spec: &TaskSpec,
    container: &ContainerSpec,
    port: Option<u16>,
    protocol: Protocol,
) -> Result<(), String> {
    let mut mappings =
        container.ports.iter().filter(|mapping| mapping.protocol == protocol && spec.publishes(container));
    let is_published = match port {
        None => mappings.next().is_some(),
        Some(_) if spec.network_mode == NetworkMode::Host => true,
        Some(port) => mappings.any(|mapping| {
            (mapping.container.first..=mapping.container.last).contains(&port) || mapping.host == Some(port)
        }),
    };
    is_published.then_some(()).ok_or_else(|| unpublished(port, protocol))
}

pub(crate) fn port(text: &str) -> Result<u16, String> {
    text.trim().parse().ok().filter(|&port| port != 0).ok_or_else(|| "expected a port, 1 to 65535".to_owned())
}
