//! Lists of tasks: the page, and the panel of a service or a node.

use std::collections::BTreeSet;

use maud::{Markup, html};
use stowline_gateway::ApiError;
use stowline_wire::ecs::{self, ContainerInstance, DesiredStatus, Task};
use stowline_wire::stowline::tasks::ListStoppedTasks;

use super::{PageResult, definition, nodes};
use crate::layout::{Page, Section};
use crate::visit::Visit;
use crate::widgets::{self, Tone, panel};
use crate::words::{last_part, short_id, text, visible};
use crate::{fields, paging};

const PANEL_ROWS: i32 = 10;

/// This holds some tasks and the nodes that they are on.
#[derive(Default)]
pub(super) struct Tasks {
    pub(super) tasks: Vec<Task>,
    nodes: Vec<ContainerInstance>,
}

impl Tasks {
    pub(super) async fn describe(visit: &Visit<'_>, references: Vec<String>) -> Result<Self, ApiError> {
        if references.is_empty() {
            return Ok(Self::default());
        }
        let request = ecs::DescribeTasksRequest {
            cluster: visit.cluster(),
            tasks: Some(references),
            include: Some(vec![ecs::TaskField::Tags]),
        };
        let tasks = visit.call(request).await?.tasks.unwrap_or_default();
        let nodes: BTreeSet<_> =
            tasks.iter().filter_map(|task| task.container_instance_arn.clone()).collect();
        Ok(Self { tasks, nodes: nodes::describe(visit, Vec::from_iter(nodes)).await? })
    }

    pub(super) fn node_of(&self, visit: &Visit, task: &Task) -> Markup {
        match self.nodes.iter().find(|node| node.container_instance_arn == task.container_instance_arn) {
            Some(node) => nodes::link(visit, node),
            None => widgets::or_nothing(short_id(text(&task.container_instance_arn))),
        }
    }

    pub(super) fn table(&self, visit: &Visit) -> Markup {
        let rows = html! {
            @for task in &self.tasks {
                @let arn = text(&task.task_arn);
                tr id={ "task-" (last_part(arn)) } {
                    td { a.name.id href=(visit.url_of("tasks", arn)) { (short_id(arn)) } }
                    td.prose { (state(task)) @if let Some(remark) = remark(task) { small.remark { (visible(remark)) } } }
                    td { (definition::link(visit, &task.task_definition_arn)) }
                    td.wide { (service_of(visit, task)) }
                    td.wide { (self.node_of(visit, task)) }
                    td.wide { (widgets::when(task.created_at)) }
                }
            }
        };
        widgets::table(&["Task", "State", "Definition", "~Service", "~Node", "~Created"], rows)
    }
}

fn has_failed(task: &Task) -> bool {
    // The other containers give 137 or 143 when they are stopped in turn.
    let failed_by_itself = |container: &ecs::Container| {
        !matches!(container.exit_code, None | Some(0 | 137 | 143))
            || text(&container.reason).starts_with("OutOfMemory")
    };
    match task.stop_code {
        Some(ecs::TaskStopCode::TaskFailedToStart) => true,
        Some(ecs::TaskStopCode::EssentialContainerExited) => {
            task.containers.iter().flatten().any(failed_by_itself)
        }
        _ => false,
    }
}

pub(super) fn state(task: &Task) -> Markup {
    let status = match (text(&task.last_status), text(&task.desired_status)) {
        ("PENDING" | "RUNNING", "STOPPED") => "STOPPING",
        ("STOPPED", _) if has_failed(task) => return widgets::badge((Tone::Bad, "Stopped")),
        (status, _) => status,
    };
    html! { (widgets::status(status)) @if status != "STOPPED" { " " (widgets::health(task.health_status)) } }
}

/// Returns why a task is stopping, or what it waits for.
fn remark(task: &Task) -> Option<&str> {
    let waiting =
        task.containers.iter().flatten().filter(|container| text(&container.last_status) == "PENDING");
    task.stopped_reason
        .as_deref()
        .or_else(|| waiting.filter_map(|container| container.reason.as_deref()).next())
}

pub(super) fn service_of(visit: &Visit, task: &Task) -> Markup {
    // Anybody who runs a task can write its group.
    let is_name =
        |name: &&str| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    match text(&task.group).strip_prefix("service:").filter(is_name) {
        Some(name) => html! { a.name href=(visit.url_of("services", name)) { (name) } },
        None => widgets::nothing(),
    }
}

async fn list(
    visit: &Visit<'_>,
    request: ecs::ListTasksRequest,
) -> Result<(Tasks, Option<String>), ApiError> {
    let request = ecs::ListTasksRequest { cluster: visit.cluster(), ..request };
    let page = match request.desired_status {
        Some(DesiredStatus::Stopped) => visit.call(ListStoppedTasks(request)).await?,
        _ => visit.call(request).await?,
    };
    Ok((Tasks::describe(visit, page.task_arns.unwrap_or_default()).await?, page.next_token))
}

/// Renders the first few tasks of a `service` or a `node`.
pub(super) async fn panel_of(visit: &Visit<'_>, owner: &str, name: &str) -> Result<Markup, ApiError> {
    let named = |kind| (owner == kind).then(|| name.to_owned());
    let request = ecs::ListTasksRequest {
        service_name: named("service"),
        container_instance: named("node"),
        max_results: Some(PANEL_ROWS),
        ..Default::default()
    };
    let (found, more) = list(visit, request).await?;
    let url = |state| fields::url(&visit.url("/tasks"), &[(owner, name), ("state", state)]);
    let aside = html! {
        @if more.is_some() { a href=(url("")) { "All tasks" } }
        a href=(url("stopped")) { "Stopped tasks" }
    };
    let body = if found.tasks.is_empty() {
        widgets::empty("No tasks are running", html! {})
    } else {
        found.table(visit)
    };
    Ok(panel("Tasks", aside, body))
}

fn filters(visit: &Visit, is_stopped: bool) -> Markup {
    let query = &visit.query;
    let changed = |name, value| visit.url_with(&[(name, value), ("after", ""), ("page", "")]);
    html! {
        form.filters id="filters" action=(visit.url("/tasks")) {
            nav.tabs aria-label="State" {
                a href=(changed("state", "")) aria-current=[(!is_stopped).then_some("true")] { "Current" }
                a href=(changed("state", "stopped")) aria-current=[is_stopped.then_some("true")] { "Stopped" }
            }
            @for name in ["state", "node"] { input type="hidden" name=(name) value=(query.text(name)); }
            input name="service" value=(query.text("service")) aria-label="Service" placeholder="Service";
            input name="family" value=(query.text("family")) aria-label="Family" placeholder="Definition family";
            button { "Filter" }
            @if let Some(node) = query.given("node") {
                a.button href=(changed("node", "")) title="Show every node's" { "On node " (short_id(&node)) " ×" }
            }
        }
    }
}

pub(super) async fn show(visit: &Visit<'_>) -> PageResult {
    let query = &visit.query;
    let is_stopped = query.text("state") == "stopped";
    let request = ecs::ListTasksRequest {
        service_name: query.given("service"),
        family: query.given("family"),
        container_instance: query.given("node"),
        desired_status: is_stopped.then_some(DesiredStatus::Stopped),
        max_results: Some(paging::ROWS),
        next_token: paging::token(visit),
        ..Default::default()
    };
    let (found, next) = match list(visit, request).await {
        Err(error) if error.body.kind == "ServiceNotFoundException" => Default::default(),
        other => other?,
    };
    let is_filtered = ["service", "family", "node", "after"].iter().any(|name| query.given(name).is_some());
    let body = html! {
        section.panel id="tasks" {
            (filters(visit, is_stopped))
            @if !found.tasks.is_empty() { (found.table(visit)) }
            @else if is_filtered { (widgets::empty("No task matches", html! { a href=(visit.url("/tasks")) { "Show all tasks" } })) }
            @else if is_stopped { (widgets::empty("No task has stopped lately", html! {})) }
            @else {
                (widgets::empty("No tasks are running", html! {
                    p { "A task is one running copy of a task definition." }
                    pre { "stowline run FILE --cluster " (visit.cluster) }
                }))
            }
            (paging::pager(visit, next.as_deref()))
        }
    };
    Ok(Page::of(Section::Tasks).show(visit, body))
}
