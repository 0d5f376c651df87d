//! The launch types that ECS would list under `compatibilities`. They never affect placement.

use stowline_wire::ecs::{
    Compatibility, ContainerDefinition, LogDriver, NetworkMode, PidMode, TaskDefinition,
};

use crate::members::{declares_windows, gpus, in_use, list};
use crate::size;

const NOT_IN_FARGATE_CONTAINERS: [&str; 11] = [
    "disableNetworking",
    "dnsSearchDomains",
    "dnsServers",
    "dockerSecurityOptions",
    "extraHosts",
    "hostname",
    "privileged",
    "linuxParameters.devices",
    "linuxParameters.maxSwap",
    "linuxParameters.sharedMemorySize",
    "linuxParameters.swappiness",
];
const NOT_IN_FARGATE_VOLUMES: [&str; 3] =
    ["host", "dockerVolumeConfiguration", "fsxWindowsFileServerVolumeConfiguration"];

pub(crate) fn launch_types(definition: &TaskDefinition) -> Vec<Compatibility> {
    let awsvpc = definition.network_mode == Some(NetworkMode::Awsvpc);
    let managed = (awsvpc || definition.network_mode == Some(NetworkMode::Host))
        && !declares_windows(definition)
        && list(&definition.volumes).iter().all(|volume| volume.docker_volume_configuration.is_none());
    [
        (Compatibility::Ec2, true),
        (Compatibility::External, !awsvpc),
        (Compatibility::Fargate, awsvpc && suits_fargate(definition)),
        (Compatibility::ManagedInstances, managed),
    ]
    .into_iter()
    .filter_map(|(launch_type, holds)| holds.then_some(launch_type))
    .collect()
}

fn suits_fargate(definition: &TaskDefinition) -> bool {
    let sizes = size::cpu(&definition.cpu).zip(size::memory(&definition.memory));
    sizes.is_some_and(|(cpu, memory)| is_fargate_size(cpu.0, memory.0))
        && list(&definition.placement_constraints).is_empty()
        && definition.ipc_mode.is_none()
        && definition.pid_mode != Some(PidMode::Host)
        && list(&definition.volumes).iter().all(|volume| in_use(volume, &NOT_IN_FARGATE_VOLUMES).is_empty())
        && list(&definition.container_definitions).iter().all(container_suits_fargate)
}

fn container_suits_fargate(container: &ContainerDefinition) -> bool {
    let driver = container.log_configuration.as_ref().and_then(|log| log.log_driver);
    matches!(driver, None | Some(LogDriver::Awslogs | LogDriver::Splunk | LogDriver::Awsfirelens))
        && gpus(container) == 0
        && in_use(container, &NOT_IN_FARGATE_CONTAINERS).is_empty()
}

fn is_fargate_size(cpu_units: u32, mebibytes: u32) -> bool {
    let (gibibytes, step) = match cpu_units {
        256 => return [512, 1024, 2048].contains(&mebibytes),
        512 => (1..=4, 1),
        1024 => (2..=8, 1),
        2048 => (4..=16, 1),
        4096 => (8..=30, 1),
        8192 => (16..=60, 4),
        16_384 => (32..=120, 8),
        _ => return false,
    };
    mebibytes.is_multiple_of(step * 1024) && gibibytes.contains(&(mebibytes / 1024))
}
