//! Attribute operations.

use std::ops::Bound::{Included, Unbounded};

use stowline_control::{AttributeChange, Error as Refused};
use stowline_gateway::input::{batch, present, required, required_text};
use stowline_gateway::page::{MAX_RESULTS, Page};
use stowline_gateway::{ApiError, Caller, Leader, Reply, cluster_name};
use stowline_model::id::InstanceId;
use stowline_wire::ecs::{self, TargetType};

use crate::arns::{EcsArns, instance_id};

fn no_target(message: impl ToString) -> ApiError {
    ApiError::new("TargetNotFoundException", message)
}

fn refused(error: Refused) -> ApiError {
    match error {
        Refused::InstanceNotFound(_) | Refused::InstanceInactive(_) => no_target(error),
        other => other.into(),
    }
}

fn changes(attributes: Option<Vec<ecs::Attribute>>) -> Result<Vec<AttributeChange>, ApiError> {
    let change = |attribute: ecs::Attribute| {
        let name = required_text(attribute.name, "attributes[].name")?;
        let target = required_text(attribute.target_id, "attributes[].targetId")?;
        let instance = instance_id(&target)
            .ok_or_else(|| no_target(format!("{target:?} is not a container instance.")))?;
        Ok(AttributeChange { instance, name, value: attribute.value })
    };
    batch(attributes, "attributes", 10)?.into_iter().map(change).collect()
}

fn views(leader: &Leader, cluster: &str, attributes: Vec<AttributeChange>) -> Option<Vec<ecs::Attribute>> {
    let view = |AttributeChange { instance, name, value }| ecs::Attribute {
        name: Some(name),
        value,
        target_type: Some(TargetType::ContainerInstance),
        target_id: Some(leader.arns.instance(cluster, instance)),
    };
    Some(attributes.into_iter().map(view).collect())
}

pub(crate) async fn put(
    leader: &Leader,
    caller: &Caller,
    request: ecs::PutAttributesRequest,
) -> Reply<ecs::PutAttributesRequest> {
    let cluster = cluster_name(request.cluster.as_deref());
    let changes = changes(request.attributes)?;
    leader.decide(caller, |control, _| control.put_attributes(cluster, &changes).map_err(refused)).await?;
    Ok(ecs::PutAttributesResponse { attributes: views(leader, cluster, changes) })
}

pub(crate) async fn delete(
    leader: &Leader,
    caller: &Caller,
    request: ecs::DeleteAttributesRequest,
) -> Reply<ecs::DeleteAttributesRequest> {
    let cluster = cluster_name(request.cluster.as_deref());
    let changes = changes(request.attributes)?;
    let deleted = leader
        .decide(caller, |control, _| control.delete_attributes(cluster, &changes).map_err(refused))
        .await?;
    Ok(ecs::DeleteAttributesResponse { attributes: views(leader, cluster, deleted) })
}

pub(crate) async fn list(
    leader: &Leader,
    _: &Caller,
    request: ecs::ListAttributesRequest,
) -> Reply<ecs::ListAttributesRequest> {
    let token = request.next_token.as_deref();
    let page = Page::<(InstanceId, String)>::new::<ecs::ListAttributesRequest>(
        request.max_results,
        token,
        MAX_RESULTS,
    )?;
    let cluster = cluster_name(request.cluster.as_deref());
    required(request.target_type, "targetType")?;
    let (name, value) = (present(request.attribute_name), present(request.attribute_value));
    if name.is_none() && value.is_some() {
        return Err(ApiError::invalid("attributeValue needs an attributeName."));
    }
    let selected = |found: &AttributeChange| {
        page.after.as_ref().is_none_or(|(instance, name)| (found.instance, &found.name) > (*instance, name))
            && name.as_ref().is_none_or(|name| *name == found.name)
            && (value.is_none() || value == found.value)
    };
    leader
        .view(|control, _| {
            let from = page.after.as_ref().map_or(Unbounded, |(instance, _)| Included(*instance));
            let ids = control.cluster(cluster)?.instances.range((from, Unbounded));
            let all = ids.filter_map(|&id| control.any_instance(id)).flat_map(|state| {
                let instance = state.record.id;
                state.record.attributes().into_iter().map(move |(name, value)| AttributeChange {
                    instance,
                    name,
                    value,
                })
            });
            let (found, next_token) =
                page.cut(all.filter(selected), |found| (found.instance, found.name.clone()));
            Ok(ecs::ListAttributesResponse { attributes: views(leader, cluster, found), next_token })
        })
        .await
}
