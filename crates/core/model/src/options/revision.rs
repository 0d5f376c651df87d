//! The members of a service that only a new deployment changes, and that a rollback restores.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::VpcConfiguration;

optional_members! {
    /// A list here is never empty, since a request clears a list by giving an empty one.
    RevisionOptions {
        network: Arc<VpcConfiguration>,
        platform_version: String,
        load_balancers: Vec<LoadBalancer>,
        service_registries: Vec<ServiceRegistry>,
        service_connect_configuration: ServiceConnectConfiguration,
        vpc_lattice_configurations: Vec<VpcLatticeConfiguration>,
        gateway_connectors: Vec<GatewayConnector>,
        monitoring: MonitoringConfiguration,
    }

    LoadBalancer {
        target_group_arn: String,
        load_balancer_name: String,
        container_name: String,
        container_port: i32,
        advanced_configuration: AdvancedConfiguration,
    }
    AdvancedConfiguration {
        alternate_target_group_arn: String,
        production_listener_rule: String,
        test_listener_rule: String,
        role_arn: String,
    }
    ServiceRegistry { registry_arn: String, port: i32, container_name: String, container_port: i32 }

    ServiceConnectConfiguration {
        enabled: bool,
        namespace: String,
        services: Vec<ServiceConnectService>,
        log_configuration: LogConfiguration,
        access_log_configuration: ServiceConnectAccessLogConfiguration,
        container_configurations: Vec<ServiceConnectContainerConfiguration>,
    }
    ServiceConnectService {
        port_name: String,
        discovery_name: String,
        client_aliases: Vec<ServiceConnectClientAlias>,
        ingress_port_override: i32,
        timeout: TimeoutConfiguration,
        tls: ServiceConnectTlsConfiguration,
    }
    ServiceConnectClientAlias { port: i32, dns_name: String, test_traffic_rules: ServiceConnectTestTrafficRules }
    ServiceConnectTestTrafficRules { header: ServiceConnectTestTrafficHeaderRules }
    ServiceConnectTestTrafficHeaderRules { name: String, value: ServiceConnectTestTrafficHeaderMatchRules }
    ServiceConnectTestTrafficHeaderMatchRules { exact: String }
    TimeoutConfiguration { idle_timeout_seconds: i32, per_request_timeout_seconds: i32 }
    ServiceConnectTlsConfiguration {
        issuer_certificate_authority: ServiceConnectTlsCertificateAuthority,
        kms_key: String,
        role_arn: String,
    }
    ServiceConnectTlsCertificateAuthority { aws_pca_authority_arn: String }
    LogConfiguration { log_driver: String, options: BTreeMap<String, String>, secret_options: Vec<Secret> }
    Secret { name: String, value_from: String }
    ServiceConnectAccessLogConfiguration { format: String, include_query_parameters: String }
    ServiceConnectContainerConfiguration { log_level: String }

    VpcLatticeConfiguration {
        role_arn: String,
        target_group_arn: String,
        port_name: String,
        advanced_configuration: VpcLatticeAdvancedConfiguration,
    }
    VpcLatticeAdvancedConfiguration {
        alternate_target_group_arn: String,
        production_listener_rule: String,
        test_listener_rule: String,
    }

    GatewayConnector {
        port_name: String,
        health_check: GatewayConnectorHealthCheck,
        filters: GatewayConnectorFilters,
        deregistration_delay: GatewayConnectorDeregistrationDelay,
    }
    GatewayConnectorHealthCheck {
        health_check_protocol: String,
        health_check_port: i32,
        health_check_path: String,
        health_check_timeout_seconds: i32,
        health_check_interval_seconds: i32,
        healthy_threshold_count: i32,
        unhealthy_threshold_count: i32,
        matcher: GatewayConnectorHealthCheckMatcher,
    }
    GatewayConnectorHealthCheckMatcher { http_code: String, grpc_code: String }
    GatewayConnectorFilters { access_types: Vec<String> }
    GatewayConnectorDeregistrationDelay { timeout_seconds: i32 }

    MonitoringConfiguration { metric_configurations: Vec<MetricConfiguration> }
    MetricConfiguration { metric_names: Vec<String>, resolution_seconds: i32 }
}
