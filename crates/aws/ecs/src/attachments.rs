//! Renders what a node has attached to a task: the network interface of `awsvpc`, and GPUs.

use stowline_model::observation::TaskStatus;
use stowline_model::record::LaunchedTask;
use stowline_model::spec::NetworkMode;
use stowline_trust::{random, token};
use stowline_wire::{Arn, ecs};

/// Fills in `attachments`, and each container's `networkInterfaces` and `gpuIds`.
pub(crate) fn add(shown: &mut ecs::Task, launched: &LaunchedTask) {
    let (task, observation) = (launched.task.id, &launched.task.observation);
    for (container, seen) in shown.containers.iter_mut().flatten().zip(&observation.containers) {
        container.gpu_ids = (!seen.gpus.is_empty()).then(|| seen.gpus.clone());
    }
    if launched.launch.spec.network_mode != NetworkMode::Awsvpc {
        return;
    }
    let digits = token::digest(format!("{task}/~interface"));
    let id = random::as_uuid(&digits);
    let subnet =
        launched.launch.options.network.as_ref().and_then(|network| network.subnets.as_ref()?.first());
    let mut details = Vec::from_iter(subnet.map(|subnet| ("subnetId", subnet.clone())));
    if let Some(interface) = &observation.network {
        let region = shown.task_arn.as_deref().and_then(Arn::parse).map_or("", |arn| arn.region);
        details.extend([
            ("networkInterfaceId", format!("eni-0{}", &digits[32..48])),
            ("macAddress", interface.mac_address.clone()),
            ("privateDnsName", interface.dns_name(region)),
            ("privateIPv4Address", interface.address.to_string()),
        ]);
        for container in shown.containers.iter_mut().flatten() {
            container.network_interfaces = Some(vec![ecs::NetworkInterface {
                attachment_id: Some(id.clone()),
                private_ipv4_address: Some(interface.address.to_string()),
                ipv6_address: None,
            }]);
        }
    }
    let status = match (observation.status, &observation.network) {
        (TaskStatus::Stopped, _) => "DELETED",
        (_, Some(_)) => "ATTACHED",
        (_, None) => "PRECREATED",
    };
    let pair =
        |(name, value): (&str, _)| ecs::KeyValuePair { name: Some(name.to_owned()), value: Some(value) };
    shown.attachments = Some(vec![ecs::Attachment {
        id: Some(id),
        r#type: Some("ElasticNetworkInterface".to_owned()),
        status: Some(status.to_owned()),
        details: Some(details.into_iter().map(pair).collect()),
    }]);
}
