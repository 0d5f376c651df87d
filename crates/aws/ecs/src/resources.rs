//! The kinds of resource that ECS's requests name, each with the cluster in which its handler looks for it.

use stowline_control::Resource as Tagged;
use stowline_gateway::ApiError;
use stowline_gateway::resource::{CLUSTER, Context, Kind, Resource, as_arn, shared};

use crate::arns::{self, EcsArns, SERVICE_DEPLOYMENT, SERVICE_REVISION};

fn in_cluster(cluster: &str, reference: &str, arn: impl FnOnce() -> String) -> Option<Resource> {
    (!reference.is_empty())
        .then(|| Resource { arn: as_arn(reference, arn), cluster: Some(cluster.to_owned()) })
}

pub const SERVICE: Kind = |&Context { leader, cluster }, reference| {
    Ok(in_cluster(cluster, reference, || leader.arns.service(cluster, reference)))
};

pub const TASK: Kind = |&Context { leader, cluster }, reference| {
    Ok(in_cluster(cluster, reference, || leader.arns.task(cluster, reference)))
};

pub const INSTANCE: Kind = |&Context { leader, cluster }, reference| {
    Ok(in_cluster(cluster, reference, || leader.arns.instance(cluster, reference)))
};

/// A request names a family, with or without a revision.
pub(crate) const DEFINITION: Kind = |context, reference| {
    shared(reference, || context.leader.arns.ecs(format_args!("task-definition/{reference}")))
};

pub(crate) const PROVIDER: Kind =
    |context, reference| shared(reference, || context.leader.arns.provider(reference));

/// A request names a service, whose ARN may stand in for the request's cluster.
pub(crate) const SERVICE_OR_ITS_CLUSTER: Kind = |context, reference| match arns::service_cluster(reference) {
    _ if reference.is_empty() => CLUSTER(context, context.cluster),
    Some(cluster) => SERVICE(&Context { cluster, ..*context }, reference),
    None => SERVICE(context, reference),
};

/// A request names a service's deployment or revision, which is looked up in the cluster that its ARN names.
pub(crate) const UNDER_SERVICE: Kind = |context, arn| match arn {
    "" => CLUSTER(context, ""),
    _ => {
        // The handlers' own parser reads the ARN, so that both see the same cluster. No cluster has an empty name.
        let parsed = [SERVICE_DEPLOYMENT, SERVICE_REVISION]
            .into_iter()
            .find_map(|kind| arns::under_service(arn, kind).ok());
        let cluster = parsed.map_or("", |[cluster, ..]| cluster);
        Ok(Some(Resource { arn: arn.to_owned(), cluster: Some(cluster.to_owned()) }))
    }
};

/// A request names anything that has tags, by its ARN.
pub(crate) const TAGGED: Kind = |context, arn| match arn {
    "" => CLUSTER(context, ""),
    _ => Ok(Some(Resource { arn: arn.to_owned(), cluster: real_cluster(context, arn)? })),
};

/// Gives the cluster that a resource is really in, whatever its ARN says.
fn real_cluster(context: &Context<'_>, arn: &str) -> Result<Option<String>, ApiError> {
    let engine = &context.leader.engine;
    let found = match arns::resource(arn)? {
        Tagged::Definition(..) => return Ok(None),
        Tagged::Cluster(name) | Tagged::Service(name, _) => Some(name),
        Tagged::Task(id) => {
            engine.peek(|control| control.task(id).map(|task| task.launch.cluster.clone()))?
        }
        Tagged::Instance(id) => {
            engine.peek(|control| control.any_instance(id).map(|instance| instance.record.cluster.clone()))?
        }
        Tagged::CapacityProvider(_) => None,
    };
    // No cluster has an empty name, so what is not found is refused like what is elsewhere.
    Ok(Some(found.unwrap_or_default()))
}
