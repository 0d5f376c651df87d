//! Where stateful services have their data, and letting one leave it.

use stowline_model::service::Service;
use stowline_model::stateful::{Home, Storage};

use super::{
    DataNode, DescribeStatefulServices, ReleaseService, ServiceReleased, StatefulService, StatefulServices,
};
use crate::api::arns::{cluster_name, instance_id, service_name};
use crate::api::input::{batch, required_text};
use crate::api::page::MAX_RESULTS;
use crate::api::{Api, Reply};
use crate::error::ApiError;

/// The names of the nodes that have the service's data.
pub(super) fn hosts(service: &Service) -> String {
    Vec::from_iter(service.data.homes.iter().map(|home| home.host_name.as_str())).join(", ")
}

fn nodes(api: &Api, cluster: &str, homes: &[Home]) -> Vec<DataNode> {
    let node = |home: &Home| DataNode {
        container_instance_arn: api.arns.instance(cluster, home.instance),
        host_name: home.host_name.clone(),
    };
    homes.iter().map(node).collect()
}

impl StatefulService {
    /// Where its data is, in words that follow "its data is".
    pub fn whereabouts(&self) -> String {
        match Vec::from_iter(self.data_nodes.iter().map(|node| node.host_name.as_str())).join(", ") {
            _ if self.network_storage => "on a network file system".to_owned(),
            hosts if hosts.is_empty() => "on no node yet".to_owned(),
            hosts => format!("on {hosts}"),
        }
    }
}

pub(super) fn render(api: &Api, service: &Service) -> Option<StatefulService> {
    Some(StatefulService {
        name: service.name.clone(),
        network_storage: service.storage()? == Storage::Network,
        data_nodes: nodes(api, &service.cluster, &service.data.homes),
    })
}

pub(super) async fn describe(
    api: &Api,
    request: DescribeStatefulServices,
) -> Reply<DescribeStatefulServices> {
    let cluster = cluster_name(request.cluster.as_deref());
    let (names, instances) = match (request.services, request.container_instances) {
        (names @ Some(_), None) => (batch(names, "services", MAX_RESULTS)?, Vec::new()),
        (None, instances @ Some(_)) => (Vec::new(), batch(instances, "containerInstances", MAX_RESULTS)?),
        _ => return Err(ApiError::invalid("Give either services or containerInstances.")),
    };
    api.view(|control, _| {
        control.cluster(cluster)?;
        let named = names.iter().filter_map(|name| control.service(cluster, service_name(name)).ok());
        let housed = instances.iter().filter_map(|it| instance_id(it)).flat_map(|id| control.data_on(id));
        let found = named.map(|state| &state.record).chain(housed.filter(|it| it.cluster == cluster));
        let mut services = Vec::from_iter(found.filter_map(|service| render(api, service)));
        services.sort_by(|a, b| a.name.cmp(&b.name));
        services.dedup_by(|a, b| a.name == b.name);
        Ok(StatefulServices { services })
    })
    .await
}

pub(super) async fn release(api: &Api, request: ReleaseService) -> Reply<ReleaseService> {
    let cluster = cluster_name(request.cluster.as_deref());
    let reference = required_text(request.service, "service")?;
    let name = service_name(&reference);
    let left = api.decide(|control, now| Ok(control.release_service(cluster, name, now)?)).await?;
    Ok(ServiceReleased { service: name.to_owned(), data_left_on: nodes(api, cluster, &left) })
}
