//! Cluster operations.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use stowline_control::Control;
use stowline_model::observation::TaskStatus;
use stowline_model::record::Tag;
use stowline_model::service::ServiceStatus;
use stowline_wire::ecs::{self, ClusterField, ClusterSetting, ClusterSettingName, SettingName};

use super::arns::{as_arn, cluster_name, provider_name};
use super::input::{batch, from_document, includes, present, required, required_text, to_document};
use super::page::{MAX_RESULTS, Page};
use super::{Api, Reply, capacity, render, settings, tags};
use crate::error::ApiError;

/// The members of a cluster that are stored and echoed.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Details {
    settings: Option<Vec<ClusterSetting>>,
    configuration: Option<ecs::ClusterConfiguration>,
    service_connect_namespace: Option<String>,
    capacity_providers: Option<Vec<String>>,
    pub(super) default_strategy: Option<Vec<ecs::CapacityProviderStrategyItem>>,
}

/// Creates the cluster if need be, and replaces the details that `new` has.
fn apply(control: &mut Control, name: &str, mut new: Details, tags: Vec<Tag>) -> Result<(), ApiError> {
    if let Some(providers) = &mut new.capacity_providers {
        let mut seen = BTreeSet::new();
        providers.iter_mut().for_each(|reference| *reference = provider_name(reference).to_owned());
        providers.retain(|name| seen.insert(name.clone()));
    }
    for setting in new.settings.iter().flatten() {
        match required(setting.name, "settings[].name")? {
            ClusterSettingName::ContainerInsights => {
                settings::check(
                    SettingName::ContainerInsights,
                    setting.value.as_deref().unwrap_or_default(),
                )?;
            }
        }
    }
    let puts_providers = new.capacity_providers.is_some() || new.default_strategy.is_some();
    let old: Details =
        control.cluster(name).map_or(Ok(Details::default()), |c| from_document(&c.record.details))?;
    let details = Details {
        settings: new.settings.filter(|settings| !settings.is_empty()).or(old.settings),
        configuration: new.configuration.or(old.configuration),
        service_connect_namespace: new.service_connect_namespace.or(old.service_connect_namespace),
        capacity_providers: new.capacity_providers.or(old.capacity_providers),
        default_strategy: new.default_strategy.or(old.default_strategy),
    };
    let document = Some(to_document(&details)?);
    if !puts_providers {
        return Ok(control.ensure_cluster(name, document, tags)?);
    }
    let providers = details.capacity_providers.unwrap_or_default();
    let strategy = capacity::shares(&details.default_strategy.unwrap_or_default())?;
    control.check_cluster_providers(name, &providers, &strategy)?;
    control.ensure_cluster(name, document, tags)?;
    Ok(control.put_cluster_providers(name, providers, strategy)?)
}

fn view(
    api: &Api,
    control: &Control,
    name: &str,
    include: &Option<Vec<ClusterField>>,
) -> Result<ecs::Cluster, ApiError> {
    let cluster = control.any_cluster(name).ok_or(stowline_control::Error::ClusterNotFound)?;
    let details: Details = from_document(&cluster.record.details)?;
    let wants = |field| includes(include, field);
    let settings = details.settings.unwrap_or_else(|| {
        let value = settings::effective(control, &api.arns.root(), SettingName::ContainerInsights);
        vec![ClusterSetting { name: Some(ClusterSettingName::ContainerInsights), value }]
    });
    let (running, pending) = (cluster.count(TaskStatus::Running), cluster.count(TaskStatus::Pending));
    let active = control.services(name, None).filter(|service| service.status == ServiceStatus::Active);
    let statistic = |(name, count): (&str, usize)| ecs::KeyValuePair {
        name: Some(name.to_owned()),
        value: Some(count.to_string()),
    };
    // Every task runs on the cluster's own nodes, whatever launch type it asked for.
    let statistics = [("runningEC2TasksCount", running), ("pendingEC2TasksCount", pending)].map(statistic);
    Ok(ecs::Cluster {
        cluster_arn: Some(api.arns.cluster(name)),
        cluster_name: Some(name.to_owned()),
        status: Some(if cluster.is_active() { "ACTIVE" } else { "INACTIVE" }.to_owned()),
        registered_container_instances_count: render::int(cluster.instances.len()),
        running_tasks_count: render::int(running),
        pending_tasks_count: render::int(pending),
        active_services_count: render::int(active.count()),
        configuration: details.configuration.filter(|_| wants(ClusterField::Configurations)),
        statistics: Some(if wants(ClusterField::Statistics) { statistics.into() } else { Vec::new() }),
        tags: Some(if wants(ClusterField::Tags) { tags::render(&cluster.record.tags) } else { Vec::new() }),
        settings: Some(if wants(ClusterField::Settings) { settings } else { Vec::new() }),
        attachments: wants(ClusterField::Attachments).then(Vec::new),
        attachments_status: None,
        capacity_providers: Some(details.capacity_providers.unwrap_or_default()),
        default_capacity_provider_strategy: Some(details.default_strategy.unwrap_or_default()),
        service_connect_defaults: present(details.service_connect_namespace)
            .map(|namespace| ecs::ClusterServiceConnectDefaults { namespace: Some(namespace) }),
    })
}

fn whole(api: &Api, control: &Control, name: &str) -> Result<Option<ecs::Cluster>, ApiError> {
    let include = vec![ClusterField::Configurations, ClusterField::Settings, ClusterField::Tags];
    view(api, control, name, &Some(include)).map(Some)
}

pub(super) async fn create(
    api: &Api,
    request: ecs::CreateClusterRequest,
) -> Reply<ecs::CreateClusterRequest> {
    let name = request.cluster_name.as_deref().unwrap_or(stowline_control::DEFAULT_CLUSTER);
    let tags = tags::accept(request.tags)?;
    let details = Details {
        settings: request.settings,
        configuration: request.configuration,
        service_connect_namespace: request.service_connect_defaults.and_then(|defaults| defaults.namespace),
        capacity_providers: request.capacity_providers,
        default_strategy: request.default_capacity_provider_strategy,
    };
    api.decide(|control, _| {
        apply(control, name, details, tags)?;
        Ok(ecs::CreateClusterResponse { cluster: whole(api, control, name)? })
    })
    .await
}

async fn change(
    api: &Api,
    cluster: Option<String>,
    details: Details,
) -> Result<Option<ecs::Cluster>, ApiError> {
    let cluster = required_text(cluster, "cluster")?;
    let name = cluster_name(Some(&cluster));
    api.decide(|control, _| {
        control.cluster(name)?;
        apply(control, name, details, Vec::new())?;
        whole(api, control, name)
    })
    .await
}

pub(super) async fn update(
    api: &Api,
    request: ecs::UpdateClusterRequest,
) -> Reply<ecs::UpdateClusterRequest> {
    let details = Details {
        settings: request.settings,
        configuration: request.configuration,
        service_connect_namespace: request.service_connect_defaults.and_then(|defaults| defaults.namespace),
        ..Details::default()
    };
    Ok(ecs::UpdateClusterResponse { cluster: change(api, request.cluster, details).await? })
}

pub(super) async fn update_settings(
    api: &Api,
    request: ecs::UpdateClusterSettingsRequest,
) -> Reply<ecs::UpdateClusterSettingsRequest> {
    let details = Details { settings: Some(required(request.settings, "settings")?), ..Details::default() };
    Ok(ecs::UpdateClusterSettingsResponse { cluster: change(api, request.cluster, details).await? })
}

pub(super) async fn put_providers(
    api: &Api,
    request: ecs::PutClusterCapacityProvidersRequest,
) -> Reply<ecs::PutClusterCapacityProvidersRequest> {
    let strategy = required(request.default_capacity_provider_strategy, "defaultCapacityProviderStrategy")?;
    let details = Details {
        capacity_providers: Some(required(request.capacity_providers, "capacityProviders")?),
        default_strategy: Some(strategy),
        ..Details::default()
    };
    Ok(ecs::PutClusterCapacityProvidersResponse { cluster: change(api, request.cluster, details).await? })
}

pub(super) async fn delete(
    api: &Api,
    request: ecs::DeleteClusterRequest,
) -> Reply<ecs::DeleteClusterRequest> {
    let cluster = required_text(request.cluster, "cluster")?;
    let name = cluster_name(Some(&cluster));
    api.decide(|control, now| {
        control.delete_cluster(name, now)?;
        Ok(ecs::DeleteClusterResponse { cluster: whole(api, control, name)? })
    })
    .await
}

pub(super) async fn describe(
    api: &Api,
    request: ecs::DescribeClustersRequest,
) -> Reply<ecs::DescribeClustersRequest> {
    let references =
        request.clusters.filter(|list| !list.is_empty()).or(Some(vec![cluster_name(None).to_owned()]));
    let references = batch(references, "clusters", 100)?;
    api.view(|control, _| {
        let (mut clusters, mut failures) = (Vec::new(), Vec::new());
        for reference in &references {
            let name = cluster_name(Some(reference));
            match control.any_cluster(name) {
                Some(_) => clusters.push(view(api, control, name, &request.include)?),
                None => failures.push(render::missing(as_arn(reference, || api.arns.cluster(name)))),
            }
        }
        Ok(ecs::DescribeClustersResponse { clusters: Some(clusters), failures: Some(failures) })
    })
    .await
}

pub(super) async fn list(api: &Api, request: ecs::ListClustersRequest) -> Reply<ecs::ListClustersRequest> {
    let page = Page::<String>::new::<ecs::ListClustersRequest>(
        request.max_results,
        request.next_token.as_deref(),
        MAX_RESULTS,
    )?;
    api.view(|control, _| {
        let (names, next_token) =
            page.cut(control.cluster_names(page.after.as_deref()), |name| (*name).to_owned());
        let arns = names.into_iter().map(|name| api.arns.cluster(name)).collect();
        Ok(ecs::ListClustersResponse { cluster_arns: Some(arns), next_token })
    })
    .await
}
