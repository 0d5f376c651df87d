//! Cluster operations.

use std::collections::BTreeSet;

use stowline_control::Control;
use stowline_gateway::input::{batch, includes, present, required, required_text};
use stowline_gateway::page::{MAX_RESULTS, Page};
use stowline_gateway::resource::as_arn;
use stowline_gateway::{ApiError, Caller, Leader, Reply, cluster_name, output};
use stowline_model::observation::TaskStatus;
use stowline_model::options::ClusterOptions;
use stowline_model::record::Tag;
use stowline_model::service::ServiceStatus;
use stowline_wire::ecs::{self, ClusterField, ClusterSetting, ClusterSettingName, SettingName};

use crate::arns::provider_name;
use crate::stored::{Stored, show, store};
use crate::{capacity, render, settings, tags};

/// A request changes the members of a cluster that it gives.
#[derive(Default)]
struct Change {
    settings: Option<Vec<ClusterSetting>>,
    configuration: Option<ecs::ClusterConfiguration>,
    service_connect_namespace: Option<String>,
    capacity_providers: Option<Vec<String>>,
    default_strategy: Option<Vec<ecs::CapacityProviderStrategyItem>>,
}

/// Creates the cluster if need be, and replaces the members that `new` has.
fn apply(control: &mut Control, name: &str, mut new: Change, tags: Vec<Tag>) -> Result<(), ApiError> {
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
    let old = control.cluster(name).ok().map(|cluster| &cluster.record);
    let kept = old.map(|cluster| cluster.options.clone()).unwrap_or_default();
    let options = Some(ClusterOptions {
        settings: store(new.settings.filter(|settings| !settings.is_empty())).unwrap_or(kept.settings),
        configuration: store(new.configuration).or(kept.configuration),
        service_connect_namespace: new.service_connect_namespace.or(kept.service_connect_namespace),
    });
    if new.capacity_providers.is_none() && new.default_strategy.is_none() {
        return Ok(control.ensure_cluster(name, options, tags)?);
    }
    let providers = new.capacity_providers.or_else(|| Some(old?.providers.clone())).unwrap_or_default();
    let strategy = new.default_strategy.as_deref().map(capacity::shares).transpose()?;
    let strategy = strategy.or_else(|| Some(old?.default_strategy.clone())).unwrap_or_default();
    control.check_cluster_providers(name, &providers, &strategy)?;
    control.ensure_cluster(name, options, tags)?;
    Ok(control.put_cluster_providers(name, providers, strategy)?)
}

fn view(
    leader: &Leader,
    control: &Control,
    name: &str,
    include: &Option<Vec<ClusterField>>,
) -> Result<ecs::Cluster, ApiError> {
    let cluster = control.any_cluster(name).ok_or(stowline_control::Error::ClusterNotFound)?;
    let options = &cluster.record.options;
    let wants = |field| includes(include, field);
    let settings = options.settings.to_wire().filter(|settings| !settings.is_empty()).unwrap_or_else(|| {
        let value = settings::effective(control, &leader.arns.root(), SettingName::ContainerInsights);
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
        cluster_arn: Some(leader.arns.cluster(name)),
        cluster_name: Some(name.to_owned()),
        status: Some(if cluster.is_active() { "ACTIVE" } else { "INACTIVE" }.to_owned()),
        registered_container_instances_count: output::int(cluster.instances.len()),
        running_tasks_count: output::int(running),
        pending_tasks_count: output::int(pending),
        active_services_count: output::int(active.count()),
        configuration: show(&options.configuration).filter(|_| wants(ClusterField::Configurations)),
        statistics: Some(if wants(ClusterField::Statistics) { statistics.into() } else { Vec::new() }),
        tags: Some(if wants(ClusterField::Tags) { tags::render(&cluster.record.tags) } else { Vec::new() }),
        settings: Some(if wants(ClusterField::Settings) { settings } else { Vec::new() }),
        attachments: wants(ClusterField::Attachments).then(Vec::new),
        attachments_status: None,
        capacity_providers: Some(cluster.record.providers.clone()),
        default_capacity_provider_strategy: Some(
            capacity::shown_strategy(&cluster.record.default_strategy).unwrap_or_default(),
        ),
        service_connect_defaults: present(options.service_connect_namespace.clone())
            .map(|namespace| ecs::ClusterServiceConnectDefaults { namespace: Some(namespace) }),
    })
}

fn full_view(leader: &Leader, control: &Control, name: &str) -> Result<Option<ecs::Cluster>, ApiError> {
    let include = vec![ClusterField::Configurations, ClusterField::Settings, ClusterField::Tags];
    view(leader, control, name, &Some(include)).map(Some)
}

pub(crate) async fn create(
    leader: &Leader,
    caller: &Caller,
    request: ecs::CreateClusterRequest,
) -> Reply<ecs::CreateClusterRequest> {
    let name = request.cluster_name.as_deref().unwrap_or(stowline_control::DEFAULT_CLUSTER);
    let tags = tags::accept(request.tags)?;
    let members = Change {
        settings: request.settings,
        configuration: request.configuration,
        service_connect_namespace: request.service_connect_defaults.and_then(|defaults| defaults.namespace),
        capacity_providers: request.capacity_providers,
        default_strategy: request.default_capacity_provider_strategy,
    };
    leader
        .decide(caller, |control, _| {
            apply(control, name, members, tags)?;
            Ok(ecs::CreateClusterResponse { cluster: full_view(leader, control, name)? })
        })
        .await
}

async fn change(
    leader: &Leader,
    caller: &Caller,
    cluster: Option<String>,
    members: Change,
) -> Result<Option<ecs::Cluster>, ApiError> {
    let cluster = required_text(cluster, "cluster")?;
    let name = cluster_name(Some(&cluster));
    leader
        .decide(caller, |control, _| {
            control.cluster(name)?;
            apply(control, name, members, Vec::new())?;
            full_view(leader, control, name)
        })
        .await
}

pub(crate) async fn update(
    leader: &Leader,
    caller: &Caller,
    request: ecs::UpdateClusterRequest,
) -> Reply<ecs::UpdateClusterRequest> {
    let members = Change {
        settings: request.settings,
        configuration: request.configuration,
        service_connect_namespace: request.service_connect_defaults.and_then(|defaults| defaults.namespace),
        ..Change::default()
    };
    Ok(ecs::UpdateClusterResponse { cluster: change(leader, caller, request.cluster, members).await? })
}

pub(crate) async fn update_settings(
    leader: &Leader,
    caller: &Caller,
    request: ecs::UpdateClusterSettingsRequest,
) -> Reply<ecs::UpdateClusterSettingsRequest> {
    let members = Change { settings: Some(required(request.settings, "settings")?), ..Change::default() };
    Ok(ecs::UpdateClusterSettingsResponse {
        cluster: change(leader, caller, request.cluster, members).await?,
    })
}

pub(crate) async fn put_providers(
    leader: &Leader,
    caller: &Caller,
    request: ecs::PutClusterCapacityProvidersRequest,
) -> Reply<ecs::PutClusterCapacityProvidersRequest> {
    let strategy = required(request.default_capacity_provider_strategy, "defaultCapacityProviderStrategy")?;
    let members = Change {
        capacity_providers: Some(required(request.capacity_providers, "capacityProviders")?),
        default_strategy: Some(strategy),
        ..Change::default()
    };
    Ok(ecs::PutClusterCapacityProvidersResponse {
        cluster: change(leader, caller, request.cluster, members).await?,
    })
}

pub(crate) async fn delete(
    leader: &Leader,
    caller: &Caller,
    request: ecs::DeleteClusterRequest,
) -> Reply<ecs::DeleteClusterRequest> {
    let cluster = required_text(request.cluster, "cluster")?;
    let name = cluster_name(Some(&cluster));
    leader
        .decide(caller, |control, now| {
            control.delete_cluster(name, now)?;
            Ok(ecs::DeleteClusterResponse { cluster: full_view(leader, control, name)? })
        })
        .await
}

pub(crate) async fn describe(
    leader: &Leader,
    _: &Caller,
    request: ecs::DescribeClustersRequest,
) -> Reply<ecs::DescribeClustersRequest> {
    let references =
        request.clusters.filter(|list| !list.is_empty()).or(Some(vec![cluster_name(None).to_owned()]));
    let references = batch(references, "clusters", 100)?;
    leader
        .view(|control, _| {
            let (mut clusters, mut failures) = (Vec::new(), Vec::new());
            for reference in &references {
                let name = cluster_name(Some(reference));
                match control.any_cluster(name) {
                    Some(_) => clusters.push(view(leader, control, name, &request.include)?),
                    None => failures.push(render::missing(as_arn(reference, || leader.arns.cluster(name)))),
                }
            }
            Ok(ecs::DescribeClustersResponse { clusters: Some(clusters), failures: Some(failures) })
        })
        .await
}

pub(crate) async fn list(
    leader: &Leader,
    _: &Caller,
    request: ecs::ListClustersRequest,
) -> Reply<ecs::ListClustersRequest> {
    let page = Page::<String>::new::<ecs::ListClustersRequest>(
        request.max_results,
        request.next_token.as_deref(),
        MAX_RESULTS,
    )?;
    leader
        .view(|control, _| {
            let (names, next_token) =
                page.cut(control.cluster_names(page.after.as_deref()), |name| (*name).to_owned());
            let arns = names.into_iter().map(|name| leader.arns.cluster(name)).collect();
            Ok(ecs::ListClustersResponse { cluster_arns: Some(arns), next_token })
        })
        .await
}
