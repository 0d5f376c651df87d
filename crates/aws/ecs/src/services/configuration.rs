//! A service as its requests describe it: defaults, partial updates and validation.

use std::sync::Arc;

use stowline_gateway::ApiError;
use stowline_gateway::input::{from_document, present, to_document};
use stowline_model::rules::Rules;
use stowline_model::service::{OnFailure, Scheduling, Service, Settings, TagSource, Template, Threshold};
use stowline_wire::ecs::{
    self, AvailabilityZoneRebalancing as Rebalancing, DeploymentConfiguration, DeploymentStrategy,
    LaunchType, PropagateTags, SchedulingStrategy, ThresholdType,
};

use crate::render::Echo;
use crate::{capacity, launch};

#[derive(Clone)]
pub(super) struct Configuration {
    /// The members that change in place. The others are absent.
    pub(super) own: ecs::CreateServiceRequest,
    /// The members that only a new deployment changes, and that a rollback restores.
    pub(super) revision: ecs::ServiceRevision,
    /// A request named `minimumHealthyPercent`, which is otherwise filled in.
    minimum_is_given: bool,
}

/// Replaces a value that a request gives.
fn set<T>(value: &mut Option<T>, given: Option<T>) {
    if given.is_some() {
        *value = given;
    }
}

/// An empty list clears the value, and is then the same as none.
fn set_list<T>(value: &mut Option<Vec<T>>, given: Option<Vec<T>>) {
    if let Some(given) = given {
        *value = (!given.is_empty()).then_some(given);
    }
}

/// Terraform sends only the members that have changed.
fn merge(into: &mut DeploymentConfiguration, given: DeploymentConfiguration) {
    set(&mut into.deployment_circuit_breaker, given.deployment_circuit_breaker);
    set(&mut into.maximum_percent, given.maximum_percent);
    set(&mut into.minimum_healthy_percent, given.minimum_healthy_percent);
    set(&mut into.alarms, given.alarms);
    set(&mut into.strategy, given.strategy);
    set(&mut into.bake_time_in_minutes, given.bake_time_in_minutes);
    set(&mut into.linear_configuration, given.linear_configuration);
    set(&mut into.canary_configuration, given.canary_configuration);
    set(&mut into.early_success_criteria, given.early_success_criteria);
}

fn whole(value: Option<i32>, member: &str) -> Result<u32, ApiError> {
    u32::try_from(value.unwrap_or(0)).map_err(|_| ApiError::invalid(format!("{member} cannot be negative.")))
}

fn threshold(given: Option<&ecs::ThresholdConfiguration>) -> Result<Threshold, ApiError> {
    let Some(given) = given else { return Ok(Threshold::default()) };
    let (Some(kind), Some(value)) = (given.r#type, given.value) else {
        return Err(ApiError::invalid("thresholdConfiguration needs both a type and a value."));
    };
    match (kind, u32::try_from(value)) {
        (ThresholdType::Count, Ok(count @ 1..)) => Ok(Threshold::Count(count)),
        (ThresholdType::BoundedPercent, Ok(percent @ 1..=100)) => Ok(Threshold::BoundedPercent(percent)),
        (ThresholdType::UnboundedPercent, Ok(percent @ 1..=100)) => Ok(Threshold::UnboundedPercent(percent)),
        _ => Err(ApiError::invalid(format!(
            "thresholdConfiguration has the value {value}, but a count must be at least 1 and a percentage from 1 to 100."
        ))),
    }
}

/// Whether a deployment's tasks publish every mapped port on their nodes.
pub(crate) fn is_public(template: &Template) -> bool {
    let network =
        from_document::<ecs::ServiceRevision>(&template.details).ok().and_then(|it| it.network_configuration);
    launch::is_public(network.as_ref())
}

impl Configuration {
    pub(super) fn new(
        request: ecs::CreateServiceRequest,
        strategy: Vec<ecs::CapacityProviderStrategyItem>,
    ) -> Result<Self, ApiError> {
        let scheduling = request.scheduling_strategy.unwrap_or(SchedulingStrategy::Replica);
        let daemon = scheduling == SchedulingStrategy::Daemon;
        if !daemon && request.desired_count.is_none() {
            return Err(ApiError::invalid("DesiredCount is missing: a REPLICA service needs desiredCount."));
        }
        let own = ecs::CreateServiceRequest {
            scheduling_strategy: Some(scheduling),
            role: present(request.role),
            deployment_configuration: Some(DeploymentConfiguration {
                deployment_circuit_breaker: Some(ecs::DeploymentCircuitBreaker {
                    enable: Some(false),
                    rollback: Some(false),
                    ..Default::default()
                }),
                minimum_healthy_percent: Some(if daemon { 0 } else { 100 }),
                maximum_percent: Some(if daemon { 100 } else { 200 }),
                strategy: Some(DeploymentStrategy::Rolling),
                bake_time_in_minutes: Some(0),
                ..Default::default()
            }),
            availability_zone_rebalancing: Some(Rebalancing::Enabled),
            health_check_grace_period_seconds: Some(0),
            enable_ecs_managed_tags: Some(false),
            enable_execute_command: Some(false),
            propagate_tags: Some(PropagateTags::None),
            ..Default::default()
        };
        let launch_type = request.launch_type.or(Some(LaunchType::Ec2));
        let revision = ecs::ServiceRevision { launch_type, ..Default::default() };
        Self { own, revision, minimum_is_given: false }.changed(ecs::UpdateServiceRequest {
            desired_count: request.desired_count,
            capacity_provider_strategy: Some(strategy),
            deployment_configuration: request.deployment_configuration,
            availability_zone_rebalancing: request.availability_zone_rebalancing,
            network_configuration: request.network_configuration,
            placement_constraints: request.placement_constraints,
            placement_strategy: request.placement_strategy,
            platform_version: request.platform_version,
            health_check_grace_period_seconds: request.health_check_grace_period_seconds,
            enable_execute_command: request.enable_execute_command,
            enable_ecs_managed_tags: request.enable_ecs_managed_tags,
            load_balancers: request.load_balancers,
            propagate_tags: request.propagate_tags,
            service_registries: request.service_registries,
            service_connect_configuration: request.service_connect_configuration,
            vpc_lattice_configurations: request.vpc_lattice_configurations,
            gateway_connectors: request.gateway_connectors,
            monitoring: request.monitoring,
            ..Default::default()
        })
    }

    pub(super) fn of(service: &Service) -> Result<Self, ApiError> {
        let mut own: ecs::CreateServiceRequest = from_document(&service.settings.details)?;
        // A rollback has brought back what the earlier tasks were launched with.
        if let Some(restored) = &service.primary.settings {
            let restored: ecs::CreateServiceRequest = from_document(&restored.details)?;
            own.placement_constraints = restored.placement_constraints;
            own.placement_strategy = restored.placement_strategy;
            own.propagate_tags = restored.propagate_tags;
            own.enable_ecs_managed_tags = restored.enable_ecs_managed_tags;
            own.enable_execute_command = restored.enable_execute_command;
        }
        let revision = from_document(&service.primary.template.details)?;
        Ok(Self { own, revision, minimum_is_given: service.settings.minimum_is_given })
    }

    pub(super) fn scheduling(&self) -> Scheduling {
        match self.own.scheduling_strategy {
            Some(SchedulingStrategy::Daemon) => Scheduling::Daemon,
            Some(SchedulingStrategy::Replica) | None => Scheduling::Replica,
        }
    }

    pub(super) fn changed(mut self, request: ecs::UpdateServiceRequest) -> Result<Self, ApiError> {
        let percentages = request.deployment_configuration.as_ref();
        self.minimum_is_given |= percentages.is_some_and(|it| it.minimum_healthy_percent.is_some());
        let (own, revision) = (&mut self.own, &mut self.revision);
        let deployment = own.deployment_configuration.get_or_insert_default();
        merge(deployment, request.deployment_configuration.unwrap_or_default());
        // Moving a task takes room above the desired count.
        if deployment.maximum_percent == Some(100) {
            if request.availability_zone_rebalancing == Some(Rebalancing::Enabled) {
                return Err(ApiError::invalid(
                    "Availability Zone Rebalancing needs a maximumPercent above 100.",
                ));
            }
            own.availability_zone_rebalancing = Some(Rebalancing::Disabled);
        }
        set(&mut own.availability_zone_rebalancing, request.availability_zone_rebalancing);
        set(&mut own.desired_count, request.desired_count);
        set(&mut own.health_check_grace_period_seconds, request.health_check_grace_period_seconds);
        set(&mut own.enable_ecs_managed_tags, request.enable_ecs_managed_tags);
        set(&mut own.enable_execute_command, request.enable_execute_command);
        set(&mut own.propagate_tags, request.propagate_tags);
        set_list(&mut own.placement_constraints, request.placement_constraints);
        set_list(&mut own.placement_strategy, request.placement_strategy);

        set_list(&mut revision.capacity_provider_strategy, request.capacity_provider_strategy);
        let by_provider = revision.capacity_provider_strategy.is_some();
        revision.launch_type = revision.launch_type.or(Some(LaunchType::Ec2)).filter(|_| !by_provider);
        if let Some(network) = request.network_configuration {
            revision.network_configuration = network.awsvpc_configuration.map(|mut awsvpc| {
                awsvpc.assign_public_ip.get_or_insert(ecs::AssignPublicIp::Disabled);
                awsvpc.security_groups.get_or_insert_default();
                ecs::NetworkConfiguration { awsvpc_configuration: Some(awsvpc) }
            });
        }
        set(&mut revision.platform_version, present(request.platform_version));
        set(&mut revision.service_connect_configuration, request.service_connect_configuration);
        set_list(&mut revision.load_balancers, request.load_balancers);
        set_list(&mut revision.service_registries, request.service_registries);
        set_list(&mut revision.vpc_lattice_configurations, request.vpc_lattice_configurations);
        set_list(&mut revision.gateway_connectors, request.gateway_connectors);
        set(&mut revision.monitoring, request.monitoring);
        Ok(self)
    }

    /// The minimum and maximum percentages, and the circuit breaker.
    fn deployment(&self) -> Result<(u32, u32, OnFailure), ApiError> {
        let given = self.own.deployment_configuration.clone().unwrap_or_default();
        let minimum = whole(given.minimum_healthy_percent, "minimumHealthyPercent")?;
        let maximum = whole(given.maximum_percent, "maximumPercent")?;
        let daemon = self.scheduling() == Scheduling::Daemon;
        let problem = match (minimum, maximum) {
            (101.., _) => Some("minimumHealthyPercent must be at most 100."),
            _ if maximum < 100 => Some("maximumPercent must be at least 100."),
            (_, 101..) if daemon => {
                Some("The daemon scheduling strategy does not support a maximumPercent other than 100.")
            }
            _ if daemon && self.own.desired_count.is_some_and(|count| count != 0) => {
                Some("The daemon scheduling strategy does not support a desired count for services.")
            }
            _ => None,
        };
        let breaker = given.deployment_circuit_breaker.unwrap_or_default();
        let on_failure = match (breaker.enable.unwrap_or(false), breaker.rollback.unwrap_or(false)) {
            (false, _) => OnFailure::KeepTrying,
            (true, false) => OnFailure::Stop,
            (true, true) => OnFailure::RollBack,
        };
        problem.map_or(Ok((minimum, maximum, on_failure)), |problem| Err(ApiError::invalid(problem)))
    }

    /// Checks the whole against a definition, and puts it in the scheduler's terms.
    pub(super) fn resolve(&self, definition: &ecs::TaskDefinition) -> Result<(Settings, Template), ApiError> {
        let (own, revision) = (&self.own, &self.revision);
        let (minimum_percent, maximum_percent, on_failure) = self.deployment()?;
        let (constraints, strategies) =
            (own.placement_constraints.as_deref(), own.placement_strategy.as_deref());
        let alone = stowline_definition::plan(definition, None, &[], &[]).map_err(ApiError::invalid)?;
        let together = stowline_definition::plan(
            definition,
            None,
            constraints.unwrap_or_default(),
            strategies.unwrap_or_default(),
        );
        let mut together = together.map_err(ApiError::invalid)?.rules;
        launch::check_network(alone.spec.network_mode, revision.network_configuration.as_ref())?;
        for balancer in revision.load_balancers.iter().flatten() {
            if let Some(name) =
                balancer.container_name.as_ref().filter(|name| alone.spec.position(name).is_none())
            {
                return Err(ApiError::invalid(format!(
                    "The container {name} does not exist in the task definition."
                )));
            }
        }
        let strategy = capacity::shares(revision.capacity_provider_strategy.as_deref().unwrap_or_default())?;
        if self.scheduling() == Scheduling::Daemon && capacity::confines(&strategy) {
            return Err(ApiError::invalid(
                "Specifying a capacity provider strategy is not supported when you create a service using the \
                 DAEMON scheduling strategy.",
            ));
        }
        let launch_type = capacity::launch_type(revision.launch_type, &strategy);
        let breaker =
            own.deployment_configuration.as_ref().and_then(|it| it.deployment_circuit_breaker.as_ref());
        let settings = Settings {
            desired: whole(own.desired_count, "desiredCount")?,
            minimum_percent,
            minimum_is_given: self.minimum_is_given,
            maximum_percent,
            on_failure,
            failure_threshold: threshold(breaker.and_then(|it| it.threshold_configuration.as_ref()))?,
            keeps_failure_count: breaker.is_some_and(|it| it.reset_on_healthy_task == Some(false)),
            grace_seconds: whole(own.health_check_grace_period_seconds, "healthCheckGracePeriodSeconds")?,
            rebalance: own.availability_zone_rebalancing == Some(Rebalancing::Enabled),
            rules: Rules {
                member_of: together
                    .member_of
                    .split_off(alone.rules.member_of.len().min(together.member_of.len())),
                distinct_instance: together.distinct_instance,
                strategies: together.strategies,
                ..Rules::default()
            },
            tags_from: match own.propagate_tags {
                Some(PropagateTags::Service) => Some(TagSource::Service),
                Some(PropagateTags::TaskDefinition) => Some(TagSource::Definition),
                Some(PropagateTags::None) | None => None,
            },
            managed_tags: own.enable_ecs_managed_tags.unwrap_or(false),
            task_details: to_document(&Echo {
                overrides: None,
                enable_execute_command: own.enable_execute_command,
                platform_version: revision.platform_version.clone(),
                capacity_provider: capacity::label(&strategy),
                network_configuration: revision.network_configuration.clone(),
            })?,
            details: to_document(own)?,
        };
        let defect = stowline_feeds::refused_labels(&alone.spec)
            .next()
            .map(|it| format!("Traefik cannot be offered {it}"));
        let details = to_document(revision)?;
        let mut template = Template {
            spec: Arc::new(alone.spec),
            rules: alone.rules,
            launch_type,
            strategy,
            defect,
            details,
        };
        let public = is_public(&template);
        Arc::make_mut(&mut template.spec).public = public;
        Ok((settings, template))
    }
}
