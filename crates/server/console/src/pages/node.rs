//! One node.

use maud::{Markup, html};
use stowline_model::attribute::{AVAILABILITY_ZONE, CPU_ARCHITECTURE, OS_FAMILY};
use stowline_wire::ecs::{self, ContainerInstance};
use stowline_wire::stowline::diagnosis::{DescribeStatefulServices, Diagnose, StatefulService};

use super::nodes::{self, attribute, usage};
use super::{PageResult, diagnosis, tasks};
use crate::layout::{Page, Section};
use crate::reply::PageError;
use crate::visit::Visit;
use crate::widgets::{self, Action, fact, meter, or_nothing, panel, tile};
use crate::words::{self, count, counted, last_part, text, visible};

fn actions(visit: &Visit, node: &ContainerInstance, stateful: &[StatefulService]) -> Markup {
    let (verb, effect) = match text(&node.status) {
        _ if !visit.may::<ecs::UpdateContainerInstancesStateRequest>() => return html! {},
        "ACTIVE" => (
            "Drain",
            "It gets no new tasks, and services move theirs to other nodes. Standalone tasks run on.",
        ),
        "DRAINING" => ("Activate", "Tasks can be placed on it again."),
        _ => return html! {},
    };
    let page = visit.url_of("nodes", text(&node.container_instance_arn));
    Action { verb, subject: text(&node.ec2_instance_id), page, is_destructive: verb == "Drain" }.ask(
        visit,
        html! {
            p { (effect) }
            @for service in stateful.iter().filter(|_| verb == "Drain") {
                p { "The stateful service " (service.name) " stays, since its data is on this node." }
            }
        },
    )
}

fn details(visit: &Visit, node: &ContainerInstance, stateful: &[StatefulService]) -> Markup {
    let versions = node.version_info.clone().unwrap_or_default();
    html! {
        dl.facts {
            (fact("Id", html! { code { (last_part(text(&node.container_instance_arn))) } }))
            (fact("OS family", or_nothing(attribute(node, OS_FAMILY))))
            (fact("Architecture", or_nothing(attribute(node, CPU_ARCHITECTURE))))
            (fact("Zone", or_nothing(attribute(node, AVAILABILITY_ZONE))))
            (fact("Capacity provider", or_nothing(text(&node.capacity_provider_name))))
            (fact("Agent", or_nothing(text(&versions.agent_version))))
            (fact("Docker", or_nothing(text(&versions.docker_version).trim_start_matches("DockerVersion: "))))
            @if !stateful.is_empty() {
                (fact("Has the data of", html! { @for service in stateful { a href=(visit.url_of("services", &service.name)) { (service.name) } " " } }))
            }
            (fact("Joined", widgets::when(node.registered_at)))
            (fact("Tags", widgets::tags(&node.tags)))
        }
    }
}

fn attributes(node: &ContainerInstance) -> Markup {
    let (capabilities, others): (Vec<_>, Vec<_>) = node
        .attributes
        .iter()
        .flatten()
        .partition(|attribute| text(&attribute.name).contains(".capability."));
    html! {
        dl.facts.named { @for attribute in others { (fact(text(&attribute.name), or_nothing(text(&attribute.value)))) } }
        details.more id="capabilities" {
            summary { "Capabilities (" (capabilities.len()) ")" }
            @for capability in capabilities { span.tag { (visible(text(&capability.name))) } }
        }
    }
}

pub(super) async fn show(visit: &Visit<'_>, id: &str) -> PageResult {
    let node = nodes::describe(visit, vec![id.to_owned()]).await?.pop();
    let node =
        node.ok_or_else(|| PageError::missing(format!("Cluster {} has no node {id}.", visit.cluster)))?;
    let tasks = tasks::panel_of(visit, "node", id).await?;
    let (cluster, instance) = (visit.cluster(), node.container_instance_arn.clone());
    let diagnosis =
        visit.call(Diagnose { cluster, container_instance: instance.clone(), ..Default::default() }).await;
    let container_instances = Some(Vec::from_iter(instance));
    let request = DescribeStatefulServices { cluster: visit.cluster(), services: None, container_instances };
    let stateful = visit.call(request).await?.services;
    let body = html! {
        (diagnosis::show(visit, &diagnosis, None))
        div.tiles id="tiles" {
            (tile("Running tasks", html! {
                span.figure { (count(node.running_tasks_count)) }
                p { (counted(count(node.pending_tasks_count), "pending task")) }
            }))
            (tile("CPU reserved", meter(usage(&node, "CPU"), words::cpu)))
            (tile("Memory reserved", meter(usage(&node, "MEMORY"), words::memory)))
        }
        (tasks)
        div.columns id="columns" {
            (panel("Details", html! {}, details(visit, &node, &stateful)))
            (panel("Attributes", html! {}, attributes(&node)))
        }
    };
    let page = Page::titled(Some(Section::Nodes), text(&node.ec2_instance_id));
    Ok(page.badges(nodes::state(&node)).actions(actions(visit, &node, &stateful)).show(visit, body))
}
