//! The network of an `awsvpc` service, which decides whether its ports are published on its nodes.

use anyhow::{Result, ensure};
use stowline_wire::ecs::{self, AssignPublicIp, NetworkConfiguration, NetworkMode};

use crate::cluster::Cluster;
use crate::commands::run::stand_in_network;
use crate::commands::services::primary;
use crate::terminal;
use crate::words::{self, text};

const MAX_TASKS_INSPECTED: usize = 100;

#[derive(Clone, Copy, clap::ValueEnum)]
pub(super) enum PublicIp {
    Enabled,
    Disabled,
}

/// Returns the network's `assignPublicIp`, or `None` unless it is a network for `awsvpc`.
pub(super) fn public_ip(network: Option<&NetworkConfiguration>) -> Option<AssignPublicIp> {
    Some(network?.awsvpc_configuration.as_ref()?.assign_public_ip.unwrap_or(AssignPublicIp::Disabled))
}

fn with_public_ip(mut network: NetworkConfiguration, switch: PublicIp) -> NetworkConfiguration {
    network.awsvpc_configuration.get_or_insert_default().assign_public_ip = Some(match switch {
        PublicIp::Enabled => AssignPublicIp::Enabled,
        PublicIp::Disabled => AssignPublicIp::Disabled,
    });
    network
}

/// Returns the containers that map ports, and that publish none without a public address.
fn private_containers(definition: &ecs::TaskDefinition) -> Vec<String> {
    let Ok(plan) = stowline_definition::plan(definition, None, &[], &[]) else { return Vec::new() };
    let private = plan
        .spec
        .containers
        .iter()
        .filter(|container| !container.ports.is_empty() && !plan.spec.publishes(container));
    private.map(|container| container.name.clone()).collect()
}

/// Returns the network to ask for, or `None` to leave the service's as it is.
pub(super) fn wanted(
    service: Option<&ecs::Service>,
    file: &ecs::TaskDefinition,
    switch: Option<PublicIp>,
) -> Result<Option<NetworkConfiguration>> {
    let own = service.and_then(|service| service.network_configuration.as_ref());
    if file.network_mode != Some(NetworkMode::Awsvpc) {
        ensure!(switch.is_none(), "--assign-public-ip is for definitions whose networkMode is awsvpc");
        return Ok(own.map(|_| NetworkConfiguration::default()));
    }
    let Some(own) = own else {
        let private = private_containers(file);
        if switch.is_none() && !private.is_empty() {
            terminal::note(format!(
                "The ports of {} are not published on the nodes. `--assign-public-ip enabled` publishes them.",
                words::joined(private, " and ")
            ));
        }
        return Ok(Some(with_public_ip(stand_in_network(), switch.unwrap_or(PublicIp::Disabled))));
    };
    let changed = switch.map(|switch| with_public_ip(own.clone(), switch));
    Ok(changed.filter(|changed| public_ip(Some(changed)) != public_ip(Some(own))))
}

/// A network that keeps the ports published which the service's new tasks would lose, if that is for `deploy`
/// to decide. Otherwise it warns of them.
///
/// Earlier releases published every port, so their `deploy` made networks without a public address.
pub(super) async fn keep_published_ports(
    cluster: &Cluster,
    service: &ecs::Service,
    running: Option<&ecs::TaskDefinition>,
    file: &ecs::TaskDefinition,
) -> Result<Option<NetworkConfiguration>> {
    let (own, mut losing) = (service.network_configuration.as_ref(), private_containers(file));
    if public_ip(own) != Some(AssignPublicIp::Disabled) || losing.is_empty() {
        return Ok(None);
    }
    let started_by = primary(service).and_then(|deployment| deployment.id.clone());
    let tasks = cluster
        .tasks(ecs::ListTasksRequest { started_by, ..Default::default() }, MAX_TASKS_INSPECTED)
        .await?
        .items;
    let containers = || tasks.iter().flat_map(|task| task.containers.iter().flatten());
    losing.retain(|name| {
        containers().any(|container| {
            text(&container.name) == name && container.network_bindings.iter().flatten().count() > 0
        })
    });
    if losing.is_empty() {
        return Ok(None);
    }
    let public = own.map(|own| with_public_ip(own.clone(), PublicIp::Enabled));
    let is_from_earlier_release = running
        .map(private_containers)
        .is_some_and(|private| losing.iter().any(|name| private.contains(name)));
    let subnets =
        |network: Option<&NetworkConfiguration>| network?.awsvpc_configuration.as_ref()?.subnets.clone();
    if is_from_earlier_release && subnets(own) == subnets(Some(&stand_in_network())) {
        return Ok(public);
    }
    terminal::warning(&format!(
        "the ports of {} will no longer be published, since assignPublicIp is DISABLED and no feed lists them; \
         --assign-public-ip enabled keeps them",
        words::joined(losing, " and ")
    ));
    Ok(None)
}
