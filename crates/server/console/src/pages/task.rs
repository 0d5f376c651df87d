//! One task: how its containers depend on each other, what each did when, and what they wrote.

use maud::{Markup, html};
use stowline_engine::now;
use stowline_wire::ecs::{self, Container, Task};
use stowline_wire::stowline::diagnosis::Diagnose;
use stowline_wire::stowline::tasks::{DescribeTaskTimeline, TaskTimeline};

use super::tasks::{self, Tasks};
use super::{PageResult, definition, diagnosis, logs};
use crate::layout::{Page, Section};
use crate::pictures::{self, graph, timeline};
use crate::reply::PageError;
use crate::visit::Visit;
use crate::widgets::{self, Action, badge, fact, or_nothing, panel, when};
use crate::words::{self, last_part, short_id, text, visible};

fn actions(visit: &Visit, task: &Task) -> Markup {
    if text(&task.desired_status) == "STOPPED" || !visit.may::<ecs::StopTaskRequest>() {
        return html! {};
    }
    let arn = text(&task.task_arn);
    let question = html! {
        p {
            "Its containers are stopped in order."
            @if text(&task.group).starts_with("service:") { " Its service will start another task." }
        }
        label { "Reason (optional)" input name="reason" maxlength="255"; }
    };
    let subject = format!("task {}", short_id(arn));
    Action { verb: "Stop", subject: &subject, page: visit.url_of("tasks", arn), is_destructive: true }
        .ask(visit, question)
}

fn ports(container: &Container) -> String {
    let side = |one: Option<i32>, range: &Option<String>| {
        one.map_or_else(|| text(range).to_owned(), |port| port.to_string())
    };
    let binding = |binding: &ecs::NetworkBinding| {
        let (host, own) = (
            side(binding.host_port, &binding.host_port_range),
            side(binding.container_port, &binding.container_port_range),
        );
        format!("{host} → {own}/{}", binding.protocol.map_or("tcp", |protocol| protocol.as_str()))
    };
    let mut all: Vec<_> = container.network_bindings.iter().flatten().map(binding).collect();
    all.dedup();
    all.join(", ")
}

fn containers(task_timeline: &TaskTimeline) -> Markup {
    let rows = html! {
        @for (container, steps) in pictures::containers(task_timeline) {
            @let (tone, state) = pictures::state(container, steps);
            tr {
                td { b { (steps.name) } @if !steps.essential { " " span.tag.muted.wide { "not essential" } } }
                td.prose {
                    (badge((tone, &state)))
                    @if let Some(reason) = &container.reason { small.remark { (visible(reason)) } }
                }
                td.wide.prose.image { code { (visible(text(&container.image))) } }
                td.wide { (or_nothing(&ports(container))) }
                td.wide { (steps.restarts) }
            }
        }
    };
    let body = html! {
        @if task_timeline.containers.iter().any(|container| !container.waits_for.is_empty()) { (graph::draw(task_timeline)) }
        (widgets::table(&["Container", "State", "~Image", "~Ports", "~Restarts"], rows))
    };
    panel("Containers", html! {}, body)
}

fn health_output(task_timeline: &TaskTimeline) -> Markup {
    let outputs: Vec<_> = pictures::containers(task_timeline)
        .filter_map(|(now, steps)| Some((now, steps.health_output.as_ref()?)))
        .collect();
    let body = html! {
        @for (container, output) in &outputs {
            figure.padded {
                figcaption { b { (text(&container.name)) } " " (widgets::health(container.health_status)) }
                pre { (or_nothing(output)) }
            }
        }
    };
    html! { @if !outputs.is_empty() { (panel("Health output", html! { span.muted { "Of the last check that failed" } }, body)) } }
}

fn details(visit: &Visit, found: &Tasks, task: &Task) -> Markup {
    let amount = |member: &Option<String>| text(member).parse().unwrap_or(0);
    let interfaces =
        task.containers.iter().flatten().flat_map(|container| container.network_interfaces.iter().flatten());
    let address = interfaces.filter_map(|interface| interface.private_ipv4_address.as_deref()).next();
    html! {
        section.panel id="details" aria-label="Details" { dl.facts.across {
            (fact("Definition", definition::link(visit, &task.task_definition_arn)))
            (fact("Service", tasks::service_of(visit, task)))
            (fact("Node", found.node_of(visit, task)))
            @if let Some(zone) = &task.availability_zone { (fact("Zone", or_nothing(zone))) }
            @if let Some(address) = address { (fact("Address", or_nothing(address))) }
            (fact("Reserves", html! { (words::cpu(amount(&task.cpu))) ", " (words::memory(amount(&task.memory))) }))
            (fact("Created", when(task.created_at)))
            @if task.stopped_at.is_some() { (fact("Stopped", when(task.stopped_at))) }
            (fact("Id", html! { code { (last_part(text(&task.task_arn))) } }))
            @if let Some(reason) = &task.stopped_reason { (fact("Reason for stopping", or_nothing(reason))) }
            @if task.tags.iter().flatten().next().is_some() { (fact("Tags", widgets::tags(&task.tags))) }
        } }
    }
}

pub(super) async fn show(visit: &Visit<'_>, id: &str) -> PageResult {
    let found = Tasks::describe(visit, vec![id.to_owned()]).await?;
    let missing = || {
        PageError::missing(format!(
            "Cluster {} has no task {id}. Stopped tasks are forgotten in time.",
            visit.cluster
        ))
    };
    let task = found.tasks.first().ok_or_else(missing)?;
    let task_timeline = visit
        .call(DescribeTaskTimeline { cluster: visit.cluster(), task: id.to_owned(), after_version: None })
        .await?;
    let diagnosis = visit
        .call(Diagnose { cluster: visit.cluster(), task: Some(id.to_owned()), ..Default::default() })
        .await;
    let body = html! {
        (diagnosis::show(visit, &diagnosis, Some(id)))
        (details(visit, &found, task))
        (containers(&task_timeline))
        (panel("Timeline", timeline::legend(), timeline::draw(&task_timeline, now().0)))
        (health_output(&task_timeline))
        (logs::panel(visit, id, &task_timeline))
    };
    let page = Page::titled(Some(Section::Tasks), &format!("Task {}", short_id(id)));
    Ok(page.badges(tasks::state(task)).actions(actions(visit, task)).show(visit, body))
}
