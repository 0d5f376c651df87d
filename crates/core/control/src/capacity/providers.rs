//! Capacity providers, and which clusters may use them.

use std::collections::BTreeSet;
use std::ops::Bound;

use stowline_model::capacity::{BUILT_IN_PROVIDERS, CapacityProvider, ProviderShare, is_built_in};
use stowline_model::record::{Instance, RecordKey};
use stowline_model::service::{Service, ServiceStatus};

use super::strategy::check_shares;
use crate::clusters::is_name;
use crate::error::{Limited, within};
use crate::{Control, Error, tags};

const MAX_PROVIDERS: usize = 1000;
const MAX_IN_A_CLUSTER: usize = 20;
const RESERVED_PREFIXES: [&str; 3] = ["aws", "ecs", "fargate"];

fn check_not_built_in(name: &str) -> Result<(), Error> {
    if is_built_in(name) {
        return Err(Error::Capacity(format!(
            "The capacity provider {name} is built in, and cannot be changed."
        )));
    }
    Ok(())
}

impl Control {
    /// Finds a provider. The built-in ones have no record, and are refused.
    pub fn provider(&self, name: &str) -> Result<&CapacityProvider, Error> {
        check_not_built_in(name)?;
        self.capacity.providers.get(name).ok_or_else(|| Error::ProviderNotFound(name.to_owned()))
    }

    /// Returns the providers' names in order, including the built-in ones.
    pub fn provider_names(&self, after: Option<&str>) -> BTreeSet<&str> {
        let range = (after.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded);
        let own = self.capacity.providers.range::<str, _>(range).map(|(name, _)| name.as_str());
        own.chain(BUILT_IN_PROVIDERS.into_iter().filter(|name| after < Some(name))).collect()
    }

    pub fn provider_of_group(&self, group: &str) -> Option<&CapacityProvider> {
        self.capacity.providers.get(self.capacity.provider_by_group.get(group)?)
    }

    /// Returns the provider that covers a node: that of the group that launched it, else the one that it names.
    pub fn provider_of_instance<'a>(&'a self, instance: &'a Instance) -> Option<&'a str> {
        match self.machine_of(instance.id) {
            Some(machine) => self.capacity.provider_by_group.get(&machine.group).map(String::as_str),
            None => instance.facts.capacity_provider.as_deref(),
        }
    }

    pub fn create_provider(&mut self, mut provider: CapacityProvider) -> Result<(), Error> {
        let name = provider.name.clone();
        let reserved = |prefix: &&str| name.to_ascii_lowercase().starts_with(prefix);
        if !is_name(&name) || RESERVED_PREFIXES.iter().any(reserved) {
            return Err(Error::Capacity(format!(
                "The capacity provider name {name:?} must be 1 to 255 letters, digits, hyphens and \
                 underscores, and cannot begin with aws, ecs or fargate."
            )));
        }
        provider.scaling.check().map_err(Error::Capacity)?;
        if self.capacity.providers.contains_key(&name) {
            return Err(Error::ProviderExists(name));
        }
        if let Some(other) = self.provider_of_group(&provider.group) {
            return Err(Error::Capacity(format!(
                "The specified Auto Scaling group ARN is already being used by another capacity provider: {}.",
                other.name
            )));
        }
        within(Limited::Providers, self.capacity.providers.len() + 1, MAX_PROVIDERS)?;
        provider.tags = tags::merged(&[], provider.tags)?;
        let group = provider.group.clone();
        self.touch(RecordKey::CapacityProvider(name));
        self.add_provider(provider);
        self.binding_changed(&group);
        Ok(())
    }

    pub(crate) fn add_provider(&mut self, provider: CapacityProvider) {
        self.capacity.provider_by_group.insert(provider.group.clone(), provider.name.clone());
        self.capacity.providers.insert(provider.name.clone(), provider);
    }

    /// Replaces a provider's settings, but keeps its node group.
    pub fn update_provider(&mut self, provider: CapacityProvider) -> Result<(), Error> {
        let group = self.provider(&provider.name)?.group.clone();
        provider.scaling.check().map_err(Error::Capacity)?;
        self.touch(RecordKey::CapacityProvider(provider.name.clone()));
        self.add_provider(CapacityProvider { group: group.clone(), ..provider });
        self.refresh_potential_nodes_of_group(&group);
        Ok(())
    }

    pub fn delete_provider(&mut self, name: &str) -> Result<(), Error> {
        let group = self.provider(name)?.group.clone();
        if let Some(cluster) = self
            .clusters
            .values()
            .filter(|cluster| cluster.is_active())
            .find(|cluster| cluster.record.providers.iter().any(|provider| provider == name))
        {
            return Err(Error::Capacity(format!(
                "The capacity provider {name} cannot be deleted because it is associated with cluster {}. \
                 Remove it from the cluster with PutClusterCapacityProviders and try again.",
                cluster.record.name
            )));
        }
        self.capacity.providers.remove(name);
        self.capacity.provider_by_group.remove(&group);
        self.touch(RecordKey::CapacityProvider(name.to_owned()));
        self.binding_changed(&group);
        Ok(())
    }

    fn binding_changed(&mut self, group: &str) {
        let nodes: Vec<_> = self.machines(group).filter_map(|machine| machine.instance).collect();
        nodes.into_iter().for_each(|id| self.index_instance(id));
        self.refresh_potential_nodes_of_group(group);
    }

    /// Returns whether [`Control::put_cluster_providers`] would succeed, were the cluster to exist.
    pub fn check_cluster_providers(
        &self,
        cluster: &str,
        providers: &[String],
        default_strategy: &[ProviderShare],
    ) -> Result<(), Error> {
        let own = || providers.iter().filter(|name| !is_built_in(name));
        within(Limited::ClusterProviders, own().count(), MAX_IN_A_CLUSTER)?;
        if let Some(name) = own().find(|name| self.provider(name).is_err()) {
            return Err(Error::Capacity(format!("The specified capacity provider {name:?} was not found.")));
        }
        check_shares(default_strategy, providers)?;
        let earlier =
            self.cluster(cluster).map(|cluster| cluster.record.providers.as_slice()).unwrap_or_default();
        let mut removed = earlier.iter().filter(|name| !is_built_in(name) && !providers.contains(name));
        removed.try_for_each(|name| self.check_unused(cluster, name))
    }

    fn check_unused(&self, cluster: &str, name: &str) -> Result<(), Error> {
        let uses = |service: &&Service| {
            !matches!(service.status, ServiceStatus::Inactive { .. })
                && service
                    .deployments()
                    .flat_map(|deployment| &deployment.template.strategy)
                    .any(|share| share.provider == name)
        };
        let service =
            self.services(cluster, None).find(uses).map(|service| format!("service {}", service.name));
        let mut tasks = self.tasks.values().filter(|live| live.launch.cluster == cluster);
        let task = || tasks.find(|live| live.task.capacity_provider.as_deref() == Some(name));
        match service.or_else(|| Some(format!("task {}", { task }()?.task.id))) {
            Some(user) => Err(Error::InUse(format!(
                "The specified capacity provider is in use and cannot be removed: {user} uses {name}."
            ))),
            None => Ok(()),
        }
    }

    /// Replaces the cluster's providers and its default strategy. The caller applies that strategy to requests.
    pub fn put_cluster_providers(
        &mut self,
        cluster: &str,
        providers: Vec<String>,
        default_strategy: Vec<ProviderShare>,
    ) -> Result<(), Error> {
        self.cluster(cluster)?;
        self.check_cluster_providers(cluster, &providers, &default_strategy)?;
        let record = &mut self.cluster_mut(cluster)?.record;
        (record.providers, record.default_strategy) = (providers, default_strategy);
        self.touch(RecordKey::Cluster(cluster.to_owned()));
        self.refresh_potential_nodes(cluster);
        Ok(())
    }
}
