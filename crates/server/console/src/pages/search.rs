//! Finds a service, a task or a node by what people type.

use maud::html;
use stowline_wire::stowline::diagnosis::FindResources;

use super::tasks::Tasks;
use super::{PageResult, nodes, services};
use crate::layout::Page;
use crate::reply;
use crate::visit::Visit;
use crate::widgets::{self, panel};
use crate::words::visible;

pub(super) async fn show(visit: &Visit<'_>) -> PageResult {
    let name = visit.query.text("name");
    let found = visit.call(FindResources { cluster: visit.cluster(), name: name.to_owned() }).await?;
    match (&found.services[..], &found.tasks[..], &found.instances[..]) {
        ([only], [], []) => return Ok(reply::redirect(&visit.url_of("services", only))),
        ([], [only], []) => return Ok(reply::redirect(&visit.url_of("tasks", only))),
        ([], [], [only]) => return Ok(reply::redirect(&visit.url_of("nodes", only))),
        _ => {}
    }
    let services = services::describe(visit, &found.services).await?;
    let table = services::table(visit, &services).await?;
    let (tasks, nodes) =
        (Tasks::describe(visit, found.tasks).await?, nodes::describe(visit, found.instances).await?);
    let body = html! {
        @if !services.is_empty() { (panel("Services", html! {}, table)) }
        @if !tasks.tasks.is_empty() { (panel("Tasks", html! {}, tasks.table(visit))) }
        @if !nodes.is_empty() { (panel("Nodes", html! {}, nodes::table(visit, &nodes))) }
        @if services.is_empty() && tasks.tasks.is_empty() && nodes.is_empty() {
            section.panel { (widgets::empty(&format!("Nothing is called “{}”", visible(name)), html! {
                p { "Give a service's name, a node's host name, an ARN, or the start of an id." }
            })) }
        }
    };
    Ok(Page::titled(None, "Search").without_refresh().show(visit, body))
}
