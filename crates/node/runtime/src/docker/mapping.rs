//! Maps a container to Docker's create request. This module does no I/O, and uses only fields of API 1.41.

pub(super) mod pause;
mod windows;

use std::collections::{BTreeMap, HashMap};

use bollard::models::{
    ContainerCreateBody, DeviceMapping, DeviceRequest, HealthConfig, HostConfig, Mount, MountType,
    MountVolumeOptions, MountVolumeOptionsDriverConfig, PortBinding, PortMap, ResourcesUlimits,
};
use stowline_model::platform::OsType;
use stowline_model::resources::{CpuUnits, Mebibytes, PortRange};
use stowline_model::spec::{
    ContainerSpec, ImageKind, Namespace, NetworkMode, PortMapping, TaskSpec, VolumeDriver, VolumeSource,
};

use super::{output, toolbox_image};
use crate::cgroup::{cpu_cap, cpu_shares};
use crate::common::{environment, scoped_name, supported};
use crate::{Context, Error, toolbox};

pub(super) const AGENT_LABEL: &str = "stowline.agent";
pub(super) const TASK_LABEL: &str = "stowline.task";

/// What the request depends on besides the task.
pub(super) struct RequestInputs<'a> {
    pub(super) agent_id: &'a str,
    /// The engine's operating system.
    pub(super) os: OsType,
    /// The engine's number of processors, which is read only where [`needs_processors`] says so.
    pub(super) processors: u32,
    /// What the engine calls the image.
    pub(super) image: &'a str,
    pub(super) image_sets_region: bool,
    /// The host ports of each mapping among [`published`] that names none, in order. A single container
    /// port gets any one of its block.
    pub(super) blocks: &'a [PortRange],
    /// The address on which ports are bound. `None` leaves that to the engine, which then binds IPv6 too.
    pub(super) host_address: Option<&'a str>,
    pub(super) log_defaults: output::LogDefaults,
    pub(super) cgroup_parent: Option<&'a str>,
    /// The directory of each EFS volume.
    pub(super) efs: &'a BTreeMap<String, String>,
}

pub(super) fn needs_processors(task: &TaskSpec, os: OsType) -> bool {
    os == OsType::Windows || task.cpu.is_some()
}

/// Returns the mappings that the engine is asked to bind.
pub(super) fn published<'a>(task: &TaskSpec, container: &'a ContainerSpec) -> &'a [PortMapping] {
    let bridged = task.network_mode == NetworkMode::Bridge && !container.docker.disable_networking;
    if bridged { &container.ports } else { &[] }
}

/// Fails if an engine for this system cannot give what the container asks for.
pub(super) fn refuse_unsupported_by_os(
    task: &TaskSpec,
    container: &ContainerSpec,
    os: OsType,
) -> Result<(), Error> {
    match os {
        OsType::Linux => Ok(()),
        OsType::Windows => windows::refuse_linux_fields(task, container),
    }
}

pub(super) fn request(context: &Context, facts: &RequestInputs) -> Result<ContainerCreateBody, Error> {
    let (task, container) = (&*context.spec, supported(context)?);
    refuse_unsupported_by_os(task, container, facts.os)?;
    let options = &container.docker;
    let mut host = engine_options(context, container, facts);
    limit_cpu(&mut host, task, container, facts);
    limit_memory(&mut host, task, container, facts.os)?;
    host.security_opt = list(security_options(&options.security_options, facts.os)?);
    mount(&mut host, context, container, facts)?;
    host.device_requests = gpus(container, &context.injected.gpus)?;
    host.port_bindings = port_bindings(published(task, container), facts);
    let mut exposed: Vec<_> = host.port_bindings.iter().flat_map(HashMap::keys).cloned().collect();
    exposed.sort_unstable();

    let mut variables = environment(context, container, facts.image_sets_region);
    let (entrypoint, cmd) = match container.image_kind() {
        ImageKind::Ordinary => (container.entry_point.clone(), container.command.clone()),
        ImageKind::Toolbox => {
            // The image finds its libraries by this.
            variables.remove("LD_LIBRARY_PATH");
            (vec![toolbox_image::EXECUTABLE.to_owned()], toolbox::container_arguments(container))
        }
        ImageKind::Host => return Err(Error::Unsupported("a host process is not run by Docker".to_owned())),
    };
    let mut labels = with_owner_labels(&options.labels, facts.agent_id, context);
    let ecs = [
        ("task-arn", context.task_arn.clone()),
        ("container-name", container.name.clone()),
        ("task-definition-family", task.family.clone()),
        ("task-definition-version", task.revision.to_string()),
        ("cluster", context.cluster.clone()),
    ];
    labels.extend(ecs.map(|(name, value)| (format!("com.amazonaws.ecs.{name}"), value)));
    Ok(ContainerCreateBody {
        image: Some(facts.image.to_owned()),
        entrypoint: list(entrypoint),
        cmd: list(cmd),
        env: list(variables.iter().map(|(name, value)| format!("{name}={value}"))),
        working_dir: container.working_directory.as_deref().map(|directory| path(facts.os, directory)),
        labels: Some(labels),
        hostname: options.hostname.clone().filter(|_| !pause::joins_network(task, container)),
        user: options.user.clone(),
        network_disabled: flag(options.disable_networking),
        open_stdin: flag(options.interactive),
        tty: flag(options.terminal),
        exposed_ports: list(exposed),
        // The agent runs the task's check itself, and ECS ignores the image's.
        healthcheck: Some(HealthConfig { test: Some(vec!["NONE".to_owned()]), ..Default::default() }),
        host_config: Some(host),
        ..Default::default()
    })
}

fn engine_options(context: &Context, container: &ContainerSpec, facts: &RequestInputs) -> HostConfig {
    let (task, options) = (&context.spec, &container.docker);
    let sibling = |name: &str| scoped_name(facts.agent_id, context, name);
    let shared = format!("container:{}", sibling(pause::NAME));
    // Docker refuses network settings on a container that joins another's network.
    let own_network = !pause::joins_network(task, container);
    let network_mode = match (task.network_mode, facts.os) {
        (NetworkMode::Awsvpc, _) if !own_network => Some(&*shared),
        (NetworkMode::None | NetworkMode::Awsvpc, _) => Some("none"),
        (NetworkMode::Host, _) => Some("host"),
        (NetworkMode::Bridge, OsType::Linux) => Some("bridge"),
        // Windows calls its default network `nat`, and has no bridge.
        (NetworkMode::Bridge, OsType::Windows) => None,
    };
    let ipc_mode = match task.ipc_mode {
        Namespace::Host => Some("host"),
        Namespace::None => Some("none"),
        Namespace::Task => Some(&*shared),
        Namespace::Private => (container.name == pause::NAME).then_some("shareable"),
    };
    let pid_mode = match task.pid_mode {
        Namespace::Host => Some("host"),
        Namespace::Task => Some(&*shared),
        Namespace::Private | Namespace::None => None,
    };
    HostConfig {
        network_mode: network_mode.map(str::to_owned),
        ipc_mode: ipc_mode.map(str::to_owned),
        pid_mode: pid_mode.map(str::to_owned),
        cgroup_parent: facts.cgroup_parent.map(str::to_owned),
        links: list(
            container.links.iter().map(|link| format!("{}:{}", sibling(&link.container), link.alias)),
        ),
        volumes_from: list(
            container.volumes_from.iter().map(|from| sibling(&from.container) + access(from.read_only)),
        ),
        log_config: output::log_config(context, container, facts.log_defaults),
        privileged: flag(options.privileged),
        readonly_rootfs: flag(options.read_only_root),
        init: flag(options.init),
        dns: list(options.dns_servers.clone()).filter(|_| own_network),
        dns_search: list(options.dns_search_domains.clone()).filter(|_| own_network),
        extra_hosts: list(options.extra_hosts.iter().map(|host| format!("{}:{}", host.name, host.address)))
            .filter(|_| own_network),
        ulimits: list(options.ulimits.iter().map(|limit| ResourcesUlimits {
            name: Some(limit.name.clone()),
            soft: Some(limit.soft),
            hard: Some(limit.hard),
        })),
        sysctls: table(
            options.sysctls.clone().into_iter().filter(|(name, _)| !pause::takes_sysctl(task, name)),
        ),
        cap_add: list(options.add_capabilities.clone()),
        cap_drop: list(options.drop_capabilities.clone()),
        devices: list(options.devices.iter().map(|device| DeviceMapping {
            path_on_host: Some(device.host_path.clone()),
            path_in_container: Some(device.container_path.clone()),
            cgroup_permissions: Some(device.permissions.clone()),
        })),
        tmpfs: table(options.tmpfs.iter().map(|tmpfs| {
            let size = [format!("size={}m", tmpfs.size.0)];
            (tmpfs.path.clone(), [&tmpfs.options[..], &size].concat().join(","))
        })),
        shm_size: options.shared_memory.filter(|_| task.ipc_mode != Namespace::Task).map(Mebibytes::bytes),
        ..Default::default()
    }
}

fn security_options(written: &[String], os: OsType) -> Result<Vec<String>, Error> {
    written.iter().map(|option| windows::security_option(option, os)).collect()
}

/// Returns what `docker run --gpus device=...` sends.
fn gpus(container: &ContainerSpec, ids: &[String]) -> Result<Option<Vec<DeviceRequest>>, Error> {
    if ids.len() != container.gpus as usize {
        let (asked, given) = (container.gpus, ids.len());
        return Err(Error::Unsupported(format!("it asks for {asked} GPUs, and was given {given}")));
    }
    let capabilities = Some(vec![vec!["gpu".to_owned()]]);
    Ok(list(ids.to_vec())
        .map(|ids| vec![DeviceRequest { device_ids: Some(ids), capabilities, ..Default::default() }]))
}

fn limit_cpu(host: &mut HostConfig, task: &TaskSpec, container: &ContainerSpec, facts: &RequestInputs) {
    match facts.os {
        OsType::Linux => {
            let has_cgroup = facts.cgroup_parent.is_some();
            host.cpu_shares =
                Some(if has_cgroup { cpu_shares(container.cpu) } else { share_of_task_cpu(task, container) });
            host.nano_cpus = cpu_cap(task, facts.processors);
        }
        OsType::Windows => {
            let (own, processors) = (i64::from(container.cpu.0), i64::from(facts.processors.max(1)));
            let cap = task.cpu.filter(|&cpu| cpu > CpuUnits(0)).map(|cpu| i64::from(cpu.0));
            let units = cap.map_or(own, |cap| if own == 0 { cap } else { own.min(cap) });
            host.cpu_percent = (units > 0).then(|| (units * 100 / (processors * 1024)).clamp(1, 100));
        }
    }
}

/// Returns the shares of a container that competes with those of other tasks, so that a task's add up to its
/// `cpu`.
fn share_of_task_cpu(task: &TaskSpec, container: &ContainerSpec) -> i64 {
    let own = cpu_shares(container.cpu);
    let Some(whole) = task.cpu.filter(|&cpu| cpu > CpuUnits(0)) else { return own };
    let all: i64 = task.containers.iter().map(|sibling| cpu_shares(sibling.cpu)).sum();
    (cpu_shares(whole) * own / all.max(own)).max(2)
}

fn limit_memory(
    host: &mut HostConfig,
    task: &TaskSpec,
    container: &ContainerSpec,
    os: OsType,
) -> Result<(), Error> {
    let set = |size: Option<Mebibytes>| size.filter(|size| size.0 > 0);
    if let (Some(own), Some(cap)) = (set(container.memory), set(task.memory))
        && own > cap
    {
        return Err(Error::Refused(format!("memory of {} MiB is more than the task's {} MiB", own.0, cap.0)));
    }
    let floor = match os {
        OsType::Linux => Mebibytes(6),
        OsType::Windows => Mebibytes(256),
    };
    let limit = set(container.memory).or(set(task.memory)).map(|size| size.max(floor).bytes());
    host.memory = limit;
    if os == OsType::Linux {
        let reservation = set(container.memory_reservation).map(|size| size.max(floor).bytes());
        host.memory_reservation = reservation.map(|bytes| bytes.min(limit.unwrap_or(bytes)));
        // Docker counts memory and swap together. As on ECS, swappiness needs `maxSwap`.
        let options = &container.docker;
        host.memory_swap = limit.zip(options.max_swap).map(|(limit, swap)| limit + swap.bytes());
        host.memory_swappiness = options.max_swap.and(options.swappiness).map(i64::from);
    }
    Ok(())
}

/// The engine makes a missing volume as it mounts it, which saves a call for each.
fn mount(
    host: &mut HostConfig,
    context: &Context,
    container: &ContainerSpec,
    &RequestInputs { agent_id, os, efs, .. }: &RequestInputs,
) -> Result<(), Error> {
    for point in &container.mounts {
        let target = path(os, &point.path);
        let volume = context.spec.volumes.iter().find(|volume| volume.name == point.volume);
        let volume =
            volume.ok_or_else(|| Error::Refused(format!("the task has no volume {}", point.volume)))?;
        let (name, options) = match &volume.source {
            VolumeSource::Efs { .. } => {
                host.mounts.get_or_insert_default().push(Mount {
                    typ: Some(MountType::BIND),
                    source: efs.get(&volume.name).cloned(),
                    target: Some(target),
                    read_only: flag(point.read_only),
                    ..Default::default()
                });
                continue;
            }
            // Unlike a mount, a bind on Linux makes a missing directory, as ECS does.
            VolumeSource::HostPath(source) => {
                let bind = format!("{}:{target}{}", path(os, source), access(point.read_only));
                host.binds.get_or_insert_default().push(bind);
                continue;
            }
            VolumeSource::Task(driver) => {
                let labels = with_owner_labels(&driver.labels, agent_id, context);
                (scoped_name(agent_id, context, &volume.name), Some(volume_options(driver, labels)))
            }
            VolumeSource::Shared { driver, autoprovision } => {
                let labels = driver.labels.clone().into_iter().collect();
                (volume.name.clone(), autoprovision.then(|| volume_options(driver, labels)))
            }
        };
        host.mounts.get_or_insert_default().push(Mount {
            typ: Some(MountType::VOLUME),
            source: Some(name),
            target: Some(target),
            read_only: flag(point.read_only),
            volume_options: options,
            ..Default::default()
        });
    }
    Ok(())
}

fn path(os: OsType, written: &str) -> String {
    match os {
        OsType::Linux => written.to_owned(),
        OsType::Windows => windows::path(written),
    }
}

fn volume_options(driver: &VolumeDriver, labels: HashMap<String, String>) -> MountVolumeOptions {
    let name = Some(driver.name.clone().unwrap_or_else(|| "local".to_owned()));
    let driver_config = Some(MountVolumeOptionsDriverConfig { name, options: table(driver.options.clone()) });
    MountVolumeOptions { labels: table(labels), driver_config, ..Default::default() }
}

fn port_bindings(mappings: &[PortMapping], facts: &RequestInputs) -> Option<PortMap> {
    let (mut all, mut blocks) = (PortMap::new(), facts.blocks.iter().copied());
    for mapping in mappings {
        let Some(block) = mapping.host.map(PortRange::single).or_else(|| blocks.next()) else { continue };
        let is_choice = block.count() > mapping.container.count();
        for (host, port) in (block.first..=block.last).zip(mapping.container.first..=mapping.container.last) {
            let host_port = Some(if is_choice { block.to_string() } else { host.to_string() });
            let bindings = all.entry(format!("{port}/{}", mapping.protocol)).or_default();
            let host_ip = facts.host_address.map(str::to_owned);
            bindings.get_or_insert_default().push(PortBinding { host_ip, host_port });
        }
    }
    (!all.is_empty()).then_some(all)
}

/// Returns the user's labels under those by which the agent finds what is its own.
pub(super) fn with_owner_labels(
    labels: &BTreeMap<String, String>,
    agent_id: &str,
    context: &Context,
) -> HashMap<String, String> {
    let ours =
        [(AGENT_LABEL.to_owned(), agent_id.to_owned()), (TASK_LABEL.to_owned(), context.task.to_string())];
    labels.clone().into_iter().chain(ours).collect()
}

fn access(read_only: bool) -> &'static str {
    if read_only { ":ro" } else { "" }
}

/// Like `list` and `table`, this leaves out what is unset, so that the image's and the engine's defaults
/// apply.
fn flag(set: bool) -> Option<bool> {
    set.then_some(true)
}

fn list<T>(items: impl IntoIterator<Item = T>) -> Option<Vec<T>> {
    Some(Vec::from_iter(items)).filter(|items| !items.is_empty())
}

pub(super) fn table(pairs: impl IntoIterator<Item = (String, String)>) -> Option<HashMap<String, String>> {
    Some(HashMap::from_iter(pairs)).filter(|pairs| !pairs.is_empty())
}

#[cfg(test)]
mod tests;
