//! The changes that turn the existing service into the one that is wanted.

use anyhow::{Result, ensure};
use stowline_definition::Normalised;
use stowline_wire::ecs::{self, DeploymentRolloutState, SchedulingStrategy};

use super::{ServiceOptions, difference, network};
use crate::client::Refused;
use crate::cluster::Cluster;
use crate::commands::services::{deployments, is_daemon, primary};
use crate::words::{self, number, text};

pub(super) struct Plan<'a> {
    pub(super) name: String,
    /// The existing service, or `None` if it is to be created.
    pub(super) service: Option<ecs::Service>,
    /// The differences from the running revision, and then from the service's settings.
    pub(super) difference: Vec<String>,
    /// The ARN of a revision that is the same as the file. Without one, the file is registered.
    pub(super) revision: Option<String>,
    /// Whether tasks are replaced although the revision stays.
    restarts: bool,
    /// The new network, or `None` to leave it as it is.
    network: Option<ecs::NetworkConfiguration>,
    file: Normalised,
    wanted: &'a ServiceOptions,
}

/// Returns the registered revision of that name, if there is one.
async fn registered(cluster: &Cluster, name: &Option<String>) -> Result<Option<Normalised>> {
    let include = Some(vec![ecs::TaskDefinitionField::Tags]);
    match cluster
        .client
        .call(&ecs::DescribeTaskDefinitionRequest { task_definition: name.clone(), include })
        .await
    {
        Ok(reply) => {
            let tags = reply.tags.unwrap_or_default();
            Ok(reply.task_definition.map(|definition| Normalised { definition, tags }))
        }
        Err(error) if error.downcast_ref().is_some_and(|Refused(body)| body.kind == "ClientException") => {
            Ok(None)
        }
        Err(error) => Err(error),
    }
}

/// Finds a revision that is the same as the file: one that the service still uses, or its family's latest.
async fn matching_revision(
    cluster: &Cluster,
    file: &Normalised,
    service: Option<&ecs::Service>,
) -> Result<Option<Normalised>> {
    let earlier = service.into_iter().flat_map(deployments).map(|deployment| &deployment.task_definition);
    for name in earlier.chain([&file.definition.family]) {
        if let Some(found) = registered(cluster, name).await?
            && found.definition.status == Some(ecs::TaskDefinitionStatus::Active)
            && difference::between(Some(&found), file)?.is_empty()
        {
            return Ok(Some(found));
        }
    }
    Ok(None)
}

/// Whether the service's tasks are failing. The cause may have been fixed outside the file, and a new
/// deployment does not wait out the back-off.
fn is_failing(service: &ecs::Service) -> bool {
    primary(service).is_some_and(|deployment| {
        deployment.rollout_state == Some(DeploymentRolloutState::Failed)
            || number(deployment.failed_tasks) > 0
    })
}

fn setting<T: PartialEq + std::fmt::Display>(name: &str, old: Option<T>, new: Option<T>) -> Vec<String> {
    match old.zip(new).filter(|(old, new)| old != new) {
        Some((old, new)) => vec![format!("- {name}: {old}"), format!("+ {name}: {new}")],
        None => Vec::new(),
    }
}

impl<'a> Plan<'a> {
    pub(super) async fn make(
        cluster: &Cluster,
        file: Normalised,
        wanted: &'a ServiceOptions,
    ) -> Result<Self> {
        let name = wanted.service.as_deref().unwrap_or(text(&file.definition.family)).to_owned();
        let service =
            cluster.find_service(&name).await?.filter(|service| text(&service.status) != "INACTIVE");
        let mut running = None;
        if let Some(service) = &service {
            ensure!(
                text(&service.status) == "ACTIVE",
                "service {name} is being deleted; deploy when its tasks have stopped"
            );
            ensure!(
                !wanted.daemon || is_daemon(service),
                "service {name} cannot become a daemon; delete it first"
            );
            ensure!(
                wanted.count.is_none() || !is_daemon(service),
                "service {name} is a daemon, which takes no --count"
            );
            running = registered(cluster, &service.task_definition).await?;
        }
        let mut difference = difference::between(running.as_ref(), &file)?;
        let is_same = difference.is_empty();
        let mut network = network::wanted(service.as_ref(), &file.definition, wanted.assign_public_ip)?;
        let definition = running.as_ref().map(|running| running.definition.clone());
        let matching_revision =
            if is_same { running } else { matching_revision(cluster, &file, service.as_ref()).await? };
        let mut restarts = false;
        if let Some(service) = &service {
            // Only tasks that start afterwards allow `exec`.
            let exec = setting("enableExecuteCommand", service.enable_execute_command, wanted.exec());
            restarts = is_same && (wanted.force || is_failing(service) || !exec.is_empty());
            difference
                .extend(setting("desiredCount", service.desired_count, wanted.count).into_iter().chain(exec));
            if wanted.assign_public_ip.is_none() && network.is_none() && (restarts || !difference.is_empty())
            {
                network =
                    network::keep_published_ports(cluster, service, definition.as_ref(), &file.definition)
                        .await?;
            }
            let [old, new] = [&service.network_configuration, &network].map(|configuration| {
                network::public_ip(configuration.as_ref()).map(ecs::AssignPublicIp::as_str)
            });
            difference.extend(setting("assignPublicIp", old, new));
        }
        let revision = matching_revision.and_then(|found| found.definition.task_definition_arn);
        Ok(Self { name, service, difference, revision, restarts, network, file, wanted })
    }

    pub(super) fn changes_nothing(&self) -> bool {
        self.difference.is_empty() && !self.restarts
    }

    /// Says what would be done, in words that follow "would".
    pub(super) fn summary(&self) -> String {
        let target = match &self.revision {
            Some(_) => words::name(&self.revision).to_owned(),
            None => format!("a new revision of {}", text(&self.file.definition.family)),
        };
        let name = &self.name;
        match &self.service {
            None if self.wanted.daemon => {
                format!("create service {name}, with a task of {target} on each node")
            }
            None => format!("create service {name}, with {} of {target}", words::count(self.count(), "task")),
            Some(_) if self.restarts => format!("roll {target} out to service {name} again"),
            Some(service) if service.task_definition == self.revision => {
                format!("update service {name}, which keeps {target}")
            }
            Some(service) => {
                format!("update service {name} from {} to {target}", words::name(&service.task_definition))
            }
        }
    }

    fn count(&self) -> i32 {
        self.wanted.count.unwrap_or(1)
    }

    pub(super) async fn register(&mut self, cluster: &Cluster) -> Result<()> {
        if self.revision.is_none() {
            let reply = cluster.client.call(&self.file.to_request()).await?;
            self.revision = reply.task_definition.and_then(|definition| definition.task_definition_arn);
        }
        Ok(())
    }

    /// Creates or updates the service, and returns it. [`Plan::register`] must have been called.
    pub(super) async fn apply(&self, cluster: &Cluster) -> Result<ecs::Service> {
        let Some(service) = &self.service else {
            let breaker = ecs::DeploymentCircuitBreaker {
                enable: Some(true),
                rollback: Some(true),
                ..Default::default()
            };
            let request = ecs::CreateServiceRequest {
                cluster: cluster.member(),
                service_name: Some(self.name.clone()),
                task_definition: self.revision.clone(),
                desired_count: (!self.wanted.daemon).then(|| self.count()),
                scheduling_strategy: self.wanted.daemon.then_some(SchedulingStrategy::Daemon),
                enable_execute_command: self.wanted.exec(),
                network_configuration: self.network.clone(),
                deployment_configuration: Some(ecs::DeploymentConfiguration {
                    deployment_circuit_breaker: Some(breaker),
                    ..Default::default()
                }),
                ..Default::default()
            };
            return Ok(cluster.client.call(&request).await?.service.unwrap_or_default());
        };
        if self.changes_nothing() {
            return Ok(service.clone());
        }
        let request = ecs::UpdateServiceRequest {
            cluster: cluster.member(),
            service: Some(self.name.clone()),
            // The running revision may have been deregistered, and could then not be named.
            task_definition: self.revision.clone().filter(|_| self.revision != service.task_definition),
            force_new_deployment: Some(self.restarts),
            desired_count: self.wanted.count,
            enable_execute_command: self.wanted.exec(),
            network_configuration: self.network.clone(),
            ..Default::default()
        };
        Ok(cluster.client.call(&request).await?.service.unwrap_or_default())
    }
}
