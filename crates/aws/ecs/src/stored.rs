//! Converts between ECS's generated shapes and the [types that are stored](stowline_model::options).

use std::collections::BTreeMap;
use std::sync::Arc;

use stowline_model::options::{self, Percent, VpcConfiguration};
use stowline_wire::ecs::{self, AssignPublicIp};

/// A stored type holds all that a value of the type `Wire` says.
pub(crate) trait Stored<Wire> {
    fn from_wire(wire: Wire) -> Self;

    /// Returns `None` only for an enumeration's value that ECS's model no longer has.
    fn to_wire(&self) -> Option<Wire>;
}

/// Converts a member of a request.
pub(crate) fn store<Wire, T: Stored<Wire>>(member: Option<Wire>) -> Option<T> {
    member.map(T::from_wire)
}

/// Converts a member for a reply.
pub(crate) fn show<Wire, T: Stored<Wire>>(member: &Option<T>) -> Option<Wire> {
    member.as_ref()?.to_wire()
}

pub(crate) fn store_network(network: &ecs::NetworkConfiguration) -> Option<Arc<VpcConfiguration>> {
    let ecs::AwsVpcConfiguration { subnets, security_groups, assign_public_ip } =
        network.awsvpc_configuration.clone()?;
    Some(Arc::new(VpcConfiguration {
        subnets,
        security_groups: security_groups.unwrap_or_default(),
        assign_public_ip: assign_public_ip == Some(AssignPublicIp::Enabled),
    }))
}

pub(crate) fn show_network(network: &VpcConfiguration) -> ecs::NetworkConfiguration {
    let awsvpc = ecs::AwsVpcConfiguration {
        subnets: network.subnets.clone(),
        security_groups: Some(network.security_groups.clone()),
        assign_public_ip: Some(if network.assign_public_ip {
            AssignPublicIp::Enabled
        } else {
            AssignPublicIp::Disabled
        }),
    };
    ecs::NetworkConfiguration { awsvpc_configuration: Some(awsvpc) }
}

impl<Wire, T: Stored<Wire>> Stored<Vec<Wire>> for Vec<T> {
    fn from_wire(wire: Vec<Wire>) -> Self {
        wire.into_iter().map(T::from_wire).collect()
    }

    fn to_wire(&self) -> Option<Vec<Wire>> {
        Some(self.iter().filter_map(T::to_wire).collect())
    }
}

impl Stored<f64> for Percent {
    fn from_wire(wire: f64) -> Self {
        Self(wire)
    }

    fn to_wire(&self) -> Option<f64> {
        Some(self.0)
    }
}

macro_rules! stored_unchanged {
    ($($type:ty),*) => {$(
        impl Stored<$type> for $type {
            fn from_wire(wire: Self) -> Self {
                wire
            }

            fn to_wire(&self) -> Option<Self> {
                Some(self.to_owned())
            }
        }
    )*};
}

macro_rules! stored_as_text {
    ($($enumeration:ident)*) => {$(
        impl Stored<ecs::$enumeration> for String {
            fn from_wire(wire: ecs::$enumeration) -> Self {
                wire.as_str().to_owned()
            }

            fn to_wire(&self) -> Option<ecs::$enumeration> {
                ecs::$enumeration::parse(self)
            }
        }
    )*};
}

/// Pairs structures of one name. Both are built whole, so a member that ECS adds breaks the build until it is stored.
macro_rules! stored_by_member {
    ($($name:ident { $($member:ident)* })*) => {$(
        impl Stored<ecs::$name> for options::$name {
            fn from_wire(wire: ecs::$name) -> Self {
                Self { $($member: store(wire.$member),)* }
            }

            fn to_wire(&self) -> Option<ecs::$name> {
                Some(ecs::$name { $($member: show(&self.$member),)* })
            }
        }
    )*};
}

stored_unchanged!(bool, i32, String, BTreeMap<String, String>);

stored_as_text! {
    AccessType ClusterSettingName DeploymentStrategy EnvironmentFileType ExecuteCommandLogging
    GatewayConnectorHealthCheckProtocol LogDriver PlacementConstraintType PlacementStrategyType ResourceType
    ServiceConnectAccessLoggingFormat ServiceConnectContainerLogLevel ServiceConnectIncludeQueryParameters
    ServiceRevisionCleanup
}

stored_by_member! {
    ClusterSetting { name value }
    ClusterConfiguration { execute_command_configuration managed_storage_configuration }
    ExecuteCommandConfiguration { kms_key_id logging log_configuration }
    ExecuteCommandLogConfiguration {
        cloud_watch_log_group_name cloud_watch_encryption_enabled s3_bucket_name s3_encryption_enabled
        s3_key_prefix
    }
    ManagedStorageConfiguration { kms_key_id fargate_ephemeral_storage_kms_key_id }
    TaskOverride {
        container_overrides cpu memory task_role_arn execution_role_arn ephemeral_storage
        inference_accelerator_overrides
    }
    ContainerOverride {
        name command environment environment_files cpu memory memory_reservation resource_requirements
    }
    KeyValuePair { name value }
    EnvironmentFile { value r#type }
    ResourceRequirement { value r#type sharing_strategy }
    SharingStrategy { nvidia_mps }
    NvidiaMpsAllocation { memory max_compute_percent }
    InferenceAcceleratorOverride { device_name device_type }
    EphemeralStorage { size_in_gi_b }
    PlacementConstraint { r#type expression }
    PlacementStrategy { r#type field }
    DeploymentAlarms { alarm_names rollback enable }
    LinearConfiguration { step_percent step_bake_time_in_minutes }
    CanaryConfiguration { canary_percent canary_bake_time_in_minutes }
    DeploymentEarlySuccessCriteria { enable healthy_percent source_service_revision_cleanup }
    LoadBalancer { target_group_arn load_balancer_name container_name container_port advanced_configuration }
    AdvancedConfiguration { alternate_target_group_arn production_listener_rule test_listener_rule role_arn }
    ServiceRegistry { registry_arn port container_name container_port }
    ServiceConnectConfiguration {
        enabled namespace services log_configuration access_log_configuration container_configurations
    }
    ServiceConnectService { port_name discovery_name client_aliases ingress_port_override timeout tls }
    ServiceConnectClientAlias { port dns_name test_traffic_rules }
    ServiceConnectTestTrafficRules { header }
    ServiceConnectTestTrafficHeaderRules { name value }
    ServiceConnectTestTrafficHeaderMatchRules { exact }
    TimeoutConfiguration { idle_timeout_seconds per_request_timeout_seconds }
    ServiceConnectTlsConfiguration { issuer_certificate_authority kms_key role_arn }
    ServiceConnectTlsCertificateAuthority { aws_pca_authority_arn }
    LogConfiguration { log_driver options secret_options }
    Secret { name value_from }
    ServiceConnectAccessLogConfiguration { format include_query_parameters }
    ServiceConnectContainerConfiguration { log_level }
    VpcLatticeConfiguration { role_arn target_group_arn port_name advanced_configuration }
    VpcLatticeAdvancedConfiguration { alternate_target_group_arn production_listener_rule test_listener_rule }
    GatewayConnector { port_name health_check filters deregistration_delay }
    GatewayConnectorHealthCheck {
        health_check_protocol health_check_port health_check_path health_check_timeout_seconds
        health_check_interval_seconds healthy_threshold_count unhealthy_threshold_count matcher
    }
    GatewayConnectorHealthCheckMatcher { http_code grpc_code }
    GatewayConnectorFilters { access_types }
    GatewayConnectorDeregistrationDelay { timeout_seconds }
    MonitoringConfiguration { metric_configurations }
    MetricConfiguration { metric_names resolution_seconds }
}
