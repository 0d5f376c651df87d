//! Registration: a request becomes the definition that is stored and described.
//!
//! Terraform sees any value that was added, dropped or reordered as a permanent difference, except
//! the defaults filled in here. Everything else is echoed exactly.

use stowline_wire::ecs::{
    Attribute, ContainerDefinition, NetworkMode, RegisterTaskDefinitionRequest, Tag, TaskDefinition,
    TransportProtocol,
};

use crate::members::given;
use crate::{Invalid, capabilities, compatibility, size, spec, validate, validate_tags};

const MAX_DEFINITION_BYTES: usize = 64 * 1024;

#[derive(Debug, Clone, PartialEq)]
pub struct Normalised {
    /// The definition, without what only a server knows: ARN, revision, status, and when and by whom it was
    /// registered.
    pub definition: TaskDefinition,
    pub tags: Vec<Tag>,
}

/// Moves the members that a request and a definition have in common.
macro_rules! shared_members {
    ($from:expr => $to:ident) => {{
        let from = $from;
        $to {
            family: from.family,
            task_role_arn: from.task_role_arn,
            execution_role_arn: from.execution_role_arn,
            network_mode: from.network_mode,
            container_definitions: from.container_definitions,
            volumes: from.volumes,
            placement_constraints: from.placement_constraints,
            requires_compatibilities: from.requires_compatibilities,
            cpu: from.cpu,
            memory: from.memory,
            pid_mode: from.pid_mode,
            ipc_mode: from.ipc_mode,
            proxy_configuration: from.proxy_configuration,
            inference_accelerators: from.inference_accelerators,
            ephemeral_storage: from.ephemeral_storage,
            runtime_platform: from.runtime_platform,
            enable_fault_injection: from.enable_fault_injection,
            trusted_execution_configuration: from.trusted_execution_configuration,
            ..$to::default()
        }
    }};
}

impl Normalised {
    /// Returns a request that registers the same definition. Normalising it changes nothing.
    pub fn to_request(&self) -> RegisterTaskDefinitionRequest {
        let mut request = shared_members!(self.definition.clone() => RegisterTaskDefinitionRequest);
        // ECS refuses an empty list of tags.
        request.tags = Some(self.tags.clone()).filter(|tags| !tags.is_empty());
        request
    }

    /// Fills in the request's defaults without validating it.
    pub fn draft(mut request: RegisterTaskDefinitionRequest) -> Self {
        let tags = request.tags.take().unwrap_or_default();
        let mut definition = shared_members!(request => TaskDefinition);
        for volume in definition.volumes.get_or_insert_default() {
            if let Some(efs) = &mut volume.efs_volume_configuration {
                efs.root_directory.get_or_insert_with(|| "/".to_owned());
            }
        }
        definition.placement_constraints.get_or_insert_default();
        if let Some(units) = size::cpu(&definition.cpu) {
            definition.cpu = Some(units.0.to_string());
        }
        if let Some(mebibytes) = size::memory(&definition.memory) {
            definition.memory = Some(mebibytes.0.to_string());
        }
        let network_mode = definition.network_mode.unwrap_or(NetworkMode::Bridge);
        for container in definition.container_definitions.iter_mut().flatten() {
            fill_container(container, network_mode);
        }
        Self { definition, tags }
    }
}

/// Checks every rule and fills in ECS's defaults. The error list is never empty.
pub fn normalise(request: RegisterTaskDefinitionRequest) -> Result<Normalised, Vec<Invalid>> {
    let Normalised { mut definition, tags } = Normalised::draft(request);

    // The size includes the defaults, so that what is described can be registered again. It is checked first,
    // because it bounds the work of every other rule.
    let bytes = serde_json::to_vec(&definition).map_or(0, |json| json.len());
    if bytes > MAX_DEFINITION_BYTES {
        let rule = format!("Actual length: '{bytes}'. Max allowed length is '{MAX_DEFINITION_BYTES}' bytes.");
        return Err(vec![Invalid::new("", format!("{rule} The task definition is too large."))]);
    }
    let mut found = validate::definition(&definition);
    found.extend(validate_tags(&tags).err());
    if !found.is_empty() {
        return Err(found);
    }

    let attributes: Vec<_> = capabilities::required(&definition, &spec::task(&definition))
        .into_iter()
        .filter(|name| !name.starts_with("stowline."))
        .map(|name| Attribute { name: Some(name), ..Attribute::default() })
        .collect();
    definition.requires_attributes = Some(attributes).filter(|attributes| !attributes.is_empty());
    definition.compatibilities = Some(compatibility::launch_types(&definition));
    Ok(Normalised { definition, tags })
}

fn fill_container(container: &mut ContainerDefinition, network_mode: NetworkMode) {
    container.cpu.get_or_insert(0);
    container.essential.get_or_insert(true);
    container.environment.get_or_insert_default();
    container.mount_points.get_or_insert_default();
    container.volumes_from.get_or_insert_default();
    container.system_controls.get_or_insert_default();
    for mapping in container.port_mappings.get_or_insert_default() {
        mapping.protocol.get_or_insert(TransportProtocol::Tcp);
        if given(&mapping.container_port_range).is_none() && mapping.host_port.unwrap_or(0) == 0 {
            match network_mode {
                NetworkMode::Bridge => mapping.host_port = Some(0),
                NetworkMode::Awsvpc => mapping.host_port = mapping.container_port,
                // Terraform does not forgive a host port that it did not send.
                NetworkMode::Host | NetworkMode::None => {}
            }
        }
    }
    if let Some(check) = &mut container.health_check {
        check.interval.get_or_insert(spec::HEALTH_INTERVAL_SECONDS);
        check.timeout.get_or_insert(spec::HEALTH_TIMEOUT_SECONDS);
        check.retries.get_or_insert(spec::HEALTH_RETRIES);
    }
}
