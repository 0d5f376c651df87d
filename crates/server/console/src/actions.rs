//! What the console's forms do.

use axum::response::Response;
use stowline_wire::ecs::{self, ContainerInstanceStatus};
use stowline_wire::stowline::diagnosis::ReleaseService;

use crate::fields::{self, Fields};
use crate::pages::join;
use crate::reply::{self, PageError};
use crate::visit::Visit;

/// Returns the message that the next page shows after an action. A URL can only choose among these.
pub(crate) fn confirmation(action: &str) -> Option<&'static str> {
    Some(match action {
        "scale" => "The desired count is changed.",
        "release" => "The service may move. Its data does not follow.",
        "stop" => "The task is asked to stop.",
        "drain" => "The node is draining.",
        "activate" => "The node takes tasks again.",
        _ => return None,
    })
}

async fn set_status(visit: &Visit<'_>, node: &str, status: ContainerInstanceStatus) -> Result<(), PageError> {
    let request = ecs::UpdateContainerInstancesStateRequest {
        cluster: visit.cluster(),
        container_instances: Some(vec![node.to_owned()]),
        status: Some(status),
    };
    match visit.call(request).await?.failures.into_iter().flatten().next() {
        None => Ok(()),
        Some(ecs::Failure { detail: Some(detail), .. }) => Err(PageError::invalid(detail)),
        Some(_) => Err(PageError::missing(format!("Cluster {} has no node {node}.", visit.cluster))),
    }
}

pub(crate) async fn perform(visit: &Visit<'_>, path: &[&str], form: &Fields) -> Result<Response, PageError> {
    let (kind, name, action) = match *path {
        ["add-node"] => return join::scripts(visit, form).await,
        [kind, name, action] => (kind, name, action),
        _ => return Err(PageError::no_page()),
    };
    let (cluster, named) = (visit.cluster(), Some(name.to_owned()));
    match (kind, action) {
        ("services", "scale") => {
            let desired_count =
                Some(form.number("count")?.ok_or_else(|| PageError::invalid("Give a count."))?);
            visit
                .call(ecs::UpdateServiceRequest {
                    cluster,
                    service: named,
                    desired_count,
                    ..Default::default()
                })
                .await?;
        }
        ("services", "release") => _ = visit.call(ReleaseService { cluster, service: named }).await?,
        ("tasks", "stop") => {
            let reason = form
                .given("reason")
                .unwrap_or_else(|| format!("Stopped in the console by {}", visit.key.name));
            visit.call(ecs::StopTaskRequest { cluster, task: named, reason: Some(reason) }).await?;
        }
        ("nodes", "drain") => set_status(visit, name, ContainerInstanceStatus::Draining).await?,
        ("nodes", "activate") => set_status(visit, name, ContainerInstanceStatus::Active).await?,
        _ => return Err(PageError::no_page()),
    }
    Ok(reply::redirect(&fields::url(&visit.url_of(kind, name), &[("done", action)])))
}
