//! The capabilities that a node must advertise to run a task.

use std::collections::{BTreeMap, BTreeSet};

use stowline_model::attribute::capability;
use stowline_model::firelens::Kind;
use stowline_model::spec::{ContainerSpec, ImageKind, Namespace, NetworkMode, TaskSpec, VolumeSource};
use stowline_wire::ecs::TaskDefinition;

use crate::fields::container_only_settings;
use crate::members::{is_in_secrets_manager, list};

/// Returns the capabilities' names, sorted and without repeats. `spec` must have been made from `definition`.
pub(crate) fn required(definition: &TaskDefinition, spec: &TaskSpec) -> Vec<String> {
    let mut names = BTreeSet::new();
    let shares = |namespace| namespace == Namespace::Task;
    let task = [
        (capability::TASK_NETWORK, spec.network_mode == NetworkMode::Awsvpc),
        (capability::NAMESPACE_SHARING, shares(spec.pid_mode) || shares(spec.ipc_mode)),
        (
            capability::EFS,
            spec.volumes.iter().any(|volume| matches!(volume.source, VolumeSource::Efs { .. })),
        ),
    ];
    names.extend(wanted(task).map(str::to_owned));

    for (written, container) in list(&definition.container_definitions).iter().zip(&spec.containers) {
        names.extend(agent_capabilities(container));
        let needs_docker = match container.image_kind() {
            ImageKind::Ordinary => true,
            ImageKind::Toolbox => {
                spec.network_mode == NetworkMode::None
                    || spec.ipc_mode == Namespace::None
                    || !container_only_settings(written).is_empty()
            }
            ImageKind::Host => false,
        };
        if needs_docker {
            names.extend(docker_capabilities(container, spec.network_mode));
        }
    }
    names.into_iter().collect()
}

fn wanted<T>(candidates: impl IntoIterator<Item = (T, bool)>) -> impl Iterator<Item = T> {
    candidates.into_iter().filter_map(|(candidate, wanted)| wanted.then_some(candidate))
}

fn agent_capabilities(container: &ContainerSpec) -> impl Iterator<Item = String> {
    let timed = container.start_timeout_seconds.or(container.stop_timeout_seconds).is_some();
    let any = |secrets: &BTreeMap<String, String>, managed: bool| {
        secrets.values().any(|source| is_in_secrets_manager(source) == managed)
    };
    let logs_with = |managed| container.log.as_ref().is_some_and(|log| any(&log.secret_options, managed));
    wanted([
        (capability::HOST_PROCESSES, container.image_kind() == ImageKind::Host),
        (capability::CONTAINER_ORDERING, timed || !container.depends_on.is_empty()),
        (capability::HEALTH_CHECK, container.health_check.is_some()),
        (capability::RESTART_POLICY, container.restart_policy.is_some()),
        (capability::SECRETS_MANAGER_SECRETS, any(&container.secrets, true)),
        (capability::SSM_SECRETS, any(&container.secrets, false)),
        (capability::SECRETS_MANAGER_LOG_SECRETS, logs_with(true)),
        (capability::SSM_LOG_SECRETS, logs_with(false)),
        (capability::REGISTRY_SECRETS, container.repository_credentials.is_some()),
    ])
    .map(str::to_owned)
    .chain(container.log.as_ref().map(|log| capability::logging_driver(&log.driver)))
}

fn docker_capabilities(container: &ContainerSpec, network_mode: NetworkMode) -> impl Iterator<Item = String> {
    let docker = &container.docker;
    let router = container.firelens.as_ref().map(|router| router.kind);
    let names = wanted([
        (capability::DOCKER, true),
        (capability::FLUENT_BIT, router == Some(Kind::Fluentbit)),
        (capability::FLUENTD, router == Some(Kind::Fluentd)),
        (capability::PRIVILEGED, docker.privileged),
        (capability::PORT_RANGE, container.ports.iter().any(|mapping| mapping.container.count() > 1)),
    ]);
    let resolves = !docker.dns_servers.is_empty() || !docker.dns_search_domains.is_empty();
    let health_check = container.health_check.as_ref();
    let api_levels = wanted([
        (17, docker.user.is_some() || container.working_directory.is_some() || resolves),
        (18, network_mode == NetworkMode::Awsvpc || !docker.labels.is_empty() || !docker.ulimits.is_empty()),
        (19, container.log.is_some()),
        (21, container.memory_reservation.is_some()),
        (24, health_check.is_some()),
        (25, docker.init),
        (29, health_check.is_some_and(|check| check.start_period_seconds > 0)),
    ]);
    names.map(str::to_owned).chain(api_levels.map(capability::docker_api))
}
