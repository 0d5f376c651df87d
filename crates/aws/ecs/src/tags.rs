//! Tag operations.

use stowline_control::{Control, Error as Refused, Resource};
use stowline_gateway::input::{batch, required, required_text};
use stowline_gateway::{ApiError, Caller, Leader, Reply};
use stowline_model::record::Tag;
use stowline_wire::ecs;

use crate::arns;
use crate::lookup::find_tasks;

pub(crate) fn accept(tags: Option<Vec<ecs::Tag>>) -> Result<Vec<Tag>, ApiError> {
    let tags = tags.unwrap_or_default();
    stowline_definition::validate_tags(&tags).map_err(ApiError::invalid)?;
    let tag = |tag: ecs::Tag| Tag { key: tag.key.unwrap_or_default(), value: tag.value.unwrap_or_default() };
    Ok(tags.into_iter().map(tag).collect())
}

pub(crate) fn render(tags: &[Tag]) -> Vec<ecs::Tag> {
    tags.iter().map(|tag| ecs::Tag { key: Some(tag.key.clone()), value: Some(tag.value.clone()) }).collect()
}

async fn on_resource<T>(
    leader: &Leader,
    caller: &Caller,
    arn: Option<String>,
    step: impl FnOnce(&mut Control, &Resource) -> Result<T, Refused>,
) -> Result<T, ApiError> {
    let arn = required_text(arn, "resourceArn")?;
    let resource = arns::resource(&arn)?;
    let outcome = leader.decide(caller, |control, _| Ok(step(control, &resource))).await?;
    match (outcome, resource) {
        (Ok(result), _) => Ok(result),
        (Err(Refused::TaskNotFound), Resource::Task(id))
            if !find_tasks(leader, None, vec![id]).await?.is_empty() =>
        {
            Err(ApiError::invalid("The specified task is stopped. Specify a running task and try again."))
        }
        (
            Err(
                Refused::TaskNotFound
                | Refused::DefinitionNotFound
                | Refused::InstanceNotFound(_)
                | Refused::ProviderNotFound(_),
            ),
            _,
        ) => Err(ApiError::new("ResourceNotFoundException", format!("{arn} was not found."))),
        (Err(other), _) => Err(other.into()),
    }
}

pub(crate) async fn tag(
    leader: &Leader,
    caller: &Caller,
    request: ecs::TagResourceRequest,
) -> Reply<ecs::TagResourceRequest> {
    let tags = accept(Some(required(request.tags, "tags")?))?;
    on_resource(leader, caller, request.resource_arn, |control, resource| control.tag(resource, tags))
        .await?;
    Ok(ecs::TagResourceResponse {})
}

pub(crate) async fn untag(
    leader: &Leader,
    caller: &Caller,
    request: ecs::UntagResourceRequest,
) -> Reply<ecs::UntagResourceRequest> {
    let keys = batch(request.tag_keys, "tagKeys", 50)?;
    // A key that could not be set cannot be removed either, which protects the managed tags.
    for key in &keys {
        accept(Some(vec![ecs::Tag { key: Some(key.clone()), value: Some(String::new()) }]))?;
    }
    on_resource(leader, caller, request.resource_arn, |control, resource| control.untag(resource, &keys))
        .await?;
    Ok(ecs::UntagResourceResponse {})
}

pub(crate) async fn list(
    leader: &Leader,
    caller: &Caller,
    request: ecs::ListTagsForResourceRequest,
) -> Reply<ecs::ListTagsForResourceRequest> {
    let tags = on_resource(leader, caller, request.resource_arn, |control, resource| {
        control.tags(resource).map(render)
    })
    .await?;
    Ok(ecs::ListTagsForResourceResponse { tags: Some(tags) })
}
