//! Task definition operations.

use std::ops::Bound::{Included, Unbounded};

use stowline_control::{Control, Error as Refused};
use stowline_definition::Normalised;
use stowline_model::record::{Revision, RevisionStatus};
use stowline_wire::ecs::{
    self, SortOrder, TaskDefinitionFamilyStatus, TaskDefinitionField, TaskDefinitionStatus,
};

use super::input::{batch, from_document, includes, present, required_text, to_document};
use super::page::{MAX_RESULTS, Page};
use super::{Api, Reply, arns, members, render, tags};
use crate::error::ApiError;

fn status(revision: &Revision) -> TaskDefinitionStatus {
    match revision.status() {
        RevisionStatus::Active => TaskDefinitionStatus::Active,
        RevisionStatus::Inactive => TaskDefinitionStatus::Inactive,
        RevisionStatus::DeleteInProgress => TaskDefinitionStatus::DeleteInProgress,
    }
}

pub(super) fn view(api: &Api, revision: &Revision) -> Result<ecs::TaskDefinition, ApiError> {
    Ok(ecs::TaskDefinition {
        task_definition_arn: Some(api.arns.definition(&revision.family, revision.number)),
        revision: render::int(revision.number),
        status: Some(status(revision)),
        registered_at: Some(render::time(revision.registered_at)),
        registered_by: Some(revision.registered_by.clone()),
        deregistered_at: revision.deregistered_at.map(render::time),
        delete_requested_at: revision.delete_requested_at.map(render::time),
        ..from_document(&revision.definition)?
    })
}

/// For a core that has just been loaded. See [`Control::replan_services`].
pub(crate) fn replan(control: &mut Control) {
    control.replan_services(
        |revision| {
            let stored = from_document(&revision.definition).ok()?;
            let definition = ecs::TaskDefinition { revision: render::int(revision.number), ..stored };
            stowline_definition::plan(&definition, None, &[], &[]).ok().map(|plan| (plan.spec, plan.rules))
        },
        super::services::is_public,
    );
}

pub(super) fn normalise(request: ecs::RegisterTaskDefinitionRequest) -> Result<Normalised, ApiError> {
    stowline_definition::normalise(request)
        .map_err(|problems| ApiError::client(problems.first().map(ToString::to_string).unwrap_or_default()))
}

/// The revision that a new task would use, and what it holds.
pub(super) async fn active(
    api: &Api,
    cluster: &str,
    reference: &str,
) -> Result<(Revision, ecs::TaskDefinition), ApiError> {
    let revision = api.view(|control, _| find_active(control, cluster, reference)).await?;
    let definition = view(api, &revision)?;
    Ok((revision, definition))
}

pub(super) fn find_active(control: &Control, cluster: &str, reference: &str) -> Result<Revision, ApiError> {
    let (family, number) = arns::definition(reference)?;
    control.cluster(cluster)?;
    Ok(control.active_revision(family, number)?.clone())
}

fn exact(reference: &str) -> Result<(&str, u32), ApiError> {
    let (family, number) = arns::definition(reference)?;
    Ok((family, number.ok_or_else(|| ApiError::client("Revision is missing."))?))
}

pub(super) async fn register(
    api: &Api,
    request: ecs::RegisterTaskDefinitionRequest,
) -> Reply<ecs::RegisterTaskDefinitionRequest> {
    let Normalised { definition, tags } = normalise(request)?;
    if let Some(clash) =
        api.strict_constraints.then(|| stowline_definition::unsatisfiable(&definition)).flatten()
    {
        return Err(ApiError::client(format!(
            "This server refuses constraints that no instance could meet: {clash}"
        )));
    }
    members::report::<ecs::RegisterTaskDefinitionRequest>(stowline_definition::without_effect(&definition));
    let (document, tags) = (to_document(&definition)?, tags::accept(Some(tags))?);
    let family = definition.family.unwrap_or_default();
    let revision = api
        .decide(|control, now| {
            Ok(control.register_definition(&family, document, tags, api.arns.root(), now)?)
        })
        .await?;
    Ok(ecs::RegisterTaskDefinitionResponse {
        task_definition: Some(view(api, &revision)?),
        tags: Some(tags::render(&revision.tags)),
    })
}

pub(super) async fn describe(
    api: &Api,
    request: ecs::DescribeTaskDefinitionRequest,
) -> Reply<ecs::DescribeTaskDefinitionRequest> {
    let reference = required_text(request.task_definition, "taskDefinition")?;
    let (family, number) = arns::definition(&reference)?;
    let revision = api.view(|control, _| Ok(control.revision(family, number).ok().cloned())).await?;
    let revision = revision.ok_or_else(|| ApiError::client("Unable to describe task definition."))?;
    let shown = if includes(&request.include, TaskDefinitionField::Tags) { &revision.tags[..] } else { &[] };
    Ok(ecs::DescribeTaskDefinitionResponse {
        task_definition: Some(view(api, &revision)?),
        tags: Some(tags::render(shown)),
    })
}

pub(super) async fn deregister(
    api: &Api,
    request: ecs::DeregisterTaskDefinitionRequest,
) -> Reply<ecs::DeregisterTaskDefinitionRequest> {
    let reference = required_text(request.task_definition, "taskDefinition")?;
    let (family, number) = exact(&reference)?;
    let revision = api.decide(|control, now| Ok(control.deregister_definition(family, number, now)?)).await?;
    Ok(ecs::DeregisterTaskDefinitionResponse { task_definition: Some(view(api, &revision)?) })
}

pub(super) async fn delete(
    api: &Api,
    request: ecs::DeleteTaskDefinitionsRequest,
) -> Reply<ecs::DeleteTaskDefinitionsRequest> {
    let references = batch(request.task_definitions, "taskDefinitions", 10)?;
    let named = references.iter().map(|reference| exact(reference)).collect::<Result<Vec<_>, _>>()?;
    let outcomes: Vec<_> = api
        .decide(|control, now| {
            Ok(named.iter().map(|&(family, n)| control.delete_definition(family, n, now)).collect())
        })
        .await?;
    let (mut deleted, mut failures) = (Vec::new(), Vec::new());
    for (outcome, (family, number)) in outcomes.into_iter().zip(named) {
        let arn = api.arns.definition(family, number);
        match outcome {
            Ok(revision) => deleted.push(view(api, &revision)?),
            Err(Refused::DefinitionNotFound) => failures.push(render::missing(arn)),
            Err(error) => failures.push(render::failure(arn, &error.to_string(), None)),
        }
    }
    Ok(ecs::DeleteTaskDefinitionsResponse { task_definitions: Some(deleted), failures: Some(failures) })
}

pub(super) async fn list(
    api: &Api,
    request: ecs::ListTaskDefinitionsRequest,
) -> Reply<ecs::ListTaskDefinitionsRequest> {
    let token = request.next_token.as_deref();
    let page = Page::<(String, u32)>::new::<ecs::ListTaskDefinitionsRequest>(
        request.max_results,
        token,
        MAX_RESULTS,
    )?;
    let wanted = request.status.unwrap_or(TaskDefinitionStatus::Active);
    let descending = request.sort == Some(SortOrder::Desc);
    // Despite its name, this member is a whole family name.
    let only = present(request.family_prefix);
    let after = page.after.as_ref().map(|(family, number)| (family.as_str(), *number));
    api.view(|control, _| {
        let from = after.map_or(Unbounded, |(family, _)| Included(family));
        let range = match only.as_deref() {
            Some(family) => (Included(family), Included(family)),
            None if descending => (Unbounded, from),
            None => (from, Unbounded),
        };
        let revisions = control.family_names(range).flat_map(|family| control.revisions(family));
        let keys = revisions.filter(|r| status(r) == wanted).map(|r| (r.family.as_str(), r.number));
        let keys: Box<dyn Iterator<Item = _>> = if descending {
            Box::new(keys.rev().filter(|key| after.is_none_or(|after| *key < after)))
        } else {
            Box::new(keys.filter(|key| after.is_none_or(|after| *key > after)))
        };
        let (keys, next_token) = page.cut(keys, |&(family, number)| (family.to_owned(), number));
        let arns = keys.into_iter().map(|(family, number)| api.arns.definition(family, number)).collect();
        Ok(ecs::ListTaskDefinitionsResponse { task_definition_arns: Some(arns), next_token })
    })
    .await
}

pub(super) async fn list_families(
    api: &Api,
    request: ecs::ListTaskDefinitionFamiliesRequest,
) -> Reply<ecs::ListTaskDefinitionFamiliesRequest> {
    let token = request.next_token.as_deref();
    let page = Page::<String>::new::<ecs::ListTaskDefinitionFamiliesRequest>(
        request.max_results,
        token,
        MAX_RESULTS,
    )?;
    let prefix = request.family_prefix.unwrap_or_default();
    let after = page.after.as_deref();
    api.view(|control, _| {
        let selected = |family: &&str| match request.status.unwrap_or(TaskDefinitionFamilyStatus::All) {
            TaskDefinitionFamilyStatus::Active => control.revision(family, None).is_ok(),
            TaskDefinitionFamilyStatus::Inactive => control.revision(family, None).is_err(),
            TaskDefinitionFamilyStatus::All => true,
        };
        let names = control.family_names((Included(after.unwrap_or_default().max(&prefix)), Unbounded));
        let names = names.take_while(|name| name.starts_with(&prefix)).filter(|name| Some(*name) != after);
        let (families, next_token) = page.cut(names.filter(selected).map(str::to_owned), String::clone);
        Ok(ecs::ListTaskDefinitionFamiliesResponse { families: Some(families), next_token })
    })
    .await
}
