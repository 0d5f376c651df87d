//! The pause container, which holds the namespaces that a task's containers share.
//!
//! It is written as a task of one toolbox container, so that it is named, mapped and read like any other.

use std::sync::Arc;

use stowline_model::resources::CpuUnits;
use stowline_model::spec::{
    ContainerSpec, DockerOptions, LogConfiguration, Namespace, NetworkMode, PortMapping, TOOLBOX_IMAGE,
    TaskSpec,
};

use crate::{Context, Injected};

/// ECS's name for the pause container, which no task definition can use.
pub(super) const NAME: &str = "~internal~ecs~pause";

/// Returns whether the container uses the pause container's network.
pub(in crate::docker) fn joins_network(task: &TaskSpec, container: &ContainerSpec) -> bool {
    task.network_mode == NetworkMode::Awsvpc && !container.docker.disable_networking
}

/// Returns whether a sysctl belongs to a namespace that the task shares.
pub(super) fn takes_sysctl(task: &TaskSpec, name: &str) -> bool {
    let is_ipc = ["kernel.msg", "kernel.sem", "kernel.shm", "fs.mqueue."]
        .iter()
        .any(|prefix| name.starts_with(prefix));
    (task.network_mode == NetworkMode::Awsvpc && name.starts_with("net."))
        || (task.ipc_mode == Namespace::Task && is_ipc)
}

/// Returns a member's ports as they are published: the node picks every host port.
pub(in crate::docker) fn dynamic(ports: &[PortMapping]) -> Vec<PortMapping> {
    ports.iter().map(|&port| PortMapping { host: None, ..port }).collect()
}

/// Returns the context of the task's pause container. Where containers disagree on a setting, the last in the
/// definition wins.
pub(in crate::docker) fn context(member: &Context) -> Context {
    let task = &*member.spec;
    let mut ports = Vec::new();
    let mut own = DockerOptions {
        user: Some("65534:65534".to_owned()),
        read_only_root: true,
        drop_capabilities: vec!["ALL".to_owned()],
        security_options: vec!["no-new-privileges".to_owned()],
        ..DockerOptions::default()
    };
    for container in &task.containers {
        let options = &container.docker;
        own.sysctls.extend(options.sysctls.clone().into_iter().filter(|(name, _)| takes_sysctl(task, name)));
        if task.ipc_mode == Namespace::Task {
            own.shared_memory = own.shared_memory.max(options.shared_memory);
        }
        if joins_network(task, container) {
            own.hostname = options.hostname.clone().or(own.hostname);
            add_new(&mut own.dns_servers, &options.dns_servers);
            add_new(&mut own.dns_search_domains, &options.dns_search_domains);
            add_new(&mut own.extra_hosts, &options.extra_hosts);
            if task.publishes(container) {
                add_new(&mut ports, &dynamic(&container.ports));
            }
        }
    }
    let (options, secret_options) = Default::default();
    let pause = ContainerSpec {
        name: NAME.to_owned(),
        image: TOOLBOX_IMAGE.to_owned(),
        // With the least shares, it could take long to start on a busy node.
        cpu: CpuUnits(1024),
        ports,
        log: Some(LogConfiguration { driver: "none".to_owned(), options, secret_options }),
        docker: own,
        ..ContainerSpec::default()
    };
    let spec = TaskSpec {
        family: task.family.clone(),
        revision: task.revision,
        network_mode: match task.network_mode {
            NetworkMode::Awsvpc => NetworkMode::Bridge,
            NetworkMode::Bridge | NetworkMode::Host | NetworkMode::None => NetworkMode::None,
        },
        containers: vec![pause],
        ..TaskSpec::default()
    };
    Context { spec: Arc::new(spec), index: 0, injected: Injected::default(), ..member.clone() }
}

fn add_new<T: Clone + PartialEq>(all: &mut Vec<T>, items: &[T]) {
    for item in items {
        if !all.contains(item) {
            all.push(item.clone());
        }
    }
}
