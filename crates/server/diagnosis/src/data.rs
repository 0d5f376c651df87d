//! Reports where stateful services have their data, and releases a service from its node.

use stowline_ecs::arns::{EcsArns, instance_id, service_name};
use stowline_gateway::input::{batch, required_text};
use stowline_gateway::page::MAX_RESULTS;
use stowline_gateway::{ApiError, Caller, Leader, Reply, cluster_name};
use stowline_model::service::Service;
use stowline_model::stateful::{DataHost, Storage};
use stowline_wire::stowline::diagnosis::{
    DataNode, DescribeStatefulServices, ReleaseService, ServiceReleased, StatefulService, StatefulServices,
};

/// Returns the names of the nodes that have the service's data.
pub(crate) fn hosts(service: &Service) -> String {
    Vec::from_iter(service.data.homes.iter().map(|home| home.host_name.as_str())).join(", ")
}

fn nodes(leader: &Leader, cluster: &str, homes: &[DataHost]) -> Vec<DataNode> {
    let node = |home: &DataHost| DataNode {
        container_instance_arn: leader.arns.instance(cluster, home.instance),
        host_name: home.host_name.clone(),
    };
    homes.iter().map(node).collect()
}

pub(crate) fn render(leader: &Leader, service: &Service) -> Option<StatefulService> {
    Some(StatefulService {
        name: service.name.clone(),
        network_storage: service.storage()? == Storage::Network,
        data_nodes: nodes(leader, &service.cluster, &service.data.homes),
    })
}

pub(crate) async fn describe(
    leader: &Leader,
    _: &Caller,
    request: DescribeStatefulServices,
) -> Reply<DescribeStatefulServices> {
    let cluster = cluster_name(request.cluster.as_deref());
    let (names, instances) = match (request.services, request.container_instances) {
        (names @ Some(_), None) => (batch(names, "services", MAX_RESULTS)?, Vec::new()),
        (None, instances @ Some(_)) => (Vec::new(), batch(instances, "containerInstances", MAX_RESULTS)?),
        _ => return Err(ApiError::invalid("Give either services or containerInstances.")),
    };
    leader
        .view(|control, _| {
            control.cluster(cluster)?;
            let named = names.iter().filter_map(|name| control.service(cluster, service_name(name)).ok());
            let on_instances = instances
                .iter()
                .filter_map(|reference| instance_id(reference))
                .flat_map(|id| control.data_on(id));
            let found = named
                .map(|state| &state.record)
                .chain(on_instances.filter(|service| service.cluster == cluster));
            let mut services = Vec::from_iter(found.filter_map(|service| render(leader, service)));
            services.sort_by(|a, b| a.name.cmp(&b.name));
            services.dedup_by(|a, b| a.name == b.name);
            Ok(StatefulServices { services })
        })
        .await
}

pub(crate) async fn release(
    leader: &Leader,
    caller: &Caller,
    request: ReleaseService,
) -> Reply<ReleaseService> {
    let cluster = cluster_name(request.cluster.as_deref());
    let reference = required_text(request.service, "service")?;
    let name = service_name(&reference);
    let left = leader.decide(caller, |control, now| Ok(control.release_service(cluster, name, now)?)).await?;
    Ok(ServiceReleased { service: name.to_owned(), data_left_on: nodes(leader, cluster, &left) })
}
